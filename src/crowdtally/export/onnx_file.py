"""Writes a network and its card as one ONNX file. docs/model-file.md describes the format."""

import copy
import io
import warnings
from pathlib import Path

import onnx
import torch
from torch import Tensor

from crowdtally.errors import ModelError
from crowdtally.files import write_atomically
from crowdtally.models.card import CARD_METADATA_KEY, FORMAT_VERSION, ModelCard
from crowdtally.networks.loading import get_stored_state
from crowdtally.networks.network import CrowdNetwork, InferenceNetwork

OPSET_VERSION = 20
WRAPPER_PREFIX = "network."  # the traced graph's weight inputs are named after InferenceNetwork's state dict


def trace_graph(network: CrowdNetwork) -> onnx.ModelProto:
    """Return the unfused graph of `network`, in which every weight is an input."""
    wrapper = InferenceNetwork(copy.deepcopy(network).cpu().float()).eval()
    side = 2 * max(network.layout.size_multiple, 64)
    image = torch.zeros(1, side, side, 3, dtype=torch.uint8)
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        output_names = list(wrapper(image))
        # "Exporter" in docs/model-file.md says why this is the tracing exporter.
        torch.onnx.export(
            wrapper,
            (image,),
            buffer,  # type: ignore[arg-type]
            dynamo=False,
            export_params=False,
            do_constant_folding=False,
            opset_version=OPSET_VERSION,
            input_names=["image"],
            output_names=output_names,
            dynamic_axes={"image": {0: "batch", 1: "height", 2: "width"}}
            | {name: {0: "batch", 2: f"{name}_rows", 3: f"{name}_columns"} for name in output_names},
        )
    return onnx.load_from_string(buffer.getvalue())


def embed_weights(graph: onnx.GraphProto, state: dict[str, Tensor]) -> None:
    """Store each tensor of `state` once, by name, and replace each weight input of `graph` with a cast of it."""
    for name, tensor in state.items():
        if not tensor.isfinite().all():
            raise ModelError(f"cannot export the network: the tensor {name} holds NaN or infinity")
        stored = tensor.half() if tensor.half().isfinite().all() else tensor.float()
        graph.initializer.append(onnx.numpy_helper.from_array(stored.cpu().contiguous().numpy(), name))
    for index, weight in enumerate(graph.input[1:]):
        stored_name = weight.name.removeprefix(WRAPPER_PREFIX)
        graph.node.insert(index, onnx.helper.make_node("Cast", [stored_name], [weight.name], to=onnx.TensorProto.FLOAT))
    del graph.input[1:]


def save_model(model: onnx.ModelProto, card: ModelCard, path: Path) -> None:
    """Write `model` with `card`. The card has every current key, so it gets the current version whatever it had."""
    card = card.model_copy(update={"format_version": FORMAT_VERSION})
    onnx.helper.set_model_props(model, {CARD_METADATA_KEY: card.model_dump_json()})
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(model.SerializeToString())


def export_model(network: CrowdNetwork, card: ModelCard, path: Path) -> None:
    model = trace_graph(network)
    embed_weights(model.graph, get_stored_state(network))
    save_model(model, card, path)


def replace_card(path: Path, card: ModelCard) -> None:
    save_model(onnx.load(path, load_external_data=False), card, path)
