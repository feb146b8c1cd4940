"""Finds the rows that lie far outside what training saw, so that the model's answer for them is a guess."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from steadfit.inputs.table.columns import as_arrays, is_empty
from steadfit.schema.inputs import CategoryColumn, InputColumn, TableInput

REACH = 2  # a value is far if it is this many times as far from the column's middle as training's extreme on that side


def unfamiliar_rows(frame: pd.DataFrame, inputs: Sequence[TableInput]) -> np.ndarray | None:
    """True for each row that most folds find unfamiliar. None if the model has no record of what is usual."""
    columns, votes = as_arrays(frame, {name for spec in inputs for name in spec.column_names}), []
    empty = {name: is_empty(values) for name, values in columns.items()}
    for spec in inputs:
        if spec.most_empty is None:
            return None
        # Nearly empty: closer to a row with no value at all than to the emptier training rows.
        empty_cells = sum((empty[name] for name in spec.column_names), np.zeros(len(frame), int))
        flags = empty_cells > (spec.most_empty + len(spec.columns)) / 2
        for column in spec.columns:
            flags |= _far_cells(columns[column.name], column)
        votes.append(flags)
    return np.mean(votes, axis=0) > 0.5


def _far_cells(values: Any, column: InputColumn) -> np.ndarray | bool:
    assert column.usual
    if isinstance(column, CategoryColumn):
        return column.usual.closed and values.each_row(values.unknown(column))
    assert column.usual.extent
    lowest, middle, highest = column.usual.extent
    low, high = values < middle - REACH * (middle - lowest), values > middle + REACH * (highest - middle)
    return low if column.kind == "date" else low | high  # new dates are later as a matter of course
