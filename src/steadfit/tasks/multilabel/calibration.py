"""What is chosen on validation once a model of labels is fitted: its calibration, and its thresholds."""

import numpy as np

from steadfit.imports import scipy
from steadfit.targets import Targets
from steadfit.tasks.interface import Calibration

# The penalties that hold a scale and a shift near their start: first for all labels together, then for each label.
SHARED_PENALTY, LABEL_PENALTY = np.array([4.0, 1.0]), np.array([50.0, 10.0])
LEAST_THRESHOLD = 0.02  # below it, a label that the model knows nothing of would be given to every example


def fit_calibration(logits: np.ndarray, val: Targets, logit_correction: np.ndarray | float) -> Calibration:
    """Platt's scaling. A label departs from the others only as far as its own examples speak for it."""
    logits = logits.astype(float) + logit_correction
    y, counts = val.y, val.effective_weights[:, None]
    halfway = counts * (y + ((counts * y).sum(axis=0) + 1) / counts.sum())  # from all examples to the label's
    centres = np.average(logits, axis=0, weights=halfway)
    logits -= centres
    shared = _newton(logits, val, centres, np.array([[1.0], [0.0]]), SHARED_PENALTY)
    scale, shift = _newton(logits, val, centres, shared.repeat(y.shape[1], axis=1), LABEL_PENALTY)
    return Calibration(scale, logit_correction - centres + (centres + shift) / scale)


def _newton(x: np.ndarray, val: Targets, centres: np.ndarray, start: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    """Returns the scale and shift with the lowest log loss. `start` has those two for each label, or once for all.

    The penalty is on the scale's logarithm, so that a model that is far too timid costs no more than a bold one.
    """
    scale, shift = start
    counts = val.effective_weights[:, None]
    axis = 0 if start.shape[1] > 1 else None
    for _ in range(30):
        chances = scipy.special.expit(x * scale + (centres + shift))
        errors, weights = counts * (chances - val.y), counts * chances * (1 - chances)
        by_scale = (errors * x).sum(axis) + penalty[0] * np.log(scale / start[0]) / scale
        by_shift = errors.sum(axis) + penalty[1] * (shift - start[1])
        # The second derivatives: by the scale, by both, and by the shift
        a = (weights * x * x).sum(axis) + penalty[0] / scale**2
        b = (weights * x).sum(axis)
        c = weights.sum(axis) + penalty[1]
        step = np.array([c * by_scale - b * by_shift, a * by_shift - b * by_scale]) / (a * c - b * b)
        step /= np.maximum(1, np.maximum(np.abs(step[1]), 2 * step[0] / scale))  # a longer step may overshoot
        scale, shift = scale - step[0], shift - step[1]
        if np.abs(step / [scale, np.ones_like(shift)]).max() < 1e-3:
            break
    return np.array([scale, shift])


def f1_thresholds(log_odds: np.ndarray, val: Targets, each_label: bool) -> np.ndarray:
    """Returns the log-odds above which each label is answered. They differ by label for macro F1, but not for micro.

    With calibrated probabilities, F1 is highest at a threshold of half that F1 (Lipton, Elkan and Naryanaswamy). So
    only the F1 has to be estimated, which takes far fewer examples than a search. It is estimated from the true labels
    and the probabilities alike, since a rare label may have no example here.
    """
    chances = scipy.special.expit(log_odds)
    weights = val.scaled_weights
    expected = weights[:, None] * (chances + val.y) / 2
    rows, labels = np.nonzero(chances > LEAST_THRESHOLD)
    parts = labels if each_label else np.zeros_like(labels)  # which threshold each of those probabilities faces
    totals = expected.sum(axis=0) if each_label else np.array([expected.sum()])
    chances, expected = chances[rows, labels], expected[rows, labels]
    thresholds = np.full(len(totals), LEAST_THRESHOLD)
    for _ in range(8):
        taken = chances > thresholds[parts]
        hits = np.bincount(parts, expected * taken, len(totals))
        answers = np.bincount(parts, weights[rows] * taken, len(totals))
        thresholds = np.maximum(thresholds, hits / (answers + totals + 1e-12))
    return scipy.special.logit(thresholds) + np.zeros(val.y.shape[1])
