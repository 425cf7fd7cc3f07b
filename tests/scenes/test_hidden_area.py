"""The hidden part of a zone is not area."""

from dataclasses import replace

import numpy as np
import pytest

from crowdtally import count_image
from crowdtally.example import draw_crowd
from crowdtally.scenes.alerts import AlertTracker
from crowdtally.scenes.measurement import measure_scene
from crowdtally.scenes.scene import build_scene
from tests.scenes.helpers import SimulatedCamera, create_lattice, create_rectangle, create_result

SIZE = (320, 160)
UNIFORM_CROWD = create_result(create_lattice(0, 0, *SIZE, 20, 10), SIZE)
ZONE = {"name": "gate", "polygon": create_rectangle(0, 0, *SIZE), "area_m2": 50}  # 4 people per square metre


@pytest.mark.parametrize(
    ("ignored_boxes", "expected_area"),
    [
        ([(0, 0, 160, 160)], 25),
        ([(0, 0, 320, 80)], 25),
        ([(0, 0, 160, 160), (80, 0, 240, 160)], 12.5),
        ([(-500, -500, 160, 80)], 37.5),
    ],
)
def test_ignored_areas_change_neither_the_density_nor_the_alert(ignored_boxes, expected_area):
    ignored_areas = [{"polygon": create_rectangle(*box)} for box in ignored_boxes]
    alert = {"people_per_m2": 3.9, "duration_seconds": 0}
    scene = build_scene({"zones": [ZONE | {"alert": alert}], "ignored_areas": ignored_areas})
    measurement = measure_scene(UNIFORM_CROWD, scene)
    zone = measurement.zones["gate"]
    assert (zone.area_m2, zone.visible_area_m2, zone.people_per_m2) == pytest.approx((50, expected_area, 4))
    assert "visible area" in zone.warnings[0]
    assert [event["type"] for event in AlertTracker(scene).update_alerts(0, measurement)] == ["alert_raised"]


def test_part_outside_the_frame_is_not_area():
    zone = ZONE | {"polygon": create_rectangle(0, 0, 640, 160), "area_m2": 100}
    measurement = measure_scene(UNIFORM_CROWD, build_scene({"image_size": SIZE, "zones": [zone]}))
    assert measurement.zones["gate"].people_per_m2 == pytest.approx(4)


@pytest.mark.parametrize("has_ground_plane", [True, False])
@pytest.mark.parametrize("hidden_patch", [(-5, 12, 5, 19), (-5, 5.5, 5, 12), (0, 5.5, 5, 19)])
def test_hidden_area_follows_the_perspective(has_ground_plane, hidden_patch):
    camera, patch = SimulatedCamera(), (-3, 6, 3, 18)
    values = camera.describe_scene(create_rectangle(*patch)) if has_ground_plane else {}
    polygon, ignored = (camera.project_points(create_rectangle(*box), z=1.6).tolist() for box in (patch, hidden_patch))
    values |= {"zones": [ZONE | {"polygon": polygon, "area_m2": 72}], "ignored_areas": [{"polygon": ignored}]}
    zone = measure_scene(camera.count_people(create_lattice(-4, 5, 4, 19, 80, 140)), build_scene(values)).zones["gate"]
    assert (zone.visible_area_m2, zone.people_per_m2) == pytest.approx((36, 100), rel=0.03)
    assert ("the ground plane" if has_ground_plane else "the heads' sizes") in zone.warnings[0]


def test_model_without_head_sizes_uses_the_share_of_pixels():
    scene = build_scene({"zones": [ZONE], "ignored_areas": [{"polygon": create_rectangle(0, 0, 320, 80)}]})
    zone = measure_scene(replace(UNIFORM_CROWD, head_size_map=None), scene).zones["gate"]
    assert zone.people_per_m2 == pytest.approx(4)
    assert "ignores perspective" in zone.warnings[0]


def test_ignored_area_changes_neither_the_mean_nor_the_peak_on_the_ground_plane():
    camera = SimulatedCamera()
    values = camera.describe_scene(create_rectangle(-3, 6, 3, 14))
    values["ignored_areas"] = [{"polygon": create_rectangle(0, 0, 640, 960)}]
    zone = measure_scene(camera.count_people(create_lattice(-4, 5, 4, 15, 80, 100)), build_scene(values)).zones["gate"]
    assert (zone.visible_area_m2, zone.people_per_m2) == pytest.approx((24, 100), rel=0.02)
    assert zone.peak_people_per_m2 == pytest.approx(100, rel=0.1)


def test_transparent_pixels_are_not_area():
    pixels = np.array(draw_crowd()[0].convert("RGBA").crop((0, 400, 320, 560)))
    pixels[:, 160:, 3] = 0
    hidden_zone = {"name": "hidden", "polygon": create_rectangle(200, 0, *SIZE), "area_m2": 10}
    result = count_image(pixels, scale=1)
    zone, hidden = measure_scene(result, build_scene({"zones": [ZONE, hidden_zone]})).zones.values()
    assert result.count > 1
    assert (zone.visible_area_m2, zone.people_per_m2) == pytest.approx((25, result.count / 25))
    assert (hidden.visible_area_m2, hidden.people_per_m2) == (0, None)


def test_transparent_pixels_change_neither_the_mean_nor_the_peak_on_the_ground_plane():
    camera = SimulatedCamera()
    scene = build_scene(camera.describe_scene(create_rectangle(-3, 6, 3, 14)))
    result = camera.count_people(create_lattice(-4, 5, 4, 15, 80, 100))
    opacity_map = np.ones_like(result.density_map)
    opacity_map[:, np.arange(160) % 8 < 4] = 0  # stripes, which are narrower than the peak's window
    result = replace(result, density_map=result.density_map * opacity_map, opacity_map=opacity_map)
    zone = measure_scene(result, scene).zones["gate"]
    assert (zone.people_per_m2, zone.peak_people_per_m2) == pytest.approx((100, 100), rel=0.12)
    assert measure_scene(replace(result, opacity_map=0 * opacity_map), scene).zones["gate"].peak_people_per_m2 is None
