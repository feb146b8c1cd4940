"""What the rest of steadfit asks of a task.

A model gives *raw* outputs, such as logits. The task *activates* them into *outputs*, such as log-probabilities, which
are what is scored and saved. An answer holds the mean of the folds' outputs as *values*, such as probabilities.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np

from steadfit.graph import Graph
from steadfit.metrics import Metric, Predictions
from steadfit.metrics.classes import ACCURACY
from steadfit.metrics.interface import evenly
from steadfit.metrics.numbers import MAE
from steadfit.targets import Targets
from steadfit.weighting import Weights

if TYPE_CHECKING:
    from torch import Tensor, nn

    from steadfit.data.examples import Examples
    from steadfit.metrics.goals import Goal
    from steadfit.schema.dataset import DatasetSettings
    from steadfit.schema.processed import DatasetInfo, Finding, TargetForm, TargetSpec
    from steadfit.schema.run import NetworkRun, RunSettings

UNKNOWN_PROBABILITY = 1e-15  # of a class that the model does not know. Zero would make the log loss infinite.
EXAMPLES_PER_PICK, MAX_PICKS = 10, 100  # a blend hands out one more share for every 10 validation examples, up to 100


class Objective(NamedTuple):
    """What a network is trained for on one fold."""

    loss: nn.Module
    hits: Callable[[Tensor, Tensor], Tensor] | None  # which raw outputs are right, for the curve of accuracy
    metric: Metric
    score: Callable[[np.ndarray, np.ndarray, Weights], float]  # by the metric: of raw outputs, targets and weights
    logit_correction: np.ndarray | None = None  # added to the raw outputs, it undoes weights or a shift in the loss
    target_transform: TargetTransform | None = None
    is_weighted: bool = False
    as_floats: Callable[[Tensor], Tensor] = lambda y: y  # targets in the shape of the outputs, which can be blended
    guess: np.ndarray | None = None  # the raw outputs of a network that ignores its inputs, if they are not zeros

    def encode(self, y: np.ndarray) -> np.ndarray:
        """Classes stay indices. Numbers and labels become float32, in the shape of the outputs."""
        if self.target_transform is None:
            return y
        return self.target_transform.encode(y).astype(np.float32).reshape(len(y), -1)


class Calibration(NamedTuple):
    """Shifts and scales a model's raw outputs."""

    scale: np.ndarray  # (1,) or (width,)
    shift: np.ndarray  # (width,)
    offset: np.ndarray | None = None  # (1,): the scaled outputs are logarithms of the answer plus this
    ceiling: np.ndarray | None = None  # (1,): of those logarithms, so that no input can give infinity

    def apply(self, raw: np.ndarray) -> np.ndarray:
        scaled = (raw.astype(float) + self.shift) * self.scale
        if self.offset is None or self.ceiling is None:
            return scaled
        return np.exp(scaled.clip(max=self.ceiling)) - self.offset


class TargetTransform(NamedTuple):
    """What a model is fitted to on one fold. With a `poisson` loss, its outputs are the logarithms of the targets."""

    loss: Literal["log_loss", "labels", "squared", "absolute", "poisson"]
    encode: Callable[[np.ndarray], np.ndarray] = np.asarray  # turns the targets into what the model is fitted to
    decoding: Calibration | None = None  # turns its outputs back. With None, they are calibrated on validation.


class Constant(NamedTuple):
    """The answer of a model that sees no input."""

    outputs: np.ndarray
    predicted: Any
    shown: str


class Words(NamedTuple):
    """How pages and messages speak of a task."""

    predicts: str  # "a model of ...", such as "several labels"
    heading: str  # of a column with each example's target, such as "Label"
    plural: str  # such as "labels"
    model: str  # such as "classifier"
    does_better: str  # what a model does on an example where it beats another


@dataclass(frozen=True, eq=False)
class Rate:
    """What subgroups are compared on: the mean of `values`. Each belongs to an example, which may have several or none.

    A dataset's metric will not do. Accuracy, F1 and precision move with a subgroup's mix of classes, and R² with the
    spread of its targets, even if the model treats everyone alike. So this is a plain mean, taken class for class.
    """

    name: str  # in subgroups.csv
    title: str  # in sentences
    best: Literal[0, 1]
    rows: np.ndarray  # each value's example
    values: np.ndarray  # booleans, if it is a share
    strata: np.ndarray  # each value's class or label. Only values of one stratum are compared.
    part: float = 1  # of the chance of a false verdict. The rates of single classes share one part.
    is_main: bool = False  # the run's metric follows it most closely, so subgroups are ordered by it
    signed: bool = False

    @property
    def shown_as(self) -> Metric:
        return ACCURACY if self.values.dtype == bool else MAE


