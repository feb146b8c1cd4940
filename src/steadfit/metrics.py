"""The metrics that a dataset can be judged by, and what "best" means."""

from typing import Literal

import numpy as np

Metric = Literal["accuracy", "balanced_accuracy", "macro_f1"]


def score(metric: Metric, labels: np.ndarray, predicted: np.ndarray, num_classes: int) -> float:
    """Equal to scikit-learn's, whose input checks take longer than a small network's whole epoch."""
    hits = np.bincount(labels[labels == predicted], minlength=num_classes)
    actual = np.bincount(labels, minlength=num_classes)
    if metric == "accuracy":
        return float(hits.sum() / len(labels))
    if metric == "balanced_accuracy":
        return float(np.mean(hits[actual > 0] / actual[actual > 0]))
    either = actual + np.bincount(predicted, minlength=num_classes)
    return float(np.mean(2 * hits[either > 0] / either[either > 0]))


def merit(val_score: float, val_loss: float) -> float:
    """The highest wins, among epochs, seeds, runs and trials alike. The loss only breaks ties."""
    return val_score - 1e-9 * val_loss / (1 + abs(val_loss))
