"""Scores of saved probabilities. They stand apart from `metrics`, so that a change here retrains nothing."""

from typing import get_args

import numpy as np

from steadfit.metrics import RANKING_METRICS, ClassMetric, Measure, Metric, goal_of, score

CALIBRATION_BINS = 10


def all_scores(
    labels: np.ndarray, log_probs: np.ndarray, predicted: np.ndarray, metric: Measure, positive: int, unknown: int = 0
) -> dict[str, float]:
    """The run's `metric`, and the others that are cheap and defined. `log_probs` are log-probabilities.

    Their last `unknown` columns stand for classes that the model does not know.
    """
    names = [*get_args(ClassMetric), "log_loss", *([metric] if goal_of(metric) else [])]
    two_classes = log_probs.shape[1] - unknown == 2
    if np.ptp(labels) > 0:
        names += [name for name in get_args(Metric) if name in RANKING_METRICS and (name == metric or two_classes)]
    scores: dict[str, float] = {name: score(name, labels, log_probs, positive, predicted) for name in names}
    if two_classes:
        found = int(np.sum((labels == positive) & (predicted == positive)))
        scores |= {
            name: found / max(int(np.sum(own == positive)), 1)
            for name, own in (("recall", labels), ("precision", predicted))
        }
    confidence, accuracy, counts = reliability(labels == log_probs.argmax(1), confidence_of(log_probs))
    ece = float(np.average(np.abs(confidence - accuracy), weights=counts))
    return {"examples": len(labels), "loss": scores["log_loss"], **scores, "ece": ece}


def confidence_of(log_probs: np.ndarray) -> np.ndarray:
    return np.exp(log_probs.max(1), dtype=float).clip(max=1)


def reliability(correct: np.ndarray, confidence: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean confidence, the accuracy and the count of each bin of confidence that is not empty."""
    bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], confidence)
    counts, confidences, hits = (np.bincount(bins, weights) for weights in (None, confidence, correct))
    filled = counts > 0
    return confidences[filled] / counts[filled], hits[filled] / counts[filled], counts[filled]
