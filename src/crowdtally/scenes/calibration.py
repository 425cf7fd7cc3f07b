"""Fit a scene's ground plane, and check that its control points agree with each other."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from crowdtally.arrays import FloatArray
from crowdtally.scenes.camera_pose import POINT_ERROR, PoseFit, PoseSolver, select_best_fit, select_camera_pose
from crowdtally.scenes.ground import (
    GEOMETRY_CACHE_SIZE,
    CameraHeightError,
    GroundCalibration,
    Size,
    prepare_control_points,
)
from crowdtally.scenes.outliers import Hypothesis, OutlierSearch, describe_outlier
from crowdtally.scenes.projection import (
    LensDistortion,
    PlaneProjection,
    SceneError,
    WorldPointError,
    fit_homography,
)
from crowdtally.scenes.schema import GroundPlane, Lens

MAX_REPROJECTION_ERROR = 0.005  # in image diagonals
CONSISTENT_CHI_SQUARE, CONSISTENT_CHI_SQUARE_PER_POINT = 4.0, 5.0
MAX_OUTLIER_AREA_RATIO = 1.15
LENS_COST_MARGIN = 1.0  # by which a wrong point must explain the error better than a crop or distortion does
MAX_EXPLANATION_COST = 15.0
MAX_LENS_COST_PER_POINT = 50.0
MIN_VIEW_ANGLE_DEGREES = 5.0


def changes_areas(search: OutlierSearch, homography: FloatArray, hypothesis: Hypothesis) -> bool:
    """Return whether `hypothesis` changes the area around a control point by over MAX_OUTLIER_AREA_RATIO."""
    try:
        corrected_homography = fit_homography(hypothesis.corrected_points, search.image_points)
    except SceneError:
        return True
    given, corrected = (
        PlaneProjection(matrix, None).compute_jacobians(search.image_points)
        for matrix in (homography, corrected_homography)
    )
    with np.errstate(invalid="ignore"):  # NaN beyond the horizon
        ratios = np.abs(np.linalg.det(given) / np.linalg.det(corrected))
    return not (np.abs(np.log(ratios)) <= np.log(MAX_OUTLIER_AREA_RATIO)).all()


def check_consistency(
    plane: GroundPlane, search: OutlierSearch, solver: PoseSolver, fit: PoseFit, diagonal: float
) -> str | None:
    """Return a warning if no camera fits the points. Raise a SceneError if a wrong point also changes the areas."""
    point_count = len(plane.image_points)
    if fit.squared_error <= (CONSISTENT_CHI_SQUARE + CONSISTENT_CHI_SQUARE_PER_POINT * point_count) * POINT_ERROR**2:
        return None
    hypotheses = search.rank_hypotheses()
    message = (
        f"the control points' reprojection error is {np.sqrt(fit.squared_error / point_count) * diagonal:.1f} px; "
        f"{describe_outlier(hypotheses, np.array(plane.world_points_m))}. If the points are right, add [lens] for a "
        "cropped or distorted image"
    )
    if (
        changes_areas(search, solver.homography, hypotheses[0])
        and search.compute_lens_cost(solver, fit.parameters)
        > min(hypotheses[0].cost, MAX_LENS_COST_PER_POINT * point_count) + LENS_COST_MARGIN
    ):
        raise SceneError(f"ground_plane: {message}")
    return message


def explain_height_disagreement(plane: GroundPlane, search: OutlierSearch, solver: PoseSolver) -> str:
    """Return a sentence that names the point whose correction would agree with `camera_height_m`, if there is one."""
    if plane.camera_height_m is None:
        return ""
    hypotheses = [hypothesis for hypothesis in search.rank_hypotheses() if not hypothesis.mask.all(axis=1).any()]
    if hypotheses[0].cost > MAX_EXPLANATION_COST or not changes_areas(search, solver.homography, hypotheses[0]):
        return ""
    return f". If the height is right, {describe_outlier(hypotheses, np.array(plane.world_points_m))}"


def check_view_angle(fit: PoseFit, world_points: FloatArray) -> list[str]:
    """A wrong depth of a rectangle fits a camera exactly, but one that is implausibly far away."""
    distance = np.hypot(*(world_points - fit.nadir).T).min()
    if np.degrees(np.arctan2(fit.height, distance)) >= MIN_VIEW_ANGLE_DEGREES:
        return []
    return [
        f"the control points put the camera {distance:,.0f} m from the nearest of them, at a height of "
        f"{fit.height:.1f} m; check the distances along the line of sight"
    ]


@lru_cache(maxsize=GEOMETRY_CACHE_SIZE)
def calibrate_ground(plane: GroundPlane, lens: Lens | None, size: Size) -> GroundCalibration:
    principal_point = np.array(lens.principal_point) if lens and lens.principal_point else np.array(size) / 2
    distortion = None
    if lens and lens.distortion:
        distortion = LensDistortion(lens.distortion, lens.focal_length_px, principal_point)
    world_points, pixels = prepare_control_points(plane, distortion)
    diagonal = float(np.hypot(*size))
    focal_length = lens.focal_length_px / diagonal if lens else None
    search = OutlierSearch(world_points, (pixels - principal_point) / diagonal, focal_length, plane.camera_height_m)
    try:
        ground = PlaneProjection(fit_homography(world_points, pixels), distortion)
    except WorldPointError as error:
        hypotheses = search.rank_hypotheses()
        if hypotheses[0].cost > MAX_EXPLANATION_COST:
            raise
        outlier = describe_outlier(hypotheses, np.array(plane.world_points_m))
        raise SceneError(f"{error}. If only one value is wrong, {outlier}") from error
    normalization = np.array([[1, 0, -principal_point[0]], [0, 1, -principal_point[1]], [0, 0, diagonal]]) / diagonal
    solver = PoseSolver(world_points, search.image_points, normalization @ ground.homography)
    fits = [solver.fit_at_focal_length(focal_length)] if focal_length else solver.fit_focal_length_profile()
    inconsistency = check_consistency(plane, search, solver, select_best_fit(fits), diagonal)
    try:
        fit, warnings = select_camera_pose(solver, fits, plane, is_focal_length_known=lens is not None)
    except SceneError as error:
        cause = inconsistency or f"{error}{explain_height_disagreement(plane, search, solver)}"
        raise CameraHeightError(f"ground_plane: {cause}", ground) from error
    reprojection_error = float(np.sqrt(fit.squared_error / len(pixels)))
    if inconsistency:  # it also explains an undetermined height
        warnings = [*(warnings if plane.camera_height_m else []), inconsistency]
    elif warnings and plane.camera_height_m:
        warnings[0] += explain_height_disagreement(plane, search, solver)
    if not inconsistency and reprojection_error > MAX_REPROJECTION_ERROR:
        warnings.append(f"at camera_height_m, the reprojection error is {reprojection_error * diagonal:.1f} px")
    warnings += check_view_angle(fit, world_points)
    magnification = 1 / (1 - plane.head_height_m / fit.height)
    parallax = np.diag([magnification, magnification, 1.0])
    parallax[:2, 2] = fit.nadir * (1 - magnification)
    return GroundCalibration(
        ground=ground,
        heads=replace(ground, homography=ground.homography @ parallax),
        peak_window_m2=plane.peak_window_m2,
        camera_height_m=fit.height,
        focal_length_px=fit.focal_length * diagonal,
        reprojection_error_px=reprojection_error * diagonal,
        warnings=tuple(warnings),
    )
