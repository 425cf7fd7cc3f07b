"""The state that one camera carries from frame to frame: its health, its alerts and its trends."""

import time
from collections import deque
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np

from crowdtally.inference.result import CountResult
from crowdtally.scenes.alerts import AlertTracker, Event
from crowdtally.scenes.measurement import measure_scene
from crowdtally.video.cameras import Camera
from crowdtally.video.frames import SampledFrame
from crowdtally.video.health import FreezeDetector, compute_thumbnail, is_blacked_out
from crowdtally.video.records import Record, Status

LIVE_FREEZE_TIMEOUT_SECONDS = 10.0
MIN_TREND_SAMPLES = 3
MIN_TREND_SPAN = 1 / 6  # of the window; the slope over a shorter span is mostly noise


class TrendEstimator:
    """The least-squares slope of several counts over a sliding window."""

    def __init__(self, window_seconds: float) -> None:
        self.window_seconds = window_seconds
        self.samples: deque[list[float]] = deque()  # the timestamp, then the counts

    def add_counts(self, timestamp: float, counts: list[float]) -> list[float | None]:
        """Return each count's trend in people per minute, or None while the window has too few samples."""
        self.samples.append([timestamp, *counts])
        while self.samples[0][0] < timestamp - self.window_seconds:
            self.samples.popleft()
        centered = np.array(self.samples) - np.mean(self.samples, axis=0)
        times = centered[:, 0]
        if len(times) < MIN_TREND_SAMPLES or np.ptp(times) < MIN_TREND_SPAN * self.window_seconds - 1e-6:
            return [None] * len(counts)
        return list((60 * times @ centered[:, 1:] / (times @ times)).round(3).tolist())


class CameraTracker:
    def __init__(self, camera: Camera, *, is_live: bool) -> None:
        self.camera = camera
        self.alerts = AlertTracker(camera.scene)
        self.trends = TrendEstimator(
            max(camera.trend_window_seconds, MIN_TREND_SAMPLES * camera.sample_interval_seconds)
        )
        freeze_timeout = camera.freeze_timeout_seconds
        if freeze_timeout is None:  # a recording may be a slideshow
            freeze_timeout = LIVE_FREEZE_TIMEOUT_SECONDS if is_live else 0
        self.freeze_detector = FreezeDetector(freeze_timeout)
        self.status: Status = "ok"
        self.gap_start = 0.0

    def change_status(self, status: Status, timestamp: float, cause: str = "") -> list[Event]:
        previous_status, self.status = self.status, status
        if status != "ok":
            self.alerts.record_gap()
        if status == previous_status:
            return []
        if status == "ok":
            return [{"type": "camera_recovered", "gap_seconds": round(timestamp - self.gap_start, 3)}]
        if previous_status == "ok":
            self.gap_start = timestamp
        return [{"type": f"camera_{status}", "cause": cause}]

    def record_loss(self, timestamp: float, cause: str) -> Record:
        events = self.change_status("lost", timestamp, cause)
        return Record(self.camera.name, timestamp, datetime.now(UTC), "lost", events, self.alerts.list_active_alerts())

    def record_frame(self, frame: SampledFrame, result: CountResult) -> Record:
        thumbnail = compute_thumbnail(frame.image)
        self.freeze_detector.add_frame(frame.timestamp, thumbnail)
        measurement = None
        trends = {}
        if is_blacked_out(thumbnail, result):
            events = self.change_status("blank", frame.timestamp, "the picture is black or uniform")
        elif self.freeze_detector.is_frozen:
            duration = frame.timestamp - self.freeze_detector.reference_timestamp
            events = self.change_status("frozen", frame.timestamp, f"the picture has not changed for {duration:.0f} s")
        else:
            measurement = measure_scene(replace(result, image_path=self.camera.display_source), self.camera.scene)
            if self.freeze_detector.is_repeat:  # possibly the start of a freeze, which must not clear an alert
                self.alerts.record_gap()
            events = self.change_status("ok", frame.timestamp) + self.alerts.update_alerts(frame.timestamp, measurement)
            counts = {None: measurement.result.count} | {name: zone.count for name, zone in measurement.zones.items()}
            trends = dict(zip(counts, self.trends.add_counts(frame.timestamp, list(counts.values())), strict=True))
        lag = None if frame.arrival_time is None else time.monotonic() - frame.arrival_time
        return Record(
            camera_name=self.camera.name,
            timestamp=frame.timestamp,
            time_utc=None if lag is None else datetime.now(UTC) - timedelta(seconds=lag),
            status=self.status,
            events=events,
            active_alerts=self.alerts.list_active_alerts(),
            frame=frame.image,
            measurement=measurement,
            trends=trends,
            lag_seconds=None if lag is None else round(lag, 3),
        )
