"""The page in Chromium: photos, display, errors and access."""

import csv
import io

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect

from crowdtally.web.access import AccessPolicy
from tests.scenes.helpers import create_lattice
from tests.web.helpers import (
    PHOTO_SIZE,
    StubCounter,
    add_photo,
    choose_files,
    create_photo,
    download_file,
    encode_image,
    locate_pixel,
    run_server,
    select_option,
    wait_for_drawing,
)

MARKUP_NAME = "=<img src=x onerror=alert(1)>&amp;.jpg"


def read_colors(page, points):
    """Return the displayed colour of each of the photo's pixels `points`."""
    positions = [locate_pixel(page, point) for point in points]
    screenshot = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    return [screenshot.getpixel((int(x), int(y))) for x, y in positions]


def test_dropped_photos_are_counted_and_downloaded(open_page):
    counter = StubCounter()
    counter.warnings = ("the heads are too small",)
    with run_server(counter) as client:
        page = open_page(client)
        files = [[MARKUP_NAME, list(create_photo())], ["half.jpg", list(create_photo((400, 600)))], ["notes.jpg", [1]]]
        transfer = page.evaluate_handle(
            """(files) => {
                const transfer = new DataTransfer();
                for (const [name, bytes] of files) transfer.items.add(new File([new Uint8Array(bytes)], name));
                return transfer;
            }""",
            files,
        )
        page.dispatch_event("body", "drop", {"dataTransfer": transfer})
        expect(page.locator("#photo-list .status")).to_have_text(["warning · 48", "warning · 24", "failed"])
        expect(page.locator("#photo-name")).to_have_text(MARKUP_NAME)
        expect(page.locator(".headline")).to_have_text("48 people")
        expect(page.locator("#interval")).to_have_text("90% interval: 38 to 58")
        expect(page.locator("#warnings")).to_have_text("the heads are too small")
        assert Image.open(io.BytesIO(download_file(page, "Overlay"))).size == PHOTO_SIZE
        rows = list(csv.DictReader(io.StringIO(download_file(page, "Counts CSV").decode("utf-8-sig"))))
        assert [(row["image_path"], row["count"]) for row in rows] == [
            (f"./{MARKUP_NAME}", "48.0"),
            ("half.jpg", "24.0"),
            ("notes.jpg", ""),
        ]
        assert "not an image" in rows[2]["error"]
        page.get_by_text("notes.jpg").click()
        expect(page.locator("#photo-error")).to_contain_text("notes.jpg: not an image")


