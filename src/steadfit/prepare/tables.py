"""Turns a table of numbers into examples."""

import hashlib

import numpy as np
import pandas as pd

from steadfit.prepare.examples import Encoded, Examples
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.table_input import TableInput


def read_table_source(settings: DatasetSettings, place: str) -> Examples:
    return examples_from_frame(pd.read_csv(settings.source.path).dropna(), settings, place)


def examples_from_frame(frame: pd.DataFrame, settings: DatasetSettings, place: str) -> Examples:
    inputs = frame.drop(columns=[settings.target, *settings.ignore]).select_dtypes("number")
    x = inputs.to_numpy(np.float32)
    keys = [hashlib.sha256(row.tobytes()).hexdigest() for row in x]
    return Examples(
        names=[f"row {number + 1}" for number in range(len(frame))],
        labels=[str(label) for label in frame[settings.target]],
        keys=keys,
        copies=np.unique(keys, return_inverse=True)[1],
        encode=lambda _: Encoded(TableInput(columns=list(inputs)), x, cells=inputs.astype(str)),
    )
