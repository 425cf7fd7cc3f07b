"""Find the control point that is likeliest to be wrong.

Each hypothesis frees some world coordinates and fits a pinhole camera to the rest. With five or more points the
reprojection error ranks the hypotheses, as in leave-one-out validation. With four, several fit exactly, and priors rank
them: a level horizon, an ordinary focal length, `camera_height_m`, and points that share a coordinate.
Costs are in units of chi-square. Image points are relative to the principal point, in image diagonals.
"""

from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from crowdtally.arrays import FloatArray
from crowdtally.scenes.camera_pose import LOG_FOCAL_LENGTH, LOG_HEIGHT, POINT_ERROR, PoseSolver, project_world_points
from crowdtally.scenes.projection import SceneError, apply_homography, fit_homography

type Mask = NDArray[np.bool_]  # (N, 2): the world coordinates that a hypothesis frees

MAX_CANDIDATE_COUNT = 5
TYPICAL_FOCAL_LENGTH = 0.8
LOG_FOCAL_LENGTH_DEVIATION = 0.7
HORIZON_SLOPE_DEVIATION = 0.04
LOG_HEIGHT_DEVIATION = 0.05
PRINCIPAL_POINT_DEVIATION = 0.08
RADIAL_DISTORTION_DEVIATION = 0.4
SHARED_COORDINATE_TOLERANCE = 0.04  # of the extent of the points
SHARED_COORDINATE_COST, COORDINATE_COST, POINT_COST = 0.0, 4.0, 10.0
AMBIGUITY_COST = 3.0


@dataclass(frozen=True, eq=False)
class Hypothesis:
    mask: Mask
    corrected_points: FloatArray
    cost: float

    def describe_coordinates(self, world_points: FloatArray) -> str:
        """Return, for example, `the x of point 3 (21, but about 12 fits)`. `world_points` are as the user gave them."""
        indices, axes = np.nonzero(self.mask)
        if len(set(axes)) > 1:
            x, y = world_points[indices[0]]
            return f"point {indices[0] + 1} (its pixel, or its position [{x:.10g}, {y:.10g}])"
        given, corrected = world_points[self.mask][0], (self.corrected_points + world_points.mean(axis=0))[self.mask][0]
        points = f"point{'s' * (len(indices) > 1)} {' and '.join(str(index + 1) for index in indices)}"
        rounded = round(corrected, 1 if abs(corrected - given) > 0.5 else 2) + 0  # adding 0 turns -0.0 into 0.0
        return f"the {'xy'[axes[0]]} of {points} ({given:.10g}, but about {rounded:.10g} fits)"


