"""The page in Chromium: corrections and scenes."""

import csv
import io

import numpy as np
import pytest
from playwright.sync_api import expect

from crowdtally.datasets.loading import load_dataset
from crowdtally.datasets.splits import select_evaluation_samples
from crowdtally.scenes.scene import build_scene, format_scene, parse_scene
from tests.scenes.helpers import SimulatedCamera, create_lattice, create_rectangle
from tests.web.helpers import (
    HEAD_POINTS,
    PHOTO_SIZE,
    StubCounter,
    add_photo,
    choose_files,
    click_pixels,
    create_photo,
    download_file,
    locate_pixel,
    run_server,
    select_option,
)

CORNERS = create_rectangle(100, 100, 400, 300)  # around six heads


@pytest.fixture
def page(open_page, client):
    page = open_page(client)
    add_photo(page)
    return page


def enter_value(page, label, value):
    page.get_by_label(label, exact=True).fill(str(value))
    page.keyboard.press("Enter")


def get_figure(page, name):
    return page.locator(f"[data-figure={name}]")


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_corrections_round_trip_through_load_dataset(page, tmp_path):
    summary = page.locator("#correction-summary")
    select_option(page, "Correct")
    click_pixels(page, [(50, 50), (300, 200), (500, 400)])
    expect(summary).to_have_text("49 points: 2 added, 1 removed")
    press_keys(page, "Control+z", "Control+z")
    expect(summary).to_have_text("47 points: 0 added, 1 removed")
    page.get_by_role("button", name="Redo").click()
    add_photo(page, "=nobody, café.jpg")
    page.get_by_role("button", name="Remove all points").click()
    add_photo(page, "confirmed.jpg")
    page.get_by_label("Include in labels").check()
    add_photo(page, "unchecked.jpg")
    (tmp_path / "labels.csv").write_bytes(download_file(page, "Labels CSV"))
    for name in ("photo.jpg", "=nobody, café.jpg", "confirmed.jpg", "unchecked.jpg"):
        (tmp_path / name).write_bytes(create_photo())

    points = {sample.image_path.name: sample.points for sample in select_evaluation_samples(load_dataset(tmp_path))}
    assert {name: len(value) for name, value in points.items()} == {
        "photo.jpg": 48,
        "=nobody, café.jpg": 0,
        "confirmed.jpg": 48,
    }
    np.testing.assert_allclose(points["photo.jpg"], [*HEAD_POINTS[1:], (300, 200)], atol=1)
    assert (tmp_path / "labels.csv").read_text(encoding="utf-8").startswith("image,x,y\nphoto.jpg,150.0,50.0\n")


def test_labels_of_two_photos_with_one_name_are_refused(page):
    select_option(page, "Correct")
    page.get_by_label("Include in labels").check()
    add_photo(page)
    page.get_by_label("Include in labels").check()
    page.get_by_role("button", name="Labels CSV").click()
    expect(page.locator("#toast")).to_contain_text("2 labelled photos are named 'photo.jpg'")


def test_zone_is_drawn_measured_dragged_and_saved(page):
    select_option(page, "Zone")
    click_pixels(page, [*CORNERS, CORNERS[0]])
    expect(get_figure(page, "count")).to_have_text("6")
    enter_value(page, "Zone name", '<b>"gate"')
    enter_value(page, "Area, m²", 4)
    enter_value(page, "Alert, per m²", 4.5)
    expect(get_figure(page, "density")).to_have_text("1.50")
    page.mouse.move(*locate_pixel(page, CORNERS[2]))
    page.mouse.down()
    page.mouse.move(*locate_pixel(page, (700, 300)), steps=4)
    expect(get_figure(page, "density")).to_have_text("2.25")
    page.mouse.up()
    page.get_by_role("button", name="Undo").click()
    expect(get_figure(page, "density")).to_have_text("1.50")
    select_option(page, "Ignore")
    click_pixels(page, create_rectangle(600, 400, 798, 598))
    page.get_by_role("button", name="Finish outline").click()
    expect(page.locator("#count")).to_have_text("44")

    scene = parse_scene(download_file(page, "Save scene").decode())
    (zone,) = scene.zones
    assert (scene.image_size, zone.name, zone.area_m2, zone.alert[0].people_per_m2) == (PHOTO_SIZE, '<b>"gate"', 4, 4.5)
    np.testing.assert_allclose(zone.polygon, CORNERS, atol=1)
    (row,) = csv.DictReader(io.StringIO(download_file(page, "Counts CSV").decode("utf-8-sig")))
    assert (row["count"], row['<b>"gate".people_per_m2']) == ("44.0", "1.5")


