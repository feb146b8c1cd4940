"""The metrics that a dataset can be judged by, and what "best" means."""

from typing import Literal

import numpy as np

ClassMetric = Literal["accuracy", "balanced_accuracy", "macro_f1"]  # these need only the predicted classes
Metric = Literal[ClassMetric, "log_loss", "roc_auc", "average_precision"]
RANKING_METRICS = ("roc_auc", "average_precision")


def class_score(metric: Metric, labels: np.ndarray, predicted: np.ndarray) -> float:
    """Equal to scikit-learn's, whose input checks take longer than a small network's whole epoch."""
    classes = max(labels.max(), predicted.max()) + 1
    hits = np.bincount(labels[labels == predicted], minlength=classes)
    actual = np.bincount(labels, minlength=classes)
    if metric == "accuracy":
        return float(hits.sum() / len(labels))
    if metric == "balanced_accuracy":
        return float(np.mean(hits[actual > 0] / actual[actual > 0]))
    either = actual + np.bincount(predicted, minlength=classes)
    return float(np.mean(2 * hits[either > 0] / either[either > 0]))


def score(
    metric: Metric, labels: np.ndarray, logs: np.ndarray, positive: int, predicted: np.ndarray | None = None
) -> float:
    """`logs` are log-probabilities, (examples, classes). `predicted` defaults to the likeliest classes."""
    if metric == "log_loss":
        return float(-logs[np.arange(len(labels)), labels].mean(dtype=float))
    if metric not in RANKING_METRICS:
        return class_score(metric, labels, logs.argmax(1) if predicted is None else predicted)
    from sklearn.metrics import average_precision_score, roc_auc_score

    measure = roc_auc_score if metric == "roc_auc" else average_precision_score
    return float(np.mean([measure(*task) for task in one_against_rest(labels, logs, positive)]))


def one_against_rest(labels: np.ndarray, logs: np.ndarray, positive: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """A class's members, and what ranks them: for the positive one of two classes, or else for each one present."""
    if logs.shape[1] == 2:  # log-odds still rank where probabilities round to 1
        return [(labels == positive, logs[:, positive].astype(float) - logs[:, 1 - positive])]
    return [(labels == label, logs[:, label]) for label in np.unique(labels)]


def direction(metric: Metric) -> int:
    """1 where a higher score is better, and -1 where a lower one is."""
    return -1 if metric == "log_loss" else 1


def merit(metric: Metric, val_score: float, val_loss: float) -> float:
    """The highest wins, among epochs, seeds, runs and trials alike. The loss only breaks ties."""
    return direction(metric) * val_score - 1e-9 * val_loss / (1 + abs(val_loss))
