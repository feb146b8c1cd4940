"""Decides what each column holds, and whether it is an input.

The cells decide. A name counts only where it says that its column singles out a person or a record.
"""

import os
import re
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd

from steadfit.data.guess.people import PEOPLE, names_people, stands_for
from steadfit.data.guess.quantities import date_format, number_format, numeric_kind, shared_affix
from steadfit.data.guess.strings import carries_signal, kind_of_text, tag_separator
from steadfit.data.read.tables.categories import FEW
from steadfit.data.read.tables.named import NamedColumns
from steadfit.data.read.tables.notation import number_readings
from steadfit.data.read.tables.rows import read_groups
from steadfit.data.read.tables.table import Table
from steadfit.data.read.tables.values import MANY, Distinct, distinct
from steadfit.inputs.table.names import canonical, name_words, tags_of
from steadfit.inputs.text.words import shared_words
from steadfit.schema.dataset import ColumnType
from steadfit.schema.inputs import ColumnFormat, NumericKind

Role = Literal["input", "person", "identifier", "saved index", "unread text"]

ID_WORDS = {"id", "uuid", "guid", "identifier"}
NUMBER_WORDS = {"number", "no", "nr", "nbr", "num", "code", "key", "#"}
SUBJECTS = PEOPLE | {"subject"}
YEARS = 1700, 2100

REASONS = {
    "person": "names or contact details of people",
    "identifier": "an identifier",
    "saved index": "a saved index",
    "unread text": "strings that differ in most rows, and say nothing about the target",
}


@dataclass(frozen=True)
class Guess:
    """What a column is taken for."""

    name: str
    kind: NumericKind | None = None  # None for text and categories
    format: ColumnFormat = field(default_factory=ColumnFormat)
    role: Role = "input"
    is_whole: bool = False  # its cells are whole numbers. With no `kind`, they are codes.

    @property
    def is_strings(self) -> bool:
        return not (self.kind or self.is_whole or self.format.separator or self.format.text)

    @property
    def type(self) -> ColumnType | None:
        """Its entry in `types`, or None for plain numbers, booleans and strings."""
        if self.role != "input":
            return None if self.role == "unread text" else "person" if self.role == "person" else "identifier"
        if self.format.separator:
            return "tags"
        if self.format.text == "free":
            return "text" if self.format.only_words is None else "words"
        if self.kind == "date" or (self.kind == "number" and self.format != ColumnFormat()):
            return self.kind
        return "category" if self.is_whole and not self.kind else None


def guess_columns(
    table: Table, named: NamedColumns, targets: np.ndarray | None = None, rows: np.ndarray | slice = slice(None)
) -> dict[str, Guess]:
    """Guesses every column but the target, the split and the weight.

    Given the `targets` of some `rows`, strings that predict them are text.
    """
    names = [name for name in table.cells.columns.drop(named.targets) if name not in (named.split, named.weight)]
    unused = [*named.ignore, named.group]
    guesses = {name: guess_column(table, name, named.types.get(name), name not in unused) for name in names}
    people = [table.cells[name] for name, guess in guesses.items() if guess.role == "person"]
    for name in (name for name in names if name not in named.types and not guesses[name].kind):
        cells, role = table.cells[name], guesses[name].role
        if role == "input" and any(stands_for(cells, person) for person in people):
            guesses[name] = replace(guesses[name], role="person")
        elif role == "unread text" and targets is not None and carries_signal(cells.iloc[rows], targets):
            guesses[name] = guess_column(table, name, "words")
    return guesses


def guess_column(table: Table, name: str, declared: ColumnType | None, strict: bool = False) -> Guess:
    """`declared` is the column's entry in `types`. With `strict`, a column that could be read two ways is an error."""
    if declared in ("text", "verbatim"):
        return Guess(name, format=ColumnFormat(text="free", masked=declared == "text"))
    if declared == "words":
        return Guess(name, format=ColumnFormat(text="free", masked=True, only_words=shared_words(table.cells[name])))
    if declared == "tags":
        return Guess(name, format=ColumnFormat(separator=tag_separator(table, name, declared=True, strict=False)))
    texts = distinct(table, name)
    guess = _by_cells(texts, is_declared=bool(declared), strict=strict)
    if declared in ("identifier", "person"):
        return replace(guess, role=declared)
    if declared is None:
        return guess
    # Its type does not make an input of what is named as an identifier.
    guess = replace(guess, role=guess.role if guess.role == "identifier" and names_identifier(name) else "input")
    if declared == "category":
        return replace(guess, kind=None, format=ColumnFormat())
    cells = texts.filled
    if declared == guess.kind:
        return guess
    column_format = date_format(cells) if declared == "date" else number_format(name, cells, shared_affix(cells))
    return replace(guess, kind=declared, format=column_format)


