"""Classification as a `Task`. Raw outputs are logits, outputs are log-probabilities, and values are probabilities.

A decision is an offset for each class, which is added to its log-probability.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from steadfit.errors import SettingError, UserError
from steadfit.graph import Graph
from steadfit.imports import scipy
from steadfit.logits import log_mean, log_softmax
from steadfit.metrics import Metric, Predictions
from steadfit.metrics.classes import (
    ACCURACY,
    BALANCED_ACCURACY,
    CLASS_METRICS,
    LOG_LOSS,
    log_losses,
    positive_against_rest,
)
from steadfit.metrics.goals import Goal
from steadfit.schema.model import Threshold
from steadfit.schema.processed import DatasetInfo, Target, is_imbalanced
from steadfit.schema.run import NetworkRun, RunSettings
from steadfit.tasks.classification.calibration import (
    choose_threshold,
    fit_scale,
    fit_shift,
    fit_weights,
    offsets_for_metric,
)
from steadfit.tasks.interface import Calibration, Constant, Objective, Task

if TYPE_CHECKING:
    from torch import nn

CALIBRATION_BINS = 10


class Classification(Task):
    sections = (
        "decision",
        "classes",
        "reasons",
        "subgroups",
        "suspects",
        "importance",
        "growth",
        "learning",
        "confidence",
        "abstention",
    )
    loss = LOG_LOSS
    dtype, exclusive = "<f4", True

    def __init__(self, target: Target) -> None:
        self.classes, self.positive, self.width = target.classes, target.positive, len(target.classes)
        self.about = f"{self.width:,} classes"
        self.answer_width, self.class_values = self.width, target.class_values

    def strata(self, y: np.ndarray) -> np.ndarray:
        return y

    def default_metric(self, counts: Sequence[int]) -> Metric:
        return BALANCED_ACCURACY if is_imbalanced(counts) else ACCURACY

    def check(self, metric: Metric, settings: RunSettings, held_out: list[np.ndarray]) -> None:
        if settings.coverage:
            raise SettingError("needs a number to predict, and the dataset has classes. Remove it.", "coverage")
        if metric.ranking and not all(map(np.ptp, held_out)):
            raise UserError(f"`{metric.name}` needs two classes in each validation and test set. Use another metric.")
        if settings.threshold and self.width != 2:
            raise SettingError(f"needs two classes, and the dataset has {self.width}. Remove it.", "threshold")

    def for_heads(self, metric: Metric, y_train: np.ndarray) -> np.ndarray:
        return y_train[:, None] == np.arange(self.width == 2, self.width)

    def objective(
        self, new_loss: Callable[..., nn.Module], settings: NetworkRun, metric: Metric, y_train: np.ndarray
    ) -> Objective:
        from steadfit.tasks.classification.objective import class_objective  # torch takes seconds to import

        counts, weights = np.bincount(y_train, minlength=self.width), settings.class_weights
        weighted = is_imbalanced(counts.tolist()) if weights == "auto" else weights == "balanced"
        return class_objective(new_loss, metric, counts, self.positive, weighted, settings.on_table)

    def curve_point(self, y: np.ndarray, outputs: np.ndarray) -> dict[str, float]:
        return {"loss": log_losses(y, outputs).mean(), "accuracy": np.mean(outputs.argmax(1) == y)}

    def calibrate(self, raw: np.ndarray, y: np.ndarray, unweighting: np.ndarray | None = None) -> Calibration:
        logits = raw.astype(float)
        shift = fit_shift(logits, y, unweighting) if unweighting is not None else np.zeros(self.width)
        logits += shift
        return Calibration(np.array([fit_scale(logits, y)]), shift)

    def fit_blend(self, metric: Metric, shares: list[int], outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        return fit_weights(shares, outputs, y)

    def fit_decision(self, metric: Metric, outputs: np.ndarray, y: np.ndarray, y_train: np.ndarray) -> np.ndarray:
        return offsets_for_metric(metric, np.bincount(y_train, minlength=self.width), y, outputs)

    def meet_goal(self, goal: Goal, outputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        members, log_odds = positive_against_rest(y, outputs, self.positive)
        cut, supported = choose_threshold(*goal, members, log_odds)
        threshold = Threshold(probability=scipy.special.expit(cut), positives=members.sum(), supported=supported)
        return -cut * (np.arange(2) == self.positive), {"threshold": threshold}

    def activate(self, raw: np.ndarray) -> np.ndarray:
        return log_softmax(raw.astype(float, copy=False))

    def combine(self, outputs: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        if weights is None:  # one model at a time, since all of them may not fit in memory
            return np.logaddexp.reduce(outputs) - math.log(len(outputs))
        return log_mean(outputs, weights)

    def decide(self, outputs: np.ndarray, decision: np.ndarray) -> np.ndarray:
        return (outputs + decision if decision.any() else outputs).argmax(1)

    def values(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(outputs, dtype=float)

    def choose(self, values: np.ndarray, decision: np.ndarray) -> np.ndarray:
        return (values * decision_weights(decision)).argmax(1)

    def shown(self, y: np.ndarray) -> np.ndarray:
        return np.array(self.classes, object)[y]

    def typed(self, shown: np.ndarray) -> np.ndarray:
        import pandas as pd  # which `configure` does without

        places = {name: place for place, name in enumerate(self.classes)}
        return pd.Index(self.class_values or self.classes).to_numpy()[[places[name] for name in shown.tolist()]]

    def columns(self, values: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        return {
            "predicted": self.shown(predicted),
            "confidence": values[np.arange(len(values)), predicted],
            **{f"p_{name}": own for name, own in zip(self.classes, values.T, strict=True)},
        }

    def doubt(self, columns: dict[str, np.ndarray], decision: np.ndarray) -> np.ndarray:
        """By the lead of the answer over the next class."""
        weighted = np.sort(
            np.column_stack([columns[f"p_{name}"] for name in self.classes]) * decision_weights(decision)
        )
        return (weighted[:, -2] - weighted[:, -1]) / weighted.sum(axis=1)

    def predictions(self, y: np.ndarray, outputs: np.ndarray, decision: np.ndarray) -> Predictions:
        return Predictions(y, outputs, self.decide(outputs, decision), self.positive)

    def losses(self, y: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return log_losses(y, outputs)

    def scores(self, predictions: Predictions, metric: Metric) -> dict[str, float]:
        return all_scores(predictions, metric)

    def constant(self, info: DatasetInfo) -> Constant:
        counts = info.counts["train"]
        shares = np.maximum(counts, 0.5) / sum(counts)
        return Constant(np.log(shares), shares.argmax(), self.classes[shares.argmax()])

    def add_combination(self, graph: Graph, raw: list[str], weights: np.ndarray) -> str:
        by_member = zip(raw, weights.astype(np.float32)[:, None], strict=True)
        parts = [graph.add("Mul", graph.add("Softmax", logits), weight) for logits, weight in by_member]
        return graph.add("Log", graph.add("Sum", *parts))

    def add_answer(self, graph: Graph, raw: list[str], decision: np.ndarray) -> None:
        by_fold = [graph.add("Softmax", logits) for logits in raw]
        mean = graph.add("Mean", *by_fold, output=graph.output("probabilities", np.float32, self.width))
        weighted = graph.add("Mul", mean, decision_weights(decision).astype(np.float32))
        graph.add("ArgMax", weighted, axis=1, keepdims=0, output=graph.output("predicted_class", np.int64))


def decision_weights(offsets: np.ndarray) -> np.ndarray:
    """The factor of each class's probability. All are 1, unless the metric or a `threshold` favours a class."""
    return np.exp(offsets - offsets.max())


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
