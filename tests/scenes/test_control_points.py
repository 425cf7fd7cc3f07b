"""Control points that are ill-conditioned, in the wrong unit or mistyped."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crowdtally.errors import UsageError
from crowdtally.scenes.alerts import AlertTracker
from crowdtally.scenes.measurement import measure_scene
from crowdtally.scenes.scene import SceneError, build_scene
from tests.scenes.helpers import SimulatedCamera, create_lattice, create_rectangle, create_result
from tests.scenes.random_scenes import simulate_scene

PATCH = (-2, 7, 2, 12)
CORNERS = create_rectangle(*PATCH)
CAMERA = SimulatedCamera()
CROWD = CAMERA.count_people(create_lattice(*PATCH, 5, 8))  # 2 people per square metre
SEEDS = st.integers(0, 19)


def describe_scaled_scene(factor, **ground_plane):
    return CAMERA.describe_scene(CORNERS, world_points_m=np.multiply(CORNERS, factor).tolist(), **ground_plane)


@settings(max_examples=6)
@given(SEEDS)
def test_right_scenes_are_not_questioned(seed):
    outcome = simulate_scene(seed, "none")
    assert (outcome.message, outcome.density_ratio) == ("", pytest.approx(1, abs=0.05))


@settings(max_examples=4)
@given(SEEDS, st.sampled_from(["centimetres", "millimetres"]))
def test_small_units_are_refused(seed, fault):
    outcome = simulate_scene(seed, fault)
    assert outcome.is_refused and "in metres" in outcome.message


@settings(max_examples=3)
@given(SEEDS)
def test_mistyped_point_is_named(seed):
    outcome = simulate_scene(seed, "typo-5")
    assert outcome.is_refused and outcome.names_wrong_point


def test_centimetres_are_refused_in_an_empty_frame_and_by_head_sizes():
    with pytest.raises(SceneError, match=r"too few to see a person.*600 m.*centimetres"):
        measure_scene(create_result([], CAMERA.size), build_scene(describe_scaled_scene(100)))
    with pytest.raises(SceneError, match=r"the heads would measure \d+\.\d m"):
        measure_scene(CROWD, build_scene(describe_scaled_scene(39.37)))  # inches
    assert measure_scene(CROWD, build_scene(describe_scaled_scene(100, check_scale=False))).zones["gate"].area_m2 > 1e5


def test_feet_are_questioned_and_alerts_use_the_scale_of_the_heads():
    crowd = CAMERA.count_people(create_lattice(-4, 4, 4, 15, 16, 22))  # 4 people per square metre
    values = describe_scaled_scene(3.281)
    values["zones"][0]["alert"] = {"people_per_m2": 3, "duration_seconds": 0}
    scene = build_scene(values)
    measurement = measure_scene(crowd, scene)
    assert [event["type"] for event in AlertTracker(scene).update_alerts(0, measurement)] == ["alert_raised"]
    assert "not feet" in measurement.result.warnings[0]
    assert measurement.zones["gate"].people_per_m2 < 0.4
    assert measurement.get_alert_value("gate", "people_per_m2") == pytest.approx(4, rel=0.15)
    assert measurement.to_dict()["zones"]["gate"]["alert_density_factor"] > 10


def test_drone_whose_heads_are_at_the_smallest_predicted_size_is_not_questioned():
    camera, patch = SimulatedCamera(height=110, pitch=90), (-30, -20, 30, 20)  # 9 px per metre
    result = camera.count_people(create_lattice(*patch, 8, 6))
    result = replace(result, head_size_map=np.full_like(result.head_size_map, 5), scale=1.4)
    values = camera.describe_scene(create_rectangle(*patch), camera_height_m=110)
    assert measure_scene(result, build_scene(values)).result.warnings == ()


@pytest.mark.parametrize("world_offset", [0.1, 0.4])
def test_point_near_a_line_is_refused(world_offset):
    values = {
        "image_size": [1024, 768],
        "ground_plane": {
            "image_points": [[120, 700], [900, 700], [510, 696], [300, 300]],
            "world_points_m": [[0, 0], [12, 0], [6, world_offset], [0, 20]],
        },
        "zones": [{"name": "gate", "polygon": [[120, 700], [900, 700], [700, 300], [300, 300]]}],
    }
    with pytest.raises(UsageError, match=r"'gate'.*ill-conditioned"):
        build_scene(values)


@pytest.mark.parametrize(("y", "ground_plane"), [(21, {}), (120, {"camera_height_m": 6})])
def test_mistyped_distance_among_four_points_is_named(y, ground_plane):
    world_points = [*CORNERS[:2], [2, y], CORNERS[3]]
    with pytest.raises(UsageError, match=rf"likeliest error is the y of point 3 \({y}, but about 12 fits") as error:
        build_scene(CAMERA.describe_scene(CORNERS, world_points_m=world_points, **ground_plane))
    assert "camera_height_m" not in str(error.value)
