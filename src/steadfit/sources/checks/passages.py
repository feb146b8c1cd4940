"""Finds the texts that share a long passage, as a reply does with the message that it quotes."""

import numpy as np
import pandas as pd

from steadfit.inputs.text.words import split_words
from steadfit.inputs.units import linked

PASSAGE, PHRASE = 10, 3  # words
FEW_TEXTS, FEW_SHARE = 20, 0.05  # a phrase that more texts hold is a stock phrase, as in a footer
STOCK_PHRASES = 2  # a passage may hold no more
MOST_WORDS = 10_000_000  # that are compared, over all texts
LARGEST_SHARE = 0.1  # of the rows. More are linked by a template, and are no thread.


def threads(cells: pd.Series) -> np.ndarray:
    """Equal numbers for the rows that a chain of passages links."""
    codes, texts = pd.factorize(cells)
    holders, words, _ = split_words(pd.Series(texts), most=max(5 * PASSAGE, MOST_WORDS // len(texts)))
    if len(words) <= PASSAGE:
        return np.arange(len(cells))
    phrases = pd.factorize(_hashes(words, PHRASE))[0]
    held_by = np.bincount(pd.unique(phrases * len(texts) + holders[: len(phrases)]) // len(texts))
    stock = np.r_[0, (held_by[phrases] > max(FEW_TEXTS, FEW_SHARE * len(texts))).cumsum()]

    passages, inside = _hashes(words, PASSAGE), PASSAGE - PHRASE + 1
    starts = np.flatnonzero(
        (holders[: len(passages)] == holders[PASSAGE - 1 :]) & (stock[inside:] - stock[:-inside] <= STOCK_PHRASES)
    )
    first = np.unique(passage_of := pd.factorize(passages[starts])[0], return_index=True)[1]
    pairs = np.c_[holders[starts], holders[starts[first]][passage_of]]
    found = linked(len(texts), np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0))[codes]
    is_alone = (np.bincount(found, minlength=len(texts)) > LARGEST_SHARE * len(found))[found]
    is_alone |= (np.bincount(np.unique(np.c_[found, codes], axis=0)[:, 0], minlength=len(texts)) == 1)[found]
    return np.where(is_alone, len(texts) + np.arange(len(found)), found)


def _hashes(words: np.ndarray, length: int) -> np.ndarray:
    """Of each run of that many words."""
    hashes = np.zeros(len(words) - length + 1, np.uint64)
    for start in range(length):
        hashes = (hashes + words[start : start + len(hashes)].astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    return hashes
