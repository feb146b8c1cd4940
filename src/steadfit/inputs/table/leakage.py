"""Tells whether one column leaks the target. Pass the training rows only."""

import math
from typing import Any

import numpy as np
import pandas as pd

from steadfit.imports import scipy
from steadfit.targets import Targets

MIN_ROWS = 5  # of a class, to conclude anything about it
SAMPLE_ROWS = 4000
RANGES = 32  # into which a number is cut, to find the label that it tells most about


def as_classes(targets: Targets) -> Targets:
    """Turns numbers into two classes: the commonest, such as 0, and the rest. An empty cell can leak only that."""
    if targets.form != "numbers":
        return targets
    levels, counts = np.unique(targets.y, return_counts=True)
    is_commonest = (targets.y == levels[counts.argmax()]) & (counts.max() >= len(targets) / 10)
    return Targets("classes", is_commonest.astype(int), targets.groups)


def leaking_by_missingness(frame: pd.DataFrame, targets: Targets) -> list[str]:
    """The columns that give classes or labels away by being empty or not."""
    gaps = _telling_gaps(frame, targets)
    classes = _closest_labels(gaps, targets.y) if targets.form == "labels" else dict.fromkeys(gaps, targets.y)
    return [name for name, empty in gaps.items() if _gives_away(empty, classes[name])]


def samples_for(frame: pd.DataFrame, targets: Targets) -> dict[str, tuple[np.ndarray, Targets]]:
    """For each column, the rows on which `value_leakage` is to try it, and their classes."""

    def sample(classes: np.ndarray) -> tuple[np.ndarray, Targets]:
        rows = balanced_sample(classes)
        return rows, Targets("classes", classes[rows], targets.groups[rows])

    if targets.form != "labels":
        return dict.fromkeys(map(str, frame), sample(targets.y))
    levels = {str(name): _levels(values) for name, values in frame.items()}
    return {name: sample(label) for name, label in _closest_labels(levels, targets.y).items()}


def _levels(values: pd.Series) -> pd.Series:
    """Each row's category, or the range that its number lies in."""
    return values.cat.codes if values.dtype == "category" else values.rank(pct=True).mul(RANGES).fillna(-1).round()


def _closest_labels(columns: dict[str, Any], y: np.ndarray) -> dict[str, np.ndarray]:
    """For each column, the one label that it explains best, as a 0 or 1 for each row."""
    labels, totals, closest = scipy.sparse.csr_array(y, dtype=float), y.sum(axis=0, dtype=float), {}
    for name, values in columns.items():
        level = pd.factorize(values)[0]
        sizes = np.bincount(level)
        means = scipy.sparse.csr_array((sizes[level] ** -0.5, (level, np.arange(len(y))))) @ labels
        explained = (means.power(2).sum(axis=0) - totals**2 / len(y)) / (totals * (1 - totals / len(y)) + 1e-9)
        closest[name] = y[:, np.where(totals >= MIN_ROWS, explained, -1).argmax()]
    return closest


def filled_for_some_classes(frame: pd.DataFrame, targets: Targets) -> list[str]:
    """The columns that are filled, or empty, in some classes only, more often than chance explains.

    The rows of a group count once.
    """
    y, gaps, names = targets.y, _telling_gaps(frame, targets), []
    for name, empty in gaps.items():
        side = empty if empty.mean() < 0.5 else ~empty
        classes = np.unique(y[side])
        choices = math.comb(len(np.unique(y)), len(classes)) * len(gaps)  # of these classes, and of this column
        log_chance = len(np.unique(targets.groups[side])) * math.log(np.isin(y, classes).mean())
        if math.log(choices) + log_chance < math.log(0.005):
            names.append(name)
    return names


