import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from crowdtally.inference.peaks import find_duplicates, find_local_maxima, select_points

SEEDS = st.integers(0, 1000)


@given(SEEDS, st.integers(1, 30), st.integers(1, 30))
def test_local_maxima_match_a_maximum_filter(seed, height, width):
    values = np.random.default_rng(seed).normal(size=(height, width)).astype(np.float32)
    is_maximum = (values == ndimage.maximum_filter(values, 3)) & (values > -0.5)
    np.testing.assert_array_equal(find_local_maxima(values, -0.5), np.nonzero(is_maximum))


def test_plateau_gives_one_maximum():
    values = np.zeros((8, 8), np.float32)
    values[2:5, 3:7] = 1
    assert np.transpose(find_local_maxima(values, 0.5)).tolist() == [[2, 3]]


def test_missing_maxima_are_replaced_where_density_is_unexplained():
    density = np.zeros((10, 10), np.float32)
    density[1, 1], density[7, 5] = 1, 4
    points = select_points(np.array([[12, 12, 0.9]], np.float32), density, None, 8, 5)
    assert points[:, 2].tolist() == [np.float32(0.9), 0, 0, 0, 0]
    assert (points[1:, :2] // 8 == (5, 7)).all()
    assert len(np.unique(points, axis=0)) == 5


def test_large_head_gets_one_point_and_small_heads_keep_theirs():
    peaks = np.array([[100, 100, 0.9], [112, 104, 0.8], [200, 100, 0.3]], np.float32)
    density = np.ones((32, 32), np.float32)
    assert select_points(peaks, density, density * 60, 8, 2)[:, 0].tolist() == [100, 200]
    assert select_points(peaks, density, density * 12, 8, 2)[:, 0].tolist() == [100, 112]


@given(SEEDS, st.integers(0, 700))
def test_duplicates_match_a_comparison_of_all_pairs(seed, peak_count):
    generator = np.random.default_rng(seed)
    peaks, radii = generator.uniform(0, 500, (peak_count, 3)), generator.uniform(6, 30, peak_count)
    is_near = np.linalg.norm(peaks[:, None, :2] - peaks[:, :2], axis=2) < np.minimum.outer(radii, radii)
    np.testing.assert_array_equal(find_duplicates(peaks, radii), np.tril(is_near, -1).any(1))


@given(SEEDS, st.floats(0.001, 5))
def test_any_density_map_gives_the_rounded_count(seed, mean_density):
    density = np.random.default_rng(seed).exponential(mean_density, (13, 17)).astype(np.float32)
    points = select_points(None, density, None, 8, round(density.sum()))
    assert len(np.unique(points[:, :2], axis=0)) == len(points) == round(density.sum())
    assert ((points >= 0) & (points <= (17 * 8, 13 * 8, 1))).all()
