"""Typical cells of each column, against which an answer is explained. They are kept apart, so they show no real row."""

from typing import Any

import numpy as np
import pandas as pd

from steadfit.inputs.table.names import tags_of
from steadfit.schema.inputs import IMAGE, CategoryColumn, InputColumn, TableInput

CELLS, FEW_CELLS, MANY_COLUMNS = 20, 4, 100  # a wide table has few, since each costs a step for every column
UNKNOWN = "\ue000"  # a category that no table has


def with_typical(column: InputColumn, values: pd.Series, columns: int) -> InputColumn:
    """With cells that are evenly spread through the sorted training values. A text has none."""
    if column.is_text or not column.usual:
        return column
    count = CELLS if columns <= MANY_COLUMNS else FEW_CELLS
    picked = values.sort_values().iloc[((np.arange(count) + 0.5) * len(values) / count).astype(int)].tolist()
    cells: list[Any] = [None if cell != cell else cell for cell in picked]
    if isinstance(column, CategoryColumn):
        separator, known = column.format.separator, {*column.known}
        cells = [separator.join(tag if tag in known else UNKNOWN for tag in tags_of(cell, separator)) for cell in cells]
    return column.model_copy(update={"usual": column.usual.model_copy(update={"typical": cells})})


def typical_rows(spec: TableInput, fewest: int = 1) -> pd.DataFrame:
    """Each column's cells in an order of its own. Texts are empty, and images grey."""
    count = max(fewest, CELLS if len(spec.columns) <= MANY_COLUMNS else FEW_CELLS)
    random, rows = np.random.default_rng(0), {}
    for column in spec.columns:
        # A model from an earlier release has only its categories and medians.
        fallback = [""] if column.is_text else column.known if column.kind == "category" else [column.fill]
        cells = np.array((column.usual and column.usual.typical) or fallback, object)
        own = cells[random.permutation(count) * len(cells) // count]
        rows[column.name] = pd.Categorical(own) if column.kind == "category" else own.astype(float)
    if spec.image:
        rows[IMAGE] = np.fromiter([np.full(spec.image.shape, 128, np.uint8)] * count, object, count)
    return pd.DataFrame(rows)
