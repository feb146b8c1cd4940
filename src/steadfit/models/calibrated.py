"""A model whose outputs were scaled and shifted on validation, so that its probabilities mean frequencies."""

from dataclasses import dataclass, replace

import numpy as np

from steadfit.graph import Graph
from steadfit.models.interface import Fitted, Model, prefixed
from steadfit.tasks.interface import Calibration, Task

CALIBRATION = "calibration/"  # the prefix of its arrays


def calibrated(fitted: Fitted, task: Task, y_val: np.ndarray) -> Fitted:
    calibration = task.calibrate(fitted.val_outputs, y_val, fitted.unweighting)
    return replace(
        fitted,
        arrays=fitted.arrays | prefixed(CALIBRATION, calibration._asdict()),
        val_outputs=calibration.apply(fitted.val_outputs),
        sample_outputs=None if fitted.sample_outputs is None else calibration.apply(fitted.sample_outputs),
        record=fitted.record | {"temperature": float(1 / calibration.scale[0])},
    )


@dataclass(frozen=True)
class Calibrated(Model):
    model: Model
    calibration: Calibration

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return self.calibration.apply(self.model.outputs(x))

    def outputs_and_features(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raw, features = self.model.outputs_and_features(x)
        return self.calibration.apply(raw), features

    def first_layer(self) -> np.ndarray | None:
        return self.model.first_layer()

    def add_to(self, graph: Graph, x: str) -> str:
        scale, shift = (own.astype(np.float32) for own in self.calibration)
        return graph.add("Mul", graph.add("Add", self.model.add_to(graph, x), shift), scale)
