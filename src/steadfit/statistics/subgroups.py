"""Whether one model does worse for some subgroups than for the rest of their column.

Where all are equal, at most one report in twenty has any verdict. benchmarks/subgroups.py checks that.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from steadfit.metrics import Metric, Predictions, jackknife
from steadfit.statistics.intervals import ALPHA, Interval, TestSet, score_interval, share_interval, student
from steadfit.statistics.verdicts import Verdict
from steadfit.targets import Targets
from steadfit.tasks.interface import Rate, Task
from steadfit.weighting import effective, weights_of, with_mean_one

FEWEST = 8  # with fewer independent examples on a side, no test is made, so none takes a share of ALPHA
TINY = 1e-12  # in place of a divisor of zero


class Gap(NamedTuple):
    """A clear difference between a subgroup and the rest of its column."""

    column: str
    value: str
    rate: Rate
    inside: float  # the subgroup's rate
    others: float  # the others' rate, as it would be with the subgroup's mix of classes
    size: int  # how many values the subgroup's rate rests on
    clarity: float  # the gap in standard errors

    @property
    def verdict(self) -> Verdict:
        return "worse" if abs(self.inside - self.rate.best) > abs(self.others - self.rate.best) else "better"


@dataclass(frozen=True)
class Subgroup:
    column: str
    value: str
    examples: int
    score: Interval | None  # None where the metric means nothing, as ROC AUC does with one class
    rates: dict[Rate, Interval | None]
    counts: dict[Rate, int]  # how many values each rate rests on
    gaps: dict[Rate, Gap]
    lags: bool = False  # its main rate is worse than that of all examples, whether clearly or not

    @property
    def verdict(self) -> Verdict:
        """One rate that is worse decides, since a better recall does not undo more false alarms, nor the reverse."""
        if any(gap.verdict == "worse" for gap in self.gaps.values()):
            return "worse"
        return "better" if self.gaps and not self.lags else "unclear"

    def verdict_on(self, rate: Rate) -> Verdict:
        return self.gaps[rate].verdict if rate in self.gaps else "unclear"


class Subgroups(NamedTuple):
    metric: Metric
    rates: list[Rate]
    rows: list[Subgroup]
    gaps: list[Gap]  # as `find_gaps` orders them


def score_subgroups(
    columns: Mapping[str, pd.Categorical], predictions: Predictions, targets: Targets, task: Task, metric: Metric
) -> Subgroups:
    """`columns` has each example's subgroups."""
    if not columns:  # only the rates' names are needed, and their values can be large
        return Subgroups(metric, task.rates(predictions.take(slice(0)), metric), [], [])
    rates = task.rates(predictions, metric)
    gaps = find_gaps(columns, rates, targets)
    main = main_rate(rates)
    overall = _rate_interval(main, np.ones(len(targets), bool), targets)
    rows = []
    for column, values in columns.items():
        for value, among in _members(values).items():
            intervals = {rate: _rate_interval(rate, among, targets) for rate in rates}
            found = {gap.rate: gap for gap in gaps if (gap.column, gap.value) == (column, value)}
            is_scored = task.can_score(metric, targets.y[among])
            score = score_interval(metric, targets.take(among), predictions.take(among)) if is_scored else None
            counts = {rate: int(among[rate.rows].sum()) for rate in rates}
            lags = shortfall(main, intervals[main]) > shortfall(main, overall) + TINY
            rows.append(Subgroup(column, value, int(among.sum()), score, intervals, counts, found, lags))
    return Subgroups(metric, rates, rows, gaps)


def main_rate(rates: Iterable[Rate]) -> Rate:
    """Returns the one that the run's metric follows most closely."""
    return max(rates, key=lambda rate: rate.is_main)


def shortfall(rate: Rate, found: Interval | None) -> float:
    """Returns how far a rate lies from the best possible, or -1 if there is none."""
    return abs(found.value - rate.best) if found else -1


def _members(values: pd.Categorical) -> dict[str, np.ndarray]:
    """Returns a mask of the examples for each value that occurs."""
    masks = {name: values.codes == code for code, name in enumerate(values.categories)}
    return {name: mask for name, mask in masks.items() if mask.any()}


