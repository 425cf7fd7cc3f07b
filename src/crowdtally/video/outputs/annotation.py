"""Annotated frames, and a video of them."""

from __future__ import annotations

import time
from contextlib import ExitStack, suppress
from datetime import datetime
from fractions import Fraction
from itertools import count
from pathlib import Path

import av
from av.container import OutputContainer
from PIL import Image, ImageOps

from crowdtally.errors import UsageError
from crowdtally.files import LIVE_VIDEO_TAG, OutputGuard, build_tag, has_signature, write_atomically
from crowdtally.streams.sources import is_file
from crowdtally.video.cameras import Camera
from crowdtally.video.outputs.messages import print_message
from crowdtally.video.records import METRIC_UNITS, Record, format_timestamp
from crowdtally.visualization.overlay import render_overlay
from crowdtally.visualization.scene_overlay import SceneCanvas

MAX_FRAME_SIDE = 1920
TIME_BASE = Fraction(1, 1000)
ALERT_COLOR = (200, 0, 0, 230)
GAP_COLOR = (48, 48, 48)
VIDEO_TAG = build_tag("annotated-video")
RETRY_INTERVAL_SECONDS = 60.0  # after a failed write of a live recording, until it continues in a new file
# Each frame reaches the disk in a self-contained fragment, so the file is playable whenever the process ends.
LIVE_MKV_OPTIONS = {"flush_packets": "1", "cluster_time_limit": "0"}
LIVE_MP4_OPTIONS = {"flush_packets": "1", "movflags": "frag_every_frame+empty_moov+default_base_moof"}


def render_record(record: Record, size: tuple[int, int], *, blur_heads: bool = False) -> Image.Image:
    """Return the annotated frame, fitted to `size`. A gap is a plain card: an old picture would look current."""
    if record.frame is None or record.measurement is None:
        image = Image.new("RGB", size, GAP_COLOR)
    else:
        frame = record.frame if record.frame.size == size else ImageOps.contain(record.frame, size)
        image = render_overlay(frame, record.measurement, blur_heads=blur_heads)
        image = image if image.size == size else ImageOps.pad(image, size)
    canvas = SceneCanvas(image, size)
    time_text = record.format_time_utc() or format_timestamp(record.timestamp)
    canvas.draw_label(f"{record.camera_name}  {time_text}", 0, size[1])
    if record.measurement is None:
        canvas.draw_label(f"No count: camera {record.status}", size[0] / 2, size[1] / 2, ALERT_COLOR)
    for alert in record.active_alerts:
        threshold = f"{alert['threshold']:g} {METRIC_UNITS[alert['metric']]}"
        canvas.draw_label(f"ALERT {alert['zone'] or 'whole frame'}: threshold {threshold}", size[0] / 2, 0, ALERT_COLOR)
    return image


def claim_unused_path(path: Path, start_time: datetime) -> Path:
    """Create an empty file at `path` or, if that name is taken, at `NAME-<start_time>.SUFFIX`."""
    stem = f"{path.stem}-{start_time:%Y%m%dT%H%M%SZ}"
    path.parent.mkdir(parents=True, exist_ok=True)
    for index in count():
        candidate = path if index == 0 else path.with_stem(stem if index == 1 else f"{stem}-{index}")
        with suppress(FileExistsError):
            candidate.touch(exist_ok=False)
            break
    return candidate


def remove_if_empty(path: Path) -> None:
    with suppress(FileNotFoundError):  # a user may have moved the recording
        if not path.stat().st_size:
            path.unlink()