def test_dropped_directory_gives_its_images_by_relative_path(open_page, client, tmp_path):
    for name in ("a/x.jpg", "b/x.JPG", "b/._x.JPG", "b/notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(create_photo())
    page = open_page(client)
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
    for event_type in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": event_type, "x": 300, "y": 300, "data": data})
    expect(page.locator("#photo-list .name")).to_have_text(["a/x.jpg", "b/x.JPG"])
    expect(page.locator("#photo-list .status")).to_have_text(["48", "48"])


def encode_variant(image, variant):
    if variant == "heic":
        buffer = io.BytesIO()
        pillow_heif.from_pillow(image).save(buffer, enc_params={"preset": "ultrafast"})
        return buffer.getvalue()
    exif = Image.Exif()
    exif[0x0112] = 6  # orientation
    return encode_image(image.transpose(Image.Transpose.ROTATE_90), variant, exif=exif)


def test_points_lie_on_the_heads_in_any_format_and_orientation(open_page):
    image = Image.new("RGB", PHOTO_SIZE, (0, 0, 200))
    ImageDraw.Draw(image).circle((150, 100), 30, (200, 0, 0))
    with run_server(StubCounter(np.array([[150, 100]]))) as client:
        page = open_page(client)
        for variant in ("jpeg", "tiff", "webp", "heic"):
            add_photo(page, f"photo.{variant}", encode_variant(image, variant))
            colors = read_colors(page, [(150, 100), (135, 100), (150, 115), (650, 500)])
            assert np.allclose(colors, [(255, 214, 10), (200, 0, 0), (200, 0, 0), (0, 0, 200)], atol=25), variant
        select_option(page, "Heat map")
        page.locator("#heatmap-layer").wait_for()
        (_, head_green, _), background = read_colors(page, [(150, 100), (650, 500)])
        assert head_green > 120
        assert np.allclose(background, (0, 0, 200), atol=10)


def test_zoom_and_pan_keep_20000_points_on_the_photo(open_page):
    with run_server(StubCounter(create_lattice(0, 0, *PHOTO_SIZE, 200, 100))) as client:  # (2, 3), (6, 3), ...
        page = open_page(client)
        add_photo(page)
        expect(page.locator("#count")).to_have_text("20,000")
        assert read_colors(page, [(202, 303)]) == [(255, 214, 10)]
        x, y = map(round, locate_pixel(page, (202, 303)))
        page.mouse.move(x, y)
        page.mouse.wheel(0, -1000)
        page.wait_for_function("() => document.getElementById('photo-layer').getBoundingClientRect().width > 5000")
        anchor = locate_pixel(page, (202, 303))
        assert anchor == pytest.approx((x, y), abs=5)
        page.mouse.down()
        page.mouse.move(x + 120, y - 60, steps=3)
        page.mouse.up()
        assert locate_pixel(page, (202, 303)) == pytest.approx(np.add(anchor, (120, -60)), abs=0.5)
        assert np.allclose(read_colors(page, [(202, 303), (204, 306)]), [(255, 214, 10), (128, 128, 128)], atol=10)


def test_phone_width_needs_no_horizontal_scrolling_and_takes_taps_and_pinches(open_page, client):
    page = open_page(client, viewport={"width": 340, "height": 800}, has_touch=True, is_mobile=True)
    add_photo(page, "a-very-long-file-name-" * 5 + ".jpg")
    select_option(page, "Correct")
    page.touchscreen.tap(*locate_pixel(page, (300, 200)))
    expect(page.locator("#correction-summary")).to_have_text("49 points: 1 added, 0 removed")
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    x, y = locate_pixel(page, (400, 300))
    width = page.locator("#photo-layer").bounding_box()["width"]
    session = page.context.new_cdp_session(page)
    for event_type, offsets in (("touchStart", (-30, 30)), ("touchMove", (-90, 90)), ("touchEnd", ())):
        touch_points = [{"x": x + offset, "y": y} for offset in offsets]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points})
    assert locate_pixel(page, (400, 300)) == pytest.approx((x, y), abs=1)
    assert page.locator("#photo-layer").bounding_box()["width"] == pytest.approx(3 * width, rel=0.01)
    expect(page.locator("#correction-summary")).to_have_text("49 points: 1 added, 0 removed")


def test_page_explains_limits_and_waits_for_a_full_queue(open_page, blocked_counter):
    with run_server(blocked_counter, queue_size=2, max_body_bytes=1_000_000) as client:
        page = open_page(client)
        with page.expect_response(lambda response: response.status == 503):
            choose_files(page, {"big.jpg": b"x" * 1_500_000} | {f"{index}.jpg": create_photo() for index in range(3)})
        blocked_counter.release.set()
        expect(page.locator("#photo-error")).to_have_text("big.jpg is 1.5 MB; this server accepts up to 1.0 MB.")
        expect(page.locator("#photo-list .status")).to_have_text(["failed", "48", "48", "48"])
    choose_files(page, {"late.jpg": create_photo()})
    expect(page.locator("#photo-error")).to_contain_text("The server did not answer")


def test_token_comes_from_the_url_or_a_dialog(open_page):
    with run_server(policy=AccessPolicy("a+b")) as client:
        page = open_page(client, "#token=a%2Bb")
        add_photo(page)
        assert page.url == str(client.base_url)
        page = open_page(client)
        for token, message in (("wrong", "Enter the token"), ("a+b", "not accepted")):
            expect(page.locator("dialog[open]")).to_contain_text(message)
            page.get_by_label("Token", exact=True).fill(token)
            page.keyboard.press("Enter")
        page.get_by_role("button", name="Try a synthetic example").click()
        wait_for_drawing(page)
        expect(page.locator("#result-details")).to_contain_text("1024 \N{MULTIPLICATION SIGN} 768")
