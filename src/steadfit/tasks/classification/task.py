"""Classification as a `Task`. Raw outputs are logits, outputs are log-probabilities, and values are probabilities.

A decision is an offset for each class, which is added to its log-probability.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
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
from steadfit.metrics.goals import Goal, goal_of
from steadfit.schema.model import Threshold
from steadfit.schema.processed import DatasetInfo, TargetSpec, is_imbalanced
from steadfit.schema.run import NetworkRun, RunSettings
from steadfit.targets import Targets
from steadfit.tasks.classification.calibration import (
    choose_threshold,
    fit_scale,
    fit_shift,
    fit_weights,
    offsets_for_metric,
)
from steadfit.tasks.interface import Calibration, Constant, Objective, Rate, TargetTransform, Task, Words
from steadfit.weighting import Weights, with_mean_one

if TYPE_CHECKING:
    from torch import nn

CALIBRATION_BINS = 10
MOST_RATED_CLASSES = 10  # with more, subgroups are not compared class by class


class Classification(Task):
    name = "classification"
    form = "classes"
    words = Words("classes", "Class", "classes", "classifier", "is right")
    data_module = f"{__package__}.dataset"
    metrics = choices = CLASS_METRICS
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
    dtype = "<f4"
    gives_probabilities = is_single_label = may_refit = True

    def __init__(self, target: TargetSpec) -> None:
        super().__init__(target)
        self.positive = target.positive
        self.class_values = target.class_values
        self.width = self.answer_width = len(self.classes)
        self.about = f"{self.width:,} classes"

    def strata_names(self, info: DatasetInfo) -> list[str]:
        return self.classes

    def default_metric(self, counts: Sequence[float]) -> Metric:
        return BALANCED_ACCURACY if is_imbalanced(counts) else ACCURACY

    def check(self, metric: Metric, settings: RunSettings, held_out: list[np.ndarray]) -> None:
        if settings.coverage:
            raise SettingError("needs a number to predict, and the dataset has classes. Remove it.", "coverage")
        if metric.ranking and not all(map(np.ptp, held_out)):
            raise UserError(f"`{metric.name}` needs two classes in each validation and test set. Use another metric.")
        if settings.threshold and self.width != 2:
            raise SettingError(f"needs two classes, and the dataset has {self.width}. Remove it.", "threshold")

    def target_transform(self, metric: Metric, y_train: np.ndarray, any_loss: bool) -> TargetTransform:
        return TargetTransform("log_loss")

    def for_heads(self, metric: Metric, y_train: np.ndarray) -> np.ndarray:
        first = 1 if self.width == 2 else 0  # of two classes, one says it all
        return y_train[:, None] == np.arange(first, self.width)

    def objective(
        self, new_loss: Callable[..., nn.Module], settings: NetworkRun, metric: Metric, train: Targets
    ) -> Objective:
        from steadfit.tasks.classification.objective import class_objective  # torch takes seconds to import

        counts = self._counts(train)
        weighted = settings.class_weights == "balanced"
        if settings.class_weights == "auto":
            weighted = is_imbalanced(counts.tolist())
        return class_objective(new_loss, metric, counts, self.positive, weighted, settings.on_table)

    def curve_point(self, targets: Targets, outputs: np.ndarray) -> dict[str, float]:
        predictions = self.predictions(targets, outputs, np.zeros(1))
        return {"loss": LOG_LOSS.score(predictions), "accuracy": ACCURACY.score(predictions)}

    def _counts(self, targets: Targets) -> np.ndarray:
        return np.bincount(targets.y, targets.scaled_weights, self.width)

    def calibrate(self, raw: np.ndarray, val: Targets, logit_correction: np.ndarray | None = None) -> Calibration:
        logits = raw.astype(float)
        shift = fit_shift(logits, val, logit_correction) if logit_correction is not None else np.zeros(self.width)
        logits += shift
        return Calibration(np.array([fit_scale(logits, val)]), shift)

    def fit_blend(self, metric: Metric, shares: list[int], outputs: np.ndarray, val: Targets) -> np.ndarray:
        return fit_weights(shares, outputs, val)

    def fit_decision(self, metric: Metric, outputs: np.ndarray, val: Targets, train: Targets) -> np.ndarray:
        return offsets_for_metric(metric, self._counts(train), val.y, outputs, val.weights)

    def meet_goal(self, goal: Goal, outputs: np.ndarray, val: Targets) -> tuple[np.ndarray, dict[str, Any]]:
        members, log_odds = positive_against_rest(val.y, outputs, self.positive)
        cut, supported = choose_threshold(*goal, members, log_odds, val.weights)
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

    def threshold(self, decision: np.ndarray, output: int) -> float | None:
        weights = decision_weights(decision)
        return float(weights[1 - output] / weights.sum()) if self.width == 2 else None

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
            **{f"p_{name}": column for name, column in zip(self.classes, values.T, strict=True)},
        }

    def doubt(self, columns: dict[str, np.ndarray], decision: np.ndarray) -> np.ndarray:
        """The smaller the lead of the answer over the next class, the greater the doubt."""
        probabilities = np.column_stack([columns[f"p_{name}"] for name in self.classes])
        weighted = np.sort(probabilities * decision_weights(decision))
        return (weighted[:, -2] - weighted[:, -1]) / weighted.sum(axis=1)

    def predictions(self, targets: Targets, outputs: np.ndarray, decision: np.ndarray) -> Predictions:
        return Predictions(targets.y, outputs, self.decide(outputs, decision), self.positive, targets.weights)

    def losses(self, y: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return log_losses(y, outputs)

    def scores(self, predictions: Predictions, metric: Metric) -> dict[str, float]:
        """The outputs may have further columns, for classes of new examples that the model does not know."""
        labels, log_probs, predicted, positive, weights = predictions
        metrics = [each for each in (*self.metrics, metric) if not each.ranking]
        if np.ptp(labels) > 0:  # ranking takes two classes, and with more it is too slow to do unasked
            metrics += [each for each in self.metrics if each.ranking and (each is metric or self.width == 2)]
        scores = {each.name: each.score(predictions) for each in dict.fromkeys(metrics)}
        if self.width == 2:
            found = predictions.mean((labels == positive) & (predicted == positive))
            scores["recall"] = found / (predictions.mean(labels == positive) or 1)
            scores["precision"] = found / (predictions.mean(predicted == positive) or 1)
        ece = calibration_error(labels == log_probs.argmax(1), confidence_of(log_probs), weights)
        return {"examples": len(labels), "loss": scores[self.loss.name], **scores, "ece": ece}

    def constant(self, info: DatasetInfo) -> Constant:
        counts = info.training_totals
        shares = np.maximum(counts, 0.5) / sum(counts)
        return Constant(np.log(shares), shares.argmax(), self.classes[shares.argmax()])

    def errors(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return (predicted != y).astype(float)

    def rates(self, predictions: Predictions, metric: Metric) -> list[Rate]:
        y, predicted = predictions.targets, predictions.predicted
        rates = [Rate("accuracy", "accuracy", 1, np.arange(len(y)), y == predicted, y, is_main=True)]
        if self.width == 2:
            rates += _class_rates(y, predicted, self.positive, "", "", part=1)
            return [replace(rate, is_main=rate.name == _closest_rate(metric)) for rate in rates]
        if self.width <= MOST_RATED_CLASSES:
            for label, name in enumerate(self.classes):
                rates += _class_rates(y, predicted, label, f"_{name}", f' for "{name}"', part=1 / self.width)
        return rates

    def metric_for(self, metric: Metric, y: np.ndarray) -> Metric:
        """Most metrics compare classes with each other, so examples of a single class are judged by accuracy."""
        return ACCURACY if metric.is_share and not np.ptp(y) else metric

    def add_combination(self, graph: Graph, raw: list[str], weights: np.ndarray) -> str:
        by_member = zip(raw, weights.astype(np.float32)[:, None], strict=True)
        parts = [graph.add("Mul", graph.add("Softmax", logits), weight) for logits, weight in by_member]
        return graph.add("Log", graph.add("Sum", *parts))

    def add_answer(self, graph: Graph, raw: list[str], decision: np.ndarray) -> None:
        by_fold = [graph.add("Softmax", logits) for logits in raw]
        mean = graph.add("Mean", *by_fold, output=graph.output("probabilities", np.float32, self.width))
        weighted = graph.add("Mul", mean, decision_weights(decision).astype(np.float32))
        graph.add("ArgMax", weighted, axis=1, keepdims=0, output=graph.output("predicted_class", np.int64))

    def describe_outputs(self, settings: dict[str, Any]) -> str:
        return (
            f"`probabilities` is float32 of shape (batch, {self.width}), in the order of `classes.json`. "
            "`predicted_class` is the index of the answer. The row Threshold above says how it is chosen."
        )


def _closest_rate(metric: Metric) -> str:
    """Names the rate that a run with two classes cares most about."""
    goal = goal_of(metric.name)
    if goal and (goal.kind == "precision" or (goal.kind == "cost" and goal.value < 1)):
        return "false_alarms"
    return "accuracy" if metric in (ACCURACY, LOG_LOSS) else "recall"


def _class_rates(y: np.ndarray, predicted: np.ndarray, label: int, suffix: str, of: str, part: float) -> list[Rate]:
    """Returns one class's recall and false alarms. `suffix` ends their names, and `of` their titles."""
    answered = predicted == label
    members, others = np.flatnonzero(y == label), np.flatnonzero(y != label)
    return [
        Rate(f"recall{suffix}", f"recall{of}", 1, members, answered[members], y[members], part),
        Rate(f"false_alarms{suffix}", f"false-alarm rate{of}", 0, others, answered[others], y[others], part),
    ]


def decision_weights(offsets: np.ndarray) -> np.ndarray:
    """Returns the factor of each class's probability. All are 1, unless the metric or a `threshold` favours a class."""
    return np.exp(offsets - offsets.max())


def calibration_error(correct: np.ndarray, confidence: np.ndarray, weights: Weights = None) -> float:
    stated, found, counts = reliability(correct, confidence, weights)
    return float(np.average(np.abs(stated - found), weights=counts))


def confidence_of(log_probs: np.ndarray) -> np.ndarray:
    return np.exp(log_probs.max(1), dtype=float).clip(max=1)


def reliability(correct: np.ndarray, confidence: np.ndarray, weights: Weights = None) -> tuple[np.ndarray, ...]:
    """Returns the mean confidence, the accuracy and the count of each bin of confidence that is not empty.

    With several labels, `correct` and `confidence` have a row for each example.
    """
    bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], confidence.ravel())
    each = with_mean_one(weights, len(correct)).repeat(correct[0].size)
    counts, confidences, hits = (np.bincount(bins, each * part) for part in (1, confidence.ravel(), correct.ravel()))
    filled = counts > 0
    return confidences[filled] / counts[filled], hits[filled] / counts[filled], counts[filled]
