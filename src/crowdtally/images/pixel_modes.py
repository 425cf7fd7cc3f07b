"""Any Pillow mode to 8-bit RGB and a visibility mask."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from crowdtally.images.bit_depth import STRIP_PIXELS, reduce_bit_depth

PADDING_COLOR = (124, 116, 104)  # zero after a network's normalisation

MIN_VISIBLE_ALPHA = 16  # lossy encoders leave a few levels of noise in transparent regions


def iterate_strips(image: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    """Yield the top row index and the pixels of horizontal strips, which bound the memory of a conversion."""
    row_count = max(1, STRIP_PIXELS // image.width)
    for top in range(0, image.height, row_count):
        yield top, image.crop((0, top, image.width, min(top + row_count, image.height)))


def convert_to_rgb(image: Image.Image) -> tuple[Image.Image, Image.Image | None]:
    """Return `image` as RGB, with transparent pixels in the padding colour, and its mask: None if all are visible."""
    if image.mode == "F" or image.mode.startswith("I"):
        image = reduce_bit_depth(np.asarray(image)[:, :, None])  # Pillow's own conversion clips at 255
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB"), None
    pixels, mask = Image.new("RGB", image.size, PADDING_COLOR), Image.new("L", image.size)
    for top, strip in iterate_strips(image):
        rgba = strip.convert("RGBA")
        strip_mask = rgba.getchannel("A").point([0] * MIN_VISIBLE_ALPHA + [255] * (256 - MIN_VISIBLE_ALPHA))
        pixels.paste(rgba, (0, top), strip_mask)
        mask.paste(strip_mask, (0, top))
    return pixels, None if mask.getextrema()[0] == 255 else mask
