"""Parts the lines of a text file into cells, whatever separates them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise

from steadfit.errors import UserError
from steadfit.inputs.table.names import canonical, name_words

SEPARATORS = "\t;|,"  # the comma comes last and so loses ties: it may be a decimal mark
TOP_LINES, TOP_CHARACTERS = 200, 1_000_000  # these tell the separator
STRAY_QUOTE = r'(?!"(?:[^"]|"")*+"$)"'  # starts a cell that is not quoted as a whole
LONGEST_CELL = 10_000_000  # characters. A whole document can pass the default of 131,072.


def delimited_rows(
    lines: Iterator[str], name: str, suffix: str = ".csv", alone: str | None = None
) -> tuple[str, Iterator[list[str]]]:
    """Returns the separator and the rows. If the first line is just the column name `alone`, commas are text."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    top, size = [], 0
    for line in islice(lines, TOP_LINES):
        top.append(line)
        size += len(line)
        if size > TOP_CHARACTERS and len(top) > 2:
            break
    is_alone = alone and top and canonical(top[0].strip().strip('"')) == canonical(alone)
    separator = "\t" if is_alone else _separator(top, suffix)
    lines = chain(top, lines)
    if separator == " " and top[0].startswith('"'):  # R writes a quotation mark inside a cell as \"
        top, lines = [*map(_doubled_quotes, top)], map(_doubled_quotes, lines)
    if separator in "\t|" and top and not is_alone:
        marks = Counter(line.count(separator) for line in top).most_common(1)[0][0]
        lines = _with_stray_quotes_kept(lines, separator, marks)
    rows = _records(lines, separator, name)
    return separator, chain([["", *next(rows)]], rows) if _has_row_names(top, separator) else rows


def _with_stray_quotes_kept(lines: Iterator[str], separator: str, marks: int) -> Iterator[str]:
    """Quotes the cells of a line that has a stray quotation mark, since many files with tabs quote nothing.

    The line has to be one whole row, with `marks` separators like its neighbours.
    """
    were_whole = True
    for line, following in pairwise(chain(lines, [""])):
        is_whole = line.count(separator) == marks > 0
        if '"' in line and were_whole and is_whole and (following.count(separator) == marks or not following):
            cells = line.rstrip("\r\n").split(separator)
            if any(re.match(STRAY_QUOTE, cell.strip()) for cell in cells):
                line = separator.join('"' + cell.replace('"', '""') + '"' for cell in cells) + "\n"
        were_whole = is_whole or (were_whole and not line.strip())
        yield line


def _doubled_quotes(line: str) -> str:
    return line.replace('\\"', '""')


def _separator(top: list[str], suffix: str) -> str:
    """Returns the separator that parts most lines evenly. A space is the last resort, except in a file from R."""
    if top and re.fullmatch(r'"[^"]*"(?: "[^"]*")+\s*', top[0]):
        return " "
    best = max(SEPARATORS, key=lambda separator: _even_rows(top, separator))
    filled = [line.strip() + "\n" for line in top if line.strip()]
    is_spaced = suffix not in (".csv", ".tsv") and _even_rows(filled, " ") >= max(2, len(filled) - 1)
    # With decimal commas, the comma parts all lines evenly too, but not the header.
    return " " if is_spaced and best not in filled[0] and " " in filled[0] else best


def _even_rows(lines: list[str], separator: str) -> int:
    """Counts the rows that have the commonest number of cells under this separator."""
    widths = Counter(map(len, _top_rows(lines, separator)))
    return max((count for width, count in widths.items() if width > 1), default=0)


def _top_rows(lines: list[str], separator: str) -> list[list[str]]:
    try:
        return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def _has_row_names(top: list[str], separator: str) -> bool:
    """Whether the header leaves out a first column of row names, as R's `write.table` does.

    A stray separator in each row makes the header one short too, and must not shift the columns.
    """
    header, *rows = _top_rows(top, separator) or [[]]
    rows = [row for row in rows[: TOP_LINES - 2] if row]  # the last may be cut short
    if not (rows and header and header[0]) or {len(row) for row in rows} != {len(header) + 1}:
        return False
    names = [row[0] for row in rows]
    if len({*names}) < len(names) or 2 * sum(bool(row[-1]) for row in rows) <= len(rows):
        return False
    if top[0].startswith('"') and re.match(r'"\d+"', top[1]):
        return True
    is_quoted = top[0].startswith('"') and top[1].startswith('"')
    is_counted = names == [str(number + 1) for number in range(len(names))]
    are_words = separator in "\t " and not any(re.fullmatch(r"[-\d.,]+", name) for name in names)
    return "id" not in name_words(header[0]) and (is_quoted or is_counted or are_words)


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
