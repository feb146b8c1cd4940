"""Tells whether a column holds numbers, dates or booleans, and how they are written."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from steadfit.data.guess.people import PEOPLE
from steadfit.data.read.tables.notation import (
    CURRENCY,
    MAGNITUDES,
    PERIODS,
    WITH_MAGNITUDE,
    date_readings,
    durations,
    extract,
    first_year,
    number_readings,
    split_affixes,
    split_magnitudes,
    split_units,
)
from steadfit.data.read.tables.values import MANY, YES_NO, Distinct, are_booleans
from steadfit.errors import UserError
from steadfit.inputs.batch import thinned
from steadfit.inputs.table.names import name_words
from steadfit.schema.inputs import ColumnFormat, Duration, NumericKind

AFFIX = r"\pL[\pL\pM./]{0,4}"  # R, S/ or руб. It is a unit only where a whole column of amounts shares it.
# The cells cannot tell the rand in R1646 from a code, or 300K from kelvins. These words in the name break the tie.
AMOUNT_WORDS = {"price", "cost", "amount", "total", "fee", "fare", "rent", "salary", "wage", "income", "revenue"}
AMOUNT_WORDS |= {"balance", "budget", "charge", "profit", "sale", "spend", "paid"}
COUNTED = {"followers", "subscribers", "views", "likes", "downloads", "installs", "users", "population"}


def numeric_kind(texts: Distinct) -> tuple[NumericKind | None, ColumnFormat]:
    """Returns whether a column holds numbers, dates or booleans, or None if none of those, and how they are written."""
    # An even sample of the filled cells is enough to tell, and far quicker than all.
    filled = texts.codes[~texts.empty[texts.codes]]
    cells = texts.text.take(thinned(filled, 2000)).reset_index(drop=True)
    if cells.empty:
        return None, ColumnFormat()
    words = set(texts.text.head(100).str.lower())
    is_worded = "none" not in words and _mostly(cells, cells.str.lower().isin(YES_NO).to_numpy())
    if is_worded or are_booleans(texts.filled):
        return "boolean", ColumnFormat()
    if cells.str.fullmatch("|".join(PERIODS)).all() and np.isfinite(date_readings(cells, digits_only=True)).all():
        return "date", date_format(cells)
    if cells.str.fullmatch(r"-?\d+(?:\.\d+)?").all():  # the usual case, and a table may have thousands of such columns
        return "number", ColumnFormat()
    if cells.str.contains(r"\d").mean() <= 0.5:  # the other usual case
        return None, ColumnFormat()
    column_format = number_format(texts.name, cells)
    if _mostly(cells, np.isfinite(date_readings(cells)).any(axis=0)):
        past_midnight = texts.text.str.match(r"(?:2[4-9]|[3-9]\d|\d{3,}):[0-5]\d|-?\d+ day").any()
        if not (column_format.duration and past_midnight):
            return "date", date_format(texts.text)
    if column_format.duration:
        form = duration_form(texts.text)
        if _mostly(cells, np.isfinite(durations(cells, form))):
            return "number", ColumnFormat(duration=form)
        return None, ColumnFormat()
    digits = split_magnitudes(cells)[0] if column_format.magnitudes else cells
    if _mostly(cells, _are_numbers(digits, column_format.unit)):
        return "number", column_format
    affix = shared_affix(cells)
    if affix and _are_amounts(texts, cells, affix):
        return "number", ColumnFormat(unit=affix)
    return None, ColumnFormat()


def date_format(cells: pd.Series) -> ColumnFormat:
    return ColumnFormat(digit_dates=True, first_year=first_year(cells))


def _are_amounts(texts: Distinct, cells: pd.Series, affix: str) -> bool:
    """Whether numbers that share an affix are amounts like R60.38, and not codes like P001 or C12345."""
    digits = split_units(cells, affix)[0]
    readable = _are_numbers(cells, affix)
    numbers = digits[readable].drop_duplicates()
    words = [word.removesuffix("s") for word in name_words(texts.name) if word != affix.lower()]
    if not _mostly(cells, readable) or numbers.str.match(r"0\d").any():
        return False
    if AMOUNT_WORDS & {*words[-1:]}:
        return True
    if len(numbers) < 10 or (PEOPLE | {"id"}) & {*words}:
        return False
    if numbers.str.contains(r"\D").mean() > 0.1 or cells.str.endswith(f" {affix}").mean() > 0.5:
        return True
    # Codes have one length, or count up with few gaps, or come again and again.
    one_length = numbers.str.len().value_counts(normalize=True).max() > 0.85
    counted = np.ptp(np.fmax(*number_readings(numbers))) < 3 * len(texts.text)
    return not (one_length or counted or len(texts.text) < max(MANY, len(texts.codes) / 2))


def number_format(name: str, cells: pd.Series, affix: str = "") -> ColumnFormat:
    """Finds the commonest unit, or a duration if that reads more cells. Any % makes plain numbers percentages too."""
    magnitudes = has_magnitudes(cells, name_words(name))
    cells = split_magnitudes(cells)[0] if magnitudes else cells
    units = split_units(cells, affix)[1]
    unit = next(iter(units.mode()), "")
    if unit == "" and (units == "%").any():
        unit = "%"
    form = duration_form(cells)
    timed = np.isfinite(durations(cells, form))
    # 5m beside 2h may be anything, but 1h 30m and 1:30 are durations.
    if timed.sum() > _are_numbers(cells, unit).sum() and (units[timed] == "").any():
        return ColumnFormat(duration=form)
    return ColumnFormat(unit=unit, needs_unit=unit == "%", magnitudes=magnitudes)


def _are_numbers(cells: pd.Series, unit: str) -> np.ndarray:
    digits, units = split_units(cells, unit)
    return np.isfinite(number_readings(digits)).any(axis=0) & units.isin(["", unit]).to_numpy()


def has_magnitudes(text: pd.Series, words: Collection[str] = ()) -> bool:
    """Whether K and M would mean thousands and millions here. `words` are those of the column's name.

    300K may be kelvins, 800m metres, 12B a seat and 797B bytes. A count is written with the largest letter that fits.
    """
    parts = extract(text, WITH_MAGNITUDE)
    has_letter = parts["magnitude"] != ""
    found = parts["magnitude"][has_letter]
    if (parts["before"] + parts["after"] != "").any() or text.str.match(rf"-?(?:{CURRENCY}) ?\d").mean() > 0.5:
        return True
    if found.empty or found.str.lower().isin(["mm", "th"]).any():
        return False
    names_amount = (AMOUNT_WORDS - {"total"} | COUNTED) & {*words, *(word.removesuffix("s") for word in words)}
    if (found.str.len() > 2).any() or (names_amount and not (found == "m").all()):
        return True
    numbers, bare = (np.fmax(*number_readings(cells)) for cells in (parts["number"][has_letter], text[~has_letter]))
    bare = bare[np.isfinite(bare) & (bare > 0)]
    sizes = {MAGNITUDES[letter.lower()] for letter in found.unique()}
    if np.nanmax(numbers) > 1000 and len(sizes) > 1:
        return False
    if len(sizes) == 1:  # the bare numbers are then of another size than those before the letter
        ratio = np.median(bare) / np.nanmedian(numbers) if len(bare) else 1
        are_alike = 0.2 < ratio < (5 if 1e3 in sizes else 500)
        return bool((found == "k").all() or (found.isin(["K", "M"]).all() and not are_alike))
    largest = pd.Series(numbers).groupby(found.str.lower().map(MAGNITUDES).to_numpy()).median()
    # The largest amounts are the rarest, so the numbers before the last letter are the smaller.
    return bool(largest.iloc[-1] < max(largest.iloc[-2], 50) and (np.nanmax(numbers) >= 100 or (numbers % 1 > 0).any()))


def shared_affix(text: pd.Series) -> str:
    """The few letters that stand before or after the number in nearly every cell, or ""."""
    affixes = split_affixes(text, f"{CURRENCY}|{AFFIX}")[1].value_counts(normalize=True)
    return next((str(affix) for affix in affixes.index[affixes >= 0.9]), "")


def duration_form(text: pd.Series) -> Duration:
    """59:30 is minutes and seconds beside 1:02:10 or 59:30.5, and otherwise is taken for hours and minutes."""
    return "m:ss" if text.str.contains(r":\d\d[:.]").any() else "h:mm"


def _mostly(cells: pd.Series, readable: np.ndarray) -> bool:
    """Whether the unparsed cells are a few mistakes, and not categories like the last of 0, 1, 2, 3+."""
    unparsed = cells[~readable]
    if len(unparsed) >= len(cells) / 2:
        return False
    if cells[readable].nunique() <= 10:
        return len(unparsed) <= 1 or (len(unparsed) <= len(cells) / 100 and unparsed.nunique() == len(unparsed))
    return len(unparsed) <= len(cells) / 10 or unparsed.nunique() <= 10


def refuse_mixed_numbers(texts: Distinct) -> None:
    """Refuses 5 kg beside 500 g, or many cells like <0.06 among decimals, which would otherwise pass for text."""
    if len(texts.text) <= MANY:
        return
    way_out = "or name the column in `ignore`, or call it a category in `types`."
    units = split_units(texts.text)[1]
    found = units[units != ""].value_counts()
    if found.sum() > max(MANY, 0.9 * (~texts.empty).sum()) and 2 <= len(found) <= 5:
        cell = texts.cell((units == found.index[1]).to_numpy())
        raise UserError(f"{cell} is not in {found.index[0]}, as other cells are. Write all in one unit, {way_out}")

    readable = np.isfinite(number_readings(texts.text)).any(axis=0)
    fractional = readable & texts.text.str.contains(r"[.,]").to_numpy()
    if fractional.sum() > MANY and texts.counts[fractional].sum() > texts.counts[~texts.empty].sum() / 2:
        cell = texts.cell(~readable & ~texts.empty)
        raise UserError(f"{cell} is not a number, as most cells there are. Correct or empty such cells, {way_out}")
