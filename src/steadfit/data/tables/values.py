"""Reads a column's text as numbers, dates, booleans or categories.

1,234 and 01/02/2024 each have two readings. The `readings` functions give both, as an array (2, texts) with NaN where
a reading makes no sense, and the other cells then decide between them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.data.tables.table import Table
from steadfit.data.tables.text import canonical, category_key, name_words, respell
from steadfit.errors import UserError
from steadfit.schema.inputs import CategoryColumn, Column, Match, NumericKind, Spelling

# These mean "no value" among numbers, dates and identifiers only. As a category, NA may be North America.
NA_WORDS = ["", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "missing", "\\n", "--", *"?.-–—"]
# By default, pandas turns these into NaN as it reads a file.
PANDAS_NA = {"NA", "N/A", "n/a", "#NA", "<NA>", "NaN", "-NaN", "nan", "-nan", "NULL", "null", "None"}
TRUE = ["true", "yes", "t", "y", "1", "1.0"]
FALSE = ["false", "no", "f", "n", "0", "0.0"]

WITH_UNIT = (
    r"^(?P<sign>[+-]?)(?P<before>[$€£¥₹]?) ?(?P<digits>[+-]?[.,]?\d(?:[\d.,' ]*\d)?)"
    r"(?P<after> ?[%$€£¥₹]| ?°[CF]?| [\pL/]{1,8}[23]?|[a-zμ]{1,3})?$"
)
DATE_AND_TIME = (
    r"^(?P<date>[0-9a-z][0-9a-z ,./-]{4,18}\d)??(?:(?:^|t|,? )(?P<hour>[01]?\d|2[0-3])(?P<rest>:[0-5]\d"
    r"(?::[0-5]\d(?:\.\d+)?)?) ?(?P<half>[ap]m)? ?(?:z|utc|gmt|(?P<zone>[+-]\d\d:?(?:\d\d)?))?)?$"
)
MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
DATE_REWRITES = {  # in this order, before the formats are tried
    r"^(\d\d?)(?:st|nd|rd|th|\.)?[- ]?([a-z]+)[.,]?[- ]?(\d+)$": r"\1 \2 \3",  # 31st jan. 2024
    r"^([a-z]+)\.?[- ](\d\d?)(?:st|nd|rd|th)?,?[- ](\d{4})$": r"\2 \1 \3",  # january 31, 2024
    **{f" (?:{'|'.join(name[:end] for end in range(3, len(name) + 1))}) ": f" {name[:3]} " for name in MONTHS},  # sept
    r"^(?:\d\.\d\d?|\d\d\.\d)\.\d\d$": "",  # 1.2.10 is a version
    r".*0000.*": "",  # databases write the year 0000 for an unknown date
}
ONE_ORDER = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%d %b %Y", "%d %b %y"]
DAY_FIRST = ["%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", "%d-%m-%y"]
MONTH_FIRST = ["%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y", "%m-%d-%y"]
EXCEL_1970 = 25_569  # a spreadsheet's number for the first day of 1970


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

    def first_row(self, chosen: np.ndarray) -> int:
        """The position of the first row whose text is marked in `chosen`."""
        return int(chosen[self.codes].argmax())


def distinct(table: Table, name: str) -> Distinct:
    codes, uniques = pd.factorize(table.cells[name])
    text = pd.Series(uniques, dtype="str")
    wide = ~text.str.isascii()  # full-width digits, no-break spaces, a typeset minus
    if wide.any():
        text[wide] = text[wide].str.normalize("NFKC").str.replace("−", "-").str.replace("’", "'")
    return Distinct(name, text, codes, text.str.lower().isin(NA_WORDS).to_numpy())


def read_columns(table: Table, columns: Sequence[Column]) -> pd.DataFrame:
    """New rows as typed columns, under the names in `columns`. The table's other columns are passed over."""
    found = table.find(column.name for column in columns)
    if missing := [f'"{column.name}"' for column, name in zip(columns, found, strict=True) if name is None]:
        raise UserError(
            f"{table.name} lacks the column{'s' * (len(missing) > 1)} {', '.join(missing)}, which the model needs. "
            f"Its columns are: {', '.join(table.cells)}. Add or rename what is missing; cells may be empty."
        )
    pairs = zip(columns, found, strict=True)
    return pd.DataFrame({column.name: _read_as(table, str(name), column) for column, name in pairs})


