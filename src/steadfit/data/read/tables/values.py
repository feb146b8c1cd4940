"""Reads a column's text as numbers, dates, booleans or categories. For new rows, start at `read_columns`.

1,234 and 01/02/2024 can each be read two ways. So `readings` is an array (2, texts) that holds both values, with NaN
where one makes no sense. A `choice` is 0 or 1: the reading that the other cells speak for.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.data.read.tables.categories import faithful_cells, read_categories, read_tags
from steadfit.data.read.tables.notation import (
    DAY_MILLISECONDS,
    date_readings,
    durations,
    number_readings,
    split_magnitudes,
    split_units,
)
from steadfit.data.read.tables.table import NA_WORDS, Table
from steadfit.errors import UserError
from steadfit.inputs.table.names import FALSE, TRUE
from steadfit.inputs.text.contacts import masked_texts, with_plain_marks
from steadfit.inputs.text.words import with_only
from steadfit.schema.inputs import CategoryColumn, Column, ColumnFormat, NumericKind, digest

MANY = 20  # different values; with fewer, a column is taken for a set of categories
YES_NO = ["true", "false", "yes", "no"]
TOP_ROWS = 1000  # so many rows of the other columns may settle an ambiguous one
PLAIN, LIKE_THOUSANDS = r"^(-?\d{1,99}(\.\d+)?)?$", r"^-?[1-9]\d{0,2}\.\d{3}$"
FEW_CELLS = 4  # so many bad cells may be slips, even if the column has no others

Parser = Callable[[pd.Series], np.ndarray]  # from texts to their readings


class BadCells(UserError):
    """Some cells of a column cannot be read, though the others may be fine. The message names the first."""

    rows: np.ndarray  # their positions
    problem: str


@dataclass(frozen=True)
class Distinct:
    """A column as its different texts, so that each is read once."""

    table: Table
    name: str
    text: pd.Series
    codes: np.ndarray  # (rows,) into `text`
    empty: np.ndarray  # (texts,) empty, or a word such as NA

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.text))

    @property
    def filled(self) -> pd.Series:
        return self.text[~self.empty]

    def cell(self, chosen: np.ndarray) -> str:
        """Starts a message about the first cell whose text is marked in `chosen`."""
        return self.table.cell(self.name, int(chosen[self.codes].argmax()))


def distinct(table: Table, name: str) -> Distinct:
    codes, uniques = table.cells[name].array.factorize()
    text = pd.Series(uniques, dtype="str")
    wide = ~np.asarray(pc.string_is_ascii(pa.array(uniques)))  # full-width digits, no-break spaces, a typeset minus
    if wide.any():
        text[wide] = text[wide].str.normalize("NFKC").str.replace("−", "-").str.replace("’", "'")
    return Distinct(table, name, text, codes, _among(text, NA_WORDS))


def unparsed_rows(table: Table, name: str, values: pd.Series) -> np.ndarray:
    """Whether each cell of a numeric column holds text that was read as empty."""
    texts = distinct(table, name)
    return values.isna().to_numpy() & ~texts.empty[texts.codes]


def _among(text: pd.Series, words: list[str]) -> np.ndarray:
    """Whether each text is one of the words, in any letter case."""
    lower = pc.utf8_lower(pa.array(text.array))
    return np.asarray(pc.is_in(lower, pa.array(words, lower.type)))


def are_booleans(text: pd.Series) -> bool:
    """Whether these different texts are all ways to write true and false, as in a file that has both True and 1."""
    lower = text.str.lower()
    return bool(len(text) <= 20 and lower.isin(TRUE + FALSE).all() and lower.isin(YES_NO).any())


def read_columns(table: Table, columns: Sequence[Column], faults: dict[int, str] | None = None) -> pd.DataFrame:
    """Reads new rows as a model's `columns` describe them. The table's other columns are passed over.

    Given `faults`, a row with a bad cell is no error. It is left out, and its position and message are added there.
    """
    table = table.with_whole_lists([column.name for column in columns if column.format.separator])
    found = table.find(column.name for column in columns)
    if missing := [f'"{column.name}"' for column, name in zip(columns, found, strict=True) if name is None]:
        noun = "columns" if len(missing) > 1 else "column"
        raise UserError(
            f"{table.name} lacks the {noun} {', '.join(missing)}, which the model needs. "
            f"Its columns are: {', '.join(table.cells)}. Add or rename what is missing; cells may be empty."
        )
    # Where the source's columns wrote dates in both orders, one column says nothing of another.
    both_orders = {True, False} <= {column.format.day_first for column in columns}
    values = {}
    for column, name in zip(columns, map(str, found), strict=True):
        seen = replace(table, cells=table.cells[[name]]) if both_orders and column.kind == "date" else table
        values[column.name] = _read_good_cells(seen, name, column, faults)
    rows = pd.DataFrame(values, copy=False)
    return rows.drop(index=list(faults)) if faults else rows


def _read_good_cells(
    table: Table, name: str, column: Column, faults: dict[int, str] | None
) -> np.ndarray | pd.Categorical:
    """Reads the column without its bad cells. If they are most of what it holds, the column itself is at fault."""
    try:
        return _read_as(table, name, column)
    except BadCells as error:
        if faults is None:
            raise
        texts = distinct(table, name)
        if len(error.rows) > max(FEW_CELLS, texts.counts[~texts.empty].sum() / 2):
            raise UserError(f"{error} Most of the column is like that: {len(error.rows):,} cells.") from None
        for row in error.rows.tolist():
            faults.setdefault(row, f"{table.cell(name, row)} {error.problem}")
        cells = table.cells[name].copy()
        cells.iloc[error.rows] = ""
        return _read_good_cells(table.with_column(name, cells), name, column, faults)


def _bad_cells(column: Distinct, bad: np.ndarray, problem: str) -> BadCells:
    error = BadCells(f"{column.cell(bad)} {problem}")
    error.rows, error.problem = np.flatnonzero(bad[column.codes]), problem
    return error


def _read_as(table: Table, name: str, column: Column) -> np.ndarray | pd.Categorical:
    table.refuse_unsaved_formulas(name)
    length = table.list_lengths.get(name, 0)
    if length not in (0, column.format.list_length):
        raise UserError(
            f'{table.name}: the lists in column "{name.rpartition("[")[0]}" have {length} values, and the model '
            f"was trained on {column.format.list_length}. Make them as the source's were made."
        )
    if column.format.separator:
        return read_tags(table.cells[name], column.format.separator)
    if column.is_text:
        return pd.Categorical(read_texts(table.cells[name], column.format))
    if column.kind == "category":
        known = column.known if isinstance(column, CategoryColumn) else []
        return read_categories(faithful_cells(table, name, known, column.format), column.format.match)
    plain = _plain_numbers(table, name, column.format) if is_plain(column) else None
    if plain is not None:
        return plain
    texts = distinct(table, name)
    values, _ = read_numeric(texts, column.kind, column.format)
    unparsed = np.isnan(values) & ~texts.empty
    if unparsed.any():  # text that the source had too counts as empty
        unparsed[unparsed] = ~texts.text[unparsed].map(digest).isin(column.format.na_digests)
    if unparsed.any():
        unit = f" in {column.format.unit}" if column.format.unit else ""
        wanted = {"number": f"a number{unit}", "boolean": "true or false", "date": "a date such as 2024-01-31"}
        if column.format.duration:
            wanted["number"] = "a duration such as 26:30:00 or 1 day, 2:30:00"
        raise _bad_cells(texts, unparsed, f"is not {wanted[column.kind]}. Correct the cell, or empty it.")
    return values[texts.codes]


def read_texts(cells: pd.Series, column_format: ColumnFormat) -> pd.Series:
    """Returns the texts as a model reads them, which is also how they are stored and shown."""
    return without_private(with_plain_marks(cells), column_format) if column_format.masked else cells


def without_private(texts: pd.Series, column_format: ColumnFormat) -> pd.Series:
    """Masks contact details, and drops the rare words of a column that keeps only shared ones."""
    masked = masked_texts(texts)
    return masked if column_format.only_words is None else with_only(masked, column_format.only_words)


def is_plain(column: Column) -> bool:
    """Whether a number such as 25.5 means just that in this column."""
    written = column.format
    return column.kind == "number" and not (written.duration or written.needs_unit or written.thousands_mark == ".")


def _plain_numbers(table: Table, name: str, source: ColumnFormat) -> np.ndarray | None:
    """A shortcut for a column of numbers that have only one reading. Returns None for any other column."""
    if name in table.numbers:
        return table.numbers[name]
    text = pa.array(table.cells[name].array)
    if not pc.all(pc.match_substring_regex(text, PLAIN)).as_py():
        return None
    if pc.any(pc.match_substring_regex(text, LIKE_THOUSANDS)).as_py():
        others = _top_evidence(table, _readings_with_units) if table.is_delimited else set()
        if source.decimal_mark != "." or 1 in others:
            return None
    return np.array(pc.replace_substring_regex(text, "^$", "nan").cast(pa.float64()))


def read_numeric(column: Distinct, kind: NumericKind, column_format: ColumnFormat) -> tuple[np.ndarray, ColumnFormat]:
    """Returns each distinct text's value, or NaN; and the format, completed with what the cells settled."""
    if kind == "boolean":
        return np.where(_among(column.text, TRUE), 1, np.where(_among(column.text, FALSE), 0, np.nan)), column_format
    if kind == "number":
        return _read_numbers(column, column_format)
    return _read_dates(column, column_format)


