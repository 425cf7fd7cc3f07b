"""Check the ground plane's unit against a second scale: the size of the heads that stand on it."""

from dataclasses import dataclass

import numpy as np
import shapely

from crowdtally.arrays import FloatArray
from crowdtally.inference.result import CountResult
from crowdtally.scenes.geometry import SceneGeometry
from crowdtally.scenes.projection import SceneError

TYPICAL_HEAD_SIZE_M = 0.25  # the square root of the area of a head's box
SIZE_TOLERANCE_PX = 5.0  # at the counted scale; the network predicts about 7 px for any smaller head
PLAUSIBLE_HEAD_SIZE_RANGE_M = (0.1, 0.4)  # allowing for SIZE_TOLERANCE_PX
MAX_PLAUSIBLE_RAW_SIZE_M = 0.75  # not allowing for it; high drone views give up to 0.6
MAX_HEAD_SIZE_M = 2.5  # a larger size is an error, not a warning
MIN_PIXELS_PER_METER = 2.5  # below this a whole person spans about one pixel
MIN_HEAD_SCORE = 0.3
MIN_HEAD_COUNT = 5

# These hold no figure of one frame, because `monitor` prints each distinct warning.
LARGE_SCALE_WARNING = (
    "the heads are too large for the ground plane's scale, so the density may be several times too low; check that "
    "world_points_m is in metres, not feet. Alerts use the density that the heads' sizes imply"
)
SMALL_SCALE_WARNING = (
    "the heads are too small for the ground plane's scale, so the density may be several times too high; check that "
    "world_points_m is in metres"
)


@dataclass(frozen=True)
class ScaleCheck:
    warnings: tuple[str, ...] = ()
    alert_density_factor: float = 1.0  # above 1 if the heads' sizes imply higher densities than the ground plane does


def select_sized_heads(result: CountResult, region: shapely.Geometry) -> tuple[FloatArray, FloatArray]:
    """Return the positions and the predicted sizes of the confident detections in `region`."""
    if result.head_size_map is None:
        return np.empty((0, 2)), np.empty(0)
    points = result.points[(result.point_scores >= MIN_HEAD_SCORE) & shapely.intersects_xy(region, result.points)]
    return points.astype(np.float64), result.head_size_map[result.locate_cells(points)].astype(np.float64)


def create_unit_error(evidence: str, geometry: SceneGeometry) -> SceneError:
    assert geometry.calibration
    return SceneError(
        f"ground_plane: {evidence}, and the camera would be at {geometry.calibration.camera_height_m:,.0f} m. Check "
        "that world_points_m is in metres, not feet, centimetres or millimetres; if it is right, set "
        "ground_plane.check_scale = false"
    )


def check_ground_scale(result: CountResult, geometry: SceneGeometry) -> ScaleCheck:
    """Raise a SceneError if the ground plane's areas are clearly too large. Warn if its scale is doubtful."""
    zones = [zone for zone in geometry.zones if zone.is_on_ground]
    if not (geometry.calibration and zones and result.card.subject == "people"):
        return ScaleCheck()
    resolution = geometry.calibration.ground.compute_resolutions(np.vstack([zone.outline for zone in zones])).max()
    if resolution < MIN_PIXELS_PER_METER:
        raise create_unit_error(f"a metre would span at most {resolution:.2g} px, too few to see a person", geometry)
    points, sizes = select_sized_heads(result, shapely.union_all([zone.head_region for zone in zones]))
    if len(points) < MIN_HEAD_COUNT:
        return ScaleCheck()
    resolutions = geometry.calibration.heads.compute_resolutions(points)
    nearest = np.argsort(-resolutions)[: max(MIN_HEAD_COUNT, len(points) // 3)]  # their sizes are the most accurate
    tolerances = np.array([[-1], [0], [1]]) * SIZE_TOLERANCE_PX / result.scale
    low, size, high = np.median((sizes[nearest] + tolerances) / resolutions[nearest], axis=1)
    if low > MAX_HEAD_SIZE_M:
        raise create_unit_error(f"the heads would measure {size:,.1f} m, not about {TYPICAL_HEAD_SIZE_M:g} m", geometry)
    if low > PLAUSIBLE_HEAD_SIZE_RANGE_M[1] or size > MAX_PLAUSIBLE_RAW_SIZE_M:
        return ScaleCheck((LARGE_SCALE_WARNING,), round(float(size / TYPICAL_HEAD_SIZE_M) ** 2, 1))
    return ScaleCheck((SMALL_SCALE_WARNING,) if high < PLAUSIBLE_HEAD_SIZE_RANGE_M[0] else ())
