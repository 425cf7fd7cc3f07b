"""The multi-branch baseline: one predictor per domain."""

import pytest
import torch

from crowdtally.networks.config import NetworkConfig
from crowdtally.networks.network import CrowdNetwork
from crowdtally.training.step import synchronize_batch_norms


@pytest.fixture
def network():
    """Branch k predicts 0.1 x (k + 1) people in every cell."""
    torch.manual_seed(0)
    settings = {"backbone": "test_resnet", "backbone_stride": 8, "channels": 4, "head_widths": (4,)}
    network = CrowdNetwork(
        NetworkConfig(**settings, modulator="none", head="multi_branch", class_count=3, density_activation="relu")
    )
    for index, predictor in enumerate(network.predictors):
        torch.nn.init.zeros_(predictor.density.weight)
        torch.nn.init.constant_(predictor.density.bias, index + 1)
    return network


def test_the_true_domain_selects_the_branch_in_training(network):
    density = network(torch.rand(4, 3, 16, 16), torch.tensor([2, 0, 1, 0])).maps["density"]
    assert density[:, 0, 0, 0].tolist() == pytest.approx([0.3, 0.1, 0.2, 0.1])


@pytest.mark.parametrize(("logits", "expected"), [([5, 1, 0], 0.1), ([0, 5, 1], 0.2), ([1, 0, 5], 0.3)])
def test_the_classifier_selects_the_branch_at_test_time(network, logits, expected):
    torch.nn.init.zeros_(network.domain_encoder.classifier.weight)
    network.domain_encoder.classifier.bias.data = torch.tensor(logits).float()
    assert network.eval()(torch.rand(1, 3, 16, 16)).maps["density"][0, 0, 0, 0].item() == pytest.approx(expected)


def test_the_batch_norms_of_a_branch_see_only_its_domain(network):
    output = network(255 * torch.rand(3, 3, 16, 16), torch.tensor([1, 0, 1]))
    sum(values.sum() for values in output.maps.values()).backward()
    blocks = [predictor.head.convs[0] for predictor in network.predictors]
    for (conv, norm, _), image_indices in zip(blocks, ([1], [0, 2]), strict=False):
        torch.testing.assert_close(
            norm.running_mean, norm.momentum * conv(output.features[image_indices]).mean((0, 2, 3))
        )
    assert (blocks[2][1].running_mean.tolist(), blocks[2][1].running_var.tolist()) == ([0] * 4, [1] * 4)
    assert [conv.weight.grad is not None for conv, _, _ in blocks] == [True, True, False]


def test_branches_that_a_process_may_skip_are_not_synchronised(network):
    synchronize_batch_norms(network)
    names = [name for name, module in network.named_modules() if isinstance(module, torch.nn.SyncBatchNorm)]
    assert {name.partition(".")[0] for name in names} == {"backbone", "neck", "domain_encoder"}
