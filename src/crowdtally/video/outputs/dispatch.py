"""Everything that `crowdtally monitor` writes."""

import copy
import json
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from crowdtally.errors import CrowdtallyError, UsageError
from crowdtally.files import OutputGuard, build_tag
from crowdtally.streams.sources import is_file
from crowdtally.video.cameras import Camera
from crowdtally.video.outputs.messages import OutputFailures, print_message, print_warning
from crowdtally.video.outputs.series_csv import SeriesCsvWriter
from crowdtally.video.outputs.summary import CameraSummary
from crowdtally.video.records import Record, describe_event, format_timestamp
from crowdtally.visualization.formatting import format_count

if TYPE_CHECKING:
    from crowdtally.video.outputs.webhook import Webhook

PLOT_TAG = build_tag("series-plot")
INTERRUPTED_CLOSE_TIMEOUT_SECONDS = 5.0
OUTPUT_SUFFIXES = {"--plot": (".png", ".svg", ".pdf", ".jpg"), "--output-video": (".mp4", ".mkv", ".mov")}


class RecordWriter(Protocol):
    def write_record(self, record: Record) -> None: ...
    def close(self) -> None: ...


class Output(NamedTuple):
    name: str
    writer: RecordWriter
    camera_name: str | None  # None: all cameras


def check_suffix(option: str, path: Path) -> None:
    if path.suffix.lower() not in OUTPUT_SUFFIXES[option]:
        raise UsageError(f"{option} {path}: the suffix must be one of {', '.join(OUTPUT_SUFFIXES[option])}")


def derive_video_paths(path: Path, cameras: Sequence[Camera]) -> list[Path]:
    """With several cameras, `out.mp4` becomes `out-NAME.mp4`."""
    if len(cameras) == 1:
        return [path]
    return [path.with_stem(f"{path.stem}-" + re.sub(r"[^\w.-]", "_", camera.name)) for camera in cameras]


def format_record(record: Record, *, include_camera: bool) -> str:
    prefix = record.format_time_utc() or format_timestamp(record.timestamp)
    prefix += f"  {record.camera_name}" if include_camera else ""
    text = f"no count: camera {record.status}"
    if record.measurement:
        result = record.measurement.result
        low, high = result.prediction_interval
        text = f"{format_count(result.count, result.card.subject)} ({low:,.0f} to {high:,.0f})"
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
        self.outputs: list[Output] = []
        self.failures = OutputFailures(is_live=not all(is_file(item.source.get_secret_value()) for item in cameras))
        self.failure_handlers: list[Callable[[Camera], None]] = []
        self.printed_warnings: set[str] = set()
        self.webhook: Webhook | None = None
        self.plot_path: Path | None = None
        self.has_failed = False

    def close_output(self, output: Output) -> None:
        """One output's failure is reported, and the others are still completed."""
        try:
            with self.failures.handle_failure(output.name, is_final=True):
                output.writer.close()
        except CrowdtallyError as error:
            self.has_failed = True
            print_message(f"error: {error}")

    def add_writer(self, name: str | Path, writer: RecordWriter, camera_name: str | None = None) -> None:
        self.outputs.append(Output(str(name), writer, camera_name))
        self.callback(self.close_output, self.outputs[-1])

    def add_network_writers(self, webhook_url: str | None, metrics_host: str, metrics_port: int | None) -> None:
        if webhook_url:
            from crowdtally.video.outputs.webhook import Webhook

            self.webhook = Webhook(webhook_url, print_warning)
            self.add_writer("webhook", self.webhook)
        if metrics_port is not None:
            from crowdtally.video.outputs.metrics import MetricsServer

            self.add_writer("metrics", metrics := MetricsServer(self.cameras, metrics_host, metrics_port, self.webhook))
            self.failure_handlers.append(metrics.record_failure)
            print_message(f"metrics: http://{metrics_host}:{metrics.server.server_port}/metrics")

    def add_file_writers(
        self,
        guard: OutputGuard,
        csv_path: Path | None,
        plot_path: Path | None,
        video_path: Path | None,
        *,
        blur_heads: bool,
    ) -> None:
        """Refuse, before a run of hours, a path that cannot or must not be written."""
        if csv_path:
            self.add_writer(csv_path, SeriesCsvWriter(csv_path, self.cameras, guard))
        if plot_path:
            check_suffix("--plot", plot_path)
            self.plot_path = guard.check_path(plot_path, PLOT_TAG)
        if video_path:
            from crowdtally.video.outputs.annotation import AnnotatedVideoWriter

            check_suffix("--output-video", video_path)
            for camera, path in zip(self.cameras, derive_video_paths(video_path, self.cameras), strict=True):
                self.add_writer(path, AnnotatedVideoWriter(path, camera, guard, blur_heads=blur_heads), camera.name)

    def shorten_shutdown(self) -> None:
        """After a stop signal, do not wait long for a webhook that is down."""
        if self.webhook:
            self.webhook.close_timeout_seconds = INTERRUPTED_CLOSE_TIMEOUT_SECONDS

    def write_plot(self, summaries: Sequence[CameraSummary], *, is_final: bool) -> None:
        if self.plot_path and any(summary.rows for summary in summaries):
            from crowdtally.video.outputs.series_plot import write_series_plot

            with self.failures.handle_failure(str(self.plot_path), is_final=is_final):
                write_series_plot(summaries, self.plot_path, PLOT_TAG)

    def write_record(self, record: Record) -> None:
        include_camera = len(self.cameras) > 1
        line = json.dumps(record.to_dict()) if self.as_json else format_record(record, include_camera=include_camera)
        with self.failures.handle_failure("stdout"):
            print(line, flush=True)
        for warning in record.measurement.result.warnings if record.measurement else ():
            if (message := f"{record.camera_name}: {warning}") not in self.printed_warnings:
                self.printed_warnings.add(message)
                print_warning(message)
        self.summaries[record.camera_name].write_record(record)
        for name, writer, camera_name in self.outputs:
            if camera_name in (None, record.camera_name):
                with self.failures.handle_failure(name):
                    writer.write_record(record)

    def write_error(self, camera: Camera, error: CrowdtallyError) -> None:
        print_message(f"error: {error}")
        for handle_failure in self.failure_handlers:
            handle_failure(camera)

    def copy_summaries(self) -> list[CameraSummary]:
        """Return the summaries of the cameras that have produced a record."""
        return copy.deepcopy([summary for summary in self.summaries.values() if summary.rows or summary.gaps])
