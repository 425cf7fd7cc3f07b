"""A real server on loopback, a counter with known results, and Chromium."""

import io
import shutil
import threading
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from types import SimpleNamespace

import httpx2
import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from crowdtally.images.decoding import load_image
from crowdtally.web.access import AccessPolicy
from crowdtally.web.app import build_app
from crowdtally.web.limits import Limits
from crowdtally.web.server import build_server, format_url, open_socket
from tests.scenes.helpers import CARD, create_lattice, create_result
from tests.video.helpers import wait_until

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PHOTO_SIZE = (800, 600)
HEAD_POINTS = create_lattice(0, 0, *PHOTO_SIZE, 8, 6)  # 48 heads: (50, 50), (150, 50), ...

expect.set_options(timeout=30_000)


class StubCounter:
    """Finds `points` in every image that decodes. While `release` is clear, a count blocks."""

    card = CARD
    model_hash = "0" * 12
    runtime = SimpleNamespace(worker_count=2)

    def __init__(self, points=HEAD_POINTS):
        self.points = points
        self.warnings = ()
        self.started_sizes = []
        self.release = threading.Event()
        self.release.set()

    def count_image(self, image, *, is_concurrent):
        size = load_image(image).size
        self.started_sizes.append(size)
        assert self.release.wait(60)
        points = self.points[(self.points < size).all(axis=1)]
        return replace(create_result(points, size), warnings=self.warnings)


def encode_image(image, image_format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def create_photo(size=PHOTO_SIZE):
    return encode_image(Image.new("RGB", size, "gray"))


def post_image(client, content=None, *, path="/count", name="photo.jpg", **options):
    return client.post(path, files={"image": (name, create_photo() if content is None else content)}, **options)


def wait_for_request_count(client, request_count):
    wait_until(lambda: client.get("/health").json()["request_count"] == request_count)


@contextmanager
def run_server(counter=None, policy=None, live_view=None, **limits):
    """Yield a client of a server that runs in a thread. `client.server` is the uvicorn server."""
    app = build_app(counter or StubCounter(), policy or AccessPolicy(), Limits(**limits), live_view)
    server = build_server(app)
    with open_socket("127.0.0.1", 0) as listener, live_view.monitor if live_view else nullcontext():
        url = format_url(*listener.getsockname())
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with httpx2.Client(base_url=url, timeout=60, trust_env=False) as client:
                client.server = server
                yield client
        finally:
            server.should_exit = True
            thread.join(60)


@contextmanager
def launch_browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


def choose_files(page, contents_by_name, selector="#photo-input"):
    files = [
        {"name": name, "mimeType": "application/octet-stream", "buffer": content}
        for name, content in contents_by_name.items()
    ]
    page.set_input_files(selector, files)


def wait_for_drawing(page):
    page.locator("#photo-layer").wait_for()
    page.evaluate("new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))")


def add_photo(page, name="photo.jpg", content=None):
    choose_files(page, {name: content or create_photo()})
    expect(page.locator("#photo-name")).to_have_text(name)
    wait_for_drawing(page)


def locate_pixel(page, point, size=PHOTO_SIZE):
    """Return the page position at which the photo's pixel `point` is displayed."""
    wait_for_drawing(page)
    box = page.locator("#photo-layer").bounding_box()
    return (np.divide(point, size) * (box["width"], box["height"]) + (box["x"], box["y"])).tolist()


def click_pixels(page, points, size=PHOTO_SIZE):
    for point in points:
        page.mouse.click(*locate_pixel(page, point, size))


def select_option(page, name):
    page.get_by_role("radio", name=name, exact=True).check()


def download_file(page, button_name):
    with page.expect_download() as download:
        page.get_by_role("button", name=button_name, exact=True).click()
    return download.value.path().read_bytes()
