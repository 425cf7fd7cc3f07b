"""The sampling design and the estimator, without files."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from crowdtally.inference.grids import CellGrid
from crowdtally.survey.verification.estimation import TooFewPatchesError, estimate_total
from crowdtally.survey.verification.partition import partition_region
from crowdtally.survey.verification.sampling import SampleSettings, describe_image, draw_check, draw_ranks
from tests.scenes.helpers import create_result

SIZE = (640, 480)
HEADS = np.random.default_rng(0).beta((2, 1.3), (2, 3), (900, 2)) * SIZE
RESULT = create_result(HEADS, SIZE)


def create_check(result=RESULT, region=None, seed=0):
    return draw_check([(describe_image("a.jpg", "0", result, region), result)], SampleSettings(seed=seed))


def count_patches(check, patch_count=None, heads=HEADS):
    numbers = range(1, (patch_count or len(check.patches)) + 1)
    return {number: int(shapely.contains_xy(check.get_patch_shape(number), heads).sum()) for number in numbers}


def rotate_draws(check, offset):
    """Return the check of another seed. All seeds give one of these rotations, with equal probability."""
    patches = sorted(check.patches, key=lambda patch: patch.rank)
    ranks = [(patch.rank + offset) % len(patches) for patch in check.patches]
    return check.model_copy(update={"patches": tuple(patches[rank] for rank in ranks)})


@given(st.integers(1, 300), st.integers(1, 300), st.integers(0, 2**16), st.sampled_from([0, 0.01, 30]))
def test_patches_cover_a_region_once(width, height, seed, density_factor):
    generator = np.random.default_rng(seed)
    result = create_result(generator.random((20, 2)) * (width, height), (width, height))
    grid = CellGrid((width, height), result.density_map.shape, result.cell_size)
    triangles = shapely.polygons(generator.random((2, 3, 2)) * (width, height))
    region = [shapely.box(0, 0, width, height) - triangles[0], shapely.union_all(triangles)][seed % 2]
    table = partition_region(result.density_map * density_factor, grid, region, 12)
    boxes = shapely.box(*table[:, :4].T)
    assert shapely.union_all(boxes).area == shapely.area(boxes).sum()
    assert (region - shapely.union_all(boxes)).area < 1e-9
    assert (shapely.area(boxes & region) > 0).all() and (table[:, 5] > 0).all()


def test_every_prefix_is_spread_and_includes_each_patch_equally_often():
    draws = np.array([draw_ranks(40, seed) for seed in range(2000)])
    assert (np.sort(draws) == np.arange(40)).all()
    for sample_size in (3, 10, 20):
        frequencies = np.bincount(draws[:, :sample_size].ravel()) / len(draws)
        assert frequencies == pytest.approx(sample_size / 40, abs=0.04)
        assert np.diff(np.sort(draws[:, :sample_size])).max() <= 2 * 40 / sample_size


@pytest.mark.parametrize(
    "density_map",
    [RESULT.density_map * 0, RESULT.density_map * 0.02, RESULT.density_map * 3, RESULT.density_map[::-1]],
    ids=["blind", "almost blind", "too many", "upside down"],
)
def test_estimate_is_valid_whatever_the_model_predicts(density_map):
    check = create_check(replace(RESULT, density_map=density_map))
    counts_by_rank = {check.patches[number - 1].rank: count for number, count in count_patches(check).items()}
    estimates = []
    for offset in range(check.total_patch_count):
        rotated = rotate_draws(check, offset)
        counts = {number: counts_by_rank[patch.rank] for number, patch in enumerate(rotated.patches[:20], 1)}
        estimates.append(estimate_total(rotated, counts))
    lows, highs = np.transpose([estimate.confidence_interval for estimate in estimates])
    assert np.mean([estimate.count for estimate in estimates]) == pytest.approx(len(HEADS), rel=0.02)
    assert ((lows <= len(HEADS)) & (highs >= len(HEADS))).mean() >= 0.85


def test_interval_narrows_to_the_exact_count_of_a_region():
    region = shapely.Point(300, 200).buffer(190) - shapely.box(250, 100, 330, 180)
    check = create_check(region=region)
    estimates = [estimate_total(check, count_patches(check, size)) for size in (5, 15, 40, None)]
    widths = [np.ptp(estimate.confidence_interval) for estimate in estimates]
    expected = shapely.contains_xy(region, HEADS).sum()
    assert widths == sorted(widths, reverse=True) and [item.is_exact for item in estimates] == [False] * 3 + [True]
    assert (estimates[-1].count, *estimates[-1].confidence_interval) == (expected,) * 3
    assert estimates[-1].model_count == pytest.approx(expected, rel=0.02)


def test_zero_residuals_do_not_give_an_empty_interval():
    check = create_check(create_result([], SIZE))  # 64 equal patches
    low, high = estimate_total(check, dict.fromkeys(range(1, 21), 10)).confidence_interval
    assert low < 635 and high > 645
    empty = estimate_total(check, dict.fromkeys(range(1, 21), 0))
    assert empty.count == empty.confidence_interval[0] == 0
    assert 5 < empty.confidence_interval[1] < 10  # the rule of three gives 3 / 20 of the other 44 patches


@given(st.dictionaries(st.integers(1, 75), st.none() | st.sampled_from([0, 1, 12, 5000]), min_size=1))
def test_bounds_are_ordered_and_not_under_the_heads_counted(counts):
    values = [count for count in counts.values() if count is not None]
    if len(values) < 3:
        with pytest.raises(TooFewPatchesError):
            estimate_total(create_check(), counts)
    else:
        estimate = estimate_total(create_check(), counts)
        low, high = estimate.confidence_interval
        assert sum(values) <= low <= estimate.count <= high < np.inf


def test_uncounted_patches_are_reported_and_widen_the_interval():
    check = create_check()
    counts = count_patches(check, 20)
    complete = estimate_total(check, counts)
    del counts[7]
    estimate = estimate_total(check, counts | {3: None})
    assert (estimate.uncountable_patches, estimate.skipped_patches, estimate.patch_count) == ((3,), (7,), 18)
    assert estimate.count == pytest.approx(complete.count, rel=0.02)
    assert estimate.confidence_interval[1] > 1.15 * complete.confidence_interval[1]
    assert "patch 3 could not be counted and patch 7 had an empty count" in estimate.warnings[0]
    assert not estimate_total(check, count_patches(check) | {3: None}).is_exact


def test_missed_photo_of_a_collection_is_divided_like_the_others():
    results = [create_result([], SIZE)] + [RESULT] * 19
    check = draw_check([(describe_image("a.jpg", "0", result, None), result) for result in results], SampleSettings())
    patch_counts = np.bincount([patch.image_index for patch in check.patches])
    assert patch_counts[0] >= 0.45 * patch_counts[1] and check.model_count == pytest.approx(19 * len(HEADS))


def test_slivers_of_merged_views_get_few_patches():
    regions = [None] + [shapely.box(0, 470, 200, 480)] * 4
    check = draw_check([(describe_image("a.jpg", "0", RESULT, region), RESULT) for region in regions], SampleSettings())
    assert np.bincount([patch.image_index for patch in check.patches]).tolist() == [75, 1, 1, 1, 1]
