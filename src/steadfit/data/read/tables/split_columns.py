"""Reads the columns that say what a row is to teach and where it belongs: `target`, `split.column` and `split.by`."""

from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from steadfit.data.examples import Source, TargetColumn
from steadfit.data.guess.columns import guess_column
from steadfit.data.guess.quantities import numeric_kind
from steadfit.data.read.kinds import split_named
from steadfit.data.read.tables.audit import audit_rows
from steadfit.data.read.tables.folder import Given
from steadfit.data.read.tables.named import NamedColumns
from steadfit.data.read.tables.table import Table
from steadfit.data.read.tables.values import distinct, read_numeric
from steadfit.data.read.targets.reader import read_target
from steadfit.errors import UserError
from steadfit.schema.dataset import ColumnType
from steadfit.schema.processed import SplitName

UNDATED = 0.05  # of the rows may lack a place in the order. They count as the earliest.


def labelled_rows(
    table: Table, named: NamedColumns, given: Given, source: Source
) -> tuple[Table, TargetColumn, Given, np.ndarray | None]:
    """The rows that have a target; that target; and their splits and order, where they have them."""
    target = read_target(table, named.targets, named.targets[0] in named.types, source.settings.target_form)
    explained = sum(finding.rows_left_out for finding in target.findings)
    target = target._replace(findings=audit_rows(table, named.targets, target.labelled, explained) + target.findings)
    table = replace(table, cells=table.cells[target.labelled])
    given = read_splits(table, named.split) if named.split else given and list(compress(given, target.labelled))
    orders = [_read_order(table, name, named.types.get(name)) for name in named.by]
    places = np.unique(np.column_stack(orders), axis=0, return_inverse=True)[1].ravel() if orders else None
    return table, target, given, places


def read_splits(table: Table, name: str) -> list[SplitName | None]:
    texts = distinct(table, name)
    splits = np.array([split_named(text) for text in texts.text], object)
    if (unknown := ~splits.astype(bool)).any():
        cell = table.cell(name, texts.first_row(unknown))
        raise UserError(f"{cell} names no split. Write train, val or test in every row.", "split.column")
    if "train" not in splits:
        raise UserError(f'no row has train in column "{name}". Mark the rows to train on.', "split.column")
    return splits[texts.codes].tolist()


def _read_order(table: Table, name: str, declared: ColumnType | None) -> np.ndarray:
    """A number for each row. The latest rows have the highest."""
    guess = guess_column(table, name, declared)
    texts = distinct(table, name)
    if texts.counts[texts.empty].sum() > UNDATED * len(table.cells):
        cell = table.cell(name, texts.first_row(texts.empty))
        raise UserError(f"{cell} is empty, so the row has no place in the order. Fill or delete such rows.", "split.by")
    if (months := pd.to_datetime(texts.text, format="%m.%Y", errors="coerce")).notna()[~texts.empty].all():
        return months.rank(na_option="top").to_numpy()[texts.codes]  # as a number, 01.2024 would come before 12.2023
    year_last = texts.text.str.fullmatch(r"[0-3]?\d[0-3]\d(?:19|20)\d\d").all()
    if year_last and pd.to_datetime(texts.text, format="%Y%m%d", errors="coerce").isna().any():
        cell = table.cell(name, 0)
        raise UserError(f"{cell} looks like a date with the year last. Write dates as 2024-01-31.", "split.by")
    # Numbers such as 0042 are categories to a model, but still have an order.
    kind, column_format = (guess.kind, guess.format) if guess.kind else numeric_kind(texts)
    values = np.full(len(texts.text), np.nan)
    if kind in ("number", "date"):
        values, _ = read_numeric(table, texts, kind, column_format)
    if texts.counts[unread := np.isnan(values)].sum() > UNDATED * len(table.cells):
        cell = table.cell(name, texts.first_row(unread & ~texts.empty))
        raise UserError(
            f"{cell} cannot be put in order. The column needs numbers, or dates such as 2024-01-31, in every row. "
            "To keep its values apart without an order, name it in `group` instead.",
            "split.by",
        )
    return np.nan_to_num(values, nan=np.nanmin(values) - 1)[texts.codes]
