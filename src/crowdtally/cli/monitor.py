"""`crowdtally monitor`: a time series and alerts from video files, streams and webcams."""

from __future__ import annotations

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crowdtally.cli.options import DeviceOption, JsonOption, ModelOption, OverwriteOption, ScaleOption
from crowdtally.cli.progress import create_progress
from crowdtally.errors import UsageError, require_extra
from crowdtally.files import OutputGuard
from crowdtally.models.registry import resolve_model_path

if TYPE_CHECKING:
    from crowdtally.video.monitor import Monitor
    from crowdtally.video.outputs.dispatch import MonitorOutputs

PLOT_INTERVAL_SECONDS = 60.0
INTERRUPTED_EXIT_STATUS = 130


@contextmanager
def handle_stop_signals(request_stop: Callable[[], None]) -> Iterator[None]:
    """The first SIGINT or SIGTERM calls `request_stop`; a second has its usual effect."""

    def restore_handlers() -> None:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)

    def handle_signal(*_: object) -> None:
        restore_handlers()
        request_stop()

    previous_handlers = {number: signal.signal(number, handle_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        restore_handlers()


def update_plot(monitor: Monitor, outputs: MonitorOutputs, *, is_final: bool = False) -> None:
    if outputs.plot_path:
        with monitor.handler_lock:
            summaries = outputs.copy_summaries()
        outputs.write_plot(summaries, is_final=is_final)


def wait_for_cameras(monitor: Monitor, outputs: MonitorOutputs) -> None:
    """Refresh the plot meanwhile. A progress bar stands in for the records when they go to a pipe."""
    plot_time = time.monotonic()
    with create_progress() if sys.stderr.isatty() and not sys.stdout.isatty() else nullcontext() as progress:
        task = progress.add_task("Seconds of video", total=None) if progress else None
        while not monitor.wait_until_finished(0.2) and not monitor.stop_event.is_set():
            if progress and task is not None:
                total = sum(runner.recording_seconds or 0 for runner in monitor.runners)
                completed = sum(summary.last_timestamp for summary in outputs.summaries.values())
                progress.update(task, total=total or None, completed=completed)
            if time.monotonic() - plot_time >= PLOT_INTERVAL_SECONDS:
                update_plot(monitor, outputs)
                plot_time = time.monotonic()


def run_monitor(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SOURCE...", help="A video file, an RTSP or HTTP URL, a webcam number or a camera file."
        ),
    ] = None,
    cameras_path: Annotated[Path | None, typer.Option("--cameras", help="A TOML file that lists cameras.")] = None,
    scene_path: Annotated[Path | None, typer.Option("--scene", help="Zones, ground plane and alerts (TOML).")] = None,
    sample_interval: Annotated[float, typer.Option(min=0, help="Seconds between samples; 0: every frame.")] = 1.0,
    duration: Annotated[float | None, typer.Option(min=0, help="Stop after this many seconds of video.")] = None,
    as_json: JsonOption = False,
    csv_path: Annotated[Path | None, typer.Option("--csv", help="Write the series as it is measured.")] = None,
    plot_path: Annotated[Path | None, typer.Option("--plot", help="Plot the series: PNG, SVG or PDF.")] = None,
    video_path: Annotated[
        Path | None, typer.Option("--output-video", help="Write the annotated samples: MP4, MKV or MOV.")
    ] = None,
    blur_heads: Annotated[bool, typer.Option("--blur-heads", help="Blur heads in the annotated video.")] = False,
    overwrite: OverwriteOption = False,
    webhook: Annotated[
        str | None, typer.Option(metavar="URL", envvar="CROWDTALLY_WEBHOOK", help="POST each event here, as JSON.")
    ] = None,
    metrics_port: Annotated[int | None, typer.Option(min=0, max=65535, help="Serve Prometheus metrics.")] = None,
    metrics_host: Annotated[str, typer.Option(help="The address on which metrics are served.")] = "127.0.0.1",
    certificate: Annotated[
        Path | None, typer.Option(help="A PEM file with the certificate of an HTTPS or RTSPS camera, or of its issuer.")
    ] = None,
    timeout: Annotated[float, typer.Option(help="Seconds without a frame before a camera is lost.")] = 5.0,
    freeze_timeout: Annotated[
        float | None,
        typer.Option(help="Seconds of one picture before a camera is frozen; 0: off. Default: 10 if live, else off."),
    ] = None,
    model: ModelOption = "fast",
    device: DeviceOption = "cpu",
    scale: ScaleOption = None,
) -> None:
    """Count people in video over time, with zones and alerts."""
    require_extra("video", "crowdtally monitor")
    from crowdtally.inference.counter import CrowdCounter
    from crowdtally.scenes.scene import load_scene
    from crowdtally.video.cameras import collect_cameras, is_camera_file, list_scene_paths
    from crowdtally.video.monitor import Monitor
    from crowdtally.video.outputs.dispatch import MonitorOutputs

    if not sources and not cameras_path:
        raise UsageError("name a SOURCE (a video file, a URL or a webcam number) or --cameras FILE")
    defaults = {"sample_interval_seconds": sample_interval, "timeout_seconds": timeout}
    cameras = collect_cameras(
        sources or [],
        cameras_path,
        defaults
        | {"freeze_timeout_seconds": freeze_timeout, "certificate": certificate}
        | ({"scene": load_scene(scene_path)} if scene_path else {}),
    )
    counter = CrowdCounter(model, device=device, scale=scale)
    input_paths = [resolve_model_path(model), scene_path, cameras_path, *(sources or ())]
    input_paths += [path for camera in cameras for path in (camera.source.get_secret_value(), camera.certificate)]
    for camera_file in filter(None, [cameras_path, *filter(is_camera_file, sources or ())]):
        input_paths += list_scene_paths(Path(camera_file))
    guard = OutputGuard(filter(None, input_paths), overwrite=overwrite)
    with MonitorOutputs(cameras, as_json=as_json) as outputs:
        outputs.add_network_writers(webhook, metrics_host, metrics_port)
        outputs.add_file_writers(guard, csv_path, plot_path, video_path, blur_heads=blur_heads)
        monitor = Monitor(cameras, counter, outputs.write_record, outputs.write_error, duration_seconds=duration)
        with handle_stop_signals(monitor.stop_event.set), monitor:
            wait_for_cameras(monitor, outputs)
            is_interrupted = monitor.stop_event.is_set()
        if is_interrupted:
            outputs.shorten_shutdown()
        for summary in outputs.copy_summaries():
            if summary.rows or summary.camera.name not in monitor.errors:
                print(*summary.format_lines(), sep="\n", file=sys.stderr)
        update_plot(monitor, outputs, is_final=True)
        monitor.wait_until_finished(0)  # raises a writer's exception
    if monitor.errors or outputs.has_failed:
        raise typer.Exit(1)
    if is_interrupted and all(runner.recording_seconds for runner in monitor.runners):
        raise typer.Exit(INTERRUPTED_EXIT_STATUS)
