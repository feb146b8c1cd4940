"""Scores of predictions, in NumPy."""

import numpy as np

from steadfit.schema.base import Metric


def score(metric: Metric, labels: np.ndarray, predicted: np.ndarray, num_classes: int) -> float:
    """As in scikit-learn: balanced accuracy averages over the classes present, F1 over those present or predicted."""
    hits = np.bincount(labels[labels == predicted], minlength=num_classes)
    actual = np.bincount(labels, minlength=num_classes)
    if metric == "accuracy":
        return float(hits.sum() / len(labels))
    if metric == "balanced_accuracy":
        return float(np.mean(hits[actual > 0] / actual[actual > 0]))
    either = actual + np.bincount(predicted, minlength=num_classes)
    return float(np.mean(2 * hits[either > 0] / either[either > 0]))
