"""The uint8 ranges of a graph's activations.

Channels of one tensor differ in magnitude by up to a hundred times, and ONNX's integer operators have one scale per
tensor. So each tensor is divided by its channels' ranges, which the convolutions on both sides absorb.
"""

import copy
from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import onnx

from crowdtally.arrays import Float32Array
from crowdtally.concurrency import get_core_count
from crowdtally.export.quantization.graph_builder import Array, iterate_node_values
from crowdtally.runtimes.onnx_runtime import create_session

RANGE_MARGIN = 1.2  # other images exceed the calibration range
MIN_CHANNEL_RANGE = 0.25  # of the median channel's: a channel may be inactive on the calibration images alone
RANGE_SHARING_OPS = ("Add", "Resize")


class Quantization(NamedTuple):
    """value = (integer - zero_point) * scale * channel_ranges[channel]."""

    channel_ranges: Float32Array
    scale: np.float32
    zero_point: np.uint8

    @property
    def channel_scales(self) -> Float32Array:
        return self.channel_ranges * self.scale


def measure_extrema(model: onnx.ModelProto, images: Sequence[Array]) -> dict[str, Float32Array]:
    """Return each feature map's minimum and maximum per channel, (2, C), over uint8 (1, H, W, 3) `images`."""
    names = [
        name
        for node, values in iterate_node_values(model, images[0])
        for name in node.output
        if values[name].ndim == 4 and values[name].dtype == np.float32
    ]
    probed = copy.deepcopy(model)
    del probed.graph.output[:]
    probed.graph.initializer.append(onnx.numpy_helper.from_array(np.array([0, 2, 3]), "reduced_axes"))
    for name, op_type in product(names, ("ReduceMin", "ReduceMax")):
        probed.graph.node.append(onnx.helper.make_node(op_type, [name, "reduced_axes"], [name + op_type], keepdims=0))
        probed.graph.output.add(name=name + op_type)
    session = create_session(probed.SerializeToString(), get_core_count())
    outputs = list(zip(*(session.run(None, {"image": image}) for image in images), strict=True))
    return {
        name: np.stack([np.min(lows, axis=0), np.max(highs, axis=0)])
        for name, lows, highs in zip(names, outputs[::2], outputs[1::2], strict=True)
    }


class ActivationRanges:
    """The extrema and the channel ranges of a float graph's feature maps, by name."""

    def __init__(self, model: onnx.ModelProto, images: Sequence[Array]) -> None:
        self.extrema = measure_extrema(model, images)
        ranges: dict[str, Float32Array] = {}
        self.channel_ranges = ranges
        for name, extrema in self.extrema.items():
            magnitudes = np.abs(extrema).max(0)
            floor = max(MIN_CHANNEL_RANGE * float(np.median(magnitudes)), 1e-3 * float(magnitudes.max()), 1e-6)
            ranges[name] = magnitudes.clip(min=floor)
        use_counts = Counter(name for node in model.graph.node for name in node.input)
        for node in reversed(model.graph.node):  # the operands of a sum take its ranges, unless other nodes read them
            names = [name for name in (*node.input, *node.output) if name in ranges]
            if node.op_type in RANGE_SHARING_OPS and len({ranges[name].shape for name in names}) == 1:
                shared = np.max([ranges[name] for name in names], axis=0)
                ranges |= {name: shared for name in names if use_counts[name] == 1 or name in node.output}
            elif node.op_type == "DepthToSpace":  # it mixes channels
                ranges[names[0]] = np.full_like(ranges[names[0]], ranges[names[0]].max())

    def select_quantization(self, name: str, channel_ranges: Float32Array | None = None) -> Quantization:
        """Return the scale and the zero point that cover a feature map, by default with its own channel ranges."""
        channel_ranges = self.channel_ranges[name] if channel_ranges is None else channel_ranges
        normalized = self.extrema[name] / channel_ranges
        low, high = min(float(normalized.min()), 0), max(float(normalized.max()), 1e-6)
        scale, zero_point = RANGE_MARGIN * (high - low) / 255, round(-255 * low / (high - low))
        return Quantization(channel_ranges, np.float32(scale), np.uint8(zero_point))
