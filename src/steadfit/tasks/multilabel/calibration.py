"""What is chosen on validation once a model of labels is fitted: its calibration, and its thresholds."""

import numpy as np
import scipy  # which imports each of its parts on first use

from steadfit.tasks.interface import Calibration

# How firmly a scale and a shift are held to where they start: those that all labels share, and then each label's own.
SHARED_PENALTY, OWN_PENALTY = np.array([4.0, 1.0]), np.array([50.0, 10.0])
LARGEST_STEP, SMALLEST_SCALE = 1.0, 0.01
LEAST_THRESHOLD = 0.02  # below it, a label that the model knows nothing of would be given to every example


def fit_calibration(logits: np.ndarray, y: np.ndarray, unweighting: np.ndarray | float) -> Calibration:
    """Platt's scaling. A label departs from the others only as far as its own examples speak for it."""
    logits = logits.astype(float) + unweighting
    centres = np.average(logits, axis=0, weights=y + (y.sum(axis=0) + 1) / len(y))  # halfway to the label's examples
    logits -= centres
    shared = _newton(logits, y, centres, np.array([[1.0], [0.0]]), SHARED_PENALTY)
    scale, shift = _newton(logits, y, centres, shared.repeat(y.shape[1], axis=1), OWN_PENALTY)
    return Calibration(scale, unweighting - centres + (centres + shift) / scale)


def _newton(x: np.ndarray, y: np.ndarray, centres: np.ndarray, start: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    """The scale and shift with the lowest log loss. `start` has a column for each label, or one for all."""
    found = start.copy()
    for _ in range(30):
        chances = scipy.special.expit(x * found[0] + (centres + found[1]))
        errors, weights = chances - y, chances * (1 - chances)
        sums = np.array([np.einsum("ij,ij->j", a, b) for a, b in ((errors, x), (weights, x * x), (weights, x))])
        sums = np.r_[sums, [errors.sum(axis=0), weights.sum(axis=0)]]
        by_scale, square, both, by_shift, weight = sums if start.shape[1] > 1 else sums.sum(axis=1, keepdims=True)
        gradient = np.array([by_scale, by_shift]) + penalty[:, None] * (found - start)
        hessian = np.array([[square + penalty[0], both], [both, weight + penalty[1]]])
        step = np.linalg.solve(hessian.T, gradient.T[..., None])[..., 0].T
        step /= np.maximum(1, np.maximum(np.abs(step[1]) / LARGEST_STEP, 2 * step[0] / found[0]))  # or it may swing
        before, found = found, np.maximum(found - step, [[SMALLEST_SCALE], [-np.inf]])
        if np.abs(found - before).max() < 1e-3:
            break
    return found


def f1_thresholds(log_odds: np.ndarray, y: np.ndarray, each_label: bool) -> np.ndarray:
    """The log-odds above which each label is answered: its own for macro F1, and one for all for micro F1.

    With calibrated probabilities, F1 is highest at a threshold of half that F1 (Lipton, Elkan and Naryanaswamy). So
    only the F1 has to be estimated, which takes far fewer examples than a search. It is estimated from the true labels
    and the probabilities alike, since a rare label may have no example here.
    """
    chances = scipy.special.expit(log_odds)
    expected = (chances + y) / 2
    rows, labels = np.nonzero(chances > LEAST_THRESHOLD)
    parts, totals = (labels, expected.sum(axis=0)) if each_label else (0 * labels, expected.sum(keepdims=True)[0])
    chances, expected, thresholds = chances[rows, labels], expected[rows, labels], np.full(len(totals), LEAST_THRESHOLD)
    for _ in range(8):
        taken = chances > thresholds[parts]
        hits, answers = (np.bincount(parts, own, len(totals)) for own in (expected * taken, taken))
        thresholds = np.maximum(thresholds, hits / (answers + totals + 1e-12))
    return scipy.special.logit(thresholds) + np.zeros(y.shape[1])
