"""Reads a table's file, in any format: a dataset's source, or new rows for a model."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import TextIO

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from steadfit.errors import UserError, suggest
from steadfit.inputs.table.text import canonical
from steadfit.schema.inputs import TableInput, digest
from steadfit.sources.formats import EXCEL, JSON, STATISTICS, is_table, table_format, why_no_table
from steadfit.sources.tables import typed
from steadfit.sources.tables.delimited import delimited_rows
from steadfit.sources.tables.layout import MAX_FURTHER_HEADERS, TOP_ROWS, names_all, table_from_rows, trim
from steadfit.sources.tables.opening import lines_of, open_text, reading, unpacked
from steadfit.sources.tables.parquet import read_parquet
from steadfit.sources.tables.table import (
    UNSAVED_FORMULA,
    Table,
    cell_text,
    check_size,
    check_text_size,
    table_from_frame,
)
from steadfit.sources.tables.xlsx import long_text_size, unsaved_formulas

TYPED = {".parquet": read_parquet, ".arff": typed.read_arff}
TYPED |= dict.fromkeys(JSON, typed.read_json) | dict.fromkeys(STATISTICS, typed.read_statistics)


def read_new_file(
    path: Path,
    spec: TableInput,
    sheet: str | None = None,
    encoding: str = "utf-8",
    overlong: dict[int, str] | None = None,
) -> Table:
    """New rows for a model. `spec` is the input of any of its folds."""
    if not is_table(path):
        raise UserError(f"This model reads tables. {why_no_table(path)}")
    table = _read_file(path, sheet, encoding, spec.column_names, not spec.headerless, overlong, _lone_text(spec))
    table = _named_by_place(table, spec)
    return table if table.origin == "frame" else trim(_with_headers_of(spec, table), columns=spec.columns)


def _lone_text(spec: TableInput) -> str | None:
    return spec.columns[0].name if spec.is_one_text else None


def _with_headers_of(spec: TableInput, table: Table) -> Table:
    """A few new rows cannot show what a header looks like. It is one like the source's, or has no number among many."""
    top, known = table.cells.head(MAX_FURTHER_HEADERS), set(spec.further_headers)
    numbers = [name for name in table.find(own.name for own in spec.columns if own.kind != "category") if name]

    def is_header(row: int) -> bool:
        cells = [cell for cell in top.loc[row].tolist() if cell]
        is_known = 2 * sum(digest(cell) in known for cell in cells) > len(cells)
        return is_known or (row in table.further and len(table.cells) > 5 and (top.loc[row, numbers] != "").sum() > 1)

    headers = [*takewhile(is_header, top.index)]
    return replace(table, skipped=[*headers, *(row for row in table.skipped if row not in (*table.further, *headers))])


def read_new_text(text: str, spec: TableInput, name: str = "The request") -> Table:
    """The content of a CSV request. Its answers go by position, so no row is left out."""
    file = io.StringIO(text, newline="")
    table = _read_delimited(file, name, ".csv", spec.column_names, not spec.headerless, alone=_lone_text(spec))
    return replace(_named_by_place(table, spec), skipped=[])


def _named_by_place(table: Table, spec: TableInput) -> Table:
    """Gives the columns of a file with no header the numbers that they had in the source."""
    if not spec.headerless or not table.headerless:
        return table
    width, targets, found = spec.headerless.width, spec.headerless.target, len(table.cells.columns)
    targets = targets if isinstance(targets, list) else [targets]
    if found not in (width, width - len(targets)):
        raise UserError(
            f"{table.name} has {found} columns. The model was trained on a file with no header, so give the same "
            f"{width} columns in the same order, or {width - len(targets)} without the target, which was column "
            f"{', '.join(map(str, targets))}."
        )
    names = [f"column {number}" for number in range(1, width + 1) if found == width or number not in targets]
    return replace(table, cells=table.cells.set_axis(names, axis=1))


def read_table(
    path: Path, sheet: str | None = None, encoding: str = "utf-8", expected: Sequence[str] = (), header: bool = True
) -> Table:
    """`expected` names columns that the caller will ask for, the target first. They help to find the table."""
    table = _read_file(path, sheet, encoding, expected, header)
    target = expected[:1]
    return table.with_whole_lists(target) if table.origin == "frame" else trim(table, target=next(iter(target), None))


def _read_file(
    path: Path,
    sheet: str | None,
    encoding: str,
    expected: Sequence[str],
    header: bool,
    overlong: dict[int, str] | None = None,
    alone: str | None = None,
) -> Table:
    suffix = table_format(path)
    with reading(path):
        if suffix in EXCEL:
            with unpacked(path) as plain:
                return _read_excel(plain, path, sheet, expected, header)
        if sheet is not None:
            raise UserError(f"{path} is not an Excel file, so it has no sheets. Remove the `sheet` setting.")
        if suffix in TYPED:
            return table_from_frame(TYPED[suffix](path, encoding), str(path), nan_is_empty=True)
        with open_text(path, encoding) as file:
            return _read_delimited(file, str(path), suffix, expected, header, overlong, alone)


def _read_delimited(
    file: TextIO,
    name: str,
    suffix: str,
    expected: Sequence[str],
    header: bool,
    overlong: dict[int, str] | None = None,
    alone: str | None = None,
) -> Table:
    separator, rows = delimited_rows(lines_of(file, name), name, suffix, alone)
    return table_from_rows(rows, name, "semicolons" if separator == ";" else "text", expected, header, overlong)


def _read_excel(plain: Path, path: Path, wanted: str | None, expected: Sequence[str], header: bool) -> Table:
    check_text_size(str(path), long_text_size(plain))
    with CalamineWorkbook.from_path(plain) as book:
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
        rows = _sheet_rows(sheet, unsaved=unsaved_formulas(plain, sheet.name))
        table = table_from_rows(rows, table_name, "excel", expected, header)
    return replace(table, sheet=sheet.name if len(names) > 1 else None)


def _best_sheet(sheets: Iterable[CalamineSheet], expected: Sequence[str]) -> CalamineSheet:
    """The first with the expected columns, which passes over a cover sheet; or else the largest."""
    others = []
    for sheet in sheets:
        if names_all(list(_sheet_rows(sheet, TOP_ROWS)), expected):
            return sheet
        others.append(sheet)
    return max(others, key=lambda sheet: sheet.height * sheet.width)


def _sheet_rows(
    sheet: CalamineSheet, count: int | None = None, unsaved: Iterable[tuple[int, int]] = ()
) -> Iterator[list[str]]:
    rows = sheet.to_python(skip_empty_area=False, nrows=count)
    for row_index, column in unsaved:
        if row_index < len(rows) and column < len(rows[row_index]):
            rows[row_index][column] = UNSAVED_FORMULA
    # A cell that is merged downwards holds its value once, but means it for every row.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return ([cell_text(value) for value in row] for row in rows)
