"""Sample a video file: the first frame at or after each multiple of the sample interval."""

from __future__ import annotations

import heapq
import math
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

import av
from av.container import InputContainer

from crowdtally.streams.frames import FrameConverter, SampledFrame
from crowdtally.streams.sources import VideoError, describe_error, select_video_stream

type TimedFrame = tuple[float, av.VideoFrame]

REORDER_DEPTH = 32  # packets; H.264 and HEVC reorder at most 16
MAX_PENDING_BYTES = 64 << 20
TRUNCATION_TOLERANCE_SECONDS = 1.0
FORMATS_WITH_PRESENTATION_TIMES = {"mov", "matroska", "mpegts", "flv"}


class SelectiveDecodingError(Exception):
    """The packets' timestamps and flags did not predict the decoder's output."""


@dataclass
class SampleSchedule:
    interval: float
    next_timestamp: float = 0.0

    def accept_timestamp(self, timestamp: float) -> bool:
        """Return whether a frame is a sample. Frames must be offered in presentation order."""
        if timestamp + 1e-6 < self.next_timestamp:
            return False
        self.next_timestamp = timestamp + 2e-6
        if self.interval:
            self.next_timestamp = (math.floor((timestamp + 2e-6) / self.interval) + 1) * self.interval
        return True


@dataclass
class PlannedPacket:
    packet: av.Packet[Any]
    sample_timestamp: float | None = None  # None: the frame is not a sample
    is_entry_point: bool = False  # a keyframe from which every later sample can be decoded


