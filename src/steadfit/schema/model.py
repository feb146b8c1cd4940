"""What a saved model says of itself: how to rebuild it, and how its training went."""

from collections.abc import Sequence
from itertools import zip_longest
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from steadfit.errors import UserError
from steadfit.schema.base import Frozen, Stored

DENSE = "steadfit.networks.dense.Dense"
LAYER_FIGURES = ("gradient_norm", "weight_norm", "update_size", "dead", "saturated")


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
    shifts: bool = Field(False, exclude_if=lambda value: not value)  # and of the image moved by a pixel each way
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
    logged: dict[str, float] = Field({}, exclude_if=lambda value: not value)  # by the run's callbacks

    def figures(self) -> dict[str, float]:
        """Returns all of them side by side. A logged one whose name is taken gets another."""
        logged = {f"logged_{name}" if name in Point.model_fields else name: self.logged[name] for name in self.logged}
        return self.model_dump(exclude={"logged"}) | logged


class LayerSample(Frozen):
    """The layers at one step. Each list has a value for each of `layers`, from input to output."""

    step: int
    learning_rate: float
    layers: list[str]
    gradient_norm: list[float | None]  # before any clipping. None for a layer that is frozen or unused.
    weight_norm: list[float]
    update_size: list[float]  # the norm of the change that this step made to the weights, over their norm
    dead: list[float | None]  # the share of ReLUs, or the like, that no example of the batch got through
    saturated: list[float | None]  # the share of a sigmoid's or tanh's values that lay on its flat ends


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
    stopped_by: Literal["budget", "patience", "target", "callback"]
    layer_samples: list[LayerSample] = Field([], exclude_if=lambda value: not value)  # only a network's first fold
    guessing_loss: float | None = Field(None, exclude_if=lambda value: value is None)  # of ignoring the inputs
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


class AnswerTimes(Stored):
    """`build/costs/<run>.json`: how long the model takes to answer examples that are read already, on the CPU."""

    one_ms: float
    thousand_ms: float


def mean_point(points: Sequence[Point]) -> Point:
    figures = points[0].model_dump(exclude={"logged"})
    means = {key: fmean(getattr(point, key) for point in points) for key in figures}
    names = sorted({name for point in points for name in point.logged})
    logged = {name: fmean(point.logged[name] for point in points if name in point.logged) for name in names}
    return Point.model_validate(means | {"step": round(means["step"]), "logged": logged})


def mean_history(fits: Sequence[Fit]) -> list[Point]:
    """For each validation, the mean over the fits that got that far."""
    return [mean_point([*filter(None, points)]) for points in zip_longest(*(fit.history for fit in fits))]


class LayerCurves(NamedTuple):
    """The layers over a training, as means over the fits that were measured. A figure that does not apply is NaN."""

    steps: np.ndarray
    learning_rate: np.ndarray
    layers: list[str]
    figures: dict[str, np.ndarray]  # (steps, layers), for each of LAYER_FIGURES

    def has(self, figure: str) -> bool:
        return bool(np.isfinite(self.figures[figure]).any())


def layer_curves(fits: Sequence[Fit]) -> LayerCurves | None:
    """It has the steps that all measured fits reached. None for a model that is no network, or from before 0.4.0."""
    measured = [fit.layer_samples for fit in fits if fit.layer_samples]
    if not (measured and measured[0][0].layers):
        return None
    by_step = [samples for samples in zip(*measured, strict=False) if len({sample.step for sample in samples}) == 1]
    layers = measured[0][0].layers

    def values(sample: LayerSample, figure: str) -> list[float | None]:
        by_layer = dict(zip(sample.layers, getattr(sample, figure), strict=True))
        return [by_layer[layer] for layer in layers]  # a network may call its layers in another order at each step

    figures = {
        figure: np.array([[values(sample, figure) for sample in samples] for samples in by_step], float).mean(1)
        for figure in LAYER_FIGURES
    }
    rates = np.array([fmean(sample.learning_rate for sample in samples) for samples in by_step])
    return LayerCurves(np.array([samples[0].step for samples in by_step]), rates, layers, figures)
