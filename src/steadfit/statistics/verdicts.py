"""Whether two runs differ, at a false discovery rate of 5% over all pairs of a dataset's runs."""

import math
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtr

from steadfit.metrics import Metric, jackknife
from steadfit.metrics.numbers import R2, RMSE
from steadfit.statistics.intervals import ALPHA, Interval, Scored, TestSet, Variance, failures_allowed, student
from steadfit.tasks.interface import Constant

# Three seeds often agree by luck. Counting their variance this many times over, in the degrees of freedom alone,
# keeps false verdicts at 5% in benchmarks/verdicts.py.
SEED_CAUTION = 6
NEGLIGIBLE, NEGLIGIBLE_SHARE = 0.01, 0.1  # a gap does not matter below both a point, and this share of the error
POWER_QUANTILE = 0.84  # advice aims at a chance of 80% for a verdict
UNSHARED = 0.11  # of the leader's allowance for unseen failures is a standard error. Most would hit both runs.
MOST_SEEDS = 10  # that advice adds
MOST_GROWTH = 100_000  # times the examples, that advice asks for

Verdict = Literal["worse", "better", "unclear"]


class Advice(NamedTuple):
    """What would settle a gap of the size that was seen."""

    more_seeds: int  # for each run
    folds: bool  # whether every example has to be tested


@dataclass(frozen=True)
class Difference(Interval):
    verdict: Verdict
    negligible: bool = False  # of an unclear one: no gap within the interval is large enough to matter
    advice: Advice | None = None

    def figures(self) -> dict[str, float | str]:
        """As each comparison.json has them."""
        return {"difference": self.value, "low": self.low, "high": self.high, "verdict": self.verdict}


class PairwiseTests:
    def __init__(self, test_set: TestSet, runs: dict[str, Scored], testable: int = 0) -> None:
        """Benjamini and Hochberg's rule sets the level. All pairs count, since any run could have been the leader.

        `testable` is the number of examples that cross-validation would test, if the dataset allows it.
        """
        self.test_set, self.runs, self.testable = test_set, runs, testable
        self.p_values = {
            frozenset(pair): _Gap(test_set, *map(runs.__getitem__, pair)).p_value() for pair in combinations(runs, 2)
        }
        p_values = np.sort([*self.p_values.values()])
        pairs = len(p_values)
        found = int(max(np.flatnonzero(p_values < ALPHA * np.arange(1, pairs + 1) / pairs) + 1, default=0))
        # A second stage, as Benjamini, Krieger and Yekutieli have it: only the pairs left may be truly equal.
        self.alpha = ALPHA * min(1, max(found, 1) / max(pairs - found, 1))

    def verdict(self, run: str, other: str) -> Verdict:
        if self.p_values[frozenset((run, other))] >= self.alpha or self.test_set.group_count < 2:
            return "unclear"
        gap = self.runs[run].by_seed.mean() - self.runs[other].by_seed.mean()
        return "better" if self.test_set.metric.direction * gap > 0 else "worse"

    def difference(self, run: str, other: str) -> Difference:
        """`run` minus `other`. The interval has the rule's level, so it leaves out zero exactly for a verdict."""
        test_set, theirs = self.test_set, float(self.runs[other].by_seed.mean())
        gap, metric = _Gap(test_set, self.runs[run], self.runs[other]), test_set.metric
        margin = gap.margin(self.alpha)
        lowest, highest = (bound - theirs for bound in metric.bounds)  # no end may imply a score that cannot be
        low, high = max(gap.value - margin, lowest), min(gap.value + margin, highest)
        if test_set.group_count < 2:  # one group says nothing of any other
            low, high = (bound if math.isfinite(bound) else end for bound, end in ((lowest, low), (highest, high)))
            return Difference(gap.value, low, high, "unclear")
        if (verdict := self.verdict(run, other)) != "unclear":
            return Difference(gap.value, low, high, verdict)
        error = abs(metric.best - theirs - gap.value / 2)
        negligible = max(-low, high) <= min(NEGLIGIBLE * (error if metric.relative else 1), NEGLIGIBLE_SHARE * error)
        return Difference(gap.value, low, high, "unclear", negligible, None if negligible else self._advice(gap))

    def examples_to_rule_out(self, run: str, other: str, loss: float) -> int | None:
        """How many a test would need to show that `run` is not worse by `loss`, if the gap stays as it was seen."""
        gap = _Gap(self.test_set, self.runs[run], self.runs[other])
        room = loss + self.test_set.metric.direction * gap.value
        for factor in np.geomspace(1, MOST_GROWTH, 500).tolist():
            variance, degrees = gap.variance(factor=factor)
            if (student(degrees, self.alpha) + POWER_QUANTILE) * math.sqrt(variance) < room:
                return math.ceil(factor * len(self.test_set.targets))
        return None

    def _advice(self, gap: "_Gap") -> Advice | None:
        """Only what the data at hand allows: more seeds, or else cross-validation, with more seeds if need be."""
        for factor in (1, max(1, self.testable / len(self.test_set.targets))):
            for seeds in range(MOST_SEEDS + 1):
                variance, degrees = gap.variance(seeds, factor)
                if (student(degrees, self.alpha) + POWER_QUANTILE) * math.sqrt(variance) < abs(gap.value):
                    return Advice(seeds, factor > 1)
        return None


