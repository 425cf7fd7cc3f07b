from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crowdtally.inference.interval import DEFAULT_CALIBRATION, compute_interval, fit_interval
from crowdtally.models.card import IntervalCalibration


def simulate_counts(image_count, seed, noise=1.0):
    """Return results and true counts, with an error that grows as the point scores fall."""
    generator = np.random.default_rng(seed)
    counts, scores = np.exp(generator.uniform(0, 8, image_count)), generator.uniform(0.1, 0.9, image_count)
    true_counts = generator.poisson(counts * np.exp(generator.normal(0, noise * 0.3 * (1 - scores))))
    results = [SimpleNamespace(count=count, point_scores=[score]) for count, score in zip(counts, scores, strict=True)]
    return results, true_counts


def measure_coverage(calibration, results, true_counts):
    low, high = np.transpose([compute_interval(calibration, result.count, result.point_scores) for result in results])
    return np.mean((low <= true_counts) & (true_counts <= high))


@given(st.floats(0, 1e6), st.lists(st.floats(0, 1), max_size=5))
def test_interval_contains_the_count_and_is_not_negative(count, scores):
    low, high = compute_interval(DEFAULT_CALIBRATION, count, scores)
    assert 0 <= low <= count < high


def test_missing_coefficients_have_their_defaults():
    uncalibrated = IntervalCalibration(coefficients={}, image_count=0)
    assert compute_interval(uncalibrated, 50, [0.5]) == compute_interval(DEFAULT_CALIBRATION, 50, [0.5])


@pytest.mark.parametrize("noise", [0.3, 2.0])
def test_fit_covers_ninety_percent_of_new_images(noise):
    calibration = fit_interval(*simulate_counts(400, 0, noise))
    assert measure_coverage(calibration, *simulate_counts(3000, 1, noise)) == pytest.approx(0.9, abs=0.035)
    assert np.ptp(compute_interval(calibration, 500, [0.2])) > 1.3 * np.ptp(compute_interval(calibration, 500, [0.8]))


@pytest.mark.parametrize("image_count", [0, 1, 3, 8])
def test_few_exact_images_do_not_collapse_the_interval(image_count):
    results, _ = simulate_counts(image_count, 0)
    calibration = fit_interval(results, [result.count for result in results])
    assert calibration.image_count == image_count
    assert np.ptp(compute_interval(calibration, 100, [0.5])) > 0.65 * np.ptp(
        compute_interval(DEFAULT_CALIBRATION, 100, [0.5])
    )


def test_holding_out_datasets_widens_the_interval_when_they_differ():
    results, true_counts = simulate_counts(200, 0, noise=0.3)
    true_counts = true_counts * np.repeat([1, 1.5], 100)
    pooled, grouped = (fit_interval(results, true_counts, groups=groups) for groups in (None, "a" * 100 + "b" * 100))
    assert compute_interval(grouped, 500, [0.5])[1] > compute_interval(pooled, 500, [0.5])[1]


def test_one_outlying_dataset_does_not_multiply_the_other_datasets_widths():
    results, true_counts = simulate_counts(420, 0, noise=0.3)
    groups = np.arange(420) % 7
    reference = fit_interval(results, true_counts, groups=groups)
    for result, group in zip(results, groups, strict=True):
        result.point_scores = [0.02] if group == 0 else [0.5 + result.point_scores[0] / 2]
    shifted = fit_interval(results, true_counts * np.where(groups == 0, 4, 1), groups=groups)
    assert np.ptp(compute_interval(shifted, 500, [0.9])) < 1.5 * np.ptp(compute_interval(reference, 500, [0.5]))
