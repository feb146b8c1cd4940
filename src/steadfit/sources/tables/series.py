"""Tells whether a table is a series: whether neighbouring rows are far more alike than chance in most inputs.

In a column of a sorted file, a row is as far from the next row as from one a little further on. In a series it is much
nearer. Nothing here may depend on `ignore` or `keep`, so `frame` holds the columns that are inputs by default.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from steadfit.errors import setting_line
from steadfit.schema.processed import Finding

ALIKE = 0.6  # a column's mean gap to the next row, as a share of that to a row further on
REACH = 0.05  # "further on" is up to this share of the table
MIN_PAIRS, MAX_PAIRS = 50, 4000
MAX_COLUMNS = 200  # an even sample of a wider table is enough
FEW_VALUES = 10
PANEL_ROWS = 20_000  # enough to find the column that tells apart the rows of one time


@dataclass(frozen=True)
class Rows:
    frame: pd.DataFrame
    dates: list[str]  # those of its columns that hold dates
    others: list[pd.Series]  # the other columns of the file, the target included: it may be sorted by any of them
    y: np.ndarray
    equal: np.ndarray  # equal numbers for equal rows
    groups: np.ndarray | None  # equal numbers for the rows of a group


def series_order(
    rows: Rows, pool: np.ndarray, units: np.ndarray, forced: bool
) -> tuple[np.ndarray | None, list[Finding]]:
    """Each row's place in the series, if it is one. `pool` has the rows that are not held out already."""
    dates = {name: days for name in rows.dates if _is_calendar(days := rows.frame[name].to_numpy())}
    date = next((name for name, days in dates.items() if _is_timeline(rows, pool, days)), None)
    if not forced and not is_series(rows, pool) and not (date and _runs_in_order(dates[date])):
        return None, [_shuffled_series(f'In the order of "{date}", neighbouring', date)] if date else []

    date = date or next((name for name, days in dates.items() if _runs_in_order(days)), None)
    place = dates[date].argsort(kind="stable").argsort() if date else np.arange(len(units))
    order = pd.Series(place).groupby(units).transform("min").to_numpy()  # copies and groups join their first row
    if not forced and np.median(place - order) > REACH * len(place):
        return None, [_shuffled_series("Each group is spread over the table, and neighbouring", date)]
    held_out = ~np.isin(place.argsort(), pool)
    if not forced and np.count_nonzero(np.diff(held_out)) > max(FEW_VALUES, held_out.sum() / 2):
        message = (
            "Neighbouring rows are far more alike than chance, and the source's own splits are mixed among each other. "
            "The scores may be too high for later rows. Hold out an unbroken stretch instead."
        )
        return order, [Finding(kind="shuffled_series", level="warning", message=message, beside_scores=True)]
    message = "The table is split in unbroken stretches, and the intervals count stretches instead of rows."
    if not forced:
        message = (
            f"Neighbouring rows are far more alike than chance, so they form a series. {message} "
            "`split: {shuffle: true}` turns this off."
        )
    if date:
        message += f' The stretches follow "{date}": split by it to test only on the latest rows.'
    return order, [Finding(kind="series", level="note", message=message, fix=_by_line(date))]


def is_series(rows: Rows, sequence: np.ndarray) -> bool:
    return gap_ratio(rows, sequence) < ALIKE


def is_series_by(rows: Rows, pool: np.ndarray, times: np.ndarray) -> bool:
    """Whether the rows are a series in this order, either all together or for each city, sensor or the like."""
    sequence = pool[times[pool].argsort(kind="stable")]
    return is_series(rows, sequence) or _is_panel(rows, sequence, times)


def _is_panel(rows: Rows, sequence: np.ndarray, times: np.ndarray) -> bool:
    """Whether a column tells apart the rows of one time, and the rows of each of its values are a series."""
    start = sequence[:PANEL_ROWS]
    moments = pd.factorize(times[start])[0]
    if moments.max() >= len(start) * 0.75:
        return False
    sizes = {}
    for name, values in rows.frame.take(start).items():
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        if codes.max() < len(start) / 4 and len(pd.unique(codes * len(start) + moments)) > 0.9 * len(start):
            sizes[name] = codes.max()
    if not sizes:
        return False
    members = pd.factorize(rows.frame[min(sizes, key=sizes.__getitem__)])[0][sequence]
    return is_series(rows, sequence[members.argsort(kind="stable")])


