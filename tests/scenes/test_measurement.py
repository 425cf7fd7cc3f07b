import json
from dataclasses import replace

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from crowdtally.inference.grids import CellGrid, resample_counts
from crowdtally.inference.warnings import SMALL_HEADS_WARNING
from crowdtally.scenes.coverage import compute_coverage
from crowdtally.scenes.measurement import measure_scene
from crowdtally.scenes.scene import SceneError, build_scene
from crowdtally.visualization.scene_overlay import DENSITY_COLORS, draw_scene
from tests.scenes.helpers import SimulatedCamera, create_lattice, create_rectangle, create_result

SIZE = (203, 101)
LEFT = {"name": "left", "polygon": create_rectangle(0, 0, 96, 101)}
RIGHT = {"name": "right", "polygon": create_rectangle(96, 0, 203, 101)}


@given(st.lists(st.tuples(st.integers(0, 406), st.integers(0, 202)), min_size=3, max_size=9, unique=True))
def test_coverage_equals_the_intersection_with_each_cell(vertices):
    region = shapely.make_valid(shapely.Polygon(np.array(vertices) / 2), method="structure") - shapely.box(
        60, 40, 70, 55
    )
    x_edges, y_edges = CellGrid(SIZE, (7, 13), (16, 16)).compute_edges()
    cells = shapely.box(x_edges[:-1], y_edges[:-1, None], x_edges[1:], y_edges[1:, None])
    expected = shapely.area(shapely.intersection(cells, region)) / shapely.area(cells)
    np.testing.assert_allclose(compute_coverage(region, x_edges, y_edges), expected, atol=1e-6)


@given(st.floats(1, 202), st.floats(1, 100), st.sampled_from([4.0, 8.0, 13.7]), st.booleans())
def test_partition_sums_to_the_count(x, y, cell_size, has_ignored_area):
    result = create_result(np.random.default_rng(0).uniform(0, SIZE, (500, 2)), SIZE, cell_size)
    corners = create_rectangle(0, 0, *SIZE)
    zones = [{"name": str(index), "polygon": [corners[index - 1], corners[index], [x, y]]} for index in range(4)]
    ignored_areas = [{"polygon": [[30, 20], [170, 33], [90, 80]]}] if has_ignored_area else []
    measurement = measure_scene(result, build_scene({"zones": zones, "ignored_areas": ignored_areas}))
    assert sum(zone.count for zone in measurement.zones.values()) == pytest.approx(measurement.result.count, rel=1e-5)
    assert measurement.result.count < 450 if has_ignored_area else measurement.result.count == 500


@given(st.floats(2, 40), st.floats(2, 40))
def test_resampling_conserves_the_count_and_a_uniform_density(source_side, target_side):
    grids = [
        CellGrid(SIZE, tuple(int(np.ceil(length / side)) for length in SIZE[::-1]), (side, side))
        for side in (source_side, target_side)
    ]
    source_areas, target_areas = (np.outer(*map(np.diff, grid.compute_edges()[::-1])) for grid in grids)
    np.testing.assert_allclose(resample_counts(source_areas, *grids), target_areas, atol=1e-6)
    counts = np.random.default_rng(0).random(source_areas.shape)
    assert resample_counts(counts, *grids).sum() == pytest.approx(counts.sum())


def test_ignored_area_leaves_the_count_the_points_and_the_zones():
    result = create_result([[20, 20], [28, 28], [60, 60], [150, 50]], SIZE)
    scene = build_scene({"zones": [LEFT], "ignored_areas": [{"polygon": create_rectangle(0, 0, 40, 40)}]})
    measurement = measure_scene(result, scene)
    assert measurement.result.count == measurement.result.density_map.sum() == 2
    assert measurement.result.points.tolist() == [[60, 60], [150, 50]]
    assert measurement.zones["left"].count == 1


def test_measured_area_gives_a_mean_density_and_no_peak():
    result = create_result(create_lattice(0, 0, 96, 96, 5, 8), SIZE)
    record = measure_scene(result, build_scene({"zones": [LEFT | {"area_m2": 20}, RIGHT]})).to_dict()
    left, right = json.loads(json.dumps(record))["zones"].values()
    assert (left["count"], left["area_m2"], left["people_per_m2"], left["peak_people_per_m2"]) == (40, 20, 2, None)
    assert left["prediction_interval"][0] < 40 < left["prediction_interval"][1]
    assert (right["count"], right["area_m2"], right["people_per_m2"]) == (0, None, None)


def test_small_heads_warning_belongs_to_the_zone_that_has_them():
    result = create_result(create_lattice(0, 0, *SIZE, 10, 5), SIZE)
    result = replace(result, head_size_map=np.where(np.arange(26) < 12, 2.0, result.head_size_map))
    measurement = measure_scene(result, build_scene({"zones": [LEFT, RIGHT]}))
    assert [zone.warnings for zone in measurement.zones.values()] == [(SMALL_HEADS_WARNING,), ()]
    assert measurement.result.warnings == (f"zone 'left': {SMALL_HEADS_WARNING}",)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image_size": [203, 150], "zones": [LEFT]}, "203 x 101, a different shape.*203 x 150"),
        ({"zones": [{"name": "far", "polygon": create_rectangle(300, 0, 400, 50)}]}, "'far'.*outside"),
        ({"zones": [{"name": "wide", "polygon": create_rectangle(0, 0, 406, 50), "area_m2": 9}]}, "'wide': 50%"),
    ],
)
def test_scene_that_does_not_fit_the_frame(values, message):
    with pytest.raises(SceneError, match=message):
        measure_scene(create_result([], SIZE), build_scene(values))


@pytest.mark.parametrize("overlay_scale", [1, 0.5])
def test_overlay_colors_the_ground_by_density(overlay_scale):
    camera = SimulatedCamera()
    values = camera.describe_scene(create_rectangle(-4, 6, 4, 14))
    values["zones"][0]["name"] = r"=Tor $\frac{ <b>Süd</b>"
    measurement = measure_scene(camera.count_people(create_lattice(0, 6, 4, 14, 20, 40)), build_scene(values))
    overlay = Image.new("RGB", tuple(round(side * overlay_scale) for side in camera.size))
    image = draw_scene(overlay, measurement)
    empty, crowded = (camera.project_points([[-2.5, 10], [2.5, 10]], z=1.6) * overlay_scale).astype(int).tolist()
    assert image.size == overlay.size and overlay.getbbox() is None
    assert np.corrcoef(image.getpixel(empty), DENSITY_COLORS[0])[0, 1] > 0.99
    assert np.corrcoef(image.getpixel(crowded), DENSITY_COLORS[-1])[0, 1] > 0.99
