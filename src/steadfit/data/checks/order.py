"""Decides whether a table's rows may be shuffled, or must be tested in the order of a column or of the file."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit.data.checks.dependence import FEWEST_VALUES, SAMPLE_ROWS, Sample, Sorting, is_smooth, order_ratio
from steadfit.data.guess.columns import Guess, are_years
from steadfit.data.quick_model import as_outputs
from steadfit.data.read.tables.special_columns import UNDATED
from steadfit.data.read.tables.values import MANY
from steadfit.errors import setting_line
from steadfit.inputs.batch import thinned
from steadfit.inputs.table.names import quoted
from steadfit.schema.dataset import SplitSettings
from steadfit.schema.processed import Finding
from steadfit.targets import Targets

DOUBTFUL = 2  # the ratio of errors from which a column that may be a time gets a flag
RISING = 0.7  # the slope of a column's ranks over those of time
REACH = 0.05  # of the table, over which a group's rows may be spread in a series

MOST_TRIED = 4  # columns of time, or of a sort
UNIX_TIMES = 6e8, 6e11  # of 1989, in seconds and in milliseconds
LIFETIME = 30 * 365  # days. Dates that are out of order and span more are rather those of births than of events.
RUN_CHANCE = 1e-6  # a run of one target that is less likely than this was put there


class Time(NamedTuple):
    """A column, or a year with its month and day, that may say when a row was recorded."""

    names: list[str]
    places: np.ndarray  # a number for each row, which rises with time
    is_sure: bool  # else it may as well be an ordinary input, such as the day that someone was hired


class Order(NamedTuple):
    places: np.ndarray | None  # a number for each row, if they are not shuffled
    split: dict[str, Any]  # the settings that say so
    is_series: bool  # neighbours are alike, so they are no independent sample
    findings: list[Finding]


def given_order(sample: Sample, pool: np.ndarray, places: np.ndarray, by: list[str]) -> Order:
    """The order that `split.by` asks for. `pool` has the rows that the source has not held out."""
    ratio = _ratio_in_time(sample, pool, places)
    return Order(places, _by(by), ratio > 1, [latest_rows(by, ratio)])


def _ratio_in_time(sample: Sample, pool: np.ndarray, places: np.ndarray) -> float:
    """`order_ratio` without the columns that rise with time, through which the model could follow a trend."""
    some = thinned(pool, SAMPLE_ROWS)
    ranks = sample.frame.take(some).select_dtypes("number").rank(pct=True).fillna(0.5)
    times = pd.Series(places[some]).rank(pct=True).to_numpy()
    rising = [name for name, values in ranks.items() if abs(np.cov(values, times)[0, 1]) > RISING * times.var()]
    return order_ratio(replace(sample, frame=sample.frame.drop(columns=rising)).take(pool), places[pool])


def _drift(sample: Sample, times: list[Time], targets: Targets, pool: np.ndarray) -> tuple[Time | None, float]:
    """Returns the column that orders the rows, or None for the file's order, and that order's `order_ratio`."""
    for time in times:
        # Where the column may be an input, a smooth effect of it is no drift.
        if time.is_sure or order_ratio(sample.take(pool), time.places[pool], Sorting([], by_number=True)) > 1:
            ratio = _ratio_in_time(sample, pool, time.places)
            if ratio > 1:
                return time, ratio
    in_order = (
        time for time in times if _runs_in_order(time.places) and len(np.unique(time.places)) > len(targets) / 2
    )
    return next(in_order, None), order_ratio(sample.take(pool), pool, _sorting(sample, targets, pool))


def measured_order(
    sample: Sample, times: list[Time], targets: Targets, pool: np.ndarray, settings: SplitSettings, keeps_groups: bool
) -> Order:
    """Shuffles the rows unless the target drifts. With `keeps_groups`, time may not part a group's rows."""
    time, ratio = _drift(sample, times, targets, pool)
    is_forced = settings.shuffle is False
    if ratio == 1 and not is_forced:
        for doubtful in (time for time in times if not time.is_sure):
            ratio = _ratio_in_time(sample, pool, doubtful.places)
            if ratio > DOUBTFUL:
                return Order(None, {}, False, [_shuffled("It may be an ordinary input", doubtful.names, ratio)])
        return Order(None, {"shuffle": True}, False, [])

    names, places = (time.names, time.places) if time else ([], np.arange(len(targets)))
    may_choose = not (is_forced or settings.asks_for_folds or len(pool) < len(targets))
    if names and may_choose and not keeps_groups and _starts_with_most_classes(targets, places):
        return Order(places, _by(names), True, [latest_rows(names, ratio)])

    places = places.argsort(kind="stable").argsort()
    joined = pd.Series(places).groupby(sample.units).transform("min").to_numpy()  # a unit joins its first row
    held_out = ~np.isin(places.argsort(), pool)
    if not is_forced and np.median(places - joined) > REACH * len(places):
        return Order(None, {}, False, [_shuffled("Each group is spread over the table", names, ratio)])
    if not is_forced and np.count_nonzero(np.diff(held_out)) > max(FEWEST_VALUES, held_out.sum() / 2):
        return Order(joined, {}, True, [_shuffled("The source's splits are mixed among each other", [], ratio)])
    if may_choose or (settings.folds == 1 and ratio > 1 and len(pool) == len(targets)):
        return Order(joined, {"shuffle": False, "folds": 1}, True, [latest_rows(names, ratio)])
    message = "The table is split in unbroken stretches, and the intervals count stretches instead of rows."
    finding = Finding(kind="series", level="note", message=message, fix=_by_line(names))
    return Order(joined, {"shuffle": False}, True, [finding])


