"""What the models that are not networks share. Each takes a flat row of numbers, and is fitted on one thread."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from steadfit.errors import UserError
from steadfit.graph import Graph
from steadfit.inputs.batch import Arrays
from steadfit.machine import on_one_thread
from steadfit.models.folds import Fold, Folds
from steadfit.models.interface import Context, Estimator, Fitted, Model, ModelKind
from steadfit.networks.monitor import Monitor
from steadfit.schema.inputs import is_image
from steadfit.schema.model import ModelArguments, ModelSpec
from steadfit.schema.run import RunSettings, Search

MAX_PIXELS = 4096  # values in one image, such as 64×64 in grey
MAX_NUMBERS = 500_000_000  # in all training images: 2 GB
LEARNT = ("weights", "bias", "threshold", "values")  # the arrays that count as parameters

Share = Annotated[float, Field(gt=0, le=1, strict=True)]


class Rows(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    x_val: np.ndarray
    y_val: np.ndarray
    width: int  # of the outputs
    are_pixels: bool = False
    loss: str = "log_loss"  # as in `TargetTransform`
    scores: int = 0  # as in `Fold`
    heads: int = 0

    def label_columns(self) -> tuple[np.ndarray, np.ndarray]:
        """The columns that every label is to see, and those that are one label's alone: (heads, labels).

        With many labels, a weight for each pair of them would cost the square in time and memory.
        """
        everything = np.arange(self.x.shape[1])
        by_head = everything[len(everything) - self.scores :].reshape(self.heads, -1) if self.heads else None
        own = np.empty((0, self.width), int) if by_head is None else by_head[:, : self.width]
        return np.setdiff1d(everything, own), own


class FlatArguments(ModelArguments):
    def check_input(self, shape: tuple[int, ...]) -> None:
        if is_image(shape) and math.prod(shape) > MAX_PIXELS:
            raise UserError(
                f"trees and linear models take images of up to {MAX_PIXELS:,} values, such as 32×32 in colour, and "
                f"these are {shape[0]}×{shape[1]}. Give the dataset a smaller `image_size`, or use `recipe: probe`."
            )


def flat_kind(
    name: str,
    arguments: type[FlatArguments],
    fit: Callable[..., Arrays],
    load: Callable[[Arrays, int], Model],
    search: Search,
    shares: int,
    any_loss: bool = False,
    trial: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
    is_random: bool = True,
) -> ModelKind:
    """`fit` takes `Rows`, a seed and the arguments. `load` takes its arrays, and the number of outputs.

    With `any_loss`, it can fit numbers by each loss that `Rows` may name, and not only by the squared error.
    A kind that can do without validation rows has a `trial`: the arguments for a first fit, which is only validated.
    """

    def load_flat(spec: ModelSpec, arrays: Arrays, context: Context) -> Model:
        model = load(arrays, context.task.width)
        return OnPixels(model, context.shape) if is_image(context.shape) else model

    by_target: dict[str, type[ModelArguments]] = {f"{fit.__module__}.{fit.__name__}": arguments}
    return ModelKind(
        name,
        by_target,
        RunSettings,
        partial(FlatEstimator, fit, load_flat, any_loss, trial, is_random),
        load_flat,
        lambda _: search,
        shares,
    )


class FlatEstimator(Estimator):
    def __init__(
        self,
        fit: Callable[..., Arrays],
        load: Callable[..., Model],
        any_loss: bool,
        trial: Callable[[dict[str, Any]], dict[str, Any]] | None,
        is_random: bool,
        spec: ModelSpec,
        settings: RunSettings,
        folds: Folds,
    ) -> None:
        self._fit, self._load, self.spec, self.task = fit, load, spec, folds.task
        self.target_transform = partial(folds.task.target_transform, folds.metric, any_loss=any_loss)
        self.with_validation = folds.with_validation
        self.trial, self.is_random = trial if folds.refits else None, is_random
        import_module("sklearn.linear_model")  # once for all workers, and before a fit's clock starts
        self.hardware = on_one_thread(len(settings.seeds) * len(folds))
        if (numbers := len(folds[0].train_rows) * folds[0].x[0].size) > MAX_NUMBERS:
            raise UserError(
                f"the training images hold {numbers:,} values, and the limit for `{spec.kind}` is {MAX_NUMBERS:,}. "
                "Give the dataset a smaller `image_size`."
            )

    def fit(self, fold: Fold, seed: int, monitor: Monitor) -> Fitted:
        began, shape = time.perf_counter(), fold.x.shape[1:]
        arguments = self.trial(self.spec.arguments) if self.trial else self.spec.arguments
        arrays, target_transform = self._arrays(fold, seed, arguments), self.target_transform(fold.y[fold.train_rows])
        seconds, model = time.perf_counter() - began, self._load(self.spec, arrays, Context(self.task, shape))
        parameters = sum(arrays[name].size for name in LEARNT if name in arrays)
        return Fitted(
            arrays,
            parameters,
            seconds,
            fold.outputs(model.outputs, fold.val_rows),
            fold.outputs(model.outputs, fold.sample_rows),
            decoding=target_transform.decoding,
        )

    def refit(self, fold: Fold, seed: int, arrays: Arrays) -> Arrays:
        return self._arrays(self.with_validation(fold), seed, self.spec.arguments) if self.trial else {}

    def _arrays(self, fold: Fold, seed: int, arguments: dict[str, Any]) -> Arrays:
        y = (target_transform := self.target_transform(fold.y[fold.train_rows])).encode(fold.y)
        splits = (own for rows in (fold.train_rows, fold.val_rows) for own in (_flat(fold.x[rows]), y[rows]))
        given = Rows._make([*splits, self.task.width, fold.has_pixels, target_transform.loss, fold.scores, fold.heads])
        return self._fit(given, seed, **arguments)


@dataclass(frozen=True)
class OnPixels(Model):
    model: Model
    shape: tuple[int, ...]

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return self.model.outputs(_flat(x))

    def first_layer(self) -> np.ndarray | None:
        return None if (weights := self.model.first_layer()) is None else weights.reshape(-1, *self.shape)

    def add_to(self, graph: Graph, x: str) -> str:
        return self.model.add_to(graph, graph.add("Flatten", graph.as_float(x)))


def _flat(x: np.ndarray) -> np.ndarray:
    return x.reshape(len(x), -1).astype(np.float32, copy=False)
