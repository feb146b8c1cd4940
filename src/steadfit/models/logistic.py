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
from steadfit.imports import scipy
from steadfit.inputs.batch import Arrays, chunks
from steadfit.metrics.labels import log_losses
from steadfit.models.flat import FlatArguments, Rows, flat_kind
from steadfit.models.interface import Model
from steadfit.schema.run import Range
from steadfit.tasks.multilabel.task import shares_of

UNSEEN_LOGIT = -30.0  # of a class with no training example
PENALTIES = np.logspace(-1, 5, 13)  # one over the values of `c` that `auto` tries
FEW_LABELS = 100  # up to which each label also weighs the heads' scores for the others
IMAGE_LENGTH = 10  # of a typical image once it is centred and scaled, so that one `c` suits any number of pixels

STRENGTHS = 10 ** np.arange(-3, 2.1, 0.5)  # the values of `c` that `auto` tries, until validation gets worse
MAX_ITERATIONS, TOLERANCE = 100, 1e-5
CHUNK_BYTES = 2**20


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
        given, (shared, own) = ((rows.x, rows.y), (rows.x_val, rows.y_val)), rows.label_columns()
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


def fit_labels(
    train: tuple[np.ndarray, np.ndarray],
    val: tuple[np.ndarray, np.ndarray],
    mean: np.ndarray,
    deviation: np.ndarray,
    c: float | str,
    shared: np.ndarray,
    own: np.ndarray,
) -> Arrays:
    """The `weights` and `bias`. Every label weighs the columns in `shared`, and its own: (any number, labels).

    A rare label has too few examples to learn its own columns' weights, so the penalty pulls those towards their mean
    over the labels, and not towards 0.
    """
    (x, y), width = train, train[1].shape[1]
    shares = shares_of(y.sum(axis=0), len(y))
    found = np.r_[np.zeros((len(shared) + len(own), width)), scipy.special.logit(shares)[None]]  # and last the bias

    def logits(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        scaled = (rows - mean) / deviation
        common, each = scaled[:, shared], scaled[:, own]
        sums = common @ weights[: len(shared)] + weights[-1]
        return sums + np.einsum("nhl,hl->nl", each, weights[len(shared) : -1]) if len(own) else sums, common, each

    def cost(steps: np.ndarray, c: float, unit: np.ndarray) -> tuple[float, np.ndarray]:
        weights = steps.reshape(found.shape) * unit
        penalised = np.r_[weights[:-1], np.zeros((1, width))]
        penalised[len(shared) : -1] -= weights[len(shared) : -1].mean(axis=1, keepdims=True)
        loss, gradient, single = np.square(penalised).sum() / (2 * c), penalised / c, weights.astype(np.float32)
        for rows in chunks(len(x), 4 * (width + x.shape[1]), CHUNK_BYTES):
            z, common, each = logits(x[rows], single)
            odds = np.exp(z.clip(max=30, out=z))
            loss += (np.log1p(odds) - z * y[rows]).sum(dtype=float)
            errors = odds / (1 + odds) - y[rows]
            gradient += np.r_[common.T @ errors, np.einsum("nhl,nl->hl", each, errors), errors.sum(axis=0)[None]]
        return loss, (gradient * unit).ravel()

    best, lowest = found, np.inf
    for strength in STRENGTHS if c == "auto" else [float(c)]:
        # In this unit a step changes each label's loss about alike, however rare the label.
        penalties = np.r_[np.full(len(found) - 1, 1 / strength), 1][:, None]
        unit, options = (
            (len(y) * shares * (1 - shares) + penalties) ** -0.5,
            {"maxiter": MAX_ITERATIONS, "ftol": TOLERANCE},
        )
        with threadpool_limits(1):
            steps = scipy.optimize.minimize(
                cost, (found / unit).ravel(), (strength, unit), "L-BFGS-B", True, options=options
            )
        found = steps.x.reshape(found.shape) * unit
        if (loss := log_losses(val[1], logits(val[0], found.astype(np.float32))[0]).mean()) >= lowest:
            break
        best, lowest = found, loss
    weights = np.zeros((width, len(mean)), np.float32)
    weights[:, shared] = best[: len(shared)].T
    weights[np.arange(width), own] += best[len(shared) : -1]
    return {"weights": weights, "bias": best[-1].astype(np.float32)}
