"""`encoding.encode` as ONNX nodes."""

import math
import re
from unicodedata import normalize

import numpy as np

from steadfit.graph import Graph
from steadfit.inputs.table.encoding import CYCLE_DAYS, LARGEST
from steadfit.inputs.table.names import PADDING, SPREADSHEET_ERRORS, category_key
from steadfit.schema.inputs import CategoryColumn, Match, NumericColumn, TableInput

SPACE = "[" + "".join(f"\\x{{{ord(space):x}}}" for space in PADDING) + "]"


def add_encoding(graph: Graph, spec: TableInput) -> str:
    """Without any `scores`. It is "" if the row has nothing else."""
    features = []
    for column in spec.columns:
        values = graph.add("Unsqueeze", column.name, np.array([1]))  # (batch, 1)
        if isinstance(column, CategoryColumn):
            found = {category: _matches(graph, values, column, category) for category in column.known}
            features += [found[category] for category in column.categories]
            if column.effects:
                flags = graph.as_float(graph.add("Concat", *(found[own] for own in column.effects), axis=1))
                features.append(graph.add("MatMul", flags, np.array([*column.effects.values()], np.float32)[:, None]))
        else:
            features += _numeric_features(graph, values, column)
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


def _numeric_features(graph: Graph, values: str, column: NumericColumn) -> list[str]:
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
