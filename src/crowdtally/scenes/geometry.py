"""A scene's polygons and ground plane, resolved for one frame size."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import shapely

from crowdtally.scenes.projection import FloatArray, LensDistortion, PlaneProjection, SceneError, fit_homography
from crowdtally.scenes.schema import GroundPlane, Lens, Scene, Zone

__all__ = ["GroundCalibration", "SceneError", "SceneGeometry", "ZoneGeometry", "resolve_geometry", "validate_geometry"]

type Size = tuple[int, int]

GEOMETRY_CACHE_SIZE = 64  # also the limit on the cameras in one process
ASPECT_RATIO_TOLERANCE = 0.01
MAX_GROUND_DISTANCE_M = 5000.0  # from the control points; a vertex further away is taken to be on the horizon
MAX_REPROJECTION_ERROR = 0.005  # in image diagonals
MIN_VISIBLE_FRACTION = 0.98


@dataclass(frozen=True, eq=False)
class GroundCalibration:
    ground: PlaneProjection  # where the ground is seen
    heads: PlaneProjection  # where the head of a person who stands at a ground position is seen
    peak_window_m2: float
    camera_height_m: float
    focal_length_px: float  # pixels of the scene's image_size, as is the error
    reprojection_error_px: float
    warnings: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        keys = ("camera_height_m", "focal_length_px", "reprojection_error_px")
        return {key: round(getattr(self, key), 3) for key in keys}


@dataclass(frozen=True, eq=False)
class ZoneGeometry:
    zone: Zone
    is_on_ground: bool
    outline: FloatArray  # the zone's polygon in frame pixels
    head_region: shapely.Geometry  # the frame pixels whose heads the zone counts
    area_m2: float | None
    visible_area_m2: float | None  # the ground whose people's heads are in the frame and not in an ignored area
    warnings: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class SceneGeometry:
    size: Size
    calibration: GroundCalibration | None
    zones: tuple[ZoneGeometry, ...]
    ignored_region: shapely.Geometry


def fit_ground_projection(plane: GroundPlane, lens: Lens | None, center: FloatArray) -> PlaneProjection:
    """World coordinates are relative to the mean of the control points, so that their origin is arbitrary."""
    distortion = LensDistortion(lens.distortion, lens.focal_length_px, center) if lens and lens.distortion else None
    return PlaneProjection(fit_homography(*prepare_control_points(plane, distortion)), distortion)


def prepare_control_points(plane: GroundPlane, distortion: LensDistortion | None) -> tuple[FloatArray, FloatArray]:
    world_points, image_points = np.array(plane.world_points_m), np.array(plane.image_points)
    return world_points - world_points.mean(axis=0), (
        distortion.undistort_points(image_points) if distortion else image_points
    )


@lru_cache(maxsize=GEOMETRY_CACHE_SIZE)
def calibrate_ground(plane: GroundPlane, lens: Lens | None, size: Size) -> GroundCalibration:
    from crowdtally.scenes.camera_pose import fit_camera_pose  # imports SciPy

    principal_point = np.array(lens.principal_point) if lens and lens.principal_point else np.array(size) / 2
    ground = fit_ground_projection(plane, lens, principal_point)
    diagonal = float(np.hypot(*size))
    pose = fit_camera_pose(
        *prepare_control_points(plane, ground.distortion),
        ground.homography,
        principal_point=principal_point,
        diagonal=diagonal,
        focal_length=lens.focal_length_px if lens else None,
        camera_height=plane.camera_height_m,
        head_height=plane.head_height_m,
    )
    warnings = pose.warnings
    if pose.reprojection_error_px > MAX_REPROJECTION_ERROR * diagonal:
        warnings += (
            f"the control points' reprojection error is {pose.reprojection_error_px:.1f} px; check their order and "
            "distances, and add [lens] for a cropped or distorted image",
        )
    magnification = 1 / (1 - plane.head_height_m / pose.height_m)
    parallax = np.diag([magnification, magnification, 1.0])
    parallax[:2, 2] = pose.nadir * (1 - magnification)
    heads = replace(ground, homography=ground.homography @ parallax)
    return GroundCalibration(
        ground, heads, plane.peak_window_m2, pose.height_m, pose.focal_length_px, pose.reprojection_error_px, warnings
    )


def project_zone_to_ground(name: str, vertices: FloatArray, ground: PlaneProjection) -> FloatArray:
    world_vertices = ground.map_to_world(vertices)
    is_on_ground = np.hypot(*world_vertices.T) <= MAX_GROUND_DISTANCE_M  # False for NaN
    if not is_on_ground.all():
        x, y = vertices[is_on_ground.argmin()]
        raise SceneError(f"zone {name!r}: the vertex [{x:g}, {y:g}] is at or above the horizon of [ground_plane]")
    return world_vertices


def subdivide_edges(vertices: FloatArray, segment_count: int) -> FloatArray:
    """Split each edge, so that a polygon can follow lens distortion."""
    return np.linspace(vertices, np.roll(vertices, -1, axis=0), segment_count, endpoint=False, axis=1).reshape(-1, 2)


def resolve_ground_zone(
    zone: Zone, vertices: FloatArray, calibration: GroundCalibration, counted_region: shapely.Geometry
) -> ZoneGeometry:
    world_vertices = project_zone_to_ground(zone.name, vertices, calibration.ground)
    area = float(shapely.Polygon(world_vertices).area)
    if calibration.ground.distortion:
        world_vertices = subdivide_edges(world_vertices, max(1, 512 // len(vertices)))
    head_vertices = calibration.heads.map_to_image(world_vertices)
    if np.isnan(head_vertices).any():
        raise SceneError(f"zone {zone.name!r}: it extends behind the camera at head height")
    head_polygon = shapely.make_valid(shapely.Polygon(head_vertices))
    head_region = head_polygon & counted_region
    visible_area = area
    if not counted_region.covers(head_polygon):
        visible_ground = shapely.transform(shapely.segmentize(head_region, 16), calibration.heads.map_to_world)
        visible_area = min(area, float(visible_ground.area))
    warnings = []
    if visible_area < MIN_VISIBLE_FRACTION * area:
        warnings.append(
            f"heads over {1 - visible_area / area:.0%} of the zone are outside the frame or in an ignored area: "
            f"count omits them, and people_per_m2 is that of the visible {visible_area:.1f} m2"
        )
    outline = calibration.ground.map_to_image(world_vertices)
    return ZoneGeometry(zone, True, outline, head_region, area, visible_area, tuple(warnings))


def resolve_image_zone(zone: Zone, vertices: FloatArray, size: Size, counted_region: shapely.Geometry) -> ZoneGeometry:
    polygon = shapely.make_valid(shapely.Polygon(vertices))
    visible_fraction = (polygon & shapely.box(0, 0, *size)).area / polygon.area
    warnings = []
    if visible_fraction < MIN_VISIBLE_FRACTION:
        message = f"{1 - visible_fraction:.0%} of the polygon is outside the {size[0]} x {size[1]} frame"
        if zone.area_m2 is not None:
            raise SceneError(f"zone {zone.name!r}: {message}, so area_m2 does not apply; check image_size")
        warnings.append(message)
    return ZoneGeometry(zone, False, vertices, polygon & counted_region, zone.area_m2, zone.area_m2, tuple(warnings))


@lru_cache(maxsize=GEOMETRY_CACHE_SIZE)
def resolve_geometry(scene: Scene, size: Size) -> SceneGeometry:
    """Raise a SceneError if `scene` does not fit a frame of `size`."""
    scene_size = scene.image_size or size
    scale = (size[0] / scene_size[0], size[1] / scene_size[1])
    if abs(scale[0] / scale[1] - 1) > ASPECT_RATIO_TOLERANCE:
        raise SceneError(
            f"the frame is {size[0]} x {size[1]}, a different shape (aspect ratio) from the scene's image_size, "
            f"{scene_size[0]} x {scene_size[1]}"
        )
    calibration = calibrate_ground(scene.ground_plane, scene.lens, scene_size) if scene.ground_plane else None
    if calibration:
        ground, heads = (replace(plane, frame_scale=scale) for plane in (calibration.ground, calibration.heads))
        calibration = replace(calibration, ground=ground, heads=heads)
    frame = shapely.box(0, 0, *size)
    ignored_polygons = [shapely.Polygon(np.array(area.polygon) * scale) for area in scene.ignored_areas]
    ignored_region = shapely.union_all([shapely.make_valid(polygon) for polygon in ignored_polygons]) & frame
    counted_region = frame - ignored_region
    zones = []
    for zone in scene.zones:
        vertices = np.array(zone.polygon) * scale
        if calibration and scene.is_on_ground(zone):
            zones.append(resolve_ground_zone(zone, vertices, calibration, counted_region))
        else:
            zones.append(resolve_image_zone(zone, vertices, size, counted_region))
        if zones[-1].head_region.area == 0:
            raise SceneError(
                f"zone {zone.name!r}: its heads are all outside the {size[0]} x {size[1]} frame or in ignored areas; "
                "check the polygon and image_size"
            )
    return SceneGeometry(size, calibration, tuple(zones), ignored_region)


def validate_geometry(scene: Scene) -> None:
    """Raise a SceneError for every fault that can be found without a frame."""
    if scene.image_size:
        resolve_geometry(scene, scene.image_size)
    elif scene.ground_plane:
        ground = fit_ground_projection(scene.ground_plane, None, np.zeros(2))
        for zone in filter(scene.is_on_ground, scene.zones):
            project_zone_to_ground(zone.name, np.array(zone.polygon), ground)
