"""An ONNX graph in the making. Input kinds, models and tasks each add their own nodes to it."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from steadfit.errors import UserError

INSIDE = "steadfit/"  # keeps the graph's own names apart from a table's columns
OPSET, ML_OPSET, IR_VERSION = 20, 3, 10


class Graph:
    def __init__(self) -> None:
        self.proto = helper.make_graph([], "steadfit", [], [])
        self.opsets = {"": OPSET}
        self.functions: list[onnx.FunctionProto] = []
        self.shared: dict[Any, str] = {}  # outputs that several folds use, by a key of the caller's

    def input(self, name: str, dtype: type, *shape: int) -> None:
        self.proto.input.append(_batch(name, dtype, shape))

    def output(self, name: str, dtype: type, *shape: int) -> str:
        if any(own.name == name for own in self.proto.input):
            raise UserError(f'The column "{name}" has the name of an output of the graph. Rename it, and train again.')
        self.proto.output.append(_batch(name, dtype, shape))
        return name

    def add(self, operator: str, *inputs: str | float | np.ndarray, output: str = "", **attributes: Any) -> str:
        """An input is the name of an earlier output, or a constant. Returns the name of this node's output."""
        own = f"{INSIDE}node_{len(self.proto.node)}"
        names = [value if isinstance(value, str) else f"{own}_{index}" for index, value in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                array = value if isinstance(value, np.ndarray) else np.array(value, np.float64)
                self.proto.initializer.append(numpy_helper.from_array(array, name))
        if domain := attributes.get("domain"):
            self.opsets[domain] = ML_OPSET
        self.proto.node.append(helper.make_node(operator, names, [output or own], **attributes))
        return output or own

    def as_float(self, name: str) -> str:
        return self.add("Cast", name, to=TensorProto.FLOAT)

    def embed(self, model: onnx.ModelProto, x: str) -> str:
        """Adds a whole model with one input and one output."""
        own = onnx.compose.add_prefix(model, f"{INSIDE}network_{len(self.proto.node)}/", rename_functions=False)
        for node in own.graph.node:
            del node.metadata_props[:]  # stack traces, with this machine's paths
        self.add("Identity", x, output=own.graph.input[0].name)
        self.proto.node.extend(own.graph.node)
        self.proto.initializer.extend(own.graph.initializer)
        self.opsets |= {opset.domain: opset.version for opset in own.opset_import}
        self.functions = list(own.functions)
        return own.graph.output[0].name

    def model(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid(*opset) for opset in self.opsets.items()]
        return helper.make_model(self.proto, opset_imports=opsets, ir_version=IR_VERSION, functions=self.functions)


def _batch(name: str, dtype: type, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["batch", *shape])