def _read_as(table: Table, name: str, column: Column) -> np.ndarray | pd.Categorical:
    if column.kind == "category":
        known = column.categories if isinstance(column, CategoryColumn) else []
        return read_categories(_faithful_cells(table, name, known), column.spelling.match)
    texts = distinct(table, name)
    values, _ = read_numeric(table, texts, column.kind, column.spelling)
    unparsed = np.isnan(values) & ~texts.empty & ~texts.text.isin(column.spelling.na_values).to_numpy()
    if unparsed.any():
        unit = f" in {column.spelling.unit}" if column.spelling.unit else ""
        wanted = {"number": f"a number{unit}", "boolean": "true or false", "date": "a date such as 2024-01-31"}
        cell = table.cell(name, texts.first_row(unparsed))
        raise UserError(f"{cell} is not {wanted[column.kind]}. Correct the cell, or empty it.")
    return values[texts.codes]


def _faithful_cells(table: Table, name: str, known: list[str]) -> pd.Series:
    """A category column's text. Refuses a typed value that may have been another category before it was parsed."""
    cells = table.cells[name]
    if table.typed is None:
        return cells
    by_value = {category_key(text, "value") for text in known}
    digits_matter = len(by_value) < len(set(map(canonical, known)))  # the model tells 007 from 7
    lost = [] if table.nan_is_empty else [text for text in known if canonical(text) in map(canonical, PANDAS_NA)]
    texts = cells.tolist()
    for row, value in enumerate(table.typed[name].array):
        if isinstance(value, str) or value is None:
            continue
        if lost and pd.isna(value) is True:
            raise UserError(
                f'{table.name}, row {cells.index[row]}: NaN in column "{name}" may be an empty cell or the category '
                f'"{lost[0]}". Load the data with keep_default_na=False, or write "" for an empty cell.'
            )
        if not pd.api.types.is_number(value) or not texts[row]:
            continue
        texts[row] = category_key(texts[row], "value")
        if pd.api.types.is_float(value) and 2.0 ** (np.finfo(type(value)).nmant + 1) <= abs(value) < np.inf:
            problem = "is a float too large to hold every digit of a category"
        elif digits_matter and texts[row] in by_value:
            problem = "is a number, but the model tells categories apart by how their digits are written"
        else:
            continue
        raise UserError(f"{table.cell(name, row)} {problem}. Give the column as text, such as with dtype=str.")
    return pd.Series(texts, dtype="str")


def choose_match(cells: pd.Series) -> Match:
    """The loosest comparison that keeps the source's categories apart.

    Letter case counts only where nothing else tells the values apart, as in the genotypes AA, Aa and aa.
    """
    texts = cells.unique().tolist()
    keys = set(map(canonical, texts))
    filled = {category_key(text, "case") for text in texts if canonical(text) not in NA_WORDS}
    if len(filled) > 1 and len(keys - {*NA_WORDS}) == 1:
        return "case"
    return "value" if len({category_key(text, "value") for text in texts}) == len(keys) else "text"


def read_categories(cells: pd.Series, match: Match = "text") -> pd.Categorical:
    """The spellings of one category take the commonest. An empty cell is the category ""."""
    codes, uniques = pd.factorize(cells)
    spellings = [respell(text) for text in uniques.tolist()]
    keys = [category_key(text, match) for text in spellings]
    commonest: dict[str, str] = {}
    for _, spelling, key in sorted(zip((-np.bincount(codes)).tolist(), spellings, keys, strict=True)):
        commonest.setdefault(key, spelling)
    return pd.Categorical([commonest[key] for key in keys]).take(codes)


def read_numeric(table: Table, column: Distinct, kind: NumericKind, spelling: Spelling) -> tuple[np.ndarray, Spelling]:
    """A value for each distinct text, NaN if it has none; and the spelling, with the order of dates filled in."""
    if kind == "boolean":
        lower = column.text.str.lower()
        return np.select([lower.isin(TRUE), lower.isin(FALSE)], [1.0, 0.0], np.nan), spelling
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
        # 1.234 is a decimal here, unless another column has decimal commas. Those may be lists like 2,3, so ask.
        choice = None if choice == 1 and not _evidence(readings) else choice or 0
    problem = "may have a decimal mark or a thousands separator. Remove thousands separators, or show one more decimal"
    return _settle(table, column, readings, choice, problem)


