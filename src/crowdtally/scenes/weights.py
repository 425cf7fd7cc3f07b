"""Per-cell weights of a scene, cached so that measuring a frame is a few dot products.

Counts use the model's own density grid, which changes with the scale at which a frame is counted. Local densities,
whose windows are costly to build, use a grid that depends on the frame's size alone.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import shapely
from numpy.typing import NDArray

from crowdtally.arrays import FloatArray
from crowdtally.inference.grids import CellGrid
from crowdtally.scenes.coverage import compute_coverage
from crowdtally.scenes.geometry import GEOMETRY_CACHE_SIZE, SceneGeometry
from crowdtally.scenes.projection import SceneError

if TYPE_CHECKING:
    from crowdtally.scenes.windows import GroundWindows

LOCAL_GRID_SIDE = 320  # cells along the frame's longer side


@dataclass(frozen=True, eq=False)
class ZoneWeights:
    cell_indices: NDArray[np.intp]  # into the flattened grid
    coverage: FloatArray  # the fraction of each of those cells that the zone counts
    windows: GroundWindows | None = None


@dataclass(frozen=True, eq=False)
class CountWeights:
    counted_fraction: FloatArray  # (rows, columns): the fraction of each cell outside the ignored areas
    zones: tuple[ZoneWeights, ...]


def compute_zone_weights(region: shapely.Geometry, grid: CellGrid) -> ZoneWeights:
    coverage = compute_coverage(region, *grid.compute_edges()).ravel()
    cell_indices = np.flatnonzero(coverage)
    return ZoneWeights(cell_indices, coverage[cell_indices])


@lru_cache(maxsize=16)
def compute_count_weights(geometry: SceneGeometry, grid: CellGrid) -> CountWeights:
    zones = tuple(compute_zone_weights(zone.head_region, grid) for zone in geometry.zones)
    return CountWeights(1 - compute_coverage(geometry.ignored_region, *grid.compute_edges()), zones)


def create_local_grid(frame_size: tuple[int, int]) -> CellGrid:
    column_count, row_count = (math.ceil(side * LOCAL_GRID_SIDE / max(frame_size)) for side in frame_size)
    return CellGrid(frame_size, (row_count, column_count), (frame_size[0] / column_count, frame_size[1] / row_count))


@lru_cache(maxsize=GEOMETRY_CACHE_SIZE)
def compute_local_weights(geometry: SceneGeometry) -> tuple[ZoneWeights, ...]:
    """Return `build_local_weights` of an opaque frame."""
    return build_local_weights(geometry, np.ones(create_local_grid(geometry.size).shape))


def build_local_weights(geometry: SceneGeometry, opacity_map: FloatArray) -> tuple[ZoneWeights, ...]:
    """Return each zone's weights on the local grid, with windows if the zone is on the ground plane."""
    grid, calibration = create_local_grid(geometry.size), geometry.calibration
    zones = []
    for zone in geometry.zones:
        weights = compute_zone_weights(zone.head_region, grid)
        if calibration and zone.is_on_ground:
            from crowdtally.scenes.windows import build_windows, measure_cells  # imports SciPy

            positions, areas = measure_cells(weights.cell_indices, *grid.compute_edges(), calibration.heads)
            if not (areas > 0).any():  # the area of a cell that touches the horizon is NaN
                raise SceneError(f"zone {zone.zone.name!r}: it is too small or too close to the horizon to measure")
            areas *= opacity_map.take(weights.cell_indices)
            is_visible = areas > 0
            weights = ZoneWeights(weights.cell_indices[is_visible], weights.coverage[is_visible])
            if is_visible.any():
                covered_areas = areas[is_visible] * weights.coverage
                windows = build_windows(positions[is_visible], covered_areas, calibration.peak_window_m2)
                weights = replace(weights, windows=windows)
        zones.append(weights)
    return tuple(zones)
