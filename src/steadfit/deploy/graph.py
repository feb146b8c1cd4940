"""Builds the ONNX graph: a table's encoding, then the scaling, the network and the softmax."""

import logging
import math
import warnings
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from steadfit.bundle.predictor import Predictor
from steadfit.errors import UserError
from steadfit.data.tables.table import fold
from steadfit.data.tables.encoding import CYCLE_DAYS, LARGEST
from steadfit.schema.inputs import CategoryColumn, NumericColumn, TableInput

INSIDE = "steadfit/"  # keeps the graph's own names apart from a table's columns


def build_graph(predictor: Predictor) -> onnx.ModelProto:
    spec = predictor.manifest.input
    is_table = isinstance(spec, TableInput)
    if isinstance(spec, TableInput) and "probabilities" in spec.column_names:
        raise UserError('The column "probabilities" has the name of the graph\'s output. Rename it, and train again.')
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            torch.nn.Sequential(predictor.classifier, torch.nn.Softmax(1)).eval(),
            (torch.zeros(2, *spec.shape, dtype=torch.float32 if is_table else torch.uint8),),
            input_names=["features" if is_table else "image"],
            output_names=["probabilities"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    if isinstance(spec, TableInput):
        _take_columns(model.graph, spec)
    return model


def _take_columns(graph: onnx.GraphProto, spec: TableInput) -> None:
    """Replace the input of encoded features by one input for each column. This mirrors `inputs/table_encoding.py`."""
    onnx.compose.add_prefix_graph(graph, INSIDE, rename_outputs=False, inplace=True)
    del graph.input[:]
    nodes = _Nodes(graph)
    features = []
    for column in spec.columns:
        kind = TensorProto.STRING if isinstance(column, CategoryColumn) else TensorProto.DOUBLE
        graph.input.append(helper.make_tensor_value_info(column.name, kind, ["batch"]))
        values = nodes.add("Unsqueeze", column.name, np.array([1]))  # (batch, 1)
        if isinstance(column, CategoryColumn):
            features.append(nodes.add("Equal", values, np.array([*map(fold, column.categories)], object)))
        else:
            features += _numeric_features(nodes, values, column)
    floats = [nodes.add("Cast", feature, to=TensorProto.FLOAT) for feature in features]
    ordered = [*nodes.made, helper.make_node("Concat", floats, [f"{INSIDE}features"], axis=1), *graph.node]
    del graph.node[:]
    graph.node.extend(ordered)


def _numeric_features(nodes: "_Nodes", values: str, column: NumericColumn) -> list[str]:
    empty = nodes.add("IsNaN", values)
    values = nodes.add("Where", empty, column.fill, values)
    scaled = nodes.add("Div", nodes.add("Sub", values, column.offset), column.scale)
    features = [nodes.add("Clip", scaled, -LARGEST, LARGEST)]
    for cycle in column.cycles:
        turns = nodes.add("Mod", nodes.add("Div", values, CYCLE_DAYS[cycle]), 1, fmod=1)
        angle = nodes.add("Cast", nodes.add("Mul", turns, 2 * math.pi), to=TensorProto.FLOAT)
        features += [nodes.add("Sin", angle), nodes.add("Cos", angle)]
    return [*features, empty] if column.marks_empty else features


class _Nodes:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.made: list[onnx.NodeProto] = []

    def add(self, operator: str, *inputs: str | float | np.ndarray, **attributes: Any) -> str:
        """An input is the name of an earlier output, or a constant. Returns the name of this node's output."""
        output = f"{INSIDE}encoding_{len(self.made)}"
        names = [value if isinstance(value, str) else f"{output}_{index}" for index, value in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                array = value if isinstance(value, np.ndarray) else np.array(value, np.float64)
                self.graph.initializer.append(numpy_helper.from_array(array, name))
        self.made.append(helper.make_node(operator, names, [output], **attributes))
        return output
