"""Each numbered equation of HyGnn, on one channel and a few cells, with values that can be checked by hand."""

from math import log

import pytest
import torch

from crowdtally.networks.dilated_head import (
    BidirectionalFusion,
    DilatedHead,
    DilatedHeadConfig,
    Pyramid,
    build_back_end,
)
from crowdtally.networks.hybrid_graph import Adapter, ConvGru, CrossDomainStage, CrossScaleStage, HybridGraph
from crowdtally.training.config_loading import load_config
from crowdtally.training.data.targets import Targets
from crowdtally.training.losses.maps import compute_map_losses

LOG_3 = log(3)  # sigmoid(k log 3) = 3^k / (3^k + 1)


@pytest.fixture(autouse=True)
def disable_gradients():
    with torch.no_grad():
        yield


def build_nodes(*values):
    """Return (N, 1, 1, W, 1): a node per argument, which is a number or a row of cells."""
    return torch.tensor(values).float().view(len(values), 1, 1, -1, 1)


def set_gain(conv, gain):
    """Make `conv` multiply its first channel by `gain`."""
    for parameter in conv.parameters():
        parameter.zero_()
    torch.nn.init.dirac_(conv.weight).mul_(gain)


def set_adapter(adapter, tap_index=4):
    """Make the kernel 0 but for one tap, by default its centre, which is the mean of the source's even cells."""
    set_gain(adapter.encoder, 1)
    adapter.predictor.bias.zero_()
    adapter.predictor.weight.zero_()[tap_index, 0] = 1


def record_messages(stage, *arguments):
    """Return the states and the messages that the stage's GRU receives."""
    calls = []
    stage.gru.register_forward_pre_hook(lambda _, inputs: calls.append([x.flatten().tolist() for x in inputs]))
    stage(*arguments)
    return calls[0]


def test_equations_1_and_2_pool_and_interpolate_each_scale():
    pyramid = Pyramid(1, 3)
    for conv in pyramid.convs:
        set_gain(conv, 1)
    nodes = pyramid(torch.tensor([[[[0.0, 4.0, 8.0, 12.0]]]]))
    assert [node.flatten().tolist() for node in nodes] == [[0, 4, 8, 12], [2, 4, 8, 10], [6, 6, 6, 6]]


def test_a_back_end_reads_the_cells_at_its_dilation_rate():
    back_end = build_back_end(1, DilatedHeadConfig(widths=(1,), dilation_rates=2))
    back_end[0].weight.fill_(1)
    assert back_end(torch.tensor([[[[1.0, 2, 4, 8, 16]]]])).flatten().tolist() == [5, 10, 21, 10, 20]


def test_equations_3_and_6_weigh_each_other_scale_by_the_sigmoid_of_its_difference():
    stage = CrossScaleStage(1, 3)
    set_gain(stage.edge_conv, LOG_3)
    stage.edge_bias.fill_(LOG_3)  # the edge from i to j is (h_i - h_j + 1) log 3
    states, messages = record_messages(stage, build_nodes(1, 2, 3))
    assert states == [1, 2, 3]
    assert messages == pytest.approx([2 * 9 / 10 + 3 * 27 / 28, 1 / 2 + 3 * 9 / 10, 1 / 4 + 2 / 2])


def test_equation_4_convolves_the_target_with_a_kernel_from_the_source():
    adapter = Adapter(1)
    set_adapter(adapter, tap_index=5)  # the right neighbour, times the mean of 1 and 3
    assert adapter(build_nodes([1, 9, 3]), build_nodes([5, 6, 7])).flatten().tolist() == [12, 14, 0]


