"""Local density: people per square metre in circular windows on the ground."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from crowdtally.arrays import FloatArray
from crowdtally.scenes.projection import PlaneProjection

WINDOWS_PER_RADIUS = 4
BINS_PER_RADIUS = 8  # near cells are merged into bins, which keeps the membership matrix small
EDGE_WIDTH_M = 0.8  # a window's weight falls from 1 to 0 across this, so a person on its edge counts in part
MIN_RELATIVE_AREA = 0.9  # of the largest overlapping window


@dataclass(frozen=True, eq=False)
class GroundWindows:
    """Overlapping windows that cover a zone.

    A window's density is the people in its cells over the ground area of the same cells, so a uniform crowd
    measures the same at every distance. Where a cell is larger than a window, the window is that cell.
    """

    cell_bins: NDArray[np.intp]  # the bin of each cell
    cell_windows: NDArray[np.intp]  # the window that is centred near each cell
    membership: Any  # sparse (windows, bins)
    areas: FloatArray  # square metres
    centers: FloatArray  # metres
    peak_candidates: NDArray[np.intp]  # the windows that the zone's boundary truncates no more than it must

    def compute_densities(self, cell_counts: FloatArray) -> FloatArray:
        """Return people per square metre in each window."""
        return np.asarray(self.membership @ np.bincount(self.cell_bins, cell_counts) / self.areas)


def measure_cells(
    cell_indices: NDArray[np.intp], x_edges: FloatArray, y_edges: FloatArray, heads: PlaneProjection
) -> tuple[FloatArray, FloatArray]:
    """Return the ground position and ground area of the cells at flat `cell_indices`; NaN at the horizon."""
    rows, columns = np.divmod(cell_indices, len(x_edges) - 1)
    corners = [
        heads.map_to_world(np.column_stack([x_edges[columns + column_offset], y_edges[rows + row_offset]]))
        for column_offset, row_offset in ((0, 0), (1, 0), (1, 1), (0, 1))
    ]
    first, second = corners[2] - corners[0], corners[3] - corners[1]
    return np.mean(corners, axis=0), np.abs(first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]) / 2


def bin_cells(
    positions: FloatArray, cell_areas: FloatArray, bin_size: float
) -> tuple[NDArray[np.intp], FloatArray, FloatArray]:
    """Return the index of each cell's square ground bin, and the centroid and the area of each occupied bin."""
    coordinates = np.floor(positions / bin_size)
    _, cell_bins = np.unique(coordinates[:, 0] + 1j * coordinates[:, 1], return_inverse=True)
    areas = np.bincount(cell_bins, cell_areas)
    centroids = np.column_stack([np.bincount(cell_bins, cell_areas * values) / areas for values in positions.T])
    return cell_bins, centroids, areas.astype(np.float64)


def build_windows(positions: FloatArray, cell_areas: FloatArray, window_area: float) -> GroundWindows:
    """`cell_areas` are the positive parts of the cells' ground areas that lie within the zone."""
    radius = np.sqrt(window_area / np.pi - EDGE_WIDTH_M**2 / 12)  # the weights integrate to window_area
    outer_radius = radius + EDGE_WIDTH_M / 2
    cell_bins, bin_centers, bin_areas = bin_cells(positions, cell_areas, radius / BINS_PER_RADIUS)
    cell_windows, centers, _ = bin_cells(positions, cell_areas, radius / WINDOWS_PER_RADIUS)
    tree = KDTree(centers)
    pairs = tree.sparse_distance_matrix(KDTree(bin_centers), outer_radius, output_type="ndarray")
    weights = np.minimum((outer_radius - pairs["v"]) / EDGE_WIDTH_M, 1)
    membership = csr_array((weights, (pairs["i"], pairs["j"])), shape=(len(centers), len(bin_centers)))
    areas = membership @ bin_areas
    neighbors = tree.sparse_distance_matrix(tree, outer_radius, output_type="ndarray")
    largest_nearby = np.zeros_like(areas)
    np.maximum.at(largest_nearby, neighbors["i"], areas[neighbors["j"]])
    is_candidate = areas >= np.maximum(
        MIN_RELATIVE_AREA * np.minimum(largest_nearby, window_area), min(window_area / 4, areas.max())
    )
    return GroundWindows(cell_bins, cell_windows, membership, areas, centers, np.flatnonzero(is_candidate))
