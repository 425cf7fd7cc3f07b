"""Serve each camera's latest record as Prometheus metrics."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from crowdtally.errors import UsageError
from crowdtally.video.cameras import Camera
from crowdtally.video.outputs.webhook import Webhook
from crowdtally.video.records import Record, Status

GAUGE_DESCRIPTIONS = {
    "camera_up": "1 if the latest sample was counted; 0 during a gap or before the first sample.",
    "camera_status": "1 for the status of the latest sample: ok, or the kind of gap.",
    "last_count_timestamp_seconds": "Unix time of the latest count.",
    "lag_seconds": "Time from the arrival of the latest frame to its record.",
    "count": "People in the frame.",
    "trend_people_per_minute": "Trend of the frame's count.",
    "zone_count": "People in the zone.",
    "zone_people_per_m2": "Mean density of the zone.",
    "zone_peak_people_per_m2": "Highest local density of the zone.",
    "zone_trend_people_per_minute": "Trend of the zone's count.",
    "alert_active": "1 while the alert is raised; a gap does not change it.",
}

type Sample = tuple[str, dict[str, str], float | None]


def list_samples(camera: Camera, record: Record | None) -> Iterator[Sample]:
    """During a gap the counts are absent, so that a graph shows neither zero nor the old value."""
    yield "camera_up", {}, float(bool(record and record.measurement))
    for status in get_args(Status.__value__):
        is_current = record is not None and record.status == status and (status != "ok" or bool(record.measurement))
        yield "camera_status", {"status": status}, float(is_current)
    for zone_name, alert in camera.scene.list_alerts():
        for metric, threshold in alert.thresholds.items():
            key = {"zone": zone_name, "metric": metric, "threshold": threshold}
            labels = {"zone": zone_name or "", "metric": metric, "threshold": f"{threshold:g}"}
            yield "alert_active", labels, float(bool(record and key in record.active_alerts))
    if record and record.measurement:
        yield "lag_seconds", {}, record.lag_seconds
        yield "count", {}, record.measurement.result.count
        yield "trend_people_per_minute", {}, record.trends[None]
        for name, zone in record.measurement.zones.items():
            for metric in ("count", "people_per_m2", "peak_people_per_m2"):
                yield f"zone_{metric}", {"zone": name}, getattr(zone, metric)
            yield "zone_trend_people_per_minute", {"zone": name}, record.trends[name]


class MetricsServer:
    def __init__(self, cameras: Sequence[Camera], host: str, port: int, webhook: Webhook | None = None) -> None:
        self.cameras, self.webhook = cameras, webhook
        self.latest_records: dict[str, Record] = {}
        self.last_count_times: dict[str, float] = {}
        self.event_counts: Counter[tuple[str, str]] = Counter()
        registry = CollectorRegistry()
        registry.register(self)
        try:
            self.server, _ = start_http_server(port, host, registry)
        except OSError as error:
            raise UsageError(f"cannot serve metrics on {host} port {port}: {error.strerror}") from error

    def write_record(self, record: Record) -> None:
        self.latest_records[record.camera_name] = replace(record, frame=None)
        self.event_counts.update((record.camera_name, event["type"]) for event in record.events)
        if record.measurement:
            self.last_count_times[record.camera_name] = time.time()

    def record_failure(self, camera: Camera) -> None:
        """Mark a camera that has stopped with an error as down."""
        if record := self.latest_records.get(camera.name):
            self.latest_records[camera.name] = replace(record, measurement=None)

    def collect(self) -> Iterator[Metric]:
        gauges = {name: GaugeMetricFamily(f"crowdtally_{name}", text) for name, text in GAUGE_DESCRIPTIONS.items()}
        for camera in self.cameras:
            last_count: Sample = ("last_count_timestamp_seconds", {}, self.last_count_times.get(camera.name))
            for name, labels, value in (last_count, *list_samples(camera, self.latest_records.get(camera.name))):
                if value is not None:
                    gauges[name].add_sample(gauges[name].name, {"camera": camera.name} | labels, value)
        yield from gauges.values()
        events = CounterMetricFamily("crowdtally_events", "Events since the start.", labels=["camera", "type"])
        for label_values, event_count in dict(self.event_counts).items():
            events.add_metric(label_values, event_count)
        yield events
        if self.webhook:
            yield CounterMetricFamily("crowdtally_webhook_failures", "Failed deliveries.", self.webhook.failure_count)

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()
