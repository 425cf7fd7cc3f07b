"""Regenerate the documentation's screenshot from the synthetic example: `python -m tests.web.screenshot`."""

from pathlib import Path

from playwright.sync_api import expect

from crowdtally import CrowdCounter
from crowdtally.scenes.scene import build_scene, format_scene
from tests.scenes.helpers import SimulatedCamera, create_rectangle
from tests.web.helpers import choose_files, launch_browser, run_server, wait_for_drawing

OUTPUT_PATH = Path(__file__).parents[2] / "docs/images/web-page.jpg"
CAMERA = SimulatedCamera(height=16, pitch=36, focal_length=1400, size=(1024, 768))  # about the example's perspective


def show_example(page, url):
    values = CAMERA.describe_scene(create_rectangle(-5, 15, 5, 25))
    values["zones"][0]["name"] = "Square"
    page.goto(url)
    page.get_by_role("button", name="Try a synthetic example").click()
    wait_for_drawing(page)
    choose_files(page, {"scene.toml": format_scene(build_scene(values)).encode()}, "#scene-input")
    expect(page.locator("#ground-status")).to_contain_text("reprojection error")
    wait_for_drawing(page)


def main():
    with run_server(CrowdCounter()) as client, launch_browser() as browser:
        page = browser.new_page(viewport={"width": 1500, "height": 1000})
        show_example(page, str(client.base_url))
        page.screenshot(path=OUTPUT_PATH, quality=70)
    print(OUTPUT_PATH)


if __name__ == "__main__":
    main()
