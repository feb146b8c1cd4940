"""What subgroups are compared on, for each task.

A dataset's metric will not do. Accuracy, F1 and precision move with a subgroup's mix of classes, and R² with the spread
of its targets, even if the model treats everyone alike. So each of these is a plain mean, taken class for class.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from steadfit.metrics import Metric, Predictions, jackknife
from steadfit.metrics.classes import ACCURACY
from steadfit.metrics.numbers import MAE, RMSLE
from steadfit.schema.processed import Target
from steadfit.statistics.intervals import ALPHA, Interval, TestSet, student

MOST_CLASSES = 10  # that each get their own recall and false alarms


@dataclass(frozen=True, eq=False)
class Rate:
    """The mean of `values`. Each belongs to an example, which may have several or none."""

    name: str  # in subgroups.csv
    title: str  # in sentences
    best: Literal[0, 1]
    rows: np.ndarray  # each value's example
    values: np.ndarray  # booleans, if it is a share
    strata: np.ndarray  # each value's class or label. Only values of one stratum are compared.
    weight: float = 1  # its claim on the chance of a false verdict. The rates of single classes share one.
    signed: bool = False

    @property
    def shown_as(self) -> Metric:
        return ACCURACY if self.values.dtype == bool else MAE

    def interval(self, among: np.ndarray, groups: np.ndarray) -> Interval | None:
        """Of the examples that `among` marks, if they have any value."""
        if not len(values := self.values[own := among[self.rows]]):
            return None
        is_share = self.values.dtype == bool
        sample = TestSet(self.shown_as, np.full(len(values), int(is_share)), groups[self.rows[own]])
        if not self.signed:
            return sample.interval(sample.score(values[None].astype(int if is_share else float)))
        mean, variance = float(values.mean()), jackknife.variance(jackknife.mean_without(sample.groups, values))
        margin = student(sample.degrees_of_freedom, ALPHA) * math.sqrt(variance) if sample.group_count > 1 else math.inf
        return Interval(mean, mean - margin, mean + margin)


def _classes(own: Predictions, target: Target, metric: Metric) -> list[Rate]:
    y, count = own.targets, len(target.classes)
    rates = [Rate("accuracy", "accuracy", 1, np.arange(len(y)), y == own.predicted, y)]
    for label in [target.positive] if count == 2 else range(count * (count <= MOST_CLASSES)):
        name, taken, weight = target.classes[label], own.predicted == label, 1 if count == 2 else 1 / count
        suffix, of = ("", "") if count == 2 else (f"_{name}", f' for "{name}"')
        members, others = np.flatnonzero(y == label), np.flatnonzero(y != label)
        rates += [
            Rate(f"recall{suffix}", f"recall{of}", 1, members, taken[members], y[members], weight),
            Rate(f"false_alarms{suffix}", f"false-alarm rate{of}", 0, others, taken[others], y[others], weight),
        ]
    return rates


def _numbers(own: Predictions, target: Target, metric: Metric) -> list[Rate]:
    y, (_, low, high) = own.targets, own.outputs.T
    rows, alike, errors, prefix, of = np.arange(len(y)), np.zeros(len(y), int), own.predicted - y, "", ""
    if metric is RMSLE:  # then a mistake counts by its ratio to the target
        errors, prefix, of = np.log1p(own.predicted.clip(min=0)) - np.log1p(y.clip(min=0)), "log_", " of the logarithms"
    return [
        Rate(f"{prefix}mae", f"MAE{of}", 0, rows, np.abs(errors), alike),
        Rate(f"{prefix}bias", f"bias{of}", 0, rows, errors, alike, signed=True),
        Rate("coverage", "coverage", 1, rows, (low <= y) & (y <= high), alike),
    ]


def _labels(own: Predictions, target: Target, metric: Metric) -> list[Rate]:
    taken, (rows, labels), (other_rows, others) = own.predicted > 0, *map(np.nonzero, (own.targets, own.targets == 0))
    return [
        Rate("recall", "recall", 1, rows, taken[rows, labels], labels),
        Rate("false_alarms", "false-alarm rate", 0, other_rows, taken[other_rows, others], others),
    ]


RATES: dict[str, Callable[[Predictions, Target, Metric], list[Rate]]] = {
    "classification": _classes,
    "regression": _numbers,
    "multilabel": _labels,
}
