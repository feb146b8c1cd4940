"""Uses what a model knows of its training rows: to flag unfamiliar rows, warn of drift, and give typical cells."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from steadfit.inputs.table.features import as_arrays, is_empty
from steadfit.inputs.table.names import quoted, tags_of
from steadfit.schema.inputs import IMAGE, CategoryColumn, InputColumn, TableInput

REACH = 2  # a value is far if it is this many times as far from the column's middle as training's extreme on that side

MIN_SHARE = 0.05  # of the new rows
MIN_ODDS_RATIO = 4  # against the training rows
MAX_CHANCE = 1e-4

CELLS, FEW_CELLS, MANY_COLUMNS = 20, 4, 100  # a wide table has few, since each costs a step for every column
UNKNOWN = "\ue000"  # a category that no table has


def unfamiliar_rows(frame: pd.DataFrame, inputs: Sequence[TableInput]) -> np.ndarray | None:
    """True for each row that most folds find unfamiliar. None if the model has no record of what is usual."""
    columns = as_arrays(frame, {name for spec in inputs for name in spec.column_names})
    empty = {name: is_empty(values) for name, values in columns.items()}
    votes = []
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
        return column.usual.closed and values.is_unknown(column)
    assert column.usual.extent
    lowest, middle, highest = column.usual.extent
    low, high = values < middle - REACH * (middle - lowest), values > middle + REACH * (highest - middle)
    return low if column.kind == "date" else low | high  # new dates are later as a matter of course


def drift_warnings(frame: pd.DataFrame, columns: Sequence[InputColumn]) -> list[str]:
    """A warning for each column in which far more new rows are empty, unknown or out of range than in training."""
    warnings: list[str] = []
    by_name: dict[str, Any] = as_arrays(frame, {column.name for column in columns})
    for column in columns:
        usual, values = column.usual, by_name[column.name]
        if usual is None:
            continue
        if isinstance(column, CategoryColumn):
            outside = values.is_unknown(column)
            unknown = [values.texts[code] for code in dict.fromkeys(values.codes[outside].tolist())]
            problem = f"has a category that the model does not know: {quoted(unknown)}. Was one renamed?"
        else:
            low, high = usual.range or (-np.inf, np.inf)
            outside = (values < low) | (values > high)
            problem = f"is outside {low:,.6g} to {high:,.6g}, where nearly all training rows lie. Has its unit changed?"
        for rows, expected, text in (
            (is_empty(values), usual.empty, "is empty, which was far rarer in training. Was it lost in the export?"),
            (outside, usual.outside, problem),
        ):
            count = int(rows.sum())
            if _too_many(count, len(rows), expected):
                warnings.append(f'In {count:,} of {len(rows):,} rows, column "{column.name}" {text}')
    return warnings


def _too_many(count: int, rows: int, expected: float) -> bool:
    """Whether the share is far above the expected one, and chance does not explain it."""
    share = count / max(rows, 1)
    if share < MIN_SHARE or share * (1 - expected) <= MIN_ODDS_RATIO * expected * (1 - share):
        return False
    # The Chernoff bound on the tail of the binomial distribution.
    surprise = sum(n * math.log(n / rows / rate) for n, rate in ((count, expected), (rows - count, 1 - expected)) if n)
    return surprise > -math.log(MAX_CHANCE)


def with_typical(column: InputColumn, values: pd.Series, columns: int) -> InputColumn:
    """The column with typical cells, against which an answer is explained. A text has none.

    They are evenly spread through its sorted training values. Each column is sorted alone, so they show no real row.
    """
    if column.is_text or not column.usual:
        return column
    count = CELLS if columns <= MANY_COLUMNS else FEW_CELLS
    picked = values.sort_values().iloc[((np.arange(count) + 0.5) * len(values) / count).astype(int)].tolist()
    cells: list[Any] = [None if pd.isna(cell) else cell for cell in picked]
    if isinstance(column, CategoryColumn):
        separator, known = column.format.separator, {*column.known}
        cells = [separator.join(tag if tag in known else UNKNOWN for tag in tags_of(cell, separator)) for cell in cells]
    return column.model_copy(update={"usual": column.usual.model_copy(update={"typical": cells})})


def typical_rows(spec: TableInput, fewest: int = 1) -> pd.DataFrame:
    """Made-up rows of typical cells, with each column shuffled apart. Texts are empty, and images grey."""
    count = max(fewest, CELLS if len(spec.columns) <= MANY_COLUMNS else FEW_CELLS)
    random, rows = np.random.default_rng(0), {}
    for column in spec.columns:
        # A model from an earlier release has only its categories and medians.
        fallback = [""] if column.is_text else column.known if column.kind == "category" else [column.fill]
        cells = np.array((column.usual and column.usual.typical) or fallback, object)
        shuffled = cells[random.permutation(count) * len(cells) // count]
        rows[column.name] = pd.Categorical(shuffled) if column.kind == "category" else shuffled.astype(float)
    if spec.image:
        rows[IMAGE] = np.fromiter([np.full(spec.image.shape, 128, np.uint8)] * count, object, count)
    return pd.DataFrame(rows)