def _read_dates(column: Distinct, column_format: ColumnFormat) -> tuple[np.ndarray, ColumnFormat]:
    table = column.table
    readings = date_readings(column.text, column_format.digit_dates, column_format.first_year)
    if table.is_json:
        # Shorter numbers may be seconds, or years.
        readings = _or_milliseconds(readings, column, 0 if column.text.str.fullmatch(r"-?\d{11,}").any() else np.inf)
    choice = _choose(table, readings, date_readings)
    if choice is None and column_format.day_first is not None and not _evidence(readings):
        choice = 0 if column_format.day_first else 1
    elif choice is not None and column_format.day_first == (choice == 1):
        _refuse_scant_evidence(column, readings, choice, date_readings)
    values = _settle(column, readings, choice, "may have the day or the month first. Write dates as 2024-01-31")
    return values, column_format.model_copy(update={"day_first": None if choice is None else choice == 0})


def _read_numbers(column: Distinct, column_format: ColumnFormat) -> tuple[np.ndarray, ColumnFormat]:
    table = column.table
    typed = table.typed[column.name] if table.typed is not None else pd.Series(dtype="str")
    if column_format.duration:
        values = durations(column.text, column_format.duration)
        # Only a typed duration is known to be in days.
        if column_format.in_days or table.origin == "excel" or any(isinstance(value, timedelta) for value in typed):
            values = np.fmax(values, number_readings(column.text)[0])
        return _or_milliseconds(values, column, least=1000) if table.is_json else values, column_format

    text, factors = split_magnitudes(column.text) if column_format.magnitudes else (column.text, np.ones(1))
    digits, units = split_units(text, column_format.unit)
    readings = number_readings(digits) * factors
    readings[:, ~units.isin(["", column_format.unit])] = np.nan
    readings[:, units == "%"] /= 100  # as a spreadsheet holds it
    if column_format.needs_unit:
        _refuse_bare_percentages(column, np.where(units == "", np.abs(np.fmax(*readings)), 0))
    if typed.dtype.kind == "f":
        choice: int | None = 0
        fractional = readings[0] % 1 > 0
        if column_format.thousands_mark == "." and not column_format.decimal_mark and fractional.any():
            raise UserError(
                f"{column.cell(fractional)} has decimals, but the source had whole "
                'numbers with a point between thousands. Load the data with thousands=".", or give it as text.'
            )
    else:
        choice = _choose_decimal_mark(column, digits, readings, column_format)
    problem = "may have a decimal mark or a thousands separator. Remove thousands separators, or show one more decimal"
    values = _settle(column, readings, choice, problem)

    # New files are read by the marks that this one used.
    marks = {}
    for index, mark in enumerate(".,"):
        written = digits.str.contains(mark, regex=False).to_numpy() & np.isfinite(values)
        as_decimal = (values == readings[index])[written]
        if as_decimal.any() != (~as_decimal).any():
            marks["decimal_mark" if as_decimal.any() else "thousands_mark"] = mark
    return values, column_format.model_copy(update=marks)


