"""Selects the scale at which an image is counted."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from crowdtally.images.decoding import Size
from crowdtally.inference.crowd_search import (
    MAX_ENLARGED_PIXELS,
    compute_head_size,
    predict_unresolved_crowd,
    sample_small_heads,
)
from crowdtally.inference.grids import resample_counts
from crowdtally.inference.tiling import Prediction, TilePredictor
from crowdtally.models.card import AutoScale, InputPolicy

MAX_MIN_SIDE_SCALE = 4.0  # `min_side` enlarges by at most this factor,
MAX_MIN_SIDE_LENGTH = 2048  # and to at most this longer side
MAX_PASS_COUNT = 4
MAX_AVERAGED_PIXELS = 32_000_000  # scales are not averaged if the largest pass would exceed this
MIN_SHRUNK_SIDE = 224  # large heads shrink an image down to this shorter side
MIN_SCALE_CHANGE = 1.15  # a smaller ratio of scales does not justify another pass
MIN_ENLARGED_COUNT = 10.0  # fewer small heads are mostly textures, which enlargement multiplies
MIN_COUNT = 0.5  # head sizes are undefined in an image with a lower count
MAX_CLOSE_UP_COUNT = 30.0
MAX_CLOSE_UP_SMALL_SHARE = 0.15  # of the count, in heads that the close-up pass would shrink under the target size


class ScaleSelection(NamedTuple):
    prediction: Prediction
    unconfirmed_crowd: Prediction | None = None  # a crowd that only an enlarged pass shows, which may be a texture


def select_initial_scale(size: Size, policy: InputPolicy) -> float:
    """Return the scale of the first pass, which depends on the image's size alone."""
    min_side_scale = min(policy.min_side / min(size), MAX_MIN_SIDE_SCALE, MAX_MIN_SIDE_LENGTH / max(size))
    if policy.auto_scale is not None:
        probe_scale = math.sqrt(policy.auto_scale.probe_pixels / (size[0] * size[1]))
        return max(min_side_scale, probe_scale if probe_scale * MIN_SCALE_CHANGE < 1 else 1.0)
    return min(max(min_side_scale, 1.0), (policy.max_side or math.inf) / max(size))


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


def predict_close_up(predictor: TilePredictor, probe: Prediction, settings: AutoScale) -> Prediction:
    """Return a pass at a shorter side of `min_side` if `probe` has few heads and no small ones, else `probe`.

    The network misses heads far above its size range, so the probe of a large photo cannot report their size.
    """
    scale = max(predictor.card.input.min_side, MIN_SHRUNK_SIDE) / min(predictor.reader.size)
    count = float(probe.density.sum())
    if probe.head_sizes is None or count > MAX_CLOSE_UP_COUNT or scale * MIN_SCALE_CHANGE > probe.scale:
        return probe
    small_count = probe.density[probe.head_sizes * (scale / probe.scale) < settings.target_head_size].sum()
    if small_count >= max(MIN_COUNT, MAX_CLOSE_UP_SMALL_SHARE * count):
        return probe
    close_up = predictor.predict_image(scale)
    # Small heads that the probe did not find at a higher resolution are false positives.
    return probe if propose_scale(close_up, settings, is_probe=False) > scale else close_up


def average_scales(predictor: TilePredictor, selected: Prediction, factors: tuple[float, ...]) -> Prediction:
    """Average the density of `selected` and of `factors` of its scale. The largest pass gives the peaks."""
    if not factors or math.prod(selected.size) * max(factors) ** 2 > MAX_AVERAGED_PIXELS:
        return selected
    predictions = [selected, *(predictor.predict_image(selected.scale * factor) for factor in factors)]
    largest = max(predictions, key=lambda prediction: prediction.scale)
    grid = predictor.get_density_grid(largest)
    densities = [resample_counts(item.density, predictor.get_density_grid(item), grid) for item in predictions]
    return replace(largest, density=np.mean(densities, axis=0).astype(np.float32, order="C"))


def refine_scale(predictor: TilePredictor, prediction: Prediction, scale: float, settings: AutoScale) -> Prediction:
    """Count at `scale`, then at further scales until the head size is in `settings.head_size_range`."""
    width, height = predictor.reader.size
    initial_scale = select_initial_scale((width, height), predictor.card.input)
    min_scale = min(initial_scale, MIN_SHRUNK_SIDE / min(width, height))
    max_scale = max(initial_scale, min(settings.max_scale, max(1.0, math.sqrt(MAX_ENLARGED_PIXELS / (width * height)))))
    for _ in range(MAX_PASS_COUNT - 1):
        scale = min(max(scale, min_scale), max_scale)
        if 1 / MIN_SCALE_CHANGE < scale / prediction.scale < MIN_SCALE_CHANGE:
            break
        prediction = predictor.predict_image(scale)
        scale = propose_scale(prediction, settings, is_probe=False)
    return average_scales(predictor, prediction, settings.averaged_factors)


def predict_at_selected_scale(predictor: TilePredictor, initial_scale: float) -> ScaleSelection:
    """Count at `initial_scale`, then at other scales until the heads have a size that the network counts well."""
    probe, settings = predictor.predict_image(initial_scale), predictor.card.input.auto_scale
    if settings is None or probe.head_sizes is None:
        return ScaleSelection(probe)
    if (scale := sample_small_heads(predictor, probe, settings)) is not None:
        return ScaleSelection(refine_scale(predictor, probe, scale, settings))
    crowd = predict_unresolved_crowd(predictor, probe, settings)
    if crowd is not None and probe.density.sum() >= MIN_ENLARGED_COUNT:
        return ScaleSelection(crowd)
    prediction = predict_close_up(predictor, probe, settings)
    scale = propose_scale(prediction, settings, is_probe=True)
    return ScaleSelection(refine_scale(predictor, prediction, scale, settings), crowd)
