"""Intervals for a run's test score, and for the difference between two runs. `docs/comparison.md` explains them.

A score is uncertain twice over: other seeds would give other models, and another sample would give other test examples.
The first is measured by the spread of the seeds' scores, and the second by a jackknife, which suits every metric.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from scipy.special import betaincinv, stdtrit

from steadfit.data.store import Store
from steadfit.metrics import Metric, score
from steadfit.schema.processed import DatasetInfo

ALPHA = 0.05  # the chance of any false verdict among the runs of one dataset

Verdict = Literal["worse", "better", "unclear"]


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float

    @property
    def verdict(self) -> Verdict:
        """Of a difference."""
        return "worse" if self.high < 0 else "better" if self.low > 0 else "unclear"


@dataclass(frozen=True)
class Scored:
    """One run on the test set."""

    by_seed: np.ndarray
    without_example: np.ndarray  # the mean score with each example left out in turn
    without_group: np.ndarray  # the same for each group


class Variance(NamedTuple):
    """One source of uncertainty."""

    value: float
    degrees_of_freedom: float  # how well the variance is known


class TestSetSummary(NamedTuple):
    examples: int
    groups: int | None
    majority: tuple[str, float]  # the commonest class in training, and the score of always naming it


class TestSet:
    """A test set, as a sample of the examples that a model will meet. Without groups, each example is its own."""

    def __init__(self, metric: Metric, labels: np.ndarray, num_classes: int, groups: np.ndarray | None = None) -> None:
        self.metric, self.labels, self.num_classes = metric, labels, num_classes
        self.examples = np.arange(len(labels))
        self.groups = self.examples if groups is None else np.unique(groups, return_inverse=True)[1]
        self.group_count = int(self.groups.max()) + 1
        # An example of a rare class, or a large group, carries more of the score. The sample is smaller in effect.
        weights = np.ones(len(labels)) if metric == "accuracy" else 1 / np.bincount(labels)[labels]
        weights /= weights.sum()
        group_weights = np.bincount(self.groups, weights)
        self.effective_examples = float(1 / np.sum(weights**2))
        self.effective_groups = float(1 / np.sum(group_weights**2))
        self.degrees_of_freedom = max(1.0, float(np.sum(group_weights**2) ** 2 / np.sum(group_weights**4)) - 1)

    @classmethod
    def of(cls, store: Store, metric: Metric) -> Self:
        rows, _ = store.held_out("test")
        groups = store.examples["group"].take(rows).factorize()[0] if store.info.grouped else None
        return cls(metric, store.y[rows], len(store.info.classes), groups)

    def summary(self, info: DatasetInfo) -> TestSetSummary:
        label = int(np.argmax(info.counts["train"]))
        majority = (
            info.classes[label],
            score(self.metric, self.labels, np.full_like(self.labels, label), self.num_classes),
        )
        return TestSetSummary(len(self.labels), self.group_count if info.grouped else None, majority)

    def score(self, predicted: np.ndarray) -> Scored:
        """`predicted` holds class indices, (seeds, examples)."""
        scores = np.array([score(self.metric, self.labels, row, self.num_classes) for row in predicted])
        without_example = self._leave_out(self.examples, predicted)
        grouped = self.group_count < len(self.labels)
        return Scored(scores, without_example, self._leave_out(self.groups, predicted) if grouped else without_example)

    def interval(self, run: Scored) -> Interval:
        """Clopper and Pearson's interval for the effective sample size, widened by Student's for the seeds."""
        mean = float(run.by_seed.mean())
        if self.group_count < 2:
            return Interval(mean, 0.0, 1.0)
        size = self._effective_size(run.without_example, run.without_group)
        if (sampling := _jackknife(run.without_group)) * size > mean * (1 - mean) > 0:
            size = mean * (1 - mean) / sampling
        # Korn and Graubard's correction for few groups.
        size *= min(1, (_t(len(self.labels) - 1, ALPHA) / _t(self.degrees_of_freedom, ALPHA)) ** 2)
        right, wrong = size * mean, size * (1 - mean)
        below = mean - betaincinv(right, wrong + 1, ALPHA / 2) if right else 0
        above = betaincinv(right + 1, wrong, 1 - ALPHA / 2) - mean if wrong else 0
        seeds = sum(_t(part.degrees_of_freedom, ALPHA) * math.sqrt(part.value) for part in _seed_variances(run))
        return Interval(mean, max(0.0, mean - math.hypot(below, seeds)), min(1.0, mean + math.hypot(above, seeds)))

    def difference(self, run: Scored, other: Scored, runs: int) -> Interval:
        """`run` minus `other`, with alpha shared among all pairs of the dataset's `runs`."""
        gap = float(run.by_seed.mean() - other.by_seed.mean())
        if self.group_count < 2:
            return Interval(gap, -1.0, 1.0)
        by_group = run.without_group - other.without_group
        size = self._effective_size(run.without_example - other.without_example, by_group)
        # Two runs that never disagree here may still disagree elsewhere, so imagine one more win for each.
        sampling = Variance(_jackknife(by_group) + 2 / size**2, self.degrees_of_freedom)
        variance, degrees_of_freedom = _combine(sampling, _seed_variances(run, other))
        margin = _t(degrees_of_freedom, ALPHA / math.comb(runs, 2)) * math.sqrt(variance)
        return Interval(gap, max(-1.0, gap - margin), min(1.0, gap + margin))

    def _effective_size(self, without_example: np.ndarray, without_group: np.ndarray) -> float:
        """How many independent examples the sample is worth: fewer, the more alike a group's examples behave."""
        if (by_example := _jackknife(without_example)) < 1e-20:  # rounding alone, so no sign of how alike they are
            return min(self.effective_groups, self.effective_examples)
        size = self.effective_examples * by_example / max(_jackknife(without_group), by_example)
        return min(max(size, self.effective_groups), self.effective_examples)

    def _leave_out(self, units: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        hits = predicted == self.labels
        if self.metric != "macro_f1":  # linear in the hits, so the seeds can be averaged first
            classes = np.zeros_like(self.labels) if self.metric == "accuracy" else self.labels
            return _mean_ratio_without(units, classes, hits.mean(0))
        # F1 is the share of hits when each example counts once under its true class and once under its predicted one.
        by_seed = [
            _mean_ratio_without(np.tile(units, 2), np.concatenate([self.labels, row]), np.tile(row_hits, 2))
            for row, row_hits in zip(predicted, hits, strict=True)
        ]
        return np.mean(by_seed, axis=0)


def _mean_ratio_without(units: np.ndarray, classes: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """The mean over classes of their share of hits, with each unit left out in turn. Only its own classes change."""
    class_hits, class_sizes = np.bincount(classes, hits), np.bincount(classes)
    shares = class_hits / np.maximum(class_sizes, 1)
    cells, cell = np.unique(units * len(shares) + classes, return_inverse=True)
    unit_of, class_of = np.divmod(cells, len(shares))
    left = class_sizes[class_of] - np.bincount(cell)
    new_shares = np.where(left > 0, (class_hits[class_of] - np.bincount(cell, hits)) / np.maximum(left, 1), 0)
    totals = shares.sum() + np.bincount(unit_of, new_shares - shares[class_of])
    classes_left = np.count_nonzero(class_sizes) - np.bincount(unit_of, left == 0)
    return totals / np.maximum(classes_left, 1)


def _jackknife(left_out: np.ndarray) -> float:
    return float((len(left_out) - 1) * left_out.var())


def _seed_variances(*runs: Scored) -> list[Variance]:
    """The variance of each mean over seeds. A lone seed is taken to vary like the other run's."""
    measured = [run.by_seed for run in runs if len(run.by_seed) > 1]
    lone = len(runs) - len(measured)
    return [Variance(float(scores.var(ddof=1)) * (1 / len(scores) + lone), len(scores) - 1) for scores in measured]


def _combine(sampling: Variance, seeds: list[Variance]) -> Variance:
    """The variances add up. The degrees of freedom are a cautious form of Welch's.

    His own formula gives up to twice the false verdicts that it should: when a few seeds agree by luck,
    their variance is too small and the test examples' many degrees of freedom take over as well.
    """
    variance = sum(part.value for part in seeds)
    if not variance:
        return sampling
    degrees = variance / max(part.value / part.degrees_of_freedom for part in seeds)  # Welch's, for equal parts
    degrees = min(degrees, 2 * min(part.degrees_of_freedom for part in seeds))  # each run has only its own seeds
    weight = 2 * variance / (2 * variance + sampling.value)  # of the seeds, doubled in case they agreed by luck
    return Variance(variance + sampling.value, 1 / (weight / degrees + (1 - weight) / sampling.degrees_of_freedom))


def _t(degrees_of_freedom: float, alpha: float) -> float:
    return float(stdtrit(degrees_of_freedom, 1 - alpha / 2))
