"""Turns a table's rows into the numbers that a model takes: in NumPy, and in the same way as ONNX nodes.

A frame here holds typed columns by name: float64 with NaN for an empty cell, or categories with "" for one.
"""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd

from steadfit.graph import Graph
from steadfit.inputs.table.names import PADDING, SPREADSHEET_ERRORS, category_key, tags_of
from steadfit.schema.inputs import CategoryColumn, Cycle, Match, NumericColumn, TableInput

CYCLE_DAYS: dict[Cycle, float] = {"year": 365.2425, "week": 7, "day": 1}
LARGEST = 1e15  # its square still fits in float32
SPACE = "[" + "".join(f"\\x{{{ord(space):x}}}" for space in PADDING) + "]"


class Coded(NamedTuple):
    """A column of categories or texts. pandas takes longer to hand out a column than one row takes to encode."""

    texts: list[str]
    codes: np.ndarray  # (rows,) into `texts`

    def each_row(self, by_text: list[bool]) -> np.ndarray:
        return np.array(by_text, bool)[self.codes]

    def is_unknown(self, column: CategoryColumn) -> np.ndarray:
        """Whether each row holds a category that the model does not know."""
        return self.each_row(_are_unknown(self.texts, column))


def as_arrays(frame: pd.DataFrame, names: set[str]) -> dict[str, np.ndarray | Coded]:
    return {
        str(name): values.to_numpy(float) if values.dtype.kind in "fiub" else _coded(values)
        for name, values in frame.items()
        if name in names
    }


def _coded(values: pd.Series) -> Coded:
    array = values.array if isinstance(values.array, pd.Categorical) else pd.Categorical(values)
    if len(array.categories) <= len(array):
        return Coded(array.categories.tolist(), array.codes)
    codes, used = pd.factorize(array.codes)  # a few rows of a large table need only the categories that they hold
    return Coded(array.categories[used].tolist(), codes)


def is_empty(values: np.ndarray | Coded) -> np.ndarray:
    return values.each_row([not text for text in values.texts]) if isinstance(values, Coded) else np.isnan(values)


def encode(frame: pd.DataFrame, spec: TableInput) -> np.ndarray:
    """(rows, features) in float32, with zeros for any `scores`."""
    return next(encode_each(frame, [spec]))


def encode_each(frame: pd.DataFrame, specs: Sequence[TableInput]) -> Iterator[np.ndarray]:
    columns: dict[str, Any] = as_arrays(frame, {name for spec in specs for name in spec.column_names})
    for spec in specs:
        x, start = np.zeros((len(frame), *spec.shape), np.float32), 0
        with np.errstate(over="ignore"):
            for column in spec.columns:
                block, values = x[:, start : start + column.width], columns[column.name]
                start += column.width
                if column.is_free_text:
                    block[:] = is_empty(values)[:, None]
                elif isinstance(column, CategoryColumn):
                    _category_features(block, values, column)
                else:
                    _numeric_features(block, values, column)
        yield x


def _category_features(block: np.ndarray, values: Coded, column: CategoryColumn) -> None:
    match = column.format.match
    names, flags = column.known, len(column.categories)
    known = {category_key(category, match): index for index, category in enumerate(names)}
    known[""] = known.get(category_key(column.format.empty_as, match), -1)
    features = np.zeros((len(values.texts), block.shape[1]), np.float32 if column.effects else bool)
    for row, text in enumerate(values.texts):
        for tag in tags_of(text, column.format.separator):
            index = known.get(category_key(tag, match), -1)
            if 0 <= index < flags:
                features[row, index] = 1
            if index >= 0 and column.effects:
                features[row, flags] = column.effects[names[index]]
    block[:] = features.take(values.codes, axis=0)


def _numeric_features(block: np.ndarray, values: np.ndarray, column: NumericColumn) -> None:
    empty = np.isnan(values)
    values = np.where(empty, column.fill, values)
    near = values.clip(*column.limits) if column.limits else values
    block[:, 0] = ((near - column.offset) / column.scale).clip(-LARGEST, LARGEST)
    for place, cycle in enumerate(column.cycles):
        angle = 2 * np.pi * (values / CYCLE_DAYS[cycle] % 1)
        block[:, 1 + 2 * place], block[:, 2 + 2 * place] = np.sin(angle), np.cos(angle)
    if column.marks_empty:
        block[:, -1] = empty


