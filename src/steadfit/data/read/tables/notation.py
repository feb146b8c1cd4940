"""The ways to write a number, a duration, a date or a time of day. Each function parses a whole column at once."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.data.read.formats import MONTHS
from steadfit.schema.inputs import ColumnFormat, Duration

# ISO 4217. Any three letters would not do: INV 1001 is an invoice.
CURRENCY_CODES = """
    AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP BYN BZD CAD CDF CHF CLP
    CNY COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GNF GTQ GYD HKD HNL HRK HTG HUF
    IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL MGA MKD MMK
    MNT MOP MRU MUR MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RON RSD RUB RWF SAR
    SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SYP SZL THB TJS TMT TND TOP TRY TTD TWD TZS UAH UGX USD UYU UZS VES VND
    VUV WST XAF XCD XOF XPF YER ZAR ZMW ZWG
""".split()  # noqa: SIM905
CURRENCY = rf"[A-Z]{{0,3}}\p{{Sc}}|[円元원]|{'|'.join(CURRENCY_CODES)}|(?:[Kk]r|Rs|Rp|S?Fr|Ksh)\.?"
POWERS = {3: "k th thousand tsd", 5: "lakh lac", 6: "m mm mn mil mln mio million", 7: "cr crore"}
POWERS |= {9: "b g bn bil mrd billion", 12: "t tn trillion"}
MAGNITUDES = {word: 10.0**power for power, words in POWERS.items() for word in words.split()}
WITH_MAGNITUDE = (
    rf"^(?P<number>\(?[+-]?(?P<before>{CURRENCY}|) ?[+-]?[.,]?\d[\d.,]*) ?(?P<magnitude>(?i:{'|'.join(MAGNITUDES)}))"
    rf"[.+]?(?P<rest> ?(?P<after>{CURRENCY}|)\)?)$"
)
ON_A_CLOCK = (  # 26:30, 1:02:03.5, and as Python and pandas write it: -1 days +23:00:00
    r"^(?:(?P<days>-?\d{1,15}) days?,? \+?|(?P<minus>-))?(?P<first>\d{1,15}):(?P<second>[0-5]\d)"
    r"(?::(?P<third>[0-5]\d))?(?P<fraction>\.\d+)?$"
)
WITH_LETTERS = (  # 1h 30m, 2 days, and ISO 8601's PT1H30M
    r"^p?(?:(?P<days>\d{1,15}) ?d(?:ays?)?,? ?)?t?(?:(?P<hours>\d{1,15}) ?h(?:rs?|ours?)?,? ?)?"
    r"(?:(?P<minutes>\d{1,15}) ?m(?:ins?|inutes?)?,? ?)?(?:(?P<seconds>\d{1,15}(?:\.\d+)?) ?s(?:ecs?|econds?)?)?$"
)
DAY_SECONDS = 86_400
DAY_MILLISECONDS = 1000 * DAY_SECONDS

TIME_REWRITES = {  # in this order, before the date is parted from the time
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ": "",
    r",? at ": " ",
    r"^([a-z]{3}) +(\d\d?) ([\d:]{8}(?: [ap]m)?(?: \S+)?) (\d{4})\b": r"\2 \1 \4 \3",  # jul 30 09:09:38 utc 2023
    r" ([ap])\. ?m\.": r" \1m",
    **{rf"(?:gmt|utc)\{sign}(\d(?::\d\d)?)$": rf"gmt{sign}0\1" for sign in "+-"},  # Google Forms: gmt+2, gmt+5:30
    r"(gmt|utc)([+-]\d\d)$": r"\1\2:00",
    r" (?:gmt|utc)?([+-]\d\d:?\d\d)(?: [a-z]{3,4}| \(.+\))?$": r" \1",  # gmt+0200 (cest)
    r"(\d \d\d?:[\d:.]+(?: [ap]m)?) (?:[a-z]{2,3}t|mes?z|msk)$": r"\1",  # a name such as cst fits several zones
    r"^(\d\d)/([a-z]{3})/(\d{4}):": r"\1 \2 \3 ",  # a web server's 30/jul/2023:09:09:38
    r"^(\d{4})(\d\d)(\d\d)[-_t ](\d\d):?(\d\d):?(\d\d)": r"\1-\2-\3 \4:\5:\6",  # 20230730t090938
    r"^([\d./-]{10})[-_t ](\d\d)[-._](\d\d)[-._](\d\d)": r"\1 \2:\3:\4",  # 2023-07-30_09-09-38
    r"^([\d./-]{10})[-_:](\d\d?:\d\d)": r"\1 \2",  # 2023-07-30-09:09:38
    r"(:\d\d:\d\d),(\d)": r"\1.\2",
}
DATE_AND_TIME = (
    r"^(?P<date>[0-9a-z][0-9a-z ,./-]{4,18}\d)??(?:(?:^|t|,? )(?P<hour>[01]?\d|2[0-3])(?P<rest>:[0-5]\d"
    r"(?::[0-5]\d(?:\.\d+)?)?) ?(?P<half>[ap]m)? ?(?:z|utc|gmt|(?P<zone>[+-]\d\d:?(?:\d\d)?))?)?$"
)
DATE_REWRITES = {  # in this order, before the formats are tried
    r"^(\d\d?)(?:st|nd|rd|th|\.)?[- ]?([a-z]+)[.,]?[- ]?(\d+)$": r"\1 \2 \3",  # 31st jan. 2024
    r"^([a-z]+)\.?[- ](\d\d?)(?:st|nd|rd|th)?,?[- ](\d{4})$": r"\2 \1 \3",  # january 31, 2024
    **{f" (?:{'|'.join(name[:end] for end in range(3, len(name) + 1))}) ": f" {name[:3]} " for name in MONTHS},  # febr
    r"^(?:\d\.\d\d?|\d\d\.\d)\.\d\d$": "",  # 1.2.10 is a version
    r".*0000.*": "",  # databases write the year 0000 for an unknown date
}
ONE_ORDER = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %b %Y"]
DAY_FIRST, MONTH_FIRST = ["%d/%m/%Y", "%d-%m-%Y"], ["%m/%d/%Y", "%m-%d-%Y"]
SHORT_YEAR = r"^(?P<rest>\d\d?[ ./-](?:\d\d?|[a-z]+)[ ./-])(?P<year>\d\d)$"
YEAR = r"(?:19|20)\d\d"
PERIODS = {  # each may also be a number or a code, so a whole column has to fit one
    rf"{YEAR}\d{{4}}": ["%Y%m%d"],
    rf"{YEAR}[-/]?\d\d": ["%Y-%m", "%Y/%m", "%Y%m"],
    rf"(?:\d\d[-/]|[A-Za-z]{{3,9}} ){YEAR}": ["%m/%Y", "%m-%Y", "%b %Y", "%B %Y"],
    rf"{YEAR}-W\d\d": ["%G-W%V"],
}
FIRST_YEAR = ColumnFormat().first_year  # by default, a year of two digits is this or a later one
LATEST_MIDDLE = 2039  # if a column's median year would be later, its years are those of a century before
ISO_DATE = r"(?:[12]\d{3}-\d\d-\d\d(?:[ T][0-2]\d:[0-5]\d:[0-5]\d)?)?"
EXCEL_1970 = 25_569  # a spreadsheet's number for the first day of 1970


def split_units(text: pd.Series, unit: str = "") -> tuple[pd.Series, pd.Series]:
    """Returns the digits and the unit of `$1,200` or `39.1 mm`. Any other text is left whole, with no unit.

    `unit` is the one that the column is known to have, which need not be a usual one.
    """
    return split_affixes(text, f"{CURRENCY}|{re.escape(unit)}" if unit else CURRENCY)


def split_magnitudes(text: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """Returns each text without its K or M, and the factor that this stood for: €5.2M gives €5.2 and a million."""
    parts = extract(text, WITH_MAGNITUDE)
    factors = parts["magnitude"].str.lower().map(MAGNITUDES).fillna(1).to_numpy(float)
    return text.mask(factors > 1, parts["number"] + parts["rest"]), factors


def split_affixes(text: pd.Series, currency: str) -> tuple[pd.Series, pd.Series]:
    """Like `split_units`, where `currency` is a pattern for what may stand on either side of the number."""
    with_unit = (
        rf"^(?P<sign>[+-]?)(?P<before>{currency}|RM? |) ?(?P<digits>[+-]?[.,]?\d(?:[\d.,' ]*\d)?)"
        rf"(?P<after> ?(?:%|{currency})| ?°[CF]?| [\pL/]{{1,8}}[23]?|[a-zμ]{{1,3}})?$"
    )
    others = text[~text.str.fullmatch(r"[-\d.,]*")]
    if others.empty:
        return text, pd.Series("", text.index, dtype="str")
    # Accountants put a negative number in brackets.
    text = text.str.replace(r"^\(((?:\S{1,4} ?)?\d[\d.,]*(?: ?\S{1,4})?)\)$", r"-\1", regex=True)
    parts = extract(text[others.index], with_unit).reindex(text.index, fill_value="")
    units = parts["before"].str.strip() + parts["after"].str.strip()
    return text.mask(units != "", parts["sign"] + parts["digits"]), units


def number_readings(text: pd.Series) -> np.ndarray:
    """Returns (2, texts): each number as read with a decimal point, and with a decimal comma. NaN if it is none."""
    return np.stack([_numbers(text, ".", ","), _numbers(text, ",", ".")])


def _numbers(text: pd.Series, decimal: str, thousands: str) -> np.ndarray:
    indian = rf"[1-9]\d?(?:[{thousands}]\d\d)+[{thousands}]\d{{3}}"  # 1,00,000
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+|{indian})"
    valid = text.str.fullmatch(rf"[+-]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d{{1,3}})?")
    digits = pa.array(text[valid])
    for old, new in ((thousands, ""), (" ", ""), ("'", ""), (decimal, ".")):
        digits = pc.replace_substring(digits, old, new)
    values = np.full(len(text), np.nan)
    values[valid] = np.asarray(digits.cast(pa.float64()))
    return np.where(np.isfinite(values), values, np.nan)


def durations(text: pd.Series, form: Duration) -> np.ndarray:
    """Each duration in days, as a spreadsheet holds it, or NaN. pandas's parser would stop at 292 years."""
    clock = extract(text.str.lower(), ON_A_CLOCK)
    days, first, second, third, fraction = _floats(clock.drop(columns="minus"))
    in_minutes = (clock["third"] == "") & (clock["days"] == "") & ((form == "m:ss") | (clock["fraction"] != ""))
    seconds = DAY_SECONDS * days + (60 * first + second) * np.where(in_minutes, 1, 60) + third + fraction
    seconds = np.where(clock["minus"] == "", seconds, -seconds)
    letters = extract(text.str.lower(), WITH_LETTERS)
    spelt = np.array([DAY_SECONDS, 3600, 60, 1]) @ _floats(letters)
    return np.select([clock["first"] != "", (letters != "").any(axis=1)], [seconds, spelt], np.nan) / DAY_SECONDS


