"""Paths, bytes, Pillow images and arrays to upright RGB pixels."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from crowdtally.errors import CrowdtallyError, ImageError, ImageTooLargeError, UsageError, require_extra
from crowdtally.images.pixel_modes import convert_to_rgb
from crowdtally.images.rasters import TIFF_SIGNATURES, Raster, decode_16_bit_color, is_16_bit_color, open_tiff

MAX_PIXELS = 400_000_000  # twice the largest phone sensors
# An allow-list, since some of Pillow's readers run other programs. The order keeps rare plugins from being imported.
IMAGE_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".gif", ".ppm", ".pgm", ".pnm", ".webp"}
    | {".tif", ".tiff", ".avif", ".jp2", ".heic", ".heif", ".hif"}
)
HEADER_SIZE = 2**14  # JPEG 2000 states its bit depth after its colour profile
READ_BLOCK_SIZE = 2**20  # each block releases and retakes the GIL, which is slow among many threads
HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
AXIS_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)

if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's default refuses 200-megapixel photos, and has no per-call override
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

type ImageSource = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]
type Size = tuple[int, int]  # width, height
type Box = tuple[int, int, int, int]  # left, top, right, bottom


class DecodedImage(NamedTuple):
    pixels: Image.Image  # upright RGB
    mask: Image.Image | None  # 255 where visible and 0 where transparent; None if every pixel is visible


def get_image_path(source: ImageSource) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def describe_source(source: ImageSource) -> str:
    return get_image_path(source) or "image"


@contextmanager
def convert_errors(name: str) -> Iterator[None]:
    """Raise what a decoder raises as an ImageError that starts with `name`."""
    try:
        yield
    except CrowdtallyError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise ImageTooLargeError(f"{name}: the image exceeds the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        formats = ", ".join((*IMAGE_FORMATS, "HEIC"))
        raise ImageError(f"{name}: not an image in a supported format ({formats}), or its header is corrupt") from error
    except Exception as error:  # each of Pillow's plugins has its own exception types for corrupt data
        cause = getattr(error, "strerror", None) or f"cannot decode the image: {str(error).strip() or repr(error)}"
        raise ImageError(f"{name}: {cause}") from error


def open_stream(stream: BinaryIO, name: str) -> Image.Image | Raster:
    header = stream.read(HEADER_SIZE)
    if not header:
        raise ImageError(f"{name}: the file is empty")
    stream.seek(0)
    if header[4:8] == b"ftyp" and any(brand in header[8:32] for brand in HEIC_BRANDS):
        try:
            require_extra("heic", f"{name}: a HEIC image")
        except UsageError as error:  # one image fails, and the others of a batch are still counted
            raise ImageError(str(error)) from error
        from pillow_heif import HeifImageFile

        return HeifImageFile(stream)
    if header.startswith(TIFF_SIGNATURES) and (raster := open_tiff(stream, name)):
        return raster
    image = Image.open(stream, formats=IMAGE_FORMATS)
    if is_16_bit_color(image, header):
        return Raster(image.size, read_orientation(image), partial(decode_16_bit_color, image, stream))
    image.decodermaxblock = READ_BLOCK_SIZE
    return image


def convert_array(array: NDArray[Any]) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    is_color = array.ndim == 3 and array.shape[2] in (3, 4) and array.dtype == np.uint8
    if not is_color and not (array.ndim == 2 and array.dtype in (np.uint8, np.uint16)):
        raise ImageError(
            f"image: expected a uint8 array of shape (height, width, 3), got {array.dtype} of shape {array.shape}"
        )
    return Image.fromarray(array)


def read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation that remains to be applied to `image`."""
    if image.format != "TIFF":  # Pillow's TIFF reader applies it
        with suppress(Exception):  # viewers ignore corrupt EXIF data too
            # The PNG plugin's override decodes the whole image, to look for EXIF data after the pixels.
            return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    return 1


def scale_size(size: Size, scale: float) -> Size:
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


