"""The metrics that a dataset or a run's goal can be judged by, and what "best" means."""

import math
from typing import Literal, NamedTuple

import numpy as np

ClassMetric = Literal["accuracy", "balanced_accuracy", "macro_f1"]  # these need only the predicted classes
Metric = Literal[ClassMetric, "log_loss", "roc_auc", "average_precision"]
RANKING_METRICS = ("roc_auc", "average_precision")
Measure = str  # a Metric, or a goal's `measure`
GOAL_MEASURES = {"recall": "precision_at_recall", "precision": "recall_at_precision", "cost": "cost_per_example_at"}


class Goal(NamedTuple):
    """What a run's `threshold` asks for. Its measure reads the probabilities, so any run can be scored by it."""

    kind: str
    value: float

    @property
    def measure(self) -> Measure:
        """Such as `precision_at_recall_0.8`."""
        return f"{GOAL_MEASURES[self.kind]}_{np.format_float_positional(self.value, trim='-')}"

    def costs(self, members: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
        """Of each example, counted in false alarms."""
        taken = log_odds > -math.log(self.value)
        return np.where(members, self.value * ~taken, taken)

    def best_point(self, positives: np.ndarray, examples: np.ndarray) -> float:
        """The best precision at this recall, or recall at this precision. The counts are by rank, the surest first."""
        found = positives.cumsum()
        recall, precision = found / max(found[-1], 1), found / np.maximum(examples.cumsum(), 1)
        asked, other = (recall, precision) if self.kind == "recall" else (precision, recall)
        return float(other[asked >= self.value - 1e-9].max(initial=0))


def goal_of(measure: Measure) -> Goal | None:
    name, _, value = measure.rpartition("_")
    return next((Goal(kind, float(value)) for kind, own in GOAL_MEASURES.items() if own == name), None)


def asked_for(threshold: dict | None) -> Goal | None:
    return Goal(*next(iter(threshold.items()))) if threshold else None


def class_score(metric: Measure, labels: np.ndarray, predicted: np.ndarray) -> float:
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
    metric: Measure, labels: np.ndarray, log_probs: np.ndarray, positive: int, predicted: np.ndarray | None = None
) -> float:
    """`log_probs` are log-probabilities, (examples, classes). `predicted` defaults to the likeliest classes."""
    if metric == "log_loss":
        return float(-log_probs[np.arange(len(labels)), labels].mean(dtype=float))
    if goal := goal_of(metric):
        members, log_odds = positive_against_rest(labels, log_probs, positive)
        if goal.kind == "cost":
            return float(goal.costs(members, log_odds).mean())
        return goal.best_point(np.bincount(rank := ranks(log_odds), members), np.bincount(rank))
    if metric not in RANKING_METRICS:
        return class_score(metric, labels, log_probs.argmax(1) if predicted is None else predicted)
    from sklearn.metrics import average_precision_score, roc_auc_score

    measure = roc_auc_score if metric == "roc_auc" else average_precision_score
    return float(np.mean([measure(*task) for task in one_against_rest(labels, log_probs, positive)]))


def one_against_rest(labels: np.ndarray, log_probs: np.ndarray, positive: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """A class's members, and what ranks them: for the positive one of two classes, or else for each one present."""
    if log_probs.shape[1] == 2:
        return [positive_against_rest(labels, log_probs, positive)]
    return [(labels == label, log_probs[:, label]) for label in np.unique(labels)]


def positive_against_rest(labels: np.ndarray, log_probs: np.ndarray, positive: int) -> tuple[np.ndarray, np.ndarray]:
    """For a model of two classes. Log-odds still rank where probabilities round to 1."""
    return labels == positive, log_probs[:, positive].astype(float) - log_probs[:, 1 - positive]


def ranks(evidence: np.ndarray) -> np.ndarray:
    """0 for the examples with the most."""
    return np.unique(-evidence, return_inverse=True)[1]


def is_loss(metric: Measure) -> bool:
    """A loss is better when lower, and has no upper bound. Any other score is a share from 0 to 1."""
    return metric == "log_loss" or metric.startswith(GOAL_MEASURES["cost"])


def direction(metric: Measure) -> int:
    return -1 if is_loss(metric) else 1


def merit(metric: Measure, val_score: float, val_loss: float) -> float:
    """The highest wins, among epochs, seeds, runs and trials alike. The loss only breaks ties."""
    return direction(metric) * val_score - 1e-9 * val_loss / (1 + abs(val_loss))
