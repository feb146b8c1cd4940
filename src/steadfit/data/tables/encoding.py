"""Turns a table's rows into the array that a network takes."""

from typing import TypeAlias

import numpy as np
import pandas as pd

from steadfit.errors import UserError
from steadfit.data.tables.table import Table, fold
from steadfit.data.tables.values import distinct, read_categories, read_numeric
from steadfit.schema.inputs import CategoryColumn, Cycle, InputColumn, NumericColumn, TableInput

Values: TypeAlias = np.ndarray | pd.Categorical  # one column: float64 with NaN for an empty cell, or categories

CYCLE_DAYS: dict[Cycle, float] = {"year": 365.2425, "week": 7, "day": 1}
LARGEST = 1e15  # its square still fits in float32


def encode_rows(table: Table, table_input: TableInput) -> np.ndarray:
    """(rows, features) in float32. Columns are found by name, and any others are passed over."""
    wanted = table_input.column_names
    found = table.find(wanted)
    if missing := [f'"{name}"' for name, own in zip(wanted, found, strict=True) if own is None]:
        raise UserError(
            f"{table.place} lacks the column{'s' * (len(missing) > 1)} {', '.join(missing)}, which the model needs. "
            f"Its columns are: {', '.join(table.cells)}. Add or rename what is missing; cells may be empty."
        )
    values = [_read(table, str(name), column) for name, column in zip(found, table_input.columns, strict=True)]
    return encode_values(values, table_input)


def encode_values(values: list[Values], table_input: TableInput) -> np.ndarray:
    x = np.zeros((len(values[0]), *table_input.shape), np.float32)
    start = 0
    for column, own in zip(table_input.columns, values, strict=True):
        block = x[:, start : start + len(column.feature_names)]
        start += block.shape[1]
        if isinstance(column, CategoryColumn):
            _mark_categories(block, pd.Categorical(own), column)
        else:
            block[:] = _numeric_features(np.asarray(own), column)
    return x


def _read(table: Table, name: str, column: InputColumn) -> Values:
    if isinstance(column, CategoryColumn):
        return read_categories(table.cells[name])
    texts = distinct(table, name)
    values, _ = read_numeric(table, texts, column.kind, column.spelling)
    unreadable = np.isnan(values) & ~texts.empty & ~texts.text.isin(column.spelling.strays).to_numpy()
    if unreadable.any():
        unit = f" in {column.spelling.unit}" if column.spelling.unit else ""
        wanted = {"number": f"a number{unit}", "boolean": "true or false", "date": "a date such as 2024-01-31"}
        cell = table.cell(name, int(unreadable[texts.codes].argmax()))
        raise UserError(f"{cell} is not {wanted[column.kind]}. Correct the cell, or empty it.")
    return values[texts.codes]


def _mark_categories(block: np.ndarray, values: pd.Categorical, column: CategoryColumn) -> None:
    known = {fold(category): index for index, category in enumerate(column.categories)}
    index = np.array([known.get(fold(category), -1) for category in values.categories.tolist()], int)[values.codes]
    rows = np.flatnonzero(index >= 0)
    block[rows, index[rows]] = 1


def _numeric_features(values: np.ndarray, column: NumericColumn) -> np.ndarray:
    empty = np.isnan(values)
    values = np.where(empty, column.fill, values)
    with np.errstate(over="ignore"):
        features = [np.clip((values - column.offset) / column.scale, -LARGEST, LARGEST)]
    for cycle in column.cycles:
        angle = 2 * np.pi * (values / CYCLE_DAYS[cycle] % 1)
        features += [np.sin(angle), np.cos(angle)]
    return np.stack([*features, empty] if column.marks_empty else features, axis=1)
