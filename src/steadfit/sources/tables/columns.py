"""Decides what each column holds: numbers, dates, booleans, categories, tags, identifiers or text.

A column is judged by its own name and cells, never by the labels.
"""

import os
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from steadfit.errors import UserError
from steadfit.inputs.table.text import name_words, tags_of
from steadfit.schema.dataset import ColumnType
from steadfit.schema.inputs import ColumnFormat, NumericKind, StoredColumn, digest
from steadfit.sources.tables.categories import choose_match, other_spellings, read_categories, stand_in_for_empty
from steadfit.sources.tables.dates import date_readings
from steadfit.sources.tables.numbers import (
    AMOUNT_WORDS,
    duration_form,
    durations,
    has_magnitudes,
    number_readings,
    shared_affix,
    split_magnitudes,
    split_units,
)
from steadfit.sources.tables.people import PEOPLE, names_people
from steadfit.sources.tables.table import Table
from steadfit.sources.tables.tags import read_tags, tag_separator
from steadfit.sources.tables.texts import kind_of_text
from steadfit.sources.tables.values import YES_NO, Distinct, are_booleans, distinct, read_numeric

Role = Literal["input", "person", "identifier", "saved index", "unread text"]

ID_WORDS = {"id", "uuid", "guid", "identifier"}
NUMBER_WORDS = {"number", "no", "nr", "nbr", "num", "code", "key", "name", "#"}
# Things that are measured again and again. They make the best groups.
SUBJECTS = PEOPLE | {"subject", "animal", "device", "machine", "sensor", "household", "account"}
RECORDS = {"sample", "specimen", "record", "row", "case", "order", "invoice", "ticket", "serial", "phone", "policy"}
NAME_WORDS = {"name", "username", "filename", "email", "phone", "address"}
POSTAL_WORDS = {"zip", "zipcode", "postcode", "postal"}

MANY = 20  # different values; with fewer, a column is taken for a set of categories


@dataclass(frozen=True)
class Guess:
    texts: Distinct
    kind: NumericKind | None  # None for text and categories
    format: ColumnFormat
    role: Role
    numbers_as_codes: bool = False

    @property
    def is_text(self) -> bool:
        return self.kind is None and not (self.numbers_as_codes or self.format.separator or self.format.text)


def guess_column(table: Table, name: str, declared: ColumnType | None, strict: bool = False) -> Guess:
    """`declared` is the column's entry in `types`. With `strict`, a column that could be read two ways is an error."""
    texts = distinct(table, name)
    if declared in ("text", "verbatim"):
        return Guess(texts, None, ColumnFormat(text="free", masked=declared == "text"), "input")
    kind, column_format = numeric_kind(texts)
    if kind and table.typed is not None and name in table.typed and table.typed[name].dtype.kind == "m":
        column_format = ColumnFormat(duration="h:mm", in_days=True)
    may_be_tags = not declared and kind in (None, "number") and not column_format.unit
    if (may_be_tags or declared == "tags") and (separator := tag_separator(table, name, bool(declared), strict)):
        tags = pd.Series(sorted({tag for text in texts.text.head(1000) for tag in tags_of(text, separator)} - {""}))
        is_people = not declared and kind is None and names_people(name, tags.astype("str"), are_numbers=False)
        return Guess(texts, None, ColumnFormat(separator=separator), "person" if is_people else "input")
    role = _role(texts, kind)
    if _is_saved_index(table, texts, role):
        role = "saved index"
    elif not declared and _is_person(texts, kind):
        return Guess(texts, None, ColumnFormat(), "person")
    elif not (declared or kind or id_named(name)) and (text := _text(texts)):
        return Guess(texts, None, ColumnFormat(text=text, masked=True), "input")
    elif declared and (role != "identifier" or (declared != "category" and not _named_identifier(name))):
        role = "input"
    if declared == "category":
        return Guess(texts, None, ColumnFormat(), role)
    if declared == "date":
        return Guess(texts, "date", ColumnFormat(digit_dates=True), role)
    if declared == "number":
        if kind != "number":
            cells = texts.text[~texts.empty]
            column_format = _number_format(name, cells, shared_affix(cells))
        return Guess(texts, "number", column_format, role)
    if kind == "number" and _are_codes(table, texts, role):
        return Guess(texts, None, ColumnFormat(), role, numbers_as_codes=True)
    return Guess(texts, kind, column_format, role)


def _text(texts: Distinct) -> Literal["", "free", "short"]:
    filled = ~texts.empty
    return kind_of_text(texts.name, texts.text[filled], texts.counts[filled]) if filled.sum() > 1 else ""


