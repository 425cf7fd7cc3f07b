"""Obscure heads for publication."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from crowdtally.arrays import FloatArray
from crowdtally.images.decoding import Size
from crowdtally.inference.result import CountResult

NEIGHBOR_RANK = 4  # a near head can hold several points, so the nearest neighbours may be on the same head
HEAD_SIZE_PER_DISTANCE = 0.6
MAX_HEAD_SHARE = 0.6  # of the shorter side: the assumed size of a head without neighbours
MIN_PARTIAL_COUNT = 0.08  # a density peak of this many people is obscured even if it has no point
PEAK_WINDOW_CELLS = 5
RADIUS_PER_HEAD_SIZE = 0.9  # leaves a margin for errors of position and size
SAMPLES_PER_HEAD = 2  # at most this many independent colour samples remain across a head
MASK_PIXELS_PER_SAMPLE = 16


def estimate_head_sizes(result: CountResult, points: NDArray[np.floating]) -> FloatArray:
    """Return the head size at each of `points` in original pixels: the model's, or one from neighbour distances."""
    if result.head_size_map is not None:
        sizes = result.head_size_map[result.locate_cells(points)].astype(np.float64)
        return np.minimum(sizes, max(result.width, result.height))
    from scipy.spatial import KDTree

    distances: FloatArray = KDTree(result.points).query(points, k=[NEIGHBOR_RANK + 1])[0][:, 0]
    return np.minimum(distances * HEAD_SIZE_PER_DISTANCE, MAX_HEAD_SHARE * min(result.width, result.height))


def find_density_peaks(result: CountResult) -> FloatArray:
    """Return the local maxima of the density map. They include heads that rounding the count left without a point."""
    from scipy import ndimage

    density = result.density_map
    window_counts = ndimage.uniform_filter(density, PEAK_WINDOW_CELLS, mode="constant") * PEAK_WINDOW_CELLS**2
    is_peak = (density == ndimage.maximum_filter(density, 3)) & (density > 0) & (window_counts >= MIN_PARTIAL_COUNT)
    return (np.argwhere(is_peak)[:, ::-1] + 0.5) * result.cell_size


def blur_discs(image: Image.Image, centers: FloatArray, radii: FloatArray, sample_size: int) -> None:
    """Replace the discs, in place, by an interpolation of the image's means over squares of `sample_size`."""
    extents = (radii + 1.5 * sample_size)[:, None]
    left, top = np.maximum((centers - extents).min(axis=0), 0).astype(int).tolist()
    right, bottom = np.minimum((centers + extents).max(axis=0) + 1, image.size).astype(int).tolist()
    size = (right - left, bottom - top)
    samples = image.reduce(sample_size, (left, top, right, bottom))

    step = max(1, sample_size // MASK_PIXELS_PER_SAMPLE)
    mask = Image.new("L", (math.ceil(size[0] / step), math.ceil(size[1] / step)))
    draw = ImageDraw.Draw(mask)
    for center, radius in zip(((centers - (left, top)) / step).tolist(), (radii / step).tolist(), strict=True):
        draw.circle(center, radius + 2, fill=255)  # the feathered edge lies outside the radius
    mask = mask.filter(ImageFilter.BoxBlur(1))

    def enlarge_layer(layer: Image.Image, factor: int) -> Image.Image:
        return layer.resize(size, Image.Resampling.BILINEAR, (0, 0, size[0] / factor, size[1] / factor))

    image.paste(enlarge_layer(samples, sample_size), (left, top), enlarge_layer(mask, step))


def locate_counted_heads(result: CountResult, size: Size) -> FloatArray:
    """Return x, y and size of the heads of `result`, in pixels of its frame resized to `size`."""
    points = np.concatenate([result.points, find_density_peaks(result)])
    scale = np.divide(size, (result.width, result.height))
    return np.column_stack([points * scale, estimate_head_sizes(result, points) * scale.max()])


def locate_heads(image: Image.Image, result: CountResult) -> FloatArray:
    """Return x, y and size of the heads to blur: those of a search of `image`, and those of `result`."""
    from crowdtally.inference.head_search import search_heads

    return np.concatenate([search_heads(image)[:, :3], locate_counted_heads(result, image.size)])


def blur_head_discs(image: Image.Image, heads: FloatArray) -> None:
    """Blur `heads` (x, y, size) in place, each with a strength that is proportional to its size."""
    sizes = np.maximum(heads[:, 2], 2 * SAMPLES_PER_HEAD)
    centers = heads[:, :2].clip(0, np.subtract(image.size, 1))
    levels = np.ceil(np.log2(sizes / SAMPLES_PER_HEAD)).astype(int)
    for level in np.unique(levels).tolist():
        is_selected = levels == level
        blur_discs(image, centers[is_selected], sizes[is_selected] * RADIUS_PER_HEAD_SIZE, 2**level)


def obscure_heads(image: Image.Image, result: CountResult) -> None:
    """Blur every head of `image` in place. `image` is RGB, and shows the frame of `result` at any resolution."""
    blur_head_discs(image, locate_heads(image, result))
