"""The metrics for a number to predict. They equal scikit-learn's."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from steadfit.metrics import jackknife
from steadfit.metrics.interface import Metric, Predictions

LARGEST_FAILURE = 20  # an imagined failure misses by at most this many times the RMSE

_relative = partial(Metric, decided=True, relative=True, mistake=2)


def _errors(answers: Predictions) -> np.ndarray:
    return answers.predicted - answers.targets


def _log_errors(answers: Predictions) -> np.ndarray:
    return np.log1p(answers.predicted.clip(min=0)) - np.log1p(answers.targets.clip(min=0))


def _mse_with_failures(answers: Predictions, share: float) -> float:
    """A failure misses by the whole range of the targets, unless the model is far too accurate for that."""
    mse = float(np.mean(_errors(answers) ** 2))
    return mse + share * min(float(np.ptp(answers.targets)) ** 2, LARGEST_FAILURE**2 * mse)


def _r2_with_failures(answers: Predictions, share: float) -> float:
    return float(_r2(np.array(_mse_with_failures(answers, share)), answers.targets.var()))


def _mean_error(name: str, title: str, errors: Callable[[Predictions], np.ndarray], power: int) -> Metric:
    def score(answers: Predictions) -> float:
        return float(np.mean(np.abs(errors(answers)) ** power) ** (1 / power))

    def without(answers: Predictions, groups: np.ndarray) -> np.ndarray:
        return jackknife.mean_without(groups, np.abs(errors(answers)) ** power).clip(min=0) ** (1 / power)

    return _relative(name, title, score, without, best=0, worst=math.inf)


def _r2(squared_error: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Equal targets leave nothing to explain, which counts as 0."""
    return np.where(variance > 0, 1 - squared_error / np.where(variance > 0, variance, 1), 0)


def _r2_without(answers: Predictions, groups: np.ndarray) -> np.ndarray:
    centred = answers.targets - answers.targets.mean()
    error, mean, square = (
        jackknife.mean_without(groups, part) for part in (_errors(answers) ** 2, centred, centred**2)
    )
    variance = square - mean**2
    return _r2(error, np.where(variance > 1e-9 * square.max(), variance, 0))  # so small a variance is only rounding


RMSE = replace(
    _mean_error("rmse", "RMSE", _errors, 2),
    with_failures=lambda answers, share: math.sqrt(_mse_with_failures(answers, share)),
)
MAE = _mean_error("mae", "MAE", _errors, 1)
RMSLE = _mean_error("rmsle", "RMSLE", _log_errors, 2)
R2 = _relative(
    "r2",
    "R²",
    lambda answers: float(_r2(np.mean(_errors(answers) ** 2), answers.targets.var())),
    _r2_without,
    best=1,
    worst=-math.inf,
    with_failures=_r2_with_failures,
)

NUMBER_METRICS = (RMSE, MAE, RMSLE, R2)