def _is_person(texts: Distinct, kind: NumericKind | None) -> bool:
    if kind in ("date", "boolean") or (kind and not _are_whole(texts)):
        return False
    return names_people(texts.name, texts.text[~texts.empty], are_numbers=bool(kind))


def read_column(table: Table, guess: Guess, keep: bool) -> tuple[StoredColumn, np.ndarray | pd.Categorical]:
    texts, kind, name = guess.texts, guess.kind, guess.texts.name
    table.refuse_unsaved_formulas(name)
    column_format = guess.format.model_copy(update={"list_length": table.list_lengths.get(name, 0)})
    if column_format.separator:
        labels = read_tags(table.cells[name], column_format.separator)
        categories = labels.categories.tolist()
        return StoredColumn(name=name, kind="category", format=column_format, categories=categories, keep=keep), labels
    if column_format.text:
        return StoredColumn(name=name, kind="category", format=column_format, keep=keep), pd.Categorical(
            table.cells[name]
        )
    if kind is None:
        labels = read_categories(table.cells[name], match := choose_match(table.cells[name]))
        categories = labels.categories.tolist()
        column_format = column_format.model_copy(update={"match": match, "empty_as": stand_in_for_empty(categories)})
        column = StoredColumn(name=name, kind="category", format=column_format, categories=categories, keep=keep)
        return column.model_copy(update={"spellings": other_spellings(table.cells[name], labels)}), labels
    values, column_format = read_numeric(table, texts, kind, column_format)
    unparsed = np.isnan(values) & ~texts.empty
    if texts.counts[unparsed].sum() > texts.counts[np.isfinite(values)].sum():
        cell = table.cell(name, texts.first_row(unparsed))
        raise UserError(f"{cell} is not a {kind}, nor are most cells there. Correct them, or change `types`.")
    column_format = column_format.model_copy(update={"na_digests": tuple(sorted(map(digest, texts.text[unparsed])))})
    return StoredColumn(name=name, kind=kind, format=column_format, keep=keep), values[texts.codes]


