import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from crowdtally.training.data.textures import draw_texture

CPU = torch.device("cpu")


@given(seed=st.integers(0, 2**32 - 1), height=st.integers(1, 70), width=st.integers(1, 70))
def test_a_texture_of_any_size_holds_valid_pixels_and_depends_on_its_seed_alone(seed, height, width):
    texture = draw_texture(seed, height, width, CPU)
    assert texture.shape == (height, width, 3)
    assert ((texture >= 0) & (texture <= 255)).all()
    assert torch.equal(texture, draw_texture(seed, height, width, CPU))


@pytest.mark.parametrize("seed", range(10))
def test_a_texture_has_detail_and_differs_from_the_next(seed):
    texture = draw_texture(seed, 64, 96, CPU)
    assert texture.mean(2).std() > 2
    assert not torch.equal(texture, draw_texture(seed + 1, 64, 96, CPU))
