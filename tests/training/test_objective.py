"""The weights of the loss terms, on values that can be checked by hand."""

from math import exp, log
from unittest.mock import Mock

import pytest
import torch

from crowdtally.models.card import OutputLayout
from crowdtally.networks.network import NetworkOutput
from crowdtally.training.config import LossConfig
from crowdtally.training.data.batches import Batch
from crowdtally.training.data.targets import Targets, build_targets
from crowdtally.training.losses.maps import compute_map_losses
from crowdtally.training.objective import Objective

LAYOUT = OutputLayout(size_multiple=8, density_stride=8, heatmap_stride=2, has_head_size=False)


def build_maps(*values):
    """Return a map of one cell per crop."""
    return torch.tensor(values).float().view(-1, 1, 1, 1)


def build_network(density, features):
    output = NetworkOutput({"density": density}, features, None, None, None)
    return Mock(return_value=output, layout=LAYOUT, network=Mock(layout=LAYOUT))


def test_each_map_has_its_weight_times_the_scale():
    config = LossConfig(density="mse", density_weight=3, heatmap_weight=5, head_size_weight=7, scale=0.1)
    maps = {"density": build_maps(3), "heatmap": build_maps(log(3)), "head_size": build_maps(1)}
    losses = compute_map_losses(maps, Targets(*build_maps(1, 0, 4, 0.5).split(1)), None, config, 8)
    expected = {"density": 0.3 * 2, "heatmap": 0.5 * log(4), "head_size": 0.7 * 0.5 * 3}
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected)


def test_a_crop_has_its_loss_weight_and_its_branch_and_the_teacher_has_its_share():
    student, teacher = (
        build_network(build_maps(2, 2), build_maps(1, 1)),
        build_network(build_maps(6, 2), build_maps(4, 0)),
    )
    targets = Targets(build_maps(0, 4), None, None, None)
    batch = Batch(torch.zeros(2, 3, 8, 8), targets, [], torch.tensor([2, 0]), torch.tensor([1.0, 10.0]))
    config = LossConfig(density="mse", scale=1, teacher_share=0.25, teacher_feature_weight=2)
    supervisor = Mock(image_classes=torch.tensor([1, 1, 0]))
    losses, _ = Objective(student, teacher, supervisor, config, uses_bfloat16=False).compute_losses(batch)
    # The crops' losses are 2 and 2 against the labels, and 8 and 0 against the teacher.
    expected = {"density": (1 * 3.5 + 10 * 1.5) / 2, "features": 2 * (9 + 1) / 2}
    assert {name: loss.item() for name, loss in losses.items()} == expected
    assert student.call_args.args[1].tolist() == [0, 1]


def test_the_heatmap_is_the_maximum_of_gaussians_whose_width_follows_the_spacing():
    heads = torch.tensor([[9.0, 9, 20, 0], [17, 9, 20, 0]])  # on the centres of the cells (4, 4) and (4, 8)
    heatmap = build_targets(heads, torch.tensor([0, 0]), (1, 32, 32), LAYOUT, "bilinear").heatmap[0, 0]
    assert heatmap[4, 4:9:2].tolist() == pytest.approx([1, exp(-0.5 * (4 / (0.22 * 20)) ** 2), 1])