def numeric_kind(texts: Distinct) -> tuple[NumericKind | None, ColumnFormat]:
    # An even sample of the filled cells is enough to tell, and far quicker than all.
    filled = texts.codes[~texts.empty[texts.codes]]
    cells = texts.text.take(filled[:: len(filled) // 2000 + 1]).reset_index(drop=True)
    if cells.empty:
        return None, ColumnFormat()
    words = set(texts.text.head(100).str.lower())
    is_worded = "none" not in words and _mostly(cells, cells.str.lower().isin(YES_NO).to_numpy())
    if is_worded or are_booleans(texts.text[~texts.empty]):
        return "boolean", ColumnFormat()
    dated = "date" in name_words(texts.name)
    plain = cells.str.fullmatch(r"-?\d+(?:\.\d+)?").all()
    if plain and not dated:  # the usual case, and a table may have thousands of such columns
        return "number", ColumnFormat()
    if cells.str.contains(r"\d").mean() <= 0.5:  # the other usual case
        return None, ColumnFormat()
    column_format = _number_format(texts.name, cells)
    if _mostly(cells, np.isfinite(date_readings(cells, dated)).any(axis=0)):
        past_midnight = texts.text.str.match(r"(?:2[4-9]|[3-9]\d|\d{3,}):[0-5]\d|-?\d+ day").any()
        if not (column_format.duration and past_midnight):
            return "date", ColumnFormat()
    if column_format.duration:
        form = duration_form(texts.text)
        if _mostly(cells, np.isfinite(durations(cells, form))):
            return "number", ColumnFormat(duration=form)
    elif _mostly(cells, are_numbers(cells, column_format)):
        return "number", column_format
    elif (affix := shared_affix(cells)) and _are_amounts(texts, cells, affix):
        return "number", ColumnFormat(unit=affix)
    return None, ColumnFormat()


def _are_amounts(texts: Distinct, cells: pd.Series, affix: str) -> bool:
    """Whether numbers that share an affix are amounts like R60.38, and not codes like P001 or C12345."""
    digits = split_units(cells, affix)[0]
    readable = _are_numbers(cells, affix)
    numbers = digits[readable].drop_duplicates()
    words = [word.removesuffix("s") for word in name_words(texts.name) if word != affix.lower()]
    if not _mostly(cells, readable) or numbers.str.match(r"0\d").any() or id_named(texts.name):
        return False
    if AMOUNT_WORDS & {*words[-1:]}:
        return True
    if len(numbers) < 10 or (SUBJECTS | RECORDS | NUMBER_WORDS) & {*words[-1:]}:
        return False
    if numbers.str.contains(r"\D").mean() > 0.1 or cells.str.endswith(f" {affix}").mean() > 0.5:
        return True
    # Codes have one length, or count up with few gaps, or come again and again.
    one_length = numbers.str.len().value_counts(normalize=True).max() > 0.85
    counted = np.ptp(np.fmax(*number_readings(numbers))) < 3 * len(texts.text)
    return not (one_length or counted or len(texts.text) < max(MANY, len(texts.codes) / 2))


def _number_format(name: str, cells: pd.Series, affix: str = "") -> ColumnFormat:
    """The commonest unit, or a duration if that reads more cells. Any % makes the plain numbers percentages too."""
    magnitudes = has_magnitudes(cells, name_words(name))
    cells = split_magnitudes(cells)[0] if magnitudes else cells
    units = split_units(cells, affix)[1]
    unit = next(iter(units.mode()), "")
    if unit == "" and (units == "%").any():
        unit = "%"
    timed = np.isfinite(durations(cells, form := duration_form(cells)))
    # 5m beside 2h may be anything, but 1h 30m and 1:30 are durations.
    if timed.sum() > _are_numbers(cells, unit).sum() and (units[timed] == "").any():
        return ColumnFormat(duration=form)
    return ColumnFormat(unit=unit, needs_unit=unit == "%", magnitudes=magnitudes)


def are_numbers(cells: pd.Series, column_format: ColumnFormat) -> np.ndarray:
    if column_format.duration:
        return np.isfinite(durations(cells, column_format.duration))
    return _are_numbers(split_magnitudes(cells)[0] if column_format.magnitudes else cells, column_format.unit)


def _are_numbers(cells: pd.Series, unit: str) -> np.ndarray:
    digits, units = split_units(cells, unit)
    return np.isfinite(number_readings(digits)).any(axis=0) & units.isin(["", unit]).to_numpy()


def _are_codes(table: Table, texts: Distinct, role: Role) -> bool:
    """Whether a column's numbers have no order: a Parquet categorical, `store_id`, a postal code, or 00501."""
    if table.typed is not None and table.typed[texts.name].dtype == "category":
        return True
    if not _are_whole(texts):
        return False
    text = texts.text[~texts.empty]
    padded = text.str.match(r"0\d").mean()
    named = (role == "input" and id_named(texts.name)) or " ".join(name_words(texts.name)).removesuffix(
        " code"
    ).rpartition(" ")[2] in POSTAL_WORDS
    return bool(named or padded >= 0.1 or (padded > 0 and text.str.len().nunique() == 1))


def _is_saved_index(table: Table, texts: Distinct, role: Role) -> bool:
    """By the names that pandas gives its index. One that holds codes such as P001 is an identifier instead."""
    name = re.sub(r"(?:\.\d+|_[xy]|_left|_right)+$", "", texts.name)  # what saving again or merging adds
    if texts.name in table.unnamed or re.fullmatch(r"Unnamed: 0(?:_.+)?|__index_level_\d+__", name):
        return role != "identifier" or _are_whole(texts)
    if re.fullmatch(r"level_[1-9]\d*", name) and _are_whole(texts):  # a few values in no order may be a rating
        steps = np.diff(np.fmax(*number_readings(texts.text))[texts.codes])
        return len(texts.text) >= MANY or 3 * (steps == 1).sum() > len(steps)
    leading = table.cells.columns[: table.cells.columns.get_loc(texts.name) + 1].str.startswith("Unnamed: ").all()
    return bool(leading or name in ("index", "level_0")) and _are_whole(texts)


def _named_identifier(name: str) -> bool:
    return id_named(name) or subject_named(name)


def subject_named(name: str) -> bool:
    return bool(SUBJECTS & set(name_words(name)))


def id_named(name: str) -> bool:
    words = name_words(name)
    glued = any(word.endswith("id") and word[:-2] in SUBJECTS | RECORDS for word in words)  # userid
    return glued or bool(ID_WORDS & {*words[:1], *words[-1:]})


def _mostly(cells: pd.Series, readable: np.ndarray) -> bool:
    """Whether the unparsed cells are a few mistakes, and not categories like the last of 0, 1, 2, 3+."""
    unparsed = cells[~readable]
    if len(unparsed) >= len(cells) / 2:
        return False
    if cells[readable].nunique() <= 10:
        return len(unparsed) <= 1 or (len(unparsed) <= len(cells) / 100 and unparsed.nunique() == len(unparsed))
    return len(unparsed) <= len(cells) / 10 or unparsed.nunique() <= 10


def _role(texts: Distinct, kind: NumericKind | None) -> Role:
    text, counts = texts.text[~texts.empty], texts.counts[~texts.empty]
    if len(text) < 2 or kind in ("date", "boolean") or (kind == "number" and not _are_whole(texts)):
        return "input"
    words = name_words(texts.name)
    different = len(text) / counts.sum()
    nearly_unique = different >= 0.9 and len(text) >= 10
    coded = text.str.contains(r"\d").mean() > 0.9

    if id_named(texts.name) and (len(text) >= (5 if subject_named(texts.name) else MANY) or different >= 0.9):
        return "identifier"
    if words and words[0] in SUBJECTS | RECORDS and set(words[1:]) <= NUMBER_WORDS:  # `patient`, `Sample Number`
        # On its own, a word such as `household` may name a count or a category, so it needs more values.
        surely_a_subject = words[0] in (SUBJECTS if len(words) > 1 else ("patient", "subject", "participant"))
        least = 5 if surely_a_subject else 10 if kind is None else MANY
        if (coded or len(words) > 1) and len(text) >= least:
            return "identifier"
    if kind == "number":
        # Measurements are often all different too, but leave gaps. A counter leaves none.
        values = np.fmax(*number_readings(text))
        counter = len(text) >= MANY and np.nanmax(values) - np.nanmin(values) < 1.1 * len(text)
        unnamed = re.fullmatch(r"unnamed 0|index|no|nr|#", " ".join(words))
        return "identifier" if (counter and different >= 0.9) or (unnamed and nearly_unique) else "input"

    if text.str.fullmatch(r"(?s)[\[{].*[\]}]").mean() > 0.9:  # lists that differ in length, or JSON
        return "unread text" if different > 0.5 and len(text) >= 10 else "input"
    if np.average(text.str.count(" ") + 1, weights=counts) >= 4 and different > 0.5 and len(text) >= 10:
        return "identifier" if "name" in words and nearly_unique else "unread text"
    if coded and len(text) >= MANY and _are_numbered(text):
        return "identifier"
    if not (nearly_unique or (coded and len(text) >= MANY and different > 0.5)):
        return "input"
    return "identifier" if NAME_WORDS & {*words} or _look_like_identifiers(text) else "unread text"


def _look_like_identifiers(text: pd.Series) -> bool:
    """Codes such as AB-123 or a UUID, addresses, or file names. Being all different is not enough."""
    code = r"[A-Za-z][\w/-]*\d[\w-]*|[0-9a-fA-F]{8}[0-9a-fA-F-]*|\S+@\S+|\w+://\S+|\S*[A-Za-z_/]\S*\.[A-Za-z]{3,4}"
    one_length = text.str.len().nunique() == 1 and not text.str.match(r"(?:19|20)\d\d\D").all()  # unlike 2024-W05
    return bool(text.str.fullmatch(code + r"|[\w-]+" * one_length).mean() > 0.9)


def _are_whole(texts: Distinct) -> bool:
    return bool(texts.text[~texts.empty].str.fullmatch(r"\d+(?:[.,]0)?").mean() > 0.9)


def _are_numbered(text: pd.Series) -> bool:
    """Whether all are one prefix and a number of three digits or more, like P001 and P002."""
    prefix = os.path.commonprefix([text.min(), text.max()]).rstrip("0123456789")  # noqa: RUF071
    return bool(prefix) and bool(text.str.removeprefix(prefix).str.fullmatch(r"\d{3,}").all())


def refuse_mixed_numbers(table: Table, texts: Distinct) -> None:
    """5 kg beside 500 g, or many cells like <0.06 among decimals, would otherwise pass for text."""
    way_out = "or name the column in `ignore`, or call it a category in `types`."
    units = split_units(texts.text)[1]
    found = units[units != ""].value_counts()
    if found.sum() > max(MANY, 0.9 * (~texts.empty).sum()) and 2 <= len(found) <= 5:
        cell = table.cell(texts.name, texts.first_row((units == found.index[1]).to_numpy()))
        raise UserError(f"{cell} is not in {found.index[0]}, as other cells are. Write all in one unit, {way_out}")

    readable = np.isfinite(number_readings(texts.text)).any(axis=0)
    fractional = readable & texts.text.str.contains(r"[.,]").to_numpy()
    if fractional.sum() > MANY and texts.counts[fractional].sum() > texts.counts[~texts.empty].sum() / 2:
        cell = table.cell(texts.name, texts.first_row(~readable & ~texts.empty))
        raise UserError(f"{cell} is not a number, as most cells there are. Correct or empty such cells, {way_out}")
