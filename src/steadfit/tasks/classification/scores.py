"""All the scores of one model's probabilities."""

import numpy as np

from steadfit.metrics import Metric, Predictions
from steadfit.metrics.classes import CLASS_METRICS

CALIBRATION_BINS = 10


def all_scores(predictions: Predictions, metric: Metric, unknown: int = 0) -> dict[str, float]:
    """The run's `metric`, and the others that are cheap and defined.

    The last `unknown` columns of the log-probabilities stand for classes that the model does not know.
    """
    labels, log_probs, predicted, positive = predictions
    two_classes = log_probs.shape[1] - unknown == 2
    metrics = [own for own in (*CLASS_METRICS, metric) if not own.ranking]
    if np.ptp(labels) > 0:
        metrics += [own for own in CLASS_METRICS if own.ranking and (own is metric or two_classes)]
    scores = {own.name: own.score(predictions) for own in dict.fromkeys(metrics)}
    if two_classes:
        found = int(np.sum((labels == positive) & (predicted == positive)))
        scores |= {
            name: found / max(int(np.sum(own == positive)), 1)
            for name, own in (("recall", labels), ("precision", predicted))
        }
    ece = calibration_error(labels == log_probs.argmax(1), confidence_of(log_probs))
    return {"examples": len(labels), "loss": scores["log_loss"], **scores, "ece": ece}


def calibration_error(correct: np.ndarray, confidence: np.ndarray) -> float:
    stated, found, counts = reliability(correct, confidence)
    return float(np.average(np.abs(stated - found), weights=counts))


def confidence_of(log_probs: np.ndarray) -> np.ndarray:
    return np.exp(log_probs.max(1), dtype=float).clip(max=1)


def reliability(correct: np.ndarray, confidence: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean confidence, the accuracy and the count of each bin of confidence that is not empty."""
    bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], confidence)
    counts, confidences, hits = (np.bincount(bins, weights) for weights in (None, confidence, correct))
    filled = counts > 0
    return confidences[filled] / counts[filled], hits[filled] / counts[filled], counts[filled]
