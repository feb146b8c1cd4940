"""Several labels as a `Task`. Raw outputs and outputs are each label's log-odds, and values are its probability.

Targets and predictions are (examples, labels), of 0 and 1. A decision is the log-odds above which each is answered.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from steadfit.errors import SettingError
from steadfit.graph import Graph
from steadfit.imports import scipy
from steadfit.logits import sigmoid
from steadfit.metrics import Metric, Predictions
from steadfit.metrics.labels import LABEL_METRICS, LOG_LOSS, MACRO_F1, MICRO_F1, log_losses
from steadfit.schema.processed import DatasetInfo, TargetSpec
from steadfit.schema.run import NetworkRun, RunSettings
from steadfit.targets import JOIN, Targets, join_labels, label_matrix
from steadfit.tasks.classification.task import calibration_error
from steadfit.tasks.interface import (
    Calibration,
    Constant,
    Objective,
    Rate,
    TargetTransform,
    Task,
    Words,
    greedy_weights,
)
from steadfit.tasks.multilabel.calibration import f1_thresholds, fit_calibration
from steadfit.weighting import Weights

if TYPE_CHECKING:
    from torch import nn

SHOWN = 5  # labels of a constant answer


class Multilabel(Task):
    name = "multilabel"
    form = "labels"
    words = Words("several labels", "Label", "labels", "model of several labels", "has fewer wrong labels")
    data_module = f"{__package__}.dataset"
    metrics, choices = LABEL_METRICS, LABEL_METRICS[:3]
    sections = (
        "labels",
        "reasons",
        "subgroups",
        "label_suspects",
        "importance",
        "growth",
        "learning",
        "label_confidence",
    )
    loss = LOG_LOSS
    dtype = "<f4"
    gives_probabilities = True
    is_single_label = may_refit = False
    recipe_block = "for_labels"

    def __init__(self, target: TargetSpec) -> None:
        super().__init__(target)
        self.width = self.answer_width = len(self.classes)
        self.about = f"{self.width:,} labels"

    def strata_names(self, info: DatasetInfo) -> list[str]:
        return [*self.classes, "(no label)"]

    def default_metric(self, counts: Sequence[float]) -> Metric:
        return MICRO_F1

    def check(self, metric: Metric, settings: RunSettings, held_out: list[np.ndarray]) -> None:
        for key in ("threshold", "coverage"):
            if getattr(settings, key):
                raise SettingError(
                    "does not apply to several labels, whose thresholds follow `metric`. Remove it.", key
                )

    def target_transform(self, metric: Metric, y_train: np.ndarray, any_loss: bool) -> TargetTransform:
        return TargetTransform("labels")

    def for_heads(self, metric: Metric, y_train: np.ndarray) -> np.ndarray:
        return y_train

    def objective(
        self, new_loss: Callable[..., nn.Module], settings: NetworkRun, metric: Metric, train: Targets
    ) -> Objective:
        from steadfit.tasks.multilabel.objective import label_objective  # torch takes seconds to import

        def score(raw: np.ndarray, y: np.ndarray, weights: Weights) -> float:
            val = Targets.of(self.form, y, weights=weights)
            return metric.score(self.predictions(val, raw, self.fit_decision(metric, raw, val, train)))

        return label_objective(new_loss, settings, metric, shares_of(train.scaled_weights @ train.y, len(train)), score)

    def curve_point(self, targets: Targets, outputs: np.ndarray) -> dict[str, float]:
        return {"loss": np.average(log_losses(targets.y, outputs), weights=targets.weights)}

    def calibrate(self, raw: np.ndarray, val: Targets, logit_correction: np.ndarray | None = None) -> Calibration:
        return fit_calibration(raw, val, 0 if logit_correction is None else logit_correction)

    def fit_blend(self, metric: Metric, shares: list[int], outputs: np.ndarray, val: Targets) -> np.ndarray:
        """Minimises the squared error of the probabilities, which takes one pass however many blends are tried."""
        errors = ((self.values(outputs) - val.y) * np.sqrt(val.scaled_weights)[:, None]).reshape(len(outputs), -1)
        products = errors @ errors.T
        return greedy_weights(shares, val, lambda picks: 2 * products @ picks + products.diagonal())

    def fit_decision(self, metric: Metric, outputs: np.ndarray, val: Targets, train: Targets) -> np.ndarray:
        return f1_thresholds(outputs, val, each_label=metric is MACRO_F1)

    def activate(self, raw: np.ndarray) -> np.ndarray:
        return raw.astype(float, copy=False)

    def combine(self, outputs: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        weights = np.ones(len(outputs)) if weights is None else weights
        yes = sum(weight * self.values(log_odds) for weight, log_odds in zip(weights, outputs, strict=True))
        no = sum(weight * self.values(-log_odds) for weight, log_odds in zip(weights, outputs, strict=True))
        return np.log(yes + 1e-30) - np.log(no + 1e-30)

    def decide(self, outputs: np.ndarray, decision: np.ndarray) -> np.ndarray:
        return outputs > decision

    def values(self, outputs: np.ndarray) -> np.ndarray:
        return sigmoid(np.asarray(outputs, float))

    def choose(self, values: np.ndarray, decision: np.ndarray) -> np.ndarray:
        return values > self.values(decision)

    def threshold(self, decision: np.ndarray, output: int) -> float | None:
        return float(self.values(decision)[output])

    def shown(self, y: np.ndarray) -> np.ndarray:
        return join_labels(y[:, : self.width], self.classes)

    def columns(self, values: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        by_label = zip(self.classes, values.T, strict=True)
        return {"predicted": self.shown(predicted), **{f"p_{name}": column for name, column in by_label}}

    def typed(self, shown: np.ndarray) -> np.ndarray:
        return label_matrix(shown.tolist(), self.classes).astype(bool)

    def doubt(self, columns: dict[str, np.ndarray], decision: np.ndarray) -> np.ndarray:
        """The nearer a label is to its threshold, the more it adds to the doubt."""
        log_odds = scipy.special.logit(np.column_stack([columns[f"p_{name}"] for name in self.classes]))
        return self.values(-np.abs(log_odds - decision)).sum(axis=1)

    def predictions(self, targets: Targets, outputs: np.ndarray, decision: np.ndarray) -> Predictions:
        return Predictions(targets.y, outputs, self.decide(outputs, decision), weights=targets.weights)

    def losses(self, y: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return log_losses(y, outputs)

    def scores(self, predictions: Predictions, metric: Metric) -> dict[str, float]:
        y = predictions.targets
        scores = {each.name: each.score(predictions) for each in self.metrics}
        error = calibration_error(y, self.values(predictions.outputs), predictions.weights)
        return {"examples": len(y), "loss": scores[self.loss.name], **scores, "ece": error}

    def constant(self, info: DatasetInfo) -> Constant:
        return best_constant(np.array(info.training_totals[: self.width]), info.size("train"), self.classes)

    def errors(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return (predicted != y).sum(axis=1, dtype=float)

    def rates(self, predictions: Predictions, metric: Metric) -> list[Rate]:
        answered = predictions.predicted > 0
        rows, labels = np.nonzero(predictions.targets)
        other_rows, other_labels = np.nonzero(predictions.targets == 0)
        return [
            Rate("recall", "recall", 1, rows, answered[rows, labels], labels, is_main=True),
            Rate("false_alarms", "false-alarm rate", 0, other_rows, answered[other_rows, other_labels], other_labels),
        ]

    def can_score(self, metric: Metric, y: np.ndarray) -> bool:
        return bool(y.any())

    def add_combination(self, graph: Graph, raw: list[str], weights: np.ndarray) -> str:
        def log_mean(logits: list[str]) -> str:
            by_member = zip(logits, weights.astype(np.float32)[:, None], strict=True)
            parts = (graph.add("Mul", _sigmoid(graph, member), weight) for member, weight in by_member)
            return graph.add("Log", graph.add("Sum", *parts))

        return graph.add("Sub", log_mean(raw), log_mean([graph.add("Neg", member) for member in raw]))

    def add_answer(self, graph: Graph, raw: list[str], decision: np.ndarray) -> None:
        by_fold = [_sigmoid(graph, logits) for logits in raw]
        mean = graph.add("Mean", *by_fold, output=graph.output("probabilities", np.float32, self.width))
        thresholds = self.values(decision).astype(np.float32)
        graph.add("Greater", mean, thresholds, output=graph.output("predicted", np.bool_, self.width))

    def describe_outputs(self, settings: dict[str, Any]) -> str:
        return (
            f"`probabilities` is float32 of shape (batch, {self.width}), in the order of `classes.json`. "
            "`predicted` is a boolean of that shape: whether each label is above its threshold."
        )


def _sigmoid(graph: Graph, logits: str) -> str:
    """ONNX Runtime's Sigmoid is an approximation, which gives 0 for a small probability."""
    odds_against = graph.add("Exp", graph.add("Min", graph.add("Neg", logits), np.full(1, 60, np.float32)))
    return graph.add("Reciprocal", graph.add("Add", odds_against, np.ones(1, np.float32)))


def shares_of(counts: np.ndarray, examples: int) -> np.ndarray:
    """Returns each label's share of the examples, smoothed so that it is never 0 or 1."""
    return (counts + 0.5) / (examples + 1)


def best_constant(counts: np.ndarray, examples: int, labels: list[str]) -> Constant:
    """Returns the best constant answer: the commonest labels, as many as give the highest micro F1."""
    order = np.argsort(-counts, kind="stable")
    scores = counts[order].cumsum() / (counts.sum() + examples * np.arange(1, len(order) + 1))
    taken = order[: scores.argmax() + 1]
    shown = JOIN.join(labels[label] for label in taken[:SHOWN])
    if len(taken) > SHOWN:
        shown += f"{JOIN}…"
    return Constant(scipy.special.logit(shares_of(counts, examples)), np.isin(range(len(labels)), taken), shown)
