"""A table as text cells, whatever it came from, so that one set of rules reads them all."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Literal

import numpy as np
import pandas as pd

from steadfit.errors import UserError
from steadfit.inputs.table.text import PADDING, SPREADSHEET_ERRORS, canonical, respell

MAX_ROWS = 2_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 50_000_000

# These mean "no value" among numbers, dates and identifiers only. As a category, NA may be North America.
NA_WORDS = ["", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "missing", "\\n", "--", *"?.-–—"]
UNSAVED_FORMULA = "=…"  # the text of a cell whose formula has no saved result

Row = int | tuple[str, int]  # its number, with the file's name in a table that was joined from several


class TableTooLarge(UserError):
    """A table is held in memory as text, so its size is limited."""


class FileRow(str):
    """In place of a row's number, the file that it was."""


def row_name(row: Row | FileRow) -> str:
    if isinstance(row, FileRow):
        return str(row)
    return f"{row[0]}, row {row[1]}" if isinstance(row, tuple) else f"row {row}"


@dataclass(frozen=True)
class Table:
    name: str  # for messages: the file, and the sheet if there are several
    cells: pd.DataFrame  # text, with "" for an empty cell, indexed by the row number that a spreadsheet shows
    origin: Literal["text", "semicolons", "excel", "frame"]  # helps to tell whether 1.234 is a decimal
    sheet: str | None = None  # the one that was read, where there was a choice
    skipped: Sequence[Row] = ()  # rows below the header that hold totals, notes or the header again
    further: dict[int, list[str]] = field(default_factory=dict)  # the cells of those that hold questions or units
    headerless: bool = False  # the columns are named by their place
    unnamed: list[str] = field(default_factory=list)  # the first columns, as far as the header leaves them blank
    list_lengths: dict[str, int] = field(default_factory=dict)  # for each column that is one place of a list
    typed: pd.DataFrame | None = None  # the values behind `cells`, where they came with types
    nan_is_empty: bool = True  # false where pandas may have made NaN of a text such as NA

    def find(self, names: Iterable[str]) -> list[str | None]:
        """This table's spelling of each column name."""
        own = {canonical(name): name for name in self.cells}
        return [own.get(canonical(name)) for name in names]

    def places(self, name: str) -> list[str]:
        """The columns over which a column of lists was spread."""
        return [own for own in self.list_lengths if canonical(own.rpartition("[")[0]) == canonical(name)]

    def with_whole_lists(self, names: Iterable[str]) -> "Table":
        """Lists of tags or labels that happen to have one length, as in a single row, become one column again."""
        cells = self.cells
        for places in filter(None, map(self.places, names)):
            lists = [str([*filter(None, row)]) for row in cells[places].to_numpy().tolist()]
            cells = cells.drop(columns=places).assign(**{places[0].rpartition("[")[0]: pd.array(lists, "str")})
        lengths = {name: length for name, length in self.list_lengths.items() if name in cells}
        return replace(self, cells=cells, list_lengths=lengths)

    def cell(self, column: str, position: int) -> str:
        """The start of a message about one cell."""
        text = self.cells[column].iloc[position]
        return f'{self.name}, {row_name(self.cells.index[position])}: "{text[:60]}" in column "{column}"'

    def refuse_unsaved_formulas(self, column: str) -> None:
        if self.origin == "excel" and (unsaved := self.cells.index[self.cells[column] == UNSAVED_FORMULA]).size:
            raise UserError(
                f'{self.name}: the formulas in column "{column}" have no saved results, starting at '
                f"{row_name(unsaved[0])}. Open the file in Excel or LibreOffice, recalculate it, and save it."
            )


def table_from_frame(frame: pd.DataFrame, name: str, nan_is_empty: bool = False) -> Table:
    """Rows are numbered from 1, and all of them are kept. `nan_is_empty` is for JSON and Parquet."""
    check_size(name, *frame.shape)
    frame, lengths = _spread_lists(frame.set_axis(column_names([str(column) for column in frame], name), axis=1))
    check_size(name, *frame.shape)
    column_names(frame.columns.tolist(), name)  # a list's place may have taken another column's name
    cells = pd.DataFrame({column: _column_text(values).array for column, values in frame.items()})
    cells = cells.set_axis(pd.RangeIndex(1, len(cells) + 1))
    return Table(name, cells, "frame", list_lengths=lengths, typed=frame, nan_is_empty=nan_is_empty)


def _spread_lists(frame: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, int]]:
    """A column `emb` of lists that all have one length becomes the columns `emb[0]`, `emb[1]` and so on."""
    parts = []
    lengths: dict[str, int] = {}
    for name, values in frame.reset_index(drop=True).items():
        lists = values.dropna() if values.dtype == object else values[:0]
        sizes = {len(value) if isinstance(value, list | tuple | np.ndarray) else 0 for value in lists}
        if len(sizes) == 1 and (size := sizes.pop()):
            places = [f"{name}[{index}]" for index in range(size)]
            parts.append(pd.DataFrame(map(list, lists), lists.index, places).reindex(values.index))
            lengths |= dict.fromkeys(places, size)
        else:
            parts.append(values)
    return pd.concat(parts, axis=1) if lengths else frame, lengths


def check_size(table_name: str, rows: int, columns: int, values: int = 0) -> None:
    """`values` is another count of the cells."""
    for count, limit, unit in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (max(rows * columns, values), MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise TableTooLarge(
                f"{table_name} has more than {limit:,} {unit}, which is the limit. Save a part of the table."
            )


def column_names(header: Sequence[str], table_name: str) -> list[str]:
    names = [respell(name) or f"column {number}" for number, name in enumerate(header, 1)]
    seen: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        if (first := seen.setdefault(canonical(name), number)) != number:
            raise UserError(f'{table_name}: columns {first} and {number} are both called "{name}". Rename one of them.')
    return names


def cell_text(value: Any) -> str:
    """A typed value, written so that it reads back as the same value."""
    if isinstance(value, timedelta):
        value = value / timedelta(days=1)  # as a spreadsheet holds it
    if isinstance(value, float | np.floating):
        text = "" if value != value else str(value).removesuffix(".0")
        return text + "0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text) else text  # 1.234 could pass for 1234
    return "" if value is None or value is pd.NA or value is pd.NaT else str(value)


def tidy(text: pd.Series) -> pd.Series:
    text = text.fillna("").str.strip(PADDING)
    return text.mask(text.isin(SPREADSHEET_ERRORS), "")


def _column_text(values: pd.Series) -> pd.Series:
    if values.dtype == object or values.dtype.kind == "m":
        return tidy(pd.Series([cell_text(value) for value in values], dtype="str"))
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.start_time
    elif isinstance(values.dtype, pd.DatetimeTZDtype):  # the local time of 9999-12-31 may lie past the last year
        values = values.dt.tz_convert("UTC")
    text = tidy(values.astype("str"))
    return text.str.removesuffix(".0") if values.dtype.kind == "f" else text
