"""The interface between the counting pipeline and the libraries that run a network."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crowdtally.errors import UsageError, require_extra
from crowdtally.models.card import OutputLayout
from crowdtally.models.model_file import ModelFile

PADDING_COLOR = (124, 116, 104)  # zero after the graph's normalisation
CGROUP_QUOTA_PATH = Path("/sys/fs/cgroup/cpu.max")

type FloatArray = NDArray[np.float32]
type NetworkMaps = dict[str, FloatArray]  # (rows, columns) by output name


class Runtime(Protocol):
    worker_count: int  # the number of images in flight that keeps the device busy

    def run_network(self, tile: Image.Image, *, is_concurrent: bool) -> NetworkMaps:
        """Pad an RGB `tile` and run the network on it. `is_concurrent` says that other threads do the same."""


def get_output_strides(layout: OutputLayout) -> dict[str, int]:
    strides = {"density": layout.density_stride}
    if layout.heatmap_stride is not None:
        strides["heatmap"] = layout.heatmap_stride
    if layout.has_head_size:
        strides["head_size"] = layout.density_stride
    return strides


def round_up(value: float, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple


def pad_tile(tile: Image.Image, size_multiple: int) -> Image.Image:
    """Pad `tile` on the right and at the bottom to a multiple of `size_multiple`."""
    size = (round_up(tile.width, size_multiple), round_up(tile.height, size_multiple))
    if size == tile.size:
        return tile
    padded = Image.new("RGB", size, PADDING_COLOR)
    padded.paste(tile)
    return padded


def get_core_count() -> int:
    """Return the number of cores that this process may use, given its affinity and its container's quota."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no cgroup, or a quota of "max"
        quota, period = map(int, CGROUP_QUOTA_PATH.read_text().split())
        core_count = min(core_count, math.ceil(quota / period))
    return core_count


def create_runtime(model_file: ModelFile, device: str, thread_count: int) -> Runtime:
    if device == "cpu":
        from crowdtally.runtimes.onnx_runtime import OnnxRuntime

        return OnnxRuntime(model_file, thread_count)
    if not re.fullmatch(r"cuda(:\d+)?", device):
        raise UsageError(f"unknown device {device!r}: expected cpu, cuda or cuda:N")
    require_extra("train", f"device {device}")
    from crowdtally.runtimes.torch_runtime import TorchRuntime

    return TorchRuntime(model_file, device, thread_count)
