"""Grids of cells over a frame, and the exact fraction of each cell that a polygon covers."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from crowdtally.scenes.projection import FloatArray


@dataclass(frozen=True)
class CellGrid:
    frame_size: tuple[int, int]  # width, height
    shape: tuple[int, ...]  # rows, columns
    cell_size: tuple[float, ...]  # width, height

    def compute_edges(self) -> tuple[FloatArray, FloatArray]:
        """Return the cell boundaries along x and y. The last cell ends at the frame's edge, which it may overhang."""
        x_edges, y_edges = (
            np.append(np.minimum(np.arange(cell_count) * cell_side, frame_side), frame_side).astype(np.float64)
            for cell_count, cell_side, frame_side in zip(self.shape[::-1], self.cell_size, self.frame_size, strict=True)
        )
        return x_edges, y_edges


def resample_counts(counts: NDArray[np.floating], source: CellGrid, target: CellGrid) -> FloatArray:
    """Share each source cell's count among the target cells that it overlaps."""
    resampled = counts.astype(np.float64)
    for source_edges, target_edges in zip(source.compute_edges(), target.compute_edges(), strict=True):
        positions = np.interp(target_edges, source_edges, np.arange(len(source_edges)))
        indices = np.minimum(positions.astype(int), len(source_edges) - 2)
        cumulative = resampled.cumsum(axis=1)[:, indices] - resampled[:, indices] * (indices + 1 - positions)
        resampled = np.diff(cumulative, axis=1).T  # the second pass resamples the rows, and transposes back
    return resampled.clip(min=0)


def split_ring_at_grid(ring: FloatArray, x_edges: FloatArray, y_edges: FloatArray) -> FloatArray:
    """Return the closed `ring` with a vertex added wherever it crosses a grid line."""
    positions = [np.arange(len(ring), dtype=np.float64)]  # the edge's index plus the fraction along that edge
    for axis, edges in enumerate((x_edges, y_edges)):
        starts, ends = ring[:-1, axis], ring[1:, axis]
        edge_indices, line_indices = np.nonzero((edges - starts[:, None]) * (edges - ends[:, None]) < 0)
        positions.append(edge_indices + (edges[line_indices] - starts[edge_indices]) / (ends - starts)[edge_indices])
    sorted_positions = np.sort(np.concatenate(positions))
    return np.column_stack([np.interp(sorted_positions, positions[0], values) for values in ring.T])


def compute_coverage(region: shapely.Geometry, x_edges: FloatArray, y_edges: FloatArray) -> FloatArray:
    """Return (rows, columns) fractions of a `region` that lies within the grid.

    Each boundary segment adds the signed area to its right: part of its own cell, and all of the later cells in
    its row.
    """
    row_count, column_count = len(y_edges) - 1, len(x_edges) - 1
    increments = np.zeros((row_count, column_count + 1))
    for ring in shapely.get_rings(shapely.get_parts(shapely.orient_polygons(region))):
        vertices = split_ring_at_grid(shapely.get_coordinates(ring), x_edges, y_edges)
        x = np.interp(vertices[:, 0], x_edges, np.arange(column_count + 1))
        y = np.interp(vertices[:, 1], y_edges, np.arange(row_count + 1))
        middle_x, middle_y, heights = (x[:-1] + x[1:]) / 2, (y[:-1] + y[1:]) / 2, y[:-1] - y[1:]
        columns = np.minimum(middle_x.astype(int), column_count - 1)
        rows = np.minimum(middle_y.astype(int), row_count - 1)
        np.add.at(increments, (rows, columns), heights * (columns + 1 - middle_x))
        np.add.at(increments, (rows, columns + 1), heights * (middle_x - columns))
    return np.clip(increments.cumsum(axis=1)[:, :-1].round(9), 0, 1)
