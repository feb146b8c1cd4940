"""Measures whether rows are independent, or whether a shuffled test would let a model copy from related rows.

Each check takes the quick model's errors with the related rows held out, and asks how much of them those rows explain.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.data.quick_model import FOLDS, MOST_COLUMNS, explained_by, held_out_errors, mean_square, sums_by
from steadfit.inputs.batch import thinned

FEWEST_ROWS, SAMPLE_ROWS, SCREENED_ROWS = 40, 4000, 50_000
FEWEST_VALUES = 10  # in a column that may be a group or a time
SUSPECTS = 3  # columns that are measured
HIGHER, FAR_HIGHER = 1.15, 1.6  # ratios of squared errors
LOST = 0.1  # of the target's variance, which new values must cost at least
SLIGHT = 0.02  # of the target's variance
SMOOTH = 0.35  # the correlation between the means of neighbouring values
CHANCE = 2.5  # standard errors. Luck gives the rows' mean gain about 0.5.
NEAR, WIDE = 2, 25  # rows on each side


@dataclass(frozen=True)
class Sample:
    """What the quick model learns from."""

    frame: pd.DataFrame  # the numbers, dates and categories that are inputs by default
    targets: np.ndarray  # from `as_outputs`
    units: np.ndarray  # equal for rows that stay together anyway, as copies or as a group

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample(self.frame.take(rows), self.targets[rows], self.units[rows])


class Memorised(NamedTuple):
    """A column whose values a model would learn by heart. The figures are shares of the target's variance."""

    name: str
    alone: float  # explained by the column alone
    known: float  # explained by the quick model, if it has seen other rows with the same value
    unseen: float  # explained by the quick model, if it has seen none
    is_recognised: bool  # the other inputs tell its values apart too, as a patient's measurements do

    @property
    def is_far_higher(self) -> bool:
        """Whether the error is far higher for unseen values than for known ones."""
        return self.known - self.unseen > LOST and 1 - self.unseen > FAR_HIGHER * (1 - self.known)


def memorised_column(sample: Sample, names: list[str]) -> Memorised | None:
    """Among `names`, the column with repeating values for whose unseen values the error is far higher, if any."""
    rows = np.unique(sample.units, return_index=True)[1]
    if len(rows) < FEWEST_ROWS:
        return None
    screened = sample.take(np.random.default_rng(0).permutation(rows)[:SCREENED_ROWS])
    alone = {}
    for name in names:
        codes, values = pd.factorize(screened.frame[name], use_na_sentinel=False)
        if FEWEST_VALUES <= len(values) <= len(codes) - FEWEST_ROWS / 2:
            alone[name] = explained_by(codes, screened.targets)
    suspects = sorted((name for name in alone if alone[name] > LOST), key=lambda name: -alone[name])[:SUSPECTS]
    measured = (_measure_column(sample, rows, name, alone[name]) for name in suspects)
    return next((column for column in measured if column and column.is_far_higher), None)


def _measure_column(sample: Sample, rows: np.ndarray, name: str, alone: float) -> Memorised | None:
    """Holds out whole values of the column, and asks how much of each row's error its value's other rows explain."""
    random = np.random.default_rng(0)
    codes = pd.factorize(sample.frame[name], sort=True)[0]
    share_filled = np.mean(codes >= 0)
    rows = random.permutation(rows[codes[rows] >= 0])
    is_drawn = random.permutation(codes.max() + 1) < SAMPLE_ROWS / FOLDS  # so that each value keeps several rows
    rows = rows[is_drawn[codes[rows]]][:SAMPLE_ROWS]
    if len(rows) < FEWEST_ROWS:
        return None
    sample, codes = sample.take(rows), np.unique(codes[rows], return_inverse=True)[1]
    others = sample.frame.drop(columns=name)
    ranks = others.select_dtypes("number").iloc[:, :MOST_COLUMNS].rank(pct=True).fillna(0.5).to_numpy().T[..., None]
    telling = [explained_by(codes, rank) > 0.5 and not is_smooth(codes, rank) for rank in ranks]
    is_recognised = sum(telling) > len(telling) / 2
    if sample.frame[name].dtype != "category" and not is_recognised and is_smooth(codes, sample.targets):
        return None  # an unseen amount can be judged by the next higher and lower ones
    errors = held_out_errors(others, sample.targets, random.permutation(codes.max() + 1)[codes] % FOLDS)
    if_known = _residuals(errors, [_group_means(errors, codes)])
    if not _beats_chance(errors, if_known):
        return None
    unseen = 1 - mean_square(errors)
    gain = share_filled * (mean_square(errors) - mean_square(if_known))
    return Memorised(name, alone, unseen + gain, unseen, is_recognised)


def is_smooth(codes: np.ndarray, values: np.ndarray) -> bool:
    """Whether the mean of `values` changes gradually from one code to the next."""
    sizes = np.bincount(codes)
    means = sums_by(codes, values - values.mean(axis=0)) / sizes[:, None]
    shared = (means[1:] * means[:-1]).sum() / len(means)
    return bool(shared > SMOOTH * explained_by(codes, values) * mean_square(values - values.mean(axis=0)))


class Sorting(NamedTuple):
    """What a file was sorted by. Sorting makes whole regions alike, so only what adjacent rows add is dependence."""

    codes: list[np.ndarray]  # of each column whose values come in runs
    by_number: bool  # the quick model's misses then change smoothly from row to row