def gap_ratio(rows: Rows, sequence: np.ndarray) -> float:
    """The ratio that most columns stay below, with the rows in this sequence. It is near 1 for independent rows."""
    if rows.groups is not None and 2 * np.count_nonzero(np.diff(rows.groups[sequence])) < len(sequence):
        # Groups keep their own rows together, so what counts is whether neighbouring groups are alike.
        sequence = sequence[np.diff(rows.groups[sequence], prepend=-1) != 0]
    places = _sample(rows, sequence)
    if places.shape[1] < MIN_PAIRS:
        return 1.0
    ratios, measurements = [], []
    sample = rows.frame.iloc[:, :: len(rows.frame.columns) // MAX_COLUMNS + 1].take(sequence[places.ravel()])
    for name, values in sample.items():
        if name not in rows.dates and (ratio := _column_ratio(values, places)) is not None:
            ratios.append(ratio)
            if values.dtype != "category" and values.nunique() > FEW_VALUES:
                measurements.append(ratio)
    # Categories alone are no evidence: a list of all their combinations has neighbours that are alike too.
    return max(float(np.quantile(some or [1.0], 0.5, method="higher")) for some in (ratios, measurements))


def _sample(rows: Rows, sequence: np.ndarray) -> np.ndarray:
    """(3, pairs): the places of a row, the next one, and one further on. They share what the file is sorted by."""
    random, count = np.random.default_rng(0), len(sequence)
    if count <= MIN_PAIRS:
        return np.empty((3, 0), int)
    own = random.choice(count - 1, min(count - 1, MAX_PAIRS), replace=False)
    starts = np.zeros(count, bool)
    for column in rows.others:
        if (column.array[sequence[own]] == column.array[sequence[own + 1]]).mean() > 0.4:
            codes, values = pd.factorize(column)
            changes = np.diff(codes[sequence], prepend=-1) != 0
            if changes.sum() <= 2 * len(values):  # each value comes in one run, or two where files were joined
                starts |= changes
    block = starts.cumsum()
    left = np.minimum(np.searchsorted(block, block[own], "right") - 1 - own, max(10, int(REACH * count)))
    own, left = own[left > 0], left[left > 0]
    places = np.stack([own, own + 1, own + 1 + random.integers(left)])
    if starts[1:].any():  # ties may still be in the order of an earlier sort by class
        same_class = rows.y[sequence[places[1:]]] == rows.y[sequence[own]]
        places = places[:, same_class[0] == same_class[1]]
    for numbers in [rows.equal] if rows.groups is None else [rows.equal, rows.groups]:
        own_number, *other_numbers = numbers[sequence[places]]
        places = places[:, (own_number != other_numbers).all(axis=0)]
    return places


def _column_ratio(values: pd.Series, places: np.ndarray) -> float | None:
    """None for a column that tells nothing, since it only rises or falls, or hardly ever changes."""
    if values.dtype == "category":
        codes = values.cat.codes.to_numpy().reshape(places.shape)
        gaps = codes[1:] != codes[0]
    else:
        ranks = values.rank().to_numpy().reshape(places.shape)
        known = np.isfinite(ranks).all(axis=0)
        ranks, places = ranks[:, known], places[:, known]
        if np.count_nonzero(ranks[2] - ranks[0]) < MIN_PAIRS / 5:
            return None
        # Sorting by one column gives a trend to those that are related to it.
        rest = ranks - np.polyval(np.polyfit(places.ravel(), ranks.ravel(), 1), places)
        steps = ranks[1:] - ranks[0]
        if steps.min() >= 0 or steps.max() <= 0:
            return None
        gaps = np.abs(rest[1:] - rest[0])
    near, far = gaps.sum(axis=1)
    return float(near / far) if far >= MIN_PAIRS / 5 else None


def _is_calendar(days: np.ndarray) -> bool:
    """Whether every row has a date, and not only a time of day."""
    return bool(np.isfinite(days).all() and np.abs(days).max() >= 1 and len(pd.unique(days)) > FEW_VALUES)


def _is_timeline(rows: Rows, pool: np.ndarray, days: np.ndarray) -> bool:
    """Whether the rows are a series in the order of these dates, however the file is sorted."""
    sequence = pool[days[pool].argsort(kind="stable")]
    return (len(pd.unique(days)) > len(days) / 2 and is_series(rows, sequence)) or _is_panel(rows, sequence, days)


def _runs_in_order(days: np.ndarray) -> bool:
    """Oldest or newest first. The dates may start again now and then, as for each of several sensors."""
    steps = np.sign(np.diff(days))
    return bool(abs(steps.sum()) >= 0.8 * np.count_nonzero(steps))


def _shuffled_series(start: str, date: str | None) -> Finding:
    message = (
        f"{start} rows are far more alike than chance. They fall in different splits, so the scores may be too high "
        "for later rows. Split by time, or set `split: {shuffle: true}` if this is what you want."
    )
    return Finding(kind="shuffled_series", level="warning", message=message, fix=_by_line(date), beside_scores=True)


def _by_line(date: str | None) -> str | None:
    return setting_line("split", {"by": date}) if date else None