def unknown_categories(values: pd.Series, column: CategoryColumn) -> list[str]:
    texts = values.unique().tolist()
    return [*compress(texts, _are_unknown(texts, column))]


def _are_unknown(texts: list[str], column: CategoryColumn) -> list[bool]:
    if column.is_text:  # its words are read, so any text will do
        return [False] * len(texts)
    match, separator = column.format.match, column.format.separator
    known = {category_key(text, match) for text in ["", *column.known]}
    return [any(category_key(tag, match) not in known for tag in tags_of(text, separator)) for text in texts]


def add_encoding(graph: Graph, spec: TableInput) -> str:
    """Adds `encode` to the graph, without any `scores`. Returns the output's name, or "" if there is no feature."""
    features = []
    for column in spec.columns:
        values = graph.add("Unsqueeze", column.name, np.array([1]))  # (batch, 1)
        if isinstance(column, CategoryColumn):
            found = {category: _matches(graph, values, column, category) for category in column.known}
            features += [found[category] for category in column.categories]
            if column.effects:
                flags = graph.as_float(graph.add("Concat", *(found[name] for name in column.effects), axis=1))
                features.append(graph.add("MatMul", flags, np.array([*column.effects.values()], np.float32)[:, None]))
        else:
            features += _numeric_nodes(graph, values, column)
    return graph.add("Concat", *map(graph.as_float, features), axis=1) if features else ""


def _matches(graph: Graph, values: str, column: CategoryColumn, category: str) -> str:
    empty = [] if category != column.format.empty_as else ["", *SPREADSHEET_ERRORS]
    pattern = _pattern([category, *column.spellings.get(category, []), *empty], column.format.match)
    if separator := _literal(column.format.separator):
        among_others = f"(?s)(.*{separator})?({pattern})({separator}.*)?"
        pattern = among_others if category else f"{pattern}|({SPACE}|{separator})*"
    if (column.name, pattern) not in graph.shared:  # so that the folds compare each text once
        graph.shared[column.name, pattern] = graph.add("RegexFullMatch", values, pattern=pattern)
    return graph.shared[column.name, pattern]


def _pattern(spellings: list[str], match: Match) -> str:
    """An RE2 pattern for these spellings of a category, and for all others that `category_key` takes as equal."""
    forms = {form for text in spellings for form in (text, normalize("NFD", text), category_key(text, match))}
    options = {f"{SPACE}+".join(map(_literal, form.split())) for form in forms}
    if number := re.fullmatch(r"(-?)(\d+)(\.\d+)?", category_key(spellings[0], match)):
        sign, whole, fraction = number.groups()
        if not fraction:
            options.add(f"{sign}{whole}[.,]00?")
        if match == "value":
            options.add(f"{sign or '[+]?'}0*{whole}" + (f"[.]{fraction[1:]}0*" if fraction else "([.]0*)?"))
    flags = "" if match == "case" else "(?i)"
    return f"{flags}{SPACE}*({'|'.join(sorted(options))}){SPACE}*"


def _literal(text: str) -> str:
    return "".join(letter if letter.isalnum() else f"\\x{{{ord(letter):x}}}" for letter in text)


def _numeric_nodes(graph: Graph, values: str, column: NumericColumn) -> list[str]:
    empty = graph.add("IsNaN", values)
    values = graph.add("Where", empty, column.fill, values)
    near = graph.add("Clip", values, *column.limits) if column.limits else values
    scaled = graph.add("Div", graph.add("Sub", near, column.offset), column.scale)
    features = [graph.add("Clip", scaled, -LARGEST, LARGEST)]
    for cycle in column.cycles:
        turns = graph.add("Mod", graph.add("Div", values, CYCLE_DAYS[cycle]), 1, fmod=1)
        angle = graph.as_float(graph.add("Mul", turns, 2 * math.pi))
        features += [graph.add("Sin", angle), graph.add("Cos", angle)]
    return [*features, empty] if column.marks_empty else features
