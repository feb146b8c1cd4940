"""How far each column of a row, and each word of a text, pushes an answer."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.explain.answer import Answer
from steadfit.inputs.batch import chunks
from steadfit.inputs.registry import input_kind
from steadfit.inputs.table.usual import typical_rows
from steadfit.inputs.text.contacts import blot_contacts
from steadfit.inputs.text.ngrams import LONGEST
from steadfit.models.trained.predictor import FoldModel

AT_ONCE = 2**21  # numbers in the rows that are answered together, or in their outputs
# Chinese and Japanese have no spaces, so each of their characters is a word.
WORD = re.compile(
    r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W\u3040-\u30ff\u4e00-\u9fff][^\s\u3040-\u30ff\u4e00-\u9fff.,;:!?()\"]*|\S"
)
PIECES, FOLLOWED = 24, 3  # a long text is cut into 24 pieces, and at least the 3 strongest are cut again


class Word(NamedTuple):
    column: str
    word: str
    start: int
    push: float  # in log-odds, or in the target's units


def column_pushes(answer: Answer, rows: pd.DataFrame, outputs: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """Returns each input's Shapley value for each row, and the answers for a typical row, where the pushes start.

    A typical row is turned into the given one, a column at a time, and each column is credited with the change that it
    makes. So the pushes add up exactly. Each order of the columns is also taken backwards, which makes them exact too
    for columns that act alone or in pairs.
    """
    folds = answer.folds
    rows = folds[0].scorer.with_features(rows)
    names = [*dict.fromkeys(name for fold in folds for name in input_kind(fold.input).parts(fold.input))]
    pushes, start = pd.DataFrame(0.0, range(len(rows)), names), np.zeros(len(rows))
    for number, fold in enumerate(folds):  # the folds share out the typical rows, so they cost no more than one
        typical = typical_rows(fold.input, len(folds))[number :: len(folds)]  # type: ignore[arg-type]
        parts = input_kind(fold.input).parts(fold.input)
        fold_pushes, fold_start = _shapley_values(
            fold, fold.encode(rows), fold.encode(typical), [*parts.values()], outputs, seed=number
        )
        pushes[[*parts]] += fold_pushes / len(folds)
        start += fold_start / len(folds)
    return pushes, start


def _shapley_values(
    fold: FoldModel, x: np.ndarray, typical: np.ndarray, parts: list[list[int]], outputs: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """`column_pushes` for one fold, on encoded rows. `parts` lists the features that each column is encoded as."""

    def values(encoded: np.ndarray) -> np.ndarray:
        return fold.task.values(fold.outputs_of(encoded))

    random, count = np.random.default_rng(seed), len(parts)
    column_of = np.empty(x.shape[1], int)  # for each feature
    for column, features in enumerate(parts):
        column_of[features] = column
    starts = values(typical)[:, outputs]
    ends = values(x)[np.arange(len(x)), outputs]
    pushes = np.zeros((len(x), count))
    for row, start in zip(typical, starts, strict=True):
        forwards = random.permutation(count)  # the step at which each column changes
        for steps in (forwards, count - 1 - forwards):
            changed = steps[column_of] < np.arange(1, count)[:, None]  # (steps between the ends, features)
            between = np.empty((len(x), count - 1))
            for some in chunks(len(x), count * max(x.shape[1], fold.task.width), AT_ONCE) if count > 1 else []:
                mixed = np.where(changed, x[some, None], row)
                found = values(mixed.reshape(-1, x.shape[1])).reshape(*mixed.shape[:2], -1)
                between[some] = found[np.arange(len(found)), :, outputs[some]]
            pushes += np.diff(np.c_[start, between, ends])[:, steps]
    return pushes / (2 * len(typical)), starts.mean(axis=0)


def word_pushes(answer: Answer, row: pd.DataFrame, column: str, output: int) -> list[Word]:
    """Returns how far one row's answer falls without each word, in the text's order. Of a long text, it tries some."""
    text = str(row[column].iloc[0])[:LONGEST]
    shown = blot_contacts(text)  # an earlier release's model reads them unmasked
    spans = [found.span() for found in WORD.finditer(text)]
    pieces = np.array_split(np.arange(len(spans)), min(len(spans), PIECES)) if spans else []
    words = []
    while pieces:
        texts = [text, *(text[: spans[piece[0]][0]] + text[spans[piece[-1]][1] :] for piece in pieces)]
        evidence = answer.evidence(row.iloc[[0] * len(texts)].assign(**{column: pd.Categorical(texts)}), output)
        longer = []
        for push, piece in sorted(zip(evidence[0] - evidence[1:], pieces, strict=True), key=lambda pair: -abs(pair[0])):
            if len(piece) == 1:
                start, end = spans[piece[0]]
                words.append(Word(column, shown[start:end], start, push))
            else:
                longer.append(piece)
        followed = longer[: max(FOLLOWED, PIECES // max(map(len, pieces)))]
        pieces = [part for piece in followed for part in np.array_split(piece, min(len(piece), PIECES // FOLLOWED))]
    return sorted(words, key=lambda word: word.start)
