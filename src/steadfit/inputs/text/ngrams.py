"""Counts the n-grams of texts, each under a hash, so that no word is kept.

It is many times faster than scikit-learn's `HashingVectorizer`, which loops in Python.
"""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

BITS = 20  # of a hash. One more bit tells words from characters.
BUCKETS = 2 << BITS
LONGEST = 10_000  # characters of a text that count


def count_ngrams(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Counts words, pairs of words, and runs of 1 to 5 characters.

    Returns three arrays with an entry for each n-gram of each text: the text's place, the bucket and the count.
    They are sorted by text.
    """
    plain = (unicodedata.normalize("NFKC", text[:LONGEST]).casefold() for text in texts)
    padded = [" " + " ".join(re.findall(r"\w+|\S", text)) + " " for text in plain]
    letters = np.frombuffer("".join(padded).encode("utf-32-le", "replace"), "<u4").astype(np.uint64)
    rows = np.arange(len(texts), dtype=np.uint64).repeat([len(text) for text in padded])
    odd, one = np.uint64(0x9E3779B97F4A7C15), np.uint64(1)

    def keys(rows: np.ndarray, hashes: np.ndarray, are_words: int) -> np.ndarray:
        mixed = (hashes ^ hashes >> np.uint64(29)) * odd >> np.uint64(64 - BITS)
        return (rows << one | np.uint64(are_words)) << np.uint64(BITS) | mixed

    found, hashes = [], np.zeros(len(letters), np.uint64)
    for extra in range(5):
        hashes = (hashes[: len(letters[extra:])] + letters[extra:]) * odd
        inside = rows[: len(hashes)] == rows[extra:]
        found.append(keys(rows[extra:][inside], hashes[inside], 0))
    # A word starts at a space. So each text ends in an empty word, which also serves as the one before a text's first.
    starts = np.flatnonzero(letters == ord(" "))
    places = np.arange(len(letters)) - starts.repeat(np.diff(starts, append=len(letters)))
    words = np.add.reduceat(letters * np.cumprod(np.full(64, odd))[places % 64], starts)
    found += [keys(rows[starts], grams, 1) for grams in (words, np.roll(words, 1) * (odd >> one | one) + words)]
    distinct, counts = np.unique(np.concatenate(found), return_counts=True)
    return (distinct >> np.uint64(BITS + 1)).astype(np.int32), (distinct % np.uint64(BUCKETS)).astype(np.int32), counts


def padded_ngrams(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The buckets and their counts, with a row for each text, padded with zeros."""
    rows, buckets, counts = count_ngrams(texts)
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    padded = np.zeros((2, len(texts), places.max() + 1), np.int64)
    padded[:, rows, places] = buckets, counts
    return padded[0], padded[1].astype(np.float32)
