"""Which rows belong together, as copies or as a group, and the key that decides each row's split.

Nothing here may depend on `ignore` or `keep`, so `frame` holds the columns that are inputs by default.
"""

import hashlib
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from steadfit.data.read.tables.categories import choose_match, read_categories
from steadfit.data.read.tables.table import NA_WORDS, Table
from steadfit.data.read.tables.values import MANY, distinct
from steadfit.inputs.interface import rounded_for_hash
from steadfit.inputs.table.names import canonical, category_key

ROW_ID = r"[\w-]*\d[\w-]*"


def content_keys(frame: pd.DataFrame) -> np.ndarray:
    """Returns a hash of each row's values, whatever the order of the columns and the spelling of the cells."""
    rows = np.stack([_stable_numbers(frame[name]) for name in sorted(frame.columns, key=canonical)], axis=1)
    return np.array([hashlib.blake2b(row.tobytes(), digest_size=16).hexdigest() for row in rows.astype("<f8")], object)


def _stable_numbers(column: pd.Series) -> np.ndarray:
    if column.dtype == "category":
        match = "case" if choose_match(column.cat.categories.to_series()) == "case" else "text"
        texts = [category_key(category, match) for category in column.cat.categories.tolist()]
        hashes = [int.from_bytes(hashlib.blake2b(text.encode(), digest_size=4).digest()) for text in texts]
        empty = [text.lower() in NA_WORDS for text in texts]  # one program saves NA where another leaves the cell empty
        # A number stays a number, so that a new row with 3+ among 0, 1 and 2 moves no other row.
        numbers = pd.to_numeric(pd.Series(texts), errors="coerce").to_numpy(float)
        values = np.where(empty, np.nan, np.where(np.isfinite(numbers), numbers, hashes))[column.cat.codes]
    else:
        values = column.to_numpy()
    return rounded_for_hash(values)


def find_copies(frame: pd.DataFrame) -> tuple[np.ndarray, float]:
    """Returns a number for each row, equal for equal rows; and the share of rows that chance could give a copy."""
    copies = np.zeros(len(frame), np.int64)
    chance = 1.0  # that two rows are equal, if the columns were unrelated
    for _, column in frame.items():
        codes, values = pd.factorize(column, use_na_sentinel=False)
        copies = pd.factorize(copies * len(values) + codes)[0]
        counts = np.bincount(codes)
        chance *= float(counts @ (counts - 1)) / max(len(codes) * (len(codes) - 1), 1)
    return copies, 10 * chance * len(frame)  # real columns are related, which makes equal rows likelier


def repeat_by_nature(copies: np.ndarray, by_chance: float) -> bool:
    """Whether most rows repeat and chance explains it, unlike in a file that was pasted in twice."""
    sizes = np.bincount(copies)
    return bool((sizes[copies] > 1).mean() > 0.5 and (by_chance >= 0.5 or len(sizes) < MANY))


def copies_after_ignore(frame: pd.DataFrame, copies: np.ndarray, units: np.ndarray) -> np.ndarray | None:
    """Numbers the rows by their inputs, if `ignore` has made more of them equal than chance explains."""
    equal, by_chance = find_copies(frame)
    apart = (pd.DataFrame({"copies": copies, "units": units}).groupby(equal).transform("nunique") > 1).all(axis=1)
    return None if apart.mean() <= by_chance or repeat_by_nature(equal, by_chance) else equal


def read_groups(table: Table, name: str, content: np.ndarray) -> list[str]:
    """Returns each row's group. A row with an empty cell is alone in a group that is named after its content."""
    groups: list[str] = read_categories(table.cells[name]).tolist()
    seen: Counter[str] = Counter()
    for row in np.flatnonzero(~_has_id(table, name)).tolist():
        seen[content[row]] += 1
        groups[row] = f"(none: {content[row][:16]}-{seen[content[row]]})"
    return groups


def split_keys(table: Table, content: np.ndarray, subject: str | None, group: str | None) -> list[str]:
    """A row's key is its `subject`, or else its content. A group of several different rows takes the group's name.

    So a subject stays in its split when it returns, and any other group moves once at most, when it first grows.
    """
    keys = _ids(table, subject, content) if subject else content
    if group and group != subject:
        names = _ids(table, group, content)
        keys = np.where(pd.Series(content).groupby(names).transform("nunique") > 1, names, keys)
    return keys.tolist()


def _ids(table: Table, name: str, otherwise: np.ndarray) -> np.ndarray:
    codes, texts = pd.factorize(table.cells[name])
    ids = np.array([canonical(text) for text in texts.tolist()], object)[codes]
    return np.where(_has_id(table, name), ids, otherwise)


def _has_id(table: Table, name: str) -> np.ndarray:
    texts = distinct(table, name)
    # Among P001 and P002, NA is an empty cell. Among EU and APAC it is North America.
    coded = texts.filled.str.contains(r"\d").mean() > 0.5 or len(texts.text) >= MANY
    return ~texts.empty[texts.codes] if coded else (table.cells[name] != "").to_numpy()


def with_merged_labels(table: Table, target: str, inputs: list[str]) -> tuple[Table, np.ndarray]:
    """Where each row gives one label, merges the rows with equal `inputs`. Also returns each example's first row."""
    labels, others = table.cells[target], table.cells[inputs]
    row_ids = [name for name in inputs if others[name].is_unique and others[name].str.fullmatch(ROW_ID).all()]
    others = others.drop(columns=row_ids)
    if labels.str.contains(r"[;|\[]").any() or others.columns.empty:
        return table, np.arange(len(labels))
    examples = find_copies(others)[0]
    firsts = np.unique(examples, return_index=True)[1]
    # Rows that are equal by chance, or copies, would often have the same label too.
    if 20 * pd.DataFrame({"example": examples, "label": labels.array}).duplicated().sum() >= len(labels) - len(firsts):
        return table, np.arange(len(labels))
    cells = table.cells.iloc[firsts].copy()
    cells[target] = labels.groupby(examples).agg(";".join).array
    return replace(table, cells=cells), firsts
