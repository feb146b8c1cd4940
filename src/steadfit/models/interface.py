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
        """Returns the raw outputs, such as logits: (n, width)."""

    def outputs_and_features(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features are what a network's last layer weighs. Without such a layer, they are the inputs."""
        return self.outputs(x), x.reshape(len(x), -1)

    def first_layer(self) -> np.ndarray | None:
        """Returns the weights on the input, if any: (units, height, width, channels) or (units, features)."""
        return None

    def add_to(self, graph: Graph, x: str) -> str:
        """Adds `outputs` to the graph as ONNX nodes in float32, and returns the name of their result."""


class Context(NamedTuple):
    """What a saved model needs beside its spec and its arrays."""

    task: Task
    shape: tuple[int, ...]  # of one example
    extractor: Extractor | None = None  # of a frozen backbone, which all fits of a run share
    device: str = "cpu"


@dataclass(frozen=True)
class Fitted:
    """What an estimator's `fit` returns."""

    arrays: Arrays
    parameters: int
    seconds: float
    val_outputs: np.ndarray  # raw
    sample_outputs: np.ndarray | None = None  # for `Fold.sample_rows`, if `record` has no learning curve
    record: dict[str, Any] = field(default_factory=dict)  # fields of its `Fit`
    logit_correction: np.ndarray | None = None  # as in `Objective`
    decoding: Calibration | None = None  # as in `TargetTransform`
    start: "Fitted | None" = None  # the model that fine-tuning started from, and has to beat


class Estimator(ABC):
    """Fits one model of a run, for any seed and fold. It tries the settings when it is made, to fail early."""

    spec: ModelSpec
    hardware: Hardware
    layers: list[Layer] = []
    class_weighted = False
    is_random = True  # if not, all seeds give one model
    extractor: Extractor | None = None

    def of(self, fold: int) -> "Estimator":
        """Returns the estimator for that fold, which differs only in a run with `by_fold` or a grid."""
        return self

    def on(self, folds: Folds) -> "Estimator":
        """Returns an estimator for other splits of the same examples. Most need only the fold that `fit` is given."""
        return self

    def steps(self, fold: int) -> int:
        return 1

    @abstractmethod
    def fit(self, fold: Fold, seed: int, monitor: Monitor) -> Fitted: ...

    def refit(self, fold: Fold, seed: int, arrays: Arrays) -> Arrays:
        """Fits again with the validation examples too, once they have served. Returns the arrays that change."""
        return {}

    def fit_whole(self, seed: int, monitor: Monitor) -> Fitted:
        """Fits one student of all the teacher's folds, which answers in place of the folds' students."""
        raise NotImplementedError("only a student has a teacher")

    def finish_whole(self, whole: Arrays, by_fold: dict[int, Arrays]) -> Arrays:
        """Adds what validation decides to that student's arrays, given those of the folds' students."""
        raise NotImplementedError("only a student has a teacher")

    def shared_arrays(self) -> Arrays:
        """Returns the arrays that are saved once for the whole run, such as a frozen backbone's."""
        return {}


@dataclass(frozen=True)
class ModelKind:
    name: str
    arguments: dict[str, type[ModelArguments]]  # the keys under `model`, by `_target_`
    run: type[RunSettings]  # the run's other keys
    estimator: Callable[[ModelSpec, Any, Folds], Estimator]  # given those settings
    load: Callable[[ModelSpec, Arrays, Context], Model]
    search: Callable[[Any], Search]  # what `tune` varies by default, given the run's settings
    shares: int | None = None  # its weight in a blend before validation adds to it. None if it cannot be in one.
    shares_for_numbers: int | None = None  # the same for regression, if it differs
    budget: str | None = None  # the key under `model` that `max_time` may lower, such as `trees`
    needs_torch: Callable[[ModelSpec], bool] = lambda spec: False  # to answer, unless it has been exported
    suffices_for_one_text: Callable[[Task], bool] = lambda task: False  # whether it then replaces a whole blend

    def shares_in_blend(self, task: Task) -> int:
        if task.form == "numbers" and self.shares_for_numbers:
            return self.shares_for_numbers
        return self.shares or 0


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}
