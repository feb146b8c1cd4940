"""A table as text cells, whatever it came from, so that one set of rules reads them all."""

import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.errors import UserError
from steadfit.inputs.table.names import PADDING, SPREADSHEET_ERRORS, canonical, respell

MAX_ROWS = 2_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 50_000_000
MAX_BYTES = 2_000_000_000  # of text, once unpacked

# These mean "no value" among numbers, dates and identifiers only. As a category, NA may be North America.
NA_WORDS = ["", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "missing", "\\n", "--", *"?.-–—"]
TEXT, LISTS = pd.StringDtype("pyarrow", np.nan), (list, tuple, np.ndarray)
UNSAVED_FORMULA = "=…"  # the text of a cell whose formula has no saved result

Row = int | tuple[str, int]  # its number, with the file's name in a table that was joined from several

UNNAMED_INDEX = "index_id"  # a name that makes the column an identifier


class TableTooLarge(UserError):
    """A table is held in memory as text, so its size is limited."""


class FileRow(str):
    """Names a row that was a whole file, in place of a row number."""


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
    extra_header_rows: dict[int, list[str]] = field(default_factory=dict)  # skipped rows of questions or units
    headerless: bool = False  # the columns are named by their place
    unnamed: list[str] = field(default_factory=list)  # the first columns, as far as the header leaves them blank
    list_lengths: dict[str, int] = field(default_factory=dict)  # for each column that is one place of a list
    typed: pd.DataFrame | None = None  # the values behind `cells`, where they came with types
    nan_is_empty: bool = True  # false where pandas may have made NaN of a text such as NA
    is_json: bool = False  # where a whole number may be a date or a duration, in milliseconds
    numbers: dict[str, np.ndarray] = field(default_factory=dict)  # typed columns whose cells were left empty

    @cached_property
    def format_cache(self) -> dict[Any, Any]:
        """Holds what the whole table says about decimal marks and dates, so that each column need not work it out."""
        return {}

    @property
    def is_delimited(self) -> bool:
        return self.origin in ("text", "semicolons")

    def with_column(self, name: str, column: pd.Series) -> "Table":
        cells = self.cells.copy(deep=False)
        cells[name] = column
        return replace(self, cells=cells)

    def row_names(self, chosen: Any = slice(None)) -> list[str]:
        """What messages call the rows that a mask or positions choose."""
        return [*map(row_name, self.cells.index[chosen])]

    def find(self, names: Iterable[str]) -> list[str | None]:
        """Returns this table's spelling of each column name, or None if it lacks the column."""
        spelt = {canonical(name): name for name in self.cells.columns.tolist()}
        return [spelt.get(canonical(name)) for name in names]

    def places(self, name: str) -> list[str]:
        """The columns over which a column of lists was spread."""
        return [column for column in self.list_lengths if canonical(column.rpartition("[")[0]) == canonical(name)]

    def with_whole_lists(self, names: Iterable[str]) -> "Table":
        """Lists of tags or labels that happen to have one length, as in a single row, become one column again."""
        if not self.list_lengths:
            return self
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
        if self.origin != "excel":
            return
        if unsaved := self.row_names(self.cells[column] == UNSAVED_FORMULA):
            raise UserError(
                f'{self.name}: the formulas in column "{column}" have no saved results, starting at '
                f"{unsaved[0]}. Open the file in Excel or LibreOffice, recalculate it, and save it."
            )


def table_from_frame(
    frame: pd.DataFrame, name: str, nan_is_empty: bool = False, as_numbers: Container[str] = ()
) -> Table:
    """Turns typed values into text cells, and numbers the rows from 1. `nan_is_empty` is for JSON and Parquet.

    A column whose canonical name is in `as_numbers` is not written as text, if it holds ordinary numbers.
    """
    check_size(name, *frame.shape)
    names = column_names([whole_characters(str(column)) for column in frame.columns.tolist()], name)
    frame = frame if names == frame.columns.tolist() else frame.set_axis(names, axis=1)
    columns: dict[str, pd.Series] = {}
    lengths: dict[str, int] = {}
    for column, values in frame.items():
        places = _spread_lists(str(column), values, name)
        columns |= places or {str(column): values}
        lengths |= dict.fromkeys(places, len(places))
        check_size(name, len(frame), len(columns))
    if lengths:  # a list's place may have taken another column's name
        column_names([*lengths, *(column for column in names if f"{column}[0]" not in lengths)], name)
        frame = pd.DataFrame({column: values.array for column, values in columns.items()})
    wanted = (column for column in columns if canonical(column) in as_numbers)
    numbers = {column: columns[column].to_numpy(float) for column in wanted if _are_ordinary(columns[column])}
    texts = _as_text({column: values for column, values in columns.items() if column not in numbers}, len(frame), name)
    empty = pd.array(pa.repeat(pa.scalar("", pa.large_string()), len(frame)), TEXT)
    cells = pd.DataFrame(
        {column: texts.get(column, empty) for column in columns}, pd.RangeIndex(1, len(frame) + 1), copy=False
    )
    return Table(name, cells, "frame", list_lengths=lengths, typed=frame, nan_is_empty=nan_is_empty, numbers=numbers)


def _are_ordinary(values: pd.Series) -> bool:
    """Whether these are numbers that their text would give back."""
    return values.dtype in (np.float64, np.int64) and not np.isinf(values.to_numpy()).any()


