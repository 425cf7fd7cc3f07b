"""Conditions under which a count should not be trusted."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crowdtally.images.decoding import DecodedImage
from crowdtally.inference.result import CountResult

BLANK_WARNING = (
    "The frame is blank: the camera may be off or covered. A count of zero does not mean that the scene is empty."
)
SMALL_HEADS_WARNING = (
    "Many heads are too small to count reliably, so the count may be far off. Use a closer or higher-resolution image."
)
UNRESOLVED_CROWD_WARNING = (
    "Part of the image is either a crowd too fine to count or a texture. The count leaves it out, and the interval "
    "includes it. If it is a crowd, use a higher-resolution image, or count at a scale of 3."
)

THUMBNAIL_SIZE = 16
MAX_BLANK_PIXEL_RANGE = 96  # sensor noise stays under this
BLOCK_GRID_SIZE = 96  # blocks along the shorter side; averaging them removes sensor noise and keeps a dark scene
MIN_BLOCK_SIZE = 4
MAX_BLANK_BLOCK_RANGE = 4
CAPTION_MARGIN = 0.12  # cameras print the time in this share of the rows, at the top or the bottom
MAX_CAPTION_SHARE = 0.05
MAX_CAPTIONED_LEVEL = 32

MIN_NOISE_SIDE, NOISE_ROW_COUNT = 64, 16
MAX_NOISE_CORRELATION = 0.1

MIN_HEAD_SIZE = 4.0  # in pixels
MIN_SMALL_HEAD_SHARE = 0.25
MIN_SMALL_HEAD_COUNT = 5.0


def is_blank_frame(image: DecodedImage) -> bool:
    return is_uniform(image) or is_white_noise(image.pixels)


def is_uniform(image: DecodedImage) -> bool:
    """Return whether the visible pixels are one colour, but for sensor noise and a caption on a black frame."""
    pixels, mask = image
    if mask is None:  # a few pixels settle almost every photo
        box = (0, pixels.height * CAPTION_MARGIN, pixels.width, pixels.height * (1 - CAPTION_MARGIN))
        extrema: Any = pixels.resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.NEAREST, box).getextrema()
        if any(high - low > MAX_BLANK_PIXEL_RANGE for low, high in extrema):
            return False
    block_size = max(MIN_BLOCK_SIZE, min(pixels.size) // BLOCK_GRID_SIZE)
    blocks = np.asarray(pixels.reduce(block_size)).transpose(2, 0, 1).astype(np.int16, order="C")
    if mask is not None:
        coverage = np.asarray(mask.reduce(block_size))
        visible_blocks = blocks[:, coverage == max(coverage.max(), 1)]
        return visible_blocks.size == 0 or bool(np.ptp(visible_blocks, axis=1).max() <= MAX_BLANK_BLOCK_RANGE)
    margin = int(blocks.shape[1] * CAPTION_MARGIN)
    center = blocks[:, margin : blocks.shape[1] - margin]
    if np.ptp(center, axis=(1, 2)).max() > MAX_BLANK_BLOCK_RANGE:
        return False
    caption_share = (np.abs(blocks - center.mean((1, 2), keepdims=True)) > MAX_BLANK_BLOCK_RANGE).any(0).mean()
    return bool(caption_share <= (MAX_CAPTION_SHARE if center.max() <= MAX_CAPTIONED_LEVEL else 0))


def is_white_noise(pixels: Image.Image) -> bool:
    """Return whether neighbouring pixels are uncorrelated, as in a dead camera's static, which resembles a crowd."""
    if min(pixels.size) < MIN_NOISE_SIDE:
        return False
    rows = np.asarray(pixels.resize((pixels.width, NOISE_ROW_COUNT), Image.Resampling.NEAREST).convert("L"), np.float32)
    return bool(np.square(np.diff(rows)).mean() > 2 * (1 - MAX_NOISE_CORRELATION) * rows.var())


def has_small_heads(result: CountResult, region: NDArray[Any] | None = None) -> bool:
    """Return whether many heads span only a few pixels, in the image or as the network saw it.

    `region` has the shape of the density map, and holds each cell's share in the region, from 0 to 1.
    """
    min_head_size = MIN_HEAD_SIZE / min(result.scale, 1)
    if result.head_size_map is not None:
        is_small = result.head_size_map < min_head_size
    else:  # heads are no larger than their spacing, which is at least about twice their size
        is_small = result.density_map > result.cell_size[0] * result.cell_size[1] / (2 * min_head_size) ** 2
    density = result.density_map if region is None else result.density_map * region
    return bool(density[is_small].sum() >= max(MIN_SMALL_HEAD_COUNT, MIN_SMALL_HEAD_SHARE * density.sum()))
