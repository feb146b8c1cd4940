"""Arrays that may be larger than memory."""

from tempfile import TemporaryFile

import numpy as np
from numpy.typing import DTypeLike

from steadfit import paths


def scratch_array(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """In a file with no name, which goes with the process. The system's own temporary folder may be in memory."""
    paths.CHECKPOINTS.mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=paths.CHECKPOINTS) as file:
        row = np.zeros(shape[1:], dtype).tobytes()
        file.writelines(row for _ in range(shape[0]))  # a full disk fails here, and not with a crash later
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))
