"""Finds the rows that lie far outside what training saw, so that the model's answer for them is a guess."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from steadfit.inputs.table.encoding import empty_cells, unknown_categories
from steadfit.schema.inputs import CategoryColumn, InputColumn, TableInput

REACH = 2  # a value is far if it is this many times as far from the column's middle as training's extreme on that side


def unfamiliar_rows(frame: pd.DataFrame, inputs: Sequence[TableInput]) -> np.ndarray | None:
    """True for each row that most folds find unfamiliar. None if the model has no record of what is usual."""
    votes = []
    for spec in inputs:
        if spec.most_empty is None:
            return None
        # Nearly empty: closer to a row with no value at all than to the emptier training rows.
        flags = empty_cells(frame[spec.column_names]) > (spec.most_empty + len(spec.columns)) / 2
        for column in spec.columns:
            flags |= _far_cells(frame[column.name], column)
        votes.append(flags)
    return np.mean(votes, axis=0) > 0.5


def _far_cells(values: pd.Series, column: InputColumn) -> np.ndarray:
    assert column.usual
    if isinstance(column, CategoryColumn):
        return values.isin(unknown_categories(values, column) if column.usual.closed else []).to_numpy()
    assert column.usual.extent
    lowest, middle, highest = column.usual.extent
    low, high = values < middle - REACH * (middle - lowest), values > middle + REACH * (highest - middle)
    return (low if column.kind == "date" else low | high).to_numpy()  # new dates are later as a matter of course
