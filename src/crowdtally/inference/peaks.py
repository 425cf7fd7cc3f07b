"""Head points from the network's maps."""

import numpy as np
from numpy.typing import NDArray

from crowdtally.arrays import Float32Array

MIN_PEAK_LOGIT = -7.0  # lower maxima are noise: the density map places a head better
MIN_PEAK_MASS = 0.1  # people in the 3 x 3 cells around a maximum of the density map
DUPLICATE_RADIUS = 0.4  # of the head size
MIN_DUPLICATE_RADIUS = 6.0  # in pixels; smaller heads give one maximum each
PAIR_CHUNK_SIZE = 256
PLASTIC_NUMBER = 1.324717957244746  # generates the R2 low-discrepancy sequence

type Peaks = Float32Array  # (N, 3): x, y, score


def find_local_maxima(values: Float32Array, threshold: float) -> tuple[NDArray[np.intp], ...]:
    """Return the row and column indices of the 3 x 3 maxima above `threshold`.

    Of equal neighbours, only the first in reading order is a maximum.
    """
    width = values.shape[1] + 2
    padded = np.full((values.shape[0] + 2, width), -np.inf, np.float32)
    padded[1:-1, 1:-1] = values
    cells = padded.ravel()
    # Dense comparisons with four neighbours leave few candidates, and the diagonals are read for those alone.
    centers = cells[width:-width]
    is_candidate = centers > threshold
    is_candidate &= centers > cells[width - 1 : -width - 1]
    is_candidate &= centers > cells[: -2 * width]
    is_candidate &= centers >= cells[width + 1 : -width + 1]
    is_candidate &= centers >= cells[2 * width :]
    indices = np.flatnonzero(is_candidate)
    candidates, diagonals = centers[indices], cells[indices + np.array([[-1], [1], [2 * width - 1], [2 * width + 1]])]
    is_maximum = (candidates > diagonals[:2]).all(0) & (candidates >= diagonals[2:]).all(0)
    rows, columns = np.divmod(indices[is_maximum] - 1, width)
    return rows, columns


def build_peaks(rows: NDArray[np.intp], columns: NDArray[np.intp], scores: Float32Array, stride: int) -> Peaks:
    return np.stack([(columns + 0.5) * stride, (rows + 0.5) * stride, scores], axis=1, dtype=np.float32)


def find_heatmap_peaks(logits: Float32Array, stride: int) -> Peaks:
    rows, columns = find_local_maxima(logits, MIN_PEAK_LOGIT)
    return build_peaks(rows, columns, 1 / (1 + np.exp(-logits[rows, columns])), stride)


def sum_neighborhoods(values: Float32Array) -> Float32Array:
    """Return the sum of the 3 x 3 cells around each cell."""
    padded = np.pad(values, 1)
    row_sums = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    return row_sums[:-2] + row_sums[1:-1] + row_sums[2:]


def find_density_peaks(density: Float32Array, stride: int) -> Peaks:
    """Return the maxima of a density map, scored by the mass around them."""
    rows, columns = find_local_maxima(density, 0)
    peaks = build_peaks(rows, columns, sum_neighborhoods(density)[rows, columns].clip(max=1), stride)
    return peaks[peaks[:, 2] >= MIN_PEAK_MASS]


def get_cell_indices(peaks: Peaks, stride: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    columns, rows = peaks[:, :2].T.astype(np.intp) // stride
    return rows, columns


def select_highest(peaks: Peaks, peak_count: int) -> Peaks:
    """Return the `peak_count` highest peaks by descending score, then by position, so that tiling has no effect."""
    if len(peaks) > peak_count:
        peaks = peaks[peaks[:, 2] >= np.partition(peaks[:, 2], -peak_count)[-peak_count]]
    return peaks[np.lexsort((peaks[:, 0], peaks[:, 1], -peaks[:, 2]))[:peak_count]]


def find_duplicates(peaks: Peaks, radii: Float32Array) -> NDArray[np.bool_]:
    """Mark each peak that has a higher one within both of their radii. `peaks` are ordered by descending score."""
    is_duplicate = np.zeros(len(peaks), np.bool_)
    ranks = np.flatnonzero(radii >= MIN_DUPLICATE_RADIUS)
    ranks = ranks[np.argsort(peaks[ranks, 1])]
    x, y, radii = peaks[ranks, 0], peaks[ranks, 1], radii[ranks]
    for start in range(0, len(ranks), PAIR_CHUNK_SIZE):  # each chunk is compared with a band of rows
        chunk = slice(start, start + PAIR_CHUNK_SIZE)
        band = slice(*np.searchsorted(y, [(y[chunk] - radii[chunk]).min(), (y[chunk] + radii[chunk]).max()]))
        squared_distances = (x[chunk, None] - x[band]) ** 2 + (y[chunk, None] - y[band]) ** 2
        is_near = squared_distances < np.minimum(radii[chunk, None], radii[band]) ** 2
        is_duplicate[ranks[chunk]] = (is_near & (ranks[band] < ranks[chunk, None])).any(1)
    return is_duplicate


def remove_duplicates(peaks: Peaks, head_sizes: Float32Array, stride: int) -> Peaks:
    """Keep one peak per head. `peaks` are ordered by descending score."""
    return peaks[~find_duplicates(peaks, head_sizes[get_cell_indices(peaks, stride)] * np.float32(DUPLICATE_RADIUS))]


def sample_residual_density(density: Float32Array, peaks: Peaks, stride: int, point_count: int) -> Peaks:
    """Spread `point_count` points of score 0 over the density that `peaks` do not account for."""
    peak_counts = np.zeros_like(density)
    np.add.at(peak_counts, get_cell_indices(peaks, stride), 1)
    # Each peak takes up to one person from the cells around it, in proportion to their density.
    taken_shares = sum_neighborhoods(peak_counts / sum_neighborhoods(density).clip(min=1))
    cumulative_mass = np.cumsum(density * (1 - taken_shares).clip(min=1e-6), dtype=np.float64)
    positions = np.arange(point_count) + 0.5
    cell_indices = np.searchsorted(cumulative_mass, positions / point_count * cumulative_mass[-1])
    rows, columns = np.divmod(cell_indices, density.shape[1])
    points = build_peaks(rows, columns, np.zeros(point_count, np.float32), stride)
    points[:, :2] += (positions[:, None] / [PLASTIC_NUMBER, PLASTIC_NUMBER**2] % 1 - 0.5) * 0.9 * stride
    return points


def select_points(
    peaks: Peaks | None, density: Float32Array, head_sizes: Float32Array | None, stride: int, point_count: int
) -> Peaks:
    """Return exactly `point_count` points by descending score. `stride` is that of `density` and `head_sizes`."""
    if point_count == 0:
        return np.empty((0, 3), np.float32)
    if peaks is None:
        peaks = find_density_peaks(density, stride)
    if head_sizes is None:
        peaks = select_highest(peaks, point_count)
    else:
        peaks = select_highest(peaks, point_count + point_count // 2 + 32)  # the surplus replaces duplicates
        peaks = remove_duplicates(peaks, head_sizes, stride)[:point_count]
    if len(peaks) < point_count:
        peaks = np.concatenate([peaks, sample_residual_density(density, peaks, stride, point_count - len(peaks))])
    return peaks
