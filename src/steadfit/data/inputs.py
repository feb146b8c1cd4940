"""From stored or freshly read examples to the array that a model takes, alike in training and afterwards."""

import numpy as np
import pandas as pd

from steadfit.batch import Batch
from steadfit.data.store import Store
from steadfit.errors import SettingError, suggest
from steadfit.inputs.table import encoding
from steadfit.inputs.table.text import canonical
from steadfit.schema.inputs import ImageInput, Input


def fit_input(store: Store, fold: int, ignore: list[str]) -> Input:
    """Fitted on that fold's training rows alone, without the columns in `ignore`."""
    stored, rows = store.info.input, store.rows("train", fold)
    if isinstance(stored, ImageInput):
        return stored
    names = {canonical(column.name): column.name for column in stored.columns}
    for name in ignore:
        if canonical(name) not in names:
            raise SettingError(f'names "{name}", which is not an input. {suggest(name, names.values())}', "ignore")
    ignored = {names[canonical(name)] for name in ignore}
    stored = stored.model_copy(update={"columns": [column for column in stored.columns if column.name not in ignored]})
    return encoding.fit_encoding(stored, pd.DataFrame(store.x).take(rows), store.y[rows])


def encode(batch: Batch, spec: Input) -> np.ndarray:
    return np.asarray(batch) if isinstance(spec, ImageInput) else encoding.encode(pd.DataFrame(batch), spec)
