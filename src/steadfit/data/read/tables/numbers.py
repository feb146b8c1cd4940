"""The ways to write a number: with either decimal mark, with a unit or currency, or as a duration."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.schema.inputs import Duration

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


def split_units(text: pd.Series, unit: str = "") -> tuple[pd.Series, pd.Series]:
    """The digits and the unit of `$1,200` or `39.1 mm`. Any other text is left whole, with no unit.

    `unit` is the column's, which is found even if it is none of the usual ones.
    """
    return split_affixes(text, f"{CURRENCY}|{re.escape(unit)}" if unit else CURRENCY)


def split_magnitudes(text: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """€5.2M gives €5.2 and a million."""
    parts = extract(text, WITH_MAGNITUDE)
    factors = parts["magnitude"].str.lower().map(MAGNITUDES).fillna(1).to_numpy(float)
    return text.mask(factors > 1, parts["number"] + parts["rest"]), factors


def split_affixes(text: pd.Series, currency: str) -> tuple[pd.Series, pd.Series]:
    with_unit = (
        rf"^(?P<sign>[+-]?)(?P<before>{currency}|RM? |) ?(?P<digits>[+-]?[.,]?\d(?:[\d.,' ]*\d)?)"
        rf"(?P<after> ?(?:%|{currency})| ?°[CF]?| [\pL/]{{1,8}}[23]?|[a-zμ]{{1,3}})?$"
    )
    others = text[~text.str.fullmatch(r"[-\d.,]*")]
    if others.empty:
        return text, pd.Series("", text.index, dtype="str")
    text = text.str.replace(
        r"^\(((?:\S{1,4} ?)?\d[\d.,]*(?: ?\S{1,4})?)\)$", r"-\1", regex=True
    )  # an accountant's negative number
    parts = extract(text[others.index], with_unit).reindex(text.index, fill_value="")
    units = parts["before"].str.strip() + parts["after"].str.strip()
    return text.mask(units != "", parts["sign"] + parts["digits"]), units


def number_readings(text: pd.Series) -> np.ndarray:
    """With a decimal point, and with a decimal comma."""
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
