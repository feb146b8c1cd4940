"""Some examples before any fitted step, and how to walk through more of them than memory holds."""

from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

Batch: TypeAlias = "np.ndarray | pd.DataFrame"  # pixels, or a table's typed columns. Both have `take(rows, axis=0)`.
Arrays: TypeAlias = "dict[str, np.ndarray]"  # as a saved model holds them

CHUNK_BYTES = 32 * 2**20


def chunks(count: int, size_each: int, budget: int = CHUNK_BYTES) -> list[slice]:
    size = max(1, budget // size_each)
    return [slice(start, start + size) for start in range(0, count, size)]
