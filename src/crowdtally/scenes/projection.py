"""Projective maps between the image and the ground. Point arrays have the shape (N, 2)."""

from dataclasses import dataclass

import numpy as np
import shapely

from crowdtally.arrays import FloatArray
from crowdtally.errors import CrowdtallyError

MIN_SPREAD_RATIO = 0.002  # points whose minor axis is shorter than this fraction of their major axis are collinear


class SceneError(CrowdtallyError):
    """A scene's geometry is invalid, or does not fit a frame."""


class WorldPointError(SceneError):
    """The world points are degenerate, or no camera sees them in the order of the image points."""


def apply_homography(matrix: FloatArray, points: FloatArray) -> FloatArray:
    """Map `points`. The result is NaN where the homogeneous coordinate is not positive: beyond the horizon."""
    mapped = points @ matrix[:, :2].T + matrix[:, 2]
    return np.asarray(mapped[:, :2] / np.where(mapped[:, 2:] > 0, mapped[:, 2:], np.nan))


def is_collinear(points: FloatArray) -> bool:
    major_spread, minor_spread = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    return bool(minor_spread <= MIN_SPREAD_RATIO * major_spread)


def validate_control_points(points: FloatArray, key: str, error_type: type[SceneError] = SceneError) -> None:
    """A homography needs four points of which no three are collinear."""
    points = np.unique(points, axis=0)
    if len(points) < 4:
        raise error_type(f"ground_plane.{key}: needs 4 distinct control points, got {len(points)}")
    if any(is_collinear(np.delete(points, index, axis=0)) for index in range(len(points))):
        raise error_type(
            f"ground_plane.{key}: the control points are collinear; use four of which no three lie on one line"
        )


def compute_normalization(points: FloatArray) -> FloatArray:
    center = points.mean(axis=0)
    scale = 1 / np.sqrt(np.mean((points - center) ** 2))
    return np.array([[scale, 0, -scale * center[0]], [0, scale, -scale * center[1]], [0, 0, 1]])


def solve_homography(world_points: FloatArray, image_points: FloatArray) -> FloatArray:
    """Return the ground-to-image homography, by the normalised direct linear transform."""
    world_normalization, image_normalization = compute_normalization(world_points), compute_normalization(image_points)
    source = np.column_stack([apply_homography(world_normalization, world_points), np.ones(len(world_points))])
    target = apply_homography(image_normalization, image_points)
    zeros = np.zeros_like(source)
    equations = np.block([[source, zeros, -target[:, :1] * source], [zeros, source, -target[:, 1:] * source]])
    solution = np.linalg.svd(equations, full_matrices=len(equations) < 9)[2][-1].reshape(3, 3)
    matrix: FloatArray = np.linalg.inv(image_normalization) @ (solution * np.sign(solution[2, 2])) @ world_normalization
    return matrix


def fit_homography(world_points: FloatArray, image_points: FloatArray) -> FloatArray:
    """Like `solve_homography`, but raise a SceneError if the points are degenerate or out of order."""
    validate_control_points(image_points, "image_points")
    validate_control_points(world_points, "world_points_m", WorldPointError)
    matrix = solve_homography(world_points, image_points)
    if np.isnan(apply_homography(matrix, world_points)).any():
        raise WorldPointError(
            "ground_plane: image_points and world_points_m must list the same points in the same order"
        )
    return matrix


class LensDistortion:
    """OpenCV's radial and tangential model.

    The polynomial is only meaningful while it increases with the radius. Past that radius its factor is held
    constant, so that the map is invertible and no point outside the frame is mapped into it.
    """

    def __init__(self, coefficients: tuple[float, ...], focal_length: float, principal_point: FloatArray) -> None:
        k1, k2, self.p1, self.p2, k3, k4, k5, k6 = (*coefficients, *[0.0] * (8 - len(coefficients)))
        self.focal_length, self.principal_point = focal_length, principal_point
        radii = np.linspace(0, 4, 8001)
        with np.errstate(all="ignore"):
            factors = np.polyval([k3, k2, k1, 1], radii**2) / np.polyval([k6, k5, k4, 1], radii**2)
            is_increasing = np.append(np.diff(radii * factors) > 0, False)
        valid_count = int(is_increasing.argmin()) + 1
        self.radii, self.factors = radii[:valid_count], factors[:valid_count]

    def compute_tangential_offset(self, points: FloatArray) -> FloatArray:
        x, y = np.clip(points, -self.radii[-1], self.radii[-1]).T
        x_offset = 2 * self.p1 * x * y + self.p2 * (3 * x * x + y * y)
        y_offset = self.p1 * (x * x + 3 * y * y) + 2 * self.p2 * x * y
        return np.column_stack([x_offset, y_offset])

    def distort_points(self, pixels: FloatArray) -> FloatArray:
        points = (pixels - self.principal_point) / self.focal_length
        factors = np.interp(np.hypot(*points.T), self.radii, self.factors)[:, None]
        distorted = points * factors + self.compute_tangential_offset(points)
        return np.asarray(distorted * self.focal_length + self.principal_point)

    def undistort_points(self, pixels: FloatArray) -> FloatArray:
        points = distorted = (pixels - self.principal_point) / self.focal_length
        for _ in range(8 if self.p1 or self.p2 else 1):
            radial = distorted - self.compute_tangential_offset(points)
            points = radial / np.interp(np.hypot(*radial.T), self.radii * self.factors, self.factors)[:, None]
        return np.asarray(points * self.focal_length + self.principal_point)


@dataclass(frozen=True, eq=False)
class PlaneProjection:
    """The map between frame pixels and metres on one horizontal plane."""

    homography: FloatArray  # metres to undistorted pixels of the scene's image_size
    distortion: LensDistortion | None
    frame_scale: tuple[float, float] = (1.0, 1.0)  # frame pixels per scene pixel

    def map_to_image(self, world_points: FloatArray) -> FloatArray:
        pixels = apply_homography(self.homography, world_points)
        return np.asarray((self.distortion.distort_points(pixels) if self.distortion else pixels) * self.frame_scale)

    def map_to_world(self, image_points: FloatArray) -> FloatArray:
        pixels = image_points / np.array(self.frame_scale)
        pixels = self.distortion.undistort_points(pixels) if self.distortion else pixels
        return apply_homography(np.linalg.inv(self.homography).astype(np.float64), pixels)

    def compute_jacobians(self, image_points: FloatArray) -> FloatArray:
        """Return (N, 2, 2) derivatives of `map_to_world`, in metres per pixel."""
        step, world_points = 1e-3, self.map_to_world(image_points)
        return (
            np.stack([self.map_to_world(image_points + offset) - world_points for offset in step * np.eye(2)], 2) / step
        )

    def compute_resolutions(self, image_points: FloatArray) -> FloatArray:
        """Return pixels per metre across the line of sight, where nothing is foreshortened; 0 beyond the horizon."""
        jacobians = np.nan_to_num(self.compute_jacobians(image_points))
        lengths = np.linalg.svd(jacobians, compute_uv=False)[:, 1]
        return np.asarray(1 / np.where(lengths > 0, lengths, np.inf))

    def measure_area(self, image_region: shapely.Geometry) -> float:
        """Return square metres. With distortion, edges are subdivided so that they can curve."""
        if self.distortion:
            image_region = shapely.segmentize(image_region, max(16, image_region.length / 10_000))
        return float(shapely.transform(image_region, self.map_to_world).area)