class RecordingReader:
    """Decodes only what the samples depend on, and falls back on decoding every frame if the file does not allow it."""

    def __init__(self, container: InputContainer, reopen: Callable[[], InputContainer], sample_interval: float) -> None:
        self.reopen, self.sample_interval = reopen, sample_interval
        self.select_container(container)
        self.duration = self.read_declared_duration()
        self.end_timestamp = 0.0  # of the frames read so far
        self.skipped_seconds = 0.0  # before the first frame that can be decoded, in a clip that starts within a GOP
        self.damaged_frame_count = 0

    def select_container(self, container: InputContainer) -> None:
        self.container, self.stream = container, select_video_stream(container)
        self.time_base = float(self.stream.time_base)
        self.decoder = self.stream.codec_context
        self.decoder.thread_type = "AUTO"

    def read_declared_duration(self) -> float | None:
        if self.container.duration_estimation_method == "bitrate":
            return None
        if self.container.duration and self.container.format.name == "hls":
            return self.container.duration / av.time_base
        if self.stream.duration:
            return self.stream.duration * self.time_base
        if self.container.duration and len(self.container.streams) == 1:
            return (self.container.duration - (self.container.start_time or 0)) / av.time_base
        return None

    def demux_packets(self) -> Iterator[av.Packet[Any]]:
        """Omit the packets that refer to frames before the clip's start: some decoders turn them into grey frames."""
        self.skipped_seconds = 0.0
        default_duration = 1 / float(self.stream.guessed_rate or 25)
        keyframe = None
        packets = self.container.demux(self.stream)
        for packet in packets:
            if keyframe is None and packet.is_keyframe:
                keyframe = packet
                yield packet
            elif keyframe is None or (packet.pts is not None and packet.pts < (keyframe.pts or packet.pts)):
                self.skipped_seconds += (packet.duration or 0) * self.time_base or default_duration
            else:
                yield packet
                break
        yield from packets

    def plan_packets(self) -> Iterator[PlannedPacket]:
        """Yield packets in decoding order, once their position in presentation order is known."""
        schedule = SampleSchedule(self.sample_interval)
        window: deque[PlannedPacket] = deque()
        unscheduled: list[tuple[int, int, PlannedPacket]] = []
        first_pts = last_pts = None

        def schedule_earliest_packet() -> None:
            nonlocal first_pts, last_pts
            pts, _, planned = heapq.heappop(unscheduled)
            if last_pts is not None and pts <= last_pts:
                raise SelectiveDecodingError
            first_pts, last_pts = (pts if first_pts is None else first_pts), pts
            timestamp = (pts - first_pts) * self.time_base
            self.end_timestamp = timestamp + (planned.packet.duration or 0) * self.time_base
            if schedule.accept_timestamp(timestamp):
                planned.sample_timestamp = timestamp

        def pop_packet() -> PlannedPacket:
            planned = window.popleft()
            pts = planned.packet.pts or 0
            planned.is_entry_point = planned.packet.is_keyframe and not any(
                later.sample_timestamp is not None and (later.packet.pts or 0) < pts for later in window
            )  # in an open GOP, a frame that is shown before the keyframe refers to the previous GOP
            return planned

        for index, packet in enumerate(self.demux_packets()):
            if packet.size == 0:
                continue
            if packet.pts is None or packet.is_corrupt:
                raise SelectiveDecodingError
            window.append(PlannedPacket(packet))
            if not packet.is_discard:  # an edit list hides a discarded frame
                heapq.heappush(unscheduled, (packet.pts, index, window[-1]))
            if len(unscheduled) > REORDER_DEPTH:
                schedule_earliest_packet()
            if len(window) > 2 * REORDER_DEPTH:
                yield pop_packet()
        while unscheduled:
            schedule_earliest_packet()
        while window:
            yield pop_packet()

    def decode_selectively(self) -> Iterator[TimedFrame]:
        """Skip the frames between a GOP's last sample and its end, and H.264's unsampled non-reference frames."""
        pending: list[PlannedPacket] = []
        pending_bytes = 0
        expected_timestamps: dict[int | None, float] = {}  # by pts

        def select_samples(frames: list[av.VideoFrame]) -> Iterator[TimedFrame]:
            for frame in frames:
                if frame.pts in expected_timestamps:
                    if frame.is_corrupt or expected_timestamps[frame.pts] > min(expected_timestamps.values()):
                        raise SelectiveDecodingError
                    yield expected_timestamps.pop(frame.pts), frame

        def drain_decoder() -> Iterator[TimedFrame]:
            yield from select_samples(self.decoder.decode(None))
            self.decoder.flush_buffers()
            if expected_timestamps:
                raise SelectiveDecodingError

        needs_drain = False
        for planned in self.plan_packets():
            if planned.is_entry_point and pending:
                if needs_drain:
                    yield from drain_decoder()
                pending, pending_bytes, needs_drain = [], 0, False
            pending.append(planned)
            pending_bytes += planned.packet.size
            if planned.sample_timestamp is not None:
                expected_timestamps[planned.packet.pts] = planned.sample_timestamp
            elif pending_bytes < MAX_PENDING_BYTES:
                continue
            for required in pending:
                is_skippable = required.sample_timestamp is None and self.decoder.name == "h264"
                self.decoder.skip_frame = "NONREF" if is_skippable else "DEFAULT"
                yield from select_samples(self.decoder.decode(required.packet))
            pending, pending_bytes, needs_drain = [], 0, True
        yield from drain_decoder()

    def decode_all_frames(self) -> Iterator[TimedFrame]:
        """Yield every intact frame. Missing timestamps, and ones that jump back, continue from the previous frame."""
        default_duration = 1 / float(self.stream.guessed_rate or 25)
        offset = timestamp = None
        self.end_timestamp = 0.0
        for packet in self.demux_packets():
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                self.damaged_frame_count += timestamp is not None  # a recording may start within a GOP
                continue
            for frame in frames:
                pts = frame.best_effort_timestamp
                if pts is None:
                    timestamp = self.end_timestamp
                else:
                    if offset is None or pts * self.time_base + offset < (timestamp or 0) - 1:
                        offset = self.end_timestamp - pts * self.time_base
                    timestamp = max(pts * self.time_base + offset, timestamp or 0)
                self.end_timestamp = timestamp + (frame.duration * self.time_base or default_duration)
                if frame.is_corrupt:
                    self.damaged_frame_count += 1
                else:
                    yield timestamp, frame

    def decode_samples(self) -> Iterator[TimedFrame]:
        schedule = SampleSchedule(self.sample_interval)
        is_intra_only = self.decoder.codec.intra_only
        if is_intra_only or self.container.format.name.split(",")[0] in FORMATS_WITH_PRESENTATION_TIMES:
            try:
                yield from (sample for sample in self.decode_selectively() if schedule.accept_timestamp(sample[0]))
                return
            except (SelectiveDecodingError, av.FFmpegError):
                self.container.close()
                self.select_container(self.reopen())
        yield from (sample for sample in self.decode_all_frames() if schedule.accept_timestamp(sample[0]))

    def read_samples(self) -> Generator[SampledFrame]:
        """Yield every sample that can be decoded, then raise a VideoError if the file is damaged or truncated."""
        converter = FrameConverter(self.stream)
        sample_count = 0
        cause = None
        try:
            for timestamp, frame in self.decode_samples():
                sample_count += 1
                yield SampledFrame(round(timestamp, 6), converter.convert_frame(frame))
        except (av.FFmpegError, OSError) as error:
            cause = f"decoding stopped at {self.end_timestamp:.1f} s: {describe_error(error)}"
        finally:
            self.container.close()
        if cause:
            raise VideoError(cause)
        if sample_count == 0:
            raise VideoError("it has no frame that can be decoded")
        end_seconds = self.skipped_seconds + self.end_timestamp
        if self.duration and end_seconds < 0.98 * self.duration - TRUNCATION_TOLERANCE_SECONDS:
            raise VideoError(f"truncated: the frames end at {end_seconds:.1f} s of {self.duration:.1f} s")
        if self.damaged_frame_count:
            raise VideoError(f"{self.damaged_frame_count} damaged frames were skipped")
