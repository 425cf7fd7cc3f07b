"""Detect a camera that sends blank or frozen frames."""

import zlib
from collections import deque

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crowdtally.inference.result import CountResult

THUMBNAIL_FACTOR = 4
MAX_BLANK_CONTRAST = 8  # grey levels between the 2nd and 98th percentiles, which leave out an on-screen clock
MAX_BLACK_LEVEL = 32
MAX_FROZEN_DIFFERENCE = 24  # grey levels: what encoding one picture again can change
MIN_REPEAT_FRACTION = 0.25
HISTORY_LENGTH = 256


def compute_thumbnail(image: Image.Image) -> NDArray[np.int16]:
    return np.asarray(image.reduce(THUMBNAIL_FACTOR).convert("L"), dtype=np.int16)


def is_blacked_out(thumbnail: NDArray[np.int16], result: CountResult) -> bool:
    """Extend `result.is_blank` to a noisy black frame, and to a uniform one with a caption such as "no signal"."""
    low, high = np.percentile(thumbnail[::2, ::2], [2, 98])
    return result.is_blank or bool(high - low <= MAX_BLANK_CONTRAST and (high <= MAX_BLACK_LEVEL or result.count < 0.5))


class FreezeDetector:
    """A frozen camera's picture does not change, and its frames repeat exactly.

    Both conditions are needed. Sensor noise keeps the frames of a still scene from repeating, and an encoder that is
    fed one picture cycles through several slightly different versions of it.
    """

    def __init__(self, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        self.reference: NDArray[np.int16] | None = None  # the thumbnail at the last change
        self.reference_timestamp = 0.0
        self.checksums: deque[int] = deque(maxlen=HISTORY_LENGTH)  # since the last change
        self.repeats: deque[tuple[float, bool]] = deque()  # within the timeout
        self.is_repeat = False
        self.is_frozen = False

    def get_first_repeat_timestamp(self) -> float:
        """Return when the frames began to repeat, at most `timeout_seconds` ago. Requires `is_frozen`."""
        return next(timestamp for timestamp, is_repeat in self.repeats if is_repeat)

    def add_frame(self, timestamp: float, thumbnail: NDArray[np.int16]) -> None:
        if not self.timeout_seconds:
            return
        if (
            self.reference is None
            or self.reference.shape != thumbnail.shape
            or np.abs(thumbnail - self.reference).max() > MAX_FROZEN_DIFFERENCE
        ):
            self.reference, self.reference_timestamp = thumbnail, timestamp
            self.checksums.clear()
            self.repeats.clear()
        checksum = zlib.crc32(thumbnail.tobytes())
        self.is_repeat = checksum in self.checksums
        self.checksums.append(checksum)
        self.repeats.append((timestamp, self.is_repeat))
        while self.repeats[0][0] < timestamp - self.timeout_seconds:
            self.repeats.popleft()
        repeat_fraction = sum(is_repeat for _, is_repeat in self.repeats) / len(self.repeats)
        has_timed_out = timestamp - self.reference_timestamp >= self.timeout_seconds
        self.is_frozen = has_timed_out and (
            repeat_fraction > 0 if self.is_frozen else repeat_fraction >= MIN_REPEAT_FRACTION
        )
