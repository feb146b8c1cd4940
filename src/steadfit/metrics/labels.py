"""The metrics for several labels. Targets and answers are (examples, labels) of 0 and 1, and outputs are log-odds.

A mean over labels leaves out those that the sample cannot score: for F1, a label that is neither true nor answered
anywhere, and for average precision one that is true nowhere.
"""

import math
from dataclasses import replace

import numpy as np

from steadfit.metrics import jackknife
from steadfit.metrics.classes import AVERAGE_PRECISION_MEANING, LOG_LOSS_MEANING, ranks
from steadfit.metrics.interface import Metric, Predictions, mean_metric


def log_losses(y: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """Returns each example's mean loss over the labels."""
    return np.logaddexp(0, np.where(y, -log_odds, log_odds)).mean(axis=1, dtype=float)


def by_label(y: np.ndarray, positive: int, weights: np.ndarray) -> np.ndarray:
    """Returns each example's part in a mean over labels, where one with a rare label carries more of the score."""
    rows, labels = np.nonzero(y)
    shares = np.bincount(rows, 1 / np.bincount(labels, weights[rows])[labels], len(y))
    return weights * (shares + (shares.mean() or 1))  # one with no label counts too, since it may be a false alarm


def _share_of_hits(name: str, title: str, meaning: str, among: tuple[str, ...], is_macro: bool = False) -> Metric:
    """Makes a metric that is the share of hits `among` the labels in `targets`, `predicted` or both.

    Those are recall, precision and F1. A macro metric takes the share for each label, and then their mean.
    """

    def entries(answers: Predictions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, labels = np.concatenate([np.nonzero(getattr(answers, field)) for field in among], axis=1)
        hits = answers.targets[rows, labels] == answers.predicted[rows, labels]
        return rows, labels if is_macro else np.zeros_like(labels), hits

    def score(answers: Predictions) -> float:
        rows, labels, hits = entries(answers)
        return jackknife.class_mean(labels, hits, answers.scaled_weights[rows]) if len(hits) else 0.0

    def without(answers: Predictions, groups: np.ndarray) -> np.ndarray:
        rows, labels, hits = entries(answers)
        scores = np.full(groups.max() + 1, score(answers))  # leaving out a group with no entry changes nothing
        if len(rows):
            with_entries, renumbered = np.unique(groups[rows], return_inverse=True)
            scores[with_entries] = jackknife.class_mean_without(renumbered, labels, hits, answers.scaled_weights[rows])
        return scores

    metric = Metric(name, title, score, without, meaning, percent=True, decided=True, answers=_labels_each)
    return replace(metric, emphasis=by_label, at_random=_answering_all) if is_macro else metric


def _labels_each(y: np.ndarray) -> float:
    return max(1.0, np.count_nonzero(y) / len(y))


def _answering_all(y: np.ndarray, weights: np.ndarray) -> float:
    """Returns the macro F1 of giving every example every label, which is the best that guessing can do."""
    shares = (weights @ y / weights.sum())[y.any(axis=0)]
    return float(np.mean(2 * shares / (1 + shares)))


def _average_precisions(answers: Predictions) -> list[tuple[float, np.ndarray]]:
    """Returns the score of each label that occurs, and that score with each example left out."""
    present = answers.targets.any(axis=0)
    each_label = zip(answers.targets.T[present].astype(bool), answers.outputs.T[present], strict=True)
    weights = answers.scaled_weights
    return [jackknife.average_precision_without(members, ranks(log_odds), weights) for members, log_odds in each_label]


def _average_precision_without(answers: Predictions, groups: np.ndarray) -> np.ndarray:
    scores = _average_precisions(answers)
    if not scores:
        return np.zeros(groups.max() + 1)
    sums, labels_left = np.zeros((2, len(groups)))
    for (_, left_out), members in zip(scores, answers.targets.T[answers.targets.any(axis=0)], strict=True):
        stays = members < members.sum()  # leaving out a label's only example removes the label
        sums += left_out * stays
        labels_left += stays
    mean = np.mean([whole for whole, _ in scores])
    changes = sums / labels_left.clip(min=1) - mean
    return mean + np.bincount(groups, changes)  # a group's change is approximated by the sum of its examples'


def _in_random_order(y: np.ndarray, weights: np.ndarray) -> float:
    """Returns the expected average precision, which for a rare label is well above its share."""
    size = round(weights.sum() ** 2 / np.square(weights).sum())  # the equal examples that would tell as much
    counts = (size * (weights @ y) / weights.sum())[y.any(axis=0)].clip(min=1)
    harmonic = np.sum(1 / np.arange(1, size + 1))
    return float(np.mean((counts - 1) / max(size - 1, 1) * (size - harmonic) + harmonic) / size)


MICRO_F1 = _share_of_hits(
    "micro_f1",
    "micro F1",
    "a mean of how many of all labels are found and how often a given one is right",
    ("targets", "predicted"),
)
MACRO_F1 = _share_of_hits(
    "macro_f1",
    "macro F1",
    "a mean over the labels of how much of each is found and how often it is right",
    ("targets", "predicted"),
    is_macro=True,
)
PRECISION = _share_of_hits(
    "micro_precision", "micro precision", "the share of given labels that are right", ("predicted",)
)
RECALL = _share_of_hits("micro_recall", "micro recall", "the share of true labels that are found", ("targets",))
AVERAGE_PRECISION = Metric(
    "average_precision",
    "average precision",
    lambda answers: float(np.mean([whole for whole, _ in _average_precisions(answers)] or 0)),
    _average_precision_without,
    AVERAGE_PRECISION_MEANING,
    emphasis=by_label,
    at_random=_in_random_order,
    answers=_labels_each,
)
LOG_LOSS = mean_metric(
    "log_loss",
    "log loss",
    lambda answers: log_losses(answers.targets, answers.outputs),
    meaning=LOG_LOSS_MEANING,
    best=0,
    worst=math.inf,
    relative=True,
)

LABEL_METRICS = (MICRO_F1, MACRO_F1, AVERAGE_PRECISION, PRECISION, RECALL, LOG_LOSS)
