"""From stored or freshly read examples to the array that a model takes, alike in training and afterwards."""

import numpy as np
import pandas as pd

from steadfit.data.store import Batch, Store
from steadfit.data.tables import encoding
from steadfit.schema.inputs import ImageInput, Input


def fit_input(store: Store, fold: int) -> Input:
    """Fitted on that fold's training rows alone."""
    stored, rows = store.info.input, store.rows("train", fold)
    if isinstance(stored, ImageInput):
        return stored
    return encoding.fit_encoding(stored, pd.DataFrame(store.x).take(rows), store.y[rows])


def encode(batch: Batch, spec: Input) -> np.ndarray:
    return np.asarray(batch) if isinstance(spec, ImageInput) else encoding.encode(pd.DataFrame(batch), spec)
