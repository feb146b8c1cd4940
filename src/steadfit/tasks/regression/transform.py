"""How a number to predict is scaled for a fit, so that the prediction is what the metric asks for."""

import numpy as np

from steadfit.metrics import Metric
from steadfit.metrics.numbers import MAE, RMSLE
from steadfit.tasks.interface import Calibration, TargetTransform

SKEWED = 2.0  # Pearson's skewness. Below it, the squared error did as well on public tables.
FAR_OFF = 10  # times as far from the median as every nearer target
FEW, FEW_SHARE = 3, 0.002  # no more targets than this are far off. More are a tail, and belong to the mean.


def transform_for(metric: Metric, y_train: np.ndarray, any_loss: bool) -> TargetTransform:
    """A skewed target is learnt as a product of effects, and never by taking the mean of its logarithm.

    That would fall short of its mean. The Poisson loss does not, and a median is the same on any scale.
    """
    spread, lowest = y_train.std() or 1, y_train.min()
    is_skewed = lowest >= 0 and np.mean(((y_train - y_train.mean()) / spread) ** 3) > SKEWED
    ceiling = np.log([10 * (y_train.max() + 1)]) if lowest >= 0 else None
    if is_skewed and any_loss and metric not in (MAE, RMSLE):
        mean = y_train.mean()
        return TargetTransform(
            "poisson", lambda y: y.clip(min=0) / mean, Calibration(np.ones(1), np.log([mean]), np.zeros(1), ceiling)
        )
    offset = 1 if metric is RMSLE else np.median(y_train[y_train > 0]) / 10 if is_skewed and metric is MAE else None

    def transformed(y: np.ndarray) -> np.ndarray:
        return y if offset is None else np.log(y.clip(min=0) + offset)

    centre, spread = transformed(y_train).mean(), transformed(y_train).std() or 1
    back = (None, None) if offset is None else (np.array([offset], float), ceiling)
    return TargetTransform(
        "absolute" if metric is MAE and any_loss else "squared",
        lambda y: (transformed(y) - centre) / spread,
        Calibration(np.array([spread], float), np.array([centre / spread]), *back),
    )


def near_range(y: np.ndarray) -> tuple[float, float]:
    """Beyond this a target is far off, as a slip of the keyboard or a code for no data is."""
    median = float(np.median(y))
    distances = np.sort(np.abs(y - median))[::-1][: min(max(FEW, int(FEW_SHARE * len(y))), len(y) // 10) + 1]
    gaps = np.flatnonzero((distances[:-1] > FAR_OFF * distances[1:]) & (distances[1:] > 0))
    reach = 2 * distances[gaps[-1] + 1] if len(gaps) else FAR_OFF * distances[0]
    return median - reach, median + reach
