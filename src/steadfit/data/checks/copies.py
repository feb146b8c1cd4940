"""Finds texts that are nearly equal, by MinHash with one permutation, in linear time."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.data.guess.columns import Guess
from steadfit.data.read.tables import rows
from steadfit.data.read.tables.categories import read_categories
from steadfit.data.read.tables.table import Table
from steadfit.inputs.heads import in_parts
from steadfit.inputs.text.ngrams import BUCKETS, count_ngrams
from steadfit.inputs.text.words import split_words
from steadfit.inputs.units import join, linked
from steadfit.schema.processed import Finding

STOCK_PHRASE = 0.05  # of the rows. A text that more of them share, such as "no comment", is no copy.
PASSAGE, PHRASE = 10, 3  # words
FEW_TEXTS, FEW_SHARE = 20, 0.05  # a phrase that more texts hold is a stock phrase, as in a footer
STOCK_PHRASES = 2  # the most that a passage may hold
MOST_WORDS = 10_000_000  # that are compared, over all texts
LARGEST_SHARE = 0.1  # of the rows. More are linked by a template, and are no thread.

BINS, BAND = 128, 4  # the numbers in a text's MinHash signature, and in one band of it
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


class Copies(NamedTuple):
    """Each array has equal numbers for the rows that are so related."""

    content: np.ndarray  # a hash of each row's inputs
    equal: np.ndarray
    together: np.ndarray  # those that stay in one split
    reported: np.ndarray  # those of them that chance does not explain
    similar: np.ndarray | None  # nearly equal texts
    findings: list[Finding]


def sets_of_copies(table: Table, frame: pd.DataFrame, guesses: dict[str, Guess], near_copies_too: bool) -> Copies:
    """`frame` has the default inputs. With none, rows are compared on every column."""
    compared = [name for name, guess in guesses.items() if guess.role == "unread text" or frame.columns.empty]
    with_strings = frame.assign(**{f" {name}": read_categories(table.cells[name]) for name in compared})
    content, apart = rows.content_keys(with_strings if frame.columns.empty else frame), np.arange(len(frame))
    equal, by_chance = rows.find_copies(with_strings)
    texts = main_text(table, guesses)
    if rows.repeat_by_nature(equal, by_chance if texts is None else 0):
        message = (
            f"The {len(equal):,} rows have only {equal.max() + 1:,} different sets of inputs. They repeat by nature, "
            "so equal rows may fall in different splits."
        )
        return Copies(
            content, equal, apart, apart, None, [Finding(kind="natural_repeats", level="note", message=message)]
        )
    if texts is None:
        expected, found = by_chance * len(equal) / 2, len(equal) - equal.max() - 1
        is_chance = found <= expected + 3 * np.sqrt(expected)
        return Copies(content, equal, equal, apart if is_chance else equal, None, [])
    same, similar = text_copies(texts)
    together = join(same if len(frame.columns) == 1 else join(equal, same), similar if near_copies_too else same)
    return Copies(content, equal, together, together, similar, [])


def main_text(table: Table, guesses: dict[str, Guess]) -> pd.Series | None:
    """The column with the longest texts."""
    texts = (table.cells[name] for name, guess in guesses.items() if guess.format.text == "free")
    return max(texts, key=lambda cells: cells.str.len().sum(), default=None)


def text_copies(cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Equal numbers for equal texts, and for nearly equal ones."""
    codes, different = pd.factorize(np.array([*map(plain, cells.tolist())], object))

    def without_stock_phrases(sets: np.ndarray) -> np.ndarray:
        is_stock = np.bincount(sets)[sets] > max(20, STOCK_PHRASE * len(sets))
        return pd.factorize(np.where(is_stock | (cells == ""), -1 - np.arange(len(sets)), sets))[0]

    return without_stock_phrases(codes), without_stock_phrases(linked(len(different), similar_pairs(different))[codes])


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
