"""Reads the columns that a setting gives a job: `target`, `weight`, `split.column`, `split.by` and `subgroups`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import compress, pairwise

import numpy as np
import pandas as pd

from steadfit.data.examples import Source, TargetColumn
from steadfit.data.guess.columns import Guess, guess_column, names_subject
from steadfit.data.guess.people import stands_for
from steadfit.data.guess.quantities import numeric_kind
from steadfit.data.read.formats import split_named
from steadfit.data.read.tables.audit import audit_rows
from steadfit.data.read.tables.categories import FEW, choose_match, read_categories, stray_contacts
from steadfit.data.read.tables.folder import Given
from steadfit.data.read.tables.named import NamedColumns
from steadfit.data.read.tables.notation import DAY_MILLISECONDS
from steadfit.data.read.tables.table import Table
from steadfit.data.read.tables.values import distinct, read_numeric
from steadfit.data.read.targets.numbers import LARGEST
from steadfit.data.read.targets.reader import read_target
from steadfit.errors import UserError, at
from steadfit.schema.dataset import ColumnType
from steadfit.schema.processed import SplitName, finding_for

UNDATED = 0.05  # this share of the rows may lack a place in the order. They count as the earliest.

OTHER, EMPTY = "(other)", "(empty)"
FEWEST_ROWS, MOST_VALUES = 10, 30  # a subgroup's least size, and their most. Other values are pooled.
MOST_NUMBERS, RANGES = 10, 5  # with more different numbers, a column is cut into ranges
ROUNDING = 0.02  # this share of the rows may change their range, for the sake of a round limit


def labelled_rows(
    table: Table, named: NamedColumns, given: Given, source: Source
) -> tuple[Table, TargetColumn, Given, np.ndarray | None]:
    """Returns the rows that have a target, that target, and their splits and places in the order, if any are set."""
    read = partial(
        read_target, names=named.targets, as_written=named.targets[0] in named.types, form=source.settings.target_form
    )
    target = _weighted(table, named.weight, read) if named.weight else read(table)
    explained = sum(finding.rows_left_out for finding in target.findings)
    target = target._replace(findings=audit_rows(table, named.targets, target.labelled, explained) + target.findings)
    table = replace(table, cells=table.cells[target.labelled])
    if named.split:
        given = read_splits(table, named.split)
    elif given:
        given = list(compress(given, target.labelled))
    orders = [_read_order(table, name, named.types.get(name)) for name in named.by]
    places = np.unique(np.column_stack(orders), axis=0, return_inverse=True)[1].ravel() if orders else None
    return table, target, given, places


def _weighted(table: Table, name: str, read: Callable[[Table], TargetColumn]) -> TargetColumn:
    """Returns the target with its weights. A row of weight 0 counts for nothing, as if it had no target."""
    target = read(table)
    weights = np.zeros(len(table.cells))
    with at("weight"):
        weights[target.labelled] = read_weights(replace(table, cells=table.cells[target.labelled]), name)
    if idle := table.row_names(target.labelled & (weights == 0)):
        counted = ~target.labelled | (weights > 0)
        target, labelled = read(replace(table, cells=table.cells[counted])), counted.copy()
        labelled[counted] = target.labelled & (weights[counted] > 0)
        message = f'Rows left out because their "{name}" is 0: {len(idle):,}.'
        target = target._replace(
            labelled=labelled,
            findings=target.findings + finding_for("zero_weights", "note", message, idle, rows_left_out=len(idle)),
        )
    return target._replace(learnt=replace(target.learnt, weights=weights[target.labelled]))


def read_weights(table: Table, name: str) -> np.ndarray:
    table.refuse_unsaved_formulas(name)
    texts = distinct(table, name)
    values, _ = read_numeric(texts, "number", guess_column(table, name, "number").format)
    for is_bad, problem in (
        (texts.empty, "is empty"),
        (~(np.abs(values) < LARGEST), "is not a number"),
        (values < 0, "is negative"),
    ):
        if is_bad.any():
            raise UserError(f"{texts.cell(is_bad)} {problem}. Give each row that has a target a weight of 0 or more.")
    if not values.any():
        raise UserError(f'"{name}" is 0 in every row of {table.name}, so nothing would count. Name another column.')
    return values[texts.codes]


def read_splits(table: Table, name: str) -> list[SplitName | None]:
    texts = distinct(table, name)
    splits = np.array([split_named(text) for text in texts.text], object)
    if not splits.astype(bool).all():
        cell = texts.cell(~splits.astype(bool))
        raise UserError(f"{cell} names no split. Write train, val or test in every row.", "split.column")
    if "train" not in splits:
        raise UserError(f'no row has train in column "{name}". Mark the rows to train on.', "split.column")
    return splits[texts.codes].tolist()


def _read_order(table: Table, name: str, declared: ColumnType | None) -> np.ndarray:
    """A number for each row. The latest rows have the highest."""
    guess = guess_column(table, name, declared)
    texts = distinct(table, name)
    if texts.counts[texts.empty].sum() > UNDATED * len(table.cells):
        cell = texts.cell(texts.empty)
        raise UserError(f"{cell} is empty, so the row has no place in the order. Fill or delete such rows.", "split.by")
    months = pd.to_datetime(texts.text, format="%m.%Y", errors="coerce")
    if months.notna()[~texts.empty].all():
        return months.rank(na_option="top").to_numpy()[texts.codes]  # as a number, 01.2024 would come before 12.2023
    year_last = texts.text.str.fullmatch(r"[0-3]?\d[0-3]\d(?:19|20)\d\d").all()
    if year_last and pd.to_datetime(texts.text, format="%Y%m%d", errors="coerce").isna().any():
        cell = table.cell(name, 0)
        raise UserError(f"{cell} looks like a date with the year last. Write dates as 2024-01-31.", "split.by")
    # Numbers such as 0042 are categories to a model, but still have an order.
    kind, column_format = (guess.kind, guess.format) if guess.kind else numeric_kind(texts)
    values = np.full(len(texts.text), np.nan)
    if kind in ("number", "date"):
        values, _ = read_numeric(texts, kind, column_format)
    unread = np.isnan(values)
    if texts.counts[unread].sum() > UNDATED * len(table.cells):
        cell = texts.cell(unread & ~texts.empty)
        raise UserError(
            f"{cell} cannot be put in order. The column needs numbers, or dates such as 2024-01-31, in every row. "
            "To keep its values apart without an order, name it in `group` instead.",
            "split.by",
        )
    return np.nan_to_num(values, nan=np.nanmin(values) - 1)[texts.codes]


def read_subgroups(
    table: Table, names: list[str], types: Mapping[str, ColumnType], group: str | None, people: Collection[str] = ()
) -> dict[str, pd.Categorical]:
    """Returns each row's subgroup in each of these columns. They are stored and shown, so they single out nobody.

    `people` are the columns that are known to name people.
    """
    if not names:
        return {}
    is_personal = group and (group in people or names_subject(group) or _is_person(guess_column(table, group, None)))
    owners = table.cells[str(group)] if is_personal else None
    found = {}
    for name in names:
        table.refuse_unsaved_formulas(name)
        guess = guess_column(table, name, types.get(name))
        is_alias = owners is not None and not (guess.kind or name in types) and stands_for(table.cells[name], owners)
        if name in people or is_alias or _is_person(guess):
            raise UserError(f'"{name}" names people, and no report shows those. Choose a column that many share.')
        found[name] = _pooled(_ranges(table, guess) if guess.kind else _categories(table.cells[name]), owners)
        if {*found[name].categories} <= {OTHER, EMPTY}:
            who = f"{FEWEST_ROWS} examples" if owners is None else f"{FEWEST_ROWS} examples of {FEW} people"
            raise UserError(f'"{name}" has no value that {who} share. Choose a column with fewer different values.')
    return found


def _is_person(guess: Guess) -> bool:
    return guess.role == "person" or (guess.role == "identifier" and names_subject(guess.name))


def _categories(cells: pd.Series) -> pd.Categorical:
    """Reads a column as categories, with the commonest first."""
    values = pd.Series(read_categories(cells.mask(cells == "", EMPTY), choose_match(cells)))
    order = values.value_counts(sort=False).sort_values(ascending=False, kind="stable").index.tolist()
    return pd.Categorical(values, order)


def _pooled(values: pd.Categorical, owners: pd.Series | None) -> pd.Categorical:
    """Pools the values that too few rows or people share, and contact details, as `OTHER`."""
    rows = pd.Series(values).value_counts(sort=False)
    is_named = (rows >= FEWEST_ROWS) & ~stray_contacts(pd.Series(rows.index, dtype="str"))
    if owners is not None:
        is_named &= owners.groupby(values, observed=False).nunique() >= FEW
    named = [*rows[is_named].nlargest(MOST_VALUES).index, EMPTY]
    order = [name for name in values.categories if name in named and name not in (OTHER, EMPTY)]
    pooled = np.where(values.isin(named), np.asarray(values), OTHER)
    return pd.Categorical(pooled, [*order, OTHER, EMPTY]).remove_unused_categories()


def _ranges(table: Table, guess: Guess) -> pd.Categorical:
    """Cuts numbers or dates into ascending ranges. If there are few different ones, each is a subgroup, as written."""
    assert guess.kind
    texts = distinct(table, guess.name)
    numbers = read_numeric(texts, guess.kind, guess.format)[0]
    is_known = np.isfinite(numbers)
    levels, first = np.unique(numbers[is_known], return_index=True)
    if len(levels) <= MOST_NUMBERS:
        names, codes = texts.text[is_known].iloc[first].tolist(), np.searchsorted(levels, numbers)
    else:
        numbers, show = _scale(numbers, guess)
        limits = _limits(np.sort(numbers[texts.codes][is_known[texts.codes]]), rounded=guess.kind == "number")
        shown = [*map(show, limits)]
        between = [f"over {low}, up to {high}" for low, high in pairwise(shown)]
        names, codes = [f"up to {shown[0]}", *between, f"over {shown[-1]}"], np.searchsorted(limits, numbers)
    return pd.Categorical.from_codes(np.where(is_known, codes, len(names))[texts.codes], pd.Index([*names, EMPTY]))


def _scale(numbers: np.ndarray, guess: Guess) -> tuple[np.ndarray, Callable[[float], str]]:
    """The numbers in the unit that they are shown in, and how one is shown."""
    if guess.kind == "number":
        unit = "hours" if guess.format.duration else guess.format.unit
        factor = 24 if guess.format.duration else 100 if unit == "%" else 1
        numbers = numbers if factor == 1 else (numbers * factor).round(12)  # or 7% would be 7.000000000000001
        return numbers, lambda number: f"{number + 0.0:.15g} {unit}".strip()
    if np.nanmax(numbers) - np.nanmin(numbers) > RANGES:
        return np.floor(numbers), lambda day: str(np.datetime64(int(day), "D"))
    milliseconds = (numbers * DAY_MILLISECONDS).round()
    return (
        milliseconds,
        lambda time: str(np.datetime64(int(time), "ms")).removeprefix("1970-01-01T").removesuffix(".000"),
    )


def _limits(ordered: np.ndarray, rounded: bool) -> list[float]:
    """Upper limits that part these numbers as evenly as their ties allow."""

    def share(limit: np.ndarray | float) -> np.ndarray:
        return np.searchsorted(ordered, limit, "right") / len(ordered)

    levels, limits = np.unique(ordered)[:-1], set()
    for part in range(1, RANGES):
        exact = float(levels[np.abs(share(levels) - part / RANGES).argmin()])
        rounder = (float(f"{exact:.{digits}g}") for digits in range(1, 16) if rounded)
        near = (number for number in rounder if abs(share(number) - share(exact)) < ROUNDING and 0 < share(number) < 1)
        limits.add(next(near, exact))
    return sorted(limits)
