"""Measure, block by block, how a frame differs from an earlier one of the same camera."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from crowdtally.video.health.alignment import estimate_shift, find_rotation_or_zoom
from crowdtally.video.health.appearance import Appearance, FloatMap, Mask, average_blocks, pool_maximum

MIN_MATCH_CORRELATION = 0.45
MIN_IDENTITY_CORRELATION = 0.7  # of a block that shows the same objects in the same positions
MIN_IDENTICAL_FRACTION = 0.3
MIN_SAME_VIEW_SCORE = 20.0  # of the alignment
MIN_LAYOUT_CORRELATION = 0.85
MIN_MATCHED_AREA = 0.15  # of the frame
MIN_EDGE_GRADIENT = 3.0  # grey levels; sensor noise and shading stay below it
MIN_RELATIVE_CONTRAST = 0.35  # of the frame's upper quartile, for a block to have structure
MAX_BACKGROUND_OCCUPANCY = 0.15
MIN_CROWD_OCCUPANCY = 0.4
MIN_CROWD_SIZE = 20  # below it, the share of the heads in a region is too noisy to use
COLOR_TOLERANCES = np.reshape((10, 4, 4), (3, 1, 1))  # Y, Cb and Cr


def compute_median(values: FloatMap, mask: Mask, default: float) -> float:
    return float(np.median(values[mask])) if mask.sum() >= 3 else default


class Blocks:
    """The statistics of each block of a frame, after `shift` is undone."""

    def __init__(self, appearance: Appearance, shift: tuple[int, int] = (0, 0)) -> None:
        def align_map[Scalar: np.generic](values: NDArray[Scalar]) -> NDArray[Scalar]:
            return np.roll(values, (-shift[0], -shift[1]), axis=(-2, -1)) if any(shift) else values

        self.gradient = gradient = align_map(appearance.gradient)
        self.colors, self.orientation = align_map(appearance.colors), align_map(appearance.orientation)
        self.mean_colors = average_blocks(self.colors)
        self.brightness = self.mean_colors[0] + 2  # the offset keeps ratios finite
        self.contrast = np.sqrt(average_blocks(gradient**2)) + 0.1
        self.edge_strength = pool_maximum(gradient)
        self.sharpness = (pool_maximum(align_map(appearance.fine_gradients)) + 0.1) / (self.edge_strength + 0.1)
        self.head_counts = appearance.head_counts
        self.is_occupied = align_map(appearance.occupancy)
        self.occupancy = average_blocks(self.is_occupied)
        self.has_structure = (self.edge_strength >= MIN_EDGE_GRADIENT) & (
            self.contrast >= MIN_RELATIVE_CONTRAST * np.percentile(self.contrast, 75)
        )
        chroma_spread = self.colors[1:, ::4, ::4].std(axis=(1, 2)).sum()
        self.colorfulness = float(chroma_spread / (self.colors[0, ::4, ::4].std() + 1))


def correlate_blocks(current: NDArray[np.complex64], reference: NDArray[np.complex64]) -> FloatMap:
    """Return each block's best correlation within one pixel, which absorbs a slight rotation."""
    height, width = reference.shape
    padded = np.pad(np.stack([current.real, current.imag]), ((0, 0), (1, 1), (1, 1)))
    components = np.stack([reference.real, reference.imag])
    products = [
        (padded[:, row : row + height, column : column + width] * components).sum(axis=0)
        for row, column in product(range(3), repeat=2)
    ]
    energies = average_blocks((padded[:, 1:-1, 1:-1] ** 2).sum(axis=0)) * average_blocks((components**2).sum(axis=0))
    correlation: FloatMap = average_blocks(np.stack(products)).max(axis=0) / np.sqrt(energies + 1e-6)
    return correlation


def correlate_layouts(current: FloatMap, reference: FloatMap) -> float:
    """Correlate block brightness, which blur and haze preserve. Centring rows and columns removes letterbox bars."""
    layouts = np.stack([current, reference])
    layouts -= layouts.mean(axis=1, keepdims=True)
    layouts -= layouts.mean(axis=2, keepdims=True)
    return float(layouts.prod(axis=0).sum() / (np.linalg.norm(layouts, axis=(1, 2)).prod() + 1e-6))


class Comparison:
    """Ratios are the current frame's value over the reference's, by block."""

    def __init__(self, current: Appearance, reference: Appearance) -> None:
        self.alignment = alignment = estimate_shift(current, reference)
        self.current, self.reference = now, before = Blocks(current, alignment.shift), Blocks(reference)
        self.correlation = correlate_blocks(now.orientation, before.orientation)
        self.is_matched = before.has_structure & (self.correlation >= MIN_MATCH_CORRELATION)
        self.is_background = before.has_structure & (before.occupancy <= MAX_BACKGROUND_OCCUPANCY)
        self.was_crowded = before.occupancy >= MIN_CROWD_OCCUPANCY
        self.is_crowded = now.occupancy >= MIN_CROWD_OCCUPANCY
        self.brightness_ratio = now.brightness / before.brightness
        self.contrast_ratio = now.contrast / before.contrast
        # Less light lowers contrast and brightness together. Scattered light lowers only the contrast.
        self.transmission = self.contrast_ratio / np.minimum(self.brightness_ratio, 1)
        # The worse of the two directions shows motion blur. A lower resolution lowers the expected sharpness.
        self.resolution_ratio = min(1, current.resolution / reference.resolution)
        self.sharpness_ratio = (now.sharpness / (before.sharpness * self.resolution_ratio)).min(axis=0)
        self.exposure_gain = compute_median(self.brightness_ratio, self.is_matched, 1.0)
        self.matched_fraction = float(self.is_matched.sum() / max(1, int(before.has_structure.sum())))
        self.has_few_matches = bool(self.is_matched.mean() < MIN_MATCHED_AREA)
        self.count_ratio = int(current.head_counts.sum()) / max(MIN_CROWD_SIZE // 2, int(reference.head_counts.sum()))
        self.is_identical = before.has_structure & (self.correlation >= MIN_IDENTITY_CORRELATION)
        self.is_mostly_identical = bool(self.is_identical.sum() > MIN_IDENTICAL_FRACTION * before.has_structure.sum())
        self.is_same_view = self.is_mostly_identical or alignment.score >= MIN_SAME_VIEW_SCORE
        self.displacement = alignment.displacement
        if not self.displacement and not self.is_mostly_identical:
            self.displacement = find_rotation_or_zoom(current, reference, alignment.score)
        self.has_same_layout = correlate_layouts(now.brightness, before.brightness) >= MIN_LAYOUT_CORRELATION
        differences = np.abs(now.colors.astype(np.int16) - before.colors)
        self.unchanged_colors = average_blocks((differences <= COLOR_TOLERANCES).all(axis=0))  # a share of the pixels
        low, high = sorted((now.colorfulness, before.colorfulness))
        self.is_infrared_switch = high >= 0.04 and low < 0.25 * high

    def measure_extent(self, mask: Mask) -> float:
        """Return the share of the frame, or of the reference's heads if that is larger, in the blocks of `mask`."""
        head_counts = self.reference.head_counts
        return max(float(mask.mean()), float(head_counts[mask].sum() / max(MIN_CROWD_SIZE, int(head_counts.sum()))))
