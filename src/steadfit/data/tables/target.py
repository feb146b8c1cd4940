"""Reads the target column as class names."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from steadfit.errors import UserError
from steadfit.data.tables.table import Table, fold
from steadfit.data.tables.spellings import number_readings, split_units
from steadfit.data.tables.values import distinct, read_categories
from steadfit.data.tables.columns import MANY, numeric_kind


@dataclass(frozen=True)
class Target:
    labelled: np.ndarray  # (rows,) whether each row has a class
    labels: pd.Categorical  # (labelled rows,)
    classes: list[str] | None  # in the order of their values, where they are numbers


def read_target(table: Table, name: str, place: str) -> Target:
    texts = distinct(table, name)
    kind, _ = numeric_kind(texts)
    lower = texts.text.str.lower()
    # Beside numbers or true and false, NA is a gap. Beside words it is one more word, and so is None anywhere.
    has_gaps = kind in ("number", "date") or lower.isin(["true", "false"]).any()
    empty = texts.empty & (lower != "none").to_numpy() if has_gaps else (lower == "").to_numpy()
    labelled = ~empty[texts.codes]
    if not labelled.any():
        raise UserError(f'{place}.target: column "{name}" of {table.place} is empty. Name the column of classes.')

    labels = read_categories(table.cells[name][labelled])
    names, counts = pd.Series(labels.categories), np.bincount(labels.codes)
    readings = number_readings(split_units(names)[0])
    numbers = np.where(np.isnan(readings[0]), readings[1], readings[0])
    if (kind == "number" and _is_continuous(numbers, counts)) or (kind == "date" and len(names) > MANY):
        raise UserError(
            f'{place}.target: column "{name}" holds {len(names):,} different {kind}s, such as {labels[0]}. '
            "Predicting a quantity is regression, not a classification task. Name a column of classes, or add one "
            "that sorts the values into ranges. If these are class codes, put a letter before each."
        )
    in_order = names[np.argsort(numbers, kind="stable")].tolist() if kind == "number" else None
    return Target(labelled, labels, in_order)


def gap_like_classes(target: Target) -> list[str]:
    """Classes whose name some programs write for a missing value."""
    return [name for name in target.labels.categories if fold(name) in ("na", "n/a", "nan", "null", "?")]


def _is_continuous(numbers: np.ndarray, counts: np.ndarray) -> bool:
    rows_each = counts.mean()
    if (numbers % 1 > 0).any():
        return len(numbers) > 10 or rows_each < 2  # half stars from 0.5 to 5 are classes
    if len(numbers) <= MANY:
        return len(numbers) > 5 and rows_each < 1.5
    numbered = np.nanmax(numbers) <= 1.1 * len(numbers)  # classes 0, 1, 2 and so on
    if rows_each < 3 or numbered:
        return rows_each < 3
    unbroken = np.ptp(numbers) < 1.5 * len(numbers)  # ages from 18 to 65, where codes would leave gaps
    return unbroken or rows_each < 10 or (counts == 1).mean() >= 0.1
