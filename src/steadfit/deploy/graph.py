"""Builds the ONNX graph: for each fold a table's encoding, the model and the softmax; then the mean of the folds."""

import math
import re
from unicodedata import normalize

import numpy as np
import onnx
from onnx import TensorProto, helper

from steadfit.bundle.predictor import Predictor
from steadfit.errors import UserError
from steadfit.inputs.table.encoding import CYCLE_DAYS, LARGEST
from steadfit.inputs.table.text import PADDING, category_key
from steadfit.models.onnx_graphs import Nodes, add_model
from steadfit.schema.inputs import CategoryColumn, Match, NumericColumn, TableInput
from steadfit.sources.tables.table import SPREADSHEET_ERRORS

OUTPUTS = ("probabilities", "predicted_class")
SPACE = "[" + "".join(f"\\x{{{ord(space):x}}}" for space in PADDING) + "]"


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
    matches: dict[tuple[str, str], str] = {}
    for fold in predictor.folds:
        x = _features(nodes, fold.input, matches) if isinstance(fold.input, TableInput) else "image"
        by_fold.append(nodes.add("Softmax", add_model(nodes, fold.model, x)))
    weighted = nodes.add(
        "Mul", nodes.add("Mean", *by_fold, output=OUTPUTS[0]), predictor.decision_weights.astype(np.float32)
    )
    nodes.add("ArgMax", weighted, axis=1, keepdims=0, output=OUTPUTS[1])
    return nodes.model()


def _features(nodes: Nodes, spec: TableInput, matches: dict[tuple[str, str], str]) -> str:
    """This mirrors `data/tables/encoding.py`. The folds share `matches`, so that each text is compared once."""
    features = []
    for column in spec.columns:
        values = nodes.add("Unsqueeze", column.name, np.array([1]))  # (batch, 1)
        if isinstance(column, CategoryColumn):
            stand_in = column.format.empty_as
            for category in column.categories:
                empty = [] if category != stand_in else ["", *SPREADSHEET_ERRORS]
                pattern = _pattern([category, *column.spellings.get(category, []), *empty], column.format.match)
                if (column.name, pattern) not in matches:
                    matches[column.name, pattern] = nodes.add("RegexFullMatch", values, pattern=pattern)
                features.append(matches[column.name, pattern])
        else:
            features += _numeric_features(nodes, values, column)
    return nodes.add("Concat", *(nodes.add("Cast", feature, to=TensorProto.FLOAT) for feature in features), axis=1)


def _pattern(spellings: list[str], match: Match) -> str:
    """In RE2's syntax. It takes these spellings of a category, and all that differ as `category_key` allows."""
    forms = {own for text in spellings for own in (text, normalize("NFD", text), category_key(text, match))}
    options = {f"{SPACE}+".join(map(_literal, form.split())) for form in forms}
    if number := re.fullmatch(r"(-?)(\d+)(\.\d+)?", category_key(spellings[0], match)):
        sign, whole, fraction = number.groups()
        options |= set() if fraction else {f"{sign}{whole}[.,]00?"}
        if match == "value":
            options.add(f"{sign or '[+]?'}0*{whole}" + (f"[.]{fraction[1:]}0*" if fraction else "([.]0*)?"))
    return f"{'(?i)' * (match != 'case')}{SPACE}*({'|'.join(sorted(options))}){SPACE}*"


def _literal(text: str) -> str:
    return "".join(letter if letter.isalnum() else f"\\x{{{ord(letter):x}}}" for letter in text)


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
