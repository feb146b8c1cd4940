"""Writes the files that programs read: JSON, and predictions as CSV that a spreadsheet opens safely."""

import csv
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from steadfit.inputs.batch import chunks
from steadfit.schema.model import LAYER_FIGURES, LayerCurves
from steadfit.statistics.intervals import Interval
from steadfit.weighting import Weights

MAX_CLASS_COLUMNS = 256  # with more classes, only the predicted one's probability is written
CELLS = 2**18  # that are turned into text at once
# These columns are in the target's units, so they need more digits than a probability does.
IN_UNITS = ("label", "predicted", "other_predicted", "low", "high")

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")

Columns = dict[str, Any]  # an array or a Series under each name
Lines = tuple[Columns, Columns, pd.DataFrame]  # what is known of some examples, their answers, and cells to carry over


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", encoding="utf-8", newline="\n")


def write_csv(path: Path, rows: Iterable[Iterable[str]]) -> None:
    # The byte-order mark tells Excel that the file is UTF-8. A file's name may hold bytes that are not.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(rows)


def as_csv(table: pd.DataFrame) -> bytes:
    """Returns a small table's file, in which no text can be taken for a formula."""
    safe = table.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell).rename(columns=as_text)
    return safe.to_csv(index=False, lineterminator="\n").encode(errors="backslashreplace")


def write_importance(path: Path, importance: dict[str, Interval]) -> None:
    rows = [[as_text(name), *(f"{value:.6g}" for value in astuple(rise))] for name, rise in importance.items()]
    write_csv(path, [["column", "importance", "low", "high"], *rows])


def write_layers(path: Path, curves: LayerCurves | None) -> None:
    """A model that is no network gets only the header, since DVC expects the file."""
    table = pd.DataFrame(columns=["step", "layer", *LAYER_FIGURES, "learning_rate"])
    if curves:
        count = len(curves.layers)
        table = table.assign(step=curves.steps.repeat(count), layer=[*map(as_text, curves.layers)] * len(curves.steps))
        figures = {name: values.ravel() for name, values in curves.figures.items()}
        table = table.assign(**figures, learning_rate=curves.learning_rate.repeat(count))
    table.to_csv(path, index=False, float_format="%.4g", lineterminator="\n")


def with_weights(carried: pd.DataFrame, name: str | None, weights: Weights) -> pd.DataFrame:
    """Adds any weights to the columns that travel with the answers."""
    return carried if weights is None else carried.reset_index(drop=True).assign(**{str(name): weights.astype(str)})


def write_answers(path: Path, parts: Iterable[Lines]) -> None:
    """Takes the parts one at a time, so that the file may be larger than memory."""

    def rows() -> Iterator[Iterable[str]]:
        for number, lines in enumerate(parts):
            columns = {name: np.asarray(values) for name, values in arranged(*lines, MAX_CLASS_COLUMNS).items()}
            if number == 0:
                yield map(as_text, columns)
            for chunk in chunks(len(columns["example"]), len(columns), CELLS):
                cells = [as_cells(name, values[chunk], 6, as_text) for name, values in columns.items()]
                yield from zip(*cells, strict=True)

    write_csv(path, rows())


def arranged(known: Columns, answer: Columns, carried: pd.DataFrame, most_classes: int) -> Columns:
    """Orders the columns: the known ones, the answer itself, those carried over, and the rest of the answer.

    A carried column whose name is taken gets another.
    """
    by_class = {name for name in answer if name.startswith("p_")}
    names = [name for name in answer if name not in by_class or len(by_class) <= most_classes]
    columns = known | {name: answer[name] for name in names if name in (*IN_UNITS, "confidence")}
    for name, cells in carried.items():
        while name in columns or name in names:
            name = f"source_{name}"
        columns[str(name)] = cells
    return columns | {name: answer[name] for name in names}


def as_cells(name: str, values: Any, digits: int, protect: Callable[[str], str] = str) -> list[str]:
    """Returns a column as text. NaN and None, as in a row with no answer, are empty cells."""
    values = np.asarray(values)
    if values.dtype.kind == "f":
        form = f".{2 * digits + 1}g" if name in IN_UNITS or name.startswith(("push", "typical")) else f".{digits}f"
        return ["" if math.isnan(value) else f"{value:{form}}" for value in values.tolist()]
    cells = np.where(pd.isna(values), "", values.astype(object)).tolist()
    return [protect(cell) if isinstance(cell, str) else str(cell).lower() for cell in cells]


def as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula. A signed number needs none."""
    return f"'{cell}" if FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell


def from_text(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if as_text(cell[1:]) == cell else cell
