"""Writes the model files of a run: each fold's, and the final one."""

import copy
from collections.abc import Sequence
from pathlib import Path

from crowdtally.export.onnx_file import embed_weights, save_model, trace_graph
from crowdtally.export.quantization.quantizer import quantize_model
from crowdtally.inference.counter import CrowdCounter
from crowdtally.models.card import ModelCard
from crowdtally.networks.loading import get_stored_state
from crowdtally.networks.network import CrowdNetwork

MAX_QUANTIZATION_ERROR = 0.02  # the mean absolute change of the counts, over the mean count


class ModelWriter:
    """Traces the graph once, and writes it with the weights of any network of that architecture."""

    def __init__(self, network: CrowdNetwork) -> None:
        self.graph = trace_graph(network)

    def write_model(self, network: CrowdNetwork, card: ModelCard, path: Path) -> Path:
        model = copy.deepcopy(self.graph)
        embed_weights(model.graph, get_stored_state(network))
        save_model(model, card, path)
        return path


def quantize_if_accurate(float_path: Path, image_paths: Sequence[Path]) -> Path:
    """Return the path of an int8 copy of the model, or `float_path` if int8 changes the counts of `image_paths`."""
    integer_path = float_path.with_stem(f"{float_path.stem}-int8")
    quantize_model(float_path, image_paths, integer_path)
    float_counts, integer_counts = (
        [result.count for result in CrowdCounter(path).count_images(image_paths)] for path in (float_path, integer_path)
    )
    total_change = sum(abs(first - second) for first, second in zip(float_counts, integer_counts, strict=True))
    return integer_path if total_change <= MAX_QUANTIZATION_ERROR * sum(float_counts) else float_path
