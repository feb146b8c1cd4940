"""Saves a DataFrame in a project, as the source of a dataset."""

import hashlib
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from steadfit.errors import UserError
from steadfit.sources.tables.table import cell_text, column_names

FRAMES = Path("data/frames")
SAVED = re.compile(r"data/frames/[0-9a-f]{16}\.parquet")


def with_target(frame: pd.DataFrame, target: Any) -> tuple[pd.DataFrame, Any]:
    """As scikit-learn does, this also takes the true answers themselves. It then gives their columns' names."""
    if isinstance(target, list) and len(target) == len(frame) > len(frame.columns):
        target = np.array(target)
    if not hasattr(target, "shape") or isinstance(target, pd.Index):
        return frame, target
    answers = pd.DataFrame(target).rename(columns=lambda name: "target" if name == 0 else str(name))
    if len(answers) != len(frame) or (hasattr(target, "index") and not answers.index.equals(frame.index)):
        raise UserError("`target` needs a value for each row of the data, under the same index.")
    columns = {str(name): values.array for name, values in answers.items()}
    frame = frame.rename(columns=str)
    if taken := [name for name in columns if name in frame and frame[name].tolist() != answers[name].tolist()]:
        raise UserError(
            f'The data has another column "{taken[0]}". Rename it, or give `target` as a Series with a name.'
        )
    return frame.assign(**columns), [*columns]


def as_parquet(frame: pd.DataFrame) -> tuple[Path, bytes]:
    """Without its index. The file is named after its content, so that new data never replaces earlier data."""
    if frame.empty:
        raise UserError("The DataFrame has no rows or no columns.")
    names = column_names([*map(str, frame.columns)], "The DataFrame")
    table = pd.DataFrame({name: _storable(frame.iloc[:, place]).array for place, name in enumerate(names)})
    content = table.to_parquet(index=False)
    return FRAMES / f"{hashlib.sha256(content).hexdigest()[:16]}.parquet", content


def _storable(values: pd.Series) -> pd.Series:
    """Parquet holds one type in a column. Anything else becomes the text that a model would read for it."""
    if values.dtype == "category" and values.cat.categories.dtype != "str":  # which would come back as plain values
        return values.astype(object).map(cell_text).astype("str").astype("category")
    try:
        is_storable = not pa.types.is_struct(pa.array(values).type)
    except (pa.ArrowException, TypeError, OverflowError):
        is_storable = False
    return values if is_storable else values.astype(object).map(cell_text)
