"""The int8 forms of activations, convolutions and linear layers."""

from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

from crowdtally.arrays import Float32Array
from crowdtally.export.quantization.activation_ranges import Quantization
from crowdtally.export.quantization.graph_builder import Array, GraphBuilder
from crowdtally.export.quantization.weight_rounding import compute_hessian, fit_integer_layer, round_weights
from crowdtally.images.pixel_modes import PADDING_COLOR
from crowdtally.networks.network import PIXEL_STD

TOKEN_SAMPLE_COUNT = 8000
STEM_PIXEL_COUNT = 4
TO_CHANNELS_LAST, TO_CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]
UNIT_SCALE = np.float32(1)


class QuantizedTensor(NamedTuple):
    name: str
    quantization: Quantization


def get_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def fit_convolution(
    node: onnx.NodeProto,
    weights: Float32Array,
    inputs: Array,
    quantization: Quantization,
    targets: Float32Array,
    positions: Array,
) -> tuple[Array, Float32Array, Float32Array]:
    """Return integer weights, scales and biases that map the uint8 `inputs` to the float `targets`.

    They are fitted at `positions` (N, 3): the crop's index, and the row and the column as shares of its size.
    """
    attributes = get_attributes(node)
    group_count, (top, left, bottom, right) = attributes["group"], attributes["pads"]
    (row_stride, column_stride), (row_step, column_step) = attributes["strides"], attributes["dilations"]
    padded = np.pad(inputs, ((0, 0), (0, 0), (top, bottom), (left, right)), constant_values=quantization.zero_point)
    extent = ((weights.shape[2] - 1) * row_step + 1, (weights.shape[3] - 1) * column_step + 1)
    windows = sliding_window_view(padded, extent, (2, 3))
    windows = windows[:, :, ::row_stride, ::column_stride, ::row_step, ::column_step]
    images, rows, columns = (positions * (1, *targets.shape[2:])).astype(np.intp).T

    def gather_samples(values: Array) -> Float32Array:
        samples = values[images, :, rows, columns].reshape(len(positions), group_count, -1)
        return samples.swapaxes(0, 1).astype(np.float32, order="C")

    grouped = weights.reshape(group_count, -1, *weights.shape[1:])
    grouped = grouped * quantization.channel_scales.reshape(group_count, 1, -1, 1, 1)
    integers, scales, biases = fit_integer_layer(
        gather_samples(windows) - quantization.zero_point,
        gather_samples(targets),
        grouped.reshape(*grouped.shape[:2], -1).mT,
    )
    return integers.mT.reshape(weights.shape), scales.ravel(), biases.ravel()


def add_integer_convolution(
    builder: GraphBuilder,
    source: QuantizedTensor,
    layer: tuple[Array, Float32Array, Float32Array],
    output: Quantization,
    owner: str,
    attributes: dict[str, Any],
) -> str:
    """QLinearConv has one scale per activation tensor, so the channels' scales are folded into the weights."""
    integers, scales, biases = layer
    integer_biases = (biases.astype(np.float64) / scales).round().clip(-(2**30), 2**30).astype(np.int32)
    weight_scales = scales / output.channel_scales
    inputs = (source.name, UNIT_SCALE, source.quantization.zero_point, integers, weight_scales, np.int8(0))
    return builder.add_node(
        "QLinearConv", (*inputs, UNIT_SCALE, output.zero_point, integer_biases), owner, **attributes
    )


def add_pixel_shuffle(builder: GraphBuilder, name: str, factor: int, owner: str) -> str:
    """Add DepthToSpace (mode CRD) in channels-last form, which spares two transpositions of the integer maps."""
    channel_count = builder.values[name].shape[1] // factor**2
    name = builder.add_node("Transpose", [name], owner, perm=TO_CHANNELS_LAST)
    shape = builder.add_node(
        "Mul", [builder.add_node("Shape", [name], owner, end=3), np.array([1, factor, factor])], owner
    )
    shape = builder.add_node("Concat", [shape, np.array([channel_count])], owner, axis=0)
    name = builder.add_node("Reshape", [name, np.array([0, 0, 0, channel_count, factor**2])], owner)
    name = builder.add_node("Transpose", [name], owner, perm=[0, 1, 2, 4, 3])
    name = builder.add_node("Reshape", [name, np.array([0, 0, 0, factor, -1])], owner)
    name = builder.add_node("Transpose", [name], owner, perm=[0, 1, 3, 2, 4])
    name = builder.add_node("Reshape", [name, shape], owner)
    return builder.add_node("Transpose", [name], owner, perm=TO_CHANNELS_FIRST)