def _or_milliseconds(days: np.ndarray, column: Distinct, least: float) -> np.ndarray:
    """Reads 0 and whole numbers from `least` up as milliseconds, as pandas writes dates and durations in JSON."""
    numbers = column.text.where(column.text.str.fullmatch(r"-?\d{1,15}")).to_numpy(float)
    return np.where((np.abs(numbers) >= least) | (numbers == 0), numbers / DAY_MILLISECONDS, days)


def _refuse_bare_percentages(column: Distinct, bare: np.ndarray) -> None:
    """A spreadsheet holds 45% as 0.45. Anywhere else, 45 and 0.45 could each mean 45%."""
    unclear = bare > (1 if column.table.origin == "excel" else 0)
    if unclear.any():
        problem = (
            "has no % sign, but the column holds percentages, "
            "so it could be a hundred times too large or too small. Write each as a percentage, such as 25%."
        )
        raise _bad_cells(column, unclear, problem)


def _choose_decimal_mark(column: Distinct, digits: pd.Series, readings: np.ndarray, source: ColumnFormat) -> int | None:
    """Returns 0 for a point, 1 for a comma, or None. The column decides, then the model's source, then the file."""
    table = column.table
    # Numbers that were stored as numbers say nothing of how someone typed the text in other columns.
    choice = _choose(table, readings, _readings_with_units if table.is_delimited else None)
    unsettled = "".join(digits[_ambiguous(readings)])
    # What the source's use of each unsettled mark would make the choice
    remembered = {
        {source.thousands_mark: 1 - index, source.decimal_mark: index}.get(mark)
        for index, mark in enumerate(".,")
        if mark in unsettled
    }
    if not _evidence(readings) and len(remembered) == 1 and None not in remembered:
        return remembered.pop() if choice is None or choice in remembered else None
    if choice is not None and 1 - choice in remembered:
        _refuse_scant_evidence(column, readings, choice, None)
    if table.origin in ("text", "frame") and not digits.str.contains(",", regex=False).any():
        # 1.234 is a decimal here, unless another column has decimal commas. Those may be lists like 2,3, so ask.
        return None if choice == 1 and not _evidence(readings) else choice or 0
    return choice


