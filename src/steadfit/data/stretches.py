"""Splits examples that have an order, such as that of time, into unbroken stretches.

`order` has a number for each example. Examples with the same number stay together.
"""

import math

import numpy as np
import pandas as pd

from steadfit.data.examples import TEST, TRAIN, VAL
from steadfit.data.stratify import example_count
from steadfit.schema.dataset import SplitSettings

# The intervals count stretches as their sample. Long ones are nearly independent, and many give a steady variance.
STRETCHES_IN_ALL_FOLDS, STRETCHES_IN_ONE_SPLIT = 25, 10


def cut_latest(split: np.ndarray, order: np.ndarray, settings: SplitSettings) -> np.ndarray:
    """`split` with those of test and validation that it lacks cut from the end of its training examples."""
    total = int((split == TRAIN).sum())
    missing = [(part, share) for part, share in ((TEST, settings.test), (VAL, settings.val)) if part not in split]
    for index, (part, share) in enumerate(missing):
        levels, counts = np.unique(order[split == TRAIN], return_counts=True)
        spared = len(missing) - index  # one level for training, and one for each split that is still to be cut
        if len(levels) > spared:
            sizes = counts[::-1].cumsum()[::-1]  # of the split, if it began at each level
            start = spared + np.abs(sizes[spared:] - example_count(share, total)).argmin()
            split = np.where((split == TRAIN) & (order >= levels[start]), part, split)
    return split


def cut_series(given: np.ndarray, y: np.ndarray, order: np.ndarray, settings: SplitSettings, count: int) -> np.ndarray:
    """(folds, examples). Where one stratum follows another, each stratum is cut on its own, so that all are learnt."""

    def cut(strata: np.ndarray) -> np.ndarray:
        progress = np.zeros(len(y))
        progress[pool] = _progress(order[pool], strata)
        if count == 1:
            return cut_latest(given, progress, settings)[None]
        fold = np.arange(count)[:, None]
        # Validation is the stretch after the test fold. After the last fold, it is the start of the series.
        after = (progress - (fold + 1) / count) % 1
        val = after < example_count(settings.val, len(y)) / len(y)
        return np.select([(progress * count).astype(int) == fold, val], [TEST, VAL], TRAIN)

    pool = np.flatnonzero(given == TRAIN)
    _, first, level_of = np.unique(order[pool], return_index=True, return_inverse=True)
    in_order = y[pool][first]
    folds = cut(np.zeros(len(pool), int))
    is_sorted = np.count_nonzero(np.diff(in_order)) < 2 * len(np.unique(in_order))
    if is_sorted or any(len(np.unique(y[split == TRAIN])) < 2 for split in folds):
        return cut(in_order[level_of])
    return folds


def stretch_numbers(folds: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Cuts the test examples of each fold, and those that are never tested, into stretches."""
    each = STRETCHES_IN_ONE_SPLIT if len(folds) == 1 else math.ceil(STRETCHES_IN_ALL_FOLDS / len(folds))
    part = folds[0] if len(folds) == 1 else folds.argmax(axis=0)
    return part.astype(int) * each + (_progress(order, part) * each).astype(int)


def _progress(order: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """How far along its own part each example lies, between 0 and 1."""
    rank = pd.Series(order).groupby(parts).rank(method="dense")
    return ((rank - 0.5) / rank.groupby(parts).transform("max")).to_numpy()
