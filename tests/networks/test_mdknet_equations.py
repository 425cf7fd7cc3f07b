"""Each numbered equation of MDKNet, on values that can be checked by hand."""

from math import exp, log
from unittest.mock import Mock

import pytest
import torch

from crowdtally.models.card import OutputLayout
from crowdtally.networks.config import NetworkConfig
from crowdtally.networks.isbn import LATENT_SIZE, DomainEncoder, IsBN
from crowdtally.networks.network import CrowdNetwork, NetworkOutput
from crowdtally.training.config_loading import load_config
from crowdtally.training.data.batches import Batch
from crowdtally.training.data.targets import Targets, build_targets
from crowdtally.training.domains.labels import DomainSupervisor, build_correction_matrices
from crowdtally.training.objective import Objective

LAYOUT = OutputLayout(size_multiple=1, density_stride=1, heatmap_stride=None, has_head_size=False)


@torch.no_grad()
def test_equation_1_scales_and_shifts_each_image_by_its_own_parameters():
    isbn, latent = IsBN(1), torch.eye(2, LATENT_SIZE)
    features = torch.tensor([[0.0, 0.0], [4.0, 4.0]]).view(2, 1, 1, 2)  # mean 2, deviation 2: x-hat is -1 and 1
    assert isbn(features, latent)[0].flatten().tolist() == pytest.approx([-1, -1, 1, 1], abs=1e-4)
    isbn.psi.weight[:, :2] = torch.tensor([[1, 2], [0.5, -7]])  # gamma is 2 and 3; beta is 0.5 and -7
    assert isbn(features, latent)[0].flatten().tolist() == pytest.approx([-1.5, -1.5, -4, -4], abs=1e-4)


@pytest.mark.parametrize(("beta", "expected"), [(2, 2), (-2, 0)])
@torch.no_grad()
def test_the_predictor_reads_the_rectified_output_of_isbn(beta, expected):
    network, inputs = CrowdNetwork(NetworkConfig(backbone="test_resnet", backbone_stride=8, channels=1)), []
    network.isbn.psi.bias.copy_(torch.tensor([-1, beta]))  # gamma is 0
    network.predictors[0].register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    network(255 * torch.rand(2, 3, 16, 16))
    assert inputs[0].unique().tolist() == [expected]


@torch.no_grad()
def test_the_logits_of_equations_3_and_6_are_phi_of_the_pooled_features_times_the_class_centres():
    encoder = DomainEncoder(1, 2, reslt=False).eval()
    for layer in (encoder.conv[0], encoder.phi[0], encoder.phi[2], encoder.classifier):
        for parameter in layer.parameters():
            parameter.zero_()
        layer.weight[0, 0] = 1
    encoder.phi[2].weight[0, 0] = 3
    encoder.classifier.weight[:, 0] = torch.tensor([0.5, -1])
    latent, logits, _ = encoder(torch.tensor([[[[4.0, -8.0]]]]))  # the ReLU gives 4 and 0, whose mean is 2
    assert [latent[0, 0], *logits[0]] == pytest.approx([6, 3, -6], abs=1e-3)


def compute_losses(config_name, probabilities, *overrides, labels=None):
    """Return the loss terms of two crops, of domains 0 and 1, whose density errors are (1, -2) and (3, 0)."""
    config = load_config(config_name, overrides)
    target = torch.tensor([[1.0, 2.0], [0.5, 1.0]]).view(2, 1, 1, 2)
    density = torch.tensor([[2.0, 0.0], [3.5, 1.0]]).view(2, 1, 1, 2)

    output = NetworkOutput({"density": density}, None, torch.tensor(probabilities).log() + 3, None, None)
    student = Mock(return_value=output, network=Mock(layout=LAYOUT))
    supervisor = DomainSupervisor(config.domains, torch.tensor([0, 1]), 2, 500)
    if labels:
        supervisor.labels = torch.tensor(labels)
    batch = Batch(None, Targets(target, None, None, None), None, torch.tensor([0, 1]), torch.ones(2))
    losses, _ = Objective(student, None, supervisor, config.loss, uses_bfloat16=False).compute_losses(batch)
    return {name: loss.item() for name, loss in losses.items()}


def test_equation_2_is_half_the_mean_squared_norm():
    assert compute_losses("mdknet-base", [[0.5, 0.5]] * 2) == {"density": (1 + 4 + 9) / (2 * 2), "domain": 0}


@pytest.mark.parametrize(("overrides", "weight"), [([], 1), (["domains.loss_weight=0.25"], 0.25)])
def test_equations_3_and_4_add_lambda_times_the_mean_cross_entropy(overrides, weight):
    losses = compute_losses("mdknet-gcl", [[1 / 2, 1 / 2], [7 / 8, 1 / 8]], *overrides)
    assert losses == pytest.approx({"density": 3.5, "domain": weight * (log(2) + log(8)) / 2})


def test_equation_5_lists_the_core_classes_and_then_their_pairs_in_order():
    supervisor = DomainSupervisor(load_config("mdknet-vcl").domains, torch.tensor([2]), 4, 500)
    assert supervisor.labels.tolist() == [[0, 0, 1, 0] + [0] * 6]
    prediction = torch.tensor([1.0, 2, 3, 4] + [0] * 6)  # the pairs are 01, 02, 03, 12, 13, 23
    assert (prediction @ build_correction_matrices(4)[2]).tolist() == [1, 2, 3, 4, 0, 1, 0, 2, 0, 4]


@pytest.mark.parametrize(("overrides", "weight"), [([], 1), (["domains.loss_weight=0.25"], 0.25)])
def test_equations_6_and_7_weigh_each_class_by_its_soft_label_and_divide_by_the_class_count(overrides, weight):
    probabilities, labels = [[1 / 2, 1 / 4, 1 / 4], [1 / 8, 1 / 8, 3 / 4]], [[0.5, 0.25, 0.25], [0.0, 1.0, 0.0]]
    losses = compute_losses("mdknet-vcl", probabilities, *overrides, labels=labels)
    expected = (1.5 + 3) * log(2) / (2 * 3)  # the cross-entropies are 1.5 and 3 bits; N = 2 and V = 3
    assert losses == pytest.approx({"density": 3.5, "domain": weight * expected})


@pytest.mark.parametrize("config_name", ["mdknet-base", "hygnn"])
def test_the_density_target_is_a_15_by_15_gaussian_with_sigma_4(config_name):
    heads, kind = torch.tensor([[10.5, 12.5, 10, 10]]), load_config(config_name).loss.density_target
    density = build_targets(heads, torch.tensor([0]), (1, 24, 24), LAYOUT, kind).density[0, 0]
    assert density.count_nonzero() == density[5:20, 3:18].count_nonzero() == 15 * 15
    peak = 1 / 9.42364**2  # the sum of exp(-k^2 / 32) for k from -7 to 7
    assert [density[12, 10], density[12, 14], density[5, 3]] == pytest.approx(
        [peak, peak * exp(-16 / 32), peak * exp(-98 / 32)], rel=1e-4
    )
