"""Name the fault that a comparison shows. Each score is 0 for an unchanged picture and 1 at the limit of a gap."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage

from crowdtally.video.appearance import FloatMap, Mask
from crowdtally.video.comparison import COLOR_TOLERANCES, MIN_EDGE_GRADIENT, Comparison, compute_median

type FaultStatus = Literal["blurred", "hazy", "overexposed", "obstructed", "moved", "reshaped"]

MIN_SHARPNESS_RATIO = 0.55
MIN_CONTRAST_RATIO = 0.55
MIN_INFRARED_CONTRAST_RATIO = 0.3
MIN_DEGRADED_EXTENT = 0.25
MIN_CLIPPED_BRIGHTNESS = 220
MAX_CLIPPED_EXTENT = 0.1
MAX_OBSTRUCTED_EXTENT = 0.15
MAX_LOST_BACKGROUND = 0.07  # of the frame
MAX_LOST_CORRELATION = 0.25
MIN_FLOOR_FRACTION = 0.2  # of a region's pixels that keep their colour when a crowd leaves it
MIN_FLOOR_BRIGHTNESS = 30
MAX_FLOOR_CHROMA = 12
MIN_MATCHED_FRACTION = 0.12  # an on-screen clock and chance matches stay below it


@dataclass(frozen=True)
class Fault:
    status: FaultStatus
    score: float
    cause: str
    is_detailed: bool = False  # the changed part is sharp and textured, so it may be a real new view


def measure_decline(comparison: Comparison, ratios: FloatMap, is_comparable: Mask) -> float:
    """Return the median of `ratios`, or their value in the worst MIN_DEGRADED_EXTENT if that is far lower."""
    if is_comparable.mean() < 0.08:
        return 1.0
    median = float(np.median(ratios[is_comparable]))
    for limit in np.sort(ratios[is_comparable & (ratios < median / 1.15)]):
        mask = is_comparable & (ratios <= limit)
        if mask.mean() >= 0.08 and comparison.measure_extent(mask) >= MIN_DEGRADED_EXTENT:
            return 1.15 * float(limit)
    return median


def create_blur_fault(ratio: float) -> Fault:
    return Fault("blurred", (1 - ratio) / (1 - MIN_SHARPNESS_RATIO), f"edge sharpness fell to {ratio:.0%}")


def create_haze_fault(ratio: float, is_infrared_switch: bool) -> Fault:
    score = np.log(ratio) / np.log(MIN_INFRARED_CONTRAST_RATIO if is_infrared_switch else MIN_CONTRAST_RATIO)
    return Fault("hazy", float(score), f"contrast fell to {ratio:.0%}, as in smoke, fog or glare")


def assess_blur(comparison: Comparison) -> Fault:
    """Sharpness is an edge's steepness over its height, so it depends on neither lighting nor the amount of detail."""
    now, before = comparison.current, comparison.reference
    min_edge_strength = np.maximum(2 * MIN_EDGE_GRADIENT, before.edge_strength / 8)
    has_edges = before.has_structure & (now.edge_strength >= min_edge_strength)
    has_same_content = comparison.is_matched | comparison.is_crowded
    ratio = measure_decline(comparison, comparison.sharpness_ratio, has_edges & has_same_content)
    if has_edges.mean() >= 0.3:  # blur that leaves nothing to match: even the sharpest edges are soft
        ratio = min(ratio, float(np.percentile(comparison.sharpness_ratio[has_edges], 85)))
    if comparison.has_same_layout and not comparison.is_mostly_identical and before.has_structure.any():
        remaining_contrast = float(np.percentile(comparison.transmission[before.has_structure], 90))
        ratio = min(ratio, remaining_contrast) if remaining_contrast < 0.5 else ratio  # blur that leaves no edge
    return create_blur_fault(ratio)


def assess_haze(comparison: Comparison) -> Fault:
    has_same_content = comparison.is_matched & (comparison.is_background | comparison.is_identical)
    if comparison.is_matched.mean() < 0.1:  # a moving crowd fills the frame
        has_same_content |= comparison.was_crowded & comparison.is_crowded
    ratio = measure_decline(comparison, comparison.transmission, has_same_content)
    return create_haze_fault(ratio, comparison.is_infrared_switch)


