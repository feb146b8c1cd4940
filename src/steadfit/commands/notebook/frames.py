"""Saves a DataFrame in a project, as the source of a dataset."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from steadfit.data.read.tables.table import cell_text, column_label, column_names, with_flat_columns, with_index_columns
from steadfit.errors import UserError

FRAMES = Path("data/frames")
SAVED = re.compile(r"data/frames/[0-9a-f]{16}\.parquet")
LISTS = (list, tuple, set, frozenset, np.ndarray)


def with_target(frame: pd.DataFrame, target: Any) -> tuple[pd.DataFrame, str | list[str] | None]:
    """Returns the frame with plain columns, and the names of the target's columns.

    `target` names columns or, as in scikit-learn, holds the answers themselves. Those are added to the frame.
    """
    index, width = frame.index, len(frame.columns)
    frame = with_flat_columns(with_index_columns(frame))
    if len(frame.columns) == width and not any(index.names) and not index.get_level_values(0).is_unique:
        print("note: the index repeats, and is left out. If it says whose rows these are, name it, as in `patient_id`.")
    frame = frame.set_axis(column_names([*map(column_label, frame.columns)], "The DataFrame"), axis=1)
    if target is None:
        return frame, None
    answers = _answers(target, frame)
    if answers is None:
        return frame, [*map(column_label, target)] if isinstance(target, list | pd.Index) else column_label(target)
    if len(answers) != len(frame) or (isinstance(target, pd.Series | pd.DataFrame) and not target.index.equals(index)):
        raise UserError("`target` needs a value for each row of the data, under the same index.")
    names: list[str] = []
    for label, values in answers.items():
        name = "target" if label == 0 else column_label(label)  # pandas calls a column with no name 0
        values = values.set_axis(frame.index)
        # A column that holds these very answers must not stay among the inputs.
        equal = [other for other in frame if other not in names and _are_equal(frame[other], values)]
        if equal and isinstance(label, int):  # unnamed answers take that column's name
            name = str(label) if str(label) in equal else equal[0]
        if name in frame and name not in equal:
            way_out = "Rename it, or give `target` as a Series with a name."
            raise UserError(f'The data has another column "{name}". {way_out}')
        frame = frame.drop(columns=[other for other in equal if other != name])
        frame[name] = values
        names.append(name)
    return frame, names


def _answers(target: Any, frame: pd.DataFrame) -> pd.DataFrame | None:
    """Returns the answers that `target` holds, or None if it names columns."""
    is_list = isinstance(target, list | tuple | pd.Index)
    if is_list and (len(target) > len(frame.columns) or any(isinstance(row, list | set) for row in target)):
        target = pd.Series([*target])
        is_grid = all(isinstance(row, LISTS) and {*row} <= {0, 1} for row in target) and target.map(len).nunique() == 1
        return pd.DataFrame(target.tolist() if is_grid else target)
    if isinstance(target, pd.Index) or not getattr(target, "ndim", 0):
        return None
    if target.ndim > 2:
        raise UserError(
            f"`target` has {target.ndim} dimensions. Give a value for each row, or a 0 or 1 for each label."
        )
    return pd.DataFrame(target.toarray() if hasattr(target, "toarray") else target)


def _are_equal(column: pd.Series, answers: pd.Series) -> bool:
    """Compares the values as text, whatever their types. The first rows quickly rule most columns out."""

    def texts(values: pd.Series) -> list[str]:
        return [cell_text(int(value) if isinstance(value, bool) else value) for value in values.tolist()]

    return texts(column.head(20)) == texts(answers.head(20)) and texts(column) == texts(answers)


def holds_lists(values: pd.Series) -> bool:
    return values.dtype == object and any(isinstance(value, LISTS) for value in values)


def as_parquet(frame: pd.DataFrame) -> tuple[Path, bytes]:
    """Returns a path and the bytes for it, without the index. The name is a hash, so new data never replaces old."""
    if frame.empty:
        raise UserError("The DataFrame has no rows or no columns.")
    content = pd.DataFrame({name: _storable(values).array for name, values in frame.items()}).to_parquet(index=False)
    return FRAMES / f"{hashlib.sha256(content).hexdigest()[:16]}.parquet", content


def _storable(values: pd.Series) -> pd.Series:
    """Parquet holds one type in a column. Anything else becomes the text that a model would read for it."""
    if values.dtype == "category" and values.cat.categories.dtype != "str":  # Parquet keeps only text categories
        return values.astype(object).map(cell_text).astype("str").astype("category")
    if values.dtype == object:  # a set's order changes from process to process
        values = _each(values, lambda value: sorted(value, key=str) if isinstance(value, set | frozenset) else value)
    try:
        is_storable = not pa.types.is_struct(pa.array(values).type)
    except (pa.ArrowException, TypeError, OverflowError, UnicodeError):
        is_storable = False
    return values if is_storable else _each(values, cell_text)


def _each(values: pd.Series, change: Callable[[Any], Any]) -> pd.Series:
    """Applies `change` to each value. Unlike `Series.map`, it guesses no type for the results."""
    return pd.Series([*map(change, values)], dtype=object)