def add_rescaling(builder: GraphBuilder, source: QuantizedTensor, output: Quantization, owner: str) -> QuantizedTensor:
    """Change the channels' ranges of `source`, by a depthwise convolution of weight 1."""
    scales = source.quantization.channel_scales
    layer = (np.ones((len(scales), 1, 1, 1), np.int8), scales, np.zeros_like(scales))
    return QuantizedTensor(
        add_integer_convolution(builder, source, layer, output, owner, {"group": len(scales)}), output
    )


def is_stem(node: onnx.NodeProto, weights: Float32Array) -> bool:
    attributes = get_attributes(node)
    geometry = [attributes[name] for name in ("strides", "pads", "dilations", "group")]
    return weights.shape[1:] == (3, 3, 3) and geometry == [[2, 2], [1, 1, 1, 1], [1, 1], 1]


def add_integer_stem(
    builder: GraphBuilder,
    node: onnx.NodeProto,
    targets: Float32Array,
    positions: Array,
    output: Quantization,
    owner: str,
) -> str:
    """Convolve the uint8 image itself, with the normalisation folded into the weights and the biases.

    The fast kernels need a multiple of 4 input channels, so groups of four pixels are read as 12 channels, and
    each group gives two output pixels. ONNX Runtime runs integer layers channels-last, and cancels the transpositions.
    """
    pixels = Quantization(1 / np.array(PIXEL_STD, np.float32), UNIT_SCALE, np.uint8(PADDING_COLOR[1]))
    image = builder.values["image"].transpose(0, 3, 1, 2)
    weights = builder.constants[node.input[1]]
    integers, scales, biases = fit_convolution(node, weights, image, pixels, targets, positions)
    channel_count = len(integers)
    packed = np.zeros((2, channel_count, 3, 3, 2 * STEM_PIXEL_COUNT), np.int8)  # pixel, output, RGB, row, column
    packed[0, ..., 3:6] = packed[1, ..., 5:8] = integers
    packed = packed.reshape(-1, 3, 3, 2, STEM_PIXEL_COUNT).transpose(0, 4, 1, 2, 3).reshape(2 * channel_count, -1, 3, 2)
    name = builder.add_node("Reshape", ["image", np.array([0, 0, -1, 3 * STEM_PIXEL_COUNT])], owner)
    name = add_integer_convolution(
        builder,
        QuantizedTensor(builder.add_node("Transpose", [name], owner, perm=TO_CHANNELS_FIRST), pixels),
        (packed, np.tile(scales, 2), np.tile(biases, 2)),
        output._replace(channel_ranges=np.tile(output.channel_ranges, 2)),
        owner,
        {"strides": [2, 1], "pads": [1, 1, 1, 0]},
    )
    name = builder.add_node("Transpose", [name], owner, perm=TO_CHANNELS_LAST)
    name = builder.add_node("Reshape", [name, np.array([0, 0, -1, channel_count])], owner)
    return builder.add_node("Transpose", [name], owner, perm=TO_CHANNELS_FIRST)


def add_integer_linear(builder: GraphBuilder, source: str, weights: Float32Array, stored_name: str, owner: str) -> str:
    """Multiply by `weights` (K, N), stored as int8 `stored_name` (N, K) with `stored_name`.scale (N,).

    Each token is quantised at run time with its own scale, since a transformer's tokens differ widely in magnitude.
    A few channels hold large constants, which would use up the range, so the mean token bypasses the quantiser.
    """
    samples = builder.values[source].reshape(-1, len(weights))
    samples = np.random.default_rng(0).choice(samples, min(len(samples), TOKEN_SAMPLE_COUNT), replace=False)
    mean_token = samples.mean(0)
    centered = builder.add_node("Sub", [source, mean_token], owner)
    magnitudes = builder.add_node("ReduceMax", [builder.add_node("Abs", [centered], owner), np.array([-1])], owner)
    token_scales = builder.add_node("Mul", [magnitudes, np.float32(1 / 127)], owner)
    token_scales = builder.add_node("Add", [token_scales, np.float32(1e-12)], owner)
    normalized = builder.add_node("Div", [centered, token_scales], owner)
    tokens = builder.add_node("QuantizeLinear", [normalized, UNIT_SCALE, np.uint8(128)], owner)

    samples = 127 * samples / np.abs(samples).max(1, keepdims=True).clip(min=1e-12)
    integers, scales = round_weights(weights[None], compute_hessian(samples[None]))
    stored = {stored_name: integers[0].T, f"{stored_name}.scale": scales.ravel()}
    builder.constants |= stored
    builder.values |= stored
    inputs = (tokens, builder.add_node("Transpose", [stored_name], owner), UNIT_SCALE, f"{stored_name}.scale")
    product = builder.add_node("MatMulIntegerToFloat", (*inputs, np.uint8(128)), owner, domain="com.microsoft")
    product = builder.add_node("Mul", [product, token_scales], owner)
    return builder.add_node("Add", [product, mean_token @ weights], owner)
