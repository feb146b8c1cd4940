"""Extends a curve of scores to twice as many training examples. benchmarks/more_data.py checks it."""

import math

import numpy as np

from steadfit.metrics import Metric, Predictions, jackknife
from steadfit.schema.model import Growth

# Both were set on the validation examples of tables that the benchmark does not use.
SLOWING = 0.1  # each doubling takes about 2 ** -SLOWING as large a share off the error as the one before
BEND = 0.7  # a curve may flatten or steepen, and so miss the forecast gain by this share of it


def forecast(metric: Metric, examples: np.ndarray, answers: list[Predictions], groups: np.ndarray) -> Growth | None:
    """`answers` are for the same validation examples, in those `groups`, at each number of training `examples`.

    The error, which is the distance from the best score, falls almost as a power of that number. So this fits a line
    to its logarithm, where larger numbers weigh more. None if there is no error left to see.
    """
    scores = np.array([*map(metric.score, answers)])
    errors = np.abs(scores - metric.best)
    if not (errors[-1] > 0 and np.isfinite(errors).all()):
        return None
    errors, x = errors.clip(min=errors[-1] / 2), (examples / examples[-1]) ** -SLOWING
    centred = x - np.average(x, weights=examples)
    weights = (1 - 2**-SLOWING) * examples * centred / (examples @ centred**2)  # of each logarithm, in the next fall
    fall = max(0, weights @ np.log(errors))
    sampling = jackknife.variance((weights / errors) @ np.array([metric.without(own, groups) for own in answers]))
    margin = math.hypot(BEND * fall, 2 * math.sqrt(sampling))
    gain, low, high = (errors[-1] * (1 - math.exp(-own)) for own in (fall, max(0, fall - margin), fall + margin))
    return Growth(examples=examples.round().tolist(), scores=scores.tolist(), gain=gain, low=low, high=high)
