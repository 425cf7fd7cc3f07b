"""Everything that `crowdtally monitor` writes."""

import copy
import json
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

from crowdtally.errors import CrowdtallyError, UsageError
from crowdtally.video.cameras import Camera
from crowdtally.video.records import Record, describe_event, format_timestamp
from crowdtally.video.series_csv import SeriesCsvWriter
from crowdtally.video.summary import CameraSummary

OUTPUT_SUFFIXES = {"--plot": (".png", ".svg", ".pdf", ".jpg"), "--output-video": (".mp4", ".mkv", ".mov")}


class RecordWriter(Protocol):
    def write_record(self, record: Record) -> None: ...
    def close(self) -> None: ...


def print_warning(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


def validate_output_paths(output_paths: Sequence[tuple[str, Path]], input_paths: Sequence[Path]) -> None:
    """Refuse, before a run of hours, an output that cannot be written or would replace an input or another output."""
    used_paths = {path.resolve() for path in input_paths}
    for option, path in output_paths:
        if option in OUTPUT_SUFFIXES and path.suffix.lower() not in OUTPUT_SUFFIXES[option]:
            raise UsageError(f"{option} {path}: the suffix must be one of {', '.join(OUTPUT_SUFFIXES[option])}")
        if path.resolve() in used_paths or path.is_dir():
            raise UsageError(f"{option} {path}: it is an input, another output or a directory")
        used_paths.add(path.resolve())
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if option != "--csv" or not path.exists():
                tempfile.TemporaryFile(dir=path.parent).close()
        except OSError as error:
            raise UsageError(f"{option} {path}: {error.strerror}") from error


def derive_video_paths(path: Path, cameras: Sequence[Camera]) -> dict[str, Path]:
    """With several cameras, `out.mp4` becomes `out-NAME.mp4`."""
    if len(cameras) == 1:
        return {cameras[0].name: path}
    return {camera.name: path.with_stem(f"{path.stem}-" + re.sub(r"[^\w.-]", "_", camera.name)) for camera in cameras}


def format_record(record: Record, *, include_camera: bool) -> str:
    prefix = record.format_time_utc() or format_timestamp(record.timestamp)
    prefix += f"  {record.camera_name}" if include_camera else ""
    text = f"no count: camera {record.status}"
    if record.measurement:
        result = record.measurement.result
        low, high = result.prediction_interval
        text = f"{result.count:,.0f} {result.card.subject} ({low:,.0f} to {high:,.0f})"
        for name, zone in record.measurement.zones.items():
            text += f" | {name}: {zone.count:,.0f}"
            text += "" if zone.people_per_m2 is None else f", {zone.people_per_m2:.2f}/m2"
            text += "" if zone.peak_people_per_m2 is None else f", peak {zone.peak_people_per_m2:.1f}/m2"
            text += "" if record.trends[name] is None else f", {record.trends[name]:+.0f}/min"
    return "\n".join(f"{prefix}  {line}" for line in (text, *map(describe_event, record.events)))


class MonitorOutputs(ExitStack):
    """Passes each record to stdout, the summaries and the writers, and closes the writers on exit."""

    def __init__(self, cameras: Sequence[Camera], *, as_json: bool) -> None:
        super().__init__()
        self.cameras, self.as_json = cameras, as_json
        self.summaries = {camera.name: CameraSummary(camera) for camera in cameras}
        self.writers: list[tuple[RecordWriter, str | None]] = []  # each with its camera's name, or None for all
        self.failure_handlers: list[Callable[[Camera], None]] = []
        self.printed_warnings: set[str] = set()

    def add_writer(self, writer: RecordWriter, camera_name: str | None = None) -> None:
        self.writers.append((writer, camera_name))
        self.callback(writer.close)

    def add_network_writers(self, webhook_url: str | None, metrics_host: str, metrics_port: int | None) -> None:
        webhook = None
        if webhook_url:
            from crowdtally.video.webhook import Webhook

            self.add_writer(webhook := Webhook(webhook_url, print_warning))
        if metrics_port is not None:
            from crowdtally.video.metrics import MetricsServer

            self.add_writer(metrics := MetricsServer(self.cameras, metrics_host, metrics_port, webhook))
            self.failure_handlers.append(metrics.record_failure)
            print(f"metrics: http://{metrics_host}:{metrics.server.server_port}/metrics", file=sys.stderr)

    def add_file_writers(self, csv_path: Path | None, video_paths: dict[str, Path], *, blur_heads: bool) -> None:
        if csv_path:
            self.add_writer(SeriesCsvWriter(csv_path, self.cameras))
        for camera in self.cameras if video_paths else ():
            from crowdtally.video.annotation import AnnotatedVideoWriter

            path, interval = video_paths[camera.name], camera.sample_interval_seconds
            self.add_writer(AnnotatedVideoWriter(path, interval, blur_heads=blur_heads), camera.name)

    def write_record(self, record: Record) -> None:
        include_camera = len(self.cameras) > 1
        line = json.dumps(record.to_dict()) if self.as_json else format_record(record, include_camera=include_camera)
        print(line, flush=True)
        for warning in record.measurement.result.warnings if record.measurement else ():
            if (message := f"{record.camera_name}: {warning}") not in self.printed_warnings:
                self.printed_warnings.add(message)
                print_warning(message)
        self.summaries[record.camera_name].write_record(record)
        for writer, camera_name in self.writers:
            if camera_name in (None, record.camera_name):
                writer.write_record(record)

    def write_error(self, camera: Camera, error: CrowdtallyError) -> None:
        print(f"error: {error}", file=sys.stderr)
        for handle_failure in self.failure_handlers:
            handle_failure(camera)

    def copy_summaries(self) -> list[CameraSummary]:
        """Return the summaries of the cameras that have produced a record."""
        return copy.deepcopy([summary for summary in self.summaries.values() if summary.rows or summary.gaps])
