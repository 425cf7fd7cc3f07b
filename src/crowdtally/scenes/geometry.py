"""A scene's polygons and ground plane, resolved for one frame size."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import shapely

from crowdtally.arrays import FloatArray
from crowdtally.scenes.ground import (
    GEOMETRY_CACHE_SIZE,
    CameraHeightError,
    ClickSensitivity,
    GroundCalibration,
    Size,
    prepare_control_points,
)
from crowdtally.scenes.projection import PlaneProjection, SceneError, WorldPointError, fit_homography
from crowdtally.scenes.schema import Scene, Zone

__all__ = [
    "GEOMETRY_CACHE_SIZE",
    "SceneError",
    "SceneGeometry",
    "ZoneGeometry",
    "resolve_geometry",
    "validate_geometry",
]

ASPECT_RATIO_TOLERANCE = 0.01
MAX_GROUND_DISTANCE_M = 5000.0  # from the control points; a vertex further away is taken to be on the horizon
MIN_VISIBLE_FRACTION = 0.98


@dataclass(frozen=True, eq=False)
class ZoneGeometry:
    zone: Zone
    is_on_ground: bool
    outline: FloatArray  # the zone's polygon in frame pixels
    head_region: shapely.Geometry  # the frame pixels whose heads the zone counts
    area_m2: float | None
    is_fully_visible: bool  # False if some of its heads are outside the frame or in an ignored area
    warnings: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class SceneGeometry:
    size: Size
    calibration: GroundCalibration | None
    zones: tuple[ZoneGeometry, ...]
    ignored_region: shapely.Geometry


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
    zone: Zone,
    vertices: FloatArray,
    calibration: GroundCalibration,
    sensitivity: ClickSensitivity,
    counted_region: shapely.Geometry,
) -> ZoneGeometry:
    world_vertices = project_zone_to_ground(zone.name, vertices, calibration.ground)
    warnings = sensitivity.check_zone(zone.name, vertices)
    area = float(shapely.Polygon(world_vertices).area)
    if calibration.ground.distortion:
        world_vertices = subdivide_edges(world_vertices, max(1, 512 // len(vertices)))
    head_vertices = calibration.heads.map_to_image(world_vertices)
    if np.isnan(head_vertices).any():
        raise SceneError(f"zone {zone.name!r}: it extends behind the camera at head height")
    head_polygon = shapely.make_valid(shapely.Polygon(head_vertices))
    outline = calibration.ground.map_to_image(world_vertices)
    is_fully_visible = counted_region.covers(head_polygon)
    return ZoneGeometry(zone, True, outline, head_polygon & counted_region, area, is_fully_visible, tuple(warnings))


def resolve_image_zone(
    zone: Zone, vertices: FloatArray, size: Size, counted_region: shapely.Geometry, *, has_image_size: bool
) -> ZoneGeometry:
    polygon = shapely.make_valid(shapely.Polygon(vertices))
    visible_fraction = (polygon & shapely.box(0, 0, *size)).area / polygon.area
    warnings = []
    if visible_fraction < MIN_VISIBLE_FRACTION:
        message = f"{1 - visible_fraction:.0%} of the polygon is outside the {size[0]} x {size[1]} frame"
        if zone.area_m2 is None:
            warnings.append(message)
        elif not has_image_size:  # the polygon was probably drawn at another resolution
            raise SceneError(f"zone {zone.name!r}: {message}, so area_m2 does not apply; set image_size")
    is_fully_visible = counted_region.covers(polygon)
    return ZoneGeometry(
        zone, False, vertices, polygon & counted_region, zone.area_m2, is_fully_visible, tuple(warnings)
    )


def calibrate_scene(scene: Scene, scene_size: Size) -> GroundCalibration | None:
    if scene.ground_plane is None:
        return None
    from crowdtally.scenes.calibration import calibrate_ground  # imports SciPy

    try:
        return calibrate_ground(scene.ground_plane, scene.lens, scene_size)
    except CameraHeightError as error:
        if error.ground:  # an ill-conditioned fit is the more basic fault, which camera_height_m does not correct
            sensitivity = ClickSensitivity(scene.ground_plane, error.ground)
            for zone in filter(scene.is_on_ground, scene.zones):
                if np.isfinite(error.ground.map_to_world(np.array(zone.polygon))).all():
                    sensitivity.check_zone(zone.name, np.array(zone.polygon))
        raise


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
    calibration, sensitivity = calibrate_scene(scene, scene_size), None
    if calibration and scene.ground_plane:
        ground, heads = (replace(plane, frame_scale=scale) for plane in (calibration.ground, calibration.heads))
        calibration = replace(calibration, ground=ground, heads=heads)
        sensitivity = ClickSensitivity(scene.ground_plane, ground)
    frame = shapely.box(0, 0, *size)
    ignored_polygons = [shapely.Polygon(np.array(area.polygon) * scale) for area in scene.ignored_areas]
    ignored_region = shapely.union_all([shapely.make_valid(polygon) for polygon in ignored_polygons]) & frame
    counted_region = frame - ignored_region
    zones = []
    for zone in scene.zones:
        vertices = np.array(zone.polygon) * scale
        if calibration and sensitivity and scene.is_on_ground(zone):
            zones.append(resolve_ground_zone(zone, vertices, calibration, sensitivity, counted_region))
        else:
            zones.append(
                resolve_image_zone(zone, vertices, size, counted_region, has_image_size=bool(scene.image_size))
            )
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
        world_points, image_points = prepare_control_points(scene.ground_plane, None)
        try:
            ground = PlaneProjection(fit_homography(world_points, image_points), None)
        except WorldPointError:  # the calibration repeats this error with the likeliest point, for an assumed frame
            width, height = np.abs(image_points.min(axis=0) + image_points.max(axis=0)).astype(int).tolist()
            calibrate_scene(scene, (width + 1, height + 1))
            raise
        for zone in filter(scene.is_on_ground, scene.zones):
            project_zone_to_ground(zone.name, np.array(zone.polygon), ground)
