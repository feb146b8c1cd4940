"""What a saved model says of itself: how to rebuild it, and how its training went."""

from collections.abc import Sequence
from itertools import zip_longest
from statistics import fmean
from typing import Any, Literal

from pydantic import Field

from steadfit.errors import UserError
from steadfit.schema.base import Frozen, Stored

DENSE = "steadfit.networks.dense.Dense"


class ModelArguments(Frozen):
    """The keys under `model`, for one of the built-in models."""

    def check_input(self, shape: tuple[int, ...]) -> None:
        """Refuses examples of `shape` unless this model can take them."""


class ModelSpec(Frozen):
    """With its arrays, this is all that a model needs to answer."""

    kind: str = "network"  # a key of `models.registry.KINDS`, or `blend`
    target: str  # a network's class. No other kind calls it to answer.
    arguments: dict[str, Any]
    mirror: bool  # answer from the average of an image and its mirror image
    image_size: tuple[int, int] | None = None  # to which it resizes its input first
    is_single_label: bool = True  # as in `Task`
    code_hash: str | None  # where the class is in the project's `networks/`
    members: list["ModelSpec"] = []  # of a blend


def unbuildable(spec: ModelSpec, error: Exception) -> UserError:
    return UserError(f"{spec.target} cannot be built as this model describes it: {str(error).splitlines()[0]}")


class Layer(Frozen):
    name: str
    kind: str
    output: tuple[int, ...]  # for one example
    parameters: int


class Point(Frozen):
    """One validation. The training figures are means over the steps since the one before."""

    step: int
    epoch: float
    train_loss: float
    train_accuracy: float | None = Field(None, exclude_if=lambda value: value is None)
    val_loss: float
    val_accuracy: float | None = Field(None, exclude_if=lambda value: value is None)
    val_score: float  # by the dataset's metric


class Threshold(Frozen):
    """A run's `threshold`, as one fit chose it."""

    probability: float  # of the positive class, from which on that is the answer
    positives: int  # among the validation examples
    supported: bool  # whether those were enough for the goal


class Fit(Frozen):
    """The training of one seed on one fold."""

    seed: int
    fold: int
    history: list[Point]
    kept_step: int
    stopped_by: Literal["budget", "patience", "target"]
    temperature: float = 1
    blend_weights: dict[str, float] = {}  # by the members' kinds
    threshold: Threshold | None = None
    val_score: float | None = None  # of the finished model, blended and calibrated; by the goal, if it has one
    val_loss: float | None = None

    @property
    def kept(self) -> Point:
        """The kept point of the curve, with the finished model's validation score and loss where they are known."""
        point = next(point for point in self.history if point.step == self.kept_step)
        return point.model_copy(update=self.model_dump(include={"val_score", "val_loss"}, exclude_none=True))


class Growth(Frozen):
    """The validation score against the number of training examples, and what twice the most would add to it."""

    examples: list[int]  # rising. The last are all that the run trains on.
    scores: list[float]
    gain: float  # positive for a better score, whichever way the metric points
    low: float
    high: float


class Times(Stored):
    """`build/times/<run>.json`: what differs between two runs that give the same model."""

    train_seconds: dict[int, float]  # by seed, over all folds, validation included
    environment: dict[str, str]  # `device`, `hardware`, `threads`, `git_commit` and library versions
    fingerprint: str = ""  # of the settings, data and code. It finds the run's unfinished MLflow record.
    code: str = ""  # a hash of the source of the `train` stage


def mean_point(points: Sequence[Point]) -> Point:
    means = {key: fmean(getattr(point, key) for point in points) for key in points[0].model_dump()}
    return Point.model_validate(means | {"step": round(means["step"])})


def mean_history(fits: Sequence[Fit]) -> list[Point]:
    """For each validation, the mean over the fits that got that far."""
    return [mean_point([*filter(None, points)]) for points in zip_longest(*(fit.history for fit in fits))]