def test_ground_control_points_give_people_per_square_metre(open_page):
    camera, corners = SimulatedCamera(size=PHOTO_SIZE, focal_length=600), create_rectangle(-2, 6, 2, 11)
    heads = camera.project_points(create_lattice(-2, 6, 2, 11, 5, 8), z=1.6)  # 40 people on 20 m2
    with run_server(StubCounter(heads)) as client:
        page = open_page(client)
        add_photo(page)
        for tool, indices in (("Zone", [0, 1, 2, 3, 0]), ("Ground", [0, 1, 2, 3])):
            select_option(page, tool)
            click_pixels(page, camera.project_points(corners)[indices])
        page.get_by_role("button", name="Save scene").click()
        expect(page.locator("#toast")).to_contain_text("The scene was not saved")
        for number, corner in enumerate(corners, 1):
            for axis, value in zip("xy", corner, strict=True):
                enter_value(page, f"Point {number}, {axis} in metres", value)
        enter_value(page, "Camera height, m", 6)
        expect(get_figure(page, "density")).to_have_text("2.00")
        expect(page.locator("#ground-status")).to_contain_text("Camera 6.0 m above the ground")


def test_loaded_scene_keeps_its_other_keys_and_its_resolution(page):
    zone = {"name": "__proto__", "polygon": np.multiply(CORNERS, 2).tolist(), "alert": [{"count": 9}, {"count": 20}]}
    scene = build_scene({"image_size": [1600, 1200], "alert": {"count": 99, "duration_seconds": 2}, "zones": [zone]})
    choose_files(page, {"typo.toml": b"zone = []"}, "#scene-input")
    expect(page.locator("#toast")).to_contain_text("typo.toml: unknown key 'zone'")
    choose_files(page, {"square.toml": format_scene(scene).encode()}, "#scene-input")
    expect(get_figure(page, "count")).to_have_text("6")
    select_option(page, "Ignore")
    click_pixels(page, [*CORNERS, CORNERS[0]])
    expect(page.locator("#scene-error")).to_contain_text("in ignored areas")
    page.get_by_role("button", name="Undo").click()
    assert parse_scene(download_file(page, "Save scene").decode()) == scene


def test_crossed_outline_is_explained(page):
    select_option(page, "Zone")
    click_pixels(page, np.array(CORNERS)[[0, 2, 1, 3, 0]])
    expect(page.locator("#scene-error")).to_contain_text("the edges cross")


def test_photo_is_counted_again_after_a_server_restart(page, client, monkeypatch):
    monkeypatch.setattr(client.server.config.app.state.context.snapshots, "key", b"the key of another run")
    select_option(page, "Zone")
    with page.expect_response(lambda response: response.status == 409):
        click_pixels(page, [*CORNERS, CORNERS[0]])
    expect(get_figure(page, "count")).to_have_text("6")


def test_keyboard_alone_corrects_points_and_draws_a_zone(page):
    page.get_by_role("radio", name="View").focus()
    press_keys(page, "ArrowRight", "Tab", "Tab", "Enter")  # the Correct tool, the display options, the stage
    expect(page.locator("#correction-summary")).to_have_text("49 points: 1 added, 0 removed")
    press_keys(page, "Control+z", "Shift+Tab", "Shift+Tab", "Shift+Tab", "ArrowRight", "Tab", "Tab", "Tab")
    for direction in ("Right", "Down", "Left", "Up"):
        press_keys(page, "Enter", *[f"Shift+Arrow{direction}"] * 2)
    press_keys(page, "Enter")
    expect(get_figure(page, "count")).to_have_text("1")
    press_keys(page, "Space", *["Shift+ArrowLeft", "Shift+ArrowUp"] * 3, "Space")
    expect(get_figure(page, "count")).not_to_have_text("1")