def _sorting(sample: Sample, targets: Targets, pool: np.ndarray) -> Sorting | None:
    """Finds what the file was sorted by: its targets, or columns whose equal values come in runs. None if nothing."""
    runs, by_number = [], False
    if _has_sorted_targets(targets.take(pool)):
        if targets.form == "numbers":
            by_number = True
        else:
            runs.append(_target_codes(targets.take(pool)))
    for _, values in sample.frame.items():
        top = pd.factorize(values.take(pool[:SAMPLE_ROWS]), sort=True, use_na_sentinel=False)[0]
        by_chance = len(top) - np.square(np.bincount(top)).sum() / len(top)
        if 0 < np.count_nonzero(np.diff(top)) <= min(2 * top.max() + 1, by_chance / 4):
            runs.append(pd.factorize(values.take(pool), use_na_sentinel=False)[0])
        by_number |= bool(top.max() >= FEWEST_VALUES and values.dtype != "category" and _runs_in_order(top))
    return Sorting(runs[:MOST_TRIED], by_number) if runs or by_number else None


def _starts_with_most_classes(targets: Targets, places: np.ndarray) -> bool:
    """Whether the earlier half of the rows has nearly all classes, so that a model could learn them from it."""
    if targets.form != "classes":
        return True
    early = np.unique(targets.y[places <= np.median(places)])
    return len(early) > 1 and bool(np.isin(targets.y, early).mean() > 0.9)


def latest_rows(by: list[str], ratio: float = 1) -> Finding:
    """The finding for a split that holds out the latest rows."""
    message = f"The latest rows by {quoted(by)} are held out." if by else "The last rows of the file are held out."
    if ratio > 1:
        message += (
            f" The target drifts, so a shuffled test would score too well. {_gap(ratio)} Expect errors to grow with "
            "time. Inputs that follow the drift, such as last week's value, help most."
        )
    return Finding(kind="split_by", level="note", message=message, beside_scores=ratio > 1)


def _shuffled(cause: str, by: list[str], ratio: float) -> Finding:
    """The warning for rows that are shuffled although the target drifts."""
    message = (
        f"The target changes with {quoted(by) or 'the order of the rows'}. {_gap(ratio)} {cause}, so earlier and "
        "later rows are mixed, and the scores may be too high for later ones. "
        "If that is as meant, set `split: {shuffle: true}`."
    )
    return Finding(kind="shuffled_series", level="warning", message=message, fix=_by_line(by), beside_scores=True)


def _by(names: list[str]) -> dict[str, Any]:
    return {"by": names if names[1:] else names[0]}


def _by_line(names: list[str]) -> str | None:
    """The setting that splits by these columns, for the user to paste."""
    if len(names) > 1:
        return f"split: {{{setting_line('by', names)}}}"
    return setting_line("split", _by(names)) if names else None


def _gap(ratio: float) -> str:
    return (
        f"A quick model's squared error is {min(ratio, 999):.1f} times as high in unbroken blocks as on shuffled rows."
    )