def _by_cells(texts: Distinct, is_declared: bool, strict: bool) -> Guess:
    """Guesses a column from what it holds. The first rule that fits decides."""
    table, name, filled = texts.table, texts.name, texts.filled
    typed = table.typed[name].dtype if table.typed is not None and name in table.typed else np.dtype(object)
    kind, column_format = numeric_kind(texts)
    if kind and typed.kind == "m":
        column_format = ColumnFormat(duration="h:mm", in_days=True)
    may_be_tags = not is_declared and kind in (None, "number") and not column_format.unit
    separator = tag_separator(table, name, declared=False, strict=strict) if may_be_tags else ""
    if separator:
        tags = pd.Series(sorted({tag for text in filled.head(1000) for tag in tags_of(text, separator)}), dtype="str")
        are_people = kind is None and names_people(name, tags, are_numbers=False)
        return Guess(name, None, ColumnFormat(separator=separator), "person" if are_people else "input")
    is_whole = kind == "number" and bool(filled.str.fullmatch(r"\d+(?:[.,]0)?").mean() > 0.9)
    role = _role(texts, is_whole) if is_whole or not kind else "input"
    if _is_saved_index(texts, role, is_whole):
        return Guess(name, kind, column_format, "saved index", is_whole)
    if (is_whole or not kind) and not is_declared and names_people(name, filled, is_whole):
        return Guess(name, role="person", is_whole=is_whole)
    text = "" if kind or names_identifier(name) else kind_of_text(filled, texts.counts[~texts.empty])
    if text:
        return Guess(name, format=ColumnFormat(text=text, masked=True))
    if kind == "number" and (typed == "category" or (is_whole and _are_padded(filled))):
        return Guess(name, role=role, is_whole=True)
    return Guess(name, kind, column_format, role, is_whole)


def _are_padded(numbers: pd.Series) -> bool:
    """Whether the numbers have leading zeros, like the code 00501."""
    padded = numbers.str.match(r"0\d").mean()
    return bool(padded >= 0.1 or (padded > 0 and numbers.str.len().nunique() == 1))


def _is_saved_index(texts: Distinct, role: Role, is_whole: bool) -> bool:
    """Whether a column is named as pandas names a saved index. One that holds codes such as P001 is an identifier."""
    name = re.sub(r"(?:\.\d+|_[xy]|_left|_right)+$", "", texts.name)  # what saving again or merging adds
    if texts.name in texts.table.unnamed or re.fullmatch(r"Unnamed: 0(?:_.+)?|__index_level_\d+__", name):
        return role != "identifier" or is_whole
    if is_whole and re.fullmatch(r"level_[1-9]\d*", name):  # a few values in no order may be a rating
        steps = np.diff(np.fmax(*number_readings(texts.text))[texts.codes])
        return len(texts.text) >= MANY or 3 * (steps == 1).sum() > len(steps)
    return is_whole and (name in ("index", "level_0") or bool(re.fullmatch(r"Unnamed: [1-3]", name)))


def names_identifier(name: str) -> bool:
    """Whether the name is one such as `order_id`, `userid`, `patient` or `Customer No`."""
    words = name_words(name)
    is_glued = any(word.endswith("id") and word[:-2] in SUBJECTS for word in words)
    is_subject = bool(words) and words[0] in SUBJECTS and {*words[1:]} <= NUMBER_WORDS
    return is_glued or is_subject or bool(ID_WORDS & {*words[:1], *words[-1:]})


def names_subject(name: str) -> bool:
    return bool(SUBJECTS & {*name_words(name)})


def names_code(name: str) -> bool:
    """Whether the name is one such as `zip` or `store no`. Its numbers stay an input, and get a note."""
    return bool({*name_words(name)[-1:]} & {*ID_WORDS, *NUMBER_WORDS, "zip", "zipcode", "postcode"})


def are_years(numbers: np.ndarray) -> bool:
    return bool(YEARS[0] <= np.nanmin(numbers) and np.nanmax(numbers) <= YEARS[1])