def _choose(table: Table, readings: np.ndarray, read_other: Parser | None) -> int | None:
    """Which reading holds, going by this column's other cells or else by the top of the whole table."""
    evidence = _evidence(readings)
    if not evidence and read_other and _ambiguous(readings).any():
        evidence = _top_evidence(table, read_other)
    return evidence.pop() if len(evidence) == 1 else None


def _readings_with_units(text: pd.Series) -> np.ndarray:
    return number_readings(split_units(text)[0])


def _top_evidence(table: Table, read: Parser) -> set[int]:
    """Returns the readings that some cell near the top of the table requires, in any column."""
    if read not in table.format_cache:
        table.format_cache[read] = set[int]().union(*map(_evidence, _read_top(table, read).values()))
    return {*table.format_cache[read]}


def _read_top(table: Table, read: Parser) -> dict[str, np.ndarray]:
    """Returns the readings of the first rows, for each column in which most cells have one."""
    top = table.cells.head(TOP_ROWS)
    cells = top.to_numpy(object).T
    codes, texts = pd.factorize(cells.ravel())
    readings = read(pd.Series(texts, dtype="str"))[:, codes].reshape(2, *cells.shape)
    mostly = np.isfinite(readings).any(axis=0).sum(axis=1) > (cells != "").sum(axis=1) / 2
    return {name: readings[:, place] for place, name in enumerate(top.columns.tolist()) if mostly[place]}


def _refuse_scant_evidence(column: Distinct, readings: np.ndarray, choice: int, read_other: Parser | None) -> None:
    """Refuses a `choice` that differs from the model's source and rests on a few cells, which may be slips."""
    ambiguous = _ambiguous(readings)
    if not ambiguous.any():
        return
    by_column = {column.name: readings[:, column.codes]}
    if read_other and not _evidence(readings):
        by_column = _read_top(column.table, read_other)
    against = {name: np.isfinite(both[choice]) & np.isnan(both[1 - choice]) for name, both in by_column.items()}
    name = max(against, key=lambda name: against[name].sum())
    unclear = _ambiguous(by_column[name]).sum()
    # With up to three decimals, about one number in ten shows which mark is the decimal one.
    if against[name].sum() < max(2, min(5, unclear), unclear / 20):
        raise UserError(
            f"{column.table.cell(name, int(against[name].argmax()))} is not written as the model's source was, so "
            f'"{column.text[ambiguous].iloc[0]}" in column "{column.name}" has two readings. Write every cell as in '
            "the source, or write dates as 2024-01-31 and numbers with no thousands separator."
        )


def _evidence(readings: np.ndarray) -> set[int]:
    """The readings that are the only possible one for some text."""
    valid = np.isfinite(readings)
    return {index for index in (0, 1) if (valid[index] & ~valid[1 - index]).any()}


def _ambiguous(readings: np.ndarray) -> np.ndarray:
    return np.isfinite(readings).all(axis=0) & (readings[0] != readings[1])


def _settle(column: Distinct, readings: np.ndarray, choice: int | None, problem: str) -> np.ndarray:
    """Returns one value for each text. If one is ambiguous and there is no `choice`, the error states the `problem`."""
    ambiguous = _ambiguous(readings)
    if choice is None and ambiguous.any():
        raise UserError(f"{column.cell(ambiguous)} {problem}, in the whole column.")
    return np.where(ambiguous, readings[choice or 0], np.fmax(*readings))
