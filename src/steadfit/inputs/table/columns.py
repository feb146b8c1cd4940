"""A frame's typed columns as plain arrays. pandas takes longer to hand out a column than one row takes to encode."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.inputs.table.names import category_key, tags_of
from steadfit.schema.inputs import CategoryColumn


class Coded(NamedTuple):
    """A column of categories or texts."""

    texts: list[str]
    codes: np.ndarray  # (rows,) into `texts`

    def each_row(self, by_text: list[bool]) -> np.ndarray:
        return np.array(by_text, bool)[self.codes]

    def unknown(self, column: CategoryColumn) -> list[bool]:
        """For each of `texts`."""
        own = column.format
        if own.text:  # its words are read
            return [False] * len(self.texts)
        known = {category_key(text, own.match) for text in ["", *column.known]}
        return [
            any(category_key(tag, own.match) not in known for tag in tags_of(text, own.separator))
            for text in self.texts
        ]


def as_arrays(frame: pd.DataFrame, names: set[str]) -> dict[str, np.ndarray | Coded]:
    return {
        str(name): values.to_numpy(float) if values.dtype.kind in "fiub" else coded(values)
        for name, values in frame.items()
        if name in names
    }


def coded(values: pd.Series) -> Coded:
    """A few rows of a large table get only their own categories."""
    own = values.array if isinstance(values.array, pd.Categorical) else pd.Categorical(values)
    codes, used = pd.factorize(own.codes) if len(own.categories) > len(own) else (own.codes, None)
    return Coded((own.categories if used is None else own.categories[used]).tolist(), codes)


def is_empty(values: np.ndarray | Coded) -> np.ndarray:
    return values.each_row([not text for text in values.texts]) if isinstance(values, Coded) else np.isnan(values)
