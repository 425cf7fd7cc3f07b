"""One entry of a camera's time series."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from PIL import Image

from crowdtally.scenes.alerts import Event
from crowdtally.scenes.measurement import SceneResult

type Status = Literal[
    "ok", "lost", "frozen", "blank", "blurred", "hazy", "overexposed", "obstructed", "moved", "reshaped"
]

METRIC_UNITS = {"count": "people", "people_per_m2": "people per m2", "peak_people_per_m2": "people per m2 locally"}


@dataclass(frozen=True, eq=False)
class Record:
    """A sampled frame, or the loss of a stream. Unless `status` is "ok" it is a gap, and `measurement` is None."""

    camera_name: str
    timestamp: float  # seconds since the first frame
    time_utc: datetime | None  # None for a recording
    status: Status
    events: list[Event]
    active_alerts: list[dict[str, Any]]
    frame: Image.Image | None = None  # upright RGB; None if the stream is lost
    measurement: SceneResult | None = None
    trends: dict[str | None, float | None] = field(default_factory=dict)  # people per minute, by zone; None: the frame
    lag_seconds: float | None = None  # from a live frame's arrival to its record

    def format_time_utc(self) -> str | None:
        return self.time_utc.isoformat(timespec="milliseconds").replace("+00:00", "Z") if self.time_utc else None

    def get_identity(self) -> dict[str, Any]:
        identity = {"camera": self.camera_name, "timestamp": self.timestamp}
        return identity | ({"time_utc": self.format_time_utc()} if self.time_utc else {})

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `monitor --json` prints."""
        values: dict[str, Any] = self.get_identity() | {"status": self.status}
        if self.measurement:
            values |= self.measurement.to_dict(include_points=False)
            values["trend_people_per_minute"] = self.trends[None]
            for name, zone in values["zones"].items():
                zone["trend_people_per_minute"] = self.trends[name]
        if self.lag_seconds is not None:
            values["lag_seconds"] = self.lag_seconds
        return values | {"active_alerts": self.active_alerts, "events": self.events}


def describe_event(event: Event) -> str:
    text = str(event["type"]).replace("_", " ")
    if "metric" in event:
        subject = "frame" if event["zone"] is None else f"zone {event['zone']}"
        unit = METRIC_UNITS[event["metric"]]
        return f"{text}: {subject}: {event['value']:,.1f} {unit} (threshold {event['threshold']:g})"
    if "gap_seconds" in event:
        return f"{text} after {event['gap_seconds']:.1f} s"
    return f"{text}: {event['cause']}"


def format_timestamp(seconds: float) -> str:
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes // 60}:{minutes % 60:02d}:{tenths / 10:04.1f}"
