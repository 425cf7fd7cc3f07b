"""The part of a zone's area on which heads can be counted in one frame."""

from dataclasses import dataclass

import numpy as np
import shapely

from crowdtally.inference.grids import CellGrid
from crowdtally.inference.result import CountResult
from crowdtally.scenes.geometry import MIN_VISIBLE_FRACTION, SceneGeometry, ZoneGeometry
from crowdtally.scenes.head_scale import select_sized_heads
from crowdtally.scenes.projection import PlaneProjection
from crowdtally.scenes.weights import ZoneWeights

MIN_PERSPECTIVE_HEAD_COUNT = 10
MIN_ZONE_HEAD_COUNT = 50  # with fewer in the visible part of the zone, the heads of the whole frame are used
MAX_DEPTH_RATIO = 4.0  # of a zone's far edge to its near edge; limits the extrapolation into the hidden part


@dataclass(frozen=True, eq=False)
class Perspective:
    projection: PlaneProjection  # its world areas are proportional to those on the zone's ground
    source: str


def estimate_perspective(result: CountResult, geometry: SceneGeometry, zone: ZoneGeometry) -> Perspective:
    """Use the ground plane, else the head sizes: on a plane, under a level camera, they are linear in the row."""
    if geometry.calibration and zone.is_on_ground:
        return Perspective(geometry.calibration.heads, "the ground plane")
    if geometry.calibration and np.isfinite(geometry.calibration.ground.map_to_world(zone.outline)).all():
        return Perspective(geometry.calibration.ground, "the ground plane")
    points, sizes = select_sized_heads(result, zone.head_region)
    if len(points) < MIN_ZONE_HEAD_COUNT:
        points, sizes = select_sized_heads(result, shapely.box(0, 0, *geometry.size))
    top, bottom = zone.outline[:, 1].min(), zone.outline[:, 1].max()
    middle = (top + bottom) / 2
    if len(points) < MIN_PERSPECTIVE_HEAD_COUNT or np.ptp(points[:, 1]) < (bottom - top) / 10:
        return Perspective(PlaneProjection(np.eye(3), None), "its share of the pixels, which ignores perspective")
    slope, middle_size = np.polyfit(points[:, 1] - middle, sizes, 1, w=1 / sizes)
    max_slope = (MAX_DEPTH_RATIO - 1) / (MAX_DEPTH_RATIO + 1) / (bottom - middle)
    relative_slope = np.clip(slope / max(middle_size, 1e-6), 0, max_slope)
    image_to_world = np.array([[1, 0, 0], [0, 1, -middle], [0, relative_slope, 1 - relative_slope * middle]])
    return Perspective(PlaneProjection(np.linalg.inv(image_to_world).astype(np.float64), None), "the heads' sizes")


def measure_opaque_fraction(result: CountResult, weights: ZoneWeights, projection: PlaneProjection) -> float:
    """Return the share of the ground under the cells of `weights` whose pixels are not transparent."""
    if result.opacity_map is None:
        return 1.0
    from crowdtally.scenes.windows import measure_cells  # imports SciPy

    grid = CellGrid((result.width, result.height), result.density_map.shape, result.cell_size)
    areas = np.nan_to_num(measure_cells(weights.cell_indices, *grid.compute_edges(), projection)[1]) * weights.coverage
    return float(areas @ result.opacity_map.take(weights.cell_indices) / areas.sum()) if areas.any() else 0.0


def measure_visible_area(
    result: CountResult, geometry: SceneGeometry, zone: ZoneGeometry, weights: ZoneWeights
) -> tuple[float | None, list[str]]:
    """Return the square metres of `zone` whose heads are in the frame, opaque and not ignored, and any warning."""
    if zone.area_m2 is None or (zone.is_fully_visible and result.opacity_map is None):
        return zone.area_m2, []
    perspective = estimate_perspective(result, geometry, zone)
    projection = perspective.projection
    fraction = 1.0
    if not zone.is_fully_visible:
        whole_area = zone.area_m2 if zone.is_on_ground else projection.measure_area(shapely.Polygon(zone.outline))
        fraction = min(1, projection.measure_area(zone.head_region) / whole_area)
    fraction *= measure_opaque_fraction(result, weights, projection)
    if fraction >= MIN_VISIBLE_FRACTION:
        return zone.area_m2 * fraction, []
    # The warning holds no figure that varies between frames, because `monitor` prints each distinct warning.
    share = f"{1 - fraction:.0%}" if zone.is_on_ground else "part"
    return zone.area_m2 * fraction, [
        f"heads over {share} of the zone are outside the frame, transparent or in an ignored area: count omits them, "
        f"and people_per_m2 is that of the visible area, estimated from {perspective.source}"
    ]
