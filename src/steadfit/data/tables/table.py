"""A table as text cells, whatever it came from, so that one set of rules reads them all."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

import numpy as np
import pandas as pd

from steadfit.errors import UserError

MAX_ROWS = 2_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 50_000_000

SPREADSHEET_ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"]
PADDING = " \t\r\n\0\xa0\u2009\u200b\u202f\u3000\ufeff"


@dataclass(frozen=True)
class Table:
    place: str  # for messages
    cells: pd.DataFrame  # text, with "" for an empty cell, indexed by the row number that a spreadsheet shows
    origin: Literal["text", "semicolons", "excel", "frame"]  # bears on what 1.234 means
    sheet: str | None = None  # the one that was read, where there was a choice
    skipped: list[int] = field(default_factory=list)  # rows below the header that hold totals or the header again

    def find(self, names: Iterable[str]) -> list[str | None]:
        """This table's spelling of each column name."""
        own = {fold(name): name for name in self.cells}
        return [own.get(fold(name)) for name in names]

    def cell(self, column: str, position: int) -> str:
        """The start of a message about one cell."""
        text = self.cells[column].iloc[position]
        return f'{self.place}, row {self.cells.index[position]}: "{text[:60]}" in column "{column}"'


def table_from_frame(frame: pd.DataFrame, place: str) -> Table:
    """Rows are numbered from 1, and all of them are kept."""
    check_size(place, *frame.shape)
    names = column_names([str(name) for name in frame.columns], place)
    cells = pd.DataFrame({name: _column_text(frame.iloc[:, index]).array for index, name in enumerate(names)})
    return Table(place, cells.set_axis(pd.RangeIndex(1, len(cells) + 1)), "frame")


def check_size(place: str, rows: int, columns: int) -> None:
    for count, limit, unit in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise UserError(f"{place} has more than {limit:,} {unit}, which is the limit. Save a part of the table.")


def column_names(header: Sequence[str], place: str) -> list[str]:
    names = [respell(name) or f"column {number}" for number, name in enumerate(header, 1)]
    seen: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        if (first := seen.setdefault(fold(name), number)) != number:
            raise UserError(f'{place}: columns {first} and {number} are both called "{name}". Rename one of them.')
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


def respell(text: str) -> str:
    """A name or category without the differences that a reader cannot see, and with 1.0 as 1."""
    text = " ".join(unicodedata.normalize("NFC", text.strip(PADDING)).split())
    whole = re.fullmatch(r"(-?\d+)[.,]0{1,2}", text)
    return whole[1] if whole else text


def fold(text: str) -> str:
    """Equal for all spellings of one name or category."""
    return unicodedata.normalize("NFKC", respell(text)).casefold()


def _column_text(values: pd.Series) -> pd.Series:
    if values.dtype == object or values.dtype.kind == "m":
        return tidy(pd.Series([cell_text(value) for value in values], dtype="str"))
    text = tidy(values.astype("str"))
    return text.str.removesuffix(".0") if values.dtype.kind == "f" else text
