"""A weighted mean of a network and its rivals. Each member is calibrated first, and validation sets the weights."""

from dataclasses import dataclass

import numpy as np

from steadfit.graph import Graph
from steadfit.inputs.batch import Arrays
from steadfit.models.calibration import calibrated
from steadfit.models.folds import Fold, Folds
from steadfit.models.interface import Estimator, Fitted, Model, ModelKind, prefixed
from steadfit.networks.monitor import Monitor
from steadfit.schema.model import ModelSpec
from steadfit.tasks.interface import Task

# Classes are blended by their log-probabilities, so that members that agree are surer together. This array holds the
# lowest that counts, so that no one member can rule a class out.
OF_LOGITS, LEAST_LOGIT = "least-logit", -12.0


class BlendEstimator(Estimator):
    def __init__(self, spec: ModelSpec, kinds: list[ModelKind], members: list[Estimator], folds: Folds) -> None:
        """The first member is the network, whose learning curve and hardware are the blend's."""
        self.kinds, self.members, self.task, self.metric = kinds, members, folds.task, folds.metric
        self.shares = [
            (own.shares_for_numbers if folds.task.form == "numbers" else None) or own.shares or 0 for own in kinds
        ]
        self.spec, first = spec, members[0]
        self.hardware, self.layers, self.class_weighted = first.hardware, first.layers, first.class_weighted

    def steps(self, fold: int) -> int:
        return self.members[0].steps(fold)

    def fit(self, fold: Fold, seed: int, monitor: Monitor) -> Fitted:
        task, y = self.task, fold.y[fold.val_rows]
        members = [calibrated(member.fit(fold, seed, monitor), task, y) for member in self.members]
        outputs = np.array([task.activate(member.val_outputs) for member in members])
        weights = task.fit_blend(self.metric, self.shares, outputs, y)
        names, arrays, parameters = [kind.name for kind in self.kinds], {"weights": weights}, 0
        arrays |= {OF_LOGITS: np.array([LEAST_LOGIT])} if task.is_single_label else {}
        for index in np.flatnonzero(weights):  # a member with no weight is not saved
            arrays |= prefixed(f"{names[index]}/", members[index].arrays)
            parameters += members[index].parameters
        record = members[0].record | {"blend_weights": dict(zip(names, weights.tolist(), strict=True))}
        seconds = sum(member.seconds for member in members)
        return Fitted(
            arrays, parameters, seconds, Blend([], weights, task, arrays.get(OF_LOGITS)).mean(outputs), record=record
        )

    def refit(self, fold: Fold, seed: int, arrays: Arrays) -> Arrays:
        changed: Arrays = {}
        for index in np.flatnonzero(arrays["weights"]):
            changed |= prefixed(f"{self.kinds[index].name}/", self.members[index].refit(fold, seed, {}))
        return changed


@dataclass(frozen=True)
class Blend(Model):
    members: list[Model]
    weights: np.ndarray
    task: Task
    least: np.ndarray | None = None  # as `OF_LOGITS`. Without it, the mean is the task's own.

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return self.mean(np.array([self.task.activate(own.outputs(x)) for own in self.members]))

    def mean(self, outputs: np.ndarray) -> np.ndarray:
        if self.least is None:
            return self.task.combine(outputs, self.weights)
        return np.einsum("i,i...", self.weights, np.maximum(outputs, self.least))

    def add_to(self, graph: Graph, x: str) -> str:
        raw = [member.add_to(graph, x) for member in self.members]
        if self.least is None:
            return self.task.add_combination(graph, raw, self.weights)
        bounded = (graph.add("Max", graph.add("LogSoftmax", own), self.least.astype(np.float32)) for own in raw)
        weights = self.weights.astype(np.float32)[:, None]
        return graph.add("Sum", *(graph.add("Mul", *pair) for pair in zip(bounded, weights, strict=True)))
