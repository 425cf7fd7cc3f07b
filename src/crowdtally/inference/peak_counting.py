"""Counts large heads by the heatmap's peaks, in place of the density map.

A large head gives one clear peak, while its density is only about 1, and faint density gathers on bodies and objects.
Small heads merge in the heatmap, so there the density map remains the better count.
"""

import numpy as np

from crowdtally.arrays import Float32Array
from crowdtally.inference.peaks import Peaks, get_cell_indices, remove_duplicates, select_highest
from crowdtally.models.card import PeakCounting


def blend_peak_counts(
    density: Float32Array, head_sizes: Float32Array, peaks: Peaks, stride: int, settings: PeakCounting
) -> Float32Array:
    """Return `density` with each cell's share, which grows with its head size, replaced by the cell's peaks."""
    low, high = settings.head_size_range
    shares = (np.log(head_sizes / np.float32(low)) / np.float32(np.log(high / low))).clip(0, 1)
    peaks = peaks[peaks[:, 2] > settings.score_range[0]]
    peaks = remove_duplicates(select_highest(peaks, len(peaks)), head_sizes, stride)
    cells = get_cell_indices(peaks, stride)
    blended = density * (1 - shares)
    np.add.at(blended, cells, shares[cells] * np.interp(peaks[:, 2], settings.score_range, (0, 1)).astype(np.float32))
    return blended
