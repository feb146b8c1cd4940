"""The words that mattered: how far an answer falls when each is left out."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.explain.answer import Answer
from steadfit.inputs.text.contacts import blot_contacts
from steadfit.inputs.text.ngrams import LONGEST

# Chinese and Japanese have no spaces, so each of their characters is a word.
WORD = re.compile(
    r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W\u3040-\u30ff\u4e00-\u9fff][^\s\u3040-\u30ff\u4e00-\u9fff.,;:!?()\"]*|\S"
)
PIECES, FOLLOWED = 24, 3  # a long text is tried in so many pieces, and the weightiest of those again in smaller ones


class Word(NamedTuple):
    column: str
    word: str
    start: int
    push: float  # in log-odds, or in the target's units


def word_pushes(answer: Answer, row: pd.DataFrame, column: str, output: int) -> list[Word]:
    """`row` is one row. The words are in the order of its text, and in a long one are only those that were tried."""
    text = str(row[column].iloc[0])[:LONGEST]
    shown = blot_contacts(text)  # an earlier release's model reads them unmasked
    spans, words = [found.span() for found in WORD.finditer(text)], []
    pieces = np.array_split(np.arange(len(spans)), min(len(spans), PIECES)) if spans else []
    while pieces:
        texts = [text, *(text[: spans[own[0]][0]] + text[spans[own[-1]][1] :] for own in pieces)]
        evidence = answer.evidence(row.iloc[[0] * len(texts)].assign(**{column: pd.Categorical(texts)}), output)
        tried = sorted(zip(evidence[0] - evidence[1:], pieces, strict=True), key=lambda own: -abs(own[0]))
        words += [
            Word(column, shown[slice(*spans[own[0]])], spans[own[0]][0], push) for push, own in tried if len(own) == 1
        ]
        longer = [own for _, own in tried if len(own) > 1][: max(FOLLOWED, PIECES // max(map(len, pieces)))]
        pieces = [part for own in longer for part in np.array_split(own, min(len(own), PIECES // FOLLOWED))]
    return sorted(words, key=lambda word: word.start)