def _spread_lists(name: str, values: pd.Series, table_name: str) -> dict[str, pd.Series]:
    """A column `emb` of lists that all have one length becomes the columns `emb[0]`, `emb[1]` and so on."""
    if values.dtype != object or not any(isinstance(value, LISTS) for value in values.to_numpy()):
        return {}
    lists = values.reset_index(drop=True).dropna()
    sizes = {len(value) if isinstance(value, LISTS) else 0 for value in lists}
    size = max(sizes)
    if len(sizes) > 1 or not size:
        return {}
    check_size(table_name, len(values), size)
    places = [f"{name}[{index}]" for index in range(size)]
    return dict(pd.DataFrame(map(list, lists), lists.index, places).reindex(range(len(values))).items())


def _as_text(columns: dict[str, pd.Series], rows: int, table_name: str) -> dict[str, Any]:
    """Writes the columns as text. All are tidied in one call, since a call costs more than a short column does."""
    check_shared_text(table_name, columns.values())
    joined = pa.chunked_array([*map(_column_text, columns.values())], pa.large_string()).combine_chunks()
    joined = tidied(joined)
    return {name: pd.array(joined.slice(place * rows, rows), TEXT) for place, name in enumerate(columns)}


def check_shared_text(table_name: str, columns: Iterable[pd.Series]) -> None:
    """Categories and objects hold a text once, however many cells have it. As text, each cell gets a copy."""
    check_text_size(table_name, sum(map(_shared_text_size, columns)))


def _shared_text_size(values: pd.Series) -> int:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return sum(len(str(text)) * count for text, count in values.value_counts(sort=False).items())
    return sum(len(value) for value in values.to_numpy() if isinstance(value, str)) if values.dtype == object else 0


def check_size(table_name: str, rows: int, columns: int, values: int = 0) -> None:
    """Refuses a table beyond the limits. `values` counts the cells, where rows and columns are not known."""
    for count, limit, unit in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (max(rows * columns, values), MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise TableTooLarge(
                f"{table_name} has more than {limit:,} {unit}, which is the limit. Save a part of the table."
            )


def check_text_size(table_name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise too_many_bytes(table_name, MAX_BYTES)


def too_many_bytes(name: object, limit: int, way_out: str = "Save a part of the table.") -> TableTooLarge:
    return TableTooLarge(f"{name} holds more than {limit / 1e6:,.0f} MB of text, which is the limit. {way_out}")


def json_cells_in(text: str) -> int:
    """Estimates the number of values without parsing. A record or a list takes as much memory as five."""
    return text.count(",") + 5 * (text.count("{") + text.count("["))


def column_names(header: Sequence[str], table_name: str) -> list[str]:
    names = [respell(name) or f"column {number}" for number, name in enumerate(header, 1)]
    seen: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        first = seen.setdefault(canonical(name), number)
        if first != number:
            raise UserError(f'{table_name}: columns {first} and {number} are both called "{name}". Rename one of them.')
    return names


def cell_text(value: Any) -> str:
    """A typed value, written so that it reads back as the same value."""
    if isinstance(value, timedelta):
        value = value / timedelta(days=1)  # as a spreadsheet holds it
    if isinstance(value, float | np.floating):
        text = "" if value != value else str(value).removesuffix(".0")
        return text + "0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text) else text  # 1.234 could pass for 1234
    return "" if value is None or value is pd.NA or value is pd.NaT else whole_characters(str(value))


def whole_characters(text: str) -> str:
    """Half of an emoji, where a text was cut, is no character and cannot be stored. It becomes a question mark."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def tidy(text: pd.Series) -> pd.Series:
    return pd.Series(pd.array(tidied(pa.array(text, pa.large_string())), TEXT), text.index, name=text.name)


def tidied(text: pa.Array) -> pa.Array:
    """Trims each cell, and empties a spreadsheet's errors such as #N/A."""
    text = pc.utf8_trim(text.fill_null(""), PADDING)
    return pc.if_else(pc.is_in(text, pa.array(SPREADSHEET_ERRORS, text.type)), pa.scalar("", text.type), text)


def _column_text(values: pd.Series) -> pa.Array:
    held = values.cat.categories.dtype if values.dtype == "category" else values.dtype
    is_python_text = getattr(held, "storage", "") == "python"  # which, like an object, may hold half a character
    if pd.api.types.is_object_dtype(held) or values.dtype.kind == "m" or is_python_text:
        return pa.array([cell_text(value) for value in values], pa.large_string())
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.start_time
    elif isinstance(values.dtype, pd.DatetimeTZDtype):  # the local time of 9999-12-31 may lie past the last year
        values = values.dt.tz_convert("UTC")
    text = values if values.dtype == TEXT else values.astype(TEXT)
    found = pa.array((text.str.removesuffix(".0") if values.dtype.kind == "f" else text).array)
    return found.combine_chunks() if isinstance(found, pa.ChunkedArray) else found


def column_label(label: Any) -> str:
    """("size", "mean") is `size mean`."""
    parts = label if isinstance(label, tuple) else [label]
    return whole_characters(" ".join(filter(None, map(str, parts))))


def with_flat_columns(frame: pd.DataFrame) -> pd.DataFrame:
    if not isinstance(frame.columns, pd.MultiIndex):
        return frame
    return frame.set_axis([*map(column_label, frame.columns)], axis=1)


def with_index_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Makes a column of each index level that has a name or repeats a text, since it may mark one patient's rows."""
    levels: dict[Any, pd.Index] = {}
    for place, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(place)
        if name is None and not values.is_unique and isinstance(values[0], str):
            name = UNNAMED_INDEX
        if name is not None and name not in frame.columns:
            levels.setdefault(name, values)
    frame = frame.copy(deep=False) if levels else frame
    for name, values in reversed(levels.items()):
        frame.insert(0, name, pd.Series(values, frame.index, values.dtype))
    return frame
