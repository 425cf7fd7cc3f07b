import math

import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from benchmarks.merging import write_views
from benchmarks.view_cases import render_view
from crowdtally import CrowdCounter
from crowdtally.survey.views import features
from crowdtally.survey.views import graph as graph_module
from crowdtally.survey.views.features import ViewFeatures
from crowdtally.survey.views.merging import merge_views
from crowdtally.survey.views.ownership import assign_regions
from tests.inference.helpers import write_model
from tests.survey.views.helpers import VIEW_SIZE, add_overlay, assert_counted_once, create_crop, draw_scene, write_view


@pytest.fixture
def merge_arrays(tmp_path, counter):
    def merge_pixels(*arrays):
        for index, pixels in enumerate(arrays):
            Image.fromarray(pixels).save(tmp_path / f"{index:02}.bmp")
        return merge_views(tmp_path, counter)

    return merge_pixels


@pytest.mark.parametrize(("shape", "overlap"), [((3, 1), 0.3), ((4, 1), 0.6), ((3, 3), 0.35)])
def test_shuffled_views_with_perspective_give_the_count_of_the_scene(tmp_path, counter, shape, overlap):
    scene = draw_scene(540, 120 * shape[1] + 60)
    homographies = write_views(tmp_path, scene, shape, overlap, np.random.default_rng(0))
    merged = merge_views(tmp_path, counter)
    assert_counted_once(merged, homographies.values(), scene)
    reference = counter.count_image(scene)
    assert merged.count == pytest.approx(reference.count, rel=0.07)
    assert merged.warnings == ()


def test_interval_does_not_shrink_with_the_number_of_views(merge_arrays, counter):
    scene = draw_scene(660, 180)
    merged, reference = (
        merge_arrays(*(scene[:, left : left + 240] for left in range(0, 421, 140))),
        counter.count_image(scene),
    )
    assert merged.count == pytest.approx(reference.count, rel=0.02)
    low, high = np.divide(merged.prediction_interval, merged.count)
    assert low <= reference.prediction_interval[0] / reference.count
    assert high >= reference.prediction_interval[1] / reference.count


def test_repeats_add_nothing(tmp_path, counter):
    image = Image.fromarray(draw_scene(240, 180))
    image.save(tmp_path / "a.png")
    image.save(tmp_path / "b.png")
    image.resize((160, 120)).save(tmp_path / "c.jpg", quality=50)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "d.png", exif=exif)
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "e.png")
    merged, reference = merge_views(tmp_path, counter), counter.count_image(image)
    assert sorted(view.area_share for view in merged.views) == pytest.approx([0, 0, 0, 0, 1])
    assert merged.count == pytest.approx(reference.count)
    assert merged.prediction_interval == pytest.approx(reference.prediction_interval, rel=0.02)


def test_close_up_owns_its_part_of_a_wide_view(tmp_path, counter):
    scene = draw_scene(720, 540)
    Image.fromarray(scene).reduce(2).save(tmp_path / "a.png")
    write_view(tmp_path / "b.png", scene, create_crop(300, 200))
    merged = merge_views(tmp_path, counter)
    assert_counted_once(merged, [create_crop(0, 0, 0.5), create_crop(300, 200)], scene)
    assert merged.views[1].area_share > 0.65


