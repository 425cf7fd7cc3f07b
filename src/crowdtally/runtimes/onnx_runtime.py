"""Runs a model file's graph on the CPU."""

import os
import threading
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from crowdtally.errors import ModelError
from crowdtally.models.model_file import ModelFile
from crowdtally.runtimes.protocol import NetworkMaps, get_output_strides, pad_tile

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads

import onnxruntime

FATAL_SEVERITY = 4  # errors reach the caller as exceptions; warnings concern the stored weights that no node reads


def create_session(content: bytes, thread_count: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_SEVERITY
    options.intra_op_num_threads = thread_count
    options.enable_mem_pattern = False  # it plans one block per input shape, so memory would grow with each new shape
    options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads leave the cores to decoding
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"], enable_fallback=False)


def save_folded_graph(content: bytes, path: Path) -> None:
    """Write the graph with its constants and batch norms folded, still in standard operators."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_SEVERITY
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"], disabled_optimizers=["MatMulAddFusion"])


class OnnxRuntime:
    """One image is spread over `thread_count` cores; concurrent images take one core each."""

    def __init__(self, model_file: ModelFile, thread_count: int) -> None:
        self.worker_count = thread_count
        self.model_file = model_file
        self.output_names = list(get_output_strides(model_file.card.layout))
        self.sessions: dict[int, Any] = {}  # by thread count
        self.lock = threading.Lock()
        self.get_session(thread_count)

    def get_session(self, thread_count: int) -> Any:
        with self.lock:
            if thread_count not in self.sessions:
                try:
                    self.sessions[thread_count] = create_session(self.model_file.content, thread_count)
                except Exception as error:  # ONNX Runtime's exception types share no other base class
                    raise self.convert_error("cannot load the graph", error) from error
            return self.sessions[thread_count]

    def convert_error(self, summary: str, error: Exception) -> ModelError:
        return ModelError(f"{self.model_file.path}: {summary}: {' '.join(str(error).split())}")

    def run_network(self, tile: Image.Image, *, is_concurrent: bool) -> NetworkMaps:
        session = self.get_session(1 if is_concurrent else self.worker_count)
        pixels = np.asarray(pad_tile(tile, self.model_file.card.layout.size_multiple))
        try:
            outputs = session.run(self.output_names, {"image": pixels[None]})
            return {name: output[0, 0] for name, output in zip(self.output_names, outputs, strict=True)}
        except Exception as error:
            raise self.convert_error(f"the graph failed on a {tile.width} x {tile.height} input", error) from error
