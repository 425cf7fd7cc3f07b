"""Read a live source: always the newest frame, with reconnection."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import av
from av.container import InputContainer

from crowdtally.streams.frames import FrameConverter, SampledFrame
from crowdtally.streams.sources import VideoError, describe_error, select_video_stream

INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 5.0
STABLE_CONNECTION_SECONDS = 5.0  # a connection that lasts this long resets the back-off
MAX_PENDING_PACKETS = 300


class LiveReader:
    """A thread receives packets and keeps those since the last keyframe; they are decoded only when a frame is needed.

    The socket is therefore always drained, however slow the model or the decoder is, and neither lag nor memory grows.
    """

    def __init__(
        self,
        container: InputContainer | None,
        reopen: Callable[[], InputContainer],
        loss_cause: str | None,
        timeout_seconds: float,
    ) -> None:
        """`container` is None, and `loss_cause` says why, if the first connection failed."""
        self.reopen, self.timeout_seconds = reopen, timeout_seconds
        self.stop_event = threading.Event()
        self.condition = threading.Condition()  # guards the next three fields
        self.pending: list[tuple[float, av.Packet[Any]]] = []  # with their arrival times
        self.has_dropped_packets = False
        self.loss_cause = loss_cause
        self.decoder_lock = threading.Lock()  # guards the connection's decoder and `newest`
        self.connection: tuple[av.VideoStream, FrameConverter] | None = None
        self.newest: tuple[float, av.VideoFrame] | None = None  # decoded and not yet read, with its arrival time
        self.first_arrival_time: float | None = None
        self.last_packet_time: float | None = None  # None between connections
        self.last_signal_time: float | None = None  # of a connection that ended since the last frame was read
        self.undecodable_since: float | None = None  # since when decoding has given no frame
        threading.Thread(target=self.receive_with_reconnection, args=(container,), name="receiver", daemon=True).start()

    def stop_receiving(self) -> None:
        """Return at once. The thread closes the connection after its current read."""
        self.stop_event.set()

    def receive_with_reconnection(self, container: InputContainer | None) -> None:
        backoff = INITIAL_BACKOFF_SECONDS
        while container is not None or not self.stop_event.wait(backoff):
            if container is None:
                backoff = min(2 * backoff, MAX_BACKOFF_SECONDS)
            try:
                container = container or self.reopen()
                connection_time = time.monotonic()
                cause = self.receive_packets(container)
                if time.monotonic() - connection_time >= STABLE_CONNECTION_SECONDS:
                    backoff = INITIAL_BACKOFF_SECONDS
            except VideoError as error:
                cause = str(error)
            container = None
            with self.condition:
                self.loss_cause = self.loss_cause or cause
                self.condition.notify_all()

    def receive_packets(self, container: InputContainer) -> str:
        """Return why the connection ended."""
        stream = select_video_stream(container)
        stream.codec_context.thread_type = "SLICE"  # frame threads would delay the output
        self.connection = (stream, FrameConverter(stream))
        try:
            read_time = time.monotonic()
            for packet in container.demux(stream):
                if time.monotonic() - read_time >= self.timeout_seconds:  # a timeout makes FFmpeg flush an old packet
                    return "timed out"
                if self.stop_event.is_set():
                    break
                if packet.size:
                    self.store_packet(packet)
                read_time = time.monotonic()
        except (av.FFmpegError, OSError) as error:
            return describe_error(error)
        finally:
            with self.decoder_lock, self.condition:
                self.last_signal_time = self.get_last_signal_time()
                self.connection, self.pending, self.newest = None, [], None
                self.last_packet_time = self.undecodable_since = None
            with suppress(av.FFmpegError):
                container.close()
        return "the stream ended"

    def store_packet(self, packet: av.Packet[Any]) -> None:
        with self.condition:
            if packet.is_keyframe and self.pending:
                self.pending, self.has_dropped_packets = [], True
            self.last_packet_time = time.monotonic()
            self.pending.append((self.last_packet_time, packet))
            is_full = len(self.pending) >= MAX_PENDING_PACKETS
            self.condition.notify_all()
        if is_full:  # a stream with few keyframes, sampled rarely
            self.decode_pending_packets()

    def wait_for_packets(self, timeout: float) -> bool:
        """Return whether there are packets to decode. A loss also ends the wait."""
        with self.condition:
            self.condition.wait_for(lambda: self.pending or self.loss_cause, timeout)
            return bool(self.pending)

    def pop_loss_cause(self) -> str | None:
        """Return why a connection ended or failed, if one has since the last call."""
        with self.condition:
            cause, self.loss_cause = self.loss_cause, None
            return cause

    def get_stall_seconds(self) -> float:
        """Return for how long an open connection has sent no packets, or only undecodable ones.

        This also covers a webcam, whose reads have no timeout.
        """
        now = time.monotonic()
        undecodable_since, last_packet_time = self.undecodable_since, self.last_packet_time or now
        return max(now - last_packet_time, last_packet_time - (undecodable_since or last_packet_time))

    def get_last_signal_time(self) -> float | None:
        """Return the `time.monotonic()` at which decodable packets last arrived, which is the start of an outage."""
        times = self.last_signal_time, self.undecodable_since, self.last_packet_time
        return min((value for value in times if value is not None), default=None)

    def get_timestamp(self) -> float:
        return 0.0 if self.first_arrival_time is None else round(time.monotonic() - self.first_arrival_time, 3)

    def decode_pending_packets(self) -> None:
        with self.decoder_lock:
            with self.condition:
                pending, self.pending = self.pending, []
                needs_flush, self.has_dropped_packets = self.has_dropped_packets, False
            if not self.connection or not pending:
                return
            decoder = self.connection[0].codec_context
            if needs_flush:
                decoder.flush_buffers()
            self.undecodable_since = self.undecodable_since or time.monotonic()
            for arrival_time, packet in pending:
                with suppress(av.FFmpegError):  # packet loss, or a connection that starts within a GOP
                    for frame in decoder.decode(packet):
                        if not frame.is_corrupt:
                            self.newest, self.undecodable_since = (arrival_time, frame), None

    def read_newest_frame(self) -> SampledFrame | None:
        """Return None if no frame has been completed since the last call."""
        self.decode_pending_packets()
        with self.decoder_lock:
            if self.newest is None or self.connection is None:
                return None
            (arrival_time, frame), self.newest = self.newest, None
            if time.monotonic() - arrival_time > self.timeout_seconds:
                return None
            self.last_signal_time = None
            image = self.connection[1].convert_frame(frame)
        if self.first_arrival_time is None:
            self.first_arrival_time = arrival_time
        return SampledFrame(round(arrival_time - self.first_arrival_time, 3), image, arrival_time)
