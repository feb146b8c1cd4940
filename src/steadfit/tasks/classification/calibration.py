"""What is chosen on validation once a model is fitted: its calibration, and the weights of a blend."""

from functools import partial

import numpy as np

from steadfit.imports import scipy
from steadfit.logits import log_softmax
from steadfit.tasks.blending import greedy_weights

TEMPERATURE_PENALTY = 2.0  # holds the temperature near 1 where there are few examples, or no mistakes
SHIFT_PENALTY = 3.0


def fit_scale(logits: np.ndarray, labels: np.ndarray) -> float:
    """One over the temperature that gives the lowest log loss."""
    cost = partial(_cost, logits, labels)
    found = scipy.optimize.minimize_scalar(cost, bounds=(-5, 3), method="bounded", options={"xatol": 1e-3})
    return float(np.exp(found.x))


def fit_shift(logits: np.ndarray, labels: np.ndarray, unweighting: np.ndarray) -> np.ndarray:
    """As much of `unweighting` as gives the lowest log loss.

    Class weights lose their effect as a network learns its examples by heart. To undo them in full would then make
    the rare classes too unlikely.
    """

    def cost(guess: np.ndarray) -> float:
        part, log_scale = guess
        return _cost(logits + part * unweighting, labels, log_scale) + SHIFT_PENALTY * (1 - part) ** 2

    return unweighting * scipy.optimize.minimize(cost, np.array([1.0, 0.0]), bounds=[(0, 1), (-5, 3)], tol=1e-5).x[0]


def _cost(logits: np.ndarray, labels: np.ndarray, log_scale: float) -> float:
    log_probs = log_softmax(logits * np.exp(log_scale))
    return float(-log_probs[np.arange(len(labels)), labels].sum() + TEMPERATURE_PENALTY * log_scale**2)


def fit_weights(shares: list[int], log_probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`log_probs` are the members' log-probabilities, (members, examples, classes)."""
    right = np.exp(log_probs[:, np.arange(len(labels)), labels])
    return greedy_weights(shares, len(labels), lambda picks: -np.log(picks @ right + right + 1e-12).sum(axis=1))
