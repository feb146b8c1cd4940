"""The metrics for one class for each example. They equal scikit-learn's, whose checks outlast a small epoch."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from steadfit.metrics import jackknife
from steadfit.metrics.interface import Metric, Predictions


def by_class(labels: np.ndarray, positive: int) -> np.ndarray:
    """Every class counts alike, so an example of a rare one carries more of the score."""
    return 1 / np.bincount(labels)[labels]


def positive_against_rest(labels: np.ndarray, log_probs: np.ndarray, positive: int) -> tuple[np.ndarray, np.ndarray]:
    """The positives of two classes, and the log-odds, which still rank where probabilities round to 1."""
    return labels == positive, log_probs[:, positive].astype(float) - log_probs[:, 1 - positive]


def ranks(evidence: np.ndarray) -> np.ndarray:
    """0 for the examples with the most."""
    return np.unique(-evidence, return_inverse=True)[1]


def log_losses(labels: np.ndarray, log_probs: np.ndarray) -> np.ndarray:
    return -log_probs[np.arange(len(labels)), labels]


def _hits(own: Predictions) -> np.ndarray:
    return own.targets == own.predicted


def _under_both_classes(own: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """F1 is the share of hits, if each example counts under its true class and under its predicted one."""
    return np.concatenate([own.targets, own.predicted]), np.tile(_hits(own), 2)


def _one_in_classes(labels: np.ndarray) -> float:
    return 1 / len(np.unique(labels))


def _one_against_rest(own: Predictions) -> list[tuple[np.ndarray, np.ndarray]]:
    """A class's members, and what ranks them: for the positive one of two classes, or else for each one present."""
    if own.outputs.shape[1] == 2:
        return [positive_against_rest(own.targets, own.outputs, own.positive)]
    return [(own.targets == label, own.outputs[:, label]) for label in np.unique(own.targets)]


def _ranking(name: str, title: str, without: Callable[[np.ndarray, np.ndarray], tuple[float, np.ndarray]]) -> Metric:
    """`without` gives one class's score, and that with each example left out."""

    def score(own: Predictions) -> float:
        return float(np.mean([without(members, ranks(evidence))[0] for members, evidence in _one_against_rest(own)]))

    def scores_without(own: Predictions, groups: np.ndarray) -> np.ndarray:
        whole, changes = 0.0, np.zeros(len(groups))
        for members, evidence in (classes := _one_against_rest(own)):
            part, left_out = without(members, ranks(evidence))
            whole, changes = whole + part / len(classes), changes + (left_out - part) / len(classes)
        return whole + np.bincount(groups, changes)  # exact for one example. A group's is the sum of its examples'.

    return Metric(name, title, score, scores_without, weights=by_class, ranking=True)


_decided = partial(Metric, percent=True, decided=True)

ACCURACY = _decided(
    "accuracy",
    "accuracy",
    lambda own: float(_hits(own).mean()),
    lambda own, groups: jackknife.mean_without(groups, _hits(own)),
    at_random=_one_in_classes,
)
BALANCED_ACCURACY = _decided(
    "balanced_accuracy",
    "balanced accuracy",
    lambda own: jackknife.class_mean(own.targets, _hits(own)),
    lambda own, groups: jackknife.class_mean_without(groups, own.targets, _hits(own)),
    weights=by_class,
)
MACRO_F1 = _decided(
    "macro_f1",
    "macro F1",
    lambda own: jackknife.class_mean(*_under_both_classes(own)),
    lambda own, groups: jackknife.class_mean_without(np.tile(groups, 2), *_under_both_classes(own)),
    weights=by_class,
    at_random=_one_in_classes,
)
LOG_LOSS = Metric(
    "log_loss",
    "log loss",
    lambda own: float(log_losses(own.targets, own.outputs).mean(dtype=float)),
    lambda own, groups: jackknife.mean_without(groups, log_losses(own.targets, own.outputs)),
    best=0,
    worst=math.inf,
)
ROC_AUC = _ranking("roc_auc", "ROC AUC", jackknife.roc_auc_without)
AVERAGE_PRECISION = _ranking("average_precision", "average precision", jackknife.average_precision_without)

CLASS_METRICS = (ACCURACY, BALANCED_ACCURACY, MACRO_F1, LOG_LOSS, ROC_AUC, AVERAGE_PRECISION)
