"""Post-training int8 quantisation of a model file's graph.

The float graph and the int8 graph run side by side on calibration crops, node by node, and each int8 layer is fitted
to the float layer's output. The named float16 weights stay in the file, for `load_network`.
"""

import copy
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from crowdtally.errors import UsageError
from crowdtally.export.onnx_file import save_model
from crowdtally.export.quantization import integer_layers as layers
from crowdtally.export.quantization.activation_ranges import ActivationRanges, Quantization
from crowdtally.export.quantization.graph_builder import Array, GraphBuilder, iterate_node_values, read_initializers
from crowdtally.export.quantization.samples import sample_crops, sample_positions
from crowdtally.images.decoding import ImageSource
from crowdtally.models.model_file import read_card
from crowdtally.runtimes.onnx_runtime import save_folded_graph

RANGE_CROP_SIZE, RANGE_PIXELS = 768, 60_000_000  # ranges need many pixels: a clipped activation loses people
FIT_CROP_SIZE, FIT_PIXELS = 384, 10_000_000  # these crops are in memory together, at about 200 bytes a pixel
MIN_INTEGER_CHANNELS = 8  # narrower convolutions are the readouts and the patch embedding, which stay in float


class GraphQuantizer:
    """Rewrites a folded float graph. `linear_names` maps each linear layer's weight to its stored name."""

    def __init__(
        self, model: onnx.ModelProto, linear_names: dict[str, str], ranges: ActivationRanges, crops: Array
    ) -> None:
        self.model, self.linear_names, self.ranges, self.crops = model, linear_names, ranges, crops
        self.constants = read_initializers(model)
        self.positions = sample_positions(model, crops)
        self.builder = GraphBuilder(model, self.constants, {"image": crops})
        # These are keyed by the float graph's tensor names.
        self.float_values: dict[str, Array] = {}
        self.quantized: dict[str, layers.QuantizedTensor] = {}

    def quantize_tensor(self, name: str) -> layers.QuantizedTensor:
        if name in self.quantized:
            return self.quantized[name]
        quantization = self.ranges.select_quantization(name)
        # QuantizeLinear with a scale per channel is slow on channels-last data.
        normalized = self.builder.add_node("Mul", [name, 1 / quantization.channel_ranges[:, None, None]], name)
        converted = self.builder.add_node(
            "QuantizeLinear", [normalized, quantization.scale, quantization.zero_point], name
        )
        return layers.QuantizedTensor(converted, quantization)

    def dequantize_tensor(self, name: str, *, keep_normalized: bool = False) -> str:
        if name not in self.quantized:
            return name
        source, quantization = self.quantized[name]
        scale = quantization.scale if keep_normalized else quantization.channel_scales
        zero_points = np.full(scale.shape, quantization.zero_point)
        return self.builder.add_node("DequantizeLinear", [source, scale, zero_points], name)

    def is_integer_convolution(self, node: onnx.NodeProto) -> bool:
        if node.op_type != "Conv" or node.input[1] not in self.constants:
            return False
        channel_count = min(self.float_values[name].shape[1] for name in (node.input[0], node.output[0]))
        return channel_count >= MIN_INTEGER_CHANNELS or layers.is_stem(node, self.constants[node.input[1]])

    def convert_convolution(self, node: onnx.NodeProto) -> None:
        name, weights = node.output[0], self.constants[node.input[1]]
        targets = self.float_values[name]
        consumers = [consumer for consumer in self.model.graph.node if name in consumer.input]
        if [consumer.op_type for consumer in consumers] == ["Relu"]:  # a zero point of 0 clips as the ReLU does
            name = consumers[0].output[0]
        output = self.ranges.select_quantization(name)
        if layers.is_stem(node, weights):
            converted = layers.add_integer_stem(self.builder, node, targets, self.positions, output, name)
        else:
            source = self.quantize_tensor(node.input[0])
            inputs, attributes = self.builder.values[source.name], layers.get_attributes(node)
            layer = layers.fit_convolution(node, weights, inputs, source.quantization, targets, self.positions)
            converted = layers.add_integer_convolution(self.builder, source, layer, output, name, attributes)
        self.quantized[name] = layers.QuantizedTensor(converted, output)

    def has_uniform_ranges(self, name: str) -> bool:
        return name in self.quantized and bool(np.ptp(self.quantized[name].quantization.channel_ranges) == 0)

    def align_ranges(self, node: onnx.NodeProto) -> None:
        """Give the operands of a sum the channel ranges of its output."""
        ranges = self.ranges.channel_ranges[node.output[0]]
        for name in node.input:
            if not np.array_equal(self.quantized[name].quantization.channel_ranges, ranges):
                output = self.ranges.select_quantization(name, ranges)
                self.quantized[name] = layers.add_rescaling(self.builder, self.quantized[name], output, name)

    def infer_quantization(self, node: onnx.NodeProto) -> Quantization | None:
        """Return the output's quantisation if `node` can work on its inputs as they are, divided by their ranges."""
        names = node.input if node.op_type in ("Add", "Concat") else node.input[:1]
        if not all(name in self.quantized for name in names):
            return None
        sources = [self.quantized[name].quantization for name in names]
        ranges = [source.channel_ranges for source in sources]
        match node.op_type:
            case "Resize":
                return sources[0]
            case "Add" if ranges[0].shape == ranges[1].shape:
                self.align_ranges(node)
                return self.ranges.select_quantization(node.output[0])
            case "Concat" if layers.get_attributes(node)["axis"] == 1:
                return self.ranges.select_quantization(node.output[0], np.concatenate(ranges))
        return None

    def convert_node(self, node: onnx.NodeProto) -> None:
        name = node.output[0]
        if self.is_integer_convolution(node):
            self.convert_convolution(node)
        elif node.op_type == "DepthToSpace" and self.has_uniform_ranges(node.input[0]):
            source, quantization = self.quantized[node.input[0]]
            shuffled = layers.add_pixel_shuffle(self.builder, source, layers.get_attributes(node)["blocksize"], name)
            ranges = quantization.channel_ranges[: self.float_values[name].shape[1]]
            self.quantized[name] = layers.QuantizedTensor(shuffled, quantization._replace(channel_ranges=ranges))
        elif node.op_type == "MatMul" and node.input[1] in self.linear_names:
            source, weights = self.dequantize_tensor(node.input[0]), self.constants[node.input[1]]
            product = layers.add_integer_linear(self.builder, source, weights, self.linear_names[node.input[1]], name)
            self.builder.append_node(onnx.helper.make_node("Identity", [product], [name]))
        else:
            output, converted = self.infer_quantization(node), copy.deepcopy(node)
            converted.input[:] = [self.dequantize_tensor(source, keep_normalized=bool(output)) for source in node.input]
            self.builder.append_node(converted)
            if output is not None:  # ONNX Runtime fuses the node and its conversions into an integer operator
                integers = self.builder.add_node("QuantizeLinear", [name, output.scale, output.zero_point], name)
                self.quantized[name] = layers.QuantizedTensor(integers, output)

    def convert_graph(self) -> tuple[list[onnx.NodeProto], dict[str, Array]]:
        """Return the nodes and the constants of the int8 graph."""
        for node, values in iterate_node_values(self.model, self.crops):
            self.float_values = values
            self.builder.release_values({"image", *values})
            if node.output[0] not in self.quantized:  # else a ReLU that its convolution has absorbed
                self.convert_node(node)
        return self.builder.select_used([output.name for output in self.model.graph.output])


