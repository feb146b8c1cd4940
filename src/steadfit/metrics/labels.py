"""The metrics for several labels. Targets and answers are (examples, labels) of 0 and 1, and outputs are log-odds.

A mean over labels leaves out those that the sample cannot score: for F1, a label that is neither true nor answered
anywhere, and for average precision one that is true nowhere.
"""

import math
from collections.abc import Callable

import numpy as np

from steadfit.metrics import jackknife
from steadfit.metrics.classes import ranks
from steadfit.metrics.interface import Metric, Predictions


def log_losses(y: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """Each example's mean over the labels."""
    return np.logaddexp(0, np.where(y, -log_odds, log_odds)).mean(axis=1, dtype=float)


def by_label(y: np.ndarray, positive: int) -> np.ndarray:
    """Every label counts alike, so an example of a rare one carries more of the score. Any may be a false alarm."""
    rows, labels = np.nonzero(y)
    shares = np.bincount(rows, 1 / np.bincount(labels)[labels], len(y))
    return shares + (shares.mean() or 1)


def _share_of_hits(name: str, title: str, among: Callable[[Predictions], tuple], is_macro: bool = False) -> Metric:
    """F1 is the share of hits, if each true label counts and each answered one does."""

    def entries(own: Predictions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, labels = np.concatenate([np.nonzero(counted) for counted in among(own)], axis=1)
        return rows, labels * is_macro, own.targets[rows, labels] == own.predicted[rows, labels]

    def score(own: Predictions) -> float:
        _, labels, hits = entries(own)
        return jackknife.class_mean(labels, hits) if len(hits) else 0.0

    def without(own: Predictions, groups: np.ndarray) -> np.ndarray:
        rows, labels, hits = entries(own)
        found = np.full(groups.max() + 1, score(own))
        if len(rows):
            touched, within = np.unique(groups[rows], return_inverse=True)
            found[touched] = jackknife.class_mean_without(within, labels, hits)
        return found

    macro = {"weights": by_label, "at_random": _answering_all} if is_macro else {}
    return Metric(name, title, score, without, percent=True, decided=True, answers=_labels_each, **macro)  # type: ignore[arg-type]


def _labels_each(y: np.ndarray) -> float:
    return max(1.0, np.count_nonzero(y) / len(y))


def _answering_all(y: np.ndarray) -> float:
    shares = y.mean(axis=0)[y.any(axis=0)]
    return float(np.mean(2 * shares / (1 + shares)))


def _each_label(own: Predictions) -> list[tuple[float, np.ndarray]]:
    present = np.flatnonzero(own.targets.any(axis=0))
    by_label = zip(own.targets.T[present].astype(bool), own.outputs.T[present], strict=True)
    return [jackknife.average_precision_without(members, ranks(evidence)) for members, evidence in by_label]


def _average_precision_without(own: Predictions, groups: np.ndarray) -> np.ndarray:
    if not (scores := _each_label(own)):
        return np.zeros(groups.max() + 1)
    whole, sums, left = np.mean([part for part, _ in scores]), np.zeros(len(groups)), np.zeros(len(groups))
    for (_, left_out), members in zip(scores, own.targets.T[own.targets.any(axis=0)], strict=True):
        stays = members < members.sum()  # a label goes with its only example
        sums, left = sums + left_out * stays, left + stays
    changes = sums / left.clip(min=1) - whole
    return whole + np.bincount(groups, changes)  # exact for one example. A group's is the sum of its examples'.


def _in_random_order(y: np.ndarray) -> float:
    """The expected average precision, which for a rare label is well above its share."""
    size, counts = len(y), y.sum(axis=0)[y.any(axis=0)]
    harmonic = np.sum(1 / np.arange(1, size + 1))
    return float(np.mean((counts - 1) / max(size - 1, 1) * (size - harmonic) + harmonic) / size)


MICRO_F1 = _share_of_hits("micro_f1", "micro F1", lambda own: (own.targets, own.predicted))
MACRO_F1 = _share_of_hits("macro_f1", "macro F1", lambda own: (own.targets, own.predicted), is_macro=True)
PRECISION = _share_of_hits("micro_precision", "micro precision", lambda own: (own.predicted,))
RECALL = _share_of_hits("micro_recall", "micro recall", lambda own: (own.targets,))
AVERAGE_PRECISION = Metric(
    "average_precision",
    "average precision",
    lambda own: float(np.mean([part for part, _ in _each_label(own)] or 0)),
    _average_precision_without,
    weights=by_label,
    at_random=_in_random_order,
    answers=_labels_each,
)
LOG_LOSS = Metric(
    "log_loss",
    "log loss",
    lambda own: float(log_losses(own.targets, own.outputs).mean()),
    lambda own, groups: jackknife.mean_without(groups, log_losses(own.targets, own.outputs)),
    best=0,
    worst=math.inf,
    relative=True,
)

LABEL_METRICS = (MICRO_F1, MACRO_F1, AVERAGE_PRECISION, PRECISION, RECALL, LOG_LOSS)
