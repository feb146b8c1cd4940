"""Finds the table among a file's rows: below any title, and without totals or footers."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, takewhile
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from steadfit.data.read.tables.notation import number_readings
from steadfit.data.read.tables.table import MAX_COLUMNS, NA_WORDS, Table, check_size, column_names, tidy
from steadfit.errors import UserError
from steadfit.inputs.table.names import canonical
from steadfit.schema.inputs import CategoryColumn, Column

TOP_ROWS = 100  # the header is among these
BLOCK_CELLS = 100_000  # held as Python strings at one time
TOTAL = re.compile(r"(grand )?totals?:?|sum:?|summe:?|gesamt:?|average:?")
NOTE = r"(?i)^[#*(©]|^\pL[\pL ]*:(?: |$)|^(?:end|eof)$"  # how a footer starts, such as "Source: "
NUMBER = r"[+-]?[.,]?\d[\d.,/: -]*(?:[eE][+-]?\d+)?%?"  # or a date
# A number, and also $5, <0.5, 39 mm and timestamps, but no unit such as 1/s, 10^9/L or 1000 t
VALUE = (
    r"(?i)[(<>~≤≥]? ?[+-]?\p{Sc}? ?[.,]?\d(?:[\d.,/:t +-]*\d)?(?: ?[\pL\p{Sc}%°)]{1,4})?(?: ?(?:[ap]m|gmt|utc)\S*){0,2}"
)
MAX_FOOTER_ROWS = 20
MAX_EXTRA_HEADER_ROWS = 3


class NoHeader(UserError):
    """The first row is like those below it."""


def table_from_rows(
    rows: Iterator[list[str]],
    table_name: str,
    origin: Literal["text", "semicolons", "excel"],
    expected: Sequence[str],
    has_header: bool,
    overlong: dict[int, str] | None = None,
) -> Table:
    """Finds the header, and returns every row below it. `skipped` only marks rows here: `trim` leaves them out.

    A row with too many cells is an error, unless `overlong` is given to collect the message under its number.
    """
    rows = _within_limit(rows, table_name)
    top = list(islice(rows, TOP_ROWS))
    if not any(map(_filled, top)):
        raise UserError(f"{table_name} has no table in its first {TOP_ROWS} rows. Export the table again.")
    at = _header_index(top, expected)
    header = top[at]
    headerless = not has_header and not names_all(top, expected)
    if headerless:
        width = Counter(len(row) for row in top if _filled(row)).most_common(1)[0][0]
        at = -1
        header = [f"column {number}" for number in range(1, width + 1)]
    elif origin != "excel":
        header = header[: max(number for number, name in enumerate(_with_subheader(top, at), 1) if name.strip())]
    check_size(table_name, 0, len(header))

    cells = _cells(chain(top[at + 1 :], rows), len(header), at + 2, table_name, overlong)
    filled = cells != ""
    used = [index for index, name in enumerate(header) if name.strip() or filled[index].any()]
    cells = cells[used]
    header = [header[index].strip() for index in used]

    skipped = cells.index[(cells == header).all(axis=1)].tolist()  # the header again, where files were joined
    extra_headers = [] if headerless else _extra_header_rows(cells.drop(index=skipped))
    if extra_headers:
        skipped = extra_headers + skipped
        header = _completed(header, cells.loc[extra_headers[0]].tolist())
    if headerless:
        skipped += [number for number, row in enumerate(top[: _first_data_row(top, len(header))], 1) if _filled(row)]
    if cells.empty:
        raise UserError(f"{table_name} has no rows below its header in row {at + 1}. Export the table again.")
    if not headerless and _is_data(header, cells.drop(index=skipped), expected):
        raise NoHeader(
            f"{table_name}: No header found. Row {at + 1} looks like data: {', '.join(header[:8])[:100]}. Add a row of "
            "column names. To train without one, paste this into the dataset's entry, with the number of the column "
            f'to predict: header: false, target: "column {len(header)}"'
        )
    names = column_names(header, table_name)
    unnamed = names[: len(list(takewhile(lambda name: not name, header)))]
    return Table(
        table_name,
        cells.set_axis(names, axis=1),
        origin,
        skipped=skipped,
        extra_header_rows={number: cells.loc[number].tolist() for number in extra_headers},
        headerless=headerless,
        unnamed=unnamed,
    )


def _within_limit(rows: Iterator[list[str]], table_name: str) -> Iterator[list[str]]:
    """A spreadsheet may save all of its 16,384 columns, so those past the limit count only if they are filled."""
    for row in rows:
        if len(row) > MAX_COLUMNS + 1:
            check_size(table_name, 0, len(row) if len(row) > 2**14 or any(row[MAX_COLUMNS:]) else 0)
            row = row[:MAX_COLUMNS]
        yield row


def trim(table: Table, target: str | None = None, columns: Sequence[Column] = ()) -> Table:
    """Leaves out empty rows, and those that it lists in `skipped`: titles, repeated headers, totals and notes.

    A source gives its `target`. New rows give the model's `columns`, and then two more kinds of row stay: one with a
    word that the model knows as a category, and an empty one between others. Where the model reads only free text,
    any words may be an example, so there is no footer.
    """
    filled = (table.cells != "").any(axis=1)
    body = replace(table, cells=table.cells[filled].drop(index=table.skipped, errors="ignore"))
    is_prose = bool(columns) and all(column.is_free_text for column in columns)
    skipped = sorted({*table.skipped, *([] if is_prose else _footer(body, target))} - _known_rows(table, columns))
    kept = filled & ~filled.index.isin(skipped)
    if not kept.any():
        raise UserError(f"{table.name} has no rows below its header. Export the table again.")
    if columns:
        kept |= ~filled & (filled.index < kept.index[kept][-1])
    return replace(table, cells=table.cells[kept], skipped=skipped)


def _known_rows(table: Table, columns: Sequence[Column]) -> set[int]:
    """Among the rows that could be left out, those with a word that is a category of its column."""
    last = table.cells[(table.cells != "").any(axis=1)].tail(MAX_FOOTER_ROWS + len(table.skipped))
    cells = pd.concat([table.cells.loc[table.skipped], last])
    rows: set[int] = set()
    for column, name in zip(columns, table.find(column.name for column in columns), strict=True):
        if name and isinstance(column, CategoryColumn) and not column.is_text and len({*column.categories} - {""}) > 1:
            words = {canonical(text) for text in column.categories if any(map(str.isalpha, text))}
            rows.update(cells.index[cells[name].map(canonical).isin(words)])
    return rows


def _first_data_row(top: list[list[str]], width: int) -> int:
    """Finds the first row of a table with no header. A title is narrower, or has only words in its first cell."""
    for index, row in enumerate(top):
        is_title = width > 2 and _filled(row) == 1 and " " in row[0].strip()
        if _filled(row) and len(row) > width / 2 and not is_title:
            return index
    return 0


def are_column_numbers(header: list[str]) -> bool:
    """Whether the cells count up from 0 or 1."""
    return header in ([str(number + start) for number in range(len(header))] for start in (0, 1))


def _is_data(header: list[str], cells: pd.DataFrame, expected: Sequence[str]) -> bool:
    """Whether the row that was taken for the header is like the rows below it, in every column that can tell."""
    if are_column_numbers(header):
        return False
    wanted, alike = set(map(canonical, expected)), 0
    for name, (_, values) in zip(header, cells.items(), strict=True):
        filled = values[values != ""]
        if not name or filled.empty:
            continue
        numeric = filled.head(TOP_ROWS).str.fullmatch(NUMBER).mean() > 0.5
        if (filled == name).any() or (numeric and re.fullmatch(NUMBER, name) and canonical(name) not in wanted):
            alike += 1
        elif canonical(name) in wanted or (canonical(name) not in NA_WORDS and (numeric or not filled.is_unique)):
            return False
    return alike > len(header) / 2


def names_all(top: list[list[str]], expected: Sequence[str]) -> bool:
    """Whether the header among these rows has every expected name."""
    return bool(expected and top) and _matches(top[_header_index(top, expected)], expected) == len(expected)


def _header_index(top: list[list[str]], expected: Sequence[str]) -> int:
    """Finds the first wide row with the most expected names. Titles and export details are narrower than the table."""
    width = max(map(_filled, top))

    def fitness(index: int) -> tuple[bool, int, bool]:
        filled = _filled(_with_subheader(top, index))
        return filled > width / 2, _matches(top[index], expected), filled >= width - 1

    return max(range(len(top)), key=fitness)


def _with_subheader(top: list[list[str]], index: int) -> list[str]:
    """Returns a row with its gaps filled from the next, if that one holds options.

    SurveyMonkey writes a question once, and its options side by side in the next row, which starts with a gap.
    """
    row, below = top[index], top[index + 1] if index + 1 < len(top) else []
    if _filled(row) < 2 or not row[0].strip() or len(below) != len(row) or below[0].strip():
        return row
    is_title = 2 * _filled(row) < len(row) and not _filled(row[_filled(row) :])
    if is_title and _filled(below) == len(below) - 1:  # the row below is a header that starts with a saved index
        return row
    return [name.strip() or other for name, other in zip(row, below, strict=True)]


def _completed(header: list[str], below: list[str]) -> list[str]:
    """A column with no name takes that of the question on its left, and that of its option from the row below."""
    questions = pd.Series(header).replace("", None).ffill().fillna("").tolist()
    parts = zip(header, questions, below, strict=True)
    return [
        (name or " - ".join(filter(None, (question, option)))) if option else name for name, question, option in parts
    ]


def _extra_header_rows(cells: pd.DataFrame) -> list[int]:
    """Returns the numbers of the first rows that hold questions, units or types, unlike the cells below them."""
    top = cells.head(TOP_ROWS).to_numpy()
    used = (top != "").any(axis=1)
    numbers, top = cells.index[: len(top)][used], top[used]
    flat = pd.Series(top.ravel(), dtype="str")
    values = flat.str.fullmatch(VALUE).to_numpy().reshape(top.shape)
    filled = ~flat.str.lower().isin(NA_WORDS).to_numpy().reshape(top.shape)

    def is_header(row: int, start: int) -> bool:
        """Whether this row is a header, supposing that the examples begin at `start`."""
        numeric = values[start:].sum(axis=0) > 0.8 * np.maximum(filled[start:].sum(axis=0), 1)
        is_unit = np.char.find(top[row].astype(str), "1000 ") == 0
        fits = (numeric & values[row] & ~is_unit).sum()  # numbers in columns of numbers
        odd = (numeric & filled[row] & (~values[row] | is_unit)).sum()  # words there
        if 4 * fits > filled[row].sum():
            return False
        unseen = []  # words that no example has, in columns of categories
        for column in np.flatnonzero(filled[row] & ~numeric).tolist():
            counts = cells.iloc[:, column].loc[numbers[start] :].value_counts().drop("", errors="ignore")
            if top[row, column] in counts and len(counts) > 1:  # the column of one option holds that option's name
                return False
            if top[row, column] not in counts and (counts == 1).sum() < counts.sum() / 10:  # new values are rare
                unseen.append(top[row, column])
        # With no word among numbers, it has to follow another header, repeat a word, lack its id, or be all new.
        lacks_id = not top[row, 0] and len({*top[start:, 0]} - {""}) == len(top) - start
        is_marked = row > 0 or len({*unseen}) < len(unseen) or lacks_id or len(unseen) > 3
        return bool((odd or (unseen and is_marked)) and odd + len(unseen) > 4 * fits)

    counts = range(min(MAX_EXTRA_HEADER_ROWS, len(top) - 1), 0, -1)
    count = next((count for count in counts if all(is_header(row, count) for row in range(count))), 0)
    return numbers[:count].tolist()


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _matches(row: list[str], expected: Sequence[str]) -> int:
    return len(set(map(canonical, row)) & set(map(canonical, expected)))


def _cells(
    rows: Iterator[list[str]], width: int, first: int, table_name: str, overlong: dict[int, str] | None
) -> pd.DataFrame:
    """Gathers the rows, numbered from `first`, into columns of text. Arrow holds them, to save memory."""
    blocks = [pa.array([], pa.large_string())]
    count, blank = 0, []
    while block := list(islice(rows, BLOCK_CELLS // width)):
        flat: list[str] = []
        for number, row in enumerate(block, first + count):
            if len(row) != width:
                if len(row) <= 1 and not _filled(row):
                    blank.append(number)
                if _filled(row[width:]):
                    fault = (
                        f"{table_name}, row {number} has {len(row)} cells, but the header names {width} columns. "
                        "Name every column, and put quotation marks around a cell that holds the separator."
                    )
                    if overlong is None:
                        raise UserError(fault)
                    overlong[number] = fault
                row = row[:width] + [""] * (width - len(row))
            flat += row
        blocks.append(pa.array(flat, pa.large_string()))
        count += len(block)
        check_size(table_name, count, width)
    text = pa.concat_arrays(blocks)  # row after row
    columns = {index: text.take(np.arange(index, len(text), width)) for index in range(width)}
    cells = pd.DataFrame({index: tidy(pd.Series(column, dtype="str")) for index, column in columns.items()})
    cells = cells.set_axis(pd.RangeIndex(first, first + count))
    if width == 1:  # a blank line between rows is then an empty cell
        last = max(cells.index.difference(blank), default=0)
        blank = [number for number in blank if number > last]
    return cells.drop(index=blank)


def _footer(table: Table, target: str | None) -> list[int]:
    """Returns the numbers of the last rows that are totals or notes."""
    cells = table.cells
    footer = []
    (target,) = table.find([target]) if target else [None]
    for end in range(len(cells), max(1, len(cells) - MAX_FOOTER_ROWS), -1):
        is_stray = target is not None and _is_stray(cells, target, end - 1)
        has_target = target is not None and cells[target].iloc[end - 1] != ""
        if _is_total(cells.iloc[:end]) or _is_note(cells, end - 1) or (is_stray and has_target):
            footer = cells.index[end - 1 :].tolist()
        elif not is_stray:
            break
    return footer


def _is_stray(cells: pd.DataFrame, target: str, position: int) -> bool:
    """Whether a row such as `,,Page 1 of 1` has nothing in common with those above it, or sums them up."""
    row, above = cells.iloc[position], cells.iloc[:position]
    top = _above_footer(cells).head(TOP_ROWS)
    filled = row.index[row != ""]
    if any((above[name].str.lower() == row[name].lower()).any() for name in filled):
        return False
    numeric = [name for name, column in top.items() if column[column != ""].str.fullmatch(VALUE).mean() > 0.8]
    fitting = [name for name in filled.intersection(numeric) if _fits(row[name], top[name])]
    if target in fitting:
        *numbers, last = np.nan_to_num(np.fmax(*number_readings(cells[target].iloc[: position + 1])))
        sums_up = position > 2 and np.isclose([sum(numbers), sum(numbers) / position], last, rtol=1e-4).any()
        return bool((sums_up and len(fitting) < len(row)) or (len(fitting) == 1 and _is_captioned(cells, row, target)))
    return not fitting and (bool(numeric) or filled.tolist() == [target])


def _is_captioned(cells: pd.DataFrame, row: pd.Series, target: str) -> bool:
    """Whether a row is only a caption and an amount, like `VAT,,,19.00`, and not an example with empty cells."""
    others, body = row[row != ""].drop(target), _above_footer(cells)
    if len(others) != 1 or len(row) < 4 or ((body != "").sum(axis=1) <= 2).any():
        return False
    # P200 below P199 is an identifier.
    patterns = pd.concat([body[others.index[0]], others]).str.replace(r"\d+", "0", regex=True)
    return not patterns.duplicated().iloc[-1]


def _above_footer(cells: pd.DataFrame) -> pd.DataFrame:
    return cells.iloc[: max(len(cells) // 2, len(cells) - MAX_FOOTER_ROWS)]


def _fits(cell: str, values: pd.Series) -> bool:
    """Whether a cell is a number or date, and of the same of those two kinds as the `values`."""
    both = pd.Series([cell, values.max()], dtype="str")
    return bool(both.str.fullmatch(f"{VALUE}|{NUMBER}")[0]) and both.str.contains(r"\d[-/.]\d\d?[-/.]\d").nunique() == 1


def _is_total(cells: pd.DataFrame) -> bool:
    """Whether the last row's only word is one such as Total that is found nowhere else in its column."""
    last = cells.iloc[-1]
    words = last[last.str.contains(r"[A-Za-z]{2}")]
    if len(words) != 1 or not TOTAL.fullmatch(canonical(words.iloc[0])):
        return False
    return bool((cells[words.index[0]] == words.iloc[0]).sum() == 1)


def _is_note(cells: pd.DataFrame, position: int) -> bool:
    """Whether a row starts with words unlike those above them, and holds little else."""
    row, first = cells.iloc[position], cells.iloc[:, 0]
    above = _above_footer(cells).iloc[:, 0]
    filled, text = int((row != "").sum()), row.iloc[0]
    if filled == 1 and re.fullmatch(r"[`=*_-]{3,}", text):  # a ruled line, or the end of a Markdown block
        return True
    if not re.search(r"[^\W\d_]{2}", text) or canonical(text) in NA_WORDS or (first == text).sum() > 1:
        return False
    if (cells.iloc[:position, 1:] == row.iloc[1:]).loc[:, row.iloc[1:] != ""].any(axis=None):
        return False  # it has a class, or another value, as the rows above do
    if row.head(1).str.contains(NOTE).all() and not above.str.contains(NOTE).any():
        return filled == 1 < len(row) or (": " in text and filled <= max(2, len(row) / 2))
    set_apart = cells.index[position] > cells.index[position - 1] + 1  # by an empty row
    longer = len(text.split()) > max(1, above.str.count(" ").max() + 1) and (len(row) > 2 or text.count(" ") > 1)
    return filled == 1 < len(row) and bool(longer or (set_apart and " " in text))