def assess_slight_degradation(comparison: Comparison) -> Fault:
    """Measure blur and haze on identical blocks alone, which is precise enough for scores well below 1."""
    sharpness, transmission = (
        measure_decline(comparison, ratios, comparison.is_identical)
        for ratios in (comparison.sharpness_ratio, comparison.transmission)
    )
    faults = create_blur_fault(sharpness), create_haze_fault(transmission, comparison.is_infrared_switch)
    return max(faults, key=lambda fault: fault.score)


def assess_glare(comparison: Comparison) -> Fault:
    now, before = comparison.current, comparison.reference
    is_washed_out = (now.brightness >= MIN_CLIPPED_BRIGHTNESS) & (comparison.contrast_ratio < 0.6)
    is_unexpected = before.brightness * comparison.exposure_gain < 0.9 * MIN_CLIPPED_BRIGHTNESS
    mask = is_washed_out & (is_unexpected | comparison.was_crowded) & (comparison.brightness_ratio > 1.15)
    mask &= comparison.unchanged_colors < MIN_FLOOR_FRACTION  # people who leave a white floor
    score = comparison.measure_extent(mask) / MAX_CLIPPED_EXTENT if mask.sum() >= 3 else 0
    return Fault("overexposed", score, f"glare saturates {mask.mean():.0%} of the picture")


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


def assess_obstruction(comparison: Comparison, has_static_structure: bool) -> Fault:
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
    is_unrecognized = comparison.matched_fraction < MIN_MATCHED_FRACTION
    if is_unrecognized and has_static_structure and unchanged_colors.mean() < MIN_FLOOR_FRACTION:
        score, worst_region = max(score, 2.0), ~comparison.is_matched
    detail_ratio = compute_median(comparison.contrast_ratio / comparison.brightness_ratio, worst_region, 1)
    sharpness_ratio = compute_median(comparison.sharpness_ratio, worst_region & before.has_structure, 1)
    is_detailed = detail_ratio >= 0.3 and sharpness_ratio >= MIN_SHARPNESS_RATIO
    is_detailed &= compute_median(now.edge_strength, worst_region, 0) >= 2 * MIN_EDGE_GRADIENT
    if is_detailed and not comparison.is_same_view:
        return Fault("moved", score, "the picture does not match the camera's earlier view", is_detailed)
    return Fault("obstructed", score, f"{worst_region.mean():.0%} of the view is hidden", is_detailed)


def is_another_shot(comparison: Comparison, faults: list[Fault]) -> bool:
    """Return whether a pan, a zoom or a cut explains the comparison better than its `faults` do."""
    if comparison.displacement or comparison.is_mostly_identical:
        return comparison.displacement is not None
    fault = select_fault(faults, 1)
    if fault is None:
        return not (comparison.is_same_view or comparison.has_same_layout)
    if fault.status in ("blurred", "hazy"):
        is_same_shot = comparison.has_same_layout or comparison.matched_fraction >= 0.4
    else:
        is_same_shot = comparison.is_same_view and not fault.is_detailed
    has_edges = comparison.current.edge_strength >= 2 * MIN_EDGE_GRADIENT  # a covered lens has only a clock's
    return not is_same_shot and bool(has_edges.mean() >= MIN_MATCHED_FRACTION)


def select_fault(faults: list[Fault], min_score: float) -> Fault | None:
    return next((fault for fault in faults if fault.score >= min_score), None)


def list_faults(comparison: Comparison, has_static_structure: bool) -> list[Fault]:
    """Return every kind of fault with its score, the most specific first.

    `has_static_structure` is false if consecutive frames did not match, as when a moving crowd fills the frame.
    """
    if comparison.displacement:
        return [Fault("moved", np.inf, comparison.displacement, is_detailed=True)]
    glare, obstruction = assess_glare(comparison), assess_obstruction(comparison, has_static_structure)
    degradations = [assess_blur(comparison), assess_haze(comparison)]
    if comparison.is_same_view or comparison.has_same_layout:
        return [glare, *degradations, obstruction]
    return [glare, obstruction, *degradations]
