"""Degraded and displaced pictures are gaps; changes of crowd and lighting are not."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFilter

from crowdtally.example import draw_crowd
from crowdtally.scenes.scene import build_scene
from crowdtally.streams.frames import SampledFrame
from crowdtally.video.cameras import Camera
from crowdtally.video.outputs.metrics import list_samples
from crowdtally.video.records import describe_event
from crowdtally.video.tracker import CameraTracker
from tests.scenes.helpers import create_rectangle, create_result
from tests.video.helpers import write_video
from tests.video.picture_changes import (
    FAULTS,
    HARMLESS_CHANGES,
    blend_pixels,
    blur_pixels,
    compress_frames,
    convert_to_image,
    cover_part,
    draw_clouds,
    move_view,
)

SIZE = (512, 384)
ALERT = {"alert": {"count": 100, "duration_seconds": 0}}
ZONES = {"zones": [{"name": "gate", "polygon": create_rectangle(0, 0, 256, 384), "area_m2": 100}]}


@cache
def draw_square(head_count=300, seed=0):
    """Return the pixels and the heads of a crowd below a row of buildings."""
    image, heads = draw_crowd(head_count, *SIZE, seed=seed)
    generator, draw = np.random.default_rng(seed), ImageDraw.Draw(image)
    for x, y, width, height, *color in generator.integers(0, [512, 50, 60, 30, 256, 256, 256], (150, 7)).tolist():
        draw.rectangle((x - 20, y - 10, x + width - 20, y + height - 10), tuple(color))
    return np.float32(image), heads[heads[:, 1] > 70]


def create_tracker(scene=ALERT, **settings):
    return CameraTracker(Camera(name="north", source="a.mp4", scene=build_scene(scene), **settings), is_live=False)


def record_samples(tracker, samples, interval=1, head_size=None):
    """Each sample is its pixels or image, and the heads that the model finds."""
    records = []
    for index, (pixels, heads) in enumerate(samples):
        image = pixels if isinstance(pixels, Image.Image) else convert_to_image(pixels)
        result = create_result(heads, image.size)
        if head_size:
            result = replace(result, head_size_map=np.full_like(result.density_map, head_size))
        records.append(tracker.record_frame(SampledFrame(index * interval, image), result))
    return records


def list_statuses(records):
    return [record.status for record in records]


def list_event_types(records):
    return [event["type"] for record in records for event in record.events]


@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_a_gap_that_keeps_the_alert(name):
    status, simulate = FAULTS[name]
    pixels, heads = draw_square()
    sharp, degraded = compress_frames([pixels, simulate(pixels)])
    records = record_samples(create_tracker(), [(sharp, heads)] * 2 + [(degraded, heads[:7])] * 2 + [(sharp, heads)])
    assert list_statuses(records) == ["ok", "ok", status, status, "ok"]
    assert list_event_types(records) == ["alert_raised", f"camera_{status}", "camera_recovered"]
    assert "count" not in json.loads(json.dumps(records[2].to_dict())) and records[2].active_alerts
    assert describe_event(records[4].events[0]) == "camera recovered after 2.0 s"
    metrics = list_samples(create_tracker().camera, records[2])
    assert [labels for name, labels, value in metrics if name == "camera_status" and value] == [{"status": status}]


@pytest.mark.parametrize("name", HARMLESS_CHANGES)
def test_harmless_change_and_its_reversal_are_not_gaps(name):
    pixels, heads = draw_square()
    original, changed = compress_frames([pixels, HARMLESS_CHANGES[name](pixels)])
    for first, second in ((original, changed), (changed, original)):
        records = record_samples(create_tracker(), [(first, heads)] * 2 + [(second, heads)])
        assert list_statuses(records) == ["ok"] * 3


@pytest.mark.parametrize("is_floor_textureless", [False, True])
def test_crowd_leaves_and_arrives_abruptly(is_floor_textureless):
    crowd, empty = draw_square(900), draw_square(0)
    if is_floor_textureless:
        empty = np.concatenate([empty[0][:72], np.full_like(empty[0][72:], 150)]), []
    records = record_samples(create_tracker(), [crowd, crowd, empty, empty, crowd])
    assert list_event_types(records) == ["alert_raised", "alert_cleared", "alert_raised"]


@pytest.mark.parametrize(
    ("status", "simulate"),
    [
        ("hazy", lambda pixels, progress: blend_pixels(pixels, 190, 0.9 * progress)),
        ("blurred", lambda pixels, progress: blur_pixels(pixels, 6 * progress)),
        ("moved", lambda pixels, progress: move_view(pixels, (0.2 * progress, 0))),
    ],
)
@pytest.mark.parametrize("duration", [10, 600])
def test_gradual_fault_never_enters_the_references(status, simulate, duration):
    pixels, heads = draw_square()
    samples = [(simulate(pixels, progress), heads[: round(130 * (1 - progress))]) for progress in np.linspace(0, 1, 11)]
    records = record_samples(create_tracker(), samples, duration / 10)
    assert list_event_types(records) == ["alert_raised", f"camera_{status}"]


def test_slight_haze_is_counted_with_a_warning_and_clears_no_alert():
    pixels, heads = draw_square()
    records = record_samples(create_tracker(), [(pixels, heads), (blend_pixels(pixels, 200, 0.3), heads[:50])])
    assert list_event_types(records) == ["alert_raised"] and records[1].measurement.result.count == 50
    assert "degraded (contrast fell" in records[1].to_dict()["warnings"][0]


def test_drift_over_hours_is_a_gap_if_there_are_zones():
    pixels, heads = draw_square()
    samples = [(move_view(pixels, (0.006 * index, 0)), heads) for index in range(8)]
    assert list_event_types(record_samples(create_tracker(ZONES), samples, 3600)) == ["camera_moved"]
    assert list_event_types(record_samples(create_tracker(), samples, 3600)) == ["alert_raised"]


@pytest.mark.parametrize(("scene", "options"), [({}, {}), (ALERT, {"fixed_view": False})])
def test_pans_and_cuts_of_a_free_view_are_not_gaps(scene, options):
    (pixels, heads), other = draw_square(), draw_square(200, seed=1)[0]
    shots = [pixels, move_view(pixels, (0.1, 0)), blur_pixels(other, 4) / 2, pixels, pixels[:288], pixels]
    shots += [blur_pixels(pixels, 6), cover_part(pixels, 20, "left")]
    records = record_samples(create_tracker(scene, **options), [(shot, heads) for shot in shots], interval=10)
    assert list_statuses(records) == ["ok"] * 6 + ["blurred", "obstructed"]


def test_lasting_new_view_is_accepted_with_an_event():
    records = record_samples(create_tracker({}, fixed_view=True), [draw_square()] * 2 + [draw_square(seed=1)] * 5, 100)
    assert list_statuses(records) == ["ok"] * 2 + ["moved"] * 3 + ["ok"] * 2
    assert list_event_types(records) == ["camera_moved", "camera_view_accepted", "camera_recovered"]


@pytest.mark.parametrize(
    ("scene", "name", "head_count", "new_view_seconds"),
    [
        (ALERT, "upside down", 5, 300),
        (ZONES, "upside down", 5, 300),
        ({}, "upside down", 5, 0),
        ({}, "cloth over half", 0, 300),
        ({}, "defocus, sigma 3", 5, 300),
        ({}, "dark half cover", 5, 300),
    ],
)
def test_lasting_change_is_not_accepted(scene, name, head_count, new_view_seconds):
    status, simulate = FAULTS[name]
    pixels, heads = draw_square()
    tracker = create_tracker(scene, fixed_view=True, new_view_seconds=new_view_seconds)
    records = record_samples(tracker, [(pixels, heads)] * 2 + [(simulate(pixels), heads[:head_count])] * 3, 86_400)
    assert list_statuses(records)[2:] == [status] * 3


@pytest.mark.parametrize("scene", [ALERT, ALERT | {"image_size": SIZE}, ZONES, ZONES | {"image_size": SIZE}])
def test_shape_change_is_a_gap(scene):
    pixels, heads = draw_square()
    records = record_samples(create_tracker(scene), [(pixels, heads), (pixels[:288], []), (pixels, heads)])
    assert list_statuses(records) == ["ok", "reshaped", "ok"]
    assert records[1].events[0]["cause"] == "the frame is 512 x 288, a different shape from 512 x 384"


def test_zones_keep_the_first_frame_size_when_the_resolution_changes():
    pixels, heads = draw_square()
    image = convert_to_image(pixels)
    samples = [(image.resize((int(512 * scale), int(384 * scale))), heads * scale) for scale in (1, 2, 0.5, 1)]
    densities = [
        record.measurement.zones["gate"].people_per_m2 for record in record_samples(create_tracker(ZONES), samples)
    ]
    assert densities == pytest.approx([np.sum(heads[:, 0] < 256) / 100] * 4)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(1, 700), st.integers(1, 700), st.integers(1, 255)), min_size=2, max_size=3))
def test_any_frame_sizes_give_a_record(frames):
    generator = np.random.default_rng(0)
    samples = [(generator.integers(0, high + 1, (height, width, 3)), [[0, 0]]) for width, height, high in frames]
    for record in record_samples(create_tracker(), samples):
        assert (record.status == "ok") == ("count" in json.loads(json.dumps(record.to_dict(), allow_nan=False)))


def test_defocused_real_crowd_does_not_clear_its_alert(run_cli, data_directory, tmp_path):
    image = Image.open(data_directory / "ShanghaiTech/part_B/test_data/images/IMG_75.jpg")
    frames = [np.asarray(image)] * 6 + [np.asarray(image.filter(ImageFilter.GaussianBlur(6)))] * 6
    (tmp_path / "scene.toml").write_text("alert = { count = 200 }")
    path = write_video(tmp_path / "clip.mp4", frames, timestamps=range(12))
    result = run_cli("monitor", path, "--scene", tmp_path / "scene.toml", "--json", "--plot", tmp_path / "plot.svg")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [line["status"] for line in lines] == ["ok"] * 6 + ["blurred"] * 6
    assert [event["type"] for line in lines for event in line["events"]] == ["alert_raised", "camera_blurred"]
    assert "gap statuses: blurred" in result.stderr and "gap: blurred" in (tmp_path / "plot.svg").read_text()


@cache
def draw_hall(seed):
    """Return people at positions that `seed` selects, on a bright floor whose only structure is faint joints."""
    image = Image.new("RGB", SIZE, (210, 210, 210))
    draw = ImageDraw.Draw(image)
    for x, y in np.random.default_rng(99).integers(0, SIZE, (20, 2)).tolist():
        draw.line((x, 0, x + 30, SIZE[1]), (197, 197, 197), 2)
        draw.line((0, y, SIZE[0], y - 20), (197, 197, 197), 2)
    heads = np.random.default_rng(seed).integers((20, 20), np.subtract(SIZE, 40), (30, 2))
    for x, y in heads.tolist():
        draw.ellipse((x - 3, y - 3, x + 3, y + 3), (50, 35, 30))
        draw.ellipse((x - 6, y + 3, x + 6, y + 32), (30, 40, 70))
    return np.float32(image), heads


@pytest.mark.parametrize(
    ("name", "head_count"),
    [("defocus, sigma 20", 0), ("fog", 20), ("dark smoke", 3), ("hand", 3), ("dusk", 30), ("higher exposure", 30)],
)
def test_moving_people_on_a_faint_floor(name, head_count):
    simulate = HARMLESS_CHANGES.get(name) or FAULTS[name][1]
    pixels, heads = draw_hall(2)
    samples = [draw_hall(0), draw_hall(1), (simulate(pixels), heads[:head_count]), draw_hall(3)]
    records = record_samples(create_tracker(), samples, head_size=6)
    is_gap = [record.status != "ok" for record in records]
    assert is_gap == [False, False, name in FAULTS, False], [record.events for record in records]


def test_fog_that_hides_moving_people_clears_no_alert():
    tracker = create_tracker({"alert": {"count": 20, "duration_seconds": 0}})
    samples = [draw_hall(0), draw_hall(1), (FAULTS["fog"][1](draw_hall(2)[0]), [])]
    assert record_samples(tracker, samples, head_size=6)[2].active_alerts


def test_lens_that_is_covered_at_the_start_is_no_reference():
    pixels, heads = draw_square()
    cover = (1 + draw_clouds(pixels)) * [95, 65, 55]
    records = record_samples(create_tracker(ZONES), [(cover, [])] * 2 + [(pixels, heads)] * 2 + [(cover, [])])
    assert list_statuses(records)[2:] == ["ok", "ok", "obstructed"]
