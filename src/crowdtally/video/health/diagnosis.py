"""Name the fault that a comparison shows."""

import numpy as np

from crowdtally.video.health.appearance import FloatMap, Mask, pool_maximum
from crowdtally.video.health.comparison import MIN_EDGE_GRADIENT, Comparison
from crowdtally.video.health.faults import MIN_SHARPNESS_RATIO, Fault, select_fault
from crowdtally.video.health.obstruction import (
    MIN_FLOOR_BRIGHTNESS,
    MIN_FLOOR_FRACTION,
    MIN_MATCHED_FRACTION,
    Stability,
    assess_obstruction,
)
from crowdtally.video.health.unmatched import (
    is_exposure_change,
    measure_edge_sharpness,
    measure_floor_transmission,
    measure_people_transmission,
)

MIN_CONTRAST_RATIO = 0.55
MIN_INFRARED_CONTRAST_RATIO = 0.3
MIN_DEGRADED_EXTENT = 0.25
MIN_CLIPPED_BRIGHTNESS = 220
MAX_CLIPPED_EXTENT = 0.1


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
    if comparison.has_few_matches:
        ratio = min(ratio, measure_decline(comparison, *measure_edge_sharpness(comparison)))
    return create_blur_fault(ratio)


def assess_haze(comparison: Comparison) -> Fault:
    has_same_content = comparison.is_matched & (comparison.is_background | comparison.is_identical)
    ratio = measure_decline(comparison, comparison.transmission, has_same_content)
    if comparison.has_few_matches:
        ratio = min(ratio, measure_decline(comparison, *measure_people_transmission(comparison)))
    if comparison.has_few_matches and not is_exposure_change(comparison):
        ratio = min(ratio, measure_decline(comparison, *measure_floor_transmission(comparison)))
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
    if comparison.has_few_matches and is_exposure_change(comparison):
        score = 0
    return Fault("overexposed", score, f"glare saturates {mask.mean():.0%} of the picture")


def is_another_shot(comparison: Comparison, faults: list[Fault]) -> bool:
    """Return whether a pan, a zoom or a cut explains the comparison better than its `faults` do."""
    if comparison.displacement or comparison.is_mostly_identical:
        return comparison.displacement is not None
    fault = select_fault(faults, 1)
    is_lit = comparison.reference.brightness > MIN_FLOOR_BRIGHTNESS  # not a letterbox bar
    has_same_floor = bool(is_lit.any() and comparison.unchanged_colors[is_lit].mean() >= 0.3)
    if fault is None:
        return not (comparison.is_same_view or comparison.has_same_layout or has_same_floor)
    if fault.status in ("blurred", "hazy"):
        is_same_shot = comparison.has_same_layout or comparison.matched_fraction >= 0.4
    else:
        is_same_shot = comparison.is_same_view and not fault.is_detailed
    is_same_shot |= has_same_floor and not fault.is_detailed
    return not is_same_shot and has_detail(comparison.current.gradient)


def has_detail(gradient: FloatMap) -> bool:
    """Return False for a covered lens, which shows no edges except those of an on-screen clock."""
    return bool(np.mean(pool_maximum(gradient) >= 2 * MIN_EDGE_GRADIENT) >= MIN_MATCHED_FRACTION)


def list_faults(comparison: Comparison, stability: Stability) -> list[Fault]:
    """Return every kind of fault with its score, the most specific first."""
    if comparison.displacement:
        return [Fault("moved", np.inf, comparison.displacement, is_detailed=True)]
    glare, obstruction = assess_glare(comparison), assess_obstruction(comparison, stability)
    degradations = [assess_blur(comparison), assess_haze(comparison)]
    if comparison.is_same_view or comparison.has_same_layout:
        return [glare, *degradations, obstruction]
    return [glare, obstruction, *degradations]