def _floats(parts: pd.DataFrame) -> np.ndarray:
    return parts.mask(parts == "", "0").to_numpy(float).T


def extract(text: pd.Series, pattern: str) -> pd.DataFrame:
    """Like `Series.str.extract`, which loops in Python, but with "" for no match."""
    found = pc.extract_regex(pa.array(text), pattern)
    groups = {group.name: pc.struct_field(found, group.name).fill_null("") for group in found.type}
    return pd.DataFrame({name: pd.array(group, dtype="str") for name, group in groups.items()}, index=text.index)


def date_readings(text: pd.Series, digits_only: bool = False, first_year: int = FIRST_YEAR) -> np.ndarray:
    """Returns (2, texts): days since 1970, read with the day first and with the month first. Zones become UTC.

    `digits_only` also admits 20240131, a month, a week and a spreadsheet's day number, which may be numbers or codes.
    A year of two digits lies in the hundred years from `first_year` on.
    """
    with suppress(ValueError):  # such as for the 30th of February
        if text.str.fullmatch(ISO_DATE).all():  # none of the rewriting below would change it
            moments = np.array(text.tolist(), "datetime64[s]")
            day, whole = moments.astype("datetime64[D]"), np.timedelta64(1, "D")
            return np.stack([(day - np.datetime64(0, "D")) / whole + (moments - day) / whole] * 2)
    parts, codes, dates = _dates_and_times(text)
    short = extract(dates, SHORT_YEAR).loc[lambda found: found["year"] != ""]
    dates[short.index] = short["rest"] + (first_year + (short["year"].astype(int) - first_year) % 100).astype("str")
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
        for pattern, formats in PERIODS.items():
            fits = text.str.fullmatch(pattern)
            days[:, fits] = _days(text[fits] + " 1", [f"{form} %u" for form in formats])  # a week needs its weekday
    return days


