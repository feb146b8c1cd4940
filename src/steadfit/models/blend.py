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

# Classes are blended by their log-probabilities, so that members that agree are surer together. Those are first raised
# to a floor, so that no one member can rule a class out. The floor is saved as an array of this name.
LEAST_LOGIT = "least-logit"
FLOOR = -12.0


class BlendEstimator(Estimator):
    def __init__(self, spec: ModelSpec, kinds: list[ModelKind], members: list[Estimator], folds: Folds) -> None:
        """The first member is the network, whose learning curve and hardware are the blend's."""
        self.spec, self.kinds, self.members = spec, kinds, members
        self.task, self.metric = folds.task, folds.metric
        network = members[0]
        self.hardware, self.layers, self.class_weighted = network.hardware, network.layers, network.class_weighted

    def steps(self, fold: int) -> int:
        return self.members[0].steps(fold)

    def fit(self, fold: Fold, seed: int, monitor: Monitor) -> Fitted:
        task = self.task
        val = fold.val
        members = [calibrated(member.fit(fold, seed, monitor), task, val) for member in self.members]
        outputs = np.array([task.activate(member.val_outputs) for member in members])  # (members, n, width)
        weights = task.fit_blend(self.metric, [kind.shares_in_blend(task) for kind in self.kinds], outputs, val)

        names = [kind.name for kind in self.kinds]
        arrays = {"weights": weights}
        if task.is_single_label:
            arrays[LEAST_LOGIT] = np.array([FLOOR])
        parameters = 0
        for index in np.flatnonzero(weights):  # a member with no weight is not saved
            arrays |= prefixed(f"{names[index]}/", members[index].arrays)
            parameters += members[index].parameters
        record = members[0].record | {"blend_weights": dict(zip(names, weights.tolist(), strict=True))}
        seconds = sum(member.seconds for member in members)
        val_outputs = Blend([], weights, task, arrays.get(LEAST_LOGIT)).mean(outputs)
        return Fitted(arrays, parameters, seconds, val_outputs, record=record)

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
    least: np.ndarray | None = None  # the floor of the log-probabilities. Without one, the task combines the members.

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return self.mean(np.array([self.task.activate(member.outputs(x)) for member in self.members]))

    def mean(self, outputs: np.ndarray) -> np.ndarray:
        if self.least is None:
            return self.task.combine(outputs, self.weights)
        return np.einsum("i,i...", self.weights, np.maximum(outputs, self.least))

    def add_to(self, graph: Graph, x: str) -> str:
        raw = [member.add_to(graph, x) for member in self.members]
        if self.least is None:
            return self.task.add_combination(graph, raw, self.weights)
        bounded = (graph.add("Max", graph.add("LogSoftmax", name), self.least.astype(np.float32)) for name in raw)
        weights = self.weights.astype(np.float32)[:, None]
        return graph.add("Sum", *(graph.add("Mul", *pair) for pair in zip(bounded, weights, strict=True)))
