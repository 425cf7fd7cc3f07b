"""Localisation scoring: the largest one-to-one matching of predicted points to heads."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree


class LocalizationScore(NamedTuple):
    precision: float
    recall: float
    f1: float


def count_matches(predicted_points: ArrayLike, true_points: ArrayLike, radius: float) -> int:
    """Return the size of a maximum matching among the pairs that are at most `radius` pixels apart."""
    predicted_tree, true_tree = (KDTree(np.reshape(points, (-1, 2))) for points in (predicted_points, true_points))
    pairs = predicted_tree.sparse_distance_matrix(true_tree, radius, output_type="ndarray")
    if len(pairs) == 0:
        return 0
    graph = csr_array((np.ones(len(pairs), np.int8), (pairs["i"], pairs["j"])), shape=(predicted_tree.n, true_tree.n))
    return int(np.count_nonzero(maximum_bipartite_matching(graph) >= 0))


def score_localization(match_count: int, predicted_count: int, true_count: int) -> LocalizationScore:
    """Score totals over all images. Where there is nothing to find and nothing is predicted, each score is 1."""
    if predicted_count + true_count == 0:
        return LocalizationScore(1.0, 1.0, 1.0)
    return LocalizationScore(
        precision=match_count / max(predicted_count, 1),
        recall=match_count / max(true_count, 1),
        f1=2 * match_count / (predicted_count + true_count),
    )
