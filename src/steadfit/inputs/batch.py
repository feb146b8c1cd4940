"""A batch of examples before any fitted step, and ways to work through more of them than memory holds."""

from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, Union

import numpy as np
from numpy.typing import DTypeLike

from steadfit import paths

if TYPE_CHECKING:
    import pandas as pd  # which `configure` and the training loop do without

# Pixels, or a table's typed columns. Both have `take(rows, axis=0)`.
Batch: TypeAlias = Union[np.ndarray, "pd.DataFrame"]
Arrays: TypeAlias = dict[str, np.ndarray]  # as a saved model holds them

Sliceable = TypeVar("Sliceable", bound=Any)

CHUNK_BYTES = 32 * 2**20


def chunks(count: int, size_each: int, budget: int = CHUNK_BYTES) -> list[slice]:
    size = max(1, budget // size_each)
    return [slice(start, start + size) for start in range(0, count, size)]


def thinned(rows: Sliceable, most: int) -> Sliceable:
    """At most that many of the rows, at even steps. An array, a list and a pandas object each keep their type."""
    return rows[:: len(rows) // most + 1]


def scratch_array(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros in a nameless file, which goes with the process. The system's temporary folder may be in memory."""
    paths.CHECKPOINTS.mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=paths.CHECKPOINTS) as file:
        row = np.zeros(shape[1:], dtype).tobytes()
        file.writelines(row for _ in range(shape[0]))  # a full disk fails here, and not with a crash later
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


def under(prefix: str, arrays: Arrays) -> Arrays:
    """The arrays whose names start with the prefix, named without it."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def without(prefixes: str | tuple[str, ...], arrays: Arrays) -> Arrays:
    return {name: array for name, array in arrays.items() if not name.startswith(prefixes)}
