"""The metrics for one class for each example.

They equal scikit-learn's. Those are not used, since checking their input takes longer than a small epoch does.
"""

import math
from collections.abc import Callable

import numpy as np

from steadfit.metrics import jackknife
from steadfit.metrics.interface import Metric, Predictions, mean_metric

LOG_LOSS_MEANING = "a penalty for giving the true answer a low probability, which is 0 for a sure and right one"
AVERAGE_PRECISION_MEANING = "how often a flagged example is right, averaged over all thresholds, where 1 is perfect"


def by_class(labels: np.ndarray, positive: int, weights: np.ndarray) -> np.ndarray:
    """Returns each example's part in a mean over classes, where one of a rare class carries more of the score."""
    return weights / np.bincount(labels, weights)[labels]


def positive_against_rest(labels: np.ndarray, log_probs: np.ndarray, positive: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns which examples are positive, and their log-odds. Those still differ where probabilities round to 1."""
    return labels == positive, log_probs[:, positive].astype(float) - log_probs[:, 1 - positive]


def ranks(evidence: np.ndarray) -> np.ndarray:
    """Returns each example's rank, from 0 for the most evidence. Ties share a rank."""
    return np.unique(-evidence, return_inverse=True)[1]


def log_losses(labels: np.ndarray, log_probs: np.ndarray) -> np.ndarray:
    return -log_probs[np.arange(len(labels)), labels]


def _hits(answers: Predictions) -> np.ndarray:
    return answers.targets == answers.predicted


def _under_both_classes(answers: Predictions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lists each example under its true class and under its predicted one. A class's F1 is then its share of hits."""
    classes = np.concatenate([answers.targets, answers.predicted])
    return classes, np.tile(_hits(answers), 2), np.tile(answers.scaled_weights, 2)


def _one_in_classes(labels: np.ndarray, weights: np.ndarray) -> float:
    return 1 / len(np.unique(labels))


def _ranking(name: str, title: str, of_class: Callable[..., tuple[float, np.ndarray]], meaning: str) -> Metric:
    """Makes a metric that ranks one class against the rest: the positive one of two, or else each in turn.

    `of_class` returns one class's score, and that score with each example left out.
    """

    def class_scores(answers: Predictions) -> list[tuple[float, np.ndarray]]:
        labels, log_probs, weights = answers.targets, answers.outputs, answers.scaled_weights
        if log_probs.shape[1] == 2:
            members, log_odds = positive_against_rest(labels, log_probs, answers.positive)
            return [of_class(members, ranks(log_odds), weights)]
        return [of_class(labels == label, ranks(log_probs[:, label]), weights) for label in np.unique(labels)]

    def score(answers: Predictions) -> float:
        return float(np.mean([whole for whole, _ in class_scores(answers)]))

    def without(answers: Predictions, groups: np.ndarray) -> np.ndarray:
        scores = class_scores(answers)
        mean, changes = 0.0, np.zeros(len(groups))
        for whole, left_out in scores:
            mean += whole / len(scores)
            changes += (left_out - whole) / len(scores)
        return mean + np.bincount(groups, changes)  # a group's change is approximated by the sum of its examples'

    return Metric(name, title, score, without, meaning, emphasis=by_class, ranking=True)


ACCURACY = mean_metric(
    "accuracy",
    "accuracy",
    _hits,
    meaning="the share of answers that are right",
    percent=True,
    decided=True,
    at_random=_one_in_classes,
)
BALANCED_ACCURACY = Metric(
    "balanced_accuracy",
    "balanced accuracy",
    lambda answers: jackknife.class_mean(answers.targets, _hits(answers), answers.scaled_weights),
    lambda answers, groups: jackknife.class_mean_without(
        groups, answers.targets, _hits(answers), answers.scaled_weights
    ),
    "the share of each class that is recognised, averaged so that a rare class counts as much as a common one",
    percent=True,
    decided=True,
    emphasis=by_class,
)
MACRO_F1 = Metric(
    "macro_f1",
    "macro F1",
    lambda answers: jackknife.class_mean(*_under_both_classes(answers)),
    lambda answers, groups: jackknife.class_mean_without(np.tile(groups, 2), *_under_both_classes(answers)),
    "a mean over the classes of how much of each is found and how often that answer is right",
    percent=True,
    decided=True,
    emphasis=by_class,
    at_random=_one_in_classes,
)
LOG_LOSS = mean_metric(
    "log_loss",
    "log loss",
    lambda answers: log_losses(answers.targets, answers.outputs),
    meaning=LOG_LOSS_MEANING,
    best=0,
    worst=math.inf,
)
ROC_AUC = _ranking(
    "roc_auc",
    "ROC AUC",
    jackknife.roc_auc_without,
    "how often an example of a class is rated above one of another, where guessing gets 0.5",
)
AVERAGE_PRECISION = _ranking(
    "average_precision", "average precision", jackknife.average_precision_without, AVERAGE_PRECISION_MEANING
)

CLASS_METRICS = (ACCURACY, BALANCED_ACCURACY, MACRO_F1, LOG_LOSS, ROC_AUC, AVERAGE_PRECISION)
