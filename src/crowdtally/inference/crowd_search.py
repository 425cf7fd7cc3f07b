"""Searches enlarged windows of an image for a crowd whose heads are too small for the first pass, the probe."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product

import numpy as np

from crowdtally.arrays import Float32Array
from crowdtally.images.decoding import scale_size
from crowdtally.inference.peaks import sum_neighborhoods
from crowdtally.inference.tiling import Prediction, TilePredictor
from crowdtally.models.card import AutoScale

MAX_ENLARGED_PIXELS = 16_000_000  # automatic enlargement stops here; the native size is always allowed
MAX_PROBE_COUNT = 100.0  # a probe with a higher count is not searched: its own head sizes select the scale
WINDOW_SIZE = 256
WINDOW_CONTEXT = 32

# A grid of windows, for a probe that downscaled the image.
MAX_SAMPLED_PROBE_SCALE = 0.5
SAMPLE_ZOOM = 4.0  # relative to the probe
SAMPLE_GRID_SIZE = 3
MIN_SAMPLE_COUNT = 10.0
MIN_SAMPLE_GAIN = 3.0  # the sample's extrapolated count over the probe's count

# Windows at the minima of the probe's head size map, which marks an unresolved crowd even where the density is 0.
CANDIDATE_ZOOM = 2.5  # relative to the probe
MAX_CANDIDATE_SCALE = 5.0
MAX_CANDIDATE_COUNT = 8
BLOCK_CELL_COUNT = 4  # per side; head sizes are averaged over 3 x 3 blocks
MIN_WINDOW_COUNT = 75.0  # textures reach this in under 1% of empty photos
MIN_WINDOW_GAIN = 2.0  # a window's count over the probe's count in the same region


def compute_head_size(density: Float32Array, head_sizes: Float32Array, quantile: float) -> float:
    """Return a quantile of the head sizes, weighted by density."""
    is_occupied = density >= 0.1 * density.mean()  # skips most cells, and at most a tenth of the mass
    head_sizes = head_sizes[is_occupied]
    order = np.argsort(head_sizes)
    cumulative_mass = np.cumsum(density[is_occupied][order], dtype=np.float64)
    return float(head_sizes[order[np.searchsorted(cumulative_mass, quantile * cumulative_mass[-1])]])


def sample_small_heads(predictor: TilePredictor, probe: Prediction, settings: AutoScale) -> float | None:
    """Return the scale for a crowd that a sample of windows shows and that `probe` missed, if there is one."""
    probe_count = float(probe.density.sum())
    if probe.scale > MAX_SAMPLED_PROBE_SCALE or probe_count > MAX_PROBE_COUNT:
        return None
    scale = min(1.0, SAMPLE_ZOOM * probe.scale)
    width, height = scale_size(predictor.reader.size, scale)
    side = min(WINDOW_SIZE, width, height)
    samples = []
    for row, column in product(range(SAMPLE_GRID_SIZE), repeat=2):
        # The windows are staggered, so that no two share rows or columns of a mosaic or a grandstand.
        left = round((width - side) * (column + (row + 0.5) / SAMPLE_GRID_SIZE) / SAMPLE_GRID_SIZE)
        top = round((height - side) * (row + (column + 0.5) / SAMPLE_GRID_SIZE) / SAMPLE_GRID_SIZE)
        samples.append(predictor.predict_tile(scale, (left, top, left + side, top + side)))
    density = np.stack([sample.density for sample in samples])
    head_sizes = np.stack([sample.head_sizes for sample in samples if sample.head_sizes is not None])
    sample_count, sampled_share = float(density.sum()), len(samples) * side**2 / (width * height)
    if sample_count < max(MIN_SAMPLE_COUNT, MIN_SAMPLE_GAIN * probe_count * sampled_share):
        return None
    return scale * settings.target_head_size / compute_head_size(density, head_sizes, settings.quantile)


def find_candidate_centers(
    head_sizes: Float32Array, stride: int, max_head_size: float
) -> Iterator[tuple[float, float]]:
    """Yield the x and y of disjoint regions whose mean head size is under `max_head_size`, smallest first."""
    block_sums = head_sizes**-2
    for axis, length in enumerate(head_sizes.shape):
        block_sums = np.add.reduceat(block_sums, np.arange(0, length, BLOCK_CELL_COUNT), axis)
    inverse_areas = sum_neighborhoods(block_sums) / (3 * BLOCK_CELL_COUNT) ** 2
    while inverse_areas.max() > max_head_size**-2:
        row, column = divmod(int(inverse_areas.argmax()), inverse_areas.shape[1])
        yield (column + 0.5) * BLOCK_CELL_COUNT * stride, (row + 0.5) * BLOCK_CELL_COUNT * stride
        inverse_areas[max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3] = 0


def create_window_predictor(predictor: TilePredictor) -> TilePredictor:
    """Return a predictor with small tiles and no density gate.

    A network that pools over its input suppresses a small crowd in a large tile, and the gate removes density
    without clear peaks, as that of unresolved heads is.
    """
    settings = {"tile_size": WINDOW_SIZE + 2 * WINDOW_CONTEXT, "tile_context": WINDOW_CONTEXT, "density_gate": None}
    policy = predictor.card.input.model_copy(update=settings)
    return replace(predictor, card=predictor.card.model_copy(update={"input": policy}))


def predict_unresolved_crowd(predictor: TilePredictor, probe: Prediction, settings: AutoScale) -> Prediction | None:
    """Return an enlarged pass if a window at small predicted head sizes shows a crowd that `probe` missed."""
    scale, stride = CANDIDATE_ZOOM * probe.scale, predictor.card.layout.density_stride
    size = scale_size(predictor.reader.size, scale)
    if probe.head_sizes is None or probe.density.sum() > MAX_PROBE_COUNT or scale > MAX_CANDIDATE_SCALE:
        return None
    if math.prod(size) > MAX_ENLARGED_PIXELS:
        return None
    predictor, side = create_window_predictor(predictor), min(WINDOW_SIZE, *size)
    max_head_size = math.sqrt(settings.head_size_range[0] * settings.target_head_size)
    for center in islice(find_candidate_centers(probe.head_sizes, stride, max_head_size), MAX_CANDIDATE_COUNT):
        origin = (np.multiply(center, CANDIDATE_ZOOM) - side / 2).clip(0, np.subtract(size, side))
        left, top = origin.astype(int).tolist()
        box = left, top, left + side, top + side
        first_column, first_row, last_column, last_row = (int(edge / CANDIDATE_ZOOM / stride) for edge in box)
        probe_count = probe.density[first_row : last_row + 1, first_column : last_column + 1].sum()
        if predictor.predict_tile(scale, box).density.sum() >= max(MIN_WINDOW_COUNT, MIN_WINDOW_GAIN * probe_count):
            return predictor.predict_image(scale)
    return None
