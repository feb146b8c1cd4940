"""Parts texts into words, and keeps only the words that many of them share."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.schema.inputs import digest

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"  # about two make a word
SHARED_BY, MOST_SHARED = 5, 5000  # different cells; and words
MOST_WORDS = 100  # of a cell


def split_words(cells: pd.Series, most: int = MOST_WORDS) -> tuple[np.ndarray, np.ndarray, pd.Index]:
    """For each of the first words of each cell, the cell's place and the word's number; and the different words."""
    texts = pc.replace_substring_regex(pc.utf8_lower(pa.array(cells.array)), f"({UNSPACED}{{1,2}})", r" \1 ")
    plain = pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, r"[^\pL\pM\pN]+", " "))
    lists = pc.list_slice(pc.ascii_split_whitespace(plain), 0, most)
    numbers, words = pd.factorize(pd.Series(pc.list_flatten(lists), dtype="str"))
    return np.asarray(pc.list_parent_indices(lists)), numbers, words


def shared_words(cells: pd.Series) -> tuple[str, ...]:
    """A digest of each word that several different cells hold. A bare number is no word."""
    different = cells.drop_duplicates()
    holders, numbers, words = split_words(different)
    counts = pd.Series(np.bincount(pd.unique(numbers * len(different) + holders) // len(different)), words)
    shared = counts[(counts >= SHARED_BY) & words.str.contains(r"\pL")].nlargest(MOST_SHARED)
    return tuple(sorted(map(digest, shared.index)))


def with_only(cells: pd.Series, digests: Collection[str]) -> pd.Series:
    """Each cell with just those words, in lower case."""
    holders, numbers, words = split_words(cells)
    is_kept = words.map(digest).isin(digests)[numbers]
    kept = pd.Series(words[numbers[is_kept]]).groupby(holders[is_kept]).agg(" ".join)
    return pd.Series(kept.reindex(range(len(cells)), fill_value="").to_numpy(), cells.index, dtype="str")
