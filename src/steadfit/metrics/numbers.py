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


def _variance(answers: Predictions) -> np.ndarray:
    return np.array(
        answers.mean((answers.targets - answers.mean(answers.targets)) ** 2) if np.ptp(answers.targets) else 0
    )


def _mse_with_failures(answers: Predictions, share: float) -> float:
    """A failure misses by the whole range of the targets, unless the model is far too accurate for that."""
    mse = answers.mean(_errors(answers) ** 2)
    return mse + share * min(float(np.ptp(answers.targets)) ** 2, LARGEST_FAILURE**2 * mse)


def _r2_with_failures(answers: Predictions, share: float) -> float:
    return float(_r2(np.array(_mse_with_failures(answers, share)), _variance(answers)))


def _mean_error(name: str, title: str, meaning: str, errors: Callable[[Predictions], np.ndarray], power: int) -> Metric:
    def score(answers: Predictions) -> float:
        return answers.mean(np.abs(errors(answers)) ** power) ** (1 / power)

    def without(answers: Predictions, groups: np.ndarray) -> np.ndarray:
        means = jackknife.mean_without(groups, np.abs(errors(answers)) ** power, answers.scaled_weights)
        return means.clip(min=0) ** (1 / power)

    return _relative(name, title, score, without, meaning, best=0, worst=math.inf)


def _r2(squared_error: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Equal targets leave nothing to explain, which counts as 0."""
    return np.where(variance > 0, 1 - squared_error / np.where(variance > 0, variance, 1), 0)


def _r2_without(answers: Predictions, groups: np.ndarray) -> np.ndarray:
    centred = answers.targets - answers.mean(answers.targets)
    error, mean, square = (
        jackknife.mean_without(groups, part, answers.scaled_weights)
        for part in (_errors(answers) ** 2, centred, centred**2)
    )
    variance = square - mean**2
    return _r2(error, np.where(variance > 1e-9 * square.max(), variance, 0))  # so small a variance is only rounding


RMSE = replace(
    _mean_error(
        "rmse", "RMSE", "the usual size of an error, where a large one counts more than several small ones", _errors, 2
    ),
    with_failures=lambda answers, share: math.sqrt(_mse_with_failures(answers, share)),
)
MAE = _mean_error("mae", "MAE", "how far an answer is from the truth, on average", _errors, 1)
RMSLE = _mean_error("rmsle", "RMSLE", "the usual error relative to the truth, where 0.1 is about 10%", _log_errors, 2)
R2 = _relative(
    "r2",
    "R²",
    lambda answers: float(_r2(np.array(answers.mean(_errors(answers) ** 2)), _variance(answers))),
    _r2_without,
    "the share of the targets’ variation that is explained, where always answering their mean gets 0",
    best=1,
    worst=-math.inf,
    with_failures=_r2_with_failures,
)

NUMBER_METRICS = (RMSE, MAE, RMSLE, R2)
