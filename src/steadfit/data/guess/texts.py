"""Tells which columns of strings are text."""

from typing import Literal

import numpy as np
import pandas as pd

from steadfit.data.checks.quick_model import mean_square, sums_by
from steadfit.inputs.table.encoding import MAX_CATEGORIES
from steadfit.inputs.text.words import UNSPACED, split_words

FEW_ANSWERS = 20  # different ones. If they recur, they were chosen from a list.
LONGEST_NAME, LONGEST_ADDRESS = 6, 30  # in words, on average
SENTENCE = r"^(?:\p{Ll}{2,} ){3}|\p{Lu}.* \p{Ll}{2,} \p{Ll}{3,}"  # words in a row with no capital
SAMPLE = 2000
SIGNAL, SURELY = 0.03, 30  # the least share of the target's variance that words explain; and that times the rows


def kind_of_text(values: pd.Series, counts: np.ndarray) -> Literal["", "free", "short"]:
    """`values` are a column's different filled cells. What may be names, addresses or codes is no text here."""
    if len(values) < 2:
        return ""
    many, mostly_differ = len(values), len(values) > counts.sum() / 2
    values, counts = values.iloc[:: many // SAMPLE + 1], counts[:: many // SAMPLE + 1]
    is_wordy = values.str.contains(rf"\pL{{2}}\S*\s.*\pL{{2}}|{UNSPACED}{{4}}").mean() >= 0.3
    is_chosen = many <= FEW_ANSWERS and (counts > 1).mean() > 0.75
    if not is_wordy or is_chosen or values.str.fullmatch(r"(?s)[\[{].*[\]}]").mean() > 0.9:
        return ""
    lengths = values.str.count(r"\s+") + 1 + values.str.count(UNSPACED) // 2
    length = np.average(lengths, weights=counts)
    # Addresses have a number each. "Order 12 is late" has one too, but is a sentence.
    are_numbered = values.str.contains(r"\d").mean() > 0.9 and values.str.contains(SENTENCE).mean() <= 0.5
    # Names have a capital to each word. So has a headline, but that is longer than one name, and no list of several.
    capitals = values.str.count(r"(?:^|\s)[\p{Lu}\d]").sum() / lengths.sum()
    are_names = capitals > 0.7 and (length < LONGEST_NAME or values.str.count("[,;&\n]").sum() > 0.15 * lengths.sum())
    if mostly_differ and (are_names or (are_numbered and length < LONGEST_ADDRESS)):
        return ""
    if many >= 10 and length >= (3 if mostly_differ else LONGEST_NAME):
        return "free"
    return "short" if many > MAX_CATEGORIES else ""


def carries_signal(cells: pd.Series, targets: np.ndarray) -> bool:
    """Whether a cell's target can be told, far beyond chance, from other cells that share a word with it."""
    rows = np.flatnonzero(~cells.duplicated())
    rows = rows[:: len(rows) // (2 * SAMPLE) + 1]
    targets = targets[rows] - targets[rows].mean(axis=0)
    holders, words, spelt = split_words(cells.iloc[rows])
    has_letters = spelt.str.contains(r"\pL")[words]
    words, holders = np.divmod(np.unique((words * len(rows) + holders)[has_letters]), len(rows))
    if not len(words):
        return False
    votes = (sums_by(words, targets[holders])[words] - targets[holders]) / (np.bincount(words)[words, None] + 5)
    answers = np.zeros_like(targets)
    np.add.at(answers, holders, votes)
    agreement = max(0, float((answers * targets).sum()) / len(rows))
    explained = agreement**2 / (mean_square(answers) * mean_square(targets) or 1)
    return explained > max(SIGNAL, SURELY / len(rows))
