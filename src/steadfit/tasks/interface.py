"""What the rest of steadfit asks of a task.

A model gives *raw* outputs, such as logits. The task *activates* them into *outputs*, such as log-probabilities, which
are what is scored and saved. An answer holds the mean of the folds' outputs as *values*, such as probabilities.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np

from steadfit.graph import Graph

if TYPE_CHECKING:
    from torch import Tensor, nn

    from steadfit.metrics import Metric, Predictions
    from steadfit.metrics.goals import Goal
    from steadfit.schema.run import NetworkRun


class Objective(NamedTuple):
    """What a network is trained for on one fold."""

    loss: nn.Module
    hits: Callable[[Tensor, Tensor], Tensor]  # which raw outputs are right, for the curve of accuracy
    metric: Metric
    score: Callable[[np.ndarray, np.ndarray], float]  # by the metric, of raw outputs and their targets
    unweighting: np.ndarray | None = None  # added to the raw outputs, it undoes weights in the loss


class Calibration(NamedTuple):
    scale: np.ndarray  # (1,)
    shift: np.ndarray  # (width,)

    def apply(self, raw: np.ndarray) -> np.ndarray:
        return (raw.astype(float) + self.shift) * self.scale


class Constant(NamedTuple):
    """The answer of a model that sees no input."""

    outputs: np.ndarray
    predicted: Any
    shown: str


class Task(Protocol):
    sections: ClassVar[tuple[str, ...]]  # of a run's page, in order. Each is a key of `evaluate.sections.SECTIONS`.
    loss: ClassVar[Metric]  # it breaks ties, and measures a column's importance
    width: int  # how many outputs a model gives for an example

    # Training

    def strata(self, y: np.ndarray) -> np.ndarray:
        """Whole numbers from 0, such that a sample should have its share of each."""

    def default_metric(self, counts: Sequence[int]) -> Metric:
        """`counts` are the training examples in each stratum."""

    def check(self, metric: Metric, goal: Goal | None, held_out: list[np.ndarray]) -> None:
        """Refuses what cannot be scored on these validation and test targets."""

    def objective(
        self, new_loss: Callable[..., nn.Module], settings: NetworkRun, metric: Metric, y_train: np.ndarray
    ) -> Objective: ...

    # What is chosen on validation

    def calibrate(self, raw: np.ndarray, y: np.ndarray, unweighting: np.ndarray | None = None) -> Calibration: ...

    def fit_blend(self, shares: list[int], outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """A weight for each member, given the shares that they start with and their outputs."""

    def fit_decision(self, metric: Metric, outputs: np.ndarray, y: np.ndarray, y_train: np.ndarray) -> np.ndarray:
        """What `decide` is given beside the outputs."""

    def meet_goal(self, goal: Goal, outputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """Another decision, and what the fit's record says of it."""

    # Answering

    def activate(self, raw: np.ndarray) -> np.ndarray: ...

    def combine(self, outputs: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """The mean of several models, (models, examples, width). It serves as raw outputs too."""

    def decide(self, outputs: np.ndarray, decision: np.ndarray) -> np.ndarray:
        """`decision` may have a row for each example."""

    def values(self, outputs: np.ndarray) -> np.ndarray: ...

    def choose(self, values: np.ndarray, decision: np.ndarray) -> np.ndarray:
        """`decide`, from values."""

    def shown(self, y: np.ndarray) -> np.ndarray:
        """Targets or predictions as a user reads them."""

    def columns(self, values: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        """Those of an answer, with `predicted` first."""

    # Scoring

    def predictions(self, y: np.ndarray, outputs: np.ndarray, decision: np.ndarray) -> Predictions: ...

    def losses(self, y: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Each example's part of `loss`."""

    def scores(self, predictions: Predictions, metric: Metric) -> dict[str, float]:
        """The content of metrics.json for one split."""

    def constant(self, counts: Sequence[int]) -> Constant: ...

    # Exporting

    def add_combination(self, graph: Graph, raw: list[str], weights: np.ndarray) -> str:
        """`activate` and `combine`, as ONNX nodes."""

    def add_answer(self, graph: Graph, raw: list[str], decision: np.ndarray) -> None:
        """The graph's outputs from those of the folds. The first is the values."""
