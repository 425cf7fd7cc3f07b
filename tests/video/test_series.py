import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from crowdtally.scenes.scene import build_scene
from crowdtally.streams.frames import SampledFrame
from crowdtally.video.cameras import Camera
from crowdtally.video.health.stalls import FreezeDetector, compute_thumbnail, is_blacked_out
from crowdtally.video.outputs.annotation import render_record
from crowdtally.video.outputs.summary import MAX_SERIES_LENGTH, CameraSummary
from crowdtally.video.tracker import CameraTracker, TrendEstimator
from tests.scenes.helpers import create_rectangle, create_result
from tests.video.helpers import SIZE, FakeCounter, create_image, draw_frame


def add_sensor_noise(pixels, seed, deviation):
    return Image.fromarray(np.random.default_rng(seed).normal(pixels, deviation).clip(0, 255).astype(np.uint8))


@given(st.lists(st.floats(1, 10), min_size=6, max_size=40), st.floats(-5, 5))
def test_trend_of_a_linear_count_at_irregular_times(intervals, people_per_second):
    estimator = TrendEstimator(30)
    trends = [estimator.add_counts(time, [3000 + people_per_second * time, 7]) for time in np.cumsum(intervals)]
    assert trends[-1] == pytest.approx([60 * people_per_second, 0], abs=0.01)


def test_trend_smooths_noise_and_restarts_after_a_long_gap():
    estimator = TrendEstimator(30)
    trends = [estimator.add_counts(time, [100 + time + 5 * (-1) ** time]) for time in range(60)]
    assert trends[-1] == pytest.approx([60], abs=3)
    assert estimator.add_counts(200, [0]) == [None]


def test_summary_is_bounded_and_keeps_the_peak():
    summary = CameraSummary(Camera(name="north", source="a.mp4"))
    for index in range(5 * MAX_SERIES_LENGTH):
        summary.append_row([index, 0, 0, 900 if index == 1001 else 5])
    assert MAX_SERIES_LENGTH / 2 <= len(summary.rows) <= MAX_SERIES_LENGTH
    assert [row[0] for row in summary.rows if row[3] == 900] == pytest.approx([1001], abs=8)


def test_still_scene_with_sensor_noise_is_not_frozen():
    detector = FreezeDetector(3)
    for index in range(20):
        detector.add_frame(index, compute_thumbnail(add_sensor_noise(draw_frame(5), index, 1)))
        assert not detector.is_frozen


@pytest.mark.parametrize(("pixels", "expected"), [(np.full((*SIZE[::-1], 3), 12), True), (draw_frame(5) / 8, False)])
def test_noisy_black_frame_is_blank_and_a_dark_scene_is_not(pixels, expected):
    thumbnail = compute_thumbnail(add_sensor_noise(pixels, 0, 6))
    assert is_blacked_out(thumbnail, create_result([[5, 5]], SIZE)) == expected


def test_heads_in_an_ignored_area_are_blurred():
    scene = build_scene({"ignored_areas": [{"polygon": create_rectangle(400, 200, 640, 384)}]})
    image = add_sensor_noise(np.full((384, 640, 3), 128), 0, 60)
    tracker = CameraTracker(Camera(name="north", source="a.mp4", scene=scene), is_live=False)
    record = tracker.record_frame(SampledFrame(0, image), create_result([[500, 300]], image.size))
    plain, blurred = (
        render_record(record, image.size, blur_heads=value).crop((492, 292, 508, 308)) for value in (0, 1)
    )
    assert record.measurement.result.count == 0 and np.std(blurred) < np.std(plain) / 4


def test_picture_that_freezes_does_not_clear_an_alert():
    scene = build_scene({"alert": {"count": 10, "duration_seconds": 2}})
    tracker = CameraTracker(Camera(name="north", source="a.mp4", scene=scene), is_live=True)
    images = [create_image(20, seed) for seed in range(3)] + [create_image(3)] * 12
    records = [
        tracker.record_frame(SampledFrame(index, image), FakeCounter().count_image(image))
        for index, image in enumerate(images)
    ]
    assert [event["type"] for record in records for event in record.events] == ["alert_raised", "camera_frozen"]
    recovery = tracker.record_frame(SampledFrame(15, images[0]), FakeCounter().count_image(images[0]))
    assert recovery.events == [{"type": "camera_recovered", "gap_seconds": 11}]  # from the first repeated frame
