"""TIFF, and 16-bit colour. Pillow refuses many bands and float colour, and keeps only the high byte of colour."""

import logging
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from crowdtally.errors import ImageTooLargeError
from crowdtally.images.bit_depth import get_white_level, reduce_bit_depth
from crowdtally.images.pixel_modes import MIN_VISIBLE_ALPHA

if TYPE_CHECKING:
    from tifffile import TiffPage

MAX_SAMPLE_BYTES = 2_400_000_000  # 16-bit RGB at the pixel limit
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
JPEG2000_SIZE_MARKER = b"\xff\x4f\xff\x51"

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # its warnings do not name the file


class Raster(NamedTuple):
    """An image whose header has been read. Its size is that of the stored pixels."""

    size: tuple[int, int]
    orientation: int
    decode: Callable[[], Image.Image]


def convert_bands(
    samples: NDArray[Any], alpha_index: int | None, no_data_value: float | None = None, *, is_inverted: bool = False
) -> Image.Image:
    """Return the first three bands as colour, or the first as grey if there are fewer before the alpha band."""
    has_color = (samples.shape[2] if alpha_index is None else alpha_index) >= 3
    bands = samples[:, :, : 3 if has_color else 1]
    is_visible = np.ones(samples.shape[:2], bool)
    if alpha_index is not None:
        alpha = samples[:, :, alpha_index]
        is_visible = alpha >= MIN_VISIBLE_ALPHA / 255 * get_white_level(float(np.nanmax(alpha)))
    if no_data_value is not None:
        with np.errstate(over="ignore"):  # the value may be outside the range of float32
            is_visible &= (bands != no_data_value).any(axis=2)
    return reduce_bit_depth(bands, is_visible, is_inverted=is_inverted)


def is_16_bit_color(image: ImageFile, header: bytes) -> bool:
    if image.format == "PNG":  # IHDR's bit depth and colour type
        return header[24:26] in (b"\x10\x02", b"\x10\x04", b"\x10\x06")
    if image.format == "JPEG2000" and (index := header.find(JPEG2000_SIZE_MARKER)) >= 0:
        return image.mode in ("RGB", "RGBA") and header[index + 42 : index + 43] == b"\x0f"  # Ssiz: the depth minus 1
    return header.startswith(b"P6") and image.tile[0].args == ("RGB", 2**16 - 1)


def decode_16_bit_color(image: ImageFile, stream: BinaryIO) -> Image.Image:
    from imagecodecs import jpeg2k_decode, png_decode

    stream.seek(0)
    content = stream.read()
    samples: NDArray[Any]
    if image.format == "PPM":
        shape = (image.height, image.width, 3)
        samples = np.frombuffer(content, ">u2", math.prod(shape), image.tile[0].offset).reshape(shape)
    else:
        samples = png_decode(content) if image.format == "PNG" else jpeg2k_decode(content)
    return convert_bands(samples, {2: 1, 4: 3}.get(samples.shape[2]))


def decode_tiff(page: "TiffPage") -> Image.Image:
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > page.parent.filehandle.size:
        raise OSError("the file is truncated")
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # separate bands, height, width, interleaved bands
    samples = np.moveaxis(planes[..., 0], 0, 2) if len(planes) > 1 else planes[0]
    extra_samples = enumerate(page.extrasamples, samples.shape[2] - len(page.extrasamples))
    no_data_text = page.tags.valueof("GDAL_NODATA")
    return convert_bands(
        samples,
        next((index for index, kind in extra_samples if kind != EXTRASAMPLE.UNSPECIFIED), None),
        float(no_data_text) if no_data_text else None,
        is_inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
    )


def open_tiff(stream: BinaryIO, name: str) -> Raster | None:
    """Return the first page at full resolution, or None for a colour model or a compression that is Pillow's."""
    from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile

    pages = TiffFile(stream, name="image.tif").pages
    if not pages:
        raise UnidentifiedImageError
    page = next((item.aspage() for item in pages if not item.aspage().is_reduced), pages.first)
    is_supported = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
    if not is_supported or page.bitspersample in (1, 2, 4) or page.compression == COMPRESSION.OJPEG:
        return None
    if page.nbytes > MAX_SAMPLE_BYTES:
        raise ImageTooLargeError(f"{name}: its bands exceed the limit of {MAX_SAMPLE_BYTES:,} bytes when decoded")
    orientation = int(page.tags.valueof("Orientation", 1))
    return Raster((page.imagewidth, page.imagelength), orientation, partial(decode_tiff, page))
