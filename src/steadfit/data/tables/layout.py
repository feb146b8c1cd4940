"""Finds the table among a file's rows: below any title, and without totals or footers."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from steadfit.data.tables.table import Table, check_size, column_names, tidy
from steadfit.data.tables.text import canonical
from steadfit.errors import UserError

TOP_ROWS = 100  # the header is among these
BLOCK_CELLS = 100_000  # held as Python strings at one time
TOTAL = re.compile(r"(grand )?totals?:?|sum:?|summe:?|gesamt:?|average:?")


def table_from_rows(
    rows: Iterator[list[str]],
    table_name: str,
    origin: Literal["text", "semicolons", "excel"],
    expected: Sequence[str],
    has_header: bool,
) -> Table:
    top = list(islice(rows, TOP_ROWS))
    if not any(map(_filled, top)):
        raise UserError(f"{table_name} has no table in its first {TOP_ROWS} rows. Export the table again.")
    at = _header_index(top, expected)
    header = top[at]
    if headerless := not has_header and not names_all(top, expected):
        width = Counter(len(row) for row in top if _filled(row)).most_common(1)[0][0]
        at = (
            next(
                index
                for index, row in enumerate(top)
                if _filled(row) > max(map(_filled, top)) / 2 or (len(row) == width and _filled(row))
            )
            - 1
        )
        header = [f"column {number}" for number in range(1, width + 1)]
    elif origin != "excel":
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
    return Table(table_name, cells, origin, skipped=skipped, headerless=headerless)


def names_all(top: list[list[str]], expected: Sequence[str]) -> bool:
    """Whether the header among these rows has every expected name."""
    return bool(expected and top) and _matches(top[_header_index(top, expected)], expected) == len(expected)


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
