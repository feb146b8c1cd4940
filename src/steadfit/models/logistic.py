"""A linear model as plain arrays: logistic regression from scikit-learn, or ridge regression for a number."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from steadfit.errors import SettingError
from steadfit.graph import Graph
from steadfit.inputs.batch import Arrays, chunks
from steadfit.models.flat import FlatArguments, Rows, flat_kind
from steadfit.models.interface import Model
from steadfit.models.logistic_labels import fit_labels
from steadfit.schema.search import Range

UNSEEN_LOGIT = -30.0  # of a class with no training example
PENALTIES = np.logspace(-1, 5, 13)  # one over the values of `c` that `auto` tries
FEW_LABELS = 100  # up to which each label also weighs the heads' scores for the others
IMAGE_LENGTH = 10  # of a typical image once it is centred and scaled, so that one `c` suits any number of pixels


class LogisticSettings(FlatArguments):
    c: (
        Annotated[float, Field(gt=0, strict=True)] | Literal["auto"]
    )  # the inverse strength of the penalty on the weights


@dataclass(frozen=True)
class Logistic(Model):
    mean: np.ndarray
    deviation: np.ndarray
    weights: np.ndarray  # (classes, features)
    bias: np.ndarray

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return ((x - self.mean) / self.deviation) @ self.weights.T + self.bias

    def first_layer(self) -> np.ndarray:
        return self.weights

    def add_to(self, graph: Graph, x: str) -> str:
        scaled = graph.add("Div", graph.add("Sub", x, self.mean), self.deviation)
        return graph.add("Gemm", scaled, self.weights, self.bias, transB=1)


def fit_logistic(rows: Rows, seed: int, c: float | str) -> Arrays:
    from sklearn.linear_model import LogisticRegression

    mean, deviation = rows.x.mean(0, dtype=float), rows.x.std(0, dtype=float)
    spread = np.linalg.norm(deviation)
    # A yes/no column is only centred: dividing by its deviation would make a rare category huge.
    deviation[(deviation == 0) | ((rows.x == 0) | (rows.x == 1)).all(0)] = 1
    if (
        rows.scores and rows.loss != "labels"
    ):  # there is one for each class, so their weights grow with the square of the classes
        deviation[-rows.scores :] *= max(1, rows.width / 2) ** 0.5
    if rows.are_pixels:  # these share one unit, and a corner that is nearly always blank must not become huge
        deviation[:] = spread / IMAGE_LENGTH or 1
    mean, deviation = mean.astype(np.float32), deviation.astype(np.float32)
    if rows.loss == "labels":
        given, (shared, own) = ((rows.x, rows.y), (rows.x_val, rows.y_val)), rows.own_scores()
        shared = np.arange(len(mean)) if rows.width <= FEW_LABELS else shared
        return {"mean": mean, "deviation": deviation} | fit_labels(*given, mean, deviation, c, shared, own)
    if rows.loss != "log_loss":
        return vars(fit_ridge([(rows.x, rows.y)], (rows.x_val, rows.y_val), mean, deviation, c))
    if c == "auto":
        raise SettingError("can be `auto` only for a number or several labels. Give a value, such as 1.", "model.c")
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):  # close to the optimum is close enough
        fitted = LogisticRegression(C=c, max_iter=300).fit((rows.x - mean) / deviation, rows.y)
    weights, bias = (
        np.zeros((rows.width, len(mean)), np.float32),
        np.full(rows.width, UNSEEN_LOGIT, np.float32),
    )
    halves = np.array([-0.5, 0.5]) if len(fitted.classes_) == 2 else np.ones(1)  # two classes share one logit
    weights[fitted.classes_], bias[fitted.classes_] = halves[:, None] * fitted.coef_, halves * fitted.intercept_
    return {"mean": mean, "deviation": deviation, "weights": weights, "bias": bias}


def fit_ridge(
    parts: Iterable[tuple[np.ndarray, np.ndarray]],
    val: tuple[np.ndarray, np.ndarray],
    mean: np.ndarray,
    deviation: np.ndarray,
    c: float | str,
) -> Logistic:
    """From the training rows and their centred targets, part by part. A `c` of `auto` is chosen on validation."""
    gram, moments = np.zeros((len(mean), len(mean))), np.zeros(len(mean))
    for x, y in parts:
        for rows in chunks(len(x), 8 * len(mean)):
            scaled = (x[rows] - mean) / deviation.astype(float)
            gram += scaled.T @ scaled
            moments += scaled.T @ y[rows]
    variances, axes = np.linalg.eigh(gram)
    penalties = PENALTIES if c == "auto" else np.array([1 / float(c)])
    weights = axes @ ((axes.T @ moments)[:, None] / (variances.clip(min=0)[:, None] + penalties))
    best = np.square(((val[0] - mean) / deviation) @ weights - val[1][:, None]).mean(axis=0).argmin()
    return Logistic(mean, deviation, weights[:, best][None].astype(np.float32), np.zeros(1, np.float32))


KIND = flat_kind(
    "logistic",
    LogisticSettings,
    fit_logistic,
    lambda arrays, width: Logistic(**arrays),
    search={"model.c": Range(low=0.001, high=100.0, log=True)},
    shares=0,
    trial=dict,
    is_random=False,
)