def _dates_and_times(text: pd.Series) -> tuple[pd.DataFrame, np.ndarray, pd.Series]:
    """Returns each cell's parts, its index among the different dates, and those dates in one spelling."""
    parts = extract(_rewritten(text.str.lower(), TIME_REWRITES), DATE_AND_TIME)
    codes, dates = pd.factorize(parts["date"])
    return parts, codes, _rewritten(pd.Series(dates, dtype="str"), DATE_REWRITES)


def _rewritten(text: pd.Series, rewrites: dict[str, str]) -> pd.Series:
    for pattern, replacement in rewrites.items():
        text = text.str.replace(pattern, replacement, regex=True)
    return text


def first_year(text: pd.Series) -> int:
    """Chooses the hundred years that two-digit years stand for. They start in the longest gap between those in use."""
    if text.str.fullmatch(ISO_DATE).all():
        return FIRST_YEAR
    written = extract(_dates_and_times(text)[2], SHORT_YEAR)["year"]
    years = written[written != ""].astype(int).to_numpy()
    if not len(years):
        return FIRST_YEAR
    used = np.unique(LATEST_MIDDLE - (LATEST_MIDDLE - years) % 100)
    gaps = np.diff(used, prepend=used[-1] - 100)
    start = used[gaps.argmax()] - (gaps.max() - 1) // 2
    is_too_late = np.median(start + (years - start) % 100) > LATEST_MIDDLE
    return int(start - 100 if is_too_late else start)


def _days(text: pd.Series, formats: list[str]) -> np.ndarray:
    """Days since 1970 by the first format that fits, or NaN."""
    days = np.full(len(text), np.nan)
    for date_format in formats:
        unread = np.isnan(days) & (text != "").to_numpy()
        if unread.any():
            times = pd.to_datetime(text[unread], format=date_format, errors="coerce", utc=True)
            days[unread] = (times - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(days=1)
    return days