def quantize_model(model_path: str | Path, calibration_images: Sequence[ImageSource], output_path: str | Path) -> None:
    """Write the model with an int8 graph. `calibration_images` should be some dozens of varied training images."""
    card = read_card(Path(model_path))
    if card.quantized:
        raise UsageError(f"{model_path}: the model is already quantised")
    if len(calibration_images) == 0:
        raise UsageError("quantisation needs at least one calibration image")
    model = onnx.load(model_path, load_external_data=False)
    stored = read_initializers(model)
    casts = {node.output[0]: node for node in model.graph.node if node.op_type == "Cast" and node.input[0] in stored}
    linear_names = {
        node.output[0]: casts[node.input[0]].input[0]
        for node in model.graph.node
        if node.op_type == "Transpose" and node.input[0] in casts
    }
    with tempfile.TemporaryDirectory() as directory:
        save_folded_graph(model.SerializeToString(), Path(directory, "folded.onnx"))
        folded = onnx.load(Path(directory, "folded.onnx"))
    ranges = ActivationRanges(folded, sample_crops(calibration_images, card, RANGE_CROP_SIZE, RANGE_PIXELS))
    crops = np.concatenate(sample_crops(calibration_images, card, FIT_CROP_SIZE, FIT_PIXELS))
    nodes, constants = GraphQuantizer(folded, linear_names, ranges, crops).convert_graph()

    for name in sorted(casts.keys() & constants.keys()):  # a weight that folding left unchanged is stored once
        if np.array_equal(constants[name], stored[casts[name].input[0]]):
            nodes.insert(0, casts[name])
            del constants[name]
    initializers = [onnx.numpy_helper.from_array(value, name) for name, value in (stored | constants).items()]
    graph = onnx.helper.make_graph(nodes, model.graph.name, model.graph.input, model.graph.output, initializers)
    domains = {node.domain for node in nodes}
    opsets = [opset for opset in folded.opset_import if opset.domain in domains]
    quantized = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version)
    save_model(quantized, card.model_copy(update={"quantized": True}), Path(output_path))