def times_among(frame: pd.DataFrame, guesses: dict[str, Guess], targets: Targets) -> list[Time]:
    """The columns that may be times, by their values alone. Those that the file is sorted by come first."""
    times = _calendars(frame[[name for name in frame if guesses[name].is_whole and guesses[name].kind]])
    for name, values in frame.select_dtypes("number").items():
        time = _as_time(values, guesses[str(name)], frame, targets)
        if time:
            times.append(time)
    return sorted(times, key=lambda time: not _runs_in_order(time.places))[:MOST_TRIED]


def _as_time(values: pd.Series, guess: Guess, frame: pd.DataFrame, targets: Targets) -> Time | None:
    """A column is a time if it holds dates, or years or other whole numbers that count up evenly."""
    known = values.dropna().to_numpy()
    if not (guess.kind == "date" or guess.is_whole) or len(known) < (1 - UNDATED) * len(values):
        return None
    levels, counts = np.unique(known, return_counts=True)
    if len(levels) < FEWEST_VALUES:
        return None
    is_even, in_order = _is_even(known), _runs_in_order(known)
    time = Time([guess.name], values.fillna(levels[0] - 1).to_numpy(), is_sure=True)
    if guess.kind == "date" or any(start < levels[0] and levels[-1] < 4 * start for start in UNIX_TIMES):
        if np.abs(levels).max() < 1:  # times of day
            return None
        if in_order or is_even:
            return time
        return time._replace(is_sure=False) if guess.kind == "date" and np.ptp(levels) < LIFETIME else None
    if are_years(levels):
        return time if is_even else None

    counts_up = is_even and np.median(np.diff(levels)) == 1 and len(levels) >= MANY
    if not counts_up or _has_sorted_targets(targets):
        return None
    if np.median(counts) == 1:
        return time if in_order else None
    # Numbered shops count up too, but neighbouring ones are not alike.
    if not is_smooth(pd.factorize(values.fillna(0), sort=True)[0], as_outputs(targets)):
        return None
    if _is_panel(frame, guess.name):
        return time
    return time._replace(is_sure=False) if in_order else None


def _calendars(whole: pd.DataFrame) -> list[Time]:
    """The times that are spread over a column of years and one of weeks, or one of months and perhaps of days."""
    ends = {str(name): (values.min(), values.max()) for name, values in whole.items() if values.notna().all()}
    years = [name for name in ends if are_years(np.array(ends[name]))]
    months, days, weeks = ([name for name in ends if ends[name] in ((1, last), (1, last + 1))] for last in (12, 30, 52))
    parts = months[:1] + days[:1] if months else weeks[:1]
    times = []
    for names in ([year, *parts] for year in years if parts):
        places = whole[names].to_numpy() @ np.array([372, 31, 1] if months else [53, 1])[: len(names)]
        if len(np.unique(places)) >= FEWEST_VALUES and (_runs_in_order(places) or _is_even(places)):
            times.append(Time(names, places, is_sure=True))
    return times


def _is_even(numbers: np.ndarray) -> bool:
    """Whether most values are one step apart, and have as many rows as each other."""
    levels, counts = np.unique(numbers, return_counts=True)
    steps = np.diff(levels)
    return bool(np.mean(counts == np.median(counts)) > 0.7 and np.mean(steps < 1.2 * np.median(steps)) > 0.75)


def _is_panel(frame: pd.DataFrame, time: str) -> bool:
    """Whether another column, such as the shop, has each of its values once at each time."""
    top = frame.head(SAMPLE_ROWS)
    most = top[time].value_counts().max()
    return any(1 < top[name].nunique() <= most and not top.duplicated([time, name]).any() for name in top)


def _runs_in_order(numbers: np.ndarray) -> bool:
    """Whether the numbers nearly always rise, or fall. They may start again now and then, as for each sensor."""
    steps = np.sign(np.diff(numbers))
    return bool(abs(steps.sum()) >= 0.8 * np.count_nonzero(steps))


def _has_sorted_targets(targets: Targets) -> bool:
    """Whether the targets only rise or fall, or one has a run that luck cannot explain, as an appended class has."""
    codes = _target_codes(targets)
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    chances = np.log(np.bincount(codes) / len(targets))[codes[starts]] * (np.diff(starts, append=len(targets)) - 1)
    return bool(chances.min() + np.log(len(targets)) < np.log(RUN_CHANCE) or np.ptp(np.sign(np.diff(codes))) < 2)


def _target_codes(targets: Targets) -> np.ndarray:
    """Numbers the different targets in rising order. Of several labels, an example's first counts."""
    return pd.factorize(targets.y.argmax(axis=1) if targets.form == "labels" else targets.y, sort=True)[0]