def _role(texts: Distinct, is_whole: bool) -> Role:
    """Tells whether a column of whole numbers or of strings is an input, an identifier, or text that is not read."""
    values = texts.filled
    if len(values) < 2:
        return "input"
    different = len(values) / texts.counts[~texts.empty].sum()
    many = len(values) >= MANY
    are_coded = values.str.contains(r"\d").mean() > 0.9
    is_named = names_identifier(texts.name) and (are_coded or ID_WORDS & {*name_words(texts.name)})
    numbers = np.fmax(*number_readings(values)) if is_whole else np.zeros(1)
    if are_years(numbers):
        return "input"
    if is_named and (many or different >= 0.9 or (names_subject(texts.name) and len(values) >= FEW)):
        return "identifier"
    if is_whole:
        # Measurements are often all different too, but leave gaps. A counter leaves none.
        is_counter = np.nanmax(numbers) - np.nanmin(numbers) < 1.1 * len(values)
        is_serial = NUMBER_WORDS & {*name_words(texts.name)[-1:]}  # `Order No`
        return "identifier" if many and different >= 0.9 and (is_counter or is_serial) else "input"
    if are_coded and many and _are_numbered(values):
        return "identifier"
    is_long = values.str.contains(r"(?s)^[\[{]|(?: .*){3}").mean() > 0.5
    if len(values) < 10 or different <= (0.5 if is_long or (are_coded and many) else 0.9):
        return "input"
    return "identifier" if _look_like_identifiers(values) else "unread text"


def _look_like_identifiers(values: pd.Series) -> bool:
    """Codes such as AB-123 or a UUID, or file names. Being all different is not enough."""
    code = r"[A-Za-z][\w/-]*\d[\w-]*|[0-9a-fA-F]{8}[0-9a-fA-F-]*|[^\s:]*[A-Za-z_/][^\s:]*\.[A-Za-z]{3,4}"
    if values.str.len().nunique() == 1 and not values.str.match(r"(?:19|20)\d\d\D").all():  # unlike 2024-W05
        code += r"|[\w-]+"
    return bool(values.str.fullmatch(code).mean() > 0.9)


def _are_numbered(values: pd.Series) -> bool:
    """Whether all are one short prefix and a number of three digits or more, like P001 and P002."""
    prefix = os.path.commonprefix([values.min(), values.max()]).rstrip("0123456789")  # noqa: RUF071
    return 0 < len(prefix.split()) < 3 and bool(values.str.removeprefix(prefix).str.fullmatch(r"\d{3,}").all())


def rank_identifiers(
    table: Table, guesses: dict[str, Guess], content: np.ndarray, copies: np.ndarray, y: np.ndarray
) -> tuple[list[str], list[str]]:
    """Returns the identifiers that repeat and so could be the group, and those named after a subject, best first."""
    people = [name for name, guess in guesses.items() if guess.role == "person"]
    repeated, subjects = {}, []
    for name in (name for name, guess in guesses.items() if guess.role in ("identifier", "person")):
        groups, values = pd.factorize(np.array(read_groups(table, name, content), object))
        if _pairs(groups, y) == len(values) == y.max() + 1 or (name in people and len(values) < FEW):
            continue  # with `species_id` as the group, each class would sit in one split
        # An identifier that repeats only in copies of a row adds nothing to what copies already keep together.
        if _pairs(groups, copies) > len(values):
            repeated[name] = groups
        if names_subject(name):
            subjects.append((not ID_WORDS & {*name_words(name)}, canonical(name), name))

    def rank(name: str) -> tuple[bool, bool, float, str]:
        size = int(repeated[name].max()) + 1
        if not repeated.keys() & {*people}:
            return not names_subject(name), not ID_WORDS & {*name_words(name)}, size, canonical(name)
        # The rows are about those of whom there are most: the patients, and not the nurses who saw them.
        # But where one column merely splits a few of another's values, as a new email address does, the other wins.
        others = (repeated[other] for other in people if other in repeated)
        splits = any(size / 2 < other.max() + 1 < size >= 0.95 * _pairs(repeated[name], other) for other in others)
        weight = 3 if PEOPLE & {*name_words(name)} else 1
        return not (name in people or names_subject(name)), splits, -weight * size, canonical(name)

    return sorted(repeated, key=rank), [name for *_, name in sorted(subjects)]


def _pairs(first: np.ndarray, second: np.ndarray) -> int:
    """Counts the different pairs of two columns of codes."""
    return len(pd.unique(first * (int(second.max()) + 1) + second))
