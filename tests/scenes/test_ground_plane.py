import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crowdtally.errors import UsageError
from crowdtally.scenes.measurement import measure_scene
from crowdtally.scenes.scene import build_scene
from tests.scenes.helpers import SimulatedCamera, create_lattice, create_rectangle, create_result

PATCH = (-2, 7, 2, 12)  # 4 m x 5 m
CORNERS = create_rectangle(*PATCH)
OVERHEAD_PATCH = (-2, -1.5, 2, 1.5)


def measure_people(camera, values, people):
    return measure_scene(camera.count_people(people), build_scene(values))


def add_point_noise(values, seed, deviation=1.0):
    points = np.array(values["ground_plane"]["image_points"])
    values["ground_plane"]["image_points"] = np.random.default_rng(seed).normal(points, deviation).tolist()
    return values


@pytest.mark.parametrize(("column_count", "row_count", "expected_density"), [(5, 8, 2.0), (10, 10, 5.0)])
@pytest.mark.parametrize("ground_plane", [{}, {"camera_height_m": 6}])
def test_density_of_a_trapezium(column_count, row_count, expected_density, ground_plane):
    camera = SimulatedCamera()
    people = create_lattice(*PATCH, column_count, row_count)
    measurement = measure_people(camera, camera.describe_scene(CORNERS, **ground_plane), people)
    zone = measurement.zones["gate"]
    assert zone.area_m2 == pytest.approx(20)
    assert zone.people_per_m2 == pytest.approx(expected_density, rel=0.005)
    assert zone.peak_people_per_m2 == pytest.approx(expected_density, rel=0.2)  # heads snap to 8 px cells
    assert measurement.geometry.calibration.camera_height_m == pytest.approx(6, abs=0.01)
    assert measurement.result.warnings == ()


@pytest.mark.parametrize(("head_height", "expected_density"), [(1.6, 5.0), (0, 2.7)])
def test_head_height_parallax_in_a_large_crowd(head_height, expected_density):
    camera = SimulatedCamera()
    people = create_lattice(-10, 2, 10, 22, 200, 200)  # 100 per square metre, to average out the lattice
    zone = measure_people(camera, camera.describe_scene(CORNERS, head_height_m=head_height), people).zones["gate"]
    assert zone.people_per_m2 / 20 == pytest.approx(expected_density, rel=0.02)


def test_people_outside_the_zone_are_not_counted_although_their_heads_appear_inside():
    camera = SimulatedCamera()
    people = create_lattice(-1, 5.5, 1, 6.8, 4, 3)
    values = camera.describe_scene(CORNERS)
    assert measure_people(camera, values, people).zones["gate"].count == 0
    del values["ground_plane"]
    assert measure_people(camera, values, people).zones["gate"].count == 12


@settings(max_examples=12)
@given(
    height=st.floats(4, 40),
    pitch=st.floats(20, 90),
    roll=st.floats(-15, 15),
    angle=st.floats(0, 6.3),
    mirror=st.sampled_from([1, -1]),
    origin=st.sampled_from([(0, 0), (500_000, 5_400_000)]),
)
def test_any_pose_and_any_world_axes(height, pitch, roll, angle, mirror, origin):
    camera = SimulatedCamera(height, pitch, roll)
    center, extent = height / np.tan(np.radians(pitch)), 0.22 * height / np.sin(np.radians(pitch))
    patch = (-extent, center - extent, extent, center + extent)
    values = camera.describe_scene(create_rectangle(*patch), camera_height_m=height)
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) * [1, mirror]
    values["ground_plane"]["world_points_m"] = (create_rectangle(*patch) @ axes + origin).tolist()
    inside = create_lattice(*patch, 4, 4)
    outside = np.array([[-1.2, 0], [1.2, 0], [0, -1.25], [0, 1.25]]) * extent + [0, center]
    measurement = measure_people(camera, values, np.vstack([inside, outside]))
    assert measurement.zones["gate"].count == pytest.approx(16)
    assert measurement.zones["gate"].area_m2 == pytest.approx(4 * extent**2, rel=1e-4)
    assert measurement.geometry.calibration.reprojection_error_px < 0.1


@pytest.mark.parametrize("pitch", [90, 89, 87])
@pytest.mark.parametrize("seed", [0, 1])
def test_overhead_view_needs_the_camera_height(pitch, seed):
    camera = SimulatedCamera(pitch=pitch)
    corners = create_rectangle(*OVERHEAD_PATCH)
    with pytest.raises(UsageError, match=r"do not determine the camera height.*camera_height_m"):
        build_scene(add_point_noise(camera.describe_scene(corners), seed))
    values = add_point_noise(camera.describe_scene(corners, camera_height_m=6), seed)
    measurement = measure_people(camera, values, create_lattice(-4, -3, 4, 3, 80, 60))
    assert measurement.zones["gate"].people_per_m2 == pytest.approx(100, rel=0.02)
    assert measurement.result.warnings == ()


def test_high_overhead_view_does_not_need_the_camera_height():
    camera = SimulatedCamera(height=120, pitch=90)
    patch = (-30, -20, 30, 20)
    measurement = measure_people(camera, camera.describe_scene(create_rectangle(*patch)), create_lattice(*patch, 8, 6))
    assert measurement.zones["gate"].count == pytest.approx(48)


