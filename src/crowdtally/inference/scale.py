"""Selects the scale at which an image is counted."""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from crowdtally.arrays import Float32Array
from crowdtally.images.decoding import Size, scale_size
from crowdtally.inference.grids import resample_counts
from crowdtally.inference.tiling import Prediction, TilePredictor
from crowdtally.models.card import AutoScale, InputPolicy

MAX_MIN_SIDE_SCALE = 4.0  # `min_side` enlarges by at most this factor,
MAX_MIN_SIDE_LENGTH = 2048  # and to at most this longer side
MAX_PASS_COUNT = 4
MAX_ENLARGED_PIXELS = 16_000_000  # automatic enlargement stops here; the native size is always allowed
MAX_AVERAGED_PIXELS = 32_000_000  # scales are not averaged if the largest pass would exceed this
MIN_SHRUNK_SIDE = 224  # large heads shrink an image down to this shorter side
MIN_SCALE_CHANGE = 1.15  # a smaller change is not worth a pass
MIN_ENLARGED_COUNT = 10.0  # fewer small heads are mostly textures, which enlargement multiplies
MIN_COUNT = 0.5  # head sizes mean nothing in an image with less density

# A probe that shrank the image and found few people may have erased a crowd, so a grid of windows is sampled.
MAX_SAMPLED_PROBE_SCALE = 0.5
MAX_SAMPLED_PROBE_COUNT = 100.0
SAMPLE_ZOOM = 4.0  # relative to the probe
SAMPLE_GRID_SIZE = 3
SAMPLE_WINDOW_SIZE = 256
MIN_SAMPLE_COUNT = 10.0
MIN_SAMPLE_GAIN = 3.0  # the sample's extrapolated count over the probe's count


def select_initial_scale(size: Size, policy: InputPolicy) -> float:
    """Return the scale of the first pass, which depends on the image's size alone."""
    min_side_scale = min(policy.min_side / min(size), MAX_MIN_SIDE_SCALE, MAX_MIN_SIDE_LENGTH / max(size))
    if policy.auto_scale is not None:
        probe_scale = math.sqrt(policy.auto_scale.probe_pixels / (size[0] * size[1]))
        return max(min_side_scale, probe_scale if probe_scale * MIN_SCALE_CHANGE < 1 else 1.0)
    return min(max(min_side_scale, 1.0), (policy.max_side or math.inf) / max(size))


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
    if probe.scale > MAX_SAMPLED_PROBE_SCALE or probe_count > MAX_SAMPLED_PROBE_COUNT:
        return None
    scale = min(1.0, SAMPLE_ZOOM * probe.scale)
    width, height = scale_size(predictor.reader.size, scale)
    side = min(SAMPLE_WINDOW_SIZE, width, height)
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


def propose_scale(prediction: Prediction, settings: AutoScale, *, is_probe: bool) -> float:
    """Return the scale that brings the heads to the target size, or the current scale if they are near enough."""
    if prediction.head_sizes is None or prediction.density.sum() < MIN_COUNT:
        return prediction.scale
    head_size = compute_head_size(prediction.density, prediction.head_sizes, settings.quantile)
    low, high = settings.head_size_range
    if prediction.density.sum() < MIN_ENLARGED_COUNT:
        low = 0
    elif not is_probe:  # the smallest heads vanish from a shrunk image, so an estimate near the limit is too high
        low = math.sqrt(low * settings.target_head_size)
    return prediction.scale * (1 if low <= head_size <= high else settings.target_head_size / head_size)


def average_scales(predictor: TilePredictor, selected: Prediction, factors: tuple[float, ...]) -> Prediction:
    """Average the density of `selected` and of `factors` of its scale. The largest pass gives the peaks."""
    if not factors or math.prod(selected.size) * max(factors) ** 2 > MAX_AVERAGED_PIXELS:
        return selected
    predictions = [selected, *(predictor.predict_image(selected.scale * factor) for factor in factors)]
    largest = max(predictions, key=lambda prediction: prediction.scale)
    grid = predictor.get_density_grid(largest)
    densities = [resample_counts(item.density, predictor.get_density_grid(item), grid) for item in predictions]
    return replace(largest, density=np.mean(densities, axis=0).astype(np.float32, order="C"))


def predict_at_selected_scale(predictor: TilePredictor, initial_scale: float) -> Prediction:
    """Count at `initial_scale`, then at other scales until the heads have a size that the network counts well."""
    prediction, settings = predictor.predict_image(initial_scale), predictor.card.input.auto_scale
    if settings is None or prediction.head_sizes is None:
        return prediction
    width, height = predictor.reader.size
    min_scale = min(initial_scale, MIN_SHRUNK_SIDE / min(width, height))
    max_scale = max(initial_scale, min(settings.max_scale, max(1.0, math.sqrt(MAX_ENLARGED_PIXELS / (width * height)))))
    scale = sample_small_heads(predictor, prediction, settings) or propose_scale(prediction, settings, is_probe=True)
    for _ in range(MAX_PASS_COUNT - 1):
        scale = min(max(scale, min_scale), max_scale)
        if 1 / MIN_SCALE_CHANGE < scale / prediction.scale < MIN_SCALE_CHANGE:
            break
        prediction = predictor.predict_image(scale)
        scale = propose_scale(prediction, settings, is_probe=False)
    return average_scales(predictor, prediction, settings.averaged_factors)
