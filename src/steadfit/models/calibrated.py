"""A model whose outputs are scaled and shifted: so that probabilities mean frequencies, or into the target's units."""

from dataclasses import dataclass, replace

import numpy as np

from steadfit.graph import DOUBLE, Graph
from steadfit.models.interface import Fitted, Model, prefixed
from steadfit.tasks.interface import Calibration, Task

CALIBRATION = "calibration/"  # the prefix of its arrays


def calibrated(fitted: Fitted, task: Task, y_val: np.ndarray) -> Fitted:
    calibration = fitted.decoding or task.calibrate(fitted.val_outputs, y_val, fitted.logit_correction)
    return replace(
        fitted,
        arrays=fitted.arrays
        | prefixed(CALIBRATION, {name: own for name, own in calibration._asdict().items() if own is not None}),
        decoding=None,
        val_outputs=calibration.apply(fitted.val_outputs),
        sample_outputs=None if fitted.sample_outputs is None else calibration.apply(fitted.sample_outputs),
        record=fitted.record | {"temperature": 1 if fitted.decoding else float(1 / np.median(calibration.scale))},
    )


@dataclass(frozen=True)
class Calibrated(Model):
    model: Model
    calibration: Calibration
    dtype: np.dtype  # of its ONNX nodes. float32 is too coarse for a large number with small differences.

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return self.calibration.apply(self.model.outputs(x))

    def outputs_and_features(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raw, features = self.model.outputs_and_features(x)
        return self.calibration.apply(raw), features

    def first_layer(self) -> np.ndarray | None:
        return self.model.first_layer()

    def add_to(self, graph: Graph, x: str) -> str:
        scale, shift, offset, ceiling = (None if own is None else own.astype(self.dtype) for own in self.calibration)
        raw = self.model.add_to(graph, x)
        raw = raw if self.dtype == np.float32 else graph.add("Cast", raw, to=DOUBLE)
        scaled = graph.add("Mul", graph.add("Add", raw, shift), scale)  # type: ignore[arg-type]
        if offset is None or ceiling is None:
            return scaled
        return graph.add("Sub", graph.add("Exp", graph.add("Min", scaled, ceiling)), offset)
