"""Arithmetic for examples that count unequally. Only the ratios of weights matter. None makes all equal."""

import numpy as np

Weights = np.ndarray | None


def weights_of(weights: Weights, rows: np.ndarray | slice) -> Weights:
    return None if weights is None else weights[rows]


def with_mean_one(weights: Weights, count: int) -> np.ndarray:
    """Scales the weights of `count` examples so that they add up to that count."""
    return np.ones(count) if weights is None or not count else weights / weights.mean()


def effective(weights: Weights, count: int) -> np.ndarray:
    """Scales the weights so that they add up to the number of equal examples that would tell as much (Kish's rule)."""
    scaled = with_mean_one(weights, count)
    return scaled * (count / np.square(scaled).sum())


def quantile(values: np.ndarray, shares: float | list[float], weights: Weights) -> np.ndarray:
    """A new value lies below the k-th of n with a chance of k / (n + 1). Unweighted, this is NumPy's `weibull`."""
    order = np.argsort(values, kind="stable")
    counts = effective(weights, len(values))[order]
    places = (counts.cumsum() + (1 - counts) / 2) / (counts.sum() + 1)
    return np.interp(shares, places, values[order])


def in_proportion(weights: np.ndarray, count: int, start: float) -> np.ndarray:
    """Returns `count` indices, each as often as its weight asks, give or take one. `start` lies from 0 to 1."""
    ends = weights.cumsum()
    return np.searchsorted(ends[:-1], (start + np.arange(count)) * (ends[-1] / count), side="right")
