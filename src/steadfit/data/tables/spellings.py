"""The ways in which numbers, dates and booleans are written.

1,234 and 01/02/2024 each have two readings, so these functions give both, as an array (2, texts) with NaN where
a reading makes no sense. `table_values` chooses between them.
"""

import calendar
import re
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# These mean "no value" among numbers, dates and identifiers only. As a category, NA may be North America.
NO_VALUE = [
    "",
    "na",
    "n/a",
    "n.a.",
    "<na>",
    "nan",
    "nat",
    "null",
    "none",
    "missing",
    "\\n",
    "?",
    ".",
    "-",
    "--",
    "–",
    "—",
]
TRUE = ["true", "yes", "t", "y", "1", "1.0"]
FALSE = ["false", "no", "f", "n", "0", "0.0"]

WITH_UNIT = (
    r"^(?P<sign>[+-]?)(?P<before>[$€£¥₹]?) ?(?P<digits>[+-]?[.,]?\d(?:[\d.,' ]*\d)?)"
    r"(?P<after> ?[%$€£¥₹]| ?°[CF]?| [\pL/]{1,8}[23]?|[a-zμ]{1,3})?$"
)
DATE_AND_TIME = (
    r"^(?P<date>[0-9a-z][0-9a-z ,./-]{4,18}\d)??(?:(?:^|t|,? )(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt|(?P<sign>[+-])(?P<zh>\d\d):?(?P<zm>\d\d)?)?)?$"
)
MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
EPOCH = date(1970, 1, 1).toordinal()
EXCEL_EPOCH = date(1899, 12, 30).toordinal()


def boolean_values(text: pd.Series) -> np.ndarray:
    lower = text.str.lower()
    return np.select([lower.isin(TRUE), lower.isin(FALSE)], [1.0, 0.0], np.nan)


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
    codes, dates = pd.factorize(parts["date"])
    days = np.array([_days(spelt) for spelt in dates.tolist()], float).reshape(-1, 2)[codes].T
    days[:, (parts["date"] == "") & (parts["hour"] != "")] = 0  # a time of day alone

    hour, minute, second, zone_hour, zone_minute = (
        parts[name].replace("", "0").to_numpy(float) for name in ("hour", "minute", "second", "zh", "zm")
    )
    hour = np.where(parts["half"] == "", hour, hour % 12 + 12 * (parts["half"] == "pm"))
    zone = np.where(parts["sign"] == "-", -1, 1) * (60 * zone_hour + zone_minute)
    days += (60 * (60 * hour + minute - zone) + second) / 86_400

    if digits_only:
        serial = text.str.fullmatch(r"[1-6]\d{4}(?:\.\d+)?")
        days[:, serial] = text[serial].to_numpy(float) + (EXCEL_EPOCH - EPOCH)
        packed = text.str.fullmatch(r"(?:19|20)\d{6}")
        days[:, packed] = [_day(digits[:4], digits[4:6], digits[6:]) for digits in text[packed].tolist()]
    return days


def _days(text: str) -> tuple[float, float]:
    if match := re.fullmatch(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)", text):
        day = _day(match[1], match[3], match[4])
    elif match := re.fullmatch(r"(\d\d?)([-/])(\d\d?)\2(\d{4}|\d\d)", text):
        return _day(match[4], match[3], match[1]), _day(match[4], match[1], match[3])
    elif match := re.fullmatch(r"(\d\d?)\.(\d\d?)\.(\d{4})", text) or re.fullmatch(r"(\d\d)\.(\d\d)\.(\d\d)", text):
        day = _day(match[3], match[2], match[1])  # with points the day comes first; 1.2.10 is a version
    elif match := re.fullmatch(r"(\d\d?)(?:st|nd|rd|th|\.)?[- ]?([a-z]{3,9})[.,]?[- ]?(\d{4}|\d\d)", text):
        day = _day(match[3], match[2], match[1])
    elif match := re.fullmatch(r"([a-z]{3,9})\.?[- ](\d\d?)(?:st|nd|rd|th)?,?[- ](\d{4})", text):
        day = _day(match[3], match[1], match[2])
    else:
        day = np.nan
    return day, day


def _day(year: str, month: str, day: str) -> float:
    y = int(year) if len(year) == 4 else 1969 + (int(year) - 69) % 100  # as strptime does
    m = int(month) if month.isdigit() else next((n for n, name in enumerate(MONTHS, 1) if name.startswith(month)), 0)
    if y < 1 or not 1 <= m <= 12 or not 1 <= int(day) <= calendar.monthrange(y, m)[1]:
        return np.nan
    return date(y, m, int(day)).toordinal() - EPOCH


def _extract(text: pd.Series, pattern: str) -> pd.DataFrame:
    """Like `Series.str.extract`, which loops in Python, but with "" for no match."""
    found = pc.extract_regex(pa.array(text), pattern)
    groups = {group.name: pc.struct_field(found, group.name).fill_null("") for group in found.type}
    return pd.DataFrame({name: pd.array(group, dtype="str") for name, group in groups.items()}, index=text.index)
