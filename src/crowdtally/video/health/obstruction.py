"""Tell a covered or turned camera from a crowd that left."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from crowdtally.video.health.appearance import Mask
from crowdtally.video.health.comparison import COLOR_TOLERANCES, MIN_EDGE_GRADIENT, Comparison, compute_median
from crowdtally.video.health.faults import MIN_SHARPNESS_RATIO, Fault
from crowdtally.video.health.unmatched import MIN_KEPT_COUNT_RATIO, MIN_SATURATED_BRIGHTNESS, is_exposure_change

MAX_OBSTRUCTED_EXTENT = 0.15
MAX_LOST_BACKGROUND = 0.07  # of the frame
MAX_LOST_CORRELATION = 0.25
MIN_FLOOR_FRACTION = 0.2  # of a region's pixels that keep their colour when a crowd leaves it
MIN_FLOOR_BRIGHTNESS = 30
MAX_FLOOR_CHROMA = 12
MIN_STATIC_FRACTION = 0.3  # of the blocks with structure
MIN_STATIC_SCORE = 15.0  # of the alignment
MAX_CHANCE_SCORE = 4.0
MIN_MATCHED_FRACTION = 0.12  # an on-screen clock and chance matches stay below it


@dataclass(frozen=True)
class Stability:
    """How well the last healthy frame matched its reference. It is low if a moving crowd fills the frame."""

    matched_fraction: float = 0.0
    alignment_score: float = 0.0


def is_vacated_floor(comparison: Comparison, region: Mask) -> bool:
    """Return whether `region`, which held a crowd, now looks like the floor under it and not like a cover."""
    now, before = comparison.current, comparison.reference
    unchanged_colors = comparison.unchanged_colors
    color = np.median(now.mean_colors[:, region], axis=1)
    if color[0] < min(MIN_FLOOR_BRIGHTNESS, np.median(before.brightness[region]) / 2):
        return False
    has_region_color = (np.abs(now.mean_colors - color[:, None, None]) <= COLOR_TOLERANCES).all(axis=0)
    is_known_floor = has_region_color & ~before.has_structure & (unchanged_colors >= 0.8)
    if unchanged_colors[region].mean() >= MIN_FLOOR_FRACTION or is_known_floor.sum() >= 3:
        return True
    # The crowd hid all of the floor. A featureless patch beside an undisturbed crowd is taken to be a cover.
    is_featureless = np.median(now.edge_strength[region]) < 2 * MIN_EDGE_GRADIENT
    if is_featureless and comparison.is_crowded.sum() >= 0.25 * comparison.was_crowded.sum():
        return False
    frame_chroma = np.median(before.mean_colors[1:], axis=(1, 2))
    is_neutral = min(np.hypot(*(color[1:] - center)) for center in (128, frame_chroma)) <= MAX_FLOOR_CHROMA
    expected_brightness = np.median(before.brightness[region]) * comparison.exposure_gain
    return bool(is_neutral and color[0] >= 0.7 * min(expected_brightness, 100))


def is_view_lost(comparison: Comparison, stability: Stability) -> bool:
    """Return whether nothing matches in a view that did, and a crowd that left does not explain it."""
    has_lost_matches = (
        stability.matched_fraction >= MIN_STATIC_FRACTION and comparison.matched_fraction < MIN_MATCHED_FRACTION
    )
    if has_lost_matches and comparison.unchanged_colors.mean() < MIN_FLOOR_FRACTION:
        return True
    has_lost_alignment = stability.alignment_score >= MIN_STATIC_SCORE and comparison.alignment.score < MAX_CHANCE_SCORE
    is_saturated = np.median(comparison.current.brightness) >= MIN_SATURATED_BRIGHTNESS  # which hides a faint floor
    return has_lost_alignment and not is_saturated and comparison.count_ratio >= MIN_KEPT_COUNT_RATIO


def assess_obstruction(comparison: Comparison, stability: Stability) -> Fault:
    """Find the connected regions whose structure is gone, and which neither arriving nor leaving people explain."""
    now, before = comparison.current, comparison.reference
    unchanged_colors = comparison.unchanged_colors
    is_flattened = comparison.contrast_ratio < 0.2 * np.minimum(comparison.brightness_ratio, comparison.exposure_gain)
    is_replaced = (comparison.correlation < MAX_LOST_CORRELATION) & ~comparison.is_crowded
    is_lost = before.has_structure & (is_replaced | is_flattened) & (unchanged_colors < 0.6)
    labels, region_count = ndimage.label(is_lost | (is_replaced & (unchanged_colors < 0.1)))
    score, worst_region = 0.0, np.zeros_like(is_lost)
    for region in (labels == label for label in range(1, region_count + 1)):
        lost = region & is_lost
        if lost.mean() < 0.04:
            continue
        region_score = comparison.measure_extent(region) / MAX_OBSTRUCTED_EXTENT
        crowd = lost & ~comparison.is_background
        if crowd.sum() < 3 or is_vacated_floor(comparison, crowd):
            region_score = min(region_score, float((lost & comparison.is_background).mean()) / MAX_LOST_BACKGROUND)
        if region_score > score:
            score, worst_region = region_score, region
    if comparison.has_few_matches and is_exposure_change(comparison):
        score = 0
    if is_view_lost(comparison, stability):
        score, worst_region = max(score, 2.0), ~comparison.is_matched
    detail_ratio = compute_median(comparison.contrast_ratio / comparison.brightness_ratio, worst_region, 1)
    sharpness_ratio = compute_median(comparison.sharpness_ratio, worst_region & before.has_structure, 1)
    is_detailed = detail_ratio >= 0.3 and sharpness_ratio >= MIN_SHARPNESS_RATIO
    is_detailed &= compute_median(now.edge_strength, worst_region, 0) >= 2 * MIN_EDGE_GRADIENT
    if is_detailed and not comparison.is_same_view:
        return Fault("moved", score, "the picture does not match the camera's earlier view", is_detailed)
    return Fault("obstructed", score, f"{worst_region.mean():.0%} of the view is hidden", is_detailed)
