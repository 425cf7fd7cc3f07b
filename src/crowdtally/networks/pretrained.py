"""The torch module of a trained model, for users' own code."""

from pathlib import Path

from crowdtally.models.registry import resolve_model_path
from crowdtally.networks import loading
from crowdtally.networks.network import CrowdNetwork


def load_network(model: str | Path = "fast") -> CrowdNetwork:
    """Return the network of a shipped model's name or a model file: on the CPU, in float32 and evaluation mode."""
    return loading.load_network(resolve_model_path(model))[0]
