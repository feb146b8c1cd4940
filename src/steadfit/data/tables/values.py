"""Reads one column's cells as numbers, dates, booleans or categories."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from steadfit.errors import UserError
from steadfit.data.tables.table import Table, fold, respell
from steadfit.data.tables.spellings import NO_VALUE, boolean_values, date_readings, number_readings, split_units
from steadfit.schema.inputs import Spelling

NumericKind = Literal["number", "boolean", "date"]
Readings = Callable[[pd.Series], np.ndarray]


@dataclass(frozen=True)
class Distinct:
    """A column as its different texts, so that each is read once."""

    name: str
    text: pd.Series
    codes: np.ndarray  # (rows,) into `text`
    empty: np.ndarray  # (texts,) empty, or a word such as NA

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.text))


def distinct(table: Table, name: str) -> Distinct:
    codes, uniques = pd.factorize(table.cells[name])
    text = pd.Series(uniques, dtype="str")
    wide = ~text.str.isascii()  # full-width digits, no-break spaces, a typeset minus
    if wide.any():
        text[wide] = text[wide].str.normalize("NFKC").str.replace("−", "-").str.replace("’", "'")
    return Distinct(name, text, codes, text.str.lower().isin(NO_VALUE).to_numpy())


def name_words(name: str) -> list[str]:
    """`patientID`, `patient_id` and `Patient Id` all give patient, id."""
    return re.findall(r"[^\W_]+|#", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def read_categories(cells: pd.Series) -> pd.Categorical:
    """Spellings that differ only by spaces or letter case take the commonest one. An empty cell is the category ""."""
    codes, uniques = pd.factorize(cells)
    spellings = [respell(text) for text in uniques.tolist()]
    folded = [fold(text) for text in spellings]
    commonest: dict[str, str] = {}
    for _, spelling, key in sorted(zip((-np.bincount(codes)).tolist(), spellings, folded, strict=True)):
        commonest.setdefault(key, spelling)
    return pd.Categorical([commonest[key] for key in folded]).take(codes)


def read_numeric(table: Table, column: Distinct, kind: NumericKind, spelling: Spelling) -> tuple[np.ndarray, Spelling]:
    """A value for each distinct text, NaN if it has none; and the spelling, with the order of dates filled in."""
    if kind == "boolean":
        return boolean_values(column.text), spelling
    if kind == "number":
        return _read_numbers(table, column, spelling.unit), spelling
    readings = date_readings(column.text, digits_only="date" in name_words(column.name))
    choice = _choose(table, readings, date_readings)
    if choice is None and spelling.day_first is not None and not _evidence(readings):
        choice = 0 if spelling.day_first else 1
    values = _settle(table, column, readings, choice, "may have the day or the month first. Write dates as 2024-01-31")
    return values, spelling.model_copy(update={"day_first": None if choice is None else choice == 0})


def _read_numbers(table: Table, column: Distinct, unit: str) -> np.ndarray:
    digits, units = split_units(column.text)
    readings = number_readings(digits)
    readings[:, ~units.isin(["", unit])] = np.nan
    readings[:, units == "%"] /= 100  # as a spreadsheet holds it
    # Numbers that were stored as numbers say nothing of how someone typed the text in other columns.
    is_text = table.origin in ("text", "semicolons")
    choice = _choose(table, readings, (lambda text: number_readings(split_units(text)[0])) if is_text else None)
    if table.origin in ("text", "frame") and not digits.str.contains(",", regex=False).any():
        # Here 1.234 is a decimal. Decimal commas in another column cast doubt on that, but may be lists, like 2,3.
        choice = None if choice == 1 and not _evidence(readings) else choice or 0
    problem = "may have a decimal mark or a thousands separator. Remove thousands separators, or show one more decimal"
    return _settle(table, column, readings, choice, problem)


def _choose(table: Table, readings: np.ndarray, read_other: Readings | None) -> int | None:
    """Which reading holds, going by this column's other cells or else by the top of the whole table."""
    evidence = _evidence(readings)
    if not evidence and read_other and _ambiguous(readings).any():
        for _, cells in table.cells.head(1000).items():
            other = read_other(cells)
            if np.isfinite(other).any(axis=0).sum() > (cells != "").sum() / 2:
                evidence |= _evidence(other)
    return evidence.pop() if len(evidence) == 1 else None


def _evidence(readings: np.ndarray) -> set[int]:
    """The readings that are the only possible one for some text."""
    valid = np.isfinite(readings)
    return {index for index in (0, 1) if (valid[index] & ~valid[1 - index]).any()}


def _ambiguous(readings: np.ndarray) -> np.ndarray:
    return np.isfinite(readings).all(axis=0) & (readings[0] != readings[1])


def _settle(table: Table, column: Distinct, readings: np.ndarray, choice: int | None, problem: str) -> np.ndarray:
    ambiguous = _ambiguous(readings)
    if choice is None and ambiguous.any():
        position = int(ambiguous[column.codes].argmax())
        raise UserError(f"{table.cell(column.name, position)} {problem}, in the whole column.")
    return np.where(ambiguous, readings[choice or 0], np.fmax(*readings))
