import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from crowdtally.training.losses import points as point_losses
from crowdtally.training.losses.points import compute_bayesian_loss, compute_dm_count_loss

LOSSES = [compute_bayesian_loss, compute_dm_count_loss]


def compute_cell_distances(points, height, width, stride):
    centres = (torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1) + 0.5) * stride
    return torch.cdist(points.double(), centres.double())


@pytest.mark.parametrize("chunk_size", [1, 500, 2**22])
def test_bayesian_loss_and_gradient_match_the_dense_formula(chunk_size, monkeypatch):
    monkeypatch.setattr(point_losses, "MAX_CHUNK_ELEMENTS", chunk_size)
    torch.manual_seed(0)
    density, points = (torch.rand(1, 1, 20, 30) / 30).requires_grad_(), torch.rand(7, 2) * 150
    distances = compute_cell_distances(points, 20, 30, 8)
    distances = torch.cat([distances, 0.15 * 160 - distances.min(0, keepdim=True).values])
    expected_counts = (-(distances**2) / 128).softmax(0) @ density.flatten().double()
    expected = (expected_counts - torch.tensor([1] * 7 + [0])).abs().sum()
    loss = compute_bayesian_loss(density, [points], 8)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-4)
    torch.testing.assert_close(torch.autograd.grad(loss, density), torch.autograd.grad(expected, density))


def test_separable_sinkhorn_matches_the_dense_kernel():
    torch.manual_seed(0)
    shares, points = torch.rand(1, 4, 5).flatten().softmax(0), torch.rand(6, 2) * 16
    kernel = (-(compute_cell_distances(points, 4, 5, 4) ** 2) / 10).exp()
    point_scaling = torch.full((6,), 1 / 6, dtype=torch.float64)
    for _ in range(100):
        cell_scaling = shares / (point_scaling @ kernel)
        point_scaling = 1 / 6 / (kernel @ cell_scaling)
    potential = point_losses.solve_transport_potential(shares.view(1, 4, 5), points[None], torch.ones(1, 6) / 6, 4)
    torch.testing.assert_close(potential.flatten().double(), 10 * cell_scaling.log(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("compute_loss", LOSSES)
def test_an_empty_crop_costs_its_predicted_count(compute_loss):
    assert compute_loss(torch.full((2, 1, 4, 4), 0.25), [torch.zeros(0, 2)] * 2, 8).item() == pytest.approx(4)


@pytest.mark.parametrize("compute_loss", LOSSES)
@given(point_counts=st.lists(st.integers(0, 3), min_size=1, max_size=3), level=st.sampled_from([0.0, 1e-3, 50.0]))
def test_a_batch_is_the_finite_mean_of_its_crops(compute_loss, point_counts, level):
    density = torch.full((len(point_counts), 1, 6, 9), level, requires_grad=True)
    points = [torch.tensor([[72.0, 0.0]]).repeat(count, 1) for count in point_counts]  # duplicates, on a corner
    loss = compute_loss(density, points, 8)
    assert torch.autograd.grad(loss, density)[0].isfinite().all()
    expected = sum(compute_loss(density[:1], [crop_points], 8) for crop_points in points) / len(points)
    torch.testing.assert_close(loss, expected)


def test_descending_dm_count_moves_the_mass_to_the_points():
    logits = torch.full((1, 1, 12, 12), -4.0, requires_grad=True)
    optimizer = torch.optim.Adam([logits], lr=0.1, betas=(0.9, 0.9))
    for _ in range(120):
        optimizer.zero_grad()
        compute_dm_count_loss(logits.exp(), [torch.tensor([[20.0, 76.0], [76.0, 76.0]])], 8).backward()
        optimizer.step()
    density = logits.exp()[0, 0]
    assert density[8:11, 1:4].sum().item() == pytest.approx(density[8:11, 8:11].sum().item(), rel=0.2)
    assert density.sum().item() == pytest.approx(2, abs=0.3)
    assert density[:6].sum() < 0.2
