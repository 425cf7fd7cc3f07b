"""Register one pair of views."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from crowdtally.arrays import FloatArray
from crowdtally.survey.views import geometry
from crowdtally.survey.views.agreement import Agreement, extract_texture, measure_agreement
from crowdtally.survey.views.features import ViewFeatures, get_size, normalize_descriptors
from crowdtally.survey.views.geometry import Homography, Points

MAX_DISTANCE_RATIO = 0.8  # of the nearest descriptor to the second nearest
MATCH_BLOCK_SIZE = 2500
INLIER_DISTANCE = 3.0  # in pixels of the detection image
PARALLAX_DISTANCE = 20.0  # a match within this distance does not contradict a homography
MIN_INLIER_COUNT = 10
MIN_SUSPECT_INLIER_COUNT = 20
MIN_CONSISTENT_SHARE = 0.4  # of the matches within the overlap
HYPOTHESIS_COUNT = 3  # a watermark and a clock may each have more matches than the scene
MIN_AGREEMENT, CERTAIN_AGREEMENT = 0.2, 0.65
OVERLAY_MARGIN = 0.15  # captions, clocks and logos lie within this share of a side
MAX_OVERLAY_DEGREES = 0.5
MIN_SPREAD = 0.4  # the share of the overlap that inliers span if they are not on an overlay
MIN_AGREEMENT_SPREAD = 0.75
REPEAT_SIZE = (128, 128)
MIN_REPEAT_CORRELATION = 0.97


@dataclass(frozen=True, eq=False)
class PairMatch:
    homography: Homography | None = None  # from the source's pixels to the target's; None if not registered
    is_suspect: bool = False  # not registered, although many keypoints match


def match_keypoints(source: ViewFeatures, target: ViewFeatures) -> tuple[Points, Points]:
    """Return the pairs of keypoints that are each other's nearest, and clearly so in both directions."""
    first, second = normalize_descriptors(source.descriptors), normalize_descriptors(target.descriptors)
    if min(len(first), len(second)) < MIN_INLIER_COUNT:
        return np.empty((0, 2)), np.empty((0, 2))

    def find_distinct_neighbors(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
        """Return each query's nearest reference, or -1."""
        neighbors = [np.empty(0, np.intp)]
        for start in range(0, len(queries), MATCH_BLOCK_SIZE):
            similarities = queries[start : start + MATCH_BLOCK_SIZE] @ references.T
            nearest = np.arange(len(similarities)), similarities.argmax(axis=1)
            squared_distances = 1.0001 - similarities[nearest]
            similarities[nearest] = 0
            is_distinct = squared_distances < MAX_DISTANCE_RATIO**2 * (1 - similarities.max(axis=1))
            neighbors.append(np.where(is_distinct, nearest[1], -1))
        return np.concatenate(neighbors)

    forward = find_distinct_neighbors(first, second)
    indices = np.flatnonzero(forward >= 0)
    indices = indices[find_distinct_neighbors(second[forward[indices]], first) == indices]
    pairs = np.unique(np.hstack([source.points[indices], target.points[forward[indices]]]), axis=0)
    return pairs[:, :2], pairs[:, 2:]


def fit_homography(source_points: Points, target_points: Points, max_distance: float) -> Homography | None:
    if len(source_points) < MIN_INLIER_COUNT:
        return None
    matrix, _ = cv2.findHomography(source_points, target_points, cv2.USAC_MAGSAC, max_distance, confidence=0.999)
    if matrix is None or not np.isfinite(matrix).all() or abs(np.linalg.det(matrix)) < 1e-12:
        return None
    return geometry.normalize_homography(matrix)


def compute_residuals(homography: Homography, source_points: Points, target_points: Points) -> FloatArray:
    residuals: FloatArray = np.hypot(*(geometry.transform_points(homography, source_points) - target_points).T)
    return residuals


def compare_views(source: ViewFeatures, target: ViewFeatures, homography: Homography, margin: float = 0.0) -> Agreement:
    from_thumbnail = geometry.create_resize(get_size(source.thumbnail), source.size)
    to_thumbnail = geometry.create_resize(target.size, get_size(target.thumbnail))
    return measure_agreement(source.thumbnail, target.thumbnail, to_thumbnail @ homography @ from_thumbnail, margin)


def is_repeat(source: ViewFeatures, target: ViewFeatures) -> bool:
    """Return whether the views are one picture, perhaps resized or encoded again. This needs no distinct keypoints."""
    first, second = (
        extract_texture(cv2.resize(view.thumbnail, REPEAT_SIZE, interpolation=cv2.INTER_AREA)).ravel()
        for view in (source, target)
    )
    is_correlated = first @ second > MIN_REPEAT_CORRELATION * math.sqrt((first @ first) * (second @ second))
    return bool(is_correlated) or np.array_equal(source.thumbnail, target.thumbnail)


def is_upright_copy(source_points: Points, target_points: Points) -> bool:
    """Return whether the points differ by a shift and a scale alone, as those of an overlay do."""
    source, target = ((points - points.mean(axis=0)) @ [1, 1j] for points in (source_points, target_points))
    return bool(abs(np.angle(np.vdot(source, target), deg=True)) < MAX_OVERLAY_DEGREES)


def is_confirmed(source: ViewFeatures, target: ViewFeatures, homography: Homography, inliers: Points) -> bool:
    """Return whether the pixels confirm `homography`. Part of the overlap may disagree, since people move."""
    agreement = compare_views(source, target, homography)
    if agreement.share < MIN_AGREEMENT or agreement.is_periodic:
        return False
    if agreement.share >= CERTAIN_AGREEMENT or not is_upright_copy(
        inliers, geometry.transform_points(homography, inliers)
    ):
        return True
    interior = shapely.Polygon(geometry.get_corners(source.size, OVERLAY_MARGIN)) & geometry.project_frame(
        geometry.invert_homography(homography), target.size, source.size, OVERLAY_MARGIN
    )
    spanned_area = geometry.compute_hull_area(inliers[shapely.contains_xy(interior, inliers)])
    is_spread = spanned_area >= MIN_SPREAD * interior.area or agreement.spread >= MIN_AGREEMENT_SPREAD
    return is_spread and compare_views(source, target, homography, OVERLAY_MARGIN).share >= MIN_AGREEMENT


def match_views(source: ViewFeatures, target: ViewFeatures) -> PairMatch:
    """Return the first homography that most matches in its overlap support and that the pixels confirm."""
    if is_repeat(source, target):
        return PairMatch(geometry.create_resize(source.size, target.size))
    source_points, target_points = match_keypoints(source, target)
    is_suspect = False
    for _ in range(HYPOTHESIS_COUNT):
        homography = fit_homography(source_points, target_points, INLIER_DISTANCE * target.pixel_size)
        if homography is None:
            break
        residuals = compute_residuals(homography, source_points, target_points) / target.pixel_size
        is_inlier, is_consistent = residuals < INLIER_DISTANCE, residuals < PARALLAX_DISTANCE
        if is_inlier.sum() < MIN_INLIER_COUNT:
            break
        overlap = geometry.find_overlap(homography, source.size, target.size)
        is_inside = shapely.contains_xy(overlap, source_points)
        is_supported = (is_consistent & is_inside).sum() >= max(
            MIN_CONSISTENT_SHARE * is_inside.sum(), MIN_INLIER_COUNT
        )
        if is_supported and is_confirmed(source, target, homography, source_points[is_inlier]):
            return PairMatch(homography)
        is_suspect |= bool(is_inlier.sum() >= MIN_SUSPECT_INLIER_COUNT)
        source_points, target_points = source_points[~is_inlier], target_points[~is_inlier]
    return PairMatch(None, is_suspect)
