"""A model that takes milliseconds: ridge regression on a bent line for each number, and a flag for each category."""

from typing import assert_never

import numpy as np
import pandas as pd

from steadfit.targets import Targets

FOLDS = 5
MOST_CLASSES, MOST_COLUMNS, MOST_CATEGORIES = 10, 24, 30
ROWS_PER_COLUMN = 25
BENDS = [0.1, 0.3, 0.5, 0.7, 0.9]  # quantiles
PENALTY = 3.0


def as_outputs(targets: Targets) -> np.ndarray:
    """The targets as (rows, outputs): a number, or a flag for each common class or label.

    They are centred, and their total variance is 1.
    """
    y = targets.y
    match targets.form:
        case "numbers":
            outputs = y.clip(*np.quantile(y, [0.01, 0.99]))[:, None]
        case "classes":
            outputs = y[:, None] == np.argsort(-np.bincount(y), kind="stable")[:MOST_CLASSES]
        case "labels":
            outputs = y[:, np.argsort(-y.sum(axis=0, dtype=int), kind="stable")[:MOST_CLASSES]]
        case _:
            assert_never(targets.form)
    outputs = outputs - outputs.mean(axis=0)
    return outputs / (np.sqrt(mean_square(outputs)) or 1)


def mean_square(errors: np.ndarray) -> float:
    return float(np.square(errors).sum() / len(errors))


def standardised(x: np.ndarray, least_deviation: float) -> np.ndarray:
    return (x - x.mean(axis=0)) / x.std(axis=0).clip(min=least_deviation)


def sums_by(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(codes, outputs): the sum of the rows of `values` that have each code."""
    return np.stack([np.bincount(codes, output) for output in values.T], axis=1)


def explained_by(codes: np.ndarray, targets: np.ndarray) -> float:
    """The share of the targets' variance that knowing a row's code explains, less what chance would."""
    targets = targets - targets.mean(axis=0)
    sizes, total = np.bincount(codes), mean_square(targets)
    sums, sizes = sums_by(codes, targets)[sizes > 0], sizes[sizes > 0]
    within = np.square(targets).sum() - (np.square(sums).sum(axis=1) / sizes).sum()
    return float(1 - within / (len(codes) - len(sizes)) / total) if total and len(sizes) < len(codes) else 0.0


def _levels(values: pd.Series, ranges: int = 8) -> np.ndarray:
    """A code for each row: its category, or the range that its number lies in."""
    if values.dtype == "category":
        return values.cat.codes.to_numpy(np.int64)
    numbers = values.to_numpy()
    return np.searchsorted(np.sort(numbers), numbers) * ranges // len(numbers)


def telling_columns(frame: pd.DataFrame, targets: np.ndarray, most: int) -> list[str]:
    """The names of the columns that, each taken alone, explain most of the targets."""
    if len(frame.columns) <= most:
        return frame.columns.tolist()
    explained = {str(name): explained_by(_levels(values), targets) for name, values in frame.items()}
    return sorted(explained, key=lambda name: -explained[name])[:most]


def held_out_errors(frame: pd.DataFrame, targets: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Each row's error by a model of the other folds."""
    names = telling_columns(frame, targets, min(MOST_COLUMNS, len(frame) // ROWS_PER_COLUMN + 1))
    x = np.column_stack([np.full(len(frame), 10.0), *(_features(frame[name]) for name in names)])
    gram, moments = x.T @ x + PENALTY * np.eye(x.shape[1]), x.T @ targets
    errors = targets.copy()
    for fold in np.unique(folds):
        x_test, y_test = x[folds == fold], targets[folds == fold]
        weights = np.linalg.solve(gram - x_test.T @ x_test, moments - x_test.T @ y_test)
        errors[folds == fold] -= x_test @ weights
    if targets.shape[1] == 1:
        return errors
    # A line is never quite sure of a class. That doubt is no error, so the answers are stretched towards yes and no.
    no, yes = targets.min(axis=0), targets.max(axis=0)
    leaning = targets - errors - (no + yes) / 2
    stretched = (((no + yes) / 2 + factor * leaning).clip(no, yes) for factor in (1, 1.5, 2.5, 4))
    return min((targets - answers for answers in stretched), key=mean_square)


def _features(values: pd.Series) -> np.ndarray:
    """(rows, features): a flag for each common category, or a number's rise past each bend and a flag for empty."""
    if values.dtype == "category":
        codes = _levels(values)
        counts = np.bincount(codes)
        return codes[:, None] == np.argsort(-counts, kind="stable")[: min(MOST_CATEGORIES, (counts > 2).sum())]
    numbers = values.to_numpy()
    empty = np.isnan(numbers)
    if empty.all():
        return empty
    low, *bends, high = np.quantile(numbers[~empty], [0.01, *BENDS, 0.99], method="lower")
    numbers = np.where(empty, bends[len(bends) // 2], numbers).clip(low, high)
    lines = np.maximum(numbers[:, None] - np.unique([low, *bends]), 0) / (high - low or 1)
    return np.c_[standardised(lines, 1e-3), empty]
