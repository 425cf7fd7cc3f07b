"""Apply a scene to a count: the figures of each zone."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely

from crowdtally.arrays import FloatArray
from crowdtally.inference.grids import CellGrid, resample_counts
from crowdtally.inference.interval import compute_region_interval
from crowdtally.inference.result import CountResult
from crowdtally.inference.warnings import SMALL_HEADS_WARNING, has_small_heads
from crowdtally.scenes.geometry import SceneGeometry, ZoneGeometry, resolve_geometry
from crowdtally.scenes.head_scale import ScaleCheck, check_ground_scale
from crowdtally.scenes.schema import Metric, Scene
from crowdtally.scenes.visibility import measure_visible_area
from crowdtally.scenes.weights import (
    CountWeights,
    ZoneWeights,
    build_local_weights,
    compute_count_weights,
    compute_local_weights,
    create_local_grid,
)


@dataclass(frozen=True, eq=False)
class ZoneResult:
    """The densities are None for a zone without visible area, and the peak for one that is not on the ground plane."""

    count: float
    prediction_interval: tuple[float, float]
    area_m2: float | None
    visible_area_m2: float | None
    warnings: tuple[str, ...]
    people_per_m2: float | None = None  # count / visible_area_m2
    peak_people_per_m2: float | None = None
    peak_window_m2: float | None = None  # the ground area over which the peak was measured
    peak_point: tuple[float, float] | None = None  # the window's centre at head height, in frame pixels
    alert_density_factor: float = 1.0  # see ScaleCheck

    def to_dict(self) -> dict[str, Any]:
        return {
            "count": self.count,
            "prediction_interval": list(self.prediction_interval),
            "area_m2": self.area_m2,
            "visible_area_m2": self.visible_area_m2,
            "people_per_m2": self.people_per_m2,
            "peak_people_per_m2": self.peak_people_per_m2,
            "peak_window_m2": self.peak_window_m2,
            "peak_point": self.peak_point and list(self.peak_point),
            "warnings": list(self.warnings),
        } | ({"alert_density_factor": self.alert_density_factor} if self.alert_density_factor != 1 else {})


@dataclass(frozen=True, eq=False)
class SceneResult:
    result: CountResult  # less the ignored areas, with the scene's and the zones' warnings appended
    unfiltered_result: CountResult  # with the heads in ignored areas, which must still be blurred
    zones: dict[str, ZoneResult]
    geometry: SceneGeometry
    ground_density_map: FloatArray  # people per square metre, on a grid that spans the frame; NaN outside the zones

    def get_metric(self, zone_name: str | None, metric: Metric) -> float:
        """Return one of `Scene.list_metrics`, for a zone or, if `zone_name` is None, for the whole frame."""
        return float(getattr(self.result if zone_name is None else self.zones[zone_name], metric))

    def get_alert_value(self, zone_name: str | None, metric: Metric) -> float:
        """Like `get_metric`, but a density is raised to what the heads' sizes imply if the scale is in doubt."""
        factor = 1 if zone_name is None or metric == "count" else self.zones[zone_name].alert_density_factor
        return factor * self.get_metric(zone_name, metric)

    def to_dict(self, *, include_points: bool = True) -> dict[str, Any]:
        """Return the object that `count --json --scene` prints."""
        record = self.result.to_dict(include_points=include_points)
        record["zones"] = {name: zone.to_dict() for name, zone in self.zones.items()}
        if self.geometry.calibration:
            record["ground_plane"] = self.geometry.calibration.to_dict()
        return record


def remove_ignored_areas(result: CountResult, geometry: SceneGeometry, weights: CountWeights) -> CountResult:
    if geometry.ignored_region.is_empty:
        return result
    density_map = (result.density_map * weights.counted_fraction).astype(np.float32)
    count = float(density_map.sum(dtype=np.float64))
    point_indices = np.flatnonzero(~shapely.intersects_xy(geometry.ignored_region, result.points))[: round(count)]
    point_scores = result.point_scores[point_indices]
    return replace(
        result,
        count=count,
        prediction_interval=compute_region_interval(result, count, point_scores),
        points=result.points[point_indices],
        point_scores=point_scores,
        density_map=density_map,
    )


