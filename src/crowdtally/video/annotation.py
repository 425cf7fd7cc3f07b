"""Annotated frames, and a video of them."""

from __future__ import annotations

from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path

import av
from av.container import OutputContainer
from PIL import Image, ImageOps

from crowdtally.files import write_atomically
from crowdtally.video.records import METRIC_UNITS, Record, format_timestamp
from crowdtally.visualization.overlay import render_overlay
from crowdtally.visualization.scene_overlay import SceneCanvas

MAX_FRAME_SIDE = 1920
TIME_BASE = Fraction(1, 1000)
ALERT_COLOR = (200, 0, 0, 230)
GAP_COLOR = (48, 48, 48)


def render_record(record: Record, size: tuple[int, int], *, blur_heads: bool = False) -> Image.Image:
    """Return the annotated frame, fitted to `size`. A gap is a plain card: an old picture would look current."""
    if record.frame is None or record.measurement is None:
        image = Image.new("RGB", size, GAP_COLOR)
    else:
        frame = record.frame if record.frame.size == size else ImageOps.contain(record.frame, size)
        image = render_overlay(frame, record.measurement, blur_heads=blur_heads)
        image = image if image.size == size else ImageOps.pad(image, size)
    canvas = SceneCanvas(image, size)
    time = record.format_time_utc() or format_timestamp(record.timestamp)
    canvas.draw_label(f"{record.camera_name}  {time}", 0, size[1])
    if record.measurement is None:
        canvas.draw_label(f"No count: camera {record.status}", size[0] / 2, size[1] / 2, ALERT_COLOR)
    for alert in record.active_alerts:
        threshold = f"{alert['threshold']:g} {METRIC_UNITS[alert['metric']]}"
        canvas.draw_label(f"ALERT {alert['zone'] or 'whole frame'}: threshold {threshold}", size[0] / 2, 0, ALERT_COLOR)
    return image


class AnnotatedVideoWriter:
    """Writes each record at its own timestamp, in H.264. The file gets its name when it is closed."""

    def __init__(self, path: Path, sample_interval: float, *, blur_heads: bool = False) -> None:
        self.path, self.blur_heads = path, blur_heads
        self.frame_duration = max(round(sample_interval / TIME_BASE), 40)
        self.exit_stack = ExitStack()
        self.output: tuple[OutputContainer, av.VideoStream] | None = None
        self.last_pts = -1

    def open_output(self, frame_size: tuple[int, int], *, is_live: bool) -> tuple[OutputContainer, av.VideoStream]:
        temporary_path = self.exit_stack.enter_context(write_atomically(self.path))
        options = {}
        if is_live and self.path.suffix.lower() != ".mkv":  # fragments stay playable if the process is killed
            options = {"movflags": "frag_keyframe+empty_moov+default_base_moof"}
        container = self.exit_stack.enter_context(av.open(temporary_path, "w", container_options=options))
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

    def write_record(self, record: Record) -> None:
        if self.output is None:
            if record.frame is None:
                return
            self.output = self.open_output(record.frame.size, is_live=record.time_utc is not None)
        container, stream = self.output
        size = stream.codec_context.width, stream.codec_context.height
        frame = av.VideoFrame.from_image(render_record(record, size, blur_heads=self.blur_heads))
        frame.pts = self.last_pts = max(round(record.timestamp / TIME_BASE), self.last_pts + 1)
        frame.time_base, frame.duration = TIME_BASE, self.frame_duration
        container.mux(stream.encode(frame))

    def close(self) -> None:
        with self.exit_stack:
            if self.output:
                container, stream = self.output
                container.mux(stream.encode())
