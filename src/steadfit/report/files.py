"""Writes the files that programs read: JSON, and predictions as CSV that a spreadsheet opens safely."""

import csv
import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

MAX_CLASS_COLUMNS = 256  # with more classes, only the predicted one's probability is written

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
PROBABILITY = re.compile(r"[01]\.\d{6}")

WriteRow = Callable[[str, Sequence[str], Sequence[str], np.ndarray], None]


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", encoding="utf-8", newline="\n")


@contextmanager
def prediction_writer(
    path: Path, classes: Sequence[str], known: Sequence[str] = (), identifiers: Sequence[str] = ()
) -> Iterator[WriteRow]:
    """Gives `write(example, known values, identifier values, probabilities)`.

    The columns are `example`, those named in `known`, `predicted`, `confidence`, the identifiers, and `p_<class>`.
    """
    first = ["example", *known, "predicted", "confidence"]
    by_class = [f"p_{name}" for name in classes] if len(classes) <= MAX_CLASS_COLUMNS else []
    taken = {*first, *by_class}
    middle = []
    for name in map(as_text, identifiers):
        while name in taken:
            name = f"source_{name}"
        taken.add(name)
        middle.append(name)

    # The byte-order mark tells Excel that the file is UTF-8. A file's name may hold bytes that are not.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*first, *middle, *by_class])

        def write(example: str, values: Sequence[str], cells: Sequence[str], probabilities: np.ndarray) -> None:
            top = int(probabilities.argmax())
            texts = map(as_text, (example, *values, classes[top]))
            numbers = (f"{value:.6f}" for value in probabilities[: len(by_class)].tolist())
            writer.writerow([*texts, f"{probabilities[top]:.6f}", *map(as_text, cells), *numbers])

        yield write


def is_plain_predictions(path: Path, identifiers: Collection[str]) -> bool:
    """Whether the file is as `prediction_writer` leaves one with no `known` columns: nothing added or corrected.

    `identifiers` are those that it may have been given.
    """
    allowed = {as_text(name) for name in identifiers}
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = csv.reader(file, strict=True)
            header = next(rows, [])
            if header[:3] != ["example", "predicted", "confidence"]:
                return False
            # Trailing columns belong to classes, and those before them must be identifiers.
            start = len(header)
            while header[start - 1].startswith("p_") and header[start - 1] not in allowed:
                start -= 1
            if not all({name, re.sub("^(source_)+", "", name)} & allowed for name in header[3:start]):
                return False
            by_class = {as_text(name[2:]): index for index, name in enumerate(header[start:], start)}
            return all(_is_plain_row(row, len(header), by_class) for row in rows)
    except (UnicodeError, csv.Error):
        return False


def _is_plain_row(row: list[str], width: int, by_class: dict[str, int]) -> bool:
    """`by_class` has the position of each class's probability."""
    if len(row) != width or not all(PROBABILITY.fullmatch(row[index]) for index in (2, *by_class.values())):
        return False
    return not by_class or (row[1] in by_class and row[by_class[row[1]]] == row[2])


def as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula. A signed number needs none."""
    return f"'{cell}" if FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell
