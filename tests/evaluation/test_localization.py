import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from crowdtally.evaluation.localization import count_matches

point_lists = st.lists(st.tuples(st.integers(0, 15), st.integers(0, 15)), min_size=1, max_size=25)


@pytest.mark.parametrize(
    ("predicted", "true", "expected"),
    [
        ([(4, 0), (-5, 0)], [(0, 0), (10, 0)], 2),  # a greedy matching finds one
        ([(0, 0), (0, 0)], [(0, 0)], 1),
        ([(6, 0)], [(0, 0)], 1),
        ([(6.01, 0)], [(0, 0)], 0),
        ([], [(0, 0)], 0),
        ([], [], 0),
    ],
)
def test_match_count(predicted, true, expected):
    assert count_matches(predicted, true, 6) == expected


@given(point_lists, point_lists)
def test_matching_agrees_with_dense_assignment(predicted, true):
    is_near = cdist(predicted, true) <= 4
    assert count_matches(predicted, true, 4) == is_near[linear_sum_assignment(is_near, maximize=True)].sum()


def test_twenty_thousand_heads():
    generator = np.random.default_rng(0)
    points = generator.uniform(0, 1000, (20_000, 2))
    assert count_matches(points + generator.uniform(-2, 2, points.shape), points, 8) == 20_000