@pytest.mark.parametrize("sharp_index", [0, 1])
def test_sharp_view_owns_its_overlap_with_a_dark_blurred_enlarged_one(merge_arrays, sharp_index):
    scene = draw_scene(360, 180)
    homographies = [create_crop(0), create_crop(120, zoom=1.25)]
    views = [scene[:, :240], cv2.GaussianBlur(render_view(scene, homographies[1], (300, 225)), (0, 0), 2) // 3]
    step = -1 if sharp_index else 1
    merged = merge_arrays(*views[::step])
    assert_counted_once(merged, homographies[::step], scene)
    assert merged.views[sharp_index].area_share > 0.9


def test_unrelated_photos_with_one_overlay_stay_separate(merge_arrays):
    merged = merge_arrays(*(add_overlay(draw_scene(240, 180, seed)) for seed in range(3)))
    assert [view.group for view in merged.views] == [1, 2, 3]
    assert merged.count == pytest.approx(sum(view.result.count for view in merged.views))
    assert "3 separate groups" in merged.warnings[0]


def test_overlay_does_not_hide_an_overlap(merge_arrays):
    scene = draw_scene(380, 180)
    merged = merge_arrays(add_overlay(scene[:, :240]), add_overlay(scene[:, 140:]))
    assert_counted_once(merged, [create_crop(0), create_crop(140)], scene)


def draw_stand(seed):
    """Return identical seats, a fifth of which are occupied."""
    generator, pixels = np.random.default_rng(seed), np.tile(draw_scene(24, 24, seed=7), (8, 16, 1))
    for x, y in generator.integers((16, 8), size=(28, 2)) * 24 + 4:
        pixels[y : y + 16, x : x + 16] = draw_scene(16, 16, seed=int(generator.integers(1000)))
    return pixels


def test_seats_do_not_join_different_stands(merge_arrays):
    merged = merge_arrays(
        draw_stand(0)[:, :260], draw_stand(1)[:, :260], draw_stand(0)[:, 124:], draw_stand(2)[:, 48:308]
    )
    assert [view.group for view in merged.views] == [1, 2, 1, 3]


def test_static_camera_is_counted_once_although_people_moved(merge_arrays):
    views = []
    for seed in (1, 2):
        views.append(draw_scene(320, 240).copy())
        for x, y in np.random.default_rng(seed).integers((308, 216), size=(70, 2)):
            views[-1][y : y + 24, x : x + 12] = draw_scene(320, 240, seed)[y : y + 24, x : x + 12]
    assert sorted(view.area_share for view in merge_arrays(*views).views) == pytest.approx([0, 1])


def test_full_turn_is_counted_once(merge_arrays):
    """Nine views of 67 degrees, from the axis of a cylinder."""
    focal_length = 180
    scene = draw_scene(round(2 * math.pi * focal_length), 200)
    x, y = np.meshgrid(np.arange(240) - 119.5, np.arange(180) - 89.5)
    rows = np.float32(100 + focal_length * y / np.hypot(x, focal_length))
    angles = [np.arctan(x / focal_length) + math.radians(40 * index) for index in range(9)]
    merged = merge_arrays(
        *(
            cv2.remap(scene, np.float32(angle * focal_length), rows, cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)
            for angle in angles
        )
    )
    owned_degrees = 0.0
    for view in merged.views:
        left, _, right, _ = (view.region & shapely.box(0, 89, 240, 91)).bounds
        owned_degrees += math.degrees(math.atan((right - 120) / focal_length) - math.atan((left - 120) / focal_length))
    assert owned_degrees == pytest.approx(360, abs=3)
    assert len(merged.groups) == 1 and len(merged.panels) > 1
    assert merged.draw_mosaic().mode == "RGB"


def test_many_photos_need_few_matches(tmp_path, counter, monkeypatch):
    matched_pairs = []
    match_views = graph_module.match_views
    monkeypatch.setattr(graph_module, "match_views", lambda *pair: matched_pairs.append(pair) or match_views(*pair))
    scene = draw_scene(640, 410)
    homographies = write_views(tmp_path, scene, (6, 5), 0.45, np.random.default_rng(1))
    assert_counted_once(merge_views(tmp_path, counter), homographies.values(), scene)
    assert len(matched_pairs) < 6 * len(homographies) < math.comb(len(homographies), 2)


@given(st.lists(st.tuples(st.integers(-150, 150), st.integers(-100, 100), st.floats(0.3, 1)), min_size=1, max_size=7))
def test_regions_partition_the_union_of_a_chain_of_views(steps):
    """Only consecutive views are linked, so all other overlaps are inferred."""
    offsets = np.cumsum([step[:2] for step in steps], axis=0)
    graph = graph_module.ViewGraph(
        [
            ViewFeatures(VIEW_SIZE, np.empty((0, 2)), np.empty((0, 128)), 1, np.zeros((9, 12), np.uint8), step[2])
            for step in steps
        ]
    )
    graph.matched_pairs = {(first, second) for second in range(len(steps)) for first in range(second)}
    for index in range(1, len(steps)):
        graph.add_link(index - 1, index, create_crop(*steps[index][:2]))
    regions = [
        shapely.transform(region, lambda points, offset=offset: points + offset)
        for region, offset in zip(assign_regions(graph), offsets, strict=True)
    ]
    union = shapely.union_all([shapely.box(*offset, *offset + VIEW_SIZE) for offset in offsets])
    assert sum(region.area for region in regions) == pytest.approx(union.area, rel=0.01)
    assert shapely.union_all(regions, grid_size=1e-3).area == pytest.approx(union.area, rel=0.01)


def test_small_close_up_is_found_with_more_keypoints(merge_arrays, monkeypatch):
    monkeypatch.setattr(features, "KEYPOINT_COUNT", 120)
    scene = draw_scene(480, 360)
    merged = merge_arrays(scene, render_view(scene, create_crop(200, 150, zoom=2), VIEW_SIZE))
    assert len(merged.groups) == 1
    monkeypatch.setattr(graph_module, "DETAIL", 1)
    assert len(merge_arrays().groups) == 2


def test_narrow_views_are_counted_at_the_scale_of_the_scene(tmp_path):
    counter = CrowdCounter(write_model(tmp_path / "red.onnx", min_side=220), thread_count=1)
    scene = draw_scene(330, 240)
    paths = [write_view(tmp_path / f"{left}.png", scene, create_crop(left), (200, 240)) for left in (0, 130)]
    assert counter.count_image(paths[0]).scale > 1
    assert merge_views(paths, counter).count == pytest.approx(counter.count_image(scene).count, rel=0.02)
