"""Gives a DataFrame the plain columns that its CSV file would have, for training and for answering alike."""

from typing import Any

import pandas as pd

from steadfit.sources.tables.table import whole_characters


def column_label(label: Any) -> str:
    """("size", "mean") is `size mean`."""
    parts = label if isinstance(label, tuple) else [label]
    return whole_characters(" ".join(filter(None, map(str, parts))))


def with_flat_columns(frame: pd.DataFrame) -> pd.DataFrame:
    if not isinstance(frame.columns, pd.MultiIndex):
        return frame
    return frame.set_axis([*map(column_label, frame.columns)], axis=1)


def with_index_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """With the index in front, if it has a name or repeats a text. It may say which rows are of one patient."""
    index = frame.index
    repeats_a_text = index.names == [None] and index.inferred_type == "string" and not index.is_unique
    names = ["index"] if repeats_a_text else index.names
    levels = [(place, name) for place, name in enumerate(names) if name is not None and name not in frame.columns]
    frame = frame.copy(deep=False) if levels else frame
    for place, name in reversed(levels):
        frame.insert(0, name, index.get_level_values(place).array)
    return frame
