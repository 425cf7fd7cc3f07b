"""Run cameras on one shared model.

with Monitor(load_cameras("cameras.toml"), CrowdCounter(), print_record) as monitor:
    monitor.wait_until_finished()
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Self

from crowdtally.errors import CrowdtallyError
from crowdtally.inference.counter import CrowdCounter
from crowdtally.streams.frames import SampledFrame
from crowdtally.streams.live import LiveReader
from crowdtally.streams.recording import RecordingReader
from crowdtally.streams.sources import VideoError, is_file, is_recording, open_container
from crowdtally.video.cameras import Camera
from crowdtally.video.records import Record
from crowdtally.video.tracker import CameraTracker

POLL_SECONDS = 0.1


class CameraRunner:
    """Produces the records of one camera."""

    def __init__(
        self,
        camera: Camera,
        counter: CrowdCounter,
        inference_queue: Executor,
        stop_event: threading.Event,
        duration_seconds: float | None,
    ) -> None:
        self.camera, self.counter, self.inference_queue, self.stop_event = camera, counter, inference_queue, stop_event
        self.duration_seconds = float("inf") if duration_seconds is None else duration_seconds
        self.open_container = partial(
            open_container, camera.source.get_secret_value(), camera.timeout_seconds, camera.certificate
        )
        self.recording_seconds: float | None = None  # the length to be sampled, if the source is a recording
        self.is_opening = False

    def generate_records(self) -> Generator[Record]:
        source = self.camera.source.get_secret_value()
        start_time = time.monotonic()
        container, failure_cause = None, None
        self.is_opening = True
        try:
            container = self.open_container()
        except VideoError as error:
            if is_file(source):
                raise
            failure_cause = str(error)
        finally:
            self.is_opening = False
        if container is not None and (is_file(source) or is_recording(container)):
            recording = RecordingReader(container, self.open_container, self.camera.sample_interval_seconds)
            self.recording_seconds = recording.duration and min(recording.duration, self.duration_seconds)
            yield from self.sample_recording(recording)
            return
        reader = LiveReader(container, self.open_container, failure_cause, self.camera.timeout_seconds)
        try:
            yield from self.sample_live_source(reader, start_time)
        finally:
            reader.stop_receiving()

    def sample_recording(self, reader: RecordingReader) -> Iterator[Record]:
        """This thread decodes while the counter's threads count the frames before."""
        tracker = CameraTracker(self.camera, is_live=False)
        frames: deque[SampledFrame] = deque()
        errors: list[VideoError] = []

        def enqueue_frames() -> Iterator[SampledFrame]:
            try:
                with closing(reader.read_samples()) as samples:
                    for frame in samples:
                        if self.stop_event.is_set() or frame.timestamp >= self.duration_seconds:
                            return
                        frames.append(frame)
                        yield frame
            except VideoError as error:  # raised below, after the records of the frames in flight
                errors.append(error)

        for result in self.counter.count_images(frame.image for frame in enqueue_frames()):
            yield tracker.record_frame(frames.popleft(), result)
        if errors:
            raise errors[0]

    def sample_live_source(self, reader: LiveReader, start_time: float) -> Iterator[Record]:
        camera, interval = self.camera, self.camera.sample_interval_seconds
        tracker = CameraTracker(camera, is_live=True)
        due_time = time.monotonic()
        last_cause = ""

        def count_newest_frame() -> Record | None:
            frame = None if self.stop_event.is_set() else reader.read_newest_frame()
            return tracker.record_frame(frame, self.counter.count_image(frame.image)) if frame else None

        while not self.stop_event.is_set() and (now := time.monotonic()) - start_time < self.duration_seconds:
            cause = reader.pop_loss_cause()
            if cause is None and reader.get_stall_seconds() > camera.timeout_seconds:
                cause = f"no frame for {camera.timeout_seconds:g} s"
            last_cause = cause or last_cause
            if cause and tracker.status != "lost":
                outage_start_time = (reader.first_arrival_time and reader.get_last_signal_time()) or start_time
                yield tracker.record_loss(reader.get_timestamp(), cause, outage_start_time)
                due_time = now  # the recovery is recorded at the first frame, not at the next sample
            elif reader.first_arrival_time is None and last_cause and self.has_startup_timed_out(now - start_time):
                break
            elif now < due_time:
                self.stop_event.wait(min(due_time - now, POLL_SECONDS))
            elif reader.wait_for_packets(POLL_SECONDS):
                # The frame is chosen after the backlog is decoded and the model is free, so lag includes neither.
                reader.decode_pending_packets()
                if record := self.inference_queue.submit(count_newest_frame).result():
                    due_time = due_time + interval if now - due_time < interval / 2 else now + interval
                    yield record
        if reader.first_arrival_time is None and last_cause and not self.stop_event.is_set():
            raise VideoError(f"no frame was received: {last_cause}")

    def has_startup_timed_out(self, elapsed_seconds: float) -> bool:
        timeout = self.camera.startup_timeout_seconds
        return timeout is not None and elapsed_seconds >= timeout


