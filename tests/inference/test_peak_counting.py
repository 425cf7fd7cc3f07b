import math

import numpy as np
import pytest
from pydantic import ValidationError

from crowdtally.inference.counter import CrowdCounter
from crowdtally.inference.peak_counting import blend_peak_counts
from crowdtally.models.card import PeakCounting
from tests.inference.helpers import RED_CONSTANTS, RED_MASS, draw_markers, write_model

SETTINGS = PeakCounting(head_size_range=(5, 20), score_range=(0.2, 0.4))


def blend(head_size, peaks):
    """Blend `peaks` into a map of 6 x 10 cells that holds 6 people."""
    density, head_sizes = np.full((6, 10), 0.1, np.float32), np.full((6, 10), head_size, np.float32)
    return blend_peak_counts(density, head_sizes, np.array(peaks, np.float32).reshape(-1, 3), 8, SETTINGS)


@pytest.mark.parametrize(("head_size", "expected_count"), [(3, 6), (5, 6), (10, (6 + 1.5) / 2), (20, 1.5), (60, 1.5)])
def test_the_share_of_the_peaks_grows_with_the_head_size(head_size, expected_count):
    assert blend(head_size, [(5, 5, 0.9), (41, 41, 0.3), (75, 5, 0.1)]).sum() == pytest.approx(expected_count)


def test_a_large_head_with_two_peaks_is_one_person_in_the_cell_of_the_higher():
    expected = np.zeros((6, 10))
    expected[2, 4] = 1
    np.testing.assert_allclose(blend(40, [(25, 17, 0.6), (35, 17, 0.8)]), expected)


@pytest.mark.parametrize(("head_size", "expected_count"), [(4, 6), (40, 0)])
def test_without_peaks_only_the_density_of_small_heads_counts(head_size, expected_count):
    assert blend(head_size, []).sum() == pytest.approx(expected_count)


def create_counter(directory, **policy):
    """Return a counter whose heads are all of 24 pixels, so that peaks alone count."""
    body = RED_MASS + "zeros = Mul(cell_means, zero) head_size = Add(zeros, log_head_size)"
    constants = RED_CONSTANTS | {"zero": 0, "log_head_size": math.log(24)}
    policy |= {"peak_counting": SETTINGS}
    return CrowdCounter(write_model(directory / "model.onnx", body, constants, has_head_size=True, **policy))


def test_the_density_gate_also_removes_peaks(tmp_path):
    image = draw_markers((64, 64), [(41, 41)])  # its score is 0.88
    gate = {"scope": "tile", "closed_score": 0.9, "open_score": 0.95}
    assert create_counter(tmp_path).count_image(image).count == pytest.approx(1)
    assert create_counter(tmp_path, density_gate=gate).count_image(image).count == 0


@pytest.mark.parametrize("tile_size", [None, 128])
def test_heads_on_seams_count_once_and_faint_density_counts_zero(tmp_path, tile_size):
    counter = create_counter(tmp_path, tile_size=tile_size, tile_context=32)
    image = draw_markers((400, 100), [(x, 51) for x in range(15, 400, 16)])
    image[:10, :10, 0] = 51  # five people by density, with scores under 0.01
    result = counter.count_image(image)
    assert (result.count, result.density_map.sum(), len(result.points)) == pytest.approx((25, 25, 25))


def test_a_network_without_head_sizes_counts_by_density(tmp_path):
    image = draw_markers((64, 64), [(41, 41)])
    image[:10, :10, 0] = 51
    counter = CrowdCounter(write_model(tmp_path / "model.onnx", peak_counting=SETTINGS))
    assert counter.count_image(image).count == pytest.approx(6)


@pytest.mark.parametrize("settings", [{"head_size_range": (8, 8)}, {"score_range": (0.5, 0.2)}])
def test_a_range_must_ascend(settings):
    with pytest.raises(ValidationError, match="low less than high"):
        PeakCounting(**settings)
