"""The exact fraction of each cell of a grid that a polygon covers."""

import numpy as np
import shapely

from crowdtally.arrays import FloatArray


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
