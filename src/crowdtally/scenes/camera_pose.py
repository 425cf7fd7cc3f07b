"""The camera's position from ground control points.

A head at height h is seen where the ground is at nadir + (position - nadir) / (1 - h / camera_height), so the
parallax correction needs the camera's nadir and height. Both follow from the control points once the focal length
is known, and the control points determine that only if the view has perspective. The pose is therefore fitted at a
range of focal lengths, and the range of heights that fit about equally well says whether the height is determined.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from crowdtally.arrays import FloatArray
from crowdtally.scenes.projection import SceneError
from crowdtally.scenes.schema import GroundPlane

FOCAL_LENGTH_RANGE = (0.2, 12.0)  # in image diagonals: fields of view from 136 to 5 degrees
POINT_ERROR = 0.001  # the assumed standard error of an image point, in image diagonals
PLAUSIBLE_CHI_SQUARE = 4.0
DISAGREEMENT_CHI_SQUARE = 16.0
DISAGREEMENT_HEIGHT_RATIO = 1.15
MAX_HEIGHT_RATIO = 2.0  # of the implied height to camera_height_m; the areas grow with its square
WARNING_DENSITY_RATIO = 1.2  # of the highest density to the lowest over the plausible heights
ERROR_DENSITY_RATIO = 1.35

# A parameter vector is: rotation vector (3), nadir (2), log height, log focal length.
LOG_HEIGHT, LOG_FOCAL_LENGTH = 5, 6


@dataclass(frozen=True, eq=False)
class PoseFit:
    parameters: FloatArray
    squared_error: float

    @property
    def height(self) -> float:
        return float(np.exp(self.parameters[LOG_HEIGHT]))

    @property
    def focal_length(self) -> float:
        return float(np.exp(self.parameters[LOG_FOCAL_LENGTH]))

    @property
    def nadir(self) -> FloatArray:
        return self.parameters[3:5]


def project_world_points(parameters: FloatArray, world_points: FloatArray, up_sign: float) -> FloatArray:
    height, focal_length = np.exp(np.clip(parameters[LOG_HEIGHT:], -20, 20))
    rotation = Rotation.from_rotvec(parameters[:3]).as_matrix()
    rays = (world_points - parameters[3:5]) @ rotation[:, :2].T - up_sign * height * rotation[:, 2]
    return np.asarray(focal_length * rays[:, :2] / np.maximum(rays[:, 2:], 1e-6))


class PoseSolver:
    """Fits a pinhole camera. Image points are relative to the principal point, in image diagonals."""

    def __init__(self, world_points: FloatArray, image_points: FloatArray, homography: FloatArray) -> None:
        self.world_points, self.image_points, self.homography = world_points, image_points, homography
        self.up_sign = -np.sign(np.linalg.det(homography))  # -1 if the world axes are left-handed

    def refine_fit(self, initial: FloatArray, fixed: dict[int, float]) -> PoseFit:
        """Minimise the reprojection error, with the parameters at the indices of `fixed` held at those values."""
        parameters = initial.copy()
        parameters[list(fixed)] = list(fixed.values())
        free_indices = [index for index in range(len(parameters)) if index not in fixed]

        def compute_residuals(values: FloatArray) -> FloatArray:
            parameters[free_indices] = values
            return (project_world_points(parameters, self.world_points, self.up_sign) - self.image_points).ravel()

        solution = least_squares(compute_residuals, parameters[free_indices], method="lm", ftol=1e-4, max_nfev=200)
        parameters[free_indices] = solution.x
        return PoseFit(parameters, 2 * float(solution.cost))

    def fit_at_focal_length(self, focal_length: float) -> PoseFit:
        """Start from the decomposition of the homography into [r1 r2 t]."""
        columns: FloatArray = self.homography / np.array([[focal_length], [focal_length], [1.0]])
        left, singular_values, right = np.linalg.svd(columns[:, :2], full_matrices=False)
        axes = left @ right
        rotation = np.column_stack([axes, np.cross(axes[:, 0], axes[:, 1])])
        position = -rotation.T @ columns[:, 2] / singular_values.mean()
        initial = [*Rotation.from_matrix(rotation).as_rotvec(), *position[:2], np.log(abs(position[2]) + 1e-6), 0]
        return self.refine_fit(np.array(initial), {LOG_FOCAL_LENGTH: np.log(focal_length)})

    def fit_focal_length_profile(self) -> list[PoseFit]:
        """Return fits across FOCAL_LENGTH_RANGE, and densely around the best of them."""
        focal_lengths = np.geomspace(*FOCAL_LENGTH_RANGE, 19)
        fits = [self.fit_at_focal_length(focal_length) for focal_length in focal_lengths]
        best_index = int(np.argmin([fit.squared_error for fit in fits]))
        neighbors = focal_lengths[max(best_index - 1, 0) : best_index + 2]
        fits += [self.fit_at_focal_length(value) for value in np.geomspace(neighbors[0], neighbors[-1], 10)[1:-1]]
        optimum = self.refine_fit(select_best_fit(fits).parameters, {})
        is_in_range = FOCAL_LENGTH_RANGE[0] <= optimum.focal_length <= FOCAL_LENGTH_RANGE[1]
        return [*fits, optimum] if is_in_range else fits


def select_best_fit(fits: list[PoseFit]) -> PoseFit:
    return min(fits, key=lambda fit: fit.squared_error)


def check_height_range(heights: list[float], head_height: float) -> list[str]:
    """Warn, or raise a SceneError, if the plausible camera `heights` imply different densities."""
    low_factor, high_factor = (max(1 - head_height / height, 1e-6) ** 2 for height in (min(heights), max(heights)))
    message = (
        f"the control points do not determine the camera height (any from {min(heights):.1f} to "
        f"{max(heights):.1f} m fits), which the head-height correction needs; set ground_plane.camera_height_m"
    )
    if high_factor > ERROR_DENSITY_RATIO * low_factor:
        raise SceneError(message)
    return [message] if high_factor > WARNING_DENSITY_RATIO * low_factor else []


def select_camera_pose(
    solver: PoseSolver, fits: list[PoseFit], plane: GroundPlane, *, is_focal_length_known: bool
) -> tuple[PoseFit, list[str]]:
    """Reconcile `fits` with the plane's `camera_height_m`. Return the fit to use, and any warning about its height."""
    camera_height, head_height = plane.camera_height_m, plane.head_height_m
    fit = select_best_fit(fits)
    variance = max(POINT_ERROR**2, fit.squared_error / (solver.image_points.size - len(fit.parameters)))
    warnings = []
    if camera_height is None:
        max_error = fit.squared_error + PLAUSIBLE_CHI_SQUARE * variance
        warnings = check_height_range([other.height for other in fits if other.squared_error <= max_error], head_height)
    else:
        fixed: dict[int, float] = {LOG_HEIGHT: np.log(camera_height)}
        fixed |= {LOG_FOCAL_LENGTH: fit.parameters[LOG_FOCAL_LENGTH]} if is_focal_length_known else {}
        nearest_fit = min(fits, key=lambda other: abs(np.log(other.height / camera_height)))
        constrained_fit = select_best_fit([solver.refine_fit(start.parameters, fixed) for start in (fit, nearest_fit)])
        if constrained_fit.squared_error <= fit.squared_error + DISAGREEMENT_CHI_SQUARE * variance:
            fit = constrained_fit
        elif fit.height > MAX_HEIGHT_RATIO * camera_height:
            raise SceneError(
                f"camera_height_m is {camera_height:g}, but the control points put the camera at {fit.height:,.1f} m; "
                "check that both are in metres, not feet, centimetres or millimetres"
            )
        elif max(fit.height / camera_height, camera_height / fit.height) > DISAGREEMENT_HEIGHT_RATIO:
            warnings.append(
                f"camera_height_m is {camera_height:g}, which disagrees with the {fit.height:.1f} m that the control "
                "points imply; using the lower, which gives the higher density. Check both, and add [lens] for a "
                "cropped or distorted image"
            )
            fit = min(fit, constrained_fit, key=lambda other: other.height)
    if fit.height <= head_height:
        raise SceneError(
            f"the control points put the camera at {fit.height:.1f} m, not above head_height_m "
            f"({head_height:g}); check that world_points_m is in metres and in the order of image_points"
        )
    return fit, warnings
