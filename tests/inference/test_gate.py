import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crowdtally.inference.gate import apply_density_gate
from crowdtally.models.card import DensityGate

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
