"""Whether a score on new data agrees with a run's test score."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from steadfit.metrics import Metric
from steadfit.statistics.intervals import ALPHA, Interval, student


@dataclass(frozen=True)
class Agreement(Interval):
    """The new score minus the test score."""

    verdict: Literal["worse", "better", "agrees"]


def agreement(metric: Metric, new: Interval, test: Interval, seed_scores: np.ndarray) -> Agreement:
    """Newcombe's interval for two independent samples, which combines their own intervals and so suits every metric.

    The test score is a mean over seeds, and the new score is one seed's, so the seeds' spread widens the interval.
    """
    gap = new.value - test.value
    seeds = student(math.inf, ALPHA) * float(np.std(seed_scores))
    low = gap - math.hypot(new.value - new.low, test.high - test.value, seeds)
    high = gap + math.hypot(new.high - new.value, test.value - test.low, seeds)
    if low <= 0 <= high:
        return Agreement(gap, low, high, "agrees")
    return Agreement(gap, low, high, "better" if metric.direction * gap > 0 else "worse")
