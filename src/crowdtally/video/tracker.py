"""The state that one camera carries from frame to frame: its health, its alerts and its trends."""

import time
from collections import deque
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np

from crowdtally.inference.result import CountResult
from crowdtally.scenes.alerts import AlertTracker, Event
from crowdtally.scenes.measurement import SceneResult, measure_scene
from crowdtally.scenes.schema import Scene
from crowdtally.streams.frames import SampledFrame
from crowdtally.video.cameras import Camera
from crowdtally.video.health.faults import Fault
from crowdtally.video.health.stalls import FreezeDetector, compute_thumbnail, is_blacked_out
from crowdtally.video.health.view_checker import ViewChecker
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
        self.camera, self.scene = camera, camera.scene
        self.alerts = AlertTracker(camera.scene)
        self.trends = TrendEstimator(
            max(camera.trend_window_seconds, MIN_TREND_SAMPLES * camera.sample_interval_seconds)
        )
        freeze_timeout = camera.freeze_timeout_seconds
        if freeze_timeout is None:  # a recording may be a slideshow
            freeze_timeout = LIVE_FREEZE_TIMEOUT_SECONDS if is_live else 0
        self.freeze_detector = FreezeDetector(freeze_timeout)
        self.has_coordinates = bool(self.scene.zones or self.scene.ignored_areas or self.scene.ground_plane)
        self.view_checker = ViewChecker(
            is_fixed=(is_live or self.scene != Scene()) if camera.fixed_view is None else camera.fixed_view,
            has_coordinates=self.has_coordinates,
            frame_size=self.scene.image_size,
        )
        self.has_measured = False
        self.status: Status = "ok"
        self.gap_start = 0.0  # a timestamp; negative for an outage before the first frame
        self.outage_start_time: float | None = None  # time.monotonic(), until the next frame converts it to `gap_start`

    def change_status(self, status: Status, timestamp: float, cause: str = "") -> list[Event]:
        """`timestamp` is when `status` began."""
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

    def record_loss(self, timestamp: float, cause: str, outage_start_time: float | None = None) -> Record:
        """`outage_start_time` is the `time.monotonic()` of the last packet, which precedes `timestamp` by a timeout."""
        if self.status == "ok":
            self.outage_start_time = outage_start_time
        self.view_checker.interrupt_new_view()
        events = self.change_status("lost", timestamp, cause)
        return Record(self.camera.name, timestamp, datetime.now(UTC), "lost", events, self.alerts.list_active_alerts())

    def can_accept_view(self, timestamp: float, fault: Fault, result: CountResult) -> bool:
        """Nothing may depend on the earlier view, and people must show that the new one is not a wall or a cover."""
        return (
            0 < self.camera.new_view_seconds <= self.view_checker.get_new_view_seconds(timestamp)
            and (fault.status == "obstructed" or not self.has_coordinates)
            and not self.alerts.list_active_alerts()
            and result.count >= 1
        )

    def update_status(self, frame: SampledFrame, result: CountResult) -> list[Event]:
        thumbnail = compute_thumbnail(frame.image)
        self.freeze_detector.add_frame(frame.timestamp, thumbnail)
        if is_blacked_out(thumbnail, result):
            self.view_checker.interrupt_new_view()
            return self.change_status("blank", frame.timestamp, "the picture is black or uniform")
        if self.freeze_detector.is_frozen:
            self.view_checker.interrupt_new_view()
            cause = (
                f"the picture has not changed for {frame.timestamp - self.freeze_detector.reference_timestamp:.0f} s"
            )
            return self.change_status("frozen", self.freeze_detector.get_first_repeat_timestamp(), cause)
        fault = self.view_checker.check_frame(frame.timestamp, frame.image, result)
        if fault is None:
            return self.change_status("ok", frame.timestamp)
        if not self.can_accept_view(frame.timestamp, fault, result):
            return self.change_status(fault.status, frame.timestamp, fault.cause)
        self.view_checker.accept_view(frame.timestamp, frame.image, result)
        self.trends.samples.clear()
        cause = f"the changed view has been steady for {self.camera.new_view_seconds:g} s"
        return [{"type": "camera_view_accepted", "cause": cause}, *self.change_status("ok", frame.timestamp)]

    def measure_frame(self, result: CountResult) -> SceneResult:
        """Raise a SceneError if the scene does not fit the first frame, whose size its coordinates then keep."""
        warnings = result.warnings
        if suspicion := self.view_checker.suspicion:
            warnings += (f"the picture is degraded ({suspicion.cause}): the count may be low, and no alert clears",)
        measurement = measure_scene(
            replace(result, image_path=self.camera.display_source, warnings=warnings), self.scene
        )
        if not self.has_measured:
            image_size = (self.scene.image_size or (result.width, result.height)) if self.has_coordinates else None
            self.scene, self.has_measured = self.scene.model_copy(update={"image_size": image_size}), True
        return measurement

    def record_frame(self, frame: SampledFrame, result: CountResult) -> Record:
        if self.outage_start_time is not None and frame.arrival_time is not None:
            self.gap_start = frame.timestamp - max(0, frame.arrival_time - self.outage_start_time)
        self.outage_start_time = None
        events = self.update_status(frame, result)
        measurement = None
        trends = {}
        if self.status == "ok":
            measurement = self.measure_frame(result)
            if self.freeze_detector.is_repeat:  # possibly the start of a freeze, which must not clear an alert
                self.alerts.record_gap()
            can_clear = self.view_checker.suspicion is None
            events += self.alerts.update_alerts(frame.timestamp, measurement, can_clear=can_clear)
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
