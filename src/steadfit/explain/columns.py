"""Each column's push on an answer: its Shapley value, against typical rows.

A typical row is turned into the given one, a column at a time, and each column is credited with the change that it
makes. So the pushes add up exactly. Each order of the columns is also taken backwards, which makes them exact too for
columns that act alone or in pairs.
"""

import numpy as np
import pandas as pd

from steadfit.explain.answer import Answer
from steadfit.inputs.batch import chunks
from steadfit.inputs.registry import input_kind
from steadfit.inputs.table.usual import typical_rows
from steadfit.models.trained.predictor import FoldModel

AT_ONCE = 2**21  # numbers in the rows that are answered together, or in their outputs


def column_pushes(answer: Answer, rows: pd.DataFrame, outputs: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """A column for each input, and the value of each row's output for a typical row, from which the pushes start."""
    folds, rows = answer.folds, answer.folds[0].scorer.with_features(rows)
    names = [*dict.fromkeys(name for fold in folds for name in input_kind(fold.input).parts(fold.input))]
    pushes, start = pd.DataFrame(0.0, range(len(rows)), names), np.zeros(len(rows))
    for number, fold in enumerate(folds):  # the folds share out the typical rows, so they cost no more than one
        typical = typical_rows(fold.input, len(folds))[number :: len(folds)]  # type: ignore[arg-type]
        parts = input_kind(fold.input).parts(fold.input)
        own, first = _along_paths(fold, fold.encode(rows), fold.encode(typical), [*parts.values()], outputs, number)
        pushes[[*parts]] += own / len(folds)
        start += first / len(folds)
    return pushes, start


def _along_paths(
    fold: FoldModel, x: np.ndarray, typical: np.ndarray, parts: list[list[int]], outputs: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    def values(encoded: np.ndarray) -> np.ndarray:
        return fold.task.values(fold.outputs_of(encoded))

    random, count, part_of = np.random.default_rng(seed), len(parts), np.empty(x.shape[1], int)
    for number, places in enumerate(parts):
        part_of[places] = number
    starts, ends, pushes = values(typical)[:, outputs], values(x)[np.arange(len(x)), outputs], np.zeros((len(x), count))
    for row, start in zip(typical, starts, strict=True):
        turn = random.permutation(count)
        for turns in (turn, count - 1 - turn):
            changed = turns[part_of] < np.arange(1, count)[:, None]  # (steps between the ends, features)
            between = np.empty((len(x), count - 1))
            for some in chunks(len(x), count * max(x.shape[1], fold.task.width), AT_ONCE) if count > 1 else []:
                mixed = np.where(changed, x[some, None], row)
                found = values(mixed.reshape(-1, x.shape[1])).reshape(*mixed.shape[:2], -1)
                between[some] = found[np.arange(len(found)), :, outputs[some]]
            pushes += np.diff(np.c_[start, between, ends])[:, turns]
    return pushes / (2 * len(typical)), starts.mean(axis=0)
