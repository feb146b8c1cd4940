"""A linear model as plain arrays: logistic regression from scikit-learn, or ridge regression for a number."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Literal, NamedTuple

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
from steadfit.weighting import Weights, with_mean_one

UNSEEN_LOGIT = -30.0  # of a class with no training example
PENALTIES = np.logspace(-1, 5, 13)  # for a number, `auto` tries these values of 1 / c
FEW_LABELS = 100  # up to which each label also weighs the heads' scores for the others
IMAGE_LENGTH = 10  # of a typical image once it is centred and scaled, so that one `c` suits any number of pixels

STRENGTHS = 10 ** np.arange(-3, 2.1, 0.5)  # for labels, `auto` tries these values of `c` until validation worsens
MAX_ITERATIONS, TOLERANCE = 100, 1e-5
CHUNK_BYTES = 2**20


class LogisticSettings(FlatArguments):
    # The inverse strength of the penalty on the weights.
    c: Annotated[float, Field(gt=0, strict=True)] | Literal["auto"]


class Sample(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    weights: Weights = None  # with a mean of one over the whole split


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

    mean, deviation = _scaling(rows)
    train, val = Sample(rows.x, rows.y, rows.weights), Sample(rows.x_val, rows.y_val, rows.val_weights)
    if rows.loss == "labels":
        shared, per_label = rows.label_columns()
        if rows.width <= FEW_LABELS:
            shared = np.arange(len(mean))
        arrays = fit_labels(train, val, mean, deviation, c, shared, per_label)
        return {"mean": mean, "deviation": deviation} | arrays
    if rows.loss != "log_loss":
        return vars(fit_ridge([train], val, mean, deviation, c))
    if c == "auto":
        raise SettingError("can be `auto` only for a number or several labels. Give a value, such as 1.", "model.c")
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):  # close to the optimum is close enough
        fitted = LogisticRegression(C=c, max_iter=300).fit((rows.x - mean) / deviation, rows.y, rows.weights)
    weights = np.zeros((rows.width, len(mean)), np.float32)
    bias = np.full(rows.width, UNSEEN_LOGIT, np.float32)
    halves = np.array([-0.5, 0.5]) if len(fitted.classes_) == 2 else np.ones(1)  # two classes share one logit
    weights[fitted.classes_] = halves[:, None] * fitted.coef_
    bias[fitted.classes_] = halves * fitted.intercept_
    return {"mean": mean, "deviation": deviation, "weights": weights, "bias": bias}


def _scaling(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Returns what to subtract from each column, and what to divide it by."""
    mean, deviation = rows.x.mean(0, dtype=float), rows.x.std(0, dtype=float)
    if rows.are_pixels:  # these share one unit, and a corner that is nearly always blank must not become huge
        deviation[:] = np.linalg.norm(deviation) / IMAGE_LENGTH or 1
    else:
        # A yes/no column is only centred: dividing by its deviation would make a rare category huge.
        deviation[(deviation == 0) | ((rows.x == 0) | (rows.x == 1)).all(0)] = 1
        # A head gives a score for each class, so the weights on scores are as many as the classes squared.
        if rows.scores and rows.loss != "labels":
            deviation[-rows.scores :] *= max(1, rows.width / 2) ** 0.5
    return mean.astype(np.float32), deviation.astype(np.float32)


def fit_ridge(
    parts: Iterable[Sample], val: Sample, mean: np.ndarray, deviation: np.ndarray, c: float | str
) -> Logistic:
    """`parts` yields the training rows. A `c` of `auto` is chosen on validation."""
    products = np.zeros((len(mean) + 2,) * 2)  # weighted sums over the rows, of each pair among the inputs, y and 1
    for x, y, counts in parts:
        for rows in chunks(len(x), 8 * len(mean)):
            block = np.c_[(x[rows] - mean) / deviation.astype(float), y[rows], np.ones(len(y[rows]))]
            block *= 1 if counts is None else np.sqrt(counts[rows, None])
            products += block.T @ block
    centre = products[-1, :-1] / products[-1, -1]  # the weighted means of the inputs and of y
    centred = products[:-1, :-1] - np.outer(centre, products[-1, :-1])
    gram, moments = centred[:-1, :-1], centred[:-1, -1]
    variances, axes = np.linalg.eigh(gram)
    penalties = PENALTIES if c == "auto" else np.array([1 / float(c)])
    weights = axes @ ((axes.T @ moments)[:, None] / (variances.clip(min=0)[:, None] + penalties))
    biases = centre[-1] - centre[:-1] @ weights
    errors = ((val.x - mean) / deviation) @ weights + biases - val.y[:, None]
    best = np.average(np.square(errors), axis=0, weights=val.weights).argmin()
    return Logistic(mean, deviation, weights[:, best][None].astype(np.float32), biases[[best]].astype(np.float32))