class Judged(NamedTuple):
    """A model's answers beside the true ones, for new examples."""

    predictions: Predictions
    classes: list[str]  # the model's classes or labels, and then those that only the new examples have
    shown: np.ndarray  # the targets, as a user reads them
    scores: dict[str, float]
    constant: tuple[str, Any]  # the best single answer for all examples, as it is shown and as it is scored
    counts: Callable[[np.ndarray], dict[str, int]] = lambda rows: {}  # counts the given rows by class or label


def _accept(*_: Any) -> None:
    """The default check of a split, which refuses none."""


class TaskData(NamedTuple):
    """What a task does with a dataset. It is apart from `Task`, so that answering need not import the readers."""

    # Returns the names of the strata that a split balances, and each example's index into them, or a flag for each.
    strata: Callable[[Examples], tuple[list[str], np.ndarray]]
    stored: Callable[[Examples], np.ndarray]  # the targets, as they are saved for training
    describe: Callable[[Examples, np.ndarray, DatasetSettings], dict[str, Any]]  # fields of `DatasetInfo`, given folds
    audit: Callable[[DatasetInfo, Examples, np.ndarray, DatasetSettings], list[Finding]]
    # For `score`. It takes the file, the task, the true answers as text and their weights, and the model's values,
    # decision and metric.
    judge: Callable[[Path, Any, list[str], Weights, np.ndarray, np.ndarray, Metric], Judged]
    # These refuse splits that cannot be used: the source's, the folds, and the folds after `exclude`.
    check_given: Callable[[list[str], np.ndarray, np.ndarray], None] = _accept
    check_folds: Callable[[np.ndarray, np.ndarray], None] = _accept
    check_after_exclude: Callable[[np.ndarray, np.ndarray], None] = _accept