def test_disagreeing_camera_height_is_reported():
    camera = SimulatedCamera()
    values = camera.describe_scene(CORNERS, camera_height_m=19.7)  # the height in feet
    measurement = measure_people(camera, values, create_lattice(*PATCH, 5, 8))
    assert "camera_height_m is 19.7, which disagrees with the 6.0 m" in measurement.result.warnings[0]
    assert measurement.zones["gate"].people_per_m2 == pytest.approx(2)


def test_lens_distortion():
    camera = SimulatedCamera(focal_length=700, distortion=(-0.3, 0.09, 0.002, -0.001, -0.01))
    patch = (-5, 4, 5, 12)
    people = create_lattice(-7, 3, 7, 14, 140, 110)
    values = camera.describe_scene([*create_rectangle(*patch), [0, 8]], camera_height_m=6)
    values["zones"][0]["polygon"] = values["zones"][0]["polygon"][:4]
    assert "reprojection error" in " ".join(measure_people(camera, values, people).result.warnings)
    values["lens"] = {"focal_length_px": 700, "distortion": camera.distortion}
    measurement = measure_people(camera, values, people)
    assert measurement.zones["gate"].area_m2 == pytest.approx(80, rel=1e-3)
    assert measurement.zones["gate"].people_per_m2 == pytest.approx(100, rel=0.01)
    assert measurement.to_dict()["ground_plane"]["reprojection_error_px"] < 0.05


@pytest.mark.parametrize("cluster", [(-1.5, 7, 1.5, 10), (1, 13, 4, 16), (-4, 19, -1, 22)])
def test_peak_of_a_cluster_at_any_distance(cluster):
    camera = SimulatedCamera()
    values = camera.describe_scene(create_rectangle(-4, 7, 4, 22))
    measurement = measure_people(camera, values, create_lattice(*cluster, 30, 30))
    zone = measurement.zones["gate"]
    assert zone.people_per_m2 == pytest.approx(7.5, rel=0.05)
    assert zone.peak_people_per_m2 == pytest.approx(100, rel=0.1)
    assert zone.peak_window_m2 == pytest.approx(4, rel=0.3)
    corners = camera.project_points(create_rectangle(*cluster), z=1.6)
    assert (corners.min(axis=0) < zone.peak_point).all() and (zone.peak_point < corners.max(axis=0)).all()


def test_peak_in_a_corridor_narrower_than_the_window():
    camera = SimulatedCamera()
    values = camera.describe_scene(CORNERS)
    values["zones"][0]["polygon"] = camera.project_points(
        [[-3, 6], [3, 6], [3, 9], [-2, 9], [-2, 15], [-3, 15]]
    ).tolist()
    zone = measure_people(camera, values, create_lattice(-3.5, 11, -1.5, 15.5, 20, 45)).zones["gate"]
    assert zone.peak_people_per_m2 == pytest.approx(100, rel=0.1)


def test_density_excludes_ground_whose_heads_are_outside_the_frame():
    camera = SimulatedCamera(pitch=90)
    values = camera.describe_scene(create_rectangle(*OVERHEAD_PATCH), camera_height_m=6)
    values["zones"][0]["polygon"] = create_rectangle(0, 0, *camera.size)
    zone = measure_people(camera, values, create_lattice(-4, -3, 4, 3, 160, 120)).zones["gate"]
    assert zone.visible_area_m2 / zone.area_m2 == pytest.approx((4.4 / 6) ** 2)
    assert zone.people_per_m2 == pytest.approx(400, rel=0.02)
    assert "46% of the zone" in zone.warnings[0]


def test_scene_works_at_another_resolution():
    camera = SimulatedCamera()
    heads = camera.project_points(create_lattice(*PATCH, 5, 8), z=1.6)
    zone = measure_scene(create_result(heads * 1.5, (1920, 1440)), build_scene(camera.describe_scene(CORNERS))).zones
    assert (zone["gate"].area_m2, zone["gate"].people_per_m2) == pytest.approx((20, 2))


@pytest.mark.parametrize("has_image_size", [True, False])
def test_zone_over_the_horizon_is_refused(has_image_size):
    values = SimulatedCamera(pitch=15).describe_scene(CORNERS)
    values["zones"][0]["polygon"] = create_rectangle(100, 100, 900, 900)
    if not has_image_size:
        del values["image_size"]
    with pytest.raises(UsageError, match=r"zone 'gate'.*\[100, 100\].*horizon"):
        build_scene(values)


@pytest.mark.parametrize(
    ("ground_plane", "message"),
    [
        ({"image_points": [[0, 0], [100, 100], [200, 200], [300, 300]]}, "image_points.*collinear"),
        ({"image_points": [[0, 500], [400, 500], [800, 500], [300, 300]]}, "image_points.*collinear"),
        ({"world_points_m": [[0, 0], [1, 0], [2, 0], [3, 0]]}, "world_points_m.*collinear"),
        ({"world_points_m": [[0, 0], [0, 0], [4, 5], [0, 5]]}, "4 distinct"),
        ({"world_points_m": [[0, 0], [4, 0], [0, 5], [4, 5]]}, "same order"),
        ({"world_points_m": [[0, 0], [4, 0], [4, 5], [0, 5], [2, 2]]}, "has 4 points and world_points_m has 5"),
        ({"world_points_m": [[0, 0], [0.4, 0], [0.4, 0.5], [0, 0.5]]}, "in metres"),
        ({"camera_height_m": 1.5}, "must exceed head_height_m"),
    ],
)
def test_invalid_control_points(ground_plane, message):
    with pytest.raises(UsageError, match=message):
        build_scene(SimulatedCamera().describe_scene(CORNERS, **ground_plane))
