"""The 90% prediction interval.

The residual is r = log(1 + true count) - log(1 + count). Each bound of r is a non-negative combination of a constant
(relative error), 1 / sqrt(1 + count) (Poisson noise), the difficulty (1 - the mean point score, which rises with tiny
heads, blur and darkness) and a tail term, since errors grow steeply on the hardest images, most of all at low counts.
Quantile regression fits the coefficients, and a conformal factor scales them.
"""

import math
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from crowdtally.inference.result import CountResult
from crowdtally.inference.warnings import UNRESOLVED_CROWD_WARNING
from crowdtally.models.card import IntervalCalibration

COVERAGE = 0.9
SIDES = ("low", "high")
FEATURE_NAMES = ("relative", "poisson", "difficulty", "tail")
COEFFICIENT_NAMES = [f"{side}_{feature}" for side in SIDES for feature in FEATURE_NAMES]
DEFAULT_CALIBRATION = IntervalCalibration(
    coefficients=dict(zip(COEFFICIENT_NAMES, (0.1, 0.9, 0.2, 0.0, 0.1, 0.9, 0.35, 0.0), strict=True)),
    image_count=0,
    description="default coefficients, not calibrated for this model",
)
PRIOR_IMAGE_COUNT = 20  # the weight of the defaults in a fit, in images
FOLD_COUNT = 5
MIN_CONFORMAL_FACTOR = 0.25  # a model that is exact on its calibration images is not exact on all

type Matrix = NDArray[np.float64]


def compute_features(count: float, point_scores: ArrayLike) -> tuple[float, ...]:
    scores = np.asarray(point_scores)
    difficulty = 1 - float(scores.mean()) if scores.size else 0.0
    return 1.0, 1 / math.sqrt(1 + count), difficulty, difficulty**4 / (1 + count) ** 0.25


def get_coefficients(calibration: IntervalCalibration) -> Matrix:
    """Return (side, feature) coefficients; a missing one has its default."""
    values = DEFAULT_CALIBRATION.coefficients | calibration.coefficients
    return np.array([max(values[name], 0.0) for name in COEFFICIENT_NAMES]).reshape(len(SIDES), -1)


def compute_interval(calibration: IntervalCalibration, count: float, point_scores: ArrayLike) -> tuple[float, float]:
    """Return the bounds of `count`: 0 <= low <= count <= high."""
    low_width, high_width = get_coefficients(calibration) @ compute_features(count, point_scores)
    return max(count + (1 + count) * math.expm1(-low_width), 0.0), count + (1 + count) * math.expm1(high_width)


def compute_region_interval(result: CountResult, count: float, point_scores: ArrayLike) -> tuple[float, float]:
    """Return the bounds for a region of `result`. An unresolved crowd may be in any region, so each includes it."""
    low, high = compute_interval(result.card.interval, count, point_scores)
    if UNRESOLVED_CROWD_WARNING in result.warnings:
        high = max(high, result.prediction_interval[1] - result.count + count)
    return low, high


def fit_quantile(features: Matrix, targets: Matrix, weights: Matrix, quantile: float) -> Matrix:
    """Return the non-negative coefficients that minimise the weighted pinball loss."""
    from scipy import optimize, sparse

    identity = sparse.eye_array(len(targets))
    costs = np.concatenate([np.zeros(features.shape[1]), quantile * weights, (1 - quantile) * weights])
    solution = optimize.linprog(costs, A_eq=sparse.hstack([features, identity, -identity]), b_eq=targets)
    return np.asarray(solution.x[: features.shape[1]]).clip(min=0)


def fit_coefficients(features: Matrix, residuals: Matrix, weights: Matrix) -> Matrix:
    """Fit both sides, shrunk towards DEFAULT_CALIBRATION, which dominates when there are few images."""
    prior = get_coefficients(DEFAULT_CALIBRATION)
    if len(residuals) == 0:
        return prior
    fitted = np.stack([fit_quantile(features, sign * residuals, weights, (1 + COVERAGE) / 2) for sign in (-1, 1)])
    return prior + (fitted - prior) * len(residuals) / (len(residuals) + PRIOR_IMAGE_COUNT)


def compute_conformal_factor(required_factors: Matrix, group_indices: NDArray[np.intp]) -> float:
    """Return the factor on the widths that reaches COVERAGE, given the factor that each held-out image requires.

    Of several groups, the median group reaches it: holding out the only difficult one requires an arbitrary factor.
    """
    rank = math.ceil((len(required_factors) + 1) * COVERAGE)
    if rank > len(required_factors):  # too few images to estimate this quantile
        return max(float(required_factors.max()), 1.0)
    groups = [np.sort(required_factors[group_indices == index]) for index in np.unique(group_indices)]
    factors = [group[math.ceil(rank * len(group) / len(required_factors)) - 1] for group in groups]
    return max(float(np.median(factors)), MIN_CONFORMAL_FACTOR)


def fit_interval(
    results: Sequence[CountResult],
    true_counts: Sequence[float],
    *,
    groups: Sequence[Hashable] | None = None,
    description: str = "",
) -> IntervalCalibration:
    """Calibrate on images that the model was not trained on.

    The conformal factor comes from held-out folds. If `groups` names each image's dataset, each fold is a whole
    dataset, so that the interval allows for the shift to an unseen one.
    """
    features = np.array([compute_features(result.count, result.point_scores) for result in results])
    residuals = np.log([(1 + truth) / (1 + result.count) for result, truth in zip(results, true_counts, strict=True)])
    image_count = len(residuals)
    if image_count == 0:
        return DEFAULT_CALIBRATION
    group_names = [""] * image_count if groups is None else [repr(group) for group in groups]
    _, group_indices, group_sizes = np.unique(group_names, return_inverse=True, return_counts=True)
    weights = group_sizes[group_indices] ** -0.5  # a large dataset does not dominate the fit
    fold_indices = group_indices if len(group_sizes) > 1 else np.arange(image_count) % FOLD_COUNT
    required_factors = np.empty(image_count)
    for fold_index in np.unique(fold_indices):
        is_fitted = fold_indices != fold_index
        fold_coefficients = fit_coefficients(features[is_fitted], residuals[is_fitted], weights[is_fitted])
        widths = fold_coefficients @ features[~is_fitted].T
        required_factors[~is_fitted] = (residuals[~is_fitted] * [[-1], [1]] / widths).max(0)
    factor = compute_conformal_factor(required_factors, group_indices)
    coefficients = (fit_coefficients(features, residuals, weights) * factor).ravel().tolist()
    return IntervalCalibration(
        coefficients=dict(zip(COEFFICIENT_NAMES, coefficients, strict=True)),
        image_count=image_count,
        description=description,
    )
