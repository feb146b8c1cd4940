"""Builds the ONNX graph: for each fold a table's encoding, the model and the softmax; then the mean of the folds."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from steadfit.bundle.predictor import Predictor
from steadfit.data.tables.encoding import CYCLE_DAYS, LARGEST
from steadfit.data.tables.text import category_key
from steadfit.errors import UserError
from steadfit.models.onnx_graphs import to_onnx
from steadfit.schema.inputs import CategoryColumn, NumericColumn, TableInput

INSIDE = "steadfit/"  # keeps the graph's own names apart from a table's columns


def build_graph(predictor: Predictor) -> onnx.ModelProto:
    manifest, tensor = predictor.manifest, helper.make_tensor_value_info
    if any(column.name == "probabilities" for column in manifest.columns):
        raise UserError('The column "probabilities" has the name of the graph\'s output. Rename it, and train again.')
    inputs = [
        tensor(column.name, TensorProto.STRING if column.kind == "category" else TensorProto.DOUBLE, ["batch"])
        for column in manifest.columns
    ] or [tensor("image", TensorProto.UINT8, ["batch", *manifest.inputs[0].shape])]
    output = tensor("probabilities", TensorProto.FLOAT, ["batch", len(manifest.classes)])
    nodes = _Nodes(graph := helper.make_graph([], "steadfit", inputs, [output]))
    by_fold = []
    for index, fold in enumerate(predictor.folds):
        model = onnx.compose.add_prefix(to_onnx(fold.model), f"{INSIDE}fold_{index}/", rename_functions=False)
        x = _features(nodes, fold.input) if isinstance(fold.input, TableInput) else "image"
        graph.node.append(helper.make_node("Identity", [x], [model.graph.input[0].name]))
        graph.node.extend(model.graph.node)
        graph.initializer.extend(model.graph.initializer)
        by_fold.append(nodes.add("Softmax", model.graph.output[0].name))
    graph.node.append(helper.make_node("Mean", by_fold, ["probabilities"]))
    for node in graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    return helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=model.ir_version, functions=model.functions
    )


def _features(nodes: "_Nodes", spec: TableInput) -> str:
    """This mirrors `data/tables/encoding.py`."""
    features = []
    for column in spec.columns:
        values = nodes.add("Unsqueeze", column.name, np.array([1]))  # (batch, 1)
        if isinstance(column, CategoryColumn):
            keys = [category_key(category, column.spelling.match) for category in column.categories]
            features.append(nodes.add("Equal", values, np.array(keys, object)))
        else:
            features += _numeric_features(nodes, values, column)
    return nodes.add("Concat", *(nodes.add("Cast", feature, to=TensorProto.FLOAT) for feature in features), axis=1)


def _numeric_features(nodes: "_Nodes", values: str, column: NumericColumn) -> list[str]:
    empty = nodes.add("IsNaN", values)
    values = nodes.add("Where", empty, column.fill, values)
    near = nodes.add("Clip", values, *column.limits) if column.limits else values
    scaled = nodes.add("Div", nodes.add("Sub", near, column.offset), column.scale)
    features = [nodes.add("Clip", scaled, -LARGEST, LARGEST)]
    for cycle in column.cycles:
        turns = nodes.add("Mod", nodes.add("Div", values, CYCLE_DAYS[cycle]), 1, fmod=1)
        angle = nodes.add("Cast", nodes.add("Mul", turns, 2 * math.pi), to=TensorProto.FLOAT)
        features += [nodes.add("Sin", angle), nodes.add("Cos", angle)]
    return [*features, empty] if column.marks_empty else features


class _Nodes:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph

    def add(self, operator: str, *inputs: str | float | np.ndarray, **attributes: Any) -> str:
        """An input is the name of an earlier output, or a constant. Returns the name of this node's output."""
        output = f"{INSIDE}node_{len(self.graph.node)}"
        names = [value if isinstance(value, str) else f"{output}_{index}" for index, value in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                array = value if isinstance(value, np.ndarray) else np.array(value, np.float64)
                self.graph.initializer.append(numpy_helper.from_array(array, name))
        self.graph.node.append(helper.make_node(operator, names, [output], **attributes))
        return output
