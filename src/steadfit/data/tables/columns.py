"""Decides what each column holds: numbers, dates, booleans, categories, identifiers or free text.

Only names and cells are looked at, never the labels.
"""

import os
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from steadfit.errors import UserError
from steadfit.data.tables.table import Table
from steadfit.data.tables.encoding import Values
from steadfit.data.tables.spellings import date_readings, number_readings, split_units
from steadfit.data.tables.values import Distinct, NumericKind, distinct, name_words, read_categories, read_numeric
from steadfit.schema.inputs import Spelling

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
class Survey:
    texts: Distinct
    kind: NumericKind | None  # None for text
    spelling: Spelling
    role: Role


@dataclass(frozen=True)
class Column:
    name: str
    kind: NumericKind | Literal["category"]
    values: Values
    spelling: Spelling
    stray_rows: list[int]  # positions of text among numbers or dates


def survey_column(table: Table, name: str) -> Survey:
    texts = distinct(table, name)
    kind, spelling = numeric_kind(texts)
    return Survey(texts, kind, spelling, _role(texts, kind))


def read_column(table: Table, survey: Survey) -> Column:
    texts, kind, name = survey.texts, survey.kind, survey.texts.name
    # The numbers in `store_id` have no order.
    if kind is None or (kind == "number" and survey.role == "input" and id_named(name) and _are_whole(texts)):
        return Column(name, "category", read_categories(table.cells[name]), Spelling(), [])
    values, spelling = read_numeric(table, texts, kind, survey.spelling)
    stray = np.isnan(values) & ~texts.empty
    spelling = spelling.model_copy(update={"strays": tuple(sorted(texts.text[stray]))})
    return Column(name, kind, values[texts.codes], spelling, np.flatnonzero(stray[texts.codes]).tolist())


def numeric_kind(texts: Distinct) -> tuple[NumericKind | None, Spelling]:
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
    """Whether the unreadable cells are strays, and not categories like the last of 0, 1, 2, 3+."""
    strays = cells[~readable]
    if len(strays) >= len(cells) / 2:
        return False
    if cells[readable].nunique() <= 10:
        return len(strays) <= 1 or (len(strays) <= len(cells) / 100 and strays.nunique() == len(strays))
    return len(strays) <= len(cells) / 10 or strays.nunique() <= 10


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
        # A bare `subject` may be a school's, and a bare `household` a head count.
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


def refuse_mixed_notations(table: Table, texts: Distinct) -> None:
    """Measurements with many cells like <0.06 among them would otherwise pass for identifiers."""
    readable = np.isfinite(number_readings(texts.text)).any(axis=0)
    fractional = readable & texts.text.str.contains(r"[.,]").to_numpy()
    if fractional.sum() > MANY and texts.counts[fractional].sum() > texts.counts[~texts.empty].sum() / 2:
        position = int((~readable & ~texts.empty)[texts.codes].argmax())
        raise UserError(
            f"{table.cell(texts.name, position)} is not a number, as most cells there are. Correct or empty such "
            "cells, or name the column in `ignore`, or in `keep` to use its values as categories."
        )


def refuse_mixed_units(table: Table, texts: Distinct) -> None:
    """5 kg beside 500 g would otherwise pass for categories or identifiers."""
    units = split_units(texts.text)[1]
    found = units[units != ""].value_counts()
    if found.sum() > max(MANY, 0.9 * (~texts.empty).sum()) and 2 <= len(found) <= 5:
        position = int((units == found.index[1]).to_numpy()[texts.codes].argmax())
        raise UserError(
            f"{table.cell(texts.name, position)} is not in {found.index[0]}, as other cells are. Write the column "
            "in one unit, or name it in `ignore`, or in `keep` to use its values as categories."
        )
