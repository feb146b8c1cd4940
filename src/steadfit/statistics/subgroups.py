"""Whether one model does worse for some subgroups than for the rest of their column.

Where all are equal, at most one report in twenty has any verdict. benchmarks/subgroups.py checks that.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from steadfit.metrics import Metric, Predictions
from steadfit.statistics.intervals import ALPHA, Interval, rate_interval, score_interval
from steadfit.statistics.verdicts import Verdict
from steadfit.targets import Targets
from steadfit.tasks.interface import Rate, Task

FEWEST = 8  # independent examples on each side. Fewer can give no verdict, so they take no share of ALPHA.


class Gap(NamedTuple):
    """A clear difference between a subgroup and the rest of its column."""

    column: str
    value: str
    rate: Rate
    own: float
    others: float  # as it would be with the subgroup's mix of classes
    clarity: float  # in standard errors

    @property
    def verdict(self) -> Verdict:
        return "worse" if abs(self.own - self.rate.best) > abs(self.others - self.rate.best) else "better"


@dataclass(frozen=True)
class Subgroup:
    column: str
    value: str
    examples: int
    score: Interval | None  # None where the metric means nothing, as ROC AUC does with one class
    rates: dict[Rate, Interval | None]
    gaps: dict[Rate, Gap]

    @property
    def verdict(self) -> Verdict:
        """One rate that is worse decides, since a better recall does not undo more false alarms."""
        return (
            "worse"
            if any(gap.verdict == "worse" for gap in self.gaps.values())
            else "better"
            if self.gaps
            else "unclear"
        )

    def verdict_on(self, rate: Rate) -> Verdict:
        return self.gaps[rate].verdict if rate in self.gaps else "unclear"


class Subgroups(NamedTuple):
    metric: Metric
    rates: list[Rate]
    rows: list[Subgroup]
    gaps: list[Gap]  # the clearest first


def score_subgroups(
    columns: Mapping[str, pd.Categorical], predictions: Predictions, groups: np.ndarray, task: Task, metric: Metric
) -> Subgroups:
    """`columns` has each example's subgroups."""
    if not columns:  # only the rates' names are needed, and their values can be large
        return Subgroups(metric, task.rates(predictions.take(slice(0)), metric), [], [])
    rates, targets = task.rates(predictions, metric), Targets(task.form, predictions.targets, groups)
    gaps, rows = find_gaps(columns, rates, groups), []
    for column, values in columns.items():
        for value, among in _members(values).items():
            intervals = {rate: rate_interval(rate, among, groups) for rate in rates}
            found = {gap.rate: gap for gap in gaps if (gap.column, gap.value) == (column, value)}
            is_scored = task.can_score(metric, targets.y[among])
            score = score_interval(metric, targets.take(among), predictions.take(among)) if is_scored else None
            rows.append(Subgroup(column, value, int(among.sum()), score, intervals, found))
    return Subgroups(metric, rates, rows, gaps)


def find_gaps(columns: Mapping[str, pd.Categorical], rates: list[Rate], groups: np.ndarray) -> list[Gap]:
    """Bonferroni's rule shares ALPHA among all columns, values and rates."""
    tried, claims = [], 0.0
    for rate in (rate for rate in rates if len(rate.values)):
        test = _Test(rate, groups)
        for column, values in columns.items():
            members = _members(values)
            for value, among in members.items():
                if figures := test.against_others(among):
                    tried.append(Gap(column, value, rate, *figures))
                    claims += rate.weight / (2 if len(members) == 2 else 1)  # two values make one comparison
    clear = [gap for gap in tried if 2 * ndtr(-gap.clarity) < ALPHA * gap.rate.weight / claims]
    return sorted(clear, key=lambda gap: -gap.clarity)


def _members(values: pd.Categorical) -> dict[str, np.ndarray]:
    return {name: among for code, name in enumerate(values.categories) if (among := values.codes == code).any()}


class _Test:
    """Mantel and Haenszel's test, for values that may be skewed and may come in groups."""

    def __init__(self, rate: Rate, groups: np.ndarray) -> None:
        self.rate, self.groups, strata = rate, groups[rate.rows], rate.strata
        self.sizes = np.bincount(strata).clip(min=1)
        self.residuals = rate.values - (np.bincount(strata, rate.values) / self.sizes)[strata]
        self.spread = np.sqrt(np.bincount(strata, self.residuals**2) / (self.sizes - 1).clip(min=1))[strata]
        self.correlation = float(np.clip(self._pairs(self.residuals) / (self._pairs(self.spread) or math.inf), 0, 1))

    def _pairs(self, values: np.ndarray) -> float:
        """The sum of the products of all pairs within a group."""
        return float(np.sum(np.bincount(self.groups, values) ** 2 - np.bincount(self.groups, values**2)))

    def against_others(self, among: np.ndarray) -> tuple[float, float, float] | None:
        """The rate of those examples, that of the others, and the standard errors between them."""
        rate, inside = self.rate, among[self.rate.rows]
        if min(np.count_nonzero(np.bincount(self.groups[side])) for side in (inside, ~inside)) < FEWEST:
            return None
        sizes = np.bincount(rate.strata, inside)
        weights = inside - (sizes / self.sizes)[rate.strata]
        by_group, spread = np.bincount(self.groups, weights * self.residuals), weights * self.spread
        # The variance that equal subgroups would have overrates a few bad mistakes. The one that is seen overrates
        # a lucky lack of them. So the larger counts.
        variance = max(np.sum(spread**2) + self.correlation * self._pairs(spread), np.sum(by_group**2))
        if not variance:
            return None
        rest, values, strata = self.sizes - sizes, rate.values[inside], rate.strata[inside]
        means = np.bincount(rate.strata, rate.values * ~inside) / rest.clip(min=1)
        own, others = values.mean(), np.where(rest[strata], means[strata], values).mean()
        # The test weighs the classes otherwise than these two figures do. If they point two ways, nothing is clear.
        return float(own), float(others), max(0, np.sign(own - others) * by_group.sum()) / math.sqrt(variance)
