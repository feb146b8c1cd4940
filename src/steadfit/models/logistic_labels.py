"""One logistic regression for each label, all fitted at once. One by one, a thousand would take many minutes."""

import numpy as np
from threadpoolctl import threadpool_limits

from steadfit.imports import scipy
from steadfit.inputs.batch import Arrays, chunks
from steadfit.metrics.labels import log_losses
from steadfit.tasks.multilabel.task import shares_of

STRENGTHS = 10 ** np.arange(-3, 2.1, 0.5)  # the values of `c` that `auto` tries, until validation gets worse
MAX_ITERATIONS, TOLERANCE = 100, 1e-5
CHUNK_BYTES = 2**20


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