def test_equations_5_and_7_adapt_the_target_by_the_gated_source():
    stage = CrossDomainStage(1, has_adapter=True)
    set_adapter(stage.edge_adapter)
    set_adapter(stage.message_adapter)
    stage.message_adapter.predictor.weight.mul_(10)
    set_gain(stage.edge_conv, LOG_3 / 4)
    # h' = 3 x 2; the edge is (6 - 2) log 3 / 4, with a sigmoid of 3/4; psi = 10 x 3/4 x 3; the message is psi x 2.
    states, messages = record_messages(stage, build_nodes(3), build_nodes(2))
    assert (states, messages) == ([2], pytest.approx([45]))


def test_without_an_adapter_the_cross_domain_message_is_that_of_equation_6():
    stage = CrossDomainStage(1, has_adapter=False)
    set_gain(stage.edge_conv, LOG_3)
    assert record_messages(stage, build_nodes(3), build_nodes(2))[1] == pytest.approx([3 * 3 / 4])


def test_the_update_of_equations_8_and_9_is_a_gru():
    gru = ConvGru(1)
    for conv, weights in [
        (gru.reset_gate, [-LOG_3 / 4, 0]),
        (gru.update_gate, [0, LOG_3]),
        (gru.candidate, [-log(2), log(2)]),
    ]:
        conv.weight.copy_(torch.tensor(weights).view(1, 2, 1, 1))
        conv.bias.zero_()
    # For h = 4 and m = 2: the reset gate is 1/4, the update gate is 9/10, and the candidate is tanh(log 2) = 3/5.
    assert gru(build_nodes(4), build_nodes(2)).item() == pytest.approx(0.1 * 4 + 0.9 * 0.6)


def test_equation_8_precedes_equation_9_in_each_iteration():
    graph = HybridGraph(1, task_count=2, node_count=2, iteration_count=2, has_adapter=False)
    for parameter in graph.parameters():
        parameter.zero_()  # every link weight is 1/2
    for stage in graph.cross_domain:
        stage.gru.forward = torch.add
    for stage in graph.cross_scale:
        stage.gru.forward = torch.mul
    # Iteration 1: eq. 8 gives (2, 6) and (1, 6); eq. 9 gives (6, 6) and (3, 3). Iteration 2: eq. 8 gives 7.5 and 6.
    states = graph([build_nodes(2, 4), build_nodes(0, 4)])
    assert [state.flatten().tolist() for state in states] == [[7.5**2 / 2] * 2, [6**2 / 2] * 2]


def test_equation_10_concatenates_the_updated_nodes_of_each_task():
    head = DilatedHead(1, DilatedHeadConfig(widths=(1,), node_count=2))
    for gain, (conv, _, pyramid) in zip((1, 10), head.branches, strict=True):
        set_gain(conv, gain)
        for pyramid_conv in pyramid.convs:
            set_gain(pyramid_conv, 1)
    head.hybrid_graph.forward = lambda states: [state + 1 for state in states]
    counting, localization = head(torch.tensor([[[[2.0, 4.0]]]]))
    assert counting.tolist() == [[[[3, 5]], [[4, 4]]]]
    assert localization.tolist() == [[[[21, 41]], [[31, 31]]]]


def test_equation_11_weighs_the_mean_squared_errors_by_1_and_lambda():
    maps = {"density": torch.full((1, 1, 1, 1), 3.0), "heatmap": torch.full((1, 1, 4, 4), LOG_3)}
    targets = Targets(torch.ones(1, 1, 1, 1), torch.full((1, 1, 4, 4), 0.25), None, None)
    losses = compute_map_losses(maps, targets, None, load_config("hygnn").loss, 8)
    expected = {"density": (3 - 1) ** 2 / 2, "heatmap": 0.001 * (0.75 - 0.25) ** 2 / 2}
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected)


def test_bidirectional_fusion_adds_coarse_to_fine_and_then_fine_to_coarse():
    fusion = BidirectionalFusion(1, 3)
    for conv in fusion.convs:
        set_gain(conv, 1)
    nodes = fusion([torch.full((1, 1, 1, 1), value) for value in (1.0, 10.0, 100.0)])
    assert [node.item() for node in nodes] == [111, 221, 321]
