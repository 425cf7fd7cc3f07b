"""Grids of cells over a frame."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from crowdtally.arrays import FloatArray


@dataclass(frozen=True)
class CellGrid:
    frame_size: tuple[int, int]  # width, height
    shape: tuple[int, ...]  # rows, columns
    cell_size: tuple[float, float]  # width, height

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
