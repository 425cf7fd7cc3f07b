"""Apply a scene to a count: the figures of each zone."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from crowdtally.inference.interval import compute_interval
from crowdtally.inference.result import CountResult
from crowdtally.inference.warnings import SMALL_HEADS_WARNING, has_small_heads
from crowdtally.scenes.geometry import SceneGeometry, ZoneGeometry, resolve_geometry
from crowdtally.scenes.projection import FloatArray
from crowdtally.scenes.schema import Metric, Scene
from crowdtally.scenes.weights import SceneWeights, ZoneWeights, compute_weights


@dataclass(frozen=True, eq=False)
class ZoneResult:
    """The densities are None for a zone without an area, and the peak for a zone that is not on the ground plane."""

    count: float
    prediction_interval: tuple[float, float]
    area_m2: float | None
    visible_area_m2: float | None
    warnings: tuple[str, ...]
    people_per_m2: float | None = None  # count / visible_area_m2
    peak_people_per_m2: float | None = None
    peak_window_m2: float | None = None  # the ground area over which the peak was measured
    peak_point: tuple[float, float] | None = None  # the window's centre at head height, in frame pixels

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
        }


@dataclass(frozen=True, eq=False)
class SceneResult:
    result: CountResult  # less the ignored areas, with the scene's and the zones' warnings appended
    zones: dict[str, ZoneResult]
    geometry: SceneGeometry
    ground_density_map: NDArray[np.float32]  # people per square metre at each density cell; NaN outside the zones

    def get_metric(self, zone_name: str | None, metric: Metric) -> float:
        """Return one of `Scene.list_metrics`, for a zone or, if `zone_name` is None, for the whole frame."""
        return float(getattr(self.result if zone_name is None else self.zones[zone_name], metric))

    def to_dict(self, *, include_points: bool = True) -> dict[str, Any]:
        """Return the object that `count --json --scene` prints."""
        record = self.result.to_dict(include_points=include_points)
        record["zones"] = {name: zone.to_dict() for name, zone in self.zones.items()}
        if self.geometry.calibration:
            record["ground_plane"] = self.geometry.calibration.to_dict()
        return record


def remove_ignored_areas(result: CountResult, geometry: SceneGeometry, weights: SceneWeights) -> CountResult:
    if geometry.ignored_region.is_empty:
        return result
    density_map = (result.density_map * weights.counted_fraction).astype(np.float32)
    count = float(density_map.sum(dtype=np.float64))
    point_indices = np.flatnonzero(~shapely.intersects_xy(geometry.ignored_region, result.points))[: round(count)]
    point_scores = result.point_scores[point_indices]
    return replace(
        result,
        count=count,
        prediction_interval=compute_interval(result.card.interval, count, point_scores),
        points=result.points[point_indices],
        point_scores=point_scores,
        density_map=density_map,
    )


def measure_zone(
    result: CountResult,
    geometry: SceneGeometry,
    zone: ZoneGeometry,
    weights: ZoneWeights,
    ground_densities: NDArray[np.float32],
) -> ZoneResult:
    """Also writes the zone's local densities into the flat `ground_densities`."""
    cells = replace(
        result,
        density_map=result.density_map.take(weights.cell_indices),
        head_size_map=None if result.head_size_map is None else result.head_size_map.take(weights.cell_indices),
    )
    cell_counts: FloatArray = cells.density_map * weights.coverage
    count = float(cell_counts.sum())
    point_scores = result.point_scores[shapely.intersects_xy(zone.head_region, result.points)]
    interval = compute_interval(result.card.interval, count, point_scores)
    warnings = (*zone.warnings, SMALL_HEADS_WARNING) if has_small_heads(cells, weights.coverage) else zone.warnings
    zone_result = ZoneResult(count, interval, zone.area_m2, zone.visible_area_m2, warnings)
    if not zone.visible_area_m2:
        return zone_result
    mean_density = count / zone.visible_area_m2
    windows = weights.windows
    if windows is None or geometry.calibration is None:
        ground_densities[weights.cell_indices] = np.fmax(ground_densities[weights.cell_indices], mean_density)
        return replace(zone_result, people_per_m2=mean_density)
    densities = windows.compute_densities(cell_counts)
    cell_densities = densities[windows.cell_bins]
    ground_densities[weights.cell_indices] = np.fmax(ground_densities[weights.cell_indices], cell_densities)
    peak_index = windows.peak_candidates[densities[windows.peak_candidates].argmax()]
    peak_x, peak_y = geometry.calibration.heads.map_to_image(windows.centers[[peak_index]])[0].round(1).tolist()
    return replace(
        zone_result,
        people_per_m2=mean_density,
        peak_people_per_m2=max(float(densities[peak_index]), mean_density),
        peak_window_m2=round(float(windows.areas[peak_index]), 1),
        peak_point=(peak_x, peak_y),
    )


def measure_scene(result: CountResult, scene: Scene) -> SceneResult:
    """Raise a SceneError if `scene` does not fit the image of `result`."""
    geometry = resolve_geometry(scene, (result.width, result.height))
    weights = compute_weights(geometry, scene.ground_plane, result.density_map.shape, tuple(result.cell_size))
    ground_densities = np.full(result.density_map.size, np.nan, np.float32)
    zones = {
        zone.zone.name: measure_zone(result, geometry, zone, zone_weights, ground_densities)
        for zone, zone_weights in zip(geometry.zones, weights.zones, strict=True)
    }
    warnings = (
        *result.warnings,
        *(geometry.calibration.warnings if geometry.calibration else ()),
        *(f"zone {name!r}: {warning}" for name, zone in zones.items() for warning in zone.warnings),
    )
    counted_result = replace(remove_ignored_areas(result, geometry, weights), warnings=warnings)
    return SceneResult(counted_result, zones, geometry, ground_densities.reshape(result.density_map.shape))
