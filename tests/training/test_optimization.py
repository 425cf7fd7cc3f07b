"""The learning rate, the weight average and one optimisation step, on values that can be checked by hand."""

from math import log
from unittest.mock import Mock

import pytest
import torch
from lightning_fabric import Fabric

from crowdtally.finetuning.trainer import average_networks
from crowdtally.networks.network import CrowdNetwork
from crowdtally.training.config import TrainConfig
from crowdtally.training.config_loading import load_config
from crowdtally.training.losses.maps import compute_poisson_loss
from crowdtally.training.objective import Student
from crowdtally.training.optimization import (
    Schedule,
    WeightAverage,
    build_optimizer,
    compute_learning_rate,
    get_rate_factor,
)
from crowdtally.training.step import WeightUpdater
from tests.ablation.helpers import TINY_OVERRIDES


@pytest.mark.parametrize(
    ("schedule", "warmup_fraction", "progress", "expected"),
    [
        ("constant", 0.1, 0, 0.04),  # 2% of the peak
        ("constant", 0.1, 0.05, 1),
        ("constant", 0.1, 0.9, 2),
        ("cosine", 0, 0, 2),
        ("cosine", 0.1, 1 / 3, 1.5),
        ("cosine", 0.1, 0.5, 1),
        ("cosine", 0.1, 1, 0),
        ("cosine", 2 / 3, 1 / 3, 0.75),
    ],
)
def test_learning_rate(schedule, warmup_fraction, progress, expected):
    config = TrainConfig(steps=1, learning_rate=2, schedule=schedule, warmup_fraction=warmup_fraction)
    assert compute_learning_rate(progress, config) == pytest.approx(expected)


def test_an_expired_schedule_spans_its_minimum_step_count():
    schedule, progress = Schedule(step_limit=100, time_budget_seconds=1, min_step_count=4), []
    while schedule.progress < 1:
        schedule.record_step(2 + schedule.step, is_startup=False)
        progress.append(schedule.progress)
    assert progress == [0.25, 0.5, 0.75, 1]


def fill_state(module, value):
    for tensor in module.state_dict().values():
        tensor.fill_(value)
    return module


def test_weight_average_covers_a_fraction_of_the_steps_and_includes_the_statistics():
    norm = torch.nn.BatchNorm2d(1)
    average, values = WeightAverage(norm, fraction=0.5), []
    for step, value in enumerate([6, 12, 2]):  # the new weights have a share of 1, 2/3 and 1/2
        fill_state(norm, value)
        average.update(step)
        values += [average.network.weight.item(), average.network.running_var.item()]
    assert values == pytest.approx([6, 6, 10, 10, 6, 6])
    assert norm.weight.item() == 2


def test_fold_models_have_equal_shares_in_their_average():
    average = average_networks([fill_state(torch.nn.BatchNorm2d(1), value) for value in (1, 2, 9)])
    assert (average.weight.item(), average.running_mean.item()) == (4, 4)


def test_poisson_loss_adds_the_deviance_and_the_errors_of_blocks_and_of_the_crop():
    density, target = torch.tensor([[[[4.0, 1.0]]]]), torch.tensor([[[[1.0, 2.0]]]])
    deviance = (3 + log(1 / 4)) + (-1 + 2 * log(2))
    # At stride 32, the errors 3 and -1 are two blocks of 32 px, and one block of any larger size.
    expected = deviance + 0.25 * 4 + (0.5 + 0.75 + 0.5) * 2
    assert compute_poisson_loss(density, target, 32).item() == pytest.approx(expected)


def test_a_step_applies_the_scheduled_rate_and_the_decay_and_updates_the_average():
    overrides = [
        "train.optimizer=adamw",
        "train.learning_rate=0.2",
        "train.weight_decay=0.5",
        "train.averaging_fraction=1",
    ]
    config = load_config("fast", [*TINY_OVERRIDES, *overrides])
    network = CrowdNetwork(config.network)
    names = ["backbone.model.bn1.bias", "predictors.0.density.bias", "predictors.0.density.weight"]
    parameters = [torch.nn.init.ones_(network.get_parameter(name)) for name in names]
    updater = WeightUpdater(Fabric(accelerator="cpu"), config, network)
    terms = {"first": parameters[0].sum(), "second": parameters[2].sum() - parameters[1].sum()}
    updater.objective.compute_losses = lambda _: (terms, network(torch.zeros(2, 3, 32, 32)))
    updater.take_step(None, Schedule(2, None, step=1, progress=0.5))
    # AdamW's first step is the rate, 0.1 at half of the run and 0.6 of that in the backbone. Only matrices decay.
    assert [parameter.mean().item() for parameter in parameters] == pytest.approx([0.94, 1.1, 0.85])
    averages = [updater.average.network.get_parameter(name).mean().item() for name in names]
    assert averages == pytest.approx([0.97, 1.05, 0.925])
    assert all(parameter.grad is None for parameter in parameters)


def test_muon_orthogonalises_hidden_matrices_in_float32_and_leaves_the_readout_to_adamw():
    config = load_config("fast", [*TINY_OVERRIDES, "train.weight_decay=0"])
    network = CrowdNetwork(config.network)
    optimizer = build_optimizer(Student(network, None), config.train)
    hidden, readout = network.domain_encoder.phi[2].weight, network.predictors[0].density.weight
    for parameter in (hidden, readout):
        torch.nn.init.zeros_(parameter).grad = torch.full_like(parameter, 7)
    for group in optimizer.param_groups:
        group["lr"] = 1
    optimizer.step()
    # Five iterations of 3.4445 x - 4.775 x^3 + 2.0315 x^5 take the gradient's one singular value from 1 to 0.69644.
    assert hidden.flatten().tolist() == pytest.approx([-0.69644 / 128 * 0.2 * 128**0.5] * 128**2, rel=1e-3)
    assert readout.flatten().tolist() == pytest.approx([-1] * 8)


def test_gradients_are_clipped_to_the_maximum_norm():
    config = load_config("fast", [*TINY_OVERRIDES, "train.optimizer=adamw", "train.max_gradient_norm=5"])
    network = CrowdNetwork(config.network)
    updater, bias = WeightUpdater(Fabric(accelerator="cpu"), config, network), network.predictors[0].density.bias
    updater.objective.compute_losses = lambda _: ({"density": 100 * bias.sum()}, network(torch.zeros(2, 3, 32, 32)))
    updater.take_step(None, Schedule(2, None))
    assert updater.optimizer.state[bias]["exp_avg"].item() == pytest.approx(0.1 * 5)


def test_the_rate_of_a_transformer_layer_decays_with_its_distance_from_the_output():
    network = Mock(**{"vit.model.blocks": [None] * 2})
    config = TrainConfig(steps=1, vit_rate_factor=0.4, vit_layer_decay=0.5)
    names = ["patch_embed.proj", "blocks.0.mlp", "blocks.1.mlp", "norm"]
    factors = [get_rate_factor(f"network.vit.model.{name}.weight", network, config) for name in names]
    assert factors == [0.1, 0.2, 0.4, 0.4]
