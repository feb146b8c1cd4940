"""Rewrites the numbers and dates of a folder's files in one notation, where each file has another.

1,234 is above a thousand in one file and below two in the next, and 01/02/2024 is in January or in February. Only each
file by itself can tell. One file may also leave out a unit, or have a spreadsheet's numbers for its days.
"""

import numpy as np
import pandas as pd

from steadfit.data.guess.columns import Guess, guess_column
from steadfit.data.read.tables.notation import DAY_MILLISECONDS, ISO_DATE
from steadfit.data.read.tables.table import Table, cell_text
from steadfit.data.read.tables.values import LIKE_THOUSANDS, PLAIN, distinct, read_numeric
from steadfit.errors import UserError
from steadfit.inputs.table.names import canonical
from steadfit.schema.dataset import ColumnType, DatasetSettings
from steadfit.schema.inputs import ColumnFormat


def in_one_notation(tables: list[Table], settings: DatasetSettings) -> list[pd.DataFrame]:
    """Returns each table's cells. The tables have the same columns."""
    cells = [table.cells.copy(deep=False) for table in tables]
    types = {canonical(name): kind for name, kind in settings.types.items()}
    ignored = {*map(canonical, settings.ignore)}
    for name in cells[0].columns if tables[1:] else []:
        if canonical(name) not in ignored and _may_differ(pd.concat(part[name] for part in cells)):
            for part, column in zip(cells, _rewritten(tables, name, types.get(canonical(name))), strict=False):
                part[name] = column
    return cells


def _may_differ(cells: pd.Series) -> bool:
    """A quick test, which spares most columns a guess for each file."""
    if cells.str.fullmatch(ISO_DATE).all() or not cells.str.contains(r"\d").any():
        return False
    return not cells.str.fullmatch(PLAIN).all() or cells.str.fullmatch(LIKE_THOUSANDS).any()


def _rewritten(tables: list[Table], name: str, declared: ColumnType | None) -> list[pd.Series]:
    """Returns the column of each table, or nothing if the files agree. Then one that cannot tell follows the others."""
    guesses = [guess_column(table, name, declared) for table in tables]
    kinds = {guess.kind for guess in guesses}
    if {"date", "number"} <= kinds:
        guesses = [guess_column(table, name, "date") for table in tables]
    units = _units(tables, guesses)
    notations, unsettled, read = set(), [], []
    for table, guess in zip(tables, guesses, strict=True):
        texts = distinct(table, name)
        values, written = np.full(len(texts.text), np.nan), guess.format
        if guess.kind in ("number", "date") and not written.duration:
            try:
                values, written = read_numeric(texts, guess.kind, written)
            except UserError as error:
                unsettled.append(error)
        notations.add(_notation(written))
        read.append((texts, values, guess.kind == "date"))
    alike = (notations - {None}, kinds - {None}, units, {table.origin for table in tables})
    if all(len(found) < 2 for found in alike):
        return []
    if unsettled:
        raise unsettled[0]
    columns = []
    for texts, values, are_dates in read:
        plain = np.array(_as_dates(values) if are_dates else _as_numbers(values, max(units, default="")), object)
        columns.append(texts.table.cells[name].mask(np.isfinite(values)[texts.codes], plain[texts.codes]))
    return columns


def _units(tables: list[Table], guesses: list[Guess]) -> set[str]:
    """Returns the units of the files that have numbers, with "" for none. Two real ones are an error.

    So is a bare number beside percentages, unless it is a spreadsheet's, which holds 45% as 0.45.
    """
    holders: dict[str, Table] = {}
    for table, guess in zip(tables, guesses, strict=True):
        if guess.kind == "number" and (guess.format.unit or table.origin != "excel"):
            holders.setdefault(guess.format.unit, table)
    clashing = [unit for unit in holders if unit or "%" in holders]
    if clashing[1:]:
        one, other = (f"{f'in {unit}' if unit else 'a bare number'} in {holders[unit].name}" for unit in clashing[:2])
        raise UserError(f'"{guesses[0].name}" is {one}, and {other}. Write it in one unit, or name it in `ignore`.')
    return {*holders}


def _notation(written: ColumnFormat) -> bool | str | None:
    """Returns whether the day comes first, or the decimal mark, if the cells have shown either."""
    if written.day_first is not None:
        return written.day_first
    return written.decimal_mark or {".": ",", ",": "."}.get(written.thousands_mark or "")


def _as_dates(days: np.ndarray) -> list[str]:
    moments = np.round(np.nan_to_num(days) * DAY_MILLISECONDS).astype("datetime64[ms]")
    return [str(moment).removesuffix(".000").removesuffix("T00:00:00") for moment in moments]


def _as_numbers(values: np.ndarray, unit: str) -> list[str]:
    return [f"{cell_text(value)} {unit}".strip() for value in ((100 * values).round(12) if unit == "%" else values)]
