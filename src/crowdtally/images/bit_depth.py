"""Samples of any type and range to 8 bits: 10 to 16-bit photos, thermal frames and floating-point rasters."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

STRIP_PIXELS = 2**22
WHITE_LEVELS = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)  # cameras store fewer bits than a file has
FILL_VALUES = (0, -9999, -10000, -32767, -32768, 2**16 - 1)  # what rasters hold outside their data, declared or not
MAX_MAGNITUDE = 1e30  # a larger value is a fill value too
BLOCK_SIZE = 3  # the median of a block ignores hot pixels
MAX_BLOCK_COUNT = 2**16
MIN_PHOTO_SPAN = 0.5  # of the white level
MAX_BLANK_SPAN = 6  # in standard deviations of the noise; the medians of noise alone span about 3.5
CELL_COUNT = 8  # along each side
MAX_NOISE_CELL_VARIANCE = 0.1  # the share of the variance that lies between cells
MAX_NOISE_SCORE = 6  # in standard deviations
MAX_MOMENT_ERROR = 0.2  # of the skewness; twice that of the kurtosis
MIN_STRETCHED_SPAN = 32  # in standard deviations of the noise


def sample_blocks(samples: NDArray[Any], is_visible: NDArray[np.bool_]) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Return (block, pixel, band) values on a grid, and each block's cell. Blocks with a fill value are left out."""
    height, width, _ = samples.shape
    step = max(BLOCK_SIZE, math.ceil(math.sqrt(height * width / MAX_BLOCK_COUNT)))
    windows = [
        np.s_[
            row : max(0, height - BLOCK_SIZE + 1 + row) : step, column : max(0, width - BLOCK_SIZE + 1 + column) : step
        ]
        for row in range(BLOCK_SIZE)
        for column in range(BLOCK_SIZE)
    ]
    blocks = np.stack([samples[window] for window in windows], axis=2).astype(np.float64)
    is_valid = np.stack([is_visible[window] for window in windows], axis=2)
    is_valid &= ~np.isin(blocks, FILL_VALUES).all(axis=3) & (np.abs(blocks) < MAX_MAGNITUDE).all(axis=3)
    rows, columns = np.nonzero(is_valid.all(axis=2))
    cell_indices = rows * step * CELL_COUNT // height * CELL_COUNT + columns * step * CELL_COUNT // width
    return blocks[rows, columns], cell_indices


def get_white_level(maximum: float) -> float:
    return next((level for level in WHITE_LEVELS if maximum <= level), maximum)


def is_gaussian_noise(values: NDArray[np.float64], cell_indices: NDArray[np.intp]) -> bool:
    """Return whether `values` are Gaussian and alike in every cell, as noise is after a camera has smoothed it."""
    scores = (values - values.mean()) / (values.std() or 1)
    cell_sums, cell_sizes = np.bincount(cell_indices, scores), np.bincount(cell_indices).clip(1)
    return bool(
        np.sum(cell_sums**2 / cell_sizes) <= MAX_NOISE_CELL_VARIANCE * len(scores)
        and np.abs(scores).max() <= MAX_NOISE_SCORE
        and abs(np.mean(scores**3)) <= MAX_MOMENT_ERROR
        and abs(np.mean(scores**4) - 3) <= 2 * MAX_MOMENT_ERROR
    )


def measure_range(values: NDArray[np.float64], min_span: float) -> tuple[float, float]:
    """Return the range without outliers. It extends towards them up to `min_span`, since they may be the objects."""
    bulk_low, bulk_high = np.percentile(values, (1, 99), method="nearest")
    inliers = values[(values >= 2 * bulk_low - bulk_high) & (values <= 2 * bulk_high - bulk_low)]
    low, high, min_span = inliers.min(), inliers.max(), min_span or np.inf
    return max(values.min(), min(low, high - min_span)), min(values.max(), max(high, low + min_span))


def select_range(samples: NDArray[Any], is_visible: NDArray[np.bool_]) -> tuple[float, float] | None:
    """Return the values that become 0 and 255, or None if the image holds only noise.

    A photo, which fills half of its bit depth, keeps its tones. Any other range is stretched, without its outliers.
    """
    if samples.dtype == np.uint8:
        return 0, 255
    blocks, cell_indices = sample_blocks(samples, is_visible)
    if blocks.size == 0:
        return 0, get_white_level(float(samples.max(initial=0, where=is_visible[..., None])))
    if not (blocks % 257).any() and np.ptp(blocks) and samples.dtype.kind == "u":  # an 8-bit image saved with 16 bits
        return 0, 2**16 - 1
    medians = np.median(blocks, axis=1)
    # Of Gaussian noise, the median difference between two pixels is about one standard deviation.
    noise = max(np.median(np.abs(blocks[:, 1] - blocks[:, 0])), samples.dtype.kind != "f")
    low, high = measure_range(medians, MIN_STRETCHED_SPAN * noise)
    white_level = get_white_level(high)
    if low >= 0 and high - low >= MIN_PHOTO_SPAN * white_level:
        return 0, white_level
    has_contrast = np.ptp(medians, axis=0).max() > MAX_BLANK_SPAN * noise
    if has_contrast and not is_gaussian_noise(medians.mean(axis=1), cell_indices):
        return low, high
    has_zeros = (samples == 0).all(axis=2).mean(where=is_visible) > 0.5  # uniform objects on a black background
    return (min(low, 0), max(high, 0)) if has_zeros else None


def reduce_bit_depth(
    samples: NDArray[Any], is_visible: NDArray[np.bool_] | None = None, *, is_inverted: bool = False
) -> Image.Image:
    """Return an 8-bit image of (height, width, 1 or 3) `samples`. It is transparent at NaN and outside `is_visible`."""
    if is_visible is None:
        is_visible = np.ones(samples.shape[:2], bool)
    if samples.dtype.kind == "f":
        is_visible = is_visible & np.isfinite(samples).all(axis=2)
    levels: NDArray[np.uint8] = np.zeros(samples.shape, np.uint8)
    if value_range := select_range(samples, is_visible):
        black_level, white_level = value_range
        row_count = max(1, STRIP_PIXELS // samples[0].size)
        for top in range(0, len(samples), row_count):
            values = np.nan_to_num(samples[top : top + row_count].astype(np.float64)).clip(black_level, white_level)
            levels[top : top + row_count] = np.rint((values - black_level) * (255 / (white_level - black_level)))
    if is_inverted:
        np.invert(levels, out=levels)
    image = Image.fromarray(levels if levels.shape[2] == 3 else levels[:, :, 0])
    if not is_visible.all():
        image.putalpha(Image.fromarray(is_visible))
    return image