class AnnotatedVideoWriter:
    """Writes each record at its own timestamp, in H.264.

    The video of a recording gets its name when it is complete. That of a live source has its name from the first
    frame, and never replaces an earlier live recording: it is written beside it.
    """

    def __init__(self, path: Path, camera: Camera, guard: OutputGuard, *, blur_heads: bool = False) -> None:
        if is_file(camera.source.get_secret_value()) or not has_signature(path, LIVE_VIDEO_TAG):
            guard.check_path(path, VIDEO_TAG)
        if not blur_heads and has_signature(path, f"({VIDEO_TAG}|{LIVE_VIDEO_TAG}) blurred"):
            raise UsageError(f"{path}: it is a blurred video; add --blur-heads, or choose another path")
        self.path, self.blur_heads = path, blur_heads
        self.frame_duration = max(round(camera.sample_interval_seconds / TIME_BASE), 40)
        self.exit_stack = ExitStack()
        self.output: tuple[OutputContainer, av.VideoStream] | None = None
        self.first_timestamp, self.last_pts = 0.0, -1
        self.failure: tuple[float, Exception] | None = None  # the latest one, and its time
        self.may_replace = not has_signature(path, LIVE_VIDEO_TAG)

    def open_container(self, start_time: datetime | None) -> OutputContainer:
        """`start_time` is None for a recording."""
        if start_time is None:
            OutputGuard(overwrite=True).check_path(self.path)  # a URL may turn out to serve a recording
            path, options, tag = self.exit_stack.enter_context(write_atomically(self.path)), {}, VIDEO_TAG
        else:
            if self.may_replace and self.path.is_file() and not has_signature(self.path, LIVE_VIDEO_TAG):
                self.path.unlink()
            self.may_replace = False
            path, tag = claim_unused_path(self.path, start_time), LIVE_VIDEO_TAG
            options = LIVE_MKV_OPTIONS if path.suffix.lower() == ".mkv" else LIVE_MP4_OPTIONS
            self.exit_stack.callback(remove_if_empty, path)
            if path != self.path:
                print_message(f"{self.path} is an earlier live recording; this one is {path}")
        container = self.exit_stack.enter_context(av.open(path, "w", container_options=options))
        container.metadata["comment"] = tag + " blurred" * self.blur_heads
        return container

    def open_output(self, frame_size: tuple[int, int], record: Record) -> tuple[OutputContainer, av.VideoStream]:
        container = self.open_container(record.time_utc)
        self.first_timestamp, self.last_pts = record.timestamp if self.failure else 0.0, -1
        stream = container.add_stream(
            "libx264",
            rate=Fraction(1000, self.frame_duration),
            options={"preset": "superfast", "tune": "zerolatency", "crf": "28", "g": "10"},
        )
        scale = min(1, MAX_FRAME_SIDE / max(frame_size))
        encoder = stream.codec_context
        encoder.width, encoder.height = (max(2, round(side * scale / 2) * 2) for side in frame_size)
        encoder.pix_fmt, encoder.time_base = "yuv420p", TIME_BASE
        encoder.colorspace = av.video.reformatter.Colorspace.ITU601  # the matrix of the conversion from RGB
        return container, stream

    def encode_record(self, record: Record) -> None:
        if self.output is None:
            if record.frame is None:
                return
            self.output = self.open_output(record.frame.size, record)
        container, stream = self.output
        size = stream.codec_context.width, stream.codec_context.height
        frame = av.VideoFrame.from_image(render_record(record, size, blur_heads=self.blur_heads))
        pts = round((record.timestamp - self.first_timestamp) / TIME_BASE)
        frame.pts = self.last_pts = max(pts, self.last_pts + 1)
        frame.time_base, frame.duration = TIME_BASE, self.frame_duration
        container.mux(stream.encode(frame))

    def write_record(self, record: Record) -> None:
        if self.failure and time.monotonic() - self.failure[0] < RETRY_INTERVAL_SECONDS:
            raise self.failure[1].with_traceback(None)
        try:
            self.encode_record(record)
        except (OSError, av.FFmpegError) as error:
            self.output, self.failure = None, (time.monotonic(), OSError(error.errno, error.strerror))
            with suppress(OSError, av.FFmpegError):  # an incomplete video of a recording is discarded
                self.exit_stack.__exit__(type(error), error, None)
            raise self.failure[1] from error

    def close(self) -> None:
        with self.exit_stack:
            if self.output:
                container, stream = self.output
                container.mux(stream.encode())
        if self.failure:
            raise self.failure[1]