def count_zone(result: CountResult, geometry: SceneGeometry, zone: ZoneGeometry, weights: ZoneWeights) -> ZoneResult:
    cells = replace(
        result,
        density_map=result.density_map.take(weights.cell_indices),
        head_size_map=None if result.head_size_map is None else result.head_size_map.take(weights.cell_indices),
    )
    count = float((cells.density_map * weights.coverage).sum())
    point_scores = result.point_scores[shapely.intersects_xy(zone.head_region, result.points)]
    visible_area, warnings = measure_visible_area(result, geometry, zone, weights)
    warnings += [SMALL_HEADS_WARNING] if has_small_heads(cells, weights.coverage) else []
    return ZoneResult(
        count=count,
        prediction_interval=compute_region_interval(result, count, point_scores),
        area_m2=zone.area_m2,
        visible_area_m2=visible_area,
        warnings=(*zone.warnings, *warnings),
        people_per_m2=count / visible_area if visible_area else None,
    )


def measure_local_densities(
    result: CountResult, grid: CellGrid, geometry: SceneGeometry, zones: dict[str, ZoneResult]
) -> tuple[dict[str, ZoneResult], FloatArray]:
    """Return `zones` with their peaks, and the map of people per square metre."""
    local_grid = create_local_grid(geometry.size)
    density_map = np.full(local_grid.shape, np.nan)
    if all(zone.people_per_m2 is None for zone in zones.values()):
        return zones, density_map
    counts, densities = resample_counts(result.density_map, grid, local_grid).ravel(), density_map.ravel()
    if result.opacity_map is None:
        local_weights = compute_local_weights(geometry)
    else:
        opaque_cells = resample_counts(result.opacity_map, grid, local_grid)
        all_cells = resample_counts(np.ones_like(result.opacity_map), grid, local_grid)
        local_weights = build_local_weights(geometry, (opaque_cells / all_cells).round(6))
    zones_with_peaks = dict(zones)
    for (name, zone), weights in zip(zones.items(), local_weights, strict=True):
        if zone.people_per_m2 is None:
            continue
        cell_densities: FloatArray | float = zone.people_per_m2
        if (windows := weights.windows) and geometry.calibration:
            window_densities = windows.compute_densities(counts[weights.cell_indices] * weights.coverage)
            cell_densities = window_densities[windows.cell_windows]
            peak_index = windows.peak_candidates[window_densities[windows.peak_candidates].argmax()]
            x, y = geometry.calibration.heads.map_to_image(windows.centers[[peak_index]])[0].round(1).tolist()
            zones_with_peaks[name] = replace(
                zone,
                peak_people_per_m2=max(float(window_densities[peak_index]), zone.people_per_m2),
                peak_window_m2=round(float(windows.areas[peak_index]), 1),
                peak_point=(x, y),
            )
        densities[weights.cell_indices] = np.fmax(densities[weights.cell_indices], cell_densities)
    return zones_with_peaks, density_map


def measure_scene(result: CountResult, scene: Scene) -> SceneResult:
    """Raise a SceneError if `scene` does not fit the image of `result`, or contradicts its heads' sizes."""
    geometry = resolve_geometry(scene, (result.width, result.height))
    grid = CellGrid(geometry.size, result.density_map.shape, result.cell_size)
    weights = compute_count_weights(geometry, grid)
    zones = {
        zone.zone.name: count_zone(result, geometry, zone, zone_weights)
        for zone, zone_weights in zip(geometry.zones, weights.zones, strict=True)
    }
    is_checked = scene.ground_plane and scene.ground_plane.check_scale
    scale_check = check_ground_scale(result, geometry) if is_checked else ScaleCheck()
    for name in (zone.name for zone in scene.zones if scene.is_on_ground(zone)):
        zones[name] = replace(
            zones[name],
            warnings=(*zones[name].warnings, *scale_check.warnings),
            alert_density_factor=scale_check.alert_density_factor,
        )
    zones, ground_density_map = measure_local_densities(result, grid, geometry, zones)
    warnings = (
        *result.warnings,
        *(geometry.calibration.warnings if geometry.calibration else ()),
        *(f"zone {name!r}: {warning}" for name, zone in zones.items() for warning in zone.warnings),
    )
    counted_result = replace(remove_ignored_areas(result, geometry, weights), warnings=warnings)
    return SceneResult(counted_result, result, zones, geometry, ground_density_map)
