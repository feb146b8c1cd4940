"""Decides whether a table's rows may be shuffled, or must be tested in the order of a column or of the file."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.errors import setting_line
from steadfit.schema.dataset import SplitSettings
from steadfit.schema.processed import Finding
from steadfit.sources.checks.dependence import FEWEST_VALUES, SAMPLE_ROWS, Sample, Sorting, order_ratio
from steadfit.sources.guess.columns import Guess, are_years
from steadfit.sources.tables.split_columns import UNDATED
from steadfit.sources.tables.values import MANY

MOST_COLUMNS = 4  # of time, or of a sort, that are tried
UNIX_TIMES = 6e8, 6e11  # of 1989, in seconds and in milliseconds
OUT_OF_ORDER = 2  # the ratio that a date needs if the file is not in its order, since it may be an ordinary input
LIFETIME = 30 * 365  # days. Dates that are out of order and span more are rather those of births than of events.
REACH = 0.05  # of the table, over which a group's rows may be spread in a series


class Order(NamedTuple):
    places: np.ndarray | None  # a number for each row, if they are not shuffled
    split: dict[str, str | bool | int]  # the settings that say so
    is_series: bool  # neighbours are alike, so they are no independent sample
    findings: list[Finding]


def times_among(values: dict[str, np.ndarray], guesses: dict[str, Guess], y: np.ndarray) -> dict[str, np.ndarray]:
    """The columns that may say when a row was recorded: dates, and years or the like that count up evenly."""
    times = {}
    for name, numbers in values.items():
        is_date, known = guesses[name].kind == "date", numbers[np.isfinite(numbers)]
        if not (is_date or guesses[name].is_whole) or len(known) < (1 - UNDATED) * len(numbers):
            continue
        levels, counts = np.unique(known, return_counts=True)
        if len(levels) < FEWEST_VALUES:
            continue
        if is_date:
            is_time = np.abs(levels).max() >= 1 and (_runs_in_order(known) or np.ptp(levels) < LIFETIME)
        else:
            is_even = np.ptp(levels) < 1.1 * len(levels) and np.mean(counts == np.median(counts)) > 0.7
            is_clock = any(start < levels[0] and levels[-1] < 4 * start for start in UNIX_TIMES)
            counts_up = (is_clock or (is_even and not _is_sorted(y))) and len(levels) >= MANY and _runs_in_order(known)
            is_time = counts_up or (is_even and are_years(levels))
        if is_time or (is_date and counts.max() == counts.min() > 1):
            times[name] = np.nan_to_num(numbers, nan=levels[0] - 1)
    return dict(sorted(times.items(), key=lambda time: not _runs_in_order(time[1]))[:MOST_COLUMNS])


def _runs_in_order(numbers: np.ndarray) -> bool:
    """Oldest or newest first. They may start again now and then, as for each of several sensors."""
    steps = np.sign(np.diff(numbers))
    return bool(abs(steps.sum()) >= 0.8 * np.count_nonzero(steps))


def _is_sorted(y: np.ndarray) -> bool:
    """Rows that were sorted by their target, and then numbered, only seem to drift."""
    codes = pd.factorize(y if y.ndim == 1 else y.argmax(axis=1), sort=True)[0]
    return np.count_nonzero(np.diff(codes)) <= 2 * codes.max() < len(y) / 4 or bool(np.ptp(np.sign(np.diff(codes))) < 2)


def given_order(sample: Sample, pool: np.ndarray, places: np.ndarray, by: str) -> Order:
    """For the setting `split.by`."""
    ratio = _ratio_in_time(sample, pool, places)
    return Order(places, {"by": by}, ratio > 1, [latest_rows(f'by "{by}"', ratio)])


def _ratio_in_time(sample: Sample, pool: np.ndarray, places: np.ndarray) -> float:
    """The quick model does without the columns that rise with time, since it could follow a trend through them."""
    some = pool[:: len(pool) // SAMPLE_ROWS + 1]
    numbers = sample.frame.take(some[places[some].argsort(kind="stable")]).select_dtypes("number")
    rising = [name for name, values in numbers.items() if _runs_in_order(values.dropna().to_numpy())]
    return order_ratio(replace(sample, frame=sample.frame.drop(columns=rising)).take(pool), places[pool])


def measured_order(
    sample: Sample,
    times: dict[str, np.ndarray],
    y: np.ndarray,
    pool: np.ndarray,
    settings: SplitSettings,
    may_return: bool,
) -> Order:
    """`pool` has the rows that the source has not held out. With `may_return`, time may part the rows of a group."""
    ratios = {name: _ratio_in_time(sample, pool, numbers) for name, numbers in times.items()}
    in_file_order = next((name for name in times if _runs_in_order(times[name])), None)
    for name in times:
        if ratios[name] < OUT_OF_ORDER and not _runs_in_order(times[name]):
            ratios[name] = 1
    time = next((name for name in times if ratios[name] > 1), in_file_order)
    ratio, places = (ratios[time], times[time]) if time else (1.0, np.arange(len(y)))
    if ratio == 1 and (in_rows := order_ratio(sample.take(pool), pool, _sorting(sample, y, pool))) > 1:
        ratio = in_rows
        if time and len(np.unique(places)) < len(places) / 2:  # the rows of one time are in an order of their own
            time, places = None, np.arange(len(y))
    is_forced = settings.shuffle is False
    if ratio == 1 and not is_forced:
        return Order(None, {"shuffle": True}, False, [])

    may_choose = not (is_forced or settings.asks_for_folds or len(pool) < len(y))
    what, fix = (f'by "{time}"', setting_line("split", {"by": time})) if time else ("in the file", None)
    if time and may_choose and may_return and _starts_with_most_classes(y, places):
        return Order(places, {"by": time}, True, [latest_rows(what, ratio)])

    places = places.argsort(kind="stable").argsort()
    joined = pd.Series(places).groupby(sample.units).transform("min").to_numpy()  # a unit joins its first row
    held_out = ~np.isin(places.argsort(), pool)
    if not is_forced and np.median(places - joined) > REACH * len(places):
        return Order(None, {}, False, [_shuffled("Each group is spread over the table", what, ratio, fix)])
    if not is_forced and np.count_nonzero(np.diff(held_out)) > max(FEWEST_VALUES, held_out.sum() / 2):
        return Order(joined, {}, True, [_shuffled("The source's splits are mixed among each other", what, ratio, None)])
    if may_choose or (settings.folds == 1 and ratio > 1 and len(pool) == len(y)):
        return Order(joined, {"shuffle": False, "folds": 1}, True, [latest_rows(what, ratio)])
    message = "The table is split in unbroken stretches, and the intervals count stretches instead of rows."
    return Order(joined, {"shuffle": False}, True, [Finding(kind="series", level="note", message=message, fix=fix)])


def _sorting(sample: Sample, y: np.ndarray, pool: np.ndarray) -> Sorting | None:
    """A file may be sorted by any column, by another among its equal values, or part by part by its classes."""
    runs, by_number = [], False
    target = pd.Series(y if y.ndim == 1 else y.argmax(axis=1))
    for values in (target, *(column for _, column in sample.frame.items())):
        top = pd.factorize(values.take(pool[:SAMPLE_ROWS]), sort=True, use_na_sentinel=False)[0]
        changes, by_chance = np.count_nonzero(np.diff(top)), len(top) - np.square(np.bincount(top)).sum() / len(top)
        if changes <= (by_chance / 5 if values is target else min(2 * top.max() + 1, by_chance / 4)):
            codes = pd.factorize(values.take(pool), use_na_sentinel=False)[0]
            runs += [codes] if codes.any() else []
        by_number |= top.max() >= FEWEST_VALUES and values.dtype.kind == "f" and _runs_in_order(top)
    return Sorting(runs[:MOST_COLUMNS], by_number) if runs or by_number else None


def _starts_with_most_classes(y: np.ndarray, places: np.ndarray) -> bool:
    """Where one class follows another, the earlier rows alone could not teach them."""
    if y.dtype.kind == "f" or y.ndim > 1:
        return True
    early = np.unique(y[places <= np.median(places)])
    return len(early) > 1 and bool(np.isin(y, early).mean() > 0.9)


def latest_rows(what: str, ratio: float = 1) -> Finding:
    message = f"The latest rows {what} are held out."
    if ratio > 1:
        message += (
            f" {_gap(ratio)} So the target drifts: errors may grow, and intervals hold less often, as rows get later. "
            "`split: {shuffle: true}` would hide that."
        )
    return Finding(kind="split_by", level="note", message=message, beside_scores=ratio > 1)


def _shuffled(cause: str, what: str, ratio: float, fix: str | None) -> Finding:
    message = (
        f"The order of the rows {what} matters. {_gap(ratio)} {cause}, so the scores may be too high for later rows."
    )
    return Finding(kind="shuffled_series", level="warning", message=message, fix=fix, beside_scores=True)


def _gap(ratio: float) -> str:
    return (
        f"A quick model's squared error is {min(ratio, 999):.1f} times as high in unbroken blocks as on shuffled rows."
    )
