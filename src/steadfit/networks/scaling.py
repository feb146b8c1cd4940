"""Fits the scaling of a network's inputs to the training rows."""

import numpy as np

from steadfit.schema.inputs import is_image

SAMPLE_VALUES = 2**21  # enough pixels to know a channel's mean and deviation to three digits


def sample(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return x[rows[:: max(1, len(rows) * x[0].size // SAMPLE_VALUES)]]


def fit_scaling(x: np.ndarray, rows: np.ndarray, scaling: str) -> tuple[np.ndarray, np.ndarray]:
    """What to subtract from each channel or column, and what to divide it by."""
    width = x.shape[-1]
    has_pixels = is_image(x.shape[1:])
    if scaling == "none":
        return np.zeros(width), np.ones(width)
    values = sample(x, rows).reshape(-1, width) if has_pixels else x[rows]
    if scaling == "unit":
        low, spread = (np.zeros(width), np.full(width, 255.0)) if has_pixels else (values.min(0), np.ptp(values, 0))
        return low, np.where(spread > 0, spread, 1)

    mean, deviation = values.mean(0, dtype=np.float64), values.std(0, dtype=np.float64)
    # A yes/no column stays as it is: dividing by its deviation would make a rare category huge.
    as_it_is = (deviation == 0) if has_pixels else (deviation == 0) | ((values == 0) | (values == 1)).all(0)
    if scaling == "robust":
        for column in np.flatnonzero(~as_it_is):
            mean[column], deviation[column] = robust_scaling(values[:, column])
    return mean, np.where(as_it_is, 1, deviation)


def robust_scaling(values: np.ndarray) -> tuple[float, float]:
    """The median and the interquartile range. Where half of the values are equal, the deviation stands in for it."""
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
    return median, high - low or values.std(dtype=np.float64)
