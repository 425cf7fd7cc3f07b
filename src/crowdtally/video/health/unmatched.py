"""Evidence for a view whose strong edges are nearly all moving people, so that too few blocks match."""

import numpy as np

from crowdtally.video.health.appearance import BLOCK_SIDE, FloatMap, Mask, average_blocks
from crowdtally.video.health.comparison import MIN_EDGE_GRADIENT, Comparison, compute_median

FLOOR_GRADIENT_RANGE = (2.0, 12.0)  # grey levels: joints and markings, above noise and below a missed person's outline
MIN_FLOOR_PIXEL_COUNT = 12  # in a block
INTACT_FLOOR_RATIO = 0.8  # noise alone lowers the capped ratio of an unchanged floor to this
MIN_SATURATED_BRIGHTNESS = 235
MIN_KEPT_COUNT_RATIO = 0.6
MIN_BRIGHTENED_COUNT_RATIO = 0.75
MAX_EXPOSURE_SPREAD = 1.4  # between the 10th and 90th percentiles of the blocks' brightness ratios


def measure_floor_transmission(comparison: Comparison) -> tuple[FloatMap, Mask]:
    """Return the share of the floor's faint texture that remains in each block, and the blocks that had enough."""
    now, before = comparison.current, comparison.reference
    gain = np.minimum(comparison.brightness_ratio, 1).repeat(BLOCK_SIDE, axis=0).repeat(BLOCK_SIDE, axis=1)
    expected = before.gradient * gain + 1e-3
    is_floor = (expected >= FLOOR_GRADIENT_RANGE[0]) & (before.gradient <= FLOOR_GRADIENT_RANGE[1])
    is_floor &= ~(now.is_occupied | before.is_occupied)
    floor_fraction = average_blocks(is_floor)
    ratios = average_blocks(np.minimum(now.gradient / expected, 1) * is_floor) / (floor_fraction + 1e-6)
    has_floor = (floor_fraction >= MIN_FLOOR_PIXEL_COUNT / BLOCK_SIDE**2) & ~before.has_structure
    has_floor &= now.brightness < MIN_SATURATED_BRIGHTNESS
    return np.maximum(ratios / INTACT_FLOOR_RATIO, 0.01), has_floor


def measure_people_transmission(comparison: Comparison) -> tuple[FloatMap, Mask]:
    """Return each block's contrast relative to that of the reference's people, and the blocks with heads now."""
    now, before = comparison.current, comparison.reference
    relative_strength = now.edge_strength / np.minimum(comparison.brightness_ratio, 1) + 0.1
    ratios = relative_strength / compute_median(before.edge_strength + 0.1, before.head_counts > 0, 0.1)
    return ratios, now.head_counts > 0


def measure_edge_sharpness(comparison: Comparison) -> tuple[FloatMap, Mask]:
    """Return each block's sharpness relative to the reference's median, and the blocks with strong edges now."""
    now, before = comparison.current, comparison.reference
    strength = compute_median(before.edge_strength, before.has_structure, np.inf)
    sharpness = compute_median(before.sharpness.max(axis=0), before.has_structure, 1) * comparison.resolution_ratio
    return now.sharpness.max(axis=0) / sharpness, now.edge_strength >= max(2 * MIN_EDGE_GRADIENT, strength / 6)


def is_exposure_change(comparison: Comparison) -> bool:
    """Return whether the whole frame became brighter or darker, and the model still finds its people."""
    low, middle, high = np.percentile(comparison.brightness_ratio, [10, 30, 90])
    if middle >= 1:  # a bright floor saturates unevenly, and only the count tells that from glare
        return bool(middle >= 1.025 and comparison.count_ratio >= MIN_BRIGHTENED_COUNT_RATIO)
    return bool(high <= min(0.95, MAX_EXPOSURE_SPREAD * low) and comparison.count_ratio >= MIN_KEPT_COUNT_RATIO)
