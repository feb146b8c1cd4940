"""Decides what each column holds: numbers, dates, booleans, categories, identifiers, free text, or the classes.

A column is judged by its own name and cells, never by the labels.
"""

import os
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from steadfit.data.tables.table import Table
from steadfit.data.tables.text import name_words
from steadfit.data.tables.values import (
    Distinct,
    choose_match,
    date_readings,
    distinct,
    number_readings,
    read_categories,
    read_numeric,
    split_units,
)
from steadfit.errors import UserError
from steadfit.schema.inputs import NumericKind, Spelling, StoredColumn

Role = Literal["input", "identifier", "free text"]

ID_WORDS = {"id", "uuid", "guid", "identifier"}
NUMBER_WORDS = {"number", "no", "nr", "nbr", "num", "code", "key", "name", "#"}
# Things that are measured again and again. They make the best groups.
SUBJECTS = {"patient", "subject", "participant", "person", "individual", "user", "customer", "client", "member"}
SUBJECTS |= {"student", "employee", "animal", "speaker", "device", "machine", "sensor", "household", "account"}
RECORDS = {"sample", "specimen", "record", "row", "case", "order", "invoice", "ticket", "serial", "phone", "policy"}
TEXT_WORDS = {"comment", "note", "remark", "description", "text", "review", "message", "feedback"}

MANY = 20  # different values; with fewer, a column is taken for a set of categories


@dataclass(frozen=True)
class Guess:
    texts: Distinct
    kind: NumericKind | None  # None for text
    spelling: Spelling
    role: Role


def guess_column(table: Table, name: str) -> Guess:
    texts = distinct(table, name)
    kind, spelling = _numeric_kind(texts)
    return Guess(texts, kind, spelling, _role(texts, kind))


def read_column(table: Table, guess: Guess, keep: bool) -> tuple[StoredColumn, np.ndarray | pd.Categorical]:
    texts, kind, name = guess.texts, guess.kind, guess.texts.name
    # The numbers in `store_id` have no order.
    if kind is None or (kind == "number" and guess.role == "input" and id_named(name) and _are_whole(texts)):
        spelling = Spelling(match=choose_match(table.cells[name]))
        labels = read_categories(table.cells[name], spelling.match)
        categories = labels.categories.tolist()
        return StoredColumn(name=name, kind="category", spelling=spelling, categories=categories, keep=keep), labels
    values, spelling = read_numeric(table, texts, kind, guess.spelling)
    spelling = spelling.model_copy(update={"na_values": tuple(sorted(texts.text[np.isnan(values) & ~texts.empty]))})
    return StoredColumn(name=name, kind=kind, spelling=spelling, keep=keep), values[texts.codes]


def _numeric_kind(texts: Distinct) -> tuple[NumericKind | None, Spelling]:
    # An even sample of the filled cells is enough to tell, and far quicker than all.
    filled = texts.codes[~texts.empty[texts.codes]]
    cells = texts.text.take(filled[:: len(filled) // 2000 + 1]).reset_index(drop=True)
    if cells.empty:
        return None, Spelling()
    words = set(texts.text.head(100).str.lower())
    if "none" not in words and _mostly(cells, cells.str.lower().isin(["true", "false", "yes", "no"]).to_numpy()):
        return "boolean", Spelling()
    dated = "date" in name_words(texts.name)
    plain = cells.str.fullmatch(r"-?\d+(?:\.\d+)?").all()
    if plain and not dated:  # the usual case, and a table may have thousands of such columns
        return "number", Spelling()
    if _mostly(cells, np.isfinite(date_readings(cells, dated)).any(axis=0)):
        return "date", Spelling()
    digits, units = split_units(cells)
    unit = units.mode().iloc[0]
    if _mostly(cells, np.isfinite(number_readings(digits)).any(axis=0) & units.isin(["", unit]).to_numpy()):
        return "number", Spelling(unit=unit)
    return None, Spelling()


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
        unnamed = re.fullmatch(r"column 1|unnamed 0|index|no|nr|#", " ".join(words))
        return "identifier" if (counter and different >= 0.9) or (unnamed and nearly_unique) else "input"

    length = np.average(text.str.count(" ") + 1, weights=counts)  # in words
    if length >= 3 and TEXT_WORDS & {word.removesuffix("s") for word in words}:
        return "free text"
    if length >= 4 and different > 0.5 and len(text) >= 10 and "name" not in words:
        return "free text"
    many_codes = coded and len(text) >= MANY and (different > 0.5 or _are_numbered(text))
    return "identifier" if nearly_unique or many_codes else "input"


def _are_whole(texts: Distinct) -> bool:
    return bool(texts.text[~texts.empty].str.fullmatch(r"\d+(?:[.,]0)?").mean() > 0.9)


def _are_numbered(text: pd.Series) -> bool:
    """Whether all are one prefix and a number of three digits or more, like P001 and P002."""
    prefix = os.path.commonprefix([text.min(), text.max()]).rstrip("0123456789")  # noqa: RUF071
    return bool(prefix) and bool(text.str.removeprefix(prefix).str.fullmatch(r"\d{3,}").all())


def refuse_mixed_numbers(table: Table, texts: Distinct) -> None:
    """5 kg beside 500 g, or many cells like <0.06 among decimals, would otherwise pass for text."""
    way_out = "or name the column in `ignore`, or in `keep` to use its values as categories."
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


def read_target(table: Table, name: str) -> tuple[np.ndarray, pd.Categorical, list[str] | None]:
    """Which rows have a class; the labels of those rows; and the classes in order, if they are numbers."""
    texts = distinct(table, name)
    kind, _ = _numeric_kind(texts)
    lower = texts.text.str.lower()
    # Beside numbers or true and false, NA means no class. Beside words it is a class. None is always a class.
    na_is_empty = kind in ("number", "date") or lower.isin(["true", "false"]).any()
    empty = texts.empty & (lower != "none").to_numpy() if na_is_empty else (lower == "").to_numpy()
    labelled = ~empty[texts.codes]
    if not labelled.any():
        raise UserError(f'column "{name}" of {table.name} is empty. Name the column of classes.', "target")

    labels = read_categories(table.cells[name][labelled])
    names, counts = pd.Series(labels.categories), np.bincount(labels.codes)
    readings = number_readings(split_units(names)[0])
    numbers = np.where(np.isnan(readings[0]), readings[1], readings[0])
    if (kind == "number" and _is_continuous(numbers, counts)) or (kind == "date" and len(names) > MANY):
        raise UserError(
            f'column "{name}" holds {len(names):,} different {kind}s, such as {labels[0]}. '
            "Predicting a quantity is regression, not a classification task. Name a column of classes, or add one "
            "that sorts the values into ranges. If these are class codes, put a letter before each.",
            "target",
        )
    in_order = names[np.argsort(numbers, kind="stable")].tolist() if kind == "number" else None
    return labelled, labels, in_order


def _is_continuous(numbers: np.ndarray, counts: np.ndarray) -> bool:
    rows_each = counts.mean()
    if (numbers % 1 > 0).any():
        return len(numbers) > 10 or rows_each < 2  # half stars from 0.5 to 5 are classes
    if len(numbers) <= MANY:
        return len(numbers) > 5 and rows_each < 1.5
    numbered = np.nanmax(numbers) <= 1.1 * len(numbers)  # classes 0, 1, 2 and so on
    if rows_each < 3 or numbered:
        return rows_each < 3
    unbroken = np.ptp(numbers) < 1.5 * len(numbers)  # ages from 18 to 65, where codes would leave gaps
    return unbroken or rows_each < 10 or (counts == 1).mean() >= 0.1
