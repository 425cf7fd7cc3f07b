"""A fitted ground plane, and how much click error changes the areas that it gives."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import shapely

from crowdtally.arrays import FloatArray
from crowdtally.scenes.projection import LensDistortion, PlaneProjection, SceneError, solve_homography
from crowdtally.scenes.schema import GroundPlane

type Size = tuple[int, int]

GEOMETRY_CACHE_SIZE = 64  # also the limit on the cameras in one process
CLICK_ERROR_PX = 1.5  # the standard error of each image coordinate of a control point
PERTURBATION_PX = 3 * CLICK_ERROR_PX  # reaches a nearby singularity, which the derivative would miss
WARNING_AREA_ERROR = 0.1
MAX_AREA_ERROR = 0.2


class CameraHeightError(SceneError):
    """The control points give the projection `ground`, but no usable camera height."""

    def __init__(self, message: str, ground: PlaneProjection | None = None) -> None:
        super().__init__(message)
        self.ground = ground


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


def prepare_control_points(plane: GroundPlane, distortion: LensDistortion | None) -> tuple[FloatArray, FloatArray]:
    """World coordinates are relative to the mean of the control points, so that their origin is arbitrary."""
    world_points, image_points = np.array(plane.world_points_m), np.array(plane.image_points)
    return world_points - world_points.mean(axis=0), (
        distortion.undistort_points(image_points) if distortion else image_points
    )


class ClickSensitivity:
    """The ground plane, fitted again with each image coordinate moved by PERTURBATION_PX in each direction."""

    def __init__(self, plane: GroundPlane, ground: PlaneProjection) -> None:
        world_points, image_points = prepare_control_points(plane, ground.distortion)
        self.ground = ground
        self.perturbed_planes = []
        for index, axis, offset in product(range(len(image_points)), range(2), (-PERTURBATION_PX, PERTURBATION_PX)):
            moved_points = image_points.copy()
            moved_points[index, axis] += offset
            self.perturbed_planes.append(replace(ground, homography=solve_homography(world_points, moved_points)))

    def compute_area_variances(self, vertices: FloatArray) -> FloatArray:
        """Return each control point's contribution to the variance of the log area of the polygon `vertices`."""
        world_polygons = np.array([plane.map_to_world(vertices) for plane in (self.ground, *self.perturbed_planes)])
        is_on_ground = np.isfinite(world_polygons).all(axis=(1, 2))
        areas = np.full(len(world_polygons), np.inf)
        areas[is_on_ground] = shapely.area(shapely.polygons(world_polygons[is_on_ground]))
        log_errors = np.log(areas[1:] / areas[0]).reshape(-1, 2, 2) * CLICK_ERROR_PX / PERTURBATION_PX
        return np.asarray(np.square(log_errors).max(axis=2).sum(axis=1))  # the worse direction, on both axes

    def check_zone(self, name: str, vertices: FloatArray) -> list[str]:
        """Warn, or raise a SceneError, if the control points determine the area of a zone poorly."""
        variances = self.compute_area_variances(vertices)
        error = float(np.expm1(min(np.sqrt(variances.sum()), 10)))
        if error <= WARNING_AREA_ERROR:
            return []
        effect = f"of {CLICK_ERROR_PX:g} px changes the density by {error:.0%}"
        if error >= 1:
            effect = "of a few pixels can change the density severalfold"
        message = (
            f"the ground plane is ill-conditioned: a click error {effect}, mostly through point "
            f"{variances.argmax() + 1}. Spread the control points around the zone, with no three near one line, and "
            "keep the zone away from the horizon"
        )
        if error > MAX_AREA_ERROR:
            raise SceneError(f"zone {name!r}: {message}")
        return [message]
