"""Asks the inputs whether a target's numbers are amounts, such as minutes, or only codes."""

import numpy as np
import pandas as pd

from steadfit.data.quick_model import MOST_CATEGORIES, standardised, sums_by
from steadfit.inputs.batch import thinned
from steadfit.inputs.text.words import split_words

FEWEST_VALUES = 13  # fewer are classes, as ratings are
SAMPLE_ROWS, SAMPLE_COLUMNS = 4000, 100
COMMON_WORDS = 200
SMOOTH = 0.8  # of the differences between the values' rows, which a gentle curve must explain
CHANCE = 5  # standard errors


def is_amount(numbers: np.ndarray, inputs: pd.DataFrame) -> bool:
    """Whether neighbouring numbers are alike, in their rows' inputs or in how common they are. Codes are not."""
    rows = np.flatnonzero(np.isfinite(numbers))
    counts = np.unique(numbers[rows], return_counts=True)[1]
    if len(counts) < FEWEST_VALUES:
        return False
    # Classes may be numbered from the commonest down, so the counts have to rise first.
    logs = np.log(counts)
    if logs.std() > 0.3 and np.mean(np.diff(logs) ** 2) < logs.var() and 1 < counts.argmax() < len(counts) - 1:
        return True
    rows = thinned(rows, SAMPLE_ROWS)
    codes = np.unique(numbers[rows], return_inverse=True)[1]
    x, sizes = _feature_matrix(inputs, rows), np.bincount(codes)
    means = sums_by(codes, x) / np.sqrt(sizes)[:, None]  # weighted, so that luck gives each a variance of 1
    # For each feature: how far the values' means differ, and how much of that a cubic curve explains.
    curves = np.linalg.qr(np.vander(np.linspace(-1, 1, len(sizes)), 4) * np.sqrt(sizes)[:, None])[0]
    between, smooth = np.square(means).sum(axis=0), np.square(curves.T @ means).sum(axis=0)
    tells = (between > len(sizes) + CHANCE * np.sqrt(2 * len(sizes))) | (smooth > CHANCE**2)
    by_luck = (1 - between[tells] / len(rows)) * (len(sizes) - 4)
    return bool(tells.any() and smooth[tells].sum() > SMOOTH * (between[tells] - by_luck).sum())


def are_set_apart(marked: np.ndarray, inputs: pd.DataFrame) -> bool:
    """Whether the marked rows differ from the others in some input, far beyond chance."""
    some, others = (thinned(np.flatnonzero(side), SAMPLE_ROWS) for side in (marked, ~marked))
    x = _feature_matrix(inputs, np.r_[some, others])
    gaps = x[: len(some)].mean(axis=0) - x[len(some) :].mean(axis=0)
    return bool(np.abs(gaps).max() > CHANCE * np.sqrt(1 / len(some) + 1 / len(others)))


def _feature_matrix(inputs: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    """Features of cells that are still text, since the target is read before the columns' types are known."""
    features = [_column_features(cells) for _, cells in inputs.iloc[rows, :SAMPLE_COLUMNS].items()]
    return standardised(np.column_stack([np.zeros(len(rows)), *features]), 1e-9)


def _column_features(cells: pd.Series) -> np.ndarray:
    """A number's rank, flags for categories, or counts of words. Identifiers, which may go by class, give none."""
    numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
    if numbers.notna().mean() > 0.5 and not (cells.is_unique and (numbers % 1 == 0).all()):
        return numbers.rank(pct=True).fillna(0.5).to_numpy()
    codes, values = pd.factorize(cells)
    if len(values) <= MOST_CATEGORIES:
        return codes[:, None] == np.arange(len(values))
    rows, words, _ = split_words(cells)
    ranks = np.argsort(np.argsort(-np.bincount(words)))
    counts = np.zeros((len(cells), COMMON_WORDS + 1))  # the last column takes all rarer words
    np.add.at(counts, (rows, ranks[words].clip(max=COMMON_WORDS)), 1)
    return counts[:, :-1] if len(words) > 3 * len(cells) else counts[:, :0]
