"""Torch weights from a model file."""

from pathlib import Path

import onnx
import torch
from torch import Tensor

from crowdtally.errors import ModelError
from crowdtally.models.card import ModelCard
from crowdtally.models.model_file import read_card, validate_card_table
from crowdtally.models.registry import resolve_model_path
from crowdtally.networks.config import NetworkConfig
from crowdtally.networks.network import CrowdNetwork


def get_stored_state(network: CrowdNetwork) -> dict[str, Tensor]:
    """Return the tensors that a model file stores: the state dict without batch norm's step counters."""
    return {name: tensor for name, tensor in network.state_dict().items() if tensor.is_floating_point()}


def load_network_and_card(path: Path) -> tuple[CrowdNetwork, ModelCard]:
    """Return the network of a model file, in float32 and evaluation mode, and its card."""
    card = read_card(path)
    network = CrowdNetwork(validate_card_table(NetworkConfig, card.network, path))
    initializers = {tensor.name: tensor for tensor in onnx.load(path, load_external_data=False).graph.initializer}

    def read_tensor(name: str) -> Tensor:
        if name not in initializers or onnx.external_data_helper.uses_external_data(initializers[name]):
            raise ModelError(f"{path}: the tensor {name} is missing")
        return torch.tensor(onnx.numpy_helper.to_array(initializers[name]))

    for name, parameter in get_stored_state(network).items():
        tensor = read_tensor(name)
        if tensor.shape != parameter.shape:
            raise ModelError(f"{path}: {name} has shape {tuple(tensor.shape)}, expected {tuple(parameter.shape)}")
        if tensor.dtype == torch.int8:
            tensor = tensor * read_tensor(f"{name}.scale").float().view(-1, *[1] * (tensor.ndim - 1))
        if not tensor.isfinite().all():
            raise ModelError(f"{path}: the tensor {name} holds NaN or infinity")
        parameter.copy_(tensor)
    return network.eval(), card


def load_network(model: str | Path = "fast") -> CrowdNetwork:
    """Return the network of a shipped model's name or a model file: on the CPU, in float32 and evaluation mode."""
    return load_network_and_card(resolve_model_path(model))[0]
