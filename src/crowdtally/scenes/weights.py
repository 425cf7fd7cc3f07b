"""Per-cell weights of a scene, computed once for each density grid so that measuring a frame is a few dot products."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from crowdtally.scenes.coverage import compute_cell_edges, compute_coverage
from crowdtally.scenes.geometry import SceneGeometry
from crowdtally.scenes.projection import FloatArray, SceneError
from crowdtally.scenes.schema import GroundPlane

if TYPE_CHECKING:
    from crowdtally.scenes.windows import GroundWindows


@dataclass(frozen=True, eq=False)
class ZoneWeights:
    cell_indices: NDArray[np.intp]  # into the flattened density map
    coverage: FloatArray  # the fraction of each of those cells that the zone counts
    windows: GroundWindows | None


@dataclass(frozen=True, eq=False)
class SceneWeights:
    counted_fraction: FloatArray  # (rows, columns): the fraction of each cell outside the ignored areas
    zones: tuple[ZoneWeights, ...]


@lru_cache(maxsize=64)
def compute_weights(
    geometry: SceneGeometry, plane: GroundPlane | None, shape: tuple[int, int], cell_size: tuple[float, float]
) -> SceneWeights:
    x_edges = compute_cell_edges(shape[1], cell_size[0], geometry.size[0])
    y_edges = compute_cell_edges(shape[0], cell_size[1], geometry.size[1])
    zones = []
    for zone in geometry.zones:
        coverage = compute_coverage(zone.head_region, x_edges, y_edges).ravel()
        cell_indices = np.flatnonzero(coverage)
        windows = None
        if plane and geometry.calibration and zone.is_on_ground:
            from crowdtally.scenes.windows import build_windows, measure_cells  # imports SciPy

            positions, areas = measure_cells(cell_indices, x_edges, y_edges, geometry.calibration.heads)
            is_on_ground = areas > 0  # False for a cell that touches the horizon
            if not is_on_ground.any():
                raise SceneError(f"zone {zone.zone.name!r}: it is too small or too close to the horizon to measure")
            cell_indices = cell_indices[is_on_ground]
            covered_areas = areas[is_on_ground] * coverage[cell_indices]
            windows = build_windows(positions[is_on_ground], covered_areas, plane.peak_window_m2)
        zones.append(ZoneWeights(cell_indices, coverage[cell_indices], windows))
    return SceneWeights(1 - compute_coverage(geometry.ignored_region, x_edges, y_edges), tuple(zones))
