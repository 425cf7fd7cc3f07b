"""Finds the image of a result again, for its overlay. A result itself references no pixels."""

import math
import os
import stat
import threading
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from PIL import Image

from crowdtally.errors import ImageError, UsageError
from crowdtally.images.decoding import ImageReader, ImageSource, get_image_path, load_image

MAX_RETAINED_COUNT, MAX_RETAINED_BYTES = 16, 64 * 2**20
BYTES_PER_PIXEL = 4  # of Pillow's RGB


class FileVersion(NamedTuple):
    path: Path  # absolute
    attributes: tuple[int, ...]


def read_file_version(source: ImageSource) -> FileVersion | None:
    """Return what any write to the file or replacement of it changes, or None if `source` is not a regular file."""
    if (path := get_image_path(source)) is None:
        return None
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    attributes = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return FileVersion(Path(path).absolute(), attributes) if stat.S_ISREG(status.st_mode) else None


def copy_content(reader: ImageReader) -> bytes | Image.Image:
    """Return an in-memory image in a form that its owner cannot change. Pixels are reduced to MAX_RETAINED_BYTES."""
    if isinstance(reader.source, bytes | bytearray | memoryview):
        return bytes(reader.source)
    pixels = reader.decode(1).pixels
    factor = math.ceil(math.sqrt(measure_bytes(pixels) / MAX_RETAINED_BYTES))
    if factor > 1:
        pixels = pixels.reduce(factor)
    elif pixels is reader.source:
        pixels = pixels.copy()
    pixels.info = {}  # the pixels are upright, so an orientation tag no longer applies
    return pixels


def measure_bytes(content: bytes | Image.Image) -> int:
    return len(content) if isinstance(content, bytes) else content.width * content.height * BYTES_PER_PIXEL


class CountedImages:
    """The version of each counted file, and a copy of the latest in-memory images. An entry ends with its result."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.file_versions: WeakKeyDictionary[object, FileVersion] = WeakKeyDictionary()
        self.contents: WeakKeyDictionary[object, bytes | Image.Image] = WeakKeyDictionary()  # oldest first

    def register_result[T](self, result: T, reader: ImageReader, file_version: FileVersion | None) -> T:
        """Record the image of `result`, and return `result`. `file_version` was read before the file was opened."""
        if file_version is not None:
            self.file_versions[result] = file_version
        elif get_image_path(reader.source) is None:
            content = copy_content(reader)
            with self.lock:
                retained_bytes = measure_bytes(content)
                for count, (key, other) in enumerate(reversed(list(self.contents.items())), start=2):
                    retained_bytes += measure_bytes(other)
                    if count > MAX_RETAINED_COUNT or retained_bytes > MAX_RETAINED_BYTES:
                        del self.contents[key]
                self.contents[result] = content
        return result

    def load_image(self, result: object, max_side: int | None) -> Image.Image:
        """Return a new upright RGB copy of the image that `result` counted, or raise if it is no longer available."""
        if (content := self.contents.get(result)) is not None:
            return load_image(content, max_side)
        if (file_version := self.file_versions.get(result)) is None:
            raise UsageError("the counted image is no longer in memory: pass it, as in result.draw_overlay(image)")
        image = load_image(file_version.path, max_side)
        if read_file_version(file_version.path) != file_version:
            raise ImageError(f"{file_version.path}: the file changed after it was counted: count it again")
        return image


COUNTED_IMAGES = CountedImages()
