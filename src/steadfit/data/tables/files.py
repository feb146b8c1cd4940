"""Reads a CSV, TSV, Excel or Parquet file, and finds the table in it: below any title, and without totals."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from steadfit.data.tables.table import Table, cell_text, check_size, column_names, table_from_frame, tidy
from steadfit.data.tables.text import canonical
from steadfit.errors import UserError, suggest

SEPARATORS = "\t;|,"  # the comma comes last and so loses ties: it may be a decimal mark
TOP_ROWS = 100  # the header is among these
BLOCK_CELLS = 100_000  # held as Python strings at one time
TOTAL = re.compile(r"(grand )?totals?:?|sum:?|summe:?|gesamt:?|average:?")


def read_table(path: Path, sheet: str | None = None, encoding: str = "utf-8", expected: Sequence[str] = ()) -> Table:
    """`expected` names columns that the caller will ask for. They help to find the sheet and the header."""
    suffix = path.suffix.lower()
    try:
        if path.stat().st_size == 0:
            raise UserError(f"{path} is empty. Export the table again.")
        if suffix in (".xlsx", ".xls"):
            return _read_excel(path, sheet, expected)
        if sheet is not None:
            raise UserError(f"{path} is not an Excel file, so it has no sheets. Remove the `sheet` setting.")
        return _read_parquet(path) if suffix == ".parquet" else _read_text(path, encoding, expected)
    except (OSError, CalamineError, pa.ArrowException) as error:
        raise UserError(f"{path} cannot be read as a {suffix} file: {error}. Check it, or save it again.") from error


def _read_text(path: Path, encoding: str, expected: Sequence[str]) -> Table:
    try:
        with path.open(encoding=encoding, newline="") as file:
            top = list(islice(_lines(file), 2 * TOP_ROWS))
            if top and top[0].count("\0") > len(top[0]) / 4:  # UTF-16 with no byte-order mark decodes as UTF-8
                raise UnicodeError
            separator = max(SEPARATORS, key=lambda separator: _even_rows(top, separator))
            file.seek(0)
            rows = _records(_lines(file), separator, path)
            return _table_from_rows(rows, str(path), "semicolons" if separator == ";" else "text", expected)
    except UnicodeError as error:
        raise UserError(
            f"{path} is not {encoding} text. Save it as UTF-8, or name its encoding in the dataset's entry, such as "
            "`encoding: cp1252` for Excel's CSV in Western Europe and the Americas, or `encoding: utf-16`."
        ) from error
    except LookupError as error:
        raise UserError(f'{path}: "{encoding}" is no known `encoding`. Try utf-8, cp1252 or utf-16.') from error


def _lines(file: Iterable[str]) -> Iterator[str]:
    return (line.removeprefix("\ufeff") for line in file)


def _even_rows(lines: list[str], separator: str) -> int:
    """How many rows have the same number of cells under this separator."""
    try:
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return 0
    return max((count for width, count in widths.items() if width > 1), default=0)


def _records(lines: Iterable[str], separator: str, path: Path) -> Iterator[list[str]]:
    count = 0
    try:
        # Without `strict`, a quote that is never closed swallows the rows after it.
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            count += 1
            yield row
    except csv.Error as error:
        raise UserError(
            f"{path}, row {count + 1}: a cell opens a quotation mark and does not end with one, or is too long "
            f'({error}). Put the whole cell in quotation marks, and write one inside it as "".'
        ) from error


def _read_excel(path: Path, wanted: str | None, expected: Sequence[str]) -> Table:
    with CalamineWorkbook.from_path(path) as book:
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if wanted is None:
            names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        else:
            names = [sheet.name for sheet in sheets if canonical(sheet.name) == canonical(wanted)]
        if not names:
            raise UserError(f'{path} has no `sheet` "{wanted or ""}". {suggest(wanted or "", book.sheet_names)}')
        sheet = _best_sheet((book.get_sheet_by_name(name, load_merged_cells=True) for name in names), expected)
        table_name = f'{path}, sheet "{sheet.name}"' if len(sheets) > 1 else str(path)
        check_size(table_name, sheet.total_height, sheet.total_width + 1)
        table = _table_from_rows(_sheet_rows(sheet), table_name, "excel", expected)
    return replace(table, sheet=sheet.name if len(names) > 1 else None)


def _best_sheet(sheets: Iterable[CalamineSheet], expected: Sequence[str]) -> CalamineSheet:
    """The first with the expected columns, which passes over a cover sheet; or else the largest."""
    others = []
    for sheet in sheets:
        top = list(_sheet_rows(sheet, TOP_ROWS))
        if expected and top and _matches(top[_header_index(top, expected)], expected) == len(expected):
            return sheet
        others.append(sheet)
    return max(others, key=lambda sheet: sheet.height * sheet.width)


def _sheet_rows(sheet: CalamineSheet, count: int | None = None) -> Iterator[list[str]]:
    rows = sheet.to_python(skip_empty_area=False, nrows=count)
    # A cell that is merged downwards holds its value once, but means it for every row.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return ([cell_text(value) for value in row] for row in rows)


def _read_parquet(path: Path) -> Table:
    with pq.ParquetFile(path) as file:
        check_size(str(path), file.metadata.num_rows, file.metadata.num_columns)
        # Without pandas's metadata a named index is a column like any other. Long whole numbers stay exact.
        frame = file.read().to_pandas(ignore_metadata=True, integer_object_nulls=True)
    return table_from_frame(frame.drop(columns="__index_level_0__", errors="ignore"), str(path))


def _table_from_rows(
    rows: Iterator[list[str]], table_name: str, origin: Literal["text", "semicolons", "excel"], expected: Sequence[str]
) -> Table:
    top = list(islice(rows, TOP_ROWS))
    if not any(map(_filled, top)):
        raise UserError(f"{table_name} has no table in its first {TOP_ROWS} rows. Export the table again.")
    at = _header_index(top, expected)
    header = top[at]
    if origin != "excel":
        header = header[: max(number for number, name in enumerate(header, 1) if name.strip())]
    check_size(table_name, 0, len(header))

    cells = _cells(chain(top[at + 1 :], rows), len(header), at + 2, table_name)
    filled = cells != ""
    used = [index for index, name in enumerate(header) if name.strip() or filled[index].any()]
    cells = cells.loc[filled.any(axis=1), used]
    header = [header[index].strip() for index in used]

    skipped = [*_repeated_headers(cells, header), *_totals(cells)]
    cells = cells.drop(index=skipped).set_axis(column_names(header, table_name), axis=1)
    if cells.empty:
        raise UserError(f"{table_name} has no rows below its header in row {at + 1}. Export the table again.")
    return Table(table_name, cells, origin, skipped=skipped)


def _header_index(top: list[list[str]], expected: Sequence[str]) -> int:
    """The first wide row with the most expected names. Titles and export details are narrower than the table."""
    width = max(map(_filled, top))

    def fitness(index: int) -> tuple[bool, int, bool]:
        row = top[index]
        return _filled(row) > width / 2, _matches(row, expected), _filled(row) >= width - 1

    return max(range(len(top)), key=fitness)


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _matches(row: list[str], expected: Sequence[str]) -> int:
    return len(set(map(canonical, row)) & set(map(canonical, expected)))


def _cells(rows: Iterator[list[str]], width: int, first: int, table_name: str) -> pd.DataFrame:
    blocks = [pa.array([], pa.large_string())]
    count = 0
    while block := list(islice(rows, BLOCK_CELLS // width)):
        flat: list[str] = []
        for number, row in enumerate(block, first + count):
            if len(row) != width:
                if _filled(row[width:]):
                    raise UserError(
                        f"{table_name}, row {number} has {len(row)} cells, but the header names {width} columns. "
                        "Name every column, and put quotation marks around a cell that holds the separator."
                    )
                row = row[:width] + [""] * (width - len(row))
            flat += row
        blocks.append(pa.array(flat, pa.large_string()))
        count += len(block)
        check_size(table_name, count, width)
    text = pa.concat_arrays(blocks)  # row after row
    columns = {index: text.take(np.arange(index, len(text), width)) for index in range(width)}
    cells = pd.DataFrame({index: tidy(pd.Series(column, dtype="str")) for index, column in columns.items()})
    return cells.set_axis(pd.RangeIndex(first, first + count))


def _repeated_headers(cells: pd.DataFrame, header: list[str]) -> list[int]:
    """The rows that repeat the header, as where files were joined end to end."""
    return cells.index[(cells == header).all(axis=1)].tolist()


def _totals(cells: pd.DataFrame) -> list[int]:
    """The last row, if its only word is one such as Total that is found nowhere else in its column."""
    if len(cells) < 2:
        return []
    last = cells.iloc[-1]
    words = last[last.str.contains(r"[A-Za-z]{2}")]
    if len(words) != 1 or not TOTAL.fullmatch(canonical(words.iloc[0])):
        return []
    return [int(cells.index[-1])] if (cells[words.index[0]] == words.iloc[0]).sum() == 1 else []
