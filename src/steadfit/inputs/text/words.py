"""Splits texts into words, and keeps only the words that many of them share."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.inputs.table.names import SHARED_BY
from steadfit.schema.inputs import digest

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"  # about two make a word
MOST_SHARED = 5000  # words
MOST_WORDS = 100  # of a cell


def split_words(cells: pd.Series, most: int = MOST_WORDS) -> tuple[np.ndarray, np.ndarray, pd.Index]:
    """Returns two arrays with an entry for each word, its cell's row and its number, and then the vocabulary.

    Only the first `most` words of a cell count.
    """
    texts = pc.replace_substring_regex(pc.utf8_lower(pa.array(cells.array)), f"({UNSPACED}{{1,2}})", r" \1 ")
    plain = pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, r"[^\pL\pM\pN]+", " "))
    lists = pc.list_slice(pc.ascii_split_whitespace(plain), 0, most)
    numbers, words = pd.factorize(pd.Series(pc.list_flatten(lists), dtype="str"))
    return np.asarray(pc.list_parent_indices(lists)), numbers, words


def distinct_pairs(words: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same two arrays without repeats, so that a word counts once for each row that holds it."""
    count = rows.max(initial=0) + 1
    return np.divmod(pd.unique(words * count + rows), count)


def shared_words(cells: pd.Series) -> tuple[str, ...]:
    """A digest of each word that several different cells hold. A bare number is no word."""
    rows, numbers, words = split_words(cells.drop_duplicates())
    counts = pd.Series(np.bincount(distinct_pairs(numbers, rows)[0]), words)
    shared = counts[(counts >= SHARED_BY) & words.str.contains(r"\pL")].nlargest(MOST_SHARED)
    return tuple(sorted(map(digest, shared.index)))


def with_only(cells: pd.Series, digests: Collection[str]) -> pd.Series:
    """Each cell in lower case, with only the words that have these digests."""
    rows, numbers, words = split_words(cells)
    is_kept = words.map(digest).isin(digests)[numbers]
    kept = pd.Series(words[numbers[is_kept]]).groupby(rows[is_kept]).agg(" ".join)
    return pd.Series(kept.reindex(range(len(cells)), fill_value="").to_numpy(), cells.index, dtype="str")
