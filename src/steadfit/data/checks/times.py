"""Finds the columns that may say when a row was recorded, by their values alone."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.data.checks.dependence import FEWEST_VALUES, SAMPLE_ROWS, is_smooth
from steadfit.data.checks.quick_model import as_outputs
from steadfit.data.guess.columns import Guess, are_years
from steadfit.data.read.tables.special_columns import UNDATED
from steadfit.data.read.tables.values import MANY
from steadfit.targets import Targets

MOST_TRIED = 4  # columns of time, or of a sort
UNIX_TIMES = 6e8, 6e11  # of 1989, in seconds and in milliseconds
LIFETIME = 30 * 365  # days. Dates that are out of order and span more are rather those of births than of events.
RUN_CHANCE = 1e-6  # a run of one target that is less likely than this was put there


class Time(NamedTuple):
    """A column, or a year with its month and day, that may say when a row was recorded."""

    names: list[str]
    places: np.ndarray
    is_sure: bool  # else it may as well be an ordinary input, such as the day that someone was hired


def times_among(frame: pd.DataFrame, guesses: dict[str, Guess], targets: Targets) -> list[Time]:
    """Dates, and years or the like that count up evenly. Those that the file is sorted by come first."""
    times = _calendars(frame[[name for name in frame if guesses[name].is_whole and guesses[name].kind]])
    for name, values in frame.select_dtypes("number").items():
        guess, known = guesses[str(name)], values.dropna().to_numpy()
        if not (guess.kind == "date" or guess.is_whole) or len(known) < (1 - UNDATED) * len(values):
            continue
        levels, counts = np.unique(known, return_counts=True)
        if len(levels) < FEWEST_VALUES:
            continue
        is_even, in_order = _is_even(known), runs_in_order(known)
        if guess.kind == "date" or any(start < levels[0] and levels[-1] < 4 * start for start in UNIX_TIMES):
            is_sure = in_order or is_even
            is_time = np.abs(levels).max() >= 1 and (is_sure or (guess.kind == "date" and np.ptp(levels) < LIFETIME))
        elif are_years(levels):
            is_time = is_sure = is_even
        else:
            is_unique = np.median(counts) == 1
            counts_up = is_even and np.median(np.diff(levels)) == 1 and len(levels) >= MANY
            # Numbered shops count up too, but neighbouring ones are not alike.
            is_time = counts_up and (
                is_unique or is_smooth(pd.factorize(values.fillna(0), sort=True)[0], as_outputs(targets))
            )
            is_sure = is_time and (in_order if is_unique else _is_panel(frame, guess.name))
            is_time = is_time and (is_sure or in_order) and not has_sorted_targets(targets)
        if is_time:
            times.append(Time([guess.name], values.fillna(levels[0] - 1).to_numpy(), bool(is_sure)))
    return sorted(times, key=lambda time: not runs_in_order(time.places))[:MOST_TRIED]


def _calendars(whole: pd.DataFrame) -> list[Time]:
    """A column of years with one of months and perhaps of days, or with one of weeks."""
    ends = {str(name): (values.min(), values.max()) for name, values in whole.items() if values.notna().all()}
    years = [name for name in ends if are_years(np.array(ends[name]))]
    months, days, weeks = ([name for name in ends if ends[name] in ((1, last), (1, last + 1))] for last in (12, 30, 52))
    parts = months[:1] + days[:1] if months else weeks[:1]
    times = []
    for names in ([year, *parts] for year in years if parts):
        places = whole[names].to_numpy() @ np.array([372, 31, 1] if months else [53, 1])[: len(names)]
        if len(np.unique(places)) >= FEWEST_VALUES and (runs_in_order(places) or _is_even(places)):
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


def runs_in_order(numbers: np.ndarray) -> bool:
    """Oldest or newest first. They may start again now and then, as for each of several sensors."""
    steps = np.sign(np.diff(numbers))
    return bool(abs(steps.sum()) >= 0.8 * np.count_nonzero(steps))


def has_sorted_targets(targets: Targets) -> bool:
    """Whether the targets only rise or fall, or one has a run that luck cannot explain, as an appended class has."""
    codes = codes_of(targets)
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    chances = np.log(np.bincount(codes) / len(targets))[codes[starts]] * (np.diff(starts, append=len(targets)) - 1)
    return bool(chances.min() + np.log(len(targets)) < np.log(RUN_CHANCE) or np.ptp(np.sign(np.diff(codes))) < 2)


def codes_of(targets: Targets) -> np.ndarray:
    """Numbers the different targets in rising order. Of several labels, an example's first counts."""
    return pd.factorize(targets.y.argmax(axis=1) if targets.form == "labels" else targets.y, sort=True)[0]
