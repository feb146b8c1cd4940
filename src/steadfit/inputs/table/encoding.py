"""Fits the encoding of a table's columns on training rows. `features.py` applies it."""

from typing import Any

import numpy as np
import pandas as pd

from steadfit.errors import UserError
from steadfit.inputs.table.features import CYCLE_DAYS
from steadfit.inputs.table.leakage import as_classes, leaking_by_missingness
from steadfit.inputs.table.names import HIDDEN, RARE_FROM, SHARED_BY, quoted, tags_of
from steadfit.inputs.table.usual import with_typical
from steadfit.schema.inputs import (
    CategoryColumn,
    InputColumn,
    NumericColumn,
    NumericKind,
    StoredColumn,
    StoredTable,
    TableInput,
    Usual,
)
from steadfit.targets import Targets

MAX_CATEGORIES = 100  # of one column; rarer ones are encoded as all zeros
MAX_FEATURES = 10_000
MAX_NUMBERS = 500_000_000  # rows times features: 2 GB
FAR_OFF = 10  # times as far from the median as all nearer values
MIN_LEVELS = 5  # fewer different values say too little about where a column's values belong
# A set of categories counts as closed after this many rows, if at most this share has a category all to itself.
CLOSED_ROWS, CLOSED_SHARE = 30, 0.002


FEWEST_EFFECTS, MOST_EFFECTS = 15, 2000  # categories. With fewer, a 0 or 1 for each does as well.
EFFECT_FOLDS = 10


def fit_encoding(table: StoredTable, frame: pd.DataFrame, targets: Targets) -> TableInput:
    """Fits it on the rows given. Constant columns, and those that leak by being empty, are dropped."""
    fitted, constant, leaking = [], [], []
    leaks = leaking_by_missingness(frame, as_classes(targets))
    for column in table.columns:
        values = frame[column.name]
        if is_constant(values):
            constant.append(column.name)
        elif not column.keep and column.name in leaks:
            leaking.append(column.name)
        else:
            encoded = _fit_column(column, values, targets)
            if encoded.width or column.is_text:
                fitted.append(with_typical(encoded, values, len(table.columns)))
    if not (fitted or table.image):
        raise no_inputs({"constant in training": constant, "leaking the target by being empty": leaking})
    used = frame[[column.name for column in fitted]]
    most_empty = np.quantile(np.count_nonzero(used.isna() | (used == ""), axis=1), 0.99, method="lower")
    layout: dict[str, Any] = {name: value for name, value in table if name != "columns"}
    spec = TableInput(columns=fitted, most_empty=int(most_empty), **layout)
    check_feature_limit(spec, len(frame))
    return spec


def is_constant(values: pd.Series) -> bool:
    return values.nunique(dropna=False) < 2


def category_counts(values: pd.Series, separator: str) -> pd.Series:
    """The number of rows with each category, or with each tag."""
    counts = values.value_counts(sort=False)
    if not separator:
        return counts
    tags = pd.DataFrame({"tag": [tags_of(text, separator) for text in counts.index], "rows": counts.to_numpy()})
    return tags.explode("tag").groupby("tag")["rows"].sum()


def no_inputs(left_out: dict[str, list[str]]) -> UserError:
    """The error for a table with no input. `left_out` has the column names for each reason."""
    causes = "".join(f" Left out as {reason}: {quoted(names)}." for reason, names in left_out.items() if names)
    return UserError(f"no column is left to learn from.{causes} Add columns that vary, or change `ignore` or `keep`.")


