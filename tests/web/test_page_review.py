"""The page in Chromium: a verified count, and the statement."""

import json

import numpy as np
from playwright.sync_api import expect

from tests.web.helpers import HEAD_POINTS, add_photo, create_photo, download_file

LOCATE_POINTS = """(points) => points.map(([x, y]) => {
    const point = new DOMPoint(x, y).matrixTransform(document.getElementById("patch-view").getScreenCTM());
    return [point.x, point.y];
})"""


def open_review(page):
    add_photo(page)
    page.locator("#open-review").click()
    expect(page.locator("#review-dialog")).to_be_visible()


def locate_patch_point(page, fractions):
    """Return the page position at `fractions` of the patch's width and height."""
    box = page.evaluate(
        "(({ x, y, width, height }) => [x, y, width, height])(document.getElementById('patch-outline').getBBox())"
    )
    return page.evaluate(LOCATE_POINTS, [np.add(box[:2], np.multiply(box[2:], fractions)).tolist()])[0]


def test_review_by_mouse_and_keyboard_resumes_and_gives_a_statement(open_page, client):
    page = open_page(client)
    open_review(page)
    heading, finish_button = page.locator("#review-heading"), page.locator("#finish-patch")
    assert page.locator("#review-dialog").bounding_box() == {"x": 0, "y": 0, "width": 1280, "height": 900}
    for fractions in ((0.2, 0.2), (0.8, 0.8), (0.2, 0.8), (0.2, 0.2), (1.1, 0.5)):  # a removal, and one outside
        page.mouse.click(*locate_patch_point(page, fractions))
    expect(finish_button).to_have_text("Done: 2 marked")
    page.keyboard.press("Control+z")
    expect(finish_button).to_have_text("Done: 3 marked")
    finish_button.dblclick()
    expect(heading).to_have_text("Patch 2 of 20")
    for key in ("Enter", "Shift+ArrowRight", "Enter", "d", "x", "d", "d", "Backspace"):
        page.keyboard.press(key)
    expect(heading).to_have_text("Patch 5 of 20")
    expect(page.locator("#review-warnings")).to_contain_text("patch 3 could not be counted")
    expect(page.locator("#review-figure")).to_contain_text("about")
    page.keyboard.press("Enter")

    page.reload()
    page.locator("#welcome").wait_for()
    open_review(page)
    expect(heading).to_have_text("Patch 5 of 20")
    expect(finish_button).to_have_text("Done: 1 marked")
    statement = download_file(page, "Download statement").decode()
    for text in ("Patch 1: 3 counted", "Patch 2: 2 counted", "Patch 3: could not be counted", "Patch 4: 0 counted"):
        assert text in statement
    assert page.locator("#review-interval").text_content() in statement
    page.keyboard.press("Escape")
    expect(page.locator("#verification-summary")).to_contain_text("90% interval")


def test_review_by_touch_on_a_phone_adds_patches(open_page, client):
    page = open_page(client, viewport={"width": 320, "height": 640}, has_touch=True)
    open_review(page)
    page.touchscreen.tap(*locate_patch_point(page, (0.5, 0.5)))
    page.get_by_role("button", name="Done: 1 marked").tap()
    assert page.evaluate("document.getElementById('review-dialog').scrollWidth") <= 320
    for _ in range(19):
        page.keyboard.press("d")
    page.get_by_role("button", name="Add 10 more").tap()
    expect(page.locator("#review-heading")).to_have_text("Patch 21 of 30")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Start again").tap()
    expect(page.locator("#review-heading")).to_have_text("Patch 1 of 20")
    assert page.evaluate("localStorage.length") == 0
    page.get_by_role("button", name="Close").tap()
    assert b"No person has checked" in download_file(page, "Statement")


def test_every_patch_of_a_zone_gives_its_exact_count(client):
    image = ("photo.jpg", create_photo())
    snapshot = client.post("/page/analysis", files={"image": image}).json()["snapshot"]
    scene = '[[zones]]\nname = "left"\npolygon = [[0, 0], [400, 0], [400, 600], [0, 600]]'
    check = client.post("/page/check", files={"image": image, "snapshot": snapshot, "scene": scene}).json()["check"]
    is_inside = [((box[:2] <= HEAD_POINTS) & (box[2:] > HEAD_POINTS)).all(axis=1) for _, box, *_ in check["patches"]]
    review = {
        "check": check,
        "answers": [{"status": "counted", "marks": HEAD_POINTS[mask].tolist()} for mask in is_inside],
    }
    estimate = client.post("/page/estimate", json=review).json()
    assert estimate == {"figure": "24 people", "interval": "no sampling error", "warnings": []}

    assert client.post("/page/estimate", json=review | {"answers": review["answers"] * 2}).status_code == 422
    for content, photo in ((json.dumps(review), create_photo((400, 600))), ("{", image[1])):
        assert client.post("/page/verified-statement", files={"image": photo, "review": content}).status_code == 422