def _rate_interval(rate: Rate, among: np.ndarray, targets: Targets) -> Interval | None:
    """Returns the rate of the examples that `among` marks, or None if it has no value for them."""
    inside = among[rate.rows]
    values, rows = rate.values[inside], rate.rows[inside]
    if not len(values):
        return None
    if rate.shown_as.is_share:
        return share_interval(targets, values, rows)
    # The other rates are mean errors, so their values are scored as predictions of zero.
    sample = TestSet(rate.shown_as, replace(targets, form="numbers", y=np.zeros(len(targets), int)).take(rows))
    if not rate.signed:
        return sample.interval(sample.score(values[None].astype(float)))
    weights = sample.targets.scaled_weights
    mean = float(np.average(values, weights=weights))
    variance = jackknife.variance(jackknife.mean_without(sample.groups, values, weights))
    margin = student(sample.degrees_of_freedom, ALPHA) * math.sqrt(variance) if sample.group_count > 1 else math.inf
    return Interval(mean, mean - margin, mean + margin)


def find_gaps(columns: Mapping[str, pd.Categorical], rates: list[Rate], targets: Targets) -> list[Gap]:
    """Returns the clear gaps: those in the main rate from the worst down, and then the others from the clearest.

    Bonferroni's rule shares ALPHA among columns, values and rates.
    """
    tried, comparisons = [], 0.0
    for rate in (rate for rate in rates if len(rate.values)):
        test = _StratifiedTest(rate, targets)
        for column, values in columns.items():
            members = _members(values)
            for value, among in members.items():
                if figures := test.against_others(among):
                    tried.append(Gap(column, value, rate, *figures))
                    comparisons += rate.part / (2 if len(members) == 2 else 1)  # two values make one comparison
    clear = [gap for gap in tried if 2 * ndtr(-gap.clarity) < ALPHA * gap.rate.part / comparisons]
    main = sorted((gap for gap in clear if gap.rate.is_main), key=lambda gap: -abs(gap.inside - gap.rate.best))
    return main + sorted((gap for gap in clear if not gap.rate.is_main), key=lambda gap: -gap.clarity)


class _StratifiedTest:
    """Mantel and Haenszel's test, for values that may be skewed and may come in groups."""

    def __init__(self, rate: Rate, targets: Targets) -> None:
        self.rate, self.groups = rate, targets.groups[rate.rows]
        self.weights = weights = with_mean_one(weights_of(targets.weights, rate.rows), len(rate.rows))
        strata = rate.strata
        self.sizes = np.bincount(strata, weights).clip(min=TINY)
        # For each value: its distance from its stratum's mean, and that stratum's standard deviation.
        self.residuals = rate.values - (np.bincount(strata, weights * rate.values) / self.sizes)[strata]
        degrees = self.sizes - np.bincount(strata, weights**2) / self.sizes  # with equal weights, their number less one
        self.spread = np.sqrt(np.bincount(strata, weights * self.residuals**2) / degrees.clip(min=TINY))[strata]
        self.correlation = float(np.clip(self._pairs(self.residuals) / (self._pairs(self.spread) or math.inf), 0, 1))

    def _pairs(self, values: np.ndarray) -> float:
        """Returns the sum of the products of all pairs within a group."""
        return float(np.sum(np.bincount(self.groups, values) ** 2 - np.bincount(self.groups, values**2)))

    def against_others(self, among: np.ndarray) -> tuple[float, float, int, float] | None:
        """Returns the rate of those examples, that of the others, its count, and the standard errors of the gap."""
        rate = self.rate
        inside = among[rate.rows]
        if min(self._independent(side) for side in (inside, ~inside)) < FEWEST:
            return None
        sizes = np.bincount(rate.strata, self.weights * inside)
        weights = self.weights * (inside - (sizes / self.sizes)[rate.strata])
        by_group = np.bincount(self.groups, weights * self.residuals)
        spread = weights * self.spread
        # With the variance that equal subgroups would have, a few bad mistakes would pass for a gap. With the variance
        # that is seen, a lucky lack of them would. So the larger of the two counts.
        variance = max(np.sum(spread**2) + self.correlation * self._pairs(spread), np.sum(by_group**2))
        if not variance:
            return None
        other_sizes = np.bincount(rate.strata, self.weights * ~inside)
        other_means = np.bincount(rate.strata, self.weights * rate.values * ~inside) / other_sizes.clip(min=TINY)
        values, strata = rate.values[inside], rate.strata[inside]
        mean = np.average(values, weights=self.weights[inside])
        others = np.average(np.where(other_sizes[strata], other_means[strata], values), weights=self.weights[inside])
        # The test weighs the strata otherwise than these two means do. If they disagree on the sign, nothing is clear.
        clarity = max(0, np.sign(mean - others) * by_group.sum()) / math.sqrt(variance)
        return float(mean), float(others), len(values), clarity

    def _independent(self, side: np.ndarray) -> float:
        """Returns the number of groups on that side, or fewer where its weights are uneven."""
        groups = int(np.count_nonzero(np.bincount(self.groups[side])))
        return min(groups, effective(self.weights[side], int(side.sum())).sum() + 1e-9) if groups else 0
