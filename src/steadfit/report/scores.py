"""The scores that only the report needs. They stand apart from `metrics`, so that a change here retrains nothing."""

from dataclasses import dataclass
from typing import get_args

import numpy as np

from steadfit.metrics import score
from steadfit.schema.base import Metric

CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Answers:
    """What the scores need of one model's probabilities: a few numbers per example, however many classes there are."""

    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray  # the probability of the predicted class
    loss: np.ndarray  # minus the log of the true class's probability
    margin: np.ndarray  # the log-odds of class 1 against class 0, which still ranks where probabilities round to 1

    @classmethod
    def of(cls, labels: np.ndarray, log_probabilities: np.ndarray) -> "Answers":
        return cls(
            labels=labels,
            predicted=log_probabilities.argmax(1),
            confidence=np.exp(log_probabilities.max(1)),
            loss=-log_probabilities[np.arange(len(labels)), labels],
            margin=log_probabilities[:, 1] - log_probabilities[:, 0],
        )

    @classmethod
    def join(cls, parts: "list[Answers]") -> "Answers":
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})

    @property
    def correct(self) -> np.ndarray:
        return self.labels == self.predicted


def all_scores(answers: Answers, num_classes: int) -> dict[str, float]:
    scores = {"examples": len(answers.labels), "loss": float(answers.loss.mean())}
    scores |= {metric: score(metric, answers.labels, answers.predicted, num_classes) for metric in get_args(Metric)}
    scores["ece"] = calibration_error(answers.correct, answers.confidence)
    if num_classes == 2 and 0 < answers.labels.sum() < len(answers.labels):
        scores["roc_auc"] = roc_auc(answers.labels == 1, answers.margin)
    return scores


def confusion(labels: np.ndarray, predicted: np.ndarray, num_classes: int) -> np.ndarray:
    """Counts, with a row for each true class and a column for each predicted one."""
    return np.bincount(labels * num_classes + predicted, minlength=num_classes**2).reshape(num_classes, num_classes)


def precision_recall_f1(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By class, from a confusion matrix. NaN marks a ratio with nothing to count."""
    hits, named, actual = matrix.diagonal(), matrix.sum(0), matrix.sum(1)
    with np.errstate(invalid="ignore"):
        return hits / named, hits / actual, 2 * hits / (named + actual)


def reliability(correct: np.ndarray, confidence: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean confidence, the accuracy and the count of each band of confidence that is not empty."""
    bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], confidence)
    counts = np.bincount(bins)
    used = counts > 0
    return (
        np.bincount(bins, confidence)[used] / counts[used],
        np.bincount(bins, correct)[used] / counts[used],
        counts[used],
    )


def calibration_error(correct: np.ndarray, confidence: np.ndarray) -> float:
    claimed, achieved, counts = reliability(correct, confidence)
    return float(np.average(np.abs(claimed - achieved), weights=counts))


def roc_auc(positive: np.ndarray, margin: np.ndarray) -> float:
    found, false_alarms = _counts_by_threshold(positive, margin)
    return float(np.trapezoid(np.r_[0, found], np.r_[0, false_alarms]) / (found[-1] * false_alarms[-1]))


def precision_recall_curve(positive: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Precision and recall as the threshold falls."""
    found, false_alarms = _counts_by_threshold(positive, margin)
    return found / (found + false_alarms), found / found[-1]


def _counts_by_threshold(positive: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positives and the negatives at or above each distinct margin, from the highest down."""
    _, rank = np.unique(-margin, return_inverse=True)
    return np.bincount(rank, positive).cumsum(), np.bincount(rank, ~positive).cumsum()
