"""Rewrites the numbers and dates of a folder's files in one notation, where each file has another.

1,234 is above a thousand in one file and below two in the next, and 01/02/2024 is in January or in February. Only each
file by itself can tell.
"""

import numpy as np
import pandas as pd

from steadfit.data.guess.columns import guess_column
from steadfit.data.read.tables.table import Table, cell_text
from steadfit.data.read.tables.values import distinct, read_numeric
from steadfit.errors import UserError
from steadfit.inputs.table.names import canonical
from steadfit.schema.dataset import ColumnType, DatasetSettings
from steadfit.schema.inputs import ColumnFormat

TWO_READINGS = r"^\D{0,5}[1-9]\d{0,2}[.,]\d{3}\D{0,9}$|^\d\d?[/-]\d\d?[/-]\d\d"


def in_one_notation(tables: list[Table], settings: DatasetSettings) -> list[pd.DataFrame]:
    """Returns each table's cells. The tables have the same columns."""
    cells = [table.cells.copy(deep=False) for table in tables]
    types = {canonical(name): kind for name, kind in settings.types.items()}
    ignored = {*map(canonical, settings.ignore)}
    for name in cells[0].columns if tables[1:] else []:
        if canonical(name) not in ignored and any(part[name].str.contains(TWO_READINGS).any() for part in cells):
            for part, column in zip(cells, _rewritten(tables, name, types.get(canonical(name))), strict=False):
                part[name] = column
    return cells


def _rewritten(tables: list[Table], name: str, declared: ColumnType | None) -> list[pd.Series]:
    """Returns the column of each table, or nothing if the files agree. Then one that cannot tell follows the others."""
    notations, unsettled, read = set(), [], []
    for table in tables:
        guess, texts = guess_column(table, name, declared), distinct(table, name)
        values, written = np.full(len(texts.text), np.nan), guess.format
        if guess.kind in ("number", "date") and not written.duration:
            try:
                values, written = read_numeric(texts, guess.kind, written)
            except UserError as error:
                unsettled.append(error)
        notations.add(_notation(written))
        read.append((texts, values, guess.kind == "date", written.unit))
    if len(notations - {None}) < 2 and len({table.origin for table in tables}) == 1:
        return []
    if unsettled:
        raise unsettled[0]
    columns = []
    for texts, values, are_dates, unit in read:
        plain = np.array(_as_dates(values) if are_dates else _as_numbers(values, unit), object)
        columns.append(texts.table.cells[name].mask(np.isfinite(values)[texts.codes], plain[texts.codes]))
    return columns


def _notation(written: ColumnFormat) -> bool | str | None:
    """Returns whether the day comes first, or the decimal mark, if the cells have shown either."""
    if written.day_first is not None:
        return written.day_first
    return written.decimal_mark or {".": ",", ",": "."}.get(written.thousands_mark or "")


def _as_dates(days: np.ndarray) -> list[str]:
    moments = np.round(np.nan_to_num(days) * 86_400_000).astype("datetime64[ms]")
    return [str(moment).removesuffix(".000").removesuffix("T00:00:00") for moment in moments]


def _as_numbers(values: np.ndarray, unit: str) -> list[str]:
    return [f"{cell_text(value)} {unit}".strip() for value in ((100 * values).round(12) if unit == "%" else values)]
