import io

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from crowdtally.networks.dilated_head import DilatedHead, DilatedHeadConfig
from crowdtally.networks.hybrid_graph import HybridGraph
from tests.networks.graph_reference import run_reference_graph

VARIANTS = [
    {},
    {"adapter": False},
    {"multi_task": False, "node_count": 5},
    {"fusion": "none", "multi_task": False},
    {"fusion": "psp"},
    {"fusion": "bidirectional", "batch_norm": True},
]


def build_head(**settings):
    torch.manual_seed(0)
    return DilatedHead(6, DilatedHeadConfig(widths=(8, 8), iteration_count=2, **settings))


@given(
    task_count=st.integers(1, 2),
    node_count=st.integers(2, 4),
    iteration_count=st.integers(1, 3),
    has_adapter=st.booleans(),
    size=st.tuples(st.integers(1, 3), st.integers(1, 6), st.integers(1, 6)),
)
def test_outputs_and_gradients_match_the_reference(task_count, node_count, iteration_count, has_adapter, size):
    torch.manual_seed(0)
    graph = HybridGraph(
        4, task_count=task_count, node_count=node_count, iteration_count=iteration_count, has_adapter=has_adapter
    ).double()
    for parameter in graph.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    states = [torch.randn(node_count, *size, 4, dtype=torch.float64, requires_grad=True) for _ in range(task_count)]
    actual, expected = torch.stack(graph(states)), torch.stack(run_reference_graph(graph, states))
    torch.testing.assert_close(actual, expected)
    inputs, weights = [*states, *graph.parameters()], torch.randn_like(actual)
    torch.testing.assert_close(*(torch.autograd.grad(output, inputs, weights) for output in (actual, expected)))


@pytest.mark.parametrize(("settings", "expected"), [({}, True), ({"adapter": False}, True), ({"fusion": "psp"}, False)])
@pytest.mark.parametrize("task", [0, 1])
def test_each_loss_reaches_the_other_back_end_through_the_graph(settings, expected, task):
    head = build_head(**settings)
    head(torch.randn(2, 6, 9, 7))[task].square().sum().backward()
    gradient = head.branches[1 - task][0].weight.grad
    assert (gradient is not None and bool(gradient.abs().max() > 1e-4)) == expected


def test_an_image_does_not_affect_the_others_in_its_batch():
    features = torch.randn(3, 6, 9, 7, requires_grad=True)
    sum(output[1].square().sum() for output in build_head()(features)).backward()
    assert features.grad.flatten(1).any(dim=1).tolist() == [False, True, False]


@pytest.mark.parametrize("settings", VARIANTS)
def test_bfloat16_channels_last_training_reaches_every_parameter(settings):
    head = build_head(**settings).to(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        counting, localization = head(torch.randn(2, 6, 9, 7).contiguous(memory_format=torch.channels_last))
    assert counting.shape == (2, head.output_channels, 9, 7)
    assert counting.dtype == torch.bfloat16
    assert counting.is_contiguous(memory_format=torch.channels_last)
    assert (localization is not None) == settings.get("multi_task", True)
    sum(output.square().sum() for output in (counting, localization) if output is not None).backward()
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("settings", VARIANTS)
def test_onnx_matches_torch_at_any_batch_and_size(settings):
    head, model_file = build_head(**settings).eval(), io.BytesIO()
    axes = {"features": {0: "batch", 2: "height", 3: "width"}}
    torch.onnx.export(
        head, (torch.randn(1, 6, 8, 8),), model_file, dynamo=False, input_names=["features"], dynamic_axes=axes
    )
    session = onnxruntime.InferenceSession(model_file.getvalue())
    for shape in [(1, 6, 1, 1), (3, 6, 7, 18), (2, 6, 33, 5)]:
        features = torch.randn(shape)
        actual = session.run(None, {"features": features.numpy()})[0]
        np.testing.assert_allclose(actual, head(features)[0].detach(), atol=1e-4)


def test_dilation_rates_must_match_the_widths():
    with pytest.raises(ValidationError, match="dilation_rates has 2 values and widths has 8"):
        DilatedHeadConfig(dilation_rates=(1, 2))
