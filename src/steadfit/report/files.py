"""Writes the files that programs read: JSON, and predictions as CSV that a spreadsheet opens safely."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from steadfit.statistics.intervals import Interval

MAX_CLASS_COLUMNS = 256  # with more classes, only the predicted one's probability is written

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")

WriteRow = Callable[..., None]


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", encoding="utf-8", newline="\n")


def write_importance(path: Path, importance: dict[str, Interval]) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        rows = [[as_text(name), *(f"{value:.6g}" for value in astuple(own))] for name, own in importance.items()]
        csv.writer(file).writerows([["column", "importance", "low", "high"], *rows])


def write_suspects(path: Path, ranked: pd.DataFrame, names: pd.Series, classes: Sequence[str]) -> None:
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["example", "label", "predicted", "confidence"])
        for name, label, predicted, confidence in zip(
            names.take(ranked["row"]), ranked["label"], ranked["predicted"], ranked["confidence"], strict=True
        ):
            writer.writerow([*map(as_text, (name, classes[label], classes[predicted])), f"{confidence:.6f}"])


@contextmanager
def prediction_writer(
    path: Path,
    classes: Sequence[str],
    known: Sequence[str] = (),
    identifiers: Sequence[str] = (),
    last: Sequence[str] = (),
) -> Iterator[WriteRow]:
    """Gives `write(example, known values, identifier values, probabilities, the answer's index, *last values)`.

    The columns are `example`, those named in `known`, `predicted`, `confidence`, the identifiers, `p_<class>`, and
    those named in `last`. With `answered=False`, `write` leaves `predicted` empty.
    """
    first = ["example", *known, "predicted", "confidence"]
    by_class = [f"p_{name}" for name in classes] if len(classes) <= MAX_CLASS_COLUMNS else []
    taken = {*first, *by_class, *last}
    middle = []
    for name in map(as_text, identifiers):
        while name in taken:
            name = f"source_{name}"
        taken.add(name)
        middle.append(name)

    # The byte-order mark tells Excel that the file is UTF-8. A file's name may hold bytes that are not.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*first, *middle, *by_class, *last])

        def write(
            example: str,
            values: Sequence[str],
            cells: Sequence[str],
            probabilities: np.ndarray,
            top: int,
            *ending: str,
            answered: bool = True,
        ) -> None:
            texts = map(as_text, (example, *values, classes[top] if answered else ""))
            numbers = (decimal(value, 6) for value in probabilities[: len(by_class)].tolist())
            writer.writerow([*texts, decimal(probabilities[top], 6), *map(as_text, cells), *numbers, *ending])

        yield write


def decimal(value: float, digits: int) -> str:
    """NaN, for a row with no answer, is an empty cell."""
    return "" if value != value else f"{value:.{digits}f}"


def as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula. A signed number needs none."""
    return f"'{cell}" if FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell
