"""Rewrites the numbers and dates of a folder's files in one notation, where each file has another.

1,234 is above a thousand in one file and below two in the next, and 01/02/2024 is in January or in February. Only each
file by itself can tell. One file may also leave out a unit, or have a spreadsheet's numbers for its days.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit.data.guess.columns import guess_column
from steadfit.data.read.tables.notation import DAY_MILLISECONDS, ISO_DATE
from steadfit.data.read.tables.table import Table, cell_text
from steadfit.data.read.tables.values import LIKE_THOUSANDS, MANY, PLAIN, Distinct, distinct, read_numeric
from steadfit.errors import UserError
from steadfit.inputs.table.names import canonical
from steadfit.schema.dataset import ColumnType, DatasetSettings
from steadfit.schema.inputs import ColumnFormat, NumericKind


class FileColumn(NamedTuple):
    """A column as one file by itself gives it."""

    texts: Distinct
    kind: NumericKind | None
    written: ColumnFormat  # with what its cells have shown of the notation
    values: np.ndarray  # of each text, or NaN
    ambiguity: UserError | None = None  # if the file cannot tell how to read it

    @property
    def decimal_mark(self) -> str | None:
        return self.written.decimal_mark or {".": ",", ",": "."}.get(self.written.thousands_mark or "")


def in_one_notation(tables: list[Table], settings: DatasetSettings) -> list[pd.DataFrame]:
    """Returns each table's cells. The tables have the same columns."""
    cells = [table.cells.copy(deep=False) for table in tables]
    types = {canonical(name): kind for name, kind in settings.types.items()}
    ignored = {*map(canonical, settings.ignore)}
    has_points = all(table.origin == "text" for table in tables)  # so that no plain 1.234 is read as thousands
    for name in cells[0].columns if tables[1:] else []:
        if canonical(name) in ignored or not _may_differ(pd.concat(part[name] for part in cells), has_points):
            continue
        declared = types.get(canonical(name))
        first = _read(tables[0], name, declared)
        if first.kind is None and len(first.texts.text) > MANY:  # identifiers or text, which stay as they are written
            continue
        columns = [first, *(_read(table, name, declared) for table in tables[1:])]
        if {"date", "number"} <= {column.kind for column in columns}:
            columns, agree = [_read(table, name, "date") for table in tables], False
        else:
            agree = _agree(columns)
        if not agree:  # else they are read together, so a file that cannot tell follows the others
            unit = _common_unit(columns)
            for part, column in zip(cells, columns, strict=True):
                part[name] = _rewritten(column, unit)
    return cells


def _may_differ(cells: pd.Series, has_points: bool) -> bool:
    """A quick test, which spares most columns a guess for each file."""
    if cells.str.fullmatch(ISO_DATE).all() or not cells.str.contains(r"\d").any():
        return False
    return not cells.str.fullmatch(PLAIN).all() or (not has_points and cells.str.fullmatch(LIKE_THOUSANDS).any())


def _read(table: Table, name: str, declared: ColumnType | None) -> FileColumn:
    guess, texts = guess_column(table, name, declared), distinct(table, name)
    unread = FileColumn(texts, guess.kind, guess.format, np.full(len(texts.text), np.nan))
    if guess.kind not in ("number", "date") or guess.format.duration:
        return unread
    try:
        values, written = read_numeric(texts, guess.kind, guess.format)
    except UserError as error:
        return unread._replace(ambiguity=error)
    return FileColumn(texts, guess.kind, written, values)


def _agree(columns: list[FileColumn]) -> bool:
    numbers = [column for column in columns if column.kind == "number"]
    notations: list[set[Any]] = [
        {column.written.day_first for column in columns},
        {column.decimal_mark for column in numbers},
        {column.written.unit for column in numbers},
    ]
    if any(column.ambiguity for column in numbers):  # a file with semicolons may well have another decimal mark
        notations.append({column.texts.table.origin for column in numbers if column.texts.table.is_delimited})
    return all(len(found - {None}) < 2 for found in notations)


def _common_unit(columns: list[FileColumn]) -> str:
    """Two units are an error. So are bare numbers beside percentages, but for a spreadsheet's, where 45% is 0.45."""
    holders: dict[str, Table] = {}
    for column in columns:
        if column.kind == "number" and (column.written.unit or column.texts.table.origin != "excel"):
            holders.setdefault(column.written.unit, column.texts.table)
    units = [unit for unit in holders if unit or "%" in holders]
    if units[1:]:
        one, other = (f"{f'in {unit}' if unit else 'a bare number'} in {holders[unit].name}" for unit in units[:2])
        name = columns[0].texts.name
        raise UserError(f'"{name}" is {one}, and {other}. Write it in one unit, or name it in `ignore`.')
    return "".join(units)


def _rewritten(column: FileColumn, unit: str) -> pd.Series:
    """Returns the cells, with each number or date written so that it has only one reading."""
    if column.ambiguity:
        raise column.ambiguity
    texts, values = column.texts, column.values
    plain = np.array(_as_dates(values) if column.kind == "date" else _as_numbers(values, unit), object)
    return texts.table.cells[texts.name].mask(np.isfinite(values)[texts.codes], plain[texts.codes])


def _as_dates(days: np.ndarray) -> list[str]:
    moments = np.round(np.nan_to_num(days) * DAY_MILLISECONDS).astype("datetime64[ms]")
    return [str(moment).removesuffix(".000").removesuffix("T00:00:00") for moment in moments]


def _as_numbers(values: np.ndarray, unit: str) -> list[str]:
    return [f"{cell_text(value)} {unit}".strip() for value in ((100 * values).round(12) if unit == "%" else values)]
