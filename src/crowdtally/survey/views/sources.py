"""Read photos and videos as views, keeping their features and a way to load their pixels again."""

import io
import math
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from PIL import Image

from crowdtally.errors import CrowdtallyError, ImageError
from crowdtally.images.decoding import ImageReader, read_image_size
from crowdtally.images.discovery import has_image_suffix
from crowdtally.survey.progress import ProgressTracker
from crowdtally.survey.views.features import MAX_ANALYSIS_PIXELS, ViewFeatures, convert_to_gray, extract_features
from crowdtally.survey.views.geometry import Homography
from crowdtally.survey.views.keyframes import KeyframeSelector

MAX_VIEW_COUNT = 3000
MAX_SAMPLE_INTERVAL_SECONDS = 0.1
MIN_SAMPLE_COUNT = 200  # a short video is sampled more often, since its pan is faster
OPEN_TIMEOUT_SECONDS = 10.0


class KeyframeStore:
    """Keyframes in an unnamed temporary file, which no crash can leave behind."""

    def __init__(self) -> None:
        self.stream = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the views that refer to it)
        self.lock = threading.Lock()
        weakref.finalize(self, self.stream.close)

    def store_image(self, image: Image.Image) -> Callable[[], bytes]:
        """Return a function that reads the encoded image."""
        buffer = io.BytesIO()
        image.save(buffer, "PNG", compress_level=1)  # even the best JPEG moves a count of tiny heads by some percent
        offset = self.stream.seek(0, io.SEEK_END)
        return partial(self.read_bytes, offset, self.stream.write(buffer.getvalue()))

    def read_bytes(self, offset: int, length: int) -> bytes:
        with self.lock:
            self.stream.seek(offset)
            return self.stream.read(length)


@dataclass(frozen=True, eq=False)
class ViewSource:
    path: Path
    timestamp: float | None = None  # seconds since the video's first frame; None for a photo
    read_keyframe: Callable[[], bytes] | None = None

    @property
    def name(self) -> str:
        return str(self.path) if self.timestamp is None else f"{self.path} at {self.timestamp:.2f} s"

    def get_image_source(self) -> Path | bytes:
        return self.read_keyframe() if self.read_keyframe else self.path

    def extract_features(self, detail: int = 1) -> ViewFeatures:
        with ImageReader(self.get_image_source()) as reader:
            pixels = reader.decode(math.sqrt(MAX_ANALYSIS_PIXELS / math.prod(reader.size))).pixels
            return extract_features(convert_to_gray(pixels), reader.size, detail)


@dataclass(frozen=True, eq=False)
class InputView:
    source: ViewSource
    features: ViewFeatures
    tracked_homography: Homography | None = None  # to the previous view, a keyframe of the same shot


@dataclass
class InputFile:
    """The views of one file. A damaged video has both views and an error."""

    path: Path
    views: list[InputView] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: CrowdtallyError | None = None


def is_photo(path: Path) -> bool:
    if has_image_suffix(path.name) or not path.is_file():
        return True
    try:
        read_image_size(path)
    except ImageError:
        return False
    return True


def read_video(file: InputFile, track_progress: ProgressTracker) -> None:
    from crowdtally.streams.recording import RecordingReader
    from crowdtally.streams.sources import VideoError, open_container

    store = KeyframeStore()

    def add_keyframe(timestamp: float, image: Image.Image, homography: Homography | None) -> None:
        if len(file.views) >= MAX_VIEW_COUNT:
            raise CrowdtallyError(
                f"{file.path}: it exceeds the limit of {MAX_VIEW_COUNT:,} keyframes at {timestamp:.0f} s"
            )
        source = ViewSource(file.path, timestamp, store.store_image(image))
        file.views.append(InputView(source, extract_features(convert_to_gray(image), image.size), homography))

    def remove_keyframes(count: int) -> None:
        del file.views[-count:]

    selector = KeyframeSelector(add_keyframe, remove_keyframes)
    open_file = partial(open_container, str(file.path.absolute()), OPEN_TIMEOUT_SECONDS)
    try:
        reader = RecordingReader(open_file(), open_file, MAX_SAMPLE_INTERVAL_SECONDS)
        reader.sample_interval = min(reader.sample_interval, (reader.duration or 0) / MIN_SAMPLE_COUNT)
        with closing(reader.read_samples()) as samples:
            for sample in track_progress(samples, f"reading {file.path.name}", None):
                selector.add_frame(sample.timestamp, sample.image)
    except VideoError as error:
        file.error = VideoError(f"{file.path}: {error}")
    selector.flush_candidate()
    if skipped := selector.skipped_timestamps:
        file.warnings.append(
            f"{file.path}: blank or blurred frames from {min(skipped):.1f} s to {max(skipped):.1f} s could not be "
            f"located ({len(skipped):,} in all). People whom only those frames show are not counted."
        )


def read_input_file(path: Path, track_progress: ProgressTracker) -> InputFile:
    file = InputFile(path)
    if not is_photo(path):
        read_video(file, track_progress)
        return file
    try:
        source = ViewSource(path)
        file.views.append(InputView(source, source.extract_features()))
    except ImageError as error:
        file.error = ImageError(str(error))  # a traceback would keep the decoded pixels alive
    return file