class ImageReader(ExitStack):
    """A context manager that reads an image's header at once, and its pixels at the resolution that is asked for."""

    def __init__(self, source: ImageSource) -> None:
        super().__init__()
        self.source, self.name = source, describe_source(source)
        self.decoded: DecodedImage | None = None
        try:
            with convert_errors(self.name):
                image = self.open_image()
                self.orientation = image.orientation if isinstance(image, Raster) else read_orientation(image)
            self.opened_image: Image.Image | Raster | None = image
            self.size = self.orient_size(image.size)
            if math.prod(self.size) > MAX_PIXELS:
                raise ImageTooLargeError(
                    f"{self.name}: {self.size[0]} x {self.size[1]} exceeds the limit of {MAX_PIXELS:,} pixels"
                )
            if 0 in self.size:
                raise ImageError(f"{self.name}: the image has no pixels")
        except BaseException:
            self.close()
            raise

    def open_image(self) -> Image.Image | Raster:
        source = self.source
        if isinstance(source, Image.Image):
            return source
        if isinstance(source, np.ndarray):
            return convert_array(source)
        if isinstance(source, bytes | bytearray | memoryview):
            return open_stream(io.BytesIO(source), self.name)
        if isinstance(source, str | os.PathLike):
            return open_stream(self.enter_context(open(source, "rb")), self.name)  # noqa: PTH123
        raise ImageError(f"image: expected a path, bytes, a PIL image or an array, got {type(source).__name__}")

    def orient_size(self, size: Size) -> Size:
        return (size[1], size[0]) if self.orientation in AXIS_SWAPPING_ORIENTATIONS else size

    def decode(self, scale: float) -> DecodedImage:
        """Return the pixels at no less than `scale` of the full size. JPEG decodes faster at 1/2, 1/4 and 1/8."""
        size = scale_size(self.size, min(scale, 1))
        if self.decoded is not None and self.decoded.pixels.width >= size[0] and self.decoded.pixels.height >= size[1]:
            return self.decoded
        self.decoded = None
        with convert_errors(self.name):
            # No reference outlives a step, so at most two copies of a large image exist at a time.
            image, self.opened_image = self.opened_image or self.open_image(), None
            if isinstance(image, Raster):
                image = image.decode()
            elif image is not self.source and image.format in ("JPEG", "MPO"):
                image.draft(None, self.orient_size(size))
            image.load()
            image, mask = convert_to_rgb(image)
            if (method := TRANSPOSE_BY_ORIENTATION.get(self.orientation)) is not None:
                image, mask = image.transpose(method), mask and mask.transpose(method)
                image.info.clear()  # its orientation tag no longer applies
        self.decoded = DecodedImage(image, mask)
        return self.decoded


def resize_region(image: Image.Image, size: Size, box: Box) -> Image.Image:
    """Return `box` of `image` resized to `size`, without resizing the rest."""
    if size == image.size:
        return image if box == (0, 0, *size) else image.crop(box)
    left, top, right, bottom = box
    (width, height), (full_width, full_height) = image.size, size
    source_box = (
        left * width / full_width,
        top * height / full_height,
        right * width / full_width,
        bottom * height / full_height,
    )
    return image.resize((right - left, bottom - top), Image.Resampling.BILINEAR, source_box)


def read_image_size(source: ImageSource) -> Size:
    """Return the upright width and height from the header alone."""
    with ImageReader(source) as reader:
        return reader.size


def load_image(source: ImageSource, max_side: int | None = None) -> Image.Image:
    """Return the upright RGB image, shrunk to a longer side of `max_side`. Transparent pixels are grey."""
    with ImageReader(source) as reader:
        scale = 1 if max_side is None else min(1, max_side / max(reader.size))
        size = scale_size(reader.size, scale)
        image = resize_region(reader.decode(scale).pixels, size, (0, 0, *size))
    # A WebP file object fails on any later use once its `info` is cleared, as an overlay does.
    return image.copy() if image is source or image.format == "WEBP" else image
