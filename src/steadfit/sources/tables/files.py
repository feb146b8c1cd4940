"""Reads a CSV, TSV, Excel or Parquet file: a dataset's source, or new rows for a model."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TextIO

import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from steadfit.errors import UserError, suggest
from steadfit.inputs.table.text import canonical
from steadfit.schema.dataset import TABLE_SUFFIXES
from steadfit.schema.inputs import TableInput
from steadfit.sources.tables.formulas import unsaved_formulas
from steadfit.sources.tables.layout import TOP_ROWS, names_all, table_from_rows, trim
from steadfit.sources.tables.table import UNSAVED_FORMULA, Table, cell_text, check_size, table_from_frame

SEPARATORS = "\t;|,"  # the comma comes last and so loses ties: it may be a decimal mark


def read_new_file(
    path: Path,
    spec: TableInput,
    sheet: str | None = None,
    encoding: str = "utf-8",
    overlong: dict[int, str] | None = None,
) -> Table:
    """New rows for a model. `spec` is the input of any of its folds."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise UserError(f"This model reads tables ({', '.join(TABLE_SUFFIXES)}), and {path} is not one.")
    table = _named_by_place(_read_file(path, sheet, encoding, spec.column_names, not spec.headerless, overlong), spec)
    return table if table.origin == "frame" else trim(table, columns=spec.columns)


def read_new_text(text: str, spec: TableInput, name: str = "The request") -> Table:
    """The content of a CSV request. Its answers go by position, so no row is left out."""
    table = _read_delimited(io.StringIO(text, newline=""), name, spec.column_names, not spec.headerless)
    return replace(_named_by_place(table, spec), skipped=[])


def _named_by_place(table: Table, spec: TableInput) -> Table:
    """Gives the columns of a file with no header the numbers that they had in the source."""
    if not spec.headerless or not table.headerless:
        return table
    width, target, found = spec.headerless.width, spec.headerless.target, len(table.cells.columns)
    if found not in (width, width - 1):
        raise UserError(
            f"{table.name} has {found} columns. The model was trained on a file with no header, so give the same "
            f"{width} columns in the same order, or {width - 1} without the target, which was column {target}."
        )
    names = [f"column {number}" for number in range(1, width + 1) if found == width or number != target]
    return replace(table, cells=table.cells.set_axis(names, axis=1))


def read_table(
    path: Path, sheet: str | None = None, encoding: str = "utf-8", expected: Sequence[str] = (), header: bool = True
) -> Table:
    """`expected` names columns that the caller will ask for, the target first. They help to find the table."""
    table = _read_file(path, sheet, encoding, expected, header)
    return table if table.origin == "frame" else trim(table, target=next(iter(expected), None))


def _read_file(
    path: Path,
    sheet: str | None,
    encoding: str,
    expected: Sequence[str],
    header: bool,
    overlong: dict[int, str] | None = None,
) -> Table:
    suffix = path.suffix.lower()
    with reading(path):
        if suffix in (".xlsx", ".xls"):
            return _read_excel(path, sheet, expected, header)
        if sheet is not None:
            raise UserError(f"{path} is not an Excel file, so it has no sheets. Remove the `sheet` setting.")
        if suffix == ".parquet":
            return _read_parquet(path)
        with open_text(path, encoding) as file:
            return _read_delimited(file, str(path), expected, header, overlong)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns a failure to read the file in this block into a clear error."""
    try:
        if path.stat().st_size == 0:
            raise UserError(f"{path} is empty. Export the table again.")
        yield
    except (OSError, CalamineError, pa.ArrowException) as error:
        suffix = path.suffix.lower()
        raise UserError(f"{path} cannot be read as a {suffix} file: {error}. Check it, or save it again.") from error


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    try:
        with path.open(encoding=encoding, newline="") as file:
            if (first := file.readline()).count("\0") > len(first) / 4:  # UTF-16 with no byte-order mark
                raise UnicodeError
            file.seek(0)
            yield file
    except UnicodeError as error:
        raise UserError(
            f"{path} is not {encoding} text. Save it as UTF-8, or name its encoding in the dataset's entry, such as "
            "`encoding: cp1252` for Excel's CSV in Western Europe and the Americas, or `encoding: utf-16`."
        ) from error
    except LookupError as error:
        raise UserError(f'{path}: "{encoding}" is no known `encoding`. Try utf-8, cp1252 or utf-16.') from error


def delimited_rows(file: TextIO, name: str) -> tuple[str, Iterator[list[str]]]:
    """The separator, and the rows."""
    top = list(islice(_lines(file), 2 * TOP_ROWS))
    separator = max(SEPARATORS, key=lambda separator: _even_rows(top, separator))
    file.seek(0)
    return separator, _records(_lines(file), separator, name)


def _read_delimited(
    file: TextIO, name: str, expected: Sequence[str], header: bool, overlong: dict[int, str] | None = None
) -> Table:
    separator, rows = delimited_rows(file, name)
    return table_from_rows(rows, name, "semicolons" if separator == ";" else "text", expected, header, overlong)


def _lines(file: Iterable[str]) -> Iterator[str]:
    return (line.removeprefix("\ufeff") for line in file)


def _even_rows(lines: list[str], separator: str) -> int:
    """How many rows have the same number of cells under this separator."""
    try:
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return 0
    return max((count for width, count in widths.items() if width > 1), default=0)


def _records(lines: Iterable[str], separator: str, name: str) -> Iterator[list[str]]:
    count = 0
    try:
        # Without `strict`, a quote that is never closed swallows the rows after it.
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            count += 1
            yield row
    except csv.Error as error:
        raise UserError(
            f"{name}, row {count + 1}: a cell opens a quotation mark and does not end with one, or is too long "
            f'({error}). Put the whole cell in quotation marks, and write one inside it as "".'
        ) from error


def _read_excel(path: Path, wanted: str | None, expected: Sequence[str], header: bool) -> Table:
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
        rows = _sheet_rows(sheet, unsaved=unsaved_formulas(path, sheet.name))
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


def parquet_batches(path: Path, rows: int, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    """Holds one page of each column in memory. By default, Arrow would read a whole row group."""
    with path.open("rb") as opened, pq.ParquetFile(opened, buffer_size=2**16, pre_buffer=False) as file:
        yield from file.iter_batches(rows, columns=columns, use_threads=False)


def _read_parquet(path: Path) -> Table:
    with path.open("rb") as opened, pq.ParquetFile(opened) as file:
        check_size(str(path), file.metadata.num_rows, file.metadata.num_columns)
        # Without pandas's metadata a named index is a column like any other. Long whole numbers stay exact.
        frame = file.read().to_pandas(ignore_metadata=True, integer_object_nulls=True)
        saved = (file.schema_arrow.pandas_metadata or {}).get("columns", [])
    # Parquet itself keeps only categories of text. The metadata names those of numbers.
    categorical = {column.get("field_name") for column in saved if column["pandas_type"] == "categorical"}
    frame = frame.astype({name: "category" for name in frame if name in categorical})
    frame = frame.loc[:, ~frame.columns.str.fullmatch(r"__index_level_\d+__")]
    return table_from_frame(frame, str(path), nan_is_empty=True)