def is_at_chance(test_set: TestSet, run: Scored, constant: Constant, outputs: np.ndarray) -> bool:
    """Whether the test fails to show that the run's models beat both a constant answer and a random one.

    It asks about these models alone. Two seeds that differ widely say little of a third, but may both be far ahead.
    """
    targets, varies = test_set.targets, np.ptp(test_set.y) > 0
    if test_set.metric.curve and varies:  # one point of a curve shows too little
        test_set = TestSet(test_set.metric.curve, targets, test_set.folds, test_set.positive)
        run = test_set.score(outputs.argmax(2), outputs)
    if test_set.metric is R2:  # it asks the same as RMSE, and the doubt about the targets' variance is beside the point
        test_set = TestSet(RMSE, targets, test_set.folds)
        run = test_set.score(outputs[..., 0], outputs)
    if test_set.group_count < 2:  # it shows nothing either way
        return False
    run = replace(run, seed_variance=None, interaction=0, unseen=0)
    metric, chance, band = test_set.metric, test_set.chance(constant), test_set.interval(run)
    least = band.low if metric.direction > 0 else band.high  # the worst score within the interval

    def beats(score: float) -> bool:
        return metric.direction * (least - score) > 0

    if metric.at_random and varies and not beats(metric.at_random(targets.y)):
        return True
    gap, floor = _Gap(test_set, run, chance, with_tail=False), chance.by_seed[0]
    return not ((floor != metric.worst and beats(floor)) or metric.direction * gap.value > gap.margin(ALPHA))


class _Gap:
    def __init__(self, test_set: TestSet, run: Scored, other: Scored, *, with_tail: bool = True) -> None:
        self.value = float(run.by_seed.mean() - other.by_seed.mean())
        self.test_set, self.runs = test_set, (run, other)
        by_group = run.without_group - other.without_group
        self.degrees = test_set.degrees_for(by_group)
        self.mistake = max(test_set.mistake(own, with_tail) for own in self.runs)
        leader = run if test_set.metric.direction * self.value > 0 else other
        self.unseen = UNSHARED * leader.unseen if with_tail else 0
        self.size = test_set.effective_size(run.without_example - other.without_example, by_group)
        # Both the jackknife and the seeds' variance hold the seeds' luck on single examples. It counts once.
        self.sampling = max(
            0.0, jackknife.variance(by_group) - sum(own.interaction / len(own.by_seed) for own in self.runs)
        )

    def margin(self, alpha: float) -> float:
        variance, degrees = self.variance()
        return student(degrees, alpha) * math.sqrt(variance)

    def p_value(self) -> float:
        variance, degrees = self.variance()
        return float(2 * stdtr(degrees, -abs(self.value) / math.sqrt(variance)))

    def variance(self, more_seeds: int = 0, factor: float = 1) -> Variance:
        """As it is, or as it would be with more seeds and `factor` times the examples."""
        # Two runs that never disagree here may still disagree elsewhere, so imagine one more win for each.
        sampling = self.sampling / factor + 2 * (self.mistake / self.size / factor) ** 2
        if self.unseen:
            examples = len(self.test_set.targets)
            sampling += (self.unseen * failures_allowed(examples * factor) / failures_allowed(examples)) ** 2
        sampling_degrees = self.degrees * factor
        parts = []
        # A run with one seed is taken to vary like the other.
        lone = sum(1 / (1 + more_seeds) for run in self.runs if not run.seed_variance)
        for run in self.runs:
            if run.seed_variance:
                (variance, degrees), count = run.seed_variance, len(run.by_seed)
                variance -= run.interaction * (1 - 1 / factor)
                degrees *= (count + more_seeds - 1) / (count - 1)
                parts.append(Variance(variance * (1 / (count + more_seeds) + lone), degrees))
        if (seeds := sum(part.value for part in parts)) < 1e-20 * self.mistake**2:
            return Variance(sampling, sampling_degrees)
        # Welch's degrees of freedom, where the two parts are equal; and each run has only its own seeds to go by.
        degrees = seeds / max(part.value / part.degrees_of_freedom for part in parts)
        degrees = min(degrees, 2 * min(part.degrees_of_freedom for part in parts))
        weight = SEED_CAUTION * seeds / (SEED_CAUTION * seeds + sampling)
        return Variance(seeds + sampling, 1 / (weight**2 / degrees + (1 - weight) ** 2 / sampling_degrees))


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
