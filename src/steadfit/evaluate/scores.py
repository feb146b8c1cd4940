"""Scores of saved probabilities. They stand apart from `metrics`, so that a change here retrains nothing."""

from typing import NamedTuple, Self, get_args

import numpy as np
from sklearn import metrics
from sklearn.calibration import calibration_curve

from steadfit.metrics import Metric, score

CALIBRATION_BINS = 10


class Predictions(NamedTuple):
    """What the scores need of one model's probabilities: a few numbers per example, however many classes there are."""

    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray  # the probability of the predicted class
    loss: np.ndarray  # minus the log of the true class's probability
    log_odds: np.ndarray  # of class 1 against class 0, which still rank where probabilities round to 1

    @classmethod
    def of(cls, labels: np.ndarray, log_probabilities: np.ndarray) -> Self:
        logs = np.asarray(log_probabilities)
        confidence = np.exp(logs.max(1), dtype=float).clip(max=1)
        loss = -logs[np.arange(len(labels)), labels].astype(float)
        return cls(labels, logs.argmax(1), confidence, loss, logs[:, 1].astype(float) - logs[:, 0])

    @property
    def correct(self) -> np.ndarray:
        return self.labels == self.predicted


def all_scores(predictions: Predictions, num_classes: int) -> dict[str, float]:
    labels = predictions.labels
    scores = {"examples": len(labels), "loss": float(predictions.loss.mean())}
    scores |= {metric: score(metric, labels, predictions.predicted, num_classes) for metric in get_args(Metric)}
    confidence, accuracy, counts = reliability(predictions.correct, predictions.confidence)
    scores["ece"] = float(np.average(np.abs(confidence - accuracy), weights=counts))
    if num_classes == 2 and 0 < labels.sum() < len(labels):
        scores["roc_auc"] = float(metrics.roc_auc_score(labels, predictions.log_odds))
    return scores


def reliability(correct: np.ndarray, confidence: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean confidence, the accuracy and the count of each bin of confidence that is not empty."""
    accuracy, mean_confidence = calibration_curve(correct, confidence, pos_label=True, n_bins=CALIBRATION_BINS)
    counts = np.bincount(np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], confidence))
    return mean_confidence, accuracy, counts[counts > 0]