def _choose(table: Table, readings: np.ndarray, read_other: Callable[[pd.Series], np.ndarray] | None) -> int | None:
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
        raise UserError(f"{table.cell(column.name, column.first_row(ambiguous))} {problem}, in the whole column.")
    return np.where(ambiguous, readings[choice or 0], np.fmax(*readings))


def split_units(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The digits and the unit of `$1,200` or `39.1 mm`. Any other text is left whole, with no unit."""
    others = text[~text.str.fullmatch(r"[-\d.,]*")]
    if others.empty:
        return text, pd.Series("", text.index, dtype="str")
    text = text.str.replace(r"^\(([$€£¥₹]?\d[\d.,]*)\)$", r"-\1", regex=True)  # an accountant's negative number
    parts = _extract(text[others.index], WITH_UNIT).reindex(text.index, fill_value="")
    units = parts["before"] + parts["after"].str.strip()
    return text.mask(units != "", parts["sign"] + parts["digits"]), units


def number_readings(text: pd.Series) -> np.ndarray:
    """With a decimal point, and with a decimal comma."""
    return np.stack([_numbers(text, ".", ","), _numbers(text, ",", ".")])


def _numbers(text: pd.Series, decimal: str, thousands: str) -> np.ndarray:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+)"
    valid = text.str.fullmatch(rf"[+-]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d{{1,3}})?")
    digits = pa.array(text[valid])
    for old, new in ((thousands, ""), (" ", ""), ("'", ""), (decimal, ".")):
        digits = pc.replace_substring(digits, old, new)
    values = np.full(len(text), np.nan)
    values[valid] = np.asarray(digits.cast(pa.float64()))
    return np.where(np.isfinite(values), values, np.nan)


def date_readings(text: pd.Series, digits_only: bool = False) -> np.ndarray:
    """Days since 1970, with the day first and with the month first. A time with a zone is turned into UTC.

    `digits_only` also admits 20240131 and a spreadsheet's day number, which otherwise are plain numbers.
    """
    parts = _extract(text.str.lower(), DATE_AND_TIME)
    codes, uniques = pd.factorize(parts["date"])
    dates = pd.Series(uniques, dtype="str")
    for pattern, replacement in DATE_REWRITES.items():
        dates = dates.str.replace(pattern, replacement, regex=True)
    days = np.stack([_days(dates, ONE_ORDER + formats) for formats in (DAY_FIRST, MONTH_FIRST)])[:, codes]

    timed = (parts["hour"] != "").to_numpy()
    days[:, timed & (parts["date"] == "")] = 0  # a time of day alone
    # Times are rewritten as ISO 8601, which pandas reads far quicker than a format with %p or %z.
    time = parts[timed]
    hour = time["hour"].astype(int)
    hour = hour.where(time["half"] == "", hour % 12 + 12 * (time["half"] == "pm")).astype("str").str.zfill(2)
    days[:, timed] += _days("1970-01-01T" + hour + time["rest"] + time["zone"].str.rstrip(":"), ["ISO8601"])

    if digits_only:
        serial = text.str.fullmatch(r"[1-6]\d{4}(?:\.\d+)?")
        days[:, serial] = text[serial].to_numpy(float) - EXCEL_1970
        packed = text.str.fullmatch(r"(?:19|20)\d{6}")
        days[:, packed] = _days(text[packed], ["%Y%m%d"])
    return days


def _days(text: pd.Series, formats: list[str]) -> np.ndarray:
    """Days since 1970 by the first format that fits, or NaN."""
    days = np.full(len(text), np.nan)
    for date_format in formats:
        if (unread := np.isnan(days) & (text != "").to_numpy()).any():
            times = pd.to_datetime(text[unread], format=date_format, errors="coerce", utc=True)
            days[unread] = (times - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(days=1)
    return days


def _extract(text: pd.Series, pattern: str) -> pd.DataFrame:
    """Like `Series.str.extract`, which loops in Python, but with "" for no match."""
    found = pc.extract_regex(pa.array(text), pattern)
    groups = {group.name: pc.struct_field(found, group.name).fill_null("") for group in found.type}
    return pd.DataFrame({name: pd.array(group, dtype="str") for name, group in groups.items()}, index=text.index)