def check_feature_limit(spec: TableInput, rows: int) -> None:
    (features,) = spec.shape
    limit = min(MAX_FEATURES, MAX_NUMBERS // rows)
    if features > limit:
        widest = sorted(spec.columns, key=lambda column: -column.width - spec.scores.get(column.name, 0))[:5]
        raise UserError(
            f"the columns encode to {features:,} numbers for each row, and the limit for {rows:,} rows is "
            f"{limit:,}. Name some in `ignore`. The widest are: {', '.join(column.name for column in widest)}."
        )


def _fit_column(column: StoredColumn, values: pd.Series, targets: Targets) -> InputColumn:
    if column.is_text:
        return _fit_text(column, values)
    if column.kind == "category":
        return _fit_categories(column, values, targets)
    return _fit_numbers(column, column.kind, values)


def _fit_text(column: StoredColumn, values: pd.Series) -> CategoryColumn:
    """A head reads the words. Here a text gets a flag for being empty, and a short one flags for common values."""
    counts = values.value_counts(sort=False).sort_values(ascending=False, kind="stable")
    names = {*counts.index[counts >= SHARED_BY][:MAX_CATEGORIES]} if column.format.text == "short" else set()
    if counts.get(""):
        names.add("")
    usual = Usual(empty=_share(counts.get("", 0), len(values)), outside=1)
    return CategoryColumn(name=column.name, categories=sorted(names), format=column.format, usual=usual)


def _fit_categories(column: StoredColumn, values: pd.Series, targets: Targets) -> CategoryColumn:
    counts = category_counts(values, column.format.separator)
    # A category that only one row has teaches nothing, and may be a name or a note.
    fewest = np.where((counts.index == "") | column.keep | (len(values) < RARE_FROM), 1, 2)
    learnt = (counts >= fewest) & ~counts.index.astype("str").str.startswith(HIDDEN)
    commonest = counts[learnt].sort_values(ascending=False, kind="stable")
    has_effects = targets.form == "numbers" and not column.format.separator and len(commonest) >= FEWEST_EFFECTS
    effects = _fit_effects(values, targets.y, commonest.index[:MOST_EFFECTS]) if has_effects else {}
    names = sorted(commonest.index[:MAX_CATEGORIES])
    known = commonest.head(len(effects) or MAX_CATEGORIES)
    # A new row is about as likely to hold an unseen category as a training row was to be alone in its category.
    unknown = min(len(values), counts.sum() - known[known > 1].sum())
    usual = Usual(
        empty=_share(counts.get(column.format.empty_as, 0), len(values)),
        outside=_share(unknown, len(values)),
        closed=bool(len(values) >= CLOSED_ROWS and unknown <= CLOSED_SHARE * len(values)),
    )
    spellings = {name: column.spellings[name] for name in sorted(known.index) if name in column.spellings}
    return CategoryColumn(
        name=column.name, categories=names, spellings=spellings, effects=effects, format=column.format, usual=usual
    )


def _fit_numbers(column: StoredColumn, kind: NumericKind, values: pd.Series) -> NumericColumn:
    known = values.dropna().to_numpy()
    # A median that is one of the values keeps a column of 0 and 1 as it is.
    median = float(np.quantile(known, 0.5, method="lower"))
    limits = _limits(known, median)
    near = np.clip(known, *limits) if limits else known
    reach = float(np.abs(near - median).max())
    cycles = [cycle for cycle, days in CYCLE_DAYS.items() if kind == "date" and _spans_cycle(near, days)]
    low, high = np.quantile(known, 0.01, method="lower"), np.quantile(known, 0.99, method="higher")
    levels = np.unique(known)
    usual = Usual(
        empty=_share(len(values) - len(known), len(values)),
        outside=_share(((known < low) | (known > high)).sum(), len(known)),
        range=(low, high) if kind == "number" else None,  # new dates are later as a matter of course
        extent=(levels[0], levels[len(levels) // 2] / 2 + levels[(len(levels) - 1) // 2] / 2, levels[-1]),
    )
    return NumericColumn(
        kind=kind,
        name=column.name,
        fill=median,
        offset=median if kind == "date" or abs(median) > 100 * reach else 0,
        scale=1 if reach == 0 or 1e-4 < reach < 1e9 else reach,
        limits=limits,
        cycles=tuple(cycles),
        marks_empty=len(known) < len(values),
        format=column.format,
        usual=usual,
    )


def _limits(values: np.ndarray, median: float) -> tuple[float, float] | None:
    """Bounds that bring far-off values, such as a code of -9999 for no data, close to the others.

    A value is far off if it is ten times as far from the median as all nearer ones. A heavy tail has no such gap.
    Far-off values stay the smallest or largest, so little is lost if they are few, or take only one or two values.
    """
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) < MIN_LEVELS or np.abs(levels).max() > 1e300:
        return None
    order = np.argsort(np.abs(levels - median), kind="stable")
    distance, beyond = np.abs(levels - median)[order], len(values) - np.cumsum(counts[order])
    near = len(levels)
    for last in np.flatnonzero(distance[1:] > FAR_OFF * distance[:-1]).tolist():
        few = beyond[last] <= max(3, len(values) / 100) or len(levels) - (last + 1) <= 2
        if few and last + 1 >= MIN_LEVELS and beyond[last] < len(values) / 2:
            near = last + 1
            break
    low, high = levels[order[:near]].min(), levels[order[:near]].max()
    margin, far = (high - low) / 2, FAR_OFF * distance[near - 1]
    # A side with no far-off value in training is bounded too, widely, since a later row may have one.
    lower = low - margin if levels[0] < low else median - far
    upper = high + margin if levels[-1] > high else median + far
    return float(lower), float(upper)


def _share(count: int, rows: int) -> float:
    """The share of the rows, rounded up a little, since what a few rows never showed may still be common."""
    return float((count + 3) / (rows + 3))


def _spans_cycle(days: np.ndarray, period: float) -> bool:
    """Whether the dates span half of the period or more, and fall at more than one place in it."""
    return bool(np.ptp(days) >= period / 2 and np.ptp(days % period) > 1e-3)


def _fit_effects(values: pd.Series, y: np.ndarray, categories: pd.Index) -> dict[str, float]:
    effects = _shrunk_means(values, y)
    return {str(name): float(f"{effects[name]:.6g}") for name in sorted(categories)}


def held_out_effects(values: pd.Series, y: np.ndarray, known: list[str]) -> np.ndarray:
    """Each training row's effect, measured on other rows. With its target counted, the model would trust it unduly."""
    folds = np.random.default_rng(0).permutation(len(y)) % EFFECT_FOLDS
    found = np.zeros(len(y))
    for fold in range(EFFECT_FOLDS):
        held_out = folds == fold
        effects = _shrunk_means(values[~held_out], y[~held_out]).reindex(known)
        found[held_out] = effects.reindex(values[held_out].tolist()).fillna(0)
    return found


def _shrunk_means(values: pd.Series, y: np.ndarray) -> pd.Series:
    """The mean of each category's standardised targets, shrunk towards 0 as far as chance could explain it."""
    scaled = np.log(y + y.mean() / 10) if y.min() >= 0 and y.any() else y  # so that a few large ones decide less
    scaled = pd.Series((scaled - scaled.mean()) / (scaled.std() or 1))
    groups = scaled.groupby(values.array, observed=True)
    counts, means = groups.size(), groups.mean()
    within = float(np.square(scaled - groups.transform("mean")).sum()) / max(len(y) - len(counts), 1)
    effects = means * counts / (counts + np.clip(within / max(1 - within, 1e-3), 1, 100))
    return effects.set_axis(effects.index.astype("str"))