def fit_labels(
    train: Sample,
    val: Sample,
    mean: np.ndarray,
    deviation: np.ndarray,
    c: float | str,
    shared: np.ndarray,
    per_label: np.ndarray,
) -> Arrays:
    """Returns the `weights` and `bias` of a logistic regression for each label, all fitted together.

    Every label weighs the `shared` columns, and its columns in `per_label`, which is (heads, labels). A rare label has
    too few examples to learn the latter's weights, so the penalty pulls those towards their mean over the labels.
    """
    x, y, counts = train.x, train.y, with_mean_one(train.weights, len(train.y)).astype(np.float32)
    labels = y.shape[1]
    shares = shares_of(np.einsum("n,nl->l", counts, y, dtype=float), len(y))
    # The weights have a column for each label, and a row for each shared column, each head, and last the bias.
    weights = np.r_[np.zeros((len(shared) + len(per_label), labels)), scipy.special.logit(shares)[None]]
    shape = weights.shape
    of_heads = slice(len(shared), -1)

    def forward(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        scaled = (rows - mean) / deviation
        common, scores = scaled[:, shared], scaled[:, per_label]  # (n, shared) and (n, heads, labels)
        logits = common @ weights[: len(shared)] + weights[-1]
        if len(per_label):
            logits = logits + np.einsum("nhl,hl->nl", scores, weights[of_heads])
        return logits, common, scores

    def cost(steps: np.ndarray, c: float, unit: np.ndarray) -> tuple[float, np.ndarray]:
        weights = steps.reshape(shape) * unit
        penalised = np.r_[weights[:-1], np.zeros((1, labels))]
        penalised[of_heads] -= weights[of_heads].mean(axis=1, keepdims=True)
        loss = np.square(penalised).sum() / (2 * c)
        gradient = penalised / c
        weights = weights.astype(np.float32)
        for rows in chunks(len(x), 4 * (labels + x.shape[1]), CHUNK_BYTES):
            logits, common, scores = forward(x[rows], weights)
            odds = np.exp(logits.clip(max=30, out=logits))
            loss += counts[rows] @ (np.log1p(odds) - logits * y[rows]).sum(axis=1, dtype=float)
            errors = (odds / (1 + odds) - y[rows]) * counts[rows, None]
            gradient += np.r_[common.T @ errors, np.einsum("nhl,nl->hl", scores, errors), errors.sum(axis=0)[None]]
        return loss, (gradient * unit).ravel()

    best, lowest = weights, np.inf
    options = {"maxiter": MAX_ITERATIONS, "ftol": TOLERANCE}
    for strength in STRENGTHS if c == "auto" else [float(c)]:  # each fit starts from the one before
        penalties = np.r_[np.full(len(weights) - 1, 1 / strength), 1][:, None]
        # In this unit a step changes each label's loss about alike, however rare the label.
        unit = (len(y) * shares * (1 - shares) + penalties) ** -0.5
        start = (weights / unit).ravel()
        with threadpool_limits(1):
            result = scipy.optimize.minimize(cost, start, (strength, unit), "L-BFGS-B", jac=True, options=options)
        weights = result.x.reshape(shape) * unit
        loss = np.average(log_losses(val.y, forward(val.x, weights.astype(np.float32))[0]), weights=val.weights)
        if loss >= lowest:
            break
        best, lowest = weights, loss
    by_column = np.zeros((labels, len(mean)), np.float32)
    by_column[:, shared] = best[: len(shared)].T
    by_column[np.arange(labels), per_label] += best[of_heads]
    return {"weights": by_column, "bias": best[-1].astype(np.float32)}


KIND = flat_kind(
    "logistic",
    LogisticSettings,
    fit_logistic,
    lambda arrays, width: Logistic(**arrays),
    search={"model.c": Range(low=0.001, high=100.0, log=True)},
    shares=0,
    trial=lambda arguments: arguments,
    is_random=False,
)
# A few labels still gain from trees, which learn how the heads' scores for different labels go together.
KIND = replace(KIND, suffices_for_one_text=lambda task: task.form != "labels" or task.width > FEW_LABELS)
