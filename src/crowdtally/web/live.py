"""The state behind the live view: each camera's latest record and recent history, in bounded memory."""

import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from crowdtally.inference.counter import CrowdCounter
from crowdtally.scenes.schema import Alert, Metric, Scene
from crowdtally.web.schemas import Schema

if TYPE_CHECKING:  # these need the video extra
    from crowdtally.video.cameras import Camera
    from crowdtally.video.records import Record

HISTORY_LENGTH = 600  # samples
EVENT_HISTORY_LENGTH = 20

type Status = Literal[
    "starting",
    "ok",
    "lost",
    "frozen",
    "blank",
    "blurred",
    "hazy",
    "overexposed",
    "obstructed",
    "moved",
    "reshaped",
    "ended",
    "failed",
]


class Curve(Schema):
    zone: str | None = Field(description="Null for the whole frame.")
    metric: Metric
    thresholds: list[float] = Field(description="Of the alerts on this metric.")
    values: list[float | None] = Field(description="One for each of the camera's timestamps; null in a gap.")


class TimedEvent(Schema):
    timestamp: float
    time_utc: str | None
    description: str


class CameraState(Schema):
    name: str
    status: Status
    error: str | None = Field(description="Why the camera failed.")
    record: dict[str, Any] | None = Field(description="The latest line of `crowdtally monitor --json`.")
    record_age_seconds: float | None
    frame_timestamp: float | None = Field(description="Of the latest frame, which in a gap precedes the record.")
    timestamps: list[float]
    curves: list[Curve]
    events: list[TimedEvent]


def list_curves(scene: Scene) -> list[Curve]:
    """Return empty curves: each zone's density if it has one, else its count, and any other metric with an alert."""
    curves = []
    for zone in (None, *scene.zones):
        alerts: tuple[Alert, ...] = (zone or scene).alert
        metrics = scene.list_metrics(zone)
        for metric in metrics:
            thresholds = [alert.thresholds[metric] for alert in alerts if metric in alert.thresholds]
            if thresholds or metric == metrics[:2][-1]:
                curves.append(Curve(zone=zone.name if zone else None, metric=metric, thresholds=thresholds, values=[]))
    return curves


class CameraHistory:
    def __init__(self, camera: "Camera") -> None:
        self.name = camera.name
        self.curves = list_curves(camera.scene)
        self.samples: deque[tuple[float, list[float | None]]] = deque(maxlen=HISTORY_LENGTH)
        self.events: deque[TimedEvent] = deque(maxlen=EVENT_HISTORY_LENGTH)
        self.record: Record | None = None
        self.frame_record: Record | None = None  # the latest that has a frame
        self.update_time = 0.0

    def add_record(self, record: "Record") -> None:
        from crowdtally.video.records import describe_event

        values: list[float | None] = [None] * len(self.curves)
        if measurement := record.measurement:
            owners = {None: measurement.result} | measurement.zones
            values = [round(getattr(owners[curve.zone], curve.metric), 3) for curve in self.curves]
        self.samples.append((record.timestamp, values))
        self.events.extend(
            TimedEvent(timestamp=record.timestamp, time_utc=record.format_time_utc(), description=describe_event(event))
            for event in record.events
        )
        self.record, self.update_time = record, time.monotonic()
        if record.frame is not None:
            self.frame_record = record

    def build_state(self, is_running: bool, error: Exception | None) -> CameraState:
        status: Status = self.record.status if self.record else "starting"
        return CameraState(
            name=self.name,
            status="failed" if error else status if is_running else "ended",
            error=str(error) if error else None,
            record=self.record.to_dict() if self.record else None,
            record_age_seconds=round(time.monotonic() - self.update_time, 1) if self.record else None,
            frame_timestamp=self.frame_record.timestamp if self.frame_record else None,
            timestamps=[timestamp for timestamp, _ in self.samples],
            curves=[
                curve.model_copy(update={"values": [values[index] for _, values in self.samples]})
                for index, curve in enumerate(self.curves)
            ],
            events=list(self.events),
        )


class LiveView:
    """The cameras run while `monitor` is entered as a context manager."""

    def __init__(self, cameras: Sequence["Camera"], counter: CrowdCounter) -> None:
        from crowdtally.video.monitor import Monitor

        self.histories = {camera.name: CameraHistory(camera) for camera in cameras}
        self.lock = threading.Lock()
        self.monitor = Monitor(
            cameras, counter, self.add_record, lambda _, error: print(f"error: {error}", file=sys.stderr)
        )

    def add_record(self, record: "Record") -> None:
        with self.lock:
            self.histories[record.camera_name].add_record(record)

    def list_states(self) -> list[CameraState]:
        monitor = self.monitor
        with self.lock:
            return [
                history.build_state(thread.is_alive(), monitor.errors.get(name) or monitor.fatal_error)
                for (name, history), thread in zip(self.histories.items(), monitor.threads, strict=True)
            ]

    def get_frame_record(self, camera_index: int) -> "Record | None":
        histories = list(self.histories.values())
        return histories[camera_index].frame_record if 0 <= camera_index < len(histories) else None