@dataclass(frozen=True, eq=False)
class OutlierSearch:
    world_points: FloatArray  # centred on their mean
    image_points: FloatArray
    focal_length: float | None
    camera_height: float | None

    def compute_priors(self, parameters: FloatArray) -> list[float]:
        """Return standardised residuals. Those of the slope and the height are robust, since either may be far off."""
        focal_error = parameters[LOG_FOCAL_LENGTH] - np.log(self.focal_length or TYPICAL_FOCAL_LENGTH)
        slope = Rotation.from_rotvec(parameters[:3]).as_matrix()[0, 2]
        height_error = parameters[LOG_HEIGHT] - np.log(self.camera_height) if self.camera_height else 0
        return [
            focal_error / (0.01 if self.focal_length else LOG_FOCAL_LENGTH_DEVIATION),
            *(1.4 * np.arcsinh([slope / HORIZON_SLOPE_DEVIATION, height_error / LOG_HEIGHT_DEVIATION])),
        ]

    def estimate_pose(self, mask: Mask, up_sign: float) -> tuple[float, FloatArray, FloatArray]:
        """Return the error, parameters and world points of the best level camera by pitch and focal length."""
        focal_lengths = [self.focal_length] if self.focal_length else np.geomspace(0.3, 4, 10)
        pitch, focal_length = np.array(list(product(np.radians(np.arange(4, 91, 2)), focal_lengths))).T[:, :, None]
        u, v = self.image_points.T[:, None] / focal_length
        descent = np.maximum(np.sin(pitch) + v * np.cos(pitch), 1e-3)
        x, y = u / descent, up_sign * (np.cos(pitch) - v * np.sin(pitch)) / descent  # on the ground, in camera heights
        ones, zeros = np.ones_like(x), np.zeros_like(x)
        design = np.stack([np.stack([x, -y, ones, zeros], -1), np.stack([y, x, zeros, ones], -1)], 2)
        similarity = np.linalg.pinv(design[:, ~mask]) @ self.world_points[~mask]
        points = np.einsum("gnaj,gj->gna", design, similarity)
        errors = np.square(points - self.world_points)[:, ~mask].sum(axis=1)
        index = int(errors.argmin())
        cosine, sine, *nadir = similarity[index]
        angles = [pitch[index, 0] + up_sign * np.pi / 2, 0, -np.arctan2(sine, cosine)]
        logarithms = np.log([np.hypot(cosine, sine) + 1e-9, focal_length[index, 0]])
        return (
            errors[index],
            np.array([*Rotation.from_euler("XYZ", angles).as_rotvec(), *nadir, *logarithms]),
            points[index],
        )

    def fit_hypothesis(self, mask: Mask) -> Hypothesis:
        estimates = {up_sign: self.estimate_pose(mask, up_sign) for up_sign in (1.0, -1.0)}
        up_sign = min(estimates, key=lambda sign: estimates[sign][0])
        _, parameters, estimated_points = estimates[up_sign]
        is_whole_point = bool(mask.all(axis=1).any())
        points = self.world_points.copy()

        def compute_residuals(values: FloatArray) -> FloatArray:
            points[mask] = values[len(parameters) :]  # a single value is broadcast to the points that share it
            errors = project_world_points(values[: len(parameters)], points, up_sign) - self.image_points
            return np.append(errors / POINT_ERROR, self.compute_priors(values))

        initial = estimated_points[mask] if is_whole_point else estimated_points[mask].mean()
        solution = least_squares(
            compute_residuals, np.append(parameters, initial), method="lm", ftol=1e-3, max_nfev=300
        )
        cost = float(np.square(compute_residuals(solution.x)).sum())
        if is_whole_point:
            return Hypothesis(mask, points, cost + POINT_COST)
        distances = np.abs(points - points[mask][0])[~mask & mask.any(axis=0)]
        is_shared = distances.min() < SHARED_COORDINATE_TOLERANCE * np.ptp(points[:, mask.any(axis=0)])
        return Hypothesis(mask, points, cost + (SHARED_COORDINATE_COST if is_shared else COORDINATE_COST))

    def compute_holdout_error(self, index: int) -> float:
        """Return the squared error of the homography of the other points."""
        world_points, image_points = (np.delete(points, index, 0) for points in (self.world_points, self.image_points))
        with suppress(SceneError):
            fitted_points = apply_homography(fit_homography(world_points, image_points), world_points)
            return float(np.square(fitted_points - image_points).sum())
        return np.inf

    def rank_hypotheses(self) -> list[Hypothesis]:
        """Try each candidate point, each of its coordinates, and each pair of equal coordinates: one distance."""
        masks: dict[bytes, Mask] = {}
        for index in sorted(range(len(self.world_points)), key=self.compute_holdout_error)[:MAX_CANDIDATE_COUNT]:
            point_mask = np.zeros(self.world_points.shape, bool)
            point_mask[index] = True
            for axes in np.eye(2, dtype=bool):
                shared_mask = (self.world_points == self.world_points[index]) & axes
                is_minority = shared_mask.sum() <= len(self.world_points) - 2
                masks |= {
                    mask.tobytes(): mask for mask in (point_mask, point_mask & axes, shared_mask)[: 2 + is_minority]
                }
        return sorted(map(self.fit_hypothesis, masks.values()), key=lambda hypothesis: hypothesis.cost)

    def compute_lens_cost(self, solver: PoseSolver, parameters: FloatArray) -> float:
        """Return the cost of the rival hypothesis: the points are right, and the image is cropped or distorted."""

        def compute_residuals(values: FloatArray) -> FloatArray:
            pose, offset, coefficient = values[:-3], values[-3:-1], values[-1]
            points = project_world_points(pose, self.world_points, solver.up_sign)
            errors = (
                points * (1 + coefficient * np.square(points).sum(axis=1, keepdims=True)) + offset - self.image_points
            )
            lens_priors = [*offset / PRINCIPAL_POINT_DEVIATION, coefficient / RADIAL_DISTORTION_DEVIATION]
            lens_priors[-1] *= 5 if coefficient > 0 else 1  # strong pincushion distortion is rare
            return np.append(errors / POINT_ERROR, self.compute_priors(pose) + lens_priors)

        solution = least_squares(
            compute_residuals, np.append(parameters, [0, 0, 0]), method="lm", ftol=1e-3, max_nfev=400
        )
        return 2 * float(solution.cost)


def describe_outlier(hypotheses: list[Hypothesis], world_points: FloatArray) -> str:
    """Name the best of the ranked `hypotheses`, and the runner-up if it is about as likely."""
    likely = [hypothesis for hypothesis in hypotheses[:2] if hypothesis.cost < hypotheses[0].cost + AMBIGUITY_COST]
    return "the likeliest error is " + ", or else ".join(item.describe_coordinates(world_points) for item in likely)