def order_ratio(sample: Sample, times: np.ndarray, sorting: Sorting | None = None) -> float:
    """How many times higher the squared error is when blocks in this order are held out than when random rows are.

    It is 1 if the gap is small, or may be luck.
    """
    random = np.random.default_rng(0)
    rows = np.lexsort((random.random(len(times)), times))  # rows of one time may have been sorted by anything
    # One row stands for each unit, but a unit that runs through the table, such as a shop, is a series of its own.
    places = pd.Series(np.arange(len(rows))).groupby(sample.units[rows])
    is_long = (places.transform("max") - places.transform("min") > len(rows) / 2) & (places.transform("size") > FOLDS)
    rows = rows[is_long | (places.cumcount() == 0)]
    if len(rows) < FEWEST_ROWS:
        return 1.0
    # The rows in the middle show what close neighbours share, and rows from all over show a slow drift.
    samples = [thinned(rows, SAMPLE_ROWS)]
    if len(rows) > SAMPLE_ROWS:
        samples.append(rows[(len(rows) - SAMPLE_ROWS) // 2 :][:SAMPLE_ROWS])
    return max(_ratio(sample, rows, sorting) for rows in samples)


def _ratio(sample: Sample, rows: np.ndarray, sorting: Sorting | None) -> float:
    """A shuffled test is not run. Its errors are those in blocks, less what the neighbouring rows' errors predict."""
    sample, places = sample.take(rows), np.arange(len(rows))
    folds = places % FOLDS if sorting else places * FOLDS // len(rows)
    errors = held_out_errors(sample.frame, sample.targets, folds)
    for column in sorting.codes if sorting else []:
        codes = column[rows]
        errors = errors - sums_by(codes, errors)[codes] / np.bincount(codes)[codes, None]
    errors = errors - errors.mean(axis=0)
    series = _interleaved(sample, errors)
    for codes in series:  # a shop's steady level is no drift, and hides one
        errors = _residuals(errors, [_group_means(errors, codes)])
    near, wide = _window_means(errors, NEAR), _window_means(errors, WIDE)
    if sorting:
        in_blocks = _residuals(errors, [wide])
        shuffled = _residuals(in_blocks, [_residuals(near, [wide])])
    else:
        answers = sample.targets - errors
        slopes = errors * answers
        too_steep = answers * _window_means(slopes - slopes.mean(axis=0), WIDE)  # the inputs' effect may drift too
        in_blocks = errors
        shuffled = _residuals(errors, [near, wide, too_steep, *(_series_neighbours(errors, codes) for codes in series)])
    # Where classes are nearly all right either way, a high ratio changes no answer.
    may_be_slight = sorting.by_number if sorting else errors.shape[1] > 1
    is_slight = may_be_slight and mean_square(in_blocks) - mean_square(shuffled) < SLIGHT
    ratio = mean_square(in_blocks) / max(mean_square(shuffled), 1e-9)
    return ratio if ratio > HIGHER and _beats_chance(in_blocks, shuffled) and not is_slight else 1.0


def _interleaved(sample: Sample, errors: np.ndarray) -> list[np.ndarray]:
    """The codes of the columns, such as a shop or a sensor, whose values take turns and explain most of the errors."""
    columns = [sample.units, *(values for _, values in sample.frame.items())]
    every = (pd.factorize(values, use_na_sentinel=False)[0] for values in columns)
    turning = [codes for codes in every if codes.max() < len(codes) / FOLDS and np.mean(np.diff(codes) != 0) > 0.4]
    return sorted(turning, key=lambda codes: -explained_by(codes, errors))[:SUSPECTS]


def _series_neighbours(errors: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The mean error of the previous and the next row with the same code, less that of all rows with the code."""
    order, neighbours = codes.argsort(kind="stable"), np.empty_like(errors)
    neighbours[order] = _window_means(errors[order], 1)
    return neighbours - _group_means(errors, codes)


def _window_means(values: np.ndarray, reach: int) -> np.ndarray:
    """For each row, the mean of the other rows within `reach` of it."""
    totals, places = np.pad(values.cumsum(axis=0), ((1, 0), (0, 0))), np.arange(len(values))
    start, end = (places - reach).clip(min=0), (places + reach + 1).clip(max=len(values))
    return (totals[end] - totals[start] - values) / (end - start - 1).clip(min=1)[:, None]


def _group_means(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """For each row, the mean of the other rows with its code, shrunk towards 0 where they are few."""
    return (sums_by(codes, values)[codes] - values) / (np.bincount(codes)[codes, None] - 0.5)


def _residuals(errors: np.ndarray, predictors: list[np.ndarray]) -> np.ndarray:
    """What is left of the errors after the best weighted sum of the predictors that agree with them.

    One that disagrees, as where the classes take turns, is nothing that a model could copy from.
    """
    agreeing = [predictor.ravel() for predictor in predictors if (predictor * errors).sum() > 0]
    x = np.column_stack([np.zeros(errors.size), *agreeing])
    return errors - (x @ np.linalg.lstsq(x, errors.ravel())[0]).reshape(errors.shape)


def _beats_chance(before: np.ndarray, after: np.ndarray) -> bool:
    gains = (np.square(before) - np.square(after)).sum(axis=1)
    return bool(gains.mean() > CHANCE * gains.std() / np.sqrt(len(gains)))