class Task(ABC):
    """Nothing outside a task's folder guesses which task it has: it calls a method, or reads what is declared here."""

    name: ClassVar[str]  # in settings and files
    form: ClassVar[TargetForm]  # of its targets
    words: ClassVar[Words]
    data_module: ClassVar[str]  # the name of the module whose `DATA` is its `TaskData`
    metrics: ClassVar[Sequence[Metric]]  # those that are reported
    choices: ClassVar[Sequence[Metric]]  # those that a dataset's `metric` may name
    loss: ClassVar[Metric]  # it breaks ties, and measures a column's importance
    sections: ClassVar[tuple[str, ...]]  # of a run's page, in order: keys of `SECTIONS` in stages/evaluate/sections.py
    dtype: ClassVar[str]  # of saved outputs
    gives_probabilities: ClassVar[bool]  # one for each of `classes`. If not, it gives a number with its interval.
    is_single_label: ClassVar[bool]  # whether the outputs compete, as in a softmax
    may_refit: ClassVar[bool]  # whether a validated model may be fitted again, with the validation examples
    recipe_block: ClassVar[str | None] = None  # blocks of this name in conf/ override their neighbours
    default_loss: ClassVar[dict[str, str] | None] = None  # in place of a recipe's `cross_entropy`

    about: str  # what is predicted, in a few words
    width: int  # how many outputs a model gives for an example
    answer_width: int  # how many values an answer has, with the ends of any interval

    def __init__(self, target: TargetSpec) -> None:
        self.classes = target.classes

    @classmethod
    def data(cls) -> TaskData:
        return import_module(cls.data_module).DATA

    # Training

    def strata(self, y: np.ndarray) -> np.ndarray:
        """Returns each example's stratum, as a whole number from 0. A sample should have its share of each."""
        return Targets.of(self.form, y).strata()

    @abstractmethod
    def strata_names(self, info: DatasetInfo) -> list[str]: ...

    @abstractmethod
    def default_metric(self, counts: Sequence[float]) -> Metric:
        """Returns the metric for `metric: auto`. `counts` are the weighted numbers of training examples by stratum."""

    @abstractmethod
    def check(self, metric: Metric, settings: RunSettings, held_out: list[np.ndarray]) -> None:
        """Refuses settings that do not apply, and what cannot be scored on these validation and test targets."""

    def for_fit(self, y: np.ndarray, train_rows: np.ndarray) -> np.ndarray:
        """Returns all targets as a fit on these rows should see them, such as with outliers capped."""
        return y

    @abstractmethod
    def target_transform(self, metric: Metric, y_train: np.ndarray, any_loss: bool) -> TargetTransform:
        """`any_loss` is false for a model that can only minimise the squared error."""

    @abstractmethod
    def for_heads(self, metric: Metric, y_train: np.ndarray) -> np.ndarray:
        """Returns what the heads of texts and images learn by least squares: (examples, outputs)."""

    @abstractmethod
    def objective(
        self, new_loss: Callable[..., nn.Module], settings: NetworkRun, metric: Metric, train: Targets
    ) -> Objective:
        """Returns what a network is trained for. Its loss and its score take the transformed targets."""

    @abstractmethod
    def curve_point(self, targets: Targets, outputs: np.ndarray) -> dict[str, float]:
        """Returns the `loss` and any `accuracy`, as a network's learning curve would have them."""

    # What is chosen on validation

    @abstractmethod
    def calibrate(self, raw: np.ndarray, val: Targets, logit_correction: np.ndarray | None = None) -> Calibration: ...

    @abstractmethod
    def fit_blend(self, metric: Metric, shares: list[int], outputs: np.ndarray, val: Targets) -> np.ndarray:
        """Returns each member's weight, given the members' starting shares and their validation outputs."""

    @abstractmethod
    def fit_decision(self, metric: Metric, outputs: np.ndarray, val: Targets, train: Targets) -> np.ndarray:
        """Returns the decision: what `decide` needs to turn outputs into predictions, such as thresholds."""

    def meet_goal(self, goal: Goal, outputs: np.ndarray, val: Targets) -> tuple[np.ndarray, dict[str, Any]]:
        """Returns the decision that meets a goal such as a recall, and the fields that it adds to the fit's record."""
        raise NotImplementedError("`check` refuses a goal")

    # Answering

    @abstractmethod
    def activate(self, raw: np.ndarray) -> np.ndarray:
        """Turns raw outputs into outputs."""

    @abstractmethod
    def combine(self, outputs: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Averages several models' outputs, (models, examples, width). The result is valid as raw outputs too."""

    @abstractmethod
    def decide(self, outputs: np.ndarray, decision: np.ndarray) -> np.ndarray:
        """Turns outputs into predictions. `decision` may have a row for each example."""

    @abstractmethod
    def values(self, outputs: np.ndarray) -> np.ndarray:
        """Turns outputs into values."""

    def answer(self, mean: np.ndarray, decision: np.ndarray) -> np.ndarray:
        """Returns the values of an answer, from the mean of the folds' values."""
        return mean

    @abstractmethod
    def choose(self, values: np.ndarray, decision: np.ndarray) -> np.ndarray:
        """Turns values into predictions, as `decide` does with outputs."""

    def threshold(self, decision: np.ndarray, output: int) -> float | None:
        """Returns the probability above which that class or label is the answer, if its probability alone decides."""
        return None

    @abstractmethod
    def shown(self, y: np.ndarray) -> np.ndarray:
        """Returns targets or predictions as a user reads them."""

    def typed(self, shown: np.ndarray) -> np.ndarray:
        """Converts the result of `shown` to the types that `predict` returns in Python."""
        return shown

    @abstractmethod
    def columns(self, values: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        """Returns the columns of an answer by name, with `predicted` first."""

    @abstractmethod
    def doubt(self, columns: dict[str, np.ndarray], decision: np.ndarray) -> np.ndarray:
        """Returns how unsure each answer is. Only the order of these numbers matters."""

    # Scoring

    @abstractmethod
    def predictions(self, targets: Targets, outputs: np.ndarray, decision: np.ndarray) -> Predictions: ...

    @abstractmethod
    def losses(self, y: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Returns each example's loss."""

    @abstractmethod
    def scores(self, predictions: Predictions, metric: Metric) -> dict[str, float]:
        """Returns the content of metrics.json for one split."""

    @abstractmethod
    def constant(self, info: DatasetInfo) -> Constant: ...

    @abstractmethod
    def errors(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Returns how wrong each answer is, with 0 for a right one."""

    @abstractmethod
    def rates(self, predictions: Predictions, metric: Metric) -> list[Rate]: ...

    def can_score(self, metric: Metric, y: np.ndarray) -> bool:
        """Returns whether the metric is defined on these targets, which in a subgroup may all be the same."""
        return bool(np.ptp(y)) or metric.emphasis is evenly

    def metric_for(self, metric: Metric, y: np.ndarray) -> Metric:
        """Returns the metric for new examples with these targets: the run's `metric`, unless it is undefined there."""
        return metric

    # Exporting

    @abstractmethod
    def add_combination(self, graph: Graph, raw: list[str], weights: np.ndarray) -> str:
        """Adds `activate` and `combine` to the graph, and returns the name of the result."""

    @abstractmethod
    def add_answer(self, graph: Graph, raw: list[str], decision: np.ndarray) -> None:
        """Adds the graph's outputs, given each fold's raw outputs. The values come first."""

    @abstractmethod
    def describe_outputs(self, settings: dict[str, Any]) -> str:
        """Describes the graph's outputs in Markdown, for the model's card. `settings` are the run's."""


def greedy_weights(shares: list[int], val: Targets, losses: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Caruana's greedy selection, from a fixed start, since a small validation set could not choose alone.

    `losses` takes the shares so far, and gives the blend's loss with one more share for each member in turn.
    """
    picks = np.array(shares, float)
    for _ in range(min(math.ceil(val.effective_weights.sum() / EXAMPLES_PER_PICK), MAX_PICKS)):
        picks[losses(picks).argmin()] += 1
    return picks / picks.sum()
