"""Finds the labels that may be wrong: those to which a model that never trained on them gives little probability."""

import numpy as np
import pandas as pd

from steadfit.data.store import Store
from steadfit.logits import sigmoid
from steadfit.report.contents import Suspects
from steadfit.schema.processed import SplitName
from steadfit.tasks.regression.task import ANSWER as NUMBER_ANSWER

ANSWER = ["predicted", "confidence", "of_label"]  # the likeliest class, its probability, and that of the label
# Where the inputs leave much open, some rows are bound to surprise. So a label is doubted only if the usual example of
# both classes gets a clear answer.
CLEAR, UNLIKELY = 0.8, 0.2
FAIR, VERY_UNLIKELY = 0.5, 0.05  # also for images and texts, where anyone can see what the label should be
FAR = 2  # a number is doubted if it lies so many interval widths outside its interval
LEARNT = 0.25  # one of several labels is never called wrong if its examples get a lower mean probability than this


def find_suspects(store: Store, log_probs: dict[SplitName, np.ndarray], training: np.ndarray | None) -> Suspects:
    """`log_probs` are (seeds, examples, classes). `training` has the columns of `ANSWER`, for a probe's training rows.

    Each example counts once: by its test answer, or else by its validation answer, or else by its training answer.
    """
    parts = [_held_out_answers(store, split, log_probs[split]) for split in ("test", "val")]
    if training is not None:
        parts.append(pd.DataFrame(training, columns=ANSWER).assign(row=store.rows("train")))
    answers = pd.concat(parts).drop_duplicates("row").astype({"predicted": int})
    answers["label"] = store.y[answers["row"]]
    usual = answers.groupby("label")["of_label"].median()
    clarity = np.minimum(answers["label"].map(usual), answers["predicted"].map(usual))
    answers["doubtful"] = (clarity >= CLEAR) & (answers["of_label"] < UNLIKELY)
    if store.info.input.kind == "image" or all(column.is_text for column in store.info.input.columns):
        answers["doubtful"] |= (clarity >= FAIR) & (answers["of_label"] < VERY_UNLIKELY)
    ranked = answers[answers["predicted"] != answers["label"]].sort_values(["of_label", "row"])
    return _suspects(store, ranked, len(answers))


def _held_out_answers(store: Store, split: SplitName, log_probs: np.ndarray) -> pd.DataFrame:
    rows = store.held_out(split)[0]
    mean = np.zeros(log_probs.shape[1:])
    for seed in log_probs:  # one at a time, to spare memory
        mean += np.exp(seed, dtype=float) / len(log_probs)
    answer = mean.argmax(1), mean.max(1), mean[np.arange(len(rows)), store.y[rows]]
    return pd.DataFrame({"row": rows, **dict(zip(ANSWER, answer, strict=True))})


def find_outliers(store: Store, outputs: dict[SplitName, np.ndarray]) -> Suspects:
    """Returns the numbers that lie outside their interval, by the mean of the seeds, the farthest out first."""
    parts = [
        pd.DataFrame(outputs[split].mean(axis=0), columns=NUMBER_ANSWER).assign(row=store.held_out(split)[0])
        for split in ("test", "val")
    ]
    answers = pd.concat(parts).drop_duplicates("row")
    answers["label"] = label = store.y[answers["row"]]
    beyond = np.maximum(answers["low"] - label, label - answers["high"]) / (answers["high"] - answers["low"])
    outside = answers.assign(beyond=beyond, doubtful=beyond > FAR).query("beyond > 0")
    return _suspects(store, outside.sort_values(["beyond", "row"], ascending=[False, True]), len(answers))


def find_label_suspects(store: Store, log_odds: dict[SplitName, np.ndarray]) -> Suspects:
    """A label may be missing where it is as likely as on the examples that have it, and wrong in the opposite case.

    That is the rule of confident learning (Northcutt, Jiang and Chuang). A label that the model can hardly tell is
    never called wrong.
    """
    rows = np.concatenate([store.held_out(split)[0] for split in ("test", "val")])
    means = [sum(sigmoid(seed) for seed in log_odds[split]) / len(log_odds[split]) for split in ("test", "val")]
    rows, first = np.unique(rows, return_index=True)
    chances, y = np.concatenate(means)[first], store.y[rows].astype(bool)
    # Each label's mean probability, on the examples that have it and on the others.
    with_it, without = ((chances * among).sum(axis=0) / among.sum(axis=0).clip(min=1) for among in (y, ~y))
    doubted = {  # where a label has that problem, and how far the model supports the label as it is
        "missing": (~y & (chances > with_it.clip(min=0.5)), 1 - chances),
        "wrong": (y & (chances < without.clip(max=0.5)) & (with_it >= LEARNT), chances / with_it.clip(min=LEARNT)),
    }
    parts = []
    for problem, (found, support) in doubted.items():
        places, labels = np.argwhere(found)[np.argsort(support[found], kind="stable")].T
        columns = {"row": rows[places], "label": labels, "problem": problem, "probability": chances[places, labels]}
        parts.append(pd.DataFrame(columns))
    return _suspects(store, pd.concat(parts), len(rows))


def _suspects(store: Store, ranked: pd.DataFrame, covered: int) -> Suspects:
    in_any_split = int((store.folds >= 0).any(axis=0).sum())
    return Suspects(ranked, covered, uncovered=in_any_split - covered)
