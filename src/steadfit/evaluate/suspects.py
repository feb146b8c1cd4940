"""Finds the labels that may be wrong: those to which a model that never trained on them gives little probability."""

import numpy as np
import pandas as pd

from steadfit.data.store import Store
from steadfit.report.contents import Suspects
from steadfit.schema.processed import SplitName

ANSWER = ["predicted", "confidence", "of_label"]  # the likeliest class, its probability, and that of the label


def find_suspects(store: Store, log_probs: dict[SplitName, np.ndarray], training: np.ndarray | None) -> Suspects:
    """`log_probs` are (seeds, examples, classes). `training` has the columns of `ANSWER`, for a probe's own rows.

    Each example counts once: by its test answer, or else by its validation answer, or else by its training answer.
    """
    parts = [_held_out_answers(store, split, log_probs[split]) for split in ("test", "val")]
    if training is not None:
        parts.append(pd.DataFrame(training, columns=ANSWER).assign(row=store.rows("train")))
    answers = pd.concat(parts).drop_duplicates("row").astype({"predicted": int})
    answers["label"] = store.y[answers["row"]]
    return Suspects(
        ranked=answers[answers["predicted"] != answers["label"]].sort_values(["of_label", "row"]),
        covered=len(answers),
        uncovered=int((store.folds >= 0).any(axis=0).sum()) - len(answers),
    )


def _held_out_answers(store: Store, split: SplitName, log_probs: np.ndarray) -> pd.DataFrame:
    rows, mean = store.held_out(split)[0], np.zeros(log_probs.shape[1:])
    for seed in log_probs:  # one at a time, to spare memory
        mean += np.exp(seed, dtype=float) / len(log_probs)
    answer = mean.argmax(1), mean.max(1), mean[np.arange(len(rows)), store.y[rows]]
    return pd.DataFrame({"row": rows, **dict(zip(ANSWER, answer, strict=True))})
