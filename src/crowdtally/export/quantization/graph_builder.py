"""Builds an ONNX graph node by node, and runs each node on calibration data as it is added."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from crowdtally.runtimes.onnx_runtime import create_session

NAME_SEPARATOR = "#"  # "tensor#suffix" is derived from "tensor"

type Array = NDArray[Any]


def run_node(node: onnx.NodeProto, values: Mapping[str, Array], model: onnx.ModelProto) -> dict[str, Array]:
    """Return the outputs of `node`, under the operator sets of `model`."""
    feeds = {name: values[name] for name in node.input if name}
    inputs = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in feeds.items()
    ]
    graph = onnx.helper.make_graph([node], "node", inputs, [onnx.ValueInfoProto(name=name) for name in node.output])
    node_model = onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    outputs = create_session(node_model.SerializeToString(), thread_count=1).run(None, feeds)
    return dict(zip(node.output, outputs, strict=True))


def read_initializers(model: onnx.ModelProto) -> dict[str, Array]:
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def iterate_node_values(model: onnx.ModelProto, image: Array) -> Iterator[tuple[onnx.NodeProto, dict[str, Array]]]:
    """Run a graph node by node. Yield each node with its inputs, its outputs and the values that later nodes read."""
    values = read_initializers(model) | {"image": image}
    last_uses = {name: index for index, node in enumerate(model.graph.node) for name in node.input}
    for index, node in enumerate(model.graph.node):
        values = {name: value for name, value in values.items() if last_uses.get(name, -1) >= index}
        values |= run_node(node, values, model)
        yield node, values


class GraphBuilder:
    def __init__(self, model: onnx.ModelProto, constants: Mapping[str, Array], inputs: Mapping[str, Array]) -> None:
        self.model = model
        self.nodes: list[onnx.NodeProto] = []
        self.constants = dict(constants)
        self.values = {**constants, **inputs}

    def add_constant(self, value: Array | np.generic) -> str:
        name = f"constant{NAME_SEPARATOR}{len(self.constants)}"
        self.constants[name] = self.values[name] = np.asarray(value)
        return name

    def append_node(self, node: onnx.NodeProto) -> None:
        self.nodes.append(node)
        self.values |= run_node(node, self.values, self.model)

    def add_node(self, op_type: str, inputs: Sequence[str | Array | np.generic], owner: str, **attributes: Any) -> str:
        """Add a node, whose inputs are names or constants, and return its output's name, derived from `owner`."""
        names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        output = f"{owner}{NAME_SEPARATOR}{len(self.nodes)}"
        self.append_node(onnx.helper.make_node(op_type, names, [output], **attributes))
        return output

    def release_values(self, live_names: set[str]) -> None:
        """Drop the calibration values that are not constants and do not derive from `live_names`."""
        self.values = {
            name: value
            for name, value in self.values.items()
            if name in self.constants or name.partition(NAME_SEPARATOR)[0] in live_names
        }

    def select_used(self, output_names: Sequence[str]) -> tuple[list[onnx.NodeProto], dict[str, Array]]:
        """Return the nodes and the constants on which `output_names` depend."""
        used_names, nodes = set(output_names), []
        for node in reversed(self.nodes):
            if used_names.intersection(node.output):
                used_names.update(node.input)
                nodes.append(node)
        return nodes[::-1], {name: value for name, value in self.constants.items() if name in used_names}
