"""Gives a DataFrame the plain columns that its CSV file would have, for training and for answering alike."""

from typing import Any

import pandas as pd

from steadfit.sources.tables.table import whole_characters

UNNAMED_INDEX = "index_id"  # which is taken for an identifier


def column_label(label: Any) -> str:
    """("size", "mean") is `size mean`."""
    parts = label if isinstance(label, tuple) else [label]
    return whole_characters(" ".join(filter(None, map(str, parts))))


def with_flat_columns(frame: pd.DataFrame) -> pd.DataFrame:
    if not isinstance(frame.columns, pd.MultiIndex):
        return frame
    return frame.set_axis([*map(column_label, frame.columns)], axis=1)


def with_index_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """With each level of the index that has a name or repeats a text, since it may say which rows are one patient's."""
    levels: dict[Any, pd.Index] = {}
    for place, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(place)
        if name is None and not values.is_unique and isinstance(values[0], str):
            name = UNNAMED_INDEX
        if name is not None and name not in frame.columns:
            levels.setdefault(name, values)
    frame = frame.copy(deep=False) if levels else frame
    for name, values in reversed(levels.items()):
        frame.insert(0, name, pd.Series(values, frame.index, values.dtype))
    return frame
