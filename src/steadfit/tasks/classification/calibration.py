"""What is chosen on validation once a model is fitted: its calibration, and the weights of a blend."""

import math
from functools import partial

import numpy as np

from steadfit.imports import scipy
from steadfit.logits import log_softmax
from steadfit.metrics import Metric, Predictions
from steadfit.metrics.classes import BALANCED_ACCURACY, MACRO_F1, log_losses
from steadfit.targets import Targets
from steadfit.tasks.interface import greedy_weights
from steadfit.weighting import Weights, with_mean_one

TEMPERATURE_PENALTY = 2.0  # holds the temperature near 1 where there are few examples, or no mistakes
SHIFT_PENALTY = 3.0

F1_EXPONENTS = (0, 0.25, 0.5, 0.75, 1)
MIN_POSITIVES = 10  # among the validation examples, or among those of them that a threshold takes


def fit_scale(logits: np.ndarray, val: Targets) -> float:
    """Returns the factor for the logits that gives the lowest log loss. It is one over the temperature."""
    cost = partial(_cost, logits, val)
    found = scipy.optimize.minimize_scalar(cost, bounds=(-5, 3), method="bounded", options={"xatol": 1e-3})
    return float(np.exp(found.x))


def fit_shift(logits: np.ndarray, val: Targets, logit_correction: np.ndarray) -> np.ndarray:
    """Returns as much of `logit_correction` as gives the lowest log loss.

    Class weights lose their effect as a network learns its examples by heart. To undo them in full would then make
    the rare classes too unlikely.
    """

    def cost(guess: np.ndarray) -> float:
        part, log_scale = guess
        return _cost(logits + part * logit_correction, val, log_scale) + SHIFT_PENALTY * (1 - part) ** 2

    found = scipy.optimize.minimize(cost, np.array([1.0, 0.0]), bounds=[(0, 1), (-5, 3)], tol=1e-5)
    return logit_correction * found.x[0]


def _cost(logits: np.ndarray, val: Targets, log_scale: float) -> float:
    log_probs = log_softmax(logits * np.exp(log_scale))
    return float((log_losses(val.y, log_probs) * val.effective_weights).sum() + TEMPERATURE_PENALTY * log_scale**2)


def fit_weights(shares: list[int], log_probs: np.ndarray, val: Targets) -> np.ndarray:
    """Returns the weights of a blend, given its members' log-probabilities, (members, examples, classes)."""
    right, weights = np.exp(log_probs[:, np.arange(len(val)), val.y]), val.scaled_weights
    return greedy_weights(shares, val, lambda picks: -np.log(picks @ right + right + 1e-12) @ weights)


def offsets_for_metric(
    metric: Metric, counts: np.ndarray, labels: np.ndarray, log_probs: np.ndarray, weights: Weights = None
) -> np.ndarray:
    """Returns what to add to each class's log-probability, so that the highest one serves the metric best.

    Balanced accuracy is highest if each probability is divided by its class's share. Macro F1 wants a part of that.
    `counts` are the training examples by class. The other arrays are those of validation.
    """
    balancing = np.where(counts > 0, np.log(counts.max() / np.where(counts > 0, counts, 1)), 0)

    def score(offsets: np.ndarray) -> float:
        return metric.score(Predictions(labels, log_probs, (log_probs + offsets).argmax(1), weights=weights))

    if metric is MACRO_F1:
        return max((part * balancing for part in F1_EXPONENTS), key=score)
    return balancing if metric is BALANCED_ACCURACY else np.zeros(len(counts))


def choose_threshold(
    goal: str, value: float, members: np.ndarray, log_odds: np.ndarray, weights: Weights = None
) -> tuple[float, bool]:
    """Returns the log-odds above which the answer is the positive class, and whether validation supports them."""
    if goal == "cost":  # where a miss and a false alarm are expected to cost the same
        return -math.log(value), True
    if not members.any():
        return 0.0, False
    counts = with_mean_one(weights, len(members))
    counts = counts / np.average(counts[members], weights=counts[members])  # so that a typical positive counts as one
    levels, level = np.unique(-log_odds, return_inverse=True)
    # The positives and the others, at each level of log-odds or above
    found, alarms = (np.bincount(level, counts * side).cumsum() for side in (members, ~members))
    if goal == "recall":
        # A new positive outranks the k-th of n with a chance of k / (n + 1).
        needed = value * (found[-1] + 1) - 1e-9
        # The positives that follow are taken too, as long as they cost no further false alarm.
        last = int(np.flatnonzero(alarms == alarms[np.searchsorted(found, min(needed, found[-1]))])[-1])
        supported = max(needed, MIN_POSITIVES) <= found[-1]
    else:
        # The last example taken is a positive only because the cut was put there, so it does not count.
        precision = np.where(np.diff(found, prepend=0) > 0, (found - 1) / np.maximum(found + alarms - 1, 1), -1)
        enough = np.flatnonzero(precision >= value)
        last = int(enough[-1] if len(enough) else precision.argmax())
        supported = len(enough) > 0 and found[last] >= MIN_POSITIVES
    following = levels[last + 1] if last + 1 < len(levels) else levels[last] + 2
    # Halfway to the next example could take many false alarms where the gap is wide. So the cut stays just below the
    # last example taken, and enters the gap only as far as the model's own probabilities speak for it.
    likely = math.log(value / (1 - value)) if goal == "precision" else 0
    return float(max(-(levels[last] + following) / 2, min(-levels[last] - 0.01, likely))), bool(supported)
