"""Reads a plain table a few rows at a time, for tables of pixels, which outgrow the limits of other tables."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.data.read.formats import DELIMITED, table_format
from steadfit.data.read.tables.delimited import delimited_rows
from steadfit.data.read.tables.files import read_table
from steadfit.data.read.tables.layout import BLOCK_CELLS, NUMBER
from steadfit.data.read.tables.opening import lines_of, open_text, reading
from steadfit.data.read.tables.parquet import check_lists_and_texts, parquet_batches
from steadfit.data.read.tables.table import Table, column_names, table_from_frame
from steadfit.errors import UserError

PARQUET_ROWS = 512


def table_blocks(path: Path, sheet: str | None, encoding: str, header: bool | None) -> Iterator[pd.DataFrame]:
    """Each block is indexed by its rows' numbers. With `header=None`, a first row of numbers is taken for data."""
    suffix, empty = table_format(path), True
    with reading(path):
        if suffix not in (*DELIMITED, ".parquet") or sheet is not None:
            blocks = iter([read_table(path, sheet, encoding, header=header is not False).cells])
        else:
            blocks = _parquet_blocks(path) if suffix == ".parquet" else _text_blocks(path, encoding, header)
        for block in blocks:
            empty = False
            yield block
    if empty:
        raise UserError(f"{path} has no rows. Export the table again.")


def join_blocks(blocks: Iterable[pd.DataFrame], path: Path) -> Table:
    """Some columns of each block as one table, with the file's row numbers."""
    frame = pd.concat(block.copy() for block in blocks)  # a view would keep the pixels in memory
    table = table_from_frame(frame, str(path), nan_is_empty=True)
    return replace(table, cells=table.cells.reindex(pd.RangeIndex(1, len(frame) + 1)).set_axis(frame.index))


def _parquet_blocks(path: Path) -> Iterator[pd.DataFrame]:
    check_lists_and_texts(path)
    first = 1
    for batch in parquet_batches(path, PARQUET_ROWS):
        block = batch.to_pandas(ignore_metadata=True).set_axis(pd.RangeIndex(first, first + len(batch)))
        first += len(batch)
        yield block.loc[:, ~block.columns.str.fullmatch(r"__index_level_\d+__")]


def _text_blocks(path: Path, encoding: str, header: bool | None) -> Iterator[pd.DataFrame]:
    with open_text(path, encoding) as file:
        rows: Iterator[tuple[int, list[str]]]
        _, all_rows = delimited_rows(lines_of(file, str(path), limited=False), str(path), table_format(path))
        rows = (pair for pair in enumerate(all_rows, 1) if any(pair[1]))
        number, first = next(rows, (0, [""]))
        counting = first in ([str(place + start) for place in range(len(first))] for start in (0, 1))
        is_data = not counting and all(re.fullmatch(NUMBER, cell) for cell in first)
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
