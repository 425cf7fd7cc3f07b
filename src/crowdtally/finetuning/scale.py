"""Selects one scale for images of one size, at which the model both trains and counts."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from crowdtally.datasets.sample import Sample
from crowdtally.evaluation.localization import count_matches, score_localization
from crowdtally.images.decoding import Size
from crowdtally.inference.counter import CrowdCounter
from crowdtally.inference.result import CountResult
from crowdtally.inference.scale import select_initial_scale
from crowdtally.models.card import InputPolicy

CANDIDATE_FACTORS = (1.0, 1.25, 1.5, 2.0)  # of the scale that the base model selects
F1_PER_PIXEL_DOUBLING = 0.015  # the F1 penalty for each doubling of the pixel count
MAX_ENLARGED_PIXELS = 2_500_000
MAX_SCALE_RATIO = 1.5  # between the base model's scales for the frames of a fixed camera

# Lengths in pixels of the network's input.
MATCH_RADIUS_RANGE, MATCH_RADIUS_PER_SPACING = (8.0, 16.0), 0.25
BOX_SIZE_RANGE = (14.0, 40.0)
MIN_SPACING, SPACING_QUANTILE = 10.0, 0.25
MAX_LABEL_SCALE = 2.5


def build_fixed_policy(policy: InputPolicy, size: Size, scale: float) -> InputPolicy:
    """Return the policy that counts images of `size` at `scale`, and other resolutions at the same input size."""
    sides = {"min_side": round(scale * min(size)), "max_side": max(1, round(scale * max(size)))}
    return policy.model_copy(update=sides | {"auto_scale": None})


def compute_spacing(samples: Sequence[Sample], quantile: float) -> float:
    """Return a quantile of the distances to the nearest other label: infinity if no image has two distinct labels."""
    point_sets = [np.unique(sample.points[np.isfinite(sample.points).all(1)], axis=0) for sample in samples]
    distances = [KDTree(points).query(points, k=2)[0][:, 1] for points in point_sets if len(points) > 1]
    return float(np.quantile(np.concatenate(distances), quantile)) if distances else math.inf


def compute_f1(samples: Sequence[Sample], results: Sequence[CountResult], base_scale: float) -> float:
    """Return the localisation F1, at a radius that depends on the labels and on `base_scale` alone."""
    radius = np.clip(MATCH_RADIUS_PER_SPACING * compute_spacing(samples, 0.5) * base_scale, *MATCH_RADIUS_RANGE)
    match_count = sum(
        count_matches(result.points, sample.points, radius / base_scale)
        for sample, result in zip(samples, results, strict=True)
    )
    predicted_count = sum(len(result.points) for result in results)
    return score_localization(match_count, predicted_count, sum(len(sample.points) for sample in samples)).f1


def get_median_scale(results: Sequence[CountResult]) -> float:
    return float(np.median([result.scale for result in results]))


def has_stable_scale(results: Sequence[CountResult]) -> bool:
    """Photos of one size, but from varying distances, still need a scale each."""
    low, high = np.quantile([result.scale for result in results], [0.1, 0.9])
    return bool(high <= MAX_SCALE_RATIO * low)


def select_scale_by_f1(counter: CrowdCounter, samples: Sequence[Sample], size: Size, base_scale: float) -> float:
    """Return the scale near `base_scale` at which `counter` locates the labels best, allowing for the counting time."""
    scores, original_scale = {}, counter.scale
    for factor in CANDIDATE_FACTORS:
        policy = build_fixed_policy(counter.card.input, size, factor * base_scale)
        counter.scale = scale = select_initial_scale(size, policy)
        if factor <= 1 or scale**2 * math.prod(size) <= MAX_ENLARGED_PIXELS:
            results = list(counter.count_images(sample.image_path for sample in samples))
            scores[scale] = compute_f1(samples, results, base_scale) - F1_PER_PIXEL_DOUBLING * math.log2(scale**2)
    counter.scale = original_scale
    return max(scores, key=scores.__getitem__)


def select_scale_by_labels(policy: InputPolicy, samples: Sequence[Sample], size: Size) -> float:
    """Return the scale for a subject that the base model does not detect: from box sizes, and from the spacing."""
    scale = select_initial_scale(size, policy.model_copy(update={"auto_scale": None}))
    box_sizes = np.concatenate([[], *(sample.head_sizes for sample in samples if sample.head_sizes is not None)])
    if (box_sizes > 0).any():
        box_size = float(np.median(box_sizes[box_sizes > 0]))
        scale = float(np.clip(scale * box_size, *BOX_SIZE_RANGE)) / box_size
    scale = max(scale, MIN_SPACING / compute_spacing(samples, SPACING_QUANTILE))
    return min(scale, MAX_LABEL_SCALE)
