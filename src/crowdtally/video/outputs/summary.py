"""What a run saw, in constant memory: its peaks, and a reduced series for the plot."""

from dataclasses import dataclass, field

import numpy as np

from crowdtally.scenes.schema import METRICS, Metric
from crowdtally.video.cameras import Camera
from crowdtally.video.records import METRIC_UNITS, Record, Status, format_timestamp
from crowdtally.visualization.formatting import format_count, format_ground_plane

MAX_SERIES_LENGTH = 2048

type SeriesKey = tuple[str | None, Metric]  # the zone's name, or None for the frame
type Span = list[float]  # start and end timestamps; the end is infinite while the span is open


@dataclass(frozen=True)
class Peak:
    value: float
    timestamp: float
    time_utc: str | None

    def describe(self, metric: Metric) -> str:
        value = format_count(self.value, "people") if metric == "count" else f"{self.value:.2f} {METRIC_UNITS[metric]}"
        time = format_timestamp(self.timestamp) + (f" ({self.time_utc})" if self.time_utc else "")
        return f"{value} at {time}"


@dataclass
class CameraSummary:
    """Each row of `rows` merges `samples_per_row` samples by their maximum, so that no peak is lost."""

    camera: Camera
    sample_count: int = 0
    last_timestamp: float = 0.0
    peaks: dict[SeriesKey, Peak] = field(default_factory=dict)
    rows: list[list[float]] = field(default_factory=list)  # the timestamp, the interval's bounds, then one per key
    samples_per_row: int = 1
    calibration_text: str | None = None
    gaps: list[Span] = field(default_factory=list)
    gap_statuses: dict[Status, None] = field(default_factory=dict)  # an ordered set
    alert_timestamps: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        scene = self.camera.scene
        self.keys: list[SeriesKey] = [(None, METRICS[0])]
        self.keys += [(zone.name, metric) for zone in scene.zones for metric in scene.list_metrics(zone)]

    def write_record(self, record: Record) -> None:
        self.last_timestamp = record.timestamp
        is_in_gap = bool(self.gaps) and self.gaps[-1][1] == np.inf
        if record.measurement is None:
            self.gaps += [] if is_in_gap else [[record.timestamp, np.inf]]
            self.gap_statuses[record.status] = None
            return
        if is_in_gap:  # a lost or frozen camera is detected some time after its outage began
            gap_seconds = next(event["gap_seconds"] for event in record.events if "gap_seconds" in event)
            self.gaps[-1] = [record.timestamp - gap_seconds, record.timestamp]
        if calibration := record.measurement.geometry.calibration:
            self.calibration_text = format_ground_plane(calibration.to_dict())
        self.alert_timestamps += [record.timestamp for event in record.events if event["type"] == "alert_raised"]
        values = [record.measurement.get_metric(*key) for key in self.keys]
        for key, value in zip(self.keys, values, strict=True):
            if key not in self.peaks or value > self.peaks[key].value:
                self.peaks[key] = Peak(value, record.timestamp, record.format_time_utc())
        self.append_row([record.timestamp, *record.measurement.result.prediction_interval, *values])

    def append_row(self, row: list[float]) -> None:
        if self.sample_count % self.samples_per_row:
            self.rows[-1] = np.maximum(self.rows[-1], row).tolist()
        else:
            if len(self.rows) == MAX_SERIES_LENGTH:
                self.rows = np.maximum(self.rows[::2], self.rows[1::2]).tolist()
                self.samples_per_row *= 2
            self.rows.append(row)
        self.sample_count += 1

    def format_lines(self) -> list[str]:
        gap_seconds = sum(min(end, self.last_timestamp) - start for start, end in self.gaps)
        gaps = f"gaps: {len(self.gaps)}"
        if self.gaps:
            gaps += f" ({gap_seconds:.1f} s{', and the last had not ended' if self.gaps[-1][1] == np.inf else ''})"
        lines = [
            f"{self.camera.name}: frames counted: {self.sample_count:,} in {format_timestamp(self.last_timestamp)}, "
            f"{gaps}, alerts raised: {len(self.alert_timestamps)}"
        ]
        lines += [f"  gap statuses: {', '.join(self.gap_statuses)}"] if self.gap_statuses else []
        lines += [f"  {self.calibration_text}"] if self.calibration_text else []
        for (zone_name, metric), peak in self.peaks.items():
            lines.append(f"  {'' if zone_name is None else f'zone {zone_name}: '}peak {peak.describe(metric)}")
        return lines
