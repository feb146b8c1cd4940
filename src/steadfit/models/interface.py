"""What the rest of steadfit asks of a kind of model. A model gives raw outputs, and the task gives them meaning."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from steadfit.graph import Graph
from steadfit.inputs.batch import Arrays
from steadfit.machine import Hardware
from steadfit.models.folds import Fold, Folds
from steadfit.models.frozen.features import Extractor
from steadfit.networks.monitor import Monitor
from steadfit.schema.model import Layer, ModelArguments, ModelSpec
from steadfit.schema.run import RunSettings, Search
from steadfit.tasks.interface import Calibration, Task


class Model(Protocol):
    """A fitted model. It takes uint8 images (n, height, width, channels), or encoded rows (n, features)."""

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """(n, width)"""

    def outputs_and_features(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features are what a network's last layer weighs. Without such a layer, they are the inputs."""
        return self.outputs(x), x.reshape(len(x), -1)

    def first_layer(self) -> np.ndarray | None:
        """The weights that touch the input, if any: (units, height, width, channels) or (units, features)."""
        return None

    def add_to(self, graph: Graph, x: str) -> str:
        """`outputs` as ONNX nodes, in float32."""


class Context(NamedTuple):
    """What a saved model needs beside its spec and its arrays."""

    task: Task
    shape: tuple[int, ...]  # of one example
    extractor: Extractor | None = None  # of a frozen backbone, which all fits of a run share
    device: str = "cpu"


@dataclass(frozen=True)
class Fitted:
    """A model as its estimator leaves it."""

    arrays: Arrays
    parameters: int
    seconds: float
    val_outputs: np.ndarray  # raw
    sample_outputs: np.ndarray | None = None  # for `Fold.sample_rows`, if `record` has no learning curve
    record: dict[str, Any] = field(default_factory=dict)  # fields of its `Fit`
    logit_correction: np.ndarray | None = None  # as in `Objective`
    decoding: Calibration | None = None  # as in `TargetTransform`
    start: "Fitted | None" = None  # a model that it set out from, and has to beat


class Estimator(ABC):
    """Fits one model of a run, for any seed and fold. It tries the settings when it is made, to fail early."""

    spec: ModelSpec
    hardware: Hardware
    layers: list[Layer] = []
    class_weighted = False
    is_random = True  # if not, all seeds give one model
    extractor: Extractor | None = None

    def of(self, fold: int) -> "Estimator":
        """The one that fits that fold."""
        return self

    def on(self, folds: Folds) -> "Estimator":
        """For other splits of the same examples. Most take all that they need from the fold that they are given."""
        return self

    def steps(self, fold: int) -> int:
        return 1

    @abstractmethod
    def fit(self, fold: Fold, seed: int, monitor: Monitor) -> Fitted: ...

    def refit(self, fold: Fold, seed: int, arrays: Arrays) -> Arrays:
        """The arrays that change when it also learns from the validation examples, which have made their choices."""
        return {}

    def shared_arrays(self) -> Arrays:
        """What belongs to the whole run."""
        return {}


@dataclass(frozen=True)
class ModelKind:
    name: str
    arguments: dict[str, type[ModelArguments]]  # the keys under `model`, by `_target_`
    run: type[RunSettings]  # the run's other keys
    estimator: Callable[[ModelSpec, Any, Folds], Estimator]  # given those settings
    load: Callable[[ModelSpec, Arrays, Context], Model]
    search: Callable[[Any], Search]  # what `tune` varies by default, given the run's settings
    shares: int | None = None  # that it starts with in a blend, if it may be in one
    shares_for_numbers: int | None = None  # where that differs


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}
