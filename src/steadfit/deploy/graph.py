"""Builds the ONNX graph: for each fold a table's encoding, the model and the softmax; then the mean of the folds."""

import math

import numpy as np
import onnx
from onnx import TensorProto, helper

from steadfit.bundle.predictor import Predictor
from steadfit.data.tables.encoding import CYCLE_DAYS, LARGEST
from steadfit.data.tables.text import category_key
from steadfit.errors import UserError
from steadfit.models.onnx_graphs import Nodes, add_model
from steadfit.schema.inputs import CategoryColumn, NumericColumn, TableInput

OUTPUTS = ("probabilities", "predicted_class")


def build_graph(predictor: Predictor) -> onnx.ModelProto:
    manifest, tensor = predictor.manifest, helper.make_tensor_value_info
    if taken := [column.name for column in manifest.columns if column.name in OUTPUTS]:
        raise UserError(f'The column "{taken[0]}" has the name of an output of the graph. Rename it, and train again.')
    inputs = [
        tensor(column.name, TensorProto.STRING if column.kind == "category" else TensorProto.DOUBLE, ["batch"])
        for column in manifest.columns
    ] or [tensor("image", TensorProto.UINT8, ["batch", *manifest.inputs[0].shape])]
    outputs = [
        tensor(OUTPUTS[0], TensorProto.FLOAT, ["batch", len(manifest.classes)]),
        tensor(OUTPUTS[1], TensorProto.INT64, ["batch"]),
    ]
    nodes = Nodes(helper.make_graph([], "steadfit", inputs, outputs))
    by_fold = []
    for fold in predictor.folds:
        x = _features(nodes, fold.input) if isinstance(fold.input, TableInput) else "image"
        by_fold.append(nodes.add("Softmax", add_model(nodes, fold.model, x)))
    weighted = nodes.add(
        "Mul", nodes.add("Mean", *by_fold, output=OUTPUTS[0]), predictor.decision_weights.astype(np.float32)
    )
    nodes.add("ArgMax", weighted, axis=1, keepdims=0, output=OUTPUTS[1])
    return nodes.model()


def _features(nodes: Nodes, spec: TableInput) -> str:
    """This mirrors `data/tables/encoding.py`."""
    features = []
    for column in spec.columns:
        values = nodes.add("Unsqueeze", column.name, np.array([1]))  # (batch, 1)
        if isinstance(column, CategoryColumn):
            keys = [category_key(category, column.spelling.match) for category in column.categories]
            if stand_in := category_key(column.spelling.empty_as, column.spelling.match):
                empty = nodes.add("Equal", values, np.array([""], object))
                values = nodes.add("Where", empty, np.array([stand_in], object), values)
            features.append(nodes.add("Equal", values, np.array(keys, object)))
        else:
            features += _numeric_features(nodes, values, column)
    return nodes.add("Concat", *(nodes.add("Cast", feature, to=TensorProto.FLOAT) for feature in features), axis=1)


def _numeric_features(nodes: Nodes, values: str, column: NumericColumn) -> list[str]:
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
