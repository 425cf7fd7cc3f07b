"""Any Pillow mode to 8-bit RGB and a visibility mask."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from crowdtally.runtimes.protocol import PADDING_COLOR

MIN_VISIBLE_ALPHA = 16  # lossy encoders leave a few levels of noise in transparent regions
STRIP_PIXELS = 2**22
WHITE_LEVELS = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)


def iterate_strips(image: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    """Yield the top row index and the pixels of horizontal strips, which bound the memory of a conversion."""
    row_count = max(1, STRIP_PIXELS // image.width)
    for top in range(0, image.height, row_count):
        yield top, image.crop((0, top, image.width, min(top + row_count, image.height)))


def reduce_bit_depth(image: Image.Image) -> Image.Image:
    """Convert 16-bit, 32-bit or floating-point grey to 8 bits. Pillow's own conversion clips at 255.

    Cameras store 10, 12 or 14 bits in 16-bit files, so white is the top of the smallest depth that holds the image.
    """
    maximum = max(float(np.nan_to_num(np.asarray(strip), posinf=0).max()) for _, strip in iterate_strips(image))
    levels = (1, *WHITE_LEVELS) if image.mode == "F" else WHITE_LEVELS
    white_level = next((level for level in levels if maximum <= level), maximum)
    converted = Image.new("L", image.size)
    for top, strip in iterate_strips(image):
        values = np.nan_to_num(np.asarray(strip, np.float32)).clip(0, white_level) * (255 / white_level)
        converted.paste(Image.fromarray(values.round().astype(np.uint8)), (0, top))
    return converted


def convert_to_rgb(image: Image.Image) -> tuple[Image.Image, Image.Image | None]:
    """Return `image` as RGB, with transparent pixels in the padding colour, and its mask: None if all are visible."""
    if image.mode == "F" or image.mode.startswith("I"):
        return reduce_bit_depth(image).convert("RGB"), None
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB"), None
    pixels, mask = Image.new("RGB", image.size, PADDING_COLOR), Image.new("L", image.size)
    for top, strip in iterate_strips(image):
        rgba = strip.convert("RGBA")
        strip_mask = rgba.getchannel("A").point([0] * MIN_VISIBLE_ALPHA + [255] * (256 - MIN_VISIBLE_ALPHA))
        pixels.paste(rgba, (0, top), strip_mask)
        mask.paste(strip_mask, (0, top))
    return pixels, None if mask.getextrema()[0] == 255 else mask
