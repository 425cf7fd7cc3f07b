"""The page's number fields in Chromium, with real keystrokes."""

import pytest
from playwright.sync_api import expect

from crowdtally.scenes.scene import build_scene, format_scene, parse_scene
from tests.scenes.helpers import SimulatedCamera, create_rectangle
from tests.web.helpers import PHOTO_SIZE, add_photo, choose_files, download_file

PARSE_TEXTS = """async (cases) => {
  const { parseQuantity, QUANTITIES } = await import("./static/scripts/numbers.js");
  return cases.map(([quantity, text, locale]) => {
    try { return parseQuantity(text, QUANTITIES[quantity], locale) ?? null; } catch (error) { return error.message; }
  });
}"""
EXPECTED_VALUES = {
    "area": {
        "7,5": 7.5, "12 m2": 12, "12m²": 12, " 12 M^2 ": 12, "12 sq. m": 12, "100 ft²": 9.290304, "1 200": 1200,
        "1\u202f200,5": 1200.5, "1,200.5": 1200.5, "1.200,5": 1200.5, "1'200": 1200, "1,200,000": 1.2e6, "0,125": 0.125,
        ",5": 0.5, "12.": 12, "1e3": 1000, "\uff11\uff12": 12, "\u200e12\t": 12, "1.234": 1.234,
        "1,2340": 1.234, " ": None,
    },
    "coordinate": {
        "\u22123,5": -3.5, "\u2013 2": -2, "+4": 4, "0": 0, "750 cm": 7.5, "12 ft": 3.6576,
        "5400000.125": 5400000.125,
    },
    "density": {"2,5": 2.5, "4/m2": 4, "4 people per m²": 4, "4 per square metre": 4},
}  # fmt: skip
REFUSED_TEXTS = {
    "area": [
        "1,234", "12 m", "12²", "1½", "3x4", "3 4", "1,2,3", "1.2.3", "0x10", "abc", "-5", "0", "1e999",
        "12 m3", "5k",
    ],
    "coordinate": ["5'6\"", "1 m 50", "12 m2", "3, 4", "2-3", "--2", "-", ".", "NaN", "Infinity", "<b>"],
    "density": ["4 m2", "40%", "4/m"],
}  # fmt: skip


def type_text(page, label, text):
    field = page.get_by_label(label, exact=True)
    field.select_text()
    page.keyboard.type(text)
    page.keyboard.press("Enter")
    return field


@pytest.fixture
def page(open_page, client):
    page = open_page(client)
    add_photo(page)
    values = SimulatedCamera(size=PHOTO_SIZE, focal_length=600).describe_scene(create_rectangle(-2, 6, 2, 11))
    values["zones"] = [{"name": "gate", "polygon": create_rectangle(100, 100, 400, 300), "area_m2": 4}]  # six heads
    choose_files(page, {"scene.toml": format_scene(build_scene(values)).encode()}, "#scene-input")
    expect(page.locator("[data-figure=density]")).to_have_text("1.50")
    return page


def test_text_is_parsed_or_refused(open_page, client):
    page = open_page(client)
    for quantity, values in EXPECTED_VALUES.items():
        parsed_values = page.evaluate(PARSE_TEXTS, [[quantity, text, "en-US"] for text in values])
        assert dict(zip(values, parsed_values, strict=True)) == values
    for quantity, texts in REFUSED_TEXTS.items():
        messages = page.evaluate(PARSE_TEXTS, [[quantity, text, "en-US"] for text in texts])
        assert [text for text, message in zip(texts, messages, strict=True) if f"“{text}”" not in str(message)] == []
    assert page.evaluate(PARSE_TEXTS, [["area", "1.234", "de-DE"]]) == ["“1.234” is ambiguous: type 1234 or 1.2340."]


def test_typed_values_reach_the_figures_and_the_scene_file(page):
    type_text(page, "Area, m²", "7,5")
    expect(page.locator("[data-figure=density]")).to_have_text("0.80")
    expect(type_text(page, "Area, m²", "12 m2")).to_have_value("12")
    type_text(page, "Alert, per m²", "2,5")
    type_text(page, "Point 1, x in metres", "\u22122,01")
    expect(type_text(page, "Camera height, m", "600 cm")).to_have_value("6")
    scene = parse_scene(download_file(page, "Save scene").decode())
    assert (scene.zones[0].area_m2, scene.zones[0].alert[0].people_per_m2) == (12, 2.5)
    assert (scene.ground_plane.world_points_m[0], scene.ground_plane.camera_height_m) == ((-2.01, 6), 6)


def test_refused_text_is_explained_and_the_earlier_value_is_not_used(page):
    density = page.locator("[data-figure=density]")
    for label in ("Area, m²", "Alert, per m²", "Point 2, y in metres", "Camera height, m"):
        field = type_text(page, label, "1,234")
        page.get_by_role("button", name="Save scene").click()
        expect(page.locator("#toast")).to_contain_text("until the marked number is corrected")
        expect(field).to_have_value("1,234")
        expect(field).to_have_attribute("aria-invalid", "true")
        expect(field).to_have_accessible_description("“1,234” is ambiguous: type 1234 or 1,2340.")
        expect(density).to_have_text("\u2013")
        page.get_by_role("button", name="Undo").click()
        expect(field).to_have_attribute("aria-invalid", "false")
        expect(density).to_have_text("1.50")
