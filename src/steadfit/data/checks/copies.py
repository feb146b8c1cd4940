"""Finds a table's copies: equal rows, nearly equal texts, and threads of texts that quote each other."""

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
from steadfit.inputs.text.words import distinct_pairs, split_words
from steadfit.schema.processed import Finding
from steadfit.targets import join, linked

STOCK_PHRASE = 0.05  # of the rows. A text that more of them share, such as "no comment", is no copy.
PASSAGE, PHRASE = 10, 3  # words
FEW_TEXTS, FEW_SHARE = 20, 0.05  # a phrase that more texts hold is a stock phrase, as in a footer
STOCK_PHRASES = 2  # the most that a passage may hold
MOST_WORDS = 10_000_000  # that are compared, over all texts
LARGEST_SHARE = 0.1  # of the rows. More are linked by a template, and are no thread.

BINS, BAND = 128, 4  # the numbers in a text's MinHash signature, and in one band of it
SIMILAR = 0.75  # the share of their n-grams that two texts have in common


class Copies(NamedTuple):
    """Each array has an entry for each row. Rows that are related in that way have equal entries."""

    content: np.ndarray  # a hash of the row's inputs
    equal: np.ndarray  # equal inputs
    together: np.ndarray  # the copies that must stay in one split
    reported: np.ndarray  # those of them that the audit lists, because chance does not explain them
    similar: np.ndarray | None  # nearly equal texts
    findings: list[Finding]


def sets_of_copies(table: Table, frame: pd.DataFrame, guesses: dict[str, Guess], near_copies_too: bool) -> Copies:
    """Compares the rows on the default inputs in `frame`, or on every column if there are none."""
    compared = [name for name, guess in guesses.items() if guess.role == "unread text" or frame.columns.empty]
    with_strings = frame.assign(**{f" {name}": read_categories(table.cells[name]) for name in compared})
    content = rows.content_keys(with_strings if frame.columns.empty else frame)
    apart = np.arange(len(frame))  # no row is a copy
    equal, by_chance = rows.find_copies(with_strings)
    texts = main_text(table, guesses)
    if rows.repeat_by_nature(equal, by_chance if texts is None else 0):
        message = (
            f"The {len(equal):,} rows have only {equal.max() + 1:,} different sets of inputs. They repeat by nature, "
            "so equal rows may fall in different splits."
        )
        finding = Finding(kind="natural_repeats", level="note", message=message)
        return Copies(content, equal, apart, apart, None, [finding])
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
    """Two numberings of the rows. Equal texts share a number in the first, and nearly equal ones in the second."""
    codes, different = pd.factorize(np.array([*map(_plain, cells.tolist())], object))

    def without_stock_phrases(sets: np.ndarray) -> np.ndarray:
        is_stock = np.bincount(sets)[sets] > max(20, STOCK_PHRASE * len(sets))
        return pd.factorize(np.where(is_stock | (cells == ""), -1 - np.arange(len(sets)), sets))[0]

    return without_stock_phrases(codes), without_stock_phrases(linked(len(different), _similar_pairs(different))[codes])


def _plain(text: str) -> str:
    """The text without letter case and punctuation, unless it has nothing else."""
    return " ".join(re.findall(r"\w+", text.casefold())) or text


def _similar_pairs(texts: np.ndarray) -> np.ndarray:
    """(pairs, 2): the nearly equal texts, found in linear time by MinHash with one permutation.

    Only texts that agree in a whole band of their signatures, and are neighbours when sorted by it, are compared.
    """
    signatures = np.concatenate([_signatures(part) for part in in_parts(texts)])
    bands, pairs = signatures.view(np.uint64), []
    for band in range(BINS // BAND):
        order = np.lexsort((bands[:, band - 1], bands[:, band]))
        candidates = np.c_[order[:-1], order[1:]][np.diff(bands[order, band]) == 0]
        one, other = signatures[candidates.T]
        pairs.append(candidates[((one == other) & (one > 0)).sum(1) >= SIMILAR * ((one > 0) | (other > 0)).sum(1)])
    return np.concatenate(pairs)


def _signatures(texts: tuple[str, ...]) -> np.ndarray:
    """(texts, BINS): the largest hash of an n-gram in each bin, and 0 for none. All numbers in a text are alike."""
    holders, buckets, _ = count_ngrams([re.sub(r"\d+", "0", text) for text in texts])
    hashes = (buckets % (BUCKETS // 2) // BINS + 1).astype(np.uint16)
    signatures = np.zeros(len(texts) * BINS, np.uint16)
    np.maximum.at(signatures, holders * BINS + buckets % BINS, hashes)
    return signatures.reshape(-1, BINS)


def threads(cells: pd.Series) -> np.ndarray:
    """A number for each row, which is equal for the texts that a chain of shared passages links."""
    codes, texts = pd.factorize(cells)
    holders, words, _ = split_words(pd.Series(texts), most=max(5 * PASSAGE, MOST_WORDS // len(texts)))
    if len(words) <= PASSAGE:
        return np.arange(len(cells))
    phrases = pd.factorize(_hashes(words, PHRASE))[0]
    held_by = np.bincount(distinct_pairs(phrases, holders[: len(phrases)])[0])
    stock_so_far = np.r_[0, (held_by[phrases] > max(FEW_TEXTS, FEW_SHARE * len(texts))).cumsum()]

    passages, phrases_in_each = _hashes(words, PASSAGE), PASSAGE - PHRASE + 1
    is_in_one_text = holders[: len(passages)] == holders[PASSAGE - 1 :]
    stock_phrases = stock_so_far[phrases_in_each:] - stock_so_far[:-phrases_in_each]
    starts = np.flatnonzero(is_in_one_text & (stock_phrases <= STOCK_PHRASES))

    # Each text is linked to the first text that holds one of its passages.
    passage_of = pd.factorize(passages[starts])[0]
    first = np.unique(passage_of, return_index=True)[1]
    pairs = np.c_[holders[starts], holders[starts[first]][passage_of]]
    found = linked(len(texts), np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0))[codes]

    is_template = np.bincount(found)[found] > LARGEST_SHARE * len(found)
    is_one_text = np.bincount(distinct_pairs(found, codes)[0])[found] == 1
    return np.where(is_template | is_one_text, len(texts) + np.arange(len(found)), found)


def _hashes(words: np.ndarray, length: int) -> np.ndarray:
    """A hash of each run of `length` words."""
    hashes = np.zeros(len(words) - length + 1, np.uint64)
    for start in range(length):
        hashes = (hashes + words[start : start + len(hashes)].astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    return hashes
