"""Some examples before any fitted step, and how to walk through more of them than memory holds."""

from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np

if TYPE_CHECKING:
    import pandas as pd  # which `configure` and the training loop do without

# Pixels, or a table's typed columns. Both have `take(rows, axis=0)`.
Batch: TypeAlias = Union[np.ndarray, "pd.DataFrame"]
Arrays: TypeAlias = dict[str, np.ndarray]  # as a saved model holds them

CHUNK_BYTES = 32 * 2**20


def chunks(count: int, size_each: int, budget: int = CHUNK_BYTES) -> list[slice]:
    size = max(1, budget // size_each)
    return [slice(start, start + size) for start in range(0, count, size)]
