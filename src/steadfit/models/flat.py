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
from steadfit.tasks.interface import TargetTransform
from steadfit.weighting import Weights

MAX_PIXELS = 4096  # values in one image, such as 64×64 in grey
MAX_NUMBERS = 500_000_000  # in all training images: 2 GB
LEARNT = ("weights", "bias", "threshold", "values")  # the arrays that count as parameters

Share = Annotated[float, Field(gt=0, le=1, strict=True)]


class Rows(NamedTuple):
    """What a flat model is fitted to: the training rows, the validation rows, and what they hold."""

    x: np.ndarray
    y: np.ndarray
    x_val: np.ndarray
    y_val: np.ndarray
    width: int  # the number of outputs
    are_pixels: bool = False
    loss: str = "log_loss"  # as in `TargetTransform`
    scores: int = 0  # these two as in `Fold`
    heads: int = 0
    weights: Weights = None  # of the training rows, with a mean of one
    val_weights: Weights = None

    def label_columns(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the columns that all labels share, and those with each head's score for each label: (heads, labels).

        A label sees only its own scores, since a weight for each pair of labels would cost their number squared.
        """
        columns = np.arange(self.x.shape[1])
        per_label = np.empty((0, self.width), int)
        if self.heads:
            per_label = columns[len(columns) - self.scores :].reshape(self.heads, -1)[:, : self.width]
        return np.setdiff1d(columns, per_label), per_label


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
    A kind with a `trial` is fitted twice where there are folds: first with the arguments that `trial` returns, to be
    validated, and then on the validation rows too.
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
        self._fit, self._load, self.any_loss, self.is_random = fit, load, any_loss, is_random
        self.spec, self.folds = spec, folds
        self.trial = trial if folds.refits else None
        import_module("sklearn.linear_model")  # once for all workers, and before a fit's clock starts
        self.hardware = on_one_thread(len(settings.seeds) * len(folds))
        numbers = len(folds[0].train_rows) * folds[0].x[0].size
        if numbers > MAX_NUMBERS:
            raise UserError(
                f"the training images hold {numbers:,} values, and the limit for `{spec.kind}` is {MAX_NUMBERS:,}. "
                "Give the dataset a smaller `image_size`."
            )

    def fit(self, fold: Fold, seed: int, monitor: Monitor) -> Fitted:
        began = time.perf_counter()
        arguments = self.trial(self.spec.arguments) if self.trial else self.spec.arguments
        arrays, transform = self._train(fold, seed, arguments)
        seconds = time.perf_counter() - began
        model = self._load(self.spec, arrays, Context(self.folds.task, fold.x.shape[1:]))
        parameters = sum(arrays[name].size for name in LEARNT if name in arrays)
        val_outputs = fold.outputs(model.outputs, fold.val_rows)
        sample_outputs = fold.outputs(model.outputs, fold.sample_rows)
        return Fitted(arrays, parameters, seconds, val_outputs, sample_outputs, decoding=transform.decoding)

    def refit(self, fold: Fold, seed: int, arrays: Arrays) -> Arrays:
        return self._train(self.folds.with_validation(fold), seed, self.spec.arguments)[0] if self.trial else {}

    def _train(self, fold: Fold, seed: int, arguments: dict[str, Any]) -> tuple[Arrays, TargetTransform]:
        task, train, val = self.folds.task, fold.train_rows, fold.val_rows
        transform = task.target_transform(self.folds.metric, fold.y[train], self.any_loss)
        y = transform.encode(fold.y)
        splits = _flat(fold.x[train]), y[train], _flat(fold.x[val]), y[val]
        rows = Rows(*splits, task.width, fold.has_pixels, transform.loss, fold.scores, fold.heads)
        if fold.targets.weights is not None:
            rows = rows._replace(weights=fold.train.scaled_weights, val_weights=fold.val.scaled_weights)
        return self._fit(rows, seed, **arguments), transform


@dataclass(frozen=True)
class OnPixels(Model):
    """A flat model that is given images."""

    model: Model
    shape: tuple[int, ...]

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return self.model.outputs(_flat(x))

    def first_layer(self) -> np.ndarray | None:
        weights = self.model.first_layer()
        return None if weights is None else weights.reshape(-1, *self.shape)

    def add_to(self, graph: Graph, x: str) -> str:
        return self.model.add_to(graph, graph.add("Flatten", graph.as_float(x)))


def _flat(x: np.ndarray) -> np.ndarray:
    return x.reshape(len(x), -1).astype(np.float32, copy=False)