def _telling_gaps(frame: pd.DataFrame, targets: Targets) -> dict[str, np.ndarray]:
    """The empty cells of each column that has some, unless they only mark the scant records of a few classes.

    Where less was written down about a few of many classes, the gaps run through the whole record and give nothing
    away about the rest. Between two or three classes, they would decide the score.
    """
    empty = {
        name: (values == "" if values.dtype == "category" else values.isna()).to_numpy()
        for name, values in frame.items()
    }
    gaps = {str(name): cells for name, cells in empty.items() if 0 < cells.sum() < len(cells)}
    usually_filled = [cells for cells in empty.values() if cells.mean() < 0.5]
    scant = sum(usually_filled, np.zeros(len(targets))) >= max(5, len(usually_filled) / 5)
    classes = 2 if targets.form == "labels" else len(np.unique(targets.y))
    if classes < 4 or len(np.unique(targets.y[scant])) > classes / 2 or scant.mean() > 1 / 3:
        return gaps
    return {name: cells for name, cells in gaps.items() if scant[cells].mean() < 0.75}


def _gives_away(empty: np.ndarray, y: np.ndarray) -> bool:
    """Whether being filled, or being empty, is common in some classes and almost never seen in the others."""
    for side in (empty, ~empty):
        rate = np.bincount(y, side) / np.maximum(np.bincount(y), 1)
        # A lower rate counts if it is zero outside a minority, like a cancellation date that was not always recorded.
        only_there = (rate >= 0.2)[y]
        if not side[~only_there].any() and only_there.mean() <= 0.5 and only_there.mean() ** side.sum() < 1e-6:
            return True
        # Otherwise, nine in ten such cells have to lie in the classes where half of the rows have one.
        inside = (rate >= 0.5)[y]
        hits = int((side & inside).sum())
        # Any cell is likely to be in a class that holds most rows, so that proves nothing.
        if hits < MIN_ROWS or inside.mean() > 0.8:
            continue
        if hits >= 0.9 * side.sum() and side[~inside].mean() <= 0.05 and inside.mean() ** hits < 1e-3:
            return True
    return False


def balanced_sample(y: np.ndarray) -> np.ndarray:
    """Rows from every class that is large enough to judge, few enough to test thousands of columns."""
    members = [np.flatnonzero(y == label) for label in np.flatnonzero(np.bincount(y) >= MIN_ROWS)]
    if len(members) < 2:
        return np.array([], int)
    each = max(2 * MIN_ROWS, SAMPLE_ROWS // len(members))
    return np.concatenate([rows[:: -(-len(rows) // each)] for rows in members])


def value_leakage(values: pd.Series, targets: Targets) -> float | None:
    """The balanced accuracy of guessing each row's class from other rows with its value, if that is suspiciously high.

    Rows of one group that have equal values count as one row.
    """
    ordered = values.dtype != "category"
    numbers = np.nan_to_num(values.to_numpy(), nan=-1e300) if ordered else values.cat.codes.to_numpy()
    numbers, y, _ = np.unique(np.stack([numbers, targets.y, targets.groups], axis=1), axis=0).T
    levels, level = np.unique(numbers, return_inverse=True)
    classes, y = np.unique(y, return_inverse=True)
    if len(levels) < 2 or len(y) < 4 * MIN_ROWS:
        return None

    counts = np.zeros((len(levels), len(classes)), np.float32)
    np.add.at(counts, (level, y), 1)
    votes = counts[level]  # (rows, classes)
    votes[np.arange(len(y)), y] -= 1
    # In a small sample an honest measurement, such as a petal's width, can separate the classes by luck.
    # There it must make no error, even when each row is judged by the nearest different value.
    # From 125 rows on it may make a few, up to 4%. Any other column is suspect with up to 5% of errors.
    measured = ordered and len(levels) > 2 * len(classes)
    allowed_error = 0.04 - 5 / len(y) if measured else 0.05
    if allowed_error < 0:
        allowed_error, votes[:] = 0, 0
    if ordered:  # a number that no other row has is judged by the nearest one
        gaps = np.diff(levels, prepend=-np.inf, append=np.inf)
        nearest = np.arange(len(levels)) + np.where(gaps[:-1] <= gaps[1:], -1, 1)
        alone = ~votes.any(axis=1)
        votes[alone] = counts[nearest[level[alone]]]
    right = (votes.argmax(axis=1) == y) & votes.any(axis=1)
    score = float(np.mean(np.bincount(y, right) / np.bincount(y)))
    return score if 1 - score <= allowed_error else None
