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
from steadfit.schema.processed import JOIN, DatasetInfo, Target
from steadfit.schema.run import NetworkRun, RunSettings
from steadfit.tasks.classification.task import calibration_error
from steadfit.tasks.interface import Calibration, Coding, Constant, Objective, Task, greedy_weights
from steadfit.tasks.multilabel.calibration import f1_thresholds, fit_calibration

if TYPE_CHECKING:
    from torch import nn

SHOWN = 5  # labels of a constant answer


class Multilabel(Task):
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

    def __init__(self, target: Target) -> None:
        self.labels = target.classes
        self.width = self.answer_width = len(self.labels)
        self.about = f"{self.width:,} labels"

    def strata(self, y: np.ndarray) -> np.ndarray:
        return rarest_labels(y)

    def default_metric(self, counts: Sequence[int]) -> Metric:
        return MICRO_F1

    def check(self, metric: Metric, settings: RunSettings, held_out: list[np.ndarray]) -> None:
        for key in ("threshold", "coverage"):
            if getattr(settings, key):
                raise SettingError(
                    "does not apply to several labels, whose thresholds follow `metric`. Remove it.", key
                )

    def coding(self, metric: Metric, y_train: np.ndarray, any_loss: bool) -> Coding:
        return Coding("labels")

    def for_heads(self, metric: Metric, y_train: np.ndarray) -> np.ndarray:
        return y_train

    def objective(
        self, new_loss: Callable[..., nn.Module], settings: NetworkRun, metric: Metric, y_train: np.ndarray
    ) -> Objective:
        from steadfit.tasks.multilabel.objective import label_objective  # torch takes seconds to import

        def score(raw: np.ndarray, y: np.ndarray) -> float:
            return metric.score(self.predictions(y, raw, self.fit_decision(metric, raw, y, y_train)))

        return label_objective(new_loss, settings, metric, shares_of(y_train.sum(axis=0), len(y_train)), score)

    def curve_point(self, y: np.ndarray, outputs: np.ndarray) -> dict[str, float]:
        return {"loss": log_losses(y, outputs).mean()}

    def calibrate(self, raw: np.ndarray, y: np.ndarray, unweighting: np.ndarray | None = None) -> Calibration:
        return fit_calibration(raw, y, 0 if unweighting is None else unweighting)

    def fit_blend(self, metric: Metric, shares: list[int], outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """By the squared error of the probabilities, which takes one pass over them however many blends are tried."""
        errors = (self.values(outputs) - y).reshape(len(outputs), -1)
        products = errors @ errors.T
        return greedy_weights(shares, len(y), lambda picks: 2 * products @ picks + products.diagonal())

    def fit_decision(self, metric: Metric, outputs: np.ndarray, y: np.ndarray, y_train: np.ndarray) -> np.ndarray:
        return f1_thresholds(outputs, y, each_label=metric is MACRO_F1)

    def activate(self, raw: np.ndarray) -> np.ndarray:
        return raw.astype(float, copy=False)

    def combine(self, outputs: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        weights = np.ones(len(outputs)) if weights is None else weights
        yes, no = (
            sum(weight * self.values(side * own) for weight, own in zip(weights, outputs, strict=True))
            for side in (1, -1)
        )
        return np.log(yes + 1e-30) - np.log(no + 1e-30)

    def decide(self, outputs: np.ndarray, decision: np.ndarray) -> np.ndarray:
        return outputs > decision

    def values(self, outputs: np.ndarray) -> np.ndarray:
        return sigmoid(np.asarray(outputs, float))

    def choose(self, values: np.ndarray, decision: np.ndarray) -> np.ndarray:
        return values > self.values(decision)

    def shown(self, y: np.ndarray) -> np.ndarray:
        return joined(y, self.labels)

    def columns(self, values: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        by_label = zip(self.labels, values.T, strict=True)
        return {"predicted": self.shown(predicted), **{f"p_{name}": own for name, own in by_label}}

    def typed(self, shown: np.ndarray) -> np.ndarray:
        return as_matrix(shown.tolist(), self.labels).astype(bool)

    def doubt(self, columns: dict[str, np.ndarray], decision: np.ndarray) -> np.ndarray:
        """Each label adds the more, the nearer it is to its threshold."""
        log_odds = scipy.special.logit(np.column_stack([columns[f"p_{name}"] for name in self.labels]))
        return self.values(-np.abs(log_odds - decision)).sum(axis=1)

    def predictions(self, y: np.ndarray, outputs: np.ndarray, decision: np.ndarray) -> Predictions:
        return Predictions(y, outputs, self.decide(outputs, decision))

    def losses(self, y: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return log_losses(y, outputs)

    def scores(self, predictions: Predictions, metric: Metric) -> dict[str, float]:
        scores, y = {own.name: own.score(predictions) for own in LABEL_METRICS}, predictions.targets
        error = calibration_error(y.ravel(), self.values(predictions.outputs).ravel())
        return {"examples": len(y), "loss": scores["log_loss"], **scores, "ece": error}

    def constant(self, info: DatasetInfo) -> Constant:
        return best_constant(np.array(info.counts["train"][: self.width]), info.size("train"), self.labels)

    def add_combination(self, graph: Graph, raw: list[str], weights: np.ndarray) -> str:
        def mean(logits: list[str]) -> str:
            by_member = zip(logits, weights.astype(np.float32)[:, None], strict=True)
            return graph.add("Log", graph.add("Sum", *(graph.add("Mul", _sigmoid(graph, a), b) for a, b in by_member)))

        return graph.add("Sub", mean(raw), mean([graph.add("Neg", own) for own in raw]))

    def add_answer(self, graph: Graph, raw: list[str], decision: np.ndarray) -> None:
        by_fold = [_sigmoid(graph, logits) for logits in raw]
        mean = graph.add("Mean", *by_fold, output=graph.output("probabilities", np.float32, self.width))
        thresholds = self.values(decision).astype(np.float32)
        graph.add("Greater", mean, thresholds, output=graph.output("predicted", np.bool_, self.width))


def _sigmoid(graph: Graph, logits: str) -> str:
    """ONNX Runtime's own is an approximation, which gives 0 for a small probability."""
    odds_against = graph.add("Exp", graph.add("Min", graph.add("Neg", logits), np.full(1, 60, np.float32)))
    return graph.add("Reciprocal", graph.add("Add", odds_against, np.ones(1, np.float32)))


def shares_of(counts: np.ndarray, examples: int) -> np.ndarray:
    """Never 0 or 1."""
    return (counts + 0.5) / (examples + 1)


def best_constant(counts: np.ndarray, examples: int, labels: list[str]) -> Constant:
    """The commonest labels, as many as give the highest micro F1."""
    order = np.argsort(-counts, kind="stable")
    scores = counts[order].cumsum() / (counts.sum() + examples * np.arange(1, len(order) + 1))
    taken = order[: scores.argmax() + 1]
    shown = JOIN.join(labels[own] for own in taken[:SHOWN]) + f"{JOIN}…" * (len(taken) > SHOWN)
    return Constant(scipy.special.logit(shares_of(counts, examples)), np.isin(range(len(labels)), taken), shown)


def rarest_labels(y: np.ndarray) -> np.ndarray:
    """For each example. One with no label gets the number after the last."""
    order = np.argsort(y.sum(axis=0), kind="stable")
    return np.where(y.any(axis=1), order[y[:, order].argmax(axis=1)], y.shape[1])


def joined(y: np.ndarray, labels: list[str]) -> np.ndarray:
    names: Any = np.array(labels, object)
    return np.array([JOIN.join(names[own]) for own in y.astype(bool)], object)


def as_matrix(cells: list[str], labels: list[str]) -> np.ndarray:
    """The reverse of `joined`."""
    places, y = {name: place for place, name in enumerate(labels)}, np.zeros((len(cells), len(labels)), np.uint8)
    for row, cell in enumerate(cells):
        y[row, [places[name] for name in cell.split(JOIN) if name]] = 1
    return y
