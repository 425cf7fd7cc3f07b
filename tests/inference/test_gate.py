import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit

from crowdtally.inference.counter import CrowdCounter
from crowdtally.inference.gate import apply_density_gate
from crowdtally.models.card import DensityGate
from tests.inference.helpers import draw_markers, write_model

GATE = DensityGate(closed_score=0.1, open_score=0.3)


@pytest.mark.parametrize(("score", "expected_factor"), [(0.05, 0), (0.2, 0.5), (0.9, 1)])
def test_a_peak_keeps_the_density_of_the_nine_blocks_around_it(score, expected_factor):
    logits = np.full((80, 96), -np.inf, np.float32)
    logits[40, 40] = math.log(score / (1 - score))  # in block (2, 2)
    expected = np.zeros((20, 24))
    expected[4:16, 4:16] = expected_factor
    assert apply_density_gate(np.ones((20, 24), np.float32), logits, 8, 2, GATE) == pytest.approx(expected, abs=1e-5)


@given(st.integers(1, 200), st.integers(1, 200))
def test_a_head_in_the_last_cell_of_any_size_is_kept(width, height):
    density, logits = (
        np.zeros((math.ceil(height / stride), math.ceil(width / stride)), np.float32) for stride in (8, 2)
    )
    logits -= 10
    density[-1, -1] = logits[-1, -1] = 1
    assert apply_density_gate(density, logits, 8, 2, GATE).sum() == 1


def apply_gate(best_score, **settings):
    """Gate a density of 1 per cell over 200 x 70 pixels, whose best score is in the top left block."""
    logits = np.full((35, 100), -9, np.float32)
    logits[3, 3] = logit(best_score)
    gate = DensityGate(closed_score=0.2, open_score=0.6, **settings)
    return apply_density_gate(np.ones((9, 25), np.float32), logits, 8, 2, gate)


@pytest.mark.parametrize(("best_score", "factor"), [(0.1, 0), (0.3, 0.25), (0.9, 1)])
def test_the_best_score_opens_its_neighbouring_blocks_or_the_whole_tile(best_score, factor):
    expected = np.zeros((9, 25))
    expected[:8, :8] = factor
    np.testing.assert_allclose(apply_gate(best_score), expected, atol=1e-6)  # a card without `scope`
    np.testing.assert_allclose(apply_gate(best_score, scope="tile"), np.full((9, 25), factor), atol=1e-6)


def test_faint_density_counts_only_in_an_image_with_a_clear_head(tmp_path):
    counter = CrowdCounter(write_model(tmp_path / "model.onnx", density_gate={"scope": "tile"}))
    faint, clear = draw_markers((400, 100), []), draw_markers((400, 100), [(391, 91)])
    faint[:10, :10, 0] = clear[:10, :10, 0] = 51  # five people, with scores under 0.01
    assert counter.count_image(faint).count == 0
    assert counter.count_image(clear).count == pytest.approx(6)
