import cv2
import numpy as np
import pytest

from benchmarks.view_cases import render_frames, write_frames
from crowdtally.survey.views.merging import merge_views
from tests.survey.views.helpers import VIEW_SIZE, add_overlay, count_owners, create_crop, draw_scene

OUTWARD = [(left, 0) for left in range(0, 361, 20)]
PATHS = {
    "pan": OUTWARD,
    "out and back": OUTWARD + OUTWARD[::-1],
    "from the middle": OUTWARD[9:] + OUTWARD[::-1],
    "fast": OUTWARD[::6],
    "lawnmower": [*OUTWARD, *((360, top) for top in range(20, 120, 20)), *((left, 120) for left, _ in OUTWARD[::-1])],
}


def render_path(scene, offsets):
    return list(render_frames(scene, [create_crop(*offset) for offset in offsets], VIEW_SIZE))


def assert_covers_scene(merged, offsets, scene):
    homographies = [create_crop(*offsets[round(view.timestamp * 10)]) for view in merged.views]
    owner_counts = count_owners(merged, homographies, scene.shape[1::-1])
    assert len(merged.groups) == 1 and np.mean(owner_counts == 1) > 0.985
    assert sum(view.region.area for view in merged.views) == pytest.approx(scene[:, :, 0].size, rel=0.015)


@pytest.mark.parametrize("name", PATHS)
def test_moving_camera_counts_each_spot_once_in_few_frames(tmp_path, counter, name):
    offsets = PATHS[name]
    scene = draw_scene(600, 180 + offsets[-1][1])
    merged = merge_views(write_frames(tmp_path / "pan.mp4", render_path(scene, offsets)), counter)
    assert_covers_scene(merged, offsets, scene)
    assert len(merged.views) <= (5 if offsets[-1][1] == 0 else 10)
    assert merged.warnings == ()
    view = merged.views[-1]
    assert counter.count_image(view.load_image()).count == view.result.count


def test_static_camera_has_one_view(tmp_path, counter):
    frames = [draw_scene(240, 180).copy() for _ in range(25)]
    for index, frame in enumerate(frames):
        frame[60:120, 3 * index : 3 * index + 60] = draw_scene(60, 60, seed=1)
    merged = merge_views(write_frames(tmp_path / "static.mp4", frames), counter)
    assert [view.area_share for view in merged.views] == [pytest.approx(1)]


@pytest.mark.parametrize("blurred_indices", [(0, 1), (7, 8, 9), (3, 6, 9, 12)])
def test_blurred_frames_are_not_counted_again(tmp_path, counter, blurred_indices):
    scene, offsets = draw_scene(600, 180), [OUTWARD[0]] * 2 + OUTWARD
    frames = render_path(scene, offsets)
    for index in blurred_indices:
        frames[index] = cv2.blur(frames[index], (35, 5))
    merged = merge_views(write_frames(tmp_path / "pan.mp4", frames), counter)
    assert_covers_scene(merged, offsets, scene)
    assert not {round(view.timestamp * 10) for view in merged.views} & set(blurred_indices)


def test_cut_starts_a_group_and_a_cut_back_rejoins_the_first(tmp_path, counter):
    first, second = (render_path(draw_scene(600, 180, seed), OUTWARD[:8]) for seed in (0, 1))
    frames = [*map(add_overlay, first[:5] + second), np.zeros_like(first[0]), *map(add_overlay, first[4:])]
    merged = merge_views(write_frames(tmp_path / "news.mp4", frames), counter)
    assert [sum(view.region.area for view in views) for views in merged.groups] == pytest.approx(
        [380 * 180] * 2, rel=0.02
    )


def test_dissolve_to_another_scene_is_reported(tmp_path, counter):
    first, second = draw_scene(240, 180), draw_scene(240, 180, seed=1)
    frames = [cv2.addWeighted(first, 1 - weight, second, weight, 0) for weight in np.linspace(0, 1.5, 24).clip(max=1)]
    merged = merge_views(write_frames(tmp_path / "dissolve.mp4", frames), counter)
    assert len(merged.groups) == 2 or "scene changed" in merged.warnings[0]


def test_people_who_walk_on_faint_ground_do_not_move_the_camera(tmp_path, counter):
    frames = [np.repeat(draw_scene(240, 180)[:, :, 1:2] // 12 + 200, 3, axis=2) for _ in range(25)]
    for index, frame in enumerate(frames):
        for x, y in np.random.default_rng(0).integers((180, 160), size=(14, 2)):
            frame[y : y + 16, x + 2 * index : x + 2 * index + 8] = 20
    merged = merge_views(write_frames(tmp_path / "hall.mp4", frames), counter)
    assert sum(view.area_share for view in merged.views) == pytest.approx(1, abs=0.02)


def test_fade_in_is_counted_once_it_is_bright(tmp_path, counter):
    frames = [(draw_scene(240, 180) * gain).astype(np.uint8) for gain in (0, 0, 0.03, 0.06, 0.12, 0.25, 0.5, 1, 1)]
    (view,) = merge_views(write_frames(tmp_path / "fade.mp4", frames), counter).views
    assert view.timestamp >= 0.5


def test_truncated_video_is_counted_in_part_and_reported(tmp_path, counter):
    path = write_frames(tmp_path / "pan.mkv", render_path(draw_scene(600, 180), OUTWARD + OUTWARD[::-1]))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 4])
    merged = merge_views(path, counter, return_errors=True)
    assert merged.count > 0 and str(merged.failures[0].error).startswith(f"{path}: truncated")
