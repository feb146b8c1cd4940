"""Finds texts that are nearly equal, by MinHash with one permutation, in linear time."""

import re

import numpy as np

from steadfit.inputs.heads import in_parts
from steadfit.inputs.text.ngrams import BUCKETS, count_ngrams

BINS, BAND = 128, 4
SIMILAR = 0.75  # the share of their n-grams that two texts have in common


def plain(text: str) -> str:
    """Without letter case and punctuation, unless nothing else is there."""
    return " ".join(re.findall(r"\w+", text.casefold())) or text


def similar_pairs(texts: np.ndarray) -> np.ndarray:
    """(pairs, 2). Texts that agree in one band of their signatures are compared with their neighbours in it."""
    signatures, pairs = np.concatenate([*map(_signatures, in_parts(texts))]), []
    bands = signatures.view(np.uint64)
    for band in range(BINS // BAND):
        order = np.lexsort((bands[:, band - 1], bands[:, band]))
        own = np.c_[order[:-1], order[1:]][np.diff(bands[order, band]) == 0]
        one, other = signatures[own.T]
        pairs.append(own[((one == other) & (one > 0)).sum(1) >= SIMILAR * ((one > 0) | (other > 0)).sum(1)])
    return np.concatenate(pairs)


def _signatures(texts: tuple[str, ...]) -> np.ndarray:
    """The largest hash in each bin, and 0 for none."""
    rows, buckets, _ = count_ngrams([re.sub(r"\d+", "0", text) for text in texts])
    signatures = np.zeros(len(texts) * BINS, np.uint16)
    np.maximum.at(signatures, rows * BINS + buckets % BINS, (buckets % (BUCKETS // 2) // BINS + 1).astype(np.uint16))
    return signatures.reshape(-1, BINS)
