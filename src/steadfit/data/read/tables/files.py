"""Reads a table's file, in any format: a dataset's source, or new rows for a model."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from steadfit.data.read.formats import DELIMITED, EXCEL, JSON, is_table, table_format, why_no_table
from steadfit.data.read.tables.delimited import delimited_rows
from steadfit.data.read.tables.layout import (
    BLOCK_CELLS,
    MAX_EXTRA_HEADER_ROWS,
    NUMBER,
    are_column_numbers,
    table_from_rows,
    trim,
)
from steadfit.data.read.tables.opening import lines_of, open_text, reading
from steadfit.data.read.tables.table import (
    Table,
    column_names,
    table_from_frame,
)
from steadfit.errors import UserError
from steadfit.schema.inputs import TableInput, digest


def read_new_file(
    path: Path,
    spec: TableInput,
    sheet: str | None = None,
    encoding: str = "utf-8",
    overlong: dict[int, str] | None = None,
) -> Table:
    """Reads new rows for a model. `spec` is the input of any of its folds."""
    if not is_table(path):
        raise UserError(f"This model reads tables. {why_no_table(path)}")
    table = _read_file(path, sheet, encoding, spec.column_names, not spec.headerless, overlong, spec)
    table = _named_by_place(table, spec)
    return table if table.origin == "frame" else trim(_with_headers_of(spec, table), columns=spec.columns)


def _lone_text(spec: TableInput) -> str | None:
    return spec.columns[0].name if spec.is_one_text else None


def _with_headers_of(spec: TableInput, table: Table) -> Table:
    """Marks the extra header rows of a new file, whose few rows cannot show what a header looks like.

    Such a row repeats the source's, or has words in several columns of numbers.
    """
    top, known = table.cells.head(MAX_EXTRA_HEADER_ROWS), set(spec.further_headers)
    numbers = [name for name in table.find(column.name for column in spec.columns if column.kind != "category") if name]

    def is_header(row: int) -> bool:
        cells = [cell for cell in top.loc[row].tolist() if cell]
        if 2 * sum(digest(cell) in known for cell in cells) > len(cells):
            return True
        return row in table.extra_header_rows and len(table.cells) > 5 and (top.loc[row, numbers] != "").sum() > 1

    headers = [*takewhile(is_header, top.index)]
    others = [row for row in table.skipped if row not in (*table.extra_header_rows, *headers)]
    return replace(table, skipped=[*headers, *others])


def read_new_text(text: str, spec: TableInput, name: str = "The request") -> Table:
    """Reads the body of a CSV request. Its answers go by position, so no row is left out."""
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
    """Reads a source's file. `expected` names columns, the target first, that help to find the sheet and header."""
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
    spec: TableInput | None = None,
) -> Table:
    """Each format's reader is imported only for such a file."""
    suffix = table_format(path)
    with reading(path):
        if suffix in EXCEL:
            from steadfit.data.read.tables.excel import read_excel

            return read_excel(path, sheet, expected, header)
        if sheet is not None:
            raise UserError(f"{path} is not an Excel file, so it has no sheets. Remove the `sheet` setting.")
        if suffix in DELIMITED:
            with open_text(path, encoding) as file:
                alone = _lone_text(spec) if spec else None
                return _read_delimited(file, str(path), suffix, expected, header, overlong, alone)
        from steadfit.data.read.tables.typed import read_typed

        frame = read_typed(path, encoding, spec.columns if spec else [])
        return replace(table_from_frame(frame, str(path), nan_is_empty=True), is_json=suffix in JSON)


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


def table_blocks(path: Path, sheet: str | None, encoding: str, header: bool | None) -> Iterator[pd.DataFrame]:
    """Yields a few rows at a time, since a table of pixels outgrows the limits of other tables.

    Each block is indexed by its rows' numbers. With `header=None`, a first row of numbers is taken for data.
    """
    suffix, empty = table_format(path), True
    with reading(path):
        if suffix not in (*DELIMITED, ".parquet") or sheet is not None:
            blocks = iter([read_table(path, sheet, encoding, header=header is not False).cells])
        elif suffix == ".parquet":
            from steadfit.data.read.tables.typed import parquet_blocks

            blocks = parquet_blocks(path)
        else:
            blocks = _text_blocks(path, encoding, header)
        for block in blocks:
            empty = False
            yield block
    if empty:
        raise UserError(f"{path} has no rows. Export the table again.")


def join_blocks(blocks: Iterable[pd.DataFrame], path: Path) -> Table:
    """Joins the blocks, from which the caller has dropped the pixels, into one table with the file's row numbers."""
    frame = pd.concat(block.copy() for block in blocks)  # a view would keep the pixels in memory
    table = table_from_frame(frame, str(path), nan_is_empty=True)
    return replace(table, cells=table.cells.reindex(pd.RangeIndex(1, len(frame) + 1)).set_axis(frame.index))


def _text_blocks(path: Path, encoding: str, header: bool | None) -> Iterator[pd.DataFrame]:
    with open_text(path, encoding) as file:
        rows: Iterator[tuple[int, list[str]]]
        _, all_rows = delimited_rows(lines_of(file, str(path), limited=False), str(path), table_format(path))
        rows = (pair for pair in enumerate(all_rows, 1) if any(pair[1]))
        number, first = next(rows, (0, [""]))
        is_data = not are_column_numbers(first) and all(re.fullmatch(NUMBER, cell) for cell in first)
        if is_data and header:
            raise UserError(
                f"{path}: No header found. Row {number} holds only numbers. Paste this into the dataset's entry, with "
                'the number of the column of classes: header: false, target: "column 1"'
            )
        if number and (is_data or header is False):
            rows, first = chain([(number, first)], rows), [""] * len(first)
        names = column_names(first, str(path))
        while block := list(islice(rows, BLOCK_CELLS // len(names) + 1)):
            for number, row in block:
                if any(row[len(names) :]):
                    raise UserError(
                        f"{path}, row {number} has {len(row)} cells, but the first has {len(names)}. Correct it."
                    )
            cells = np.array([(row + [""] * len(names))[: len(names)] for _, row in block], object)
            yield pd.DataFrame(cells, [number for number, _ in block], names, dtype=object)