class Monitor:
    """Runs each camera in a background thread and passes its records to `handle_record`.

    Calls of `handle_record` come from those threads, one at a time, and must return promptly. A camera that fails (a
    missing file, a scene that does not fit) is added to `errors` and passed to `handle_error`, and the others continue.
    Any other exception, such as one from `handle_record`, stops every camera and is raised by `wait_until_finished`.
    `duration_seconds` ends a recording at that timestamp, and a live source after that time.
    """

    def __init__(
        self,
        cameras: Sequence[Camera],
        counter: CrowdCounter,
        handle_record: Callable[[Record], None],
        handle_error: Callable[[Camera, CrowdtallyError], None] | None = None,
        *,
        duration_seconds: float | None = None,
    ) -> None:
        self.handle_record, self.handle_error = handle_record, handle_error
        self.errors: dict[str, CrowdtallyError] = {}  # by camera name
        self.fatal_error: Exception | None = None
        self.stop_event = threading.Event()
        self.handler_lock = threading.Lock()
        self.inference_queue = ThreadPoolExecutor(1, thread_name_prefix="inference")
        self.runners = [
            CameraRunner(camera, counter, self.inference_queue, self.stop_event, duration_seconds) for camera in cameras
        ]
        self.threads = [
            threading.Thread(target=self.run_camera, args=(runner,), name="camera", daemon=True)
            for runner in self.runners
        ]

    def __enter__(self) -> Self:
        self.start_cameras()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.stop_cameras()

    def start_cameras(self) -> None:
        for thread in self.threads:
            thread.start()

    def stop_cameras(self) -> None:
        """Finish the frames that are being counted. No handler is called after this returns."""
        self.stop_event.set()
        for runner, thread in zip(self.runners, self.threads, strict=True):
            while thread.is_alive() and not runner.is_opening:  # a connection attempt cannot be interrupted
                thread.join(POLL_SECONDS)
        self.inference_queue.shutdown()

    def wait_until_finished(self, timeout: float | None = None) -> bool:
        """Return whether every camera has ended. A live camera ends only when stopped or at `duration_seconds`."""
        deadline = None if timeout is None else time.monotonic() + timeout
        for thread in self.threads:
            thread.join(None if deadline is None else max(0, deadline - time.monotonic()))
        if self.fatal_error:
            raise self.fatal_error
        return not any(thread.is_alive() for thread in self.threads)

    def run_camera(self, runner: CameraRunner) -> None:
        try:
            with closing(runner.generate_records()) as records:
                while record := self.read_record(runner.camera, records):
                    with self.handler_lock:
                        self.handle_record(record)
        except Exception as error:
            self.fatal_error = self.fatal_error or error
            self.stop_event.set()

    def read_record(self, camera: Camera, records: Iterator[Record]) -> Record | None:
        try:
            return next(records, None)
        except CrowdtallyError as error:
            if not self.stop_event.is_set():
                self.errors[camera.name] = VideoError(f"{camera.description}: {error}")
                if self.handle_error:
                    with self.handler_lock:
                        self.handle_error(camera, self.errors[camera.name])
            return None
