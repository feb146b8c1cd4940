"""What one fit is given, and how far it has got. Plain values, so that fitting needs only torch and Lightning."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer

from steadfit.metrics import Metric
from steadfit.train.augment import Augmentation
from steadfit.train.process_group import ProcessGroup


class Fold(NamedTuple):
    """What the seeds of one fold share."""

    input: Any  # fitted on this fold's training rows
    x: np.ndarray  # the whole dataset, encoded by it
    y: np.ndarray
    train_rows: np.ndarray
    val_rows: np.ndarray
    counts: np.ndarray  # of the training rows, by class


class Data(NamedTuple):
    """The whole dataset, and the rows of it that one fit may use."""

    x: Tensor
    y: Tensor
    train_rows: Tensor
    val_rows: Tensor


@dataclass(frozen=True)
class Plan:
    classifier: Callable[[], Any]  # builds a fresh one, from torch's current random state
    optimizer: Callable[[Iterable[nn.Parameter]], Optimizer]
    loss: nn.Module
    schedule: Callable[[int, int], float]  # the learning rate's factor at a step, given the number of steps
    metric: Metric
    counts: np.ndarray  # of the training examples, by class
    unweighting: np.ndarray  # added to the logits, to undo class weights
    batch_size: int
    steps: int
    validate_every: int
    augmentation: Augmentation = field(default_factory=Augmentation)
    positive: int = 1  # the class of interest, where there are two
    keep: Literal["best", "loss", "last"] = "best"
    patience: int | None = None
    target: float | None = None
    device: str = "cpu"
    bf16: bool = False
    stacked: bool = False  # trained by `stack.py`, alone or with other folds, and not by autograd
    group: ProcessGroup = field(default_factory=ProcessGroup)

    @property
    def validations(self) -> list[int]:
        """The steps after which the model is validated."""
        return [*range(self.validate_every, self.steps, self.validate_every), self.steps]


class Stepped(NamedTuple):
    """What some steps of one network come to."""

    totals: Tensor  # the examples' losses, the correct answers and the examples
    first_loss: Tensor


@dataclass
class State:
    """With the weights and the optimizer's state, this is all that a fit needs to go on."""

    step: int = 0
    seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)
    best: int = 0  # an index into `history`
    best_weights: dict[str, Tensor] = field(default_factory=dict)  # under `keep: last`, those at an early stop
    stopped_by: str | None = None  # `patience` or `target`
    first_loss: Tensor | None = None
    totals: Tensor | None = None  # loss, correct answers and examples, since the last validation


class Diverged(Exception):
    """The loss has grown without bound."""
