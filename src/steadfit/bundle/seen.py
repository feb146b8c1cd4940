"""Short hashes of the examples that a model was trained or validated on, so that it can recognise them in new data."""

import hashlib
import re
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.batch import Batch
from steadfit.bundle.manifest import Manifest
from steadfit.bundle.weights import read_shared
from steadfit.data.store import Store
from steadfit.inputs.table.text import HIDDEN, category_key
from steadfit.models.interface import Arrays
from steadfit.schema.inputs import InputColumn, digest

SEEN = "seen-examples"
HIDDEN_TEXT = re.compile(re.escape(HIDDEN) + "[0-9a-f]{16}")


def seen_arrays(store: Store, manifest: Manifest) -> Arrays:
    """Sorted, with one hash for each example that any fold trained or validated on."""
    rows = [store.rows(split, fold) for fold in range(store.info.folds) for split in ("train", "val")]
    return {SEEN: np.sort(example_hashes(store.x, manifest)[np.unique(np.concatenate(rows))])}


def read_seen(folder: Path, manifest: Manifest) -> np.ndarray | None:
    """None for a model of format 1."""
    return read_shared(folder, manifest, SEEN).get("")


def example_hashes(batch: Batch, manifest: Manifest) -> np.ndarray:
    """int64. Of an image's pixels, or of a row's values in the model's columns, however the cells were spelt."""
    if isinstance(batch, pd.DataFrame):
        batch = np.stack([_numbers(batch[column.name], column) for column in manifest.columns], axis=1, dtype="<f8")
    return np.array([_hash(example.tobytes()) for example in np.asarray(batch)], np.int64)


def _numbers(values: pd.Series, column: InputColumn) -> np.ndarray:
    if column.kind == "category":
        digests = [
            text.removeprefix(HIDDEN)
            if HIDDEN_TEXT.fullmatch(text)
            else digest(category_key(text, column.format.match))
            for text in values.cat.categories.tolist()
        ]
        return np.array([int.from_bytes(bytes.fromhex(own), signed=True) for own in digests], float)[values.cat.codes]
    mantissa, exponent = np.frexp(values.to_numpy(float))
    rounded = np.ldexp(np.round(mantissa * 2**36), exponent - 36)  # a spreadsheet saves 15 digits of the 17
    return np.where(np.isnan(rounded), np.inf, rounded + 0.0)  # adding zero turns -0.0 into 0.0


def _hash(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), signed=True)
