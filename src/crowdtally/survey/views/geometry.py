"""Homographies between views, in pixels from the top left corner of the upright frame.

A homography is scaled to a determinant of 1, so a point is in front of the target camera where its third coordinate
is positive. This holds for any product of homographies, including one that turns the camera around.
"""

import numpy as np
import shapely
from numpy.typing import ArrayLike

from crowdtally.arrays import FloatArray
from crowdtally.images.decoding import Size

type Homography = FloatArray  # (3, 3)
type Points = FloatArray  # (N, 2)

MAX_ANISOTROPY = 3.0  # the ratio of a homography's largest local scale to its smallest
MAX_SCALE_CHANGE = 64.0


def normalize_homography(matrix: ArrayLike) -> Homography:
    homography = np.asarray(matrix, np.float64)
    normalized: Homography = homography / (np.cbrt(np.linalg.det(homography)) or 1.0)
    return normalized


def invert_homography(homography: Homography) -> Homography:
    return np.linalg.inv(homography).astype(np.float64)


def create_resize(source_size: Size, target_size: Size) -> Homography:
    return normalize_homography(np.diag([*np.divide(target_size, source_size), 1]))


def create_translation(x: float, y: float) -> Homography:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def convert_to_pixel_indices(homography: Homography) -> Homography:
    """Return `homography` for OpenCV's warps, whose origin is the centre of the first pixel."""
    converted: Homography = create_translation(-0.5, -0.5) @ homography @ create_translation(0.5, 0.5)
    return converted


def get_corners(size: Size, margin: float = 0.0) -> Points:
    """Return the frame's corners, moved inwards by the share `margin` of each side."""
    low, high = margin, 1 - margin
    return np.array([[low, low], [high, low], [high, high], [low, high]], np.float64) * size


def lift_points(homography: Homography, points: Points) -> FloatArray:
    """Return the transformed `points` in homogeneous coordinates, (N, 3)."""
    lifted: FloatArray = points @ homography[:, :2].T + homography[:, 2]
    return lifted


def transform_points(homography: Homography, points: Points) -> Points:
    lifted = lift_points(homography, points)
    return lifted[:, :2] / lifted[:, 2:]


def project_polygon(homography: Homography, vertices: Points, bounds: ArrayLike) -> shapely.Polygon:
    """Return the part of a transformed convex polygon within `bounds` (left, top, right, bottom).

    Clipping precedes the perspective division, so the part behind the target camera is removed.
    """
    left, top, right, bottom = np.asarray(bounds)
    lifted = lift_points(homography, vertices)
    for plane in np.array([[1, 0, -left], [-1, 0, right], [0, 1, -top], [0, -1, bottom]]):
        distances, clipped = (lifted @ plane).tolist(), []
        for index, distance in enumerate(distances):
            if (distance >= 0) != (distances[index - 1] >= 0):
                fraction = distance / (distance - distances[index - 1])
                clipped.append(lifted[index] + fraction * (lifted[index - 1] - lifted[index]))
            if distance >= 0:
                clipped.append(lifted[index])
        if len(clipped) < 3:
            return shapely.Polygon()
        lifted = np.array(clipped)
    hull = shapely.multipoints(lifted[:, :2] / lifted[:, 2:]).convex_hull  # valid despite rounding
    return hull if hull.area > 0 else shapely.Polygon()


def project_frame(homography: Homography, source_size: Size, target_size: Size, margin: float = 0.0) -> shapely.Polygon:
    """Return the part of the target frame that the source frame, less its `margin`, shows."""
    return project_polygon(homography, get_corners(source_size, margin), (0, 0, *target_size))


def compute_local_scales(homography: Homography, point: ArrayLike) -> FloatArray:
    """Return the largest and the smallest magnification at the source `point`."""
    lifted = homography @ np.append(point, 1)
    jacobian = (homography[:2, :2] - np.outer(lifted[:2] / lifted[2], homography[2, :2])) / lifted[2]
    return np.linalg.svd(jacobian, compute_uv=False).astype(np.float64)


def find_overlap(homography: Homography, source_size: Size, target_size: Size) -> shapely.Polygon:
    """Return the overlap in the source frame. It is empty if no pair of real cameras would distort it so much."""
    overlap = project_frame(invert_homography(homography), target_size, source_size)
    if overlap.is_empty:
        return overlap
    largest, smallest = compute_local_scales(homography, overlap.centroid.coords[0])
    is_plausible = largest <= min(MAX_ANISOTROPY * smallest, MAX_SCALE_CHANGE) and smallest >= 1 / MAX_SCALE_CHANGE
    return overlap if is_plausible else shapely.Polygon()


def compute_hull_area(points: Points) -> float:
    return float(shapely.multipoints(points).convex_hull.area) if len(points) else 0.0
