"""An ONNX graph in the making. Input kinds, models and tasks each add nodes, and only `model` needs onnx."""

from typing import Any

import numpy as np

from steadfit.errors import UserError

INSIDE = "steadfit/"  # keeps the names of nodes apart from a table's columns
OPSET, ML_OPSET, IR_VERSION = 20, 3, 10
FLOAT, DOUBLE = 1, 11  # ONNX's numbers for float32 and float64

Port = tuple[type, tuple[int | str, ...]]  # the type of an input or output, and its shape for one example


class Graph:
    def __init__(self) -> None:
        self.inputs: dict[str, Port] = {}
        self.outputs: dict[str, Port] = {}
        self.constants: dict[str, np.ndarray] = {}
        self.nodes: list[tuple[Any, list[str], str, dict[str, Any]]] = []  # operator, inputs, output and attributes
        self.shared: dict[Any, Any] = {}  # outputs that several folds use, under keys that the callers choose

    def input(self, name: str, dtype: type, *shape: int | str) -> None:
        self.inputs[name] = dtype, shape

    def as_float(self, name: str) -> str:
        return self.add("Cast", name, to=FLOAT)

    def output(self, name: str, dtype: type, *shape: int) -> str:
        if name in self.inputs:
            raise UserError(f'The column "{name}" has the name of an output of the graph. Rename it, and train again.')
        self.outputs[name] = dtype, shape
        return name

    def add(self, operator: Any, *inputs: str | float | np.ndarray, output: str = "", **attributes: Any) -> str:
        """Returns the name of the node's output. An input is the name of an earlier output, or a constant.

        The operator is given by its name, or is a whole ONNX model with one input, whose first output is used.
        """
        node = f"{INSIDE}node_{len(self.nodes)}"
        names = [value if isinstance(value, str) else f"{node}_{index}" for index, value in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                self.constants[name] = value if isinstance(value, np.ndarray) else np.array(value, np.float64)
        self.nodes.append((operator, names, output or node, attributes))
        return output or node

    def model(self) -> Any:
        from onnx import compose, helper, numpy_helper

        def describe(name: str, port: Port) -> Any:
            dtype, shape = port
            element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            return helper.make_tensor_value_info(name, element, ["batch", *shape])

        inputs = [describe(name, port) for name, port in self.inputs.items()]
        outputs = [describe(name, port) for name, port in self.outputs.items()]
        constants = [numpy_helper.from_array(array, name) for name, array in self.constants.items()]
        nodes, opsets, functions = [], {"": OPSET}, []
        for operator, names, output, attributes in self.nodes:
            if isinstance(operator, str):
                nodes.append(helper.make_node(operator, names, [output], **attributes))
                opsets.setdefault(attributes.get("domain", ""), ML_OPSET)
                continue
            inner = compose.add_prefix(operator, f"{output}/", rename_functions=False).graph
            nodes += [helper.make_node("Identity", names, [inner.input[0].name]), *inner.node]
            nodes.append(helper.make_node("Identity", [inner.output[0].name], [output]))
            constants += inner.initializer
            opsets |= {opset.domain: opset.version for opset in operator.opset_import}
            functions = list(operator.functions)
        graph = helper.make_graph(nodes, "steadfit", inputs, outputs, constants)
        versions = [helper.make_opsetid(*opset) for opset in opsets.items()]
        return helper.make_model(graph, opset_imports=versions, ir_version=IR_VERSION, functions=functions)
