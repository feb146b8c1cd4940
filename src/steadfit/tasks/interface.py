"""What the rest of steadfit asks of a task.

A model gives *raw* outputs, such as logits. The task *activates* them into *outputs*, such as log-probabilities, which
are what is scored and saved. An answer holds the mean of the folds' outputs as *values*, such as probabilities.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from steadfit.graph import Graph

if TYPE_CHECKING:
    from torch import Tensor, nn

    from steadfit.metrics import Metric, Predictions
    from steadfit.metrics.goals import Goal
    from steadfit.schema.processed import DatasetInfo
    from steadfit.schema.run import NetworkRun, RunSettings

EXAMPLES_PER_PICK, MAX_PICKS = 10, 100  # so many validation examples earn a blend's best member one more share


class Objective(NamedTuple):
    """What a network is trained for on one fold."""

    loss: nn.Module
    hits: Callable[[Tensor, Tensor], Tensor] | None  # which raw outputs are right, for the curve of accuracy
    metric: Metric
    score: Callable[[np.ndarray, np.ndarray], float]  # by the metric, of raw outputs and their targets
    unweighting: np.ndarray | None = None  # added to the raw outputs, it undoes weights or a shift in the loss
    coding: Coding | None = None
    is_weighted: bool = False


class Calibration(NamedTuple):
    scale: np.ndarray  # (1,) or (width,)
    shift: np.ndarray  # (width,)
    offset: np.ndarray | None = None  # (1,): the scaled outputs are logarithms of the answer plus this
    ceiling: np.ndarray | None = None  # (1,): of those logarithms, so that no input can give infinity

    def apply(self, raw: np.ndarray) -> np.ndarray:
        scaled = (raw.astype(float) + self.shift) * self.scale
        return (
            scaled
            if self.offset is None or self.ceiling is None
            else np.exp(scaled.clip(max=self.ceiling)) - self.offset
        )


class Coding(NamedTuple):
    """What a model is fitted to on one fold. With a `poisson` loss, its outputs are the logarithms of the targets."""

    loss: Literal["log_loss", "labels", "squared", "absolute", "poisson"] = "log_loss"
    encode: Callable[[np.ndarray], np.ndarray] = np.asarray  # the targets
    decoding: Calibration | None = None  # of its outputs. With none, they are calibrated on validation.


class Constant(NamedTuple):
    """The answer of a model that sees no input."""

    outputs: np.ndarray
    predicted: Any
    shown: str


class Task(Protocol):
    sections: ClassVar[tuple[str, ...]]  # of a run's page, in order. Each is a key of `evaluate.sections.SECTIONS`.
    loss: ClassVar[Metric]  # it breaks ties, and measures a column's importance
    about: str  # what is predicted, in a few words
    width: int  # how many outputs a model gives for an example
    answer_width: int  # and how many a finished one gives, which may have an interval too
    dtype: ClassVar[str]  # of saved outputs
    exclusive: ClassVar[bool] = False  # whether the outputs compete, as in a softmax

    # Training

    def strata(self, y: np.ndarray) -> np.ndarray:
        """Whole numbers from 0, such that a sample should have its share of each."""

    def default_metric(self, counts: Sequence[int]) -> Metric:
        """`counts` are the training examples in each stratum."""

    def check(self, metric: Metric, settings: RunSettings, held_out: list[np.ndarray]) -> None:
        """Refuses settings that do not apply, and what cannot be scored on these validation and test targets."""

    def for_fit(self, y: np.ndarray, train_rows: np.ndarray) -> np.ndarray:
        """All targets, as a fit on these rows is to see them."""
        return y

    def coding(self, metric: Metric, y_train: np.ndarray, any_loss: bool) -> Coding:
        """`any_loss` is false for a model that can only minimise the squared error."""
        return Coding()

    def for_heads(self, metric: Metric, y_train: np.ndarray) -> np.ndarray:
        """What the heads of texts and images learn by least squares: (examples, outputs)."""

    def objective(
        self, new_loss: Callable[..., nn.Module], settings: NetworkRun, metric: Metric, y_train: np.ndarray
    ) -> Objective:
        """Its loss and its score take the coded targets."""

    def curve_point(self, y: np.ndarray, outputs: np.ndarray) -> dict[str, float]:
        """The `loss` and any `accuracy`, as a network's learning curve would have them."""

    # What is chosen on validation

    def calibrate(self, raw: np.ndarray, y: np.ndarray, unweighting: np.ndarray | None = None) -> Calibration: ...

    def fit_blend(self, metric: Metric, shares: list[int], outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """A weight for each member, given the shares that they start with and their outputs."""

    def fit_decision(self, metric: Metric, outputs: np.ndarray, y: np.ndarray, y_train: np.ndarray) -> np.ndarray:
        """What `decide` is given beside the outputs."""

    def meet_goal(self, goal: Goal, outputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """Another decision, and what the fit's record says of it."""
        raise NotImplementedError("`check` refuses a goal")

    # Answering

    def activate(self, raw: np.ndarray) -> np.ndarray: ...

    def combine(self, outputs: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """The mean of several models, (models, examples, width). It serves as raw outputs too."""

    def decide(self, outputs: np.ndarray, decision: np.ndarray) -> np.ndarray:
        """`decision` may have a row for each example."""

    def values(self, outputs: np.ndarray) -> np.ndarray: ...

    def answer(self, mean: np.ndarray, decision: np.ndarray) -> np.ndarray:
        """The values of an answer, from the mean of the folds' values."""
        return mean

    def choose(self, values: np.ndarray, decision: np.ndarray) -> np.ndarray:
        """`decide`, from values."""

    def shown(self, y: np.ndarray) -> np.ndarray:
        """Targets or predictions as a user reads them."""

    def typed(self, shown: np.ndarray) -> np.ndarray:
        """`shown` as Python's `predict` gives it."""
        return shown

    def columns(self, values: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        """Those of an answer, with `predicted` first."""

    def doubt(self, columns: dict[str, np.ndarray], decision: np.ndarray) -> np.ndarray:
        """How unsure each answer is. Only the order counts."""

    # Scoring

    def predictions(self, y: np.ndarray, outputs: np.ndarray, decision: np.ndarray) -> Predictions: ...

    def losses(self, y: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Each example's part of `loss`."""

    def scores(self, predictions: Predictions, metric: Metric) -> dict[str, float]:
        """The content of metrics.json for one split."""

    def constant(self, info: DatasetInfo) -> Constant: ...

    # Exporting

    def add_combination(self, graph: Graph, raw: list[str], weights: np.ndarray) -> str:
        """`activate` and `combine`, as ONNX nodes."""

    def add_answer(self, graph: Graph, raw: list[str], decision: np.ndarray) -> None:
        """The graph's outputs from those of the folds. The first is the values."""


def greedy_weights(shares: list[int], examples: int, losses: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Caruana's greedy selection, from a fixed start, since a small validation set could not choose alone.

    `losses` takes the shares so far, and gives the blend's loss with one more share for each member in turn.
    """
    picks = np.array(shares, float)
    for _ in range(min(-(-examples // EXAMPLES_PER_PICK), MAX_PICKS)):
        picks[losses(picks).argmin()] += 1
    return picks / picks.sum()
