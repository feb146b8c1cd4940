"""Which rows belong together: equal content, copies and groups."""

import hashlib
from collections import Counter

import numpy as np
import pandas as pd

from steadfit.data.tables.table import Table, fold
from steadfit.data.tables.spellings import NO_VALUE
from steadfit.data.tables.values import distinct, read_categories
from steadfit.data.tables.columns import MANY, Column, id_named, subject_named


def row_keys(inputs: list[Column]) -> list[str]:
    """A hash of each row's values, whatever the order of the columns and the spelling of the cells."""
    numbers = [_stable_numbers(column) for column in sorted(inputs, key=lambda column: fold(column.name))]
    rows = np.stack(numbers, axis=1).astype("<f8")
    return [hashlib.blake2b(row.tobytes(), digest_size=16).hexdigest() for row in rows]


def _stable_numbers(column: Column) -> np.ndarray:
    if isinstance(column.values, pd.Categorical):
        texts = [fold(category) for category in column.values.categories.tolist()]
        hashes = [int.from_bytes(hashlib.blake2b(text.encode(), digest_size=4).digest()) for text in texts]
        empty = [text in NO_VALUE for text in texts]  # one program saves NA where another leaves the cell empty
        # A number stays a number, so that a new row with 3+ among 0, 1 and 2 moves no other row.
        numbers = pd.to_numeric(pd.Series(texts), errors="coerce").to_numpy(float)
        values = np.where(empty, np.nan, np.where(np.isfinite(numbers), numbers, hashes))[column.values.codes]
    else:
        values = column.values
    mantissa, exponent = np.frexp(values)
    rounded = np.ldexp(np.round(mantissa * 2**36) / 2**36, exponent)  # a spreadsheet saves 15 digits of the 17
    return np.where(np.isnan(rounded), np.inf, rounded + 0.0)  # adding zero turns -0.0 into 0.0


def find_copies(inputs: list[Column]) -> tuple[np.ndarray, bool]:
    """Equal numbers for rows with equal inputs; and whether most rows repeat by nature."""
    copies = np.zeros(len(inputs[0].values), np.int64)
    chance = 1.0  # that two rows are equal, if the columns were unrelated
    for column in inputs:
        codes, values = pd.factorize(column.values, use_na_sentinel=False)
        copies = pd.factorize(copies * len(values) + codes)[0]
        chance *= float(np.square(np.bincount(codes) / len(codes)).sum())
    sizes = np.bincount(copies)
    # In a file that was pasted in twice most rows repeat too, but chance does not explain it.
    expected = chance * len(copies) >= 0.05 or len(sizes) < MANY
    return copies, bool((sizes[copies] > 1).mean() > 0.5 and expected)


def read_groups(table: Table, name: str, keys: list[str]) -> list[str]:
    """A row with an empty cell is a group of its own, named after its content so that it stays put."""
    values = read_categories(table.cells[name])
    texts = distinct(table, name)
    # Among P001 and P002, NA is a gap. Among EU and APAC it is a place.
    coded = texts.text[~texts.empty].str.contains(r"\d").mean() > 0.5 or len(texts.text) >= MANY
    alone = texts.empty[texts.codes] if coded else values == ""
    groups: list[str] = values.tolist()
    seen: Counter[str] = Counter()
    for row in np.flatnonzero(alone).tolist():
        seen[keys[row]] += 1
        groups[row] = f"(none: {keys[row][:16]}-{seen[keys[row]]})"
    return groups


def repeated_identifiers(
    table: Table, names: list[str], keys: list[str], copies: np.ndarray, labels: pd.Categorical
) -> list[str]:
    """The identifier columns that could be the group, best first."""
    ranked = []
    for name in names:
        groups, values = pd.factorize(np.array(read_groups(table, name, keys), object))
        # An identifier that repeats only in copies of a row adds nothing to what copies already keep together.
        repeats = _pairs(groups, copies) > len(values)
        # With `species_id` as the group, each class would sit in one split.
        names_class = _pairs(groups, labels.codes) == len(values) == len(labels.categories)
        if repeats and not names_class:
            ranked.append((not subject_named(name), not id_named(name), len(values), fold(name), name))
    return [name for *_, name in sorted(ranked)]


def _pairs(first: np.ndarray, second: np.ndarray) -> int:
    return len(pd.unique(first * (int(second.max()) + 1) + second))
