"""Whether a run's score differs from another run's, from chance, or from its score on new data.

"The interval of a difference" in docs/statistics.md gives the method, and defines S, E and t.
"""

import math
from collections.abc import Sequence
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
# Most unseen failures would hit both runs, so only this share of the leader's allowance counts, as a standard error.
UNSHARED = 0.11
NEGLIGIBLE, NEGLIGIBLE_SHARE = 0.01, 0.1  # a gap does not matter below both a point, and this share of the error
POWER_QUANTILE = 0.84  # advice aims at a chance of 80% for a verdict
MOST_SEEDS, MOST_GROWTH = 10, 100_000  # advice asks for at most so many more seeds, and so many times the examples

Verdict = Literal["worse", "better", "unclear"]


class Advice(NamedTuple):
    """What would settle a gap of the size that was seen."""

    more_seeds: int  # for each run
    folds: bool  # whether every example has to be tested


@dataclass(frozen=True)
class Difference(Interval):
    verdict: Verdict
    negligible: bool = False  # it is unclear, but no gap within the interval is large enough to matter
    advice: Advice | None = None

    def figures(self) -> dict[str, float | str]:
        """Returns its keys in comparison.json."""
        return {"difference": self.value, "low": self.low, "high": self.high, "verdict": self.verdict}


class PairedGap:
    """One run's score minus another's on the same examples, and the variance S + E of that gap."""

    def __init__(self, test_set: TestSet, run: Scored, other: Scored, *, with_tail: bool = True) -> None:
        """Without `with_tail`, nothing is allowed for rare large errors."""
        self.value = float(run.by_seed.mean() - other.by_seed.mean())
        self.test_set, self.runs, self.examples = test_set, (run, other), len(test_set.targets)
        by_group = run.without_group - other.without_group
        # The jackknife holds the seeds' luck on single examples, which S has too. So it is taken out here.
        in_both = sum(scored.interaction / len(scored.by_seed) for scored in self.runs)
        self.sampling = max(0.0, jackknife.variance(by_group) - in_both)
        self.degrees = test_set.degrees_for(by_group)
        self.size = test_set.effective_size(run.without_example - other.without_example, by_group)
        self.mistake = max(test_set.mistake(scored, with_tail) for scored in self.runs)
        leader = run if test_set.metric.direction * self.value > 0 else other
        self.unseen = UNSHARED * leader.unseen if with_tail else 0

    def _luck_of_seeds(self, more_seeds: int, growth: float) -> list[Variance]:
        """Returns each run's part of S. A run with one seed is taken to vary like the other, whose part covers both."""
        for_lone_run = sum(1 / (1 + more_seeds) for run in self.runs if not run.seed_variance)
        parts = []
        for run in self.runs:
            if run.seed_variance:
                seeds = len(run.by_seed)
                variance, degrees = run.seed_variance
                variance -= run.interaction * (1 - 1 / growth)
                degrees *= (seeds + more_seeds - 1) / (seeds - 1)
                parts.append(Variance(variance * (1 / (seeds + more_seeds) + for_lone_run), degrees))
        return parts

    def _luck_of_examples(self, growth: float) -> Variance:
        """Returns E. Two runs that never disagree here may still disagree elsewhere, so each gets an imagined win."""
        variance = self.sampling / growth + 2 * (self.mistake / self.size / growth) ** 2
        if self.unseen:
            variance += (self.unseen * failures_allowed(self.examples * growth) / failures_allowed(self.examples)) ** 2
        return Variance(variance, self.degrees * growth)

    def variance(self, more_seeds: int = 0, growth: float = 1) -> Variance:
        """Returns S + E as it is, or as it would be with more seeds and `growth` times the examples."""
        parts = self._luck_of_seeds(more_seeds, growth)
        seeds = sum(part.value for part in parts)
        sampling, sampling_degrees = self._luck_of_examples(growth)
        if seeds < 1e-20 * self.mistake**2:
            return Variance(sampling, sampling_degrees)
        # The degrees of freedom of S equal Welch's where its two parts are equal, and are fewer otherwise.
        degrees = seeds / max(part.value / part.degrees_of_freedom for part in parts)
        degrees = min(degrees, 2 * min(part.degrees_of_freedom for part in parts))
        # Satterthwaite's formula joins them with those of E.
        weight = SEED_CAUTION * seeds / (SEED_CAUTION * seeds + sampling)
        return Variance(seeds + sampling, 1 / (weight**2 / degrees + (1 - weight) ** 2 / sampling_degrees))

    def margin(self, alpha: float) -> float:
        variance, degrees = self.variance()
        return student(degrees, alpha) * math.sqrt(variance)

    def p_value(self) -> float:
        variance, degrees = self.variance()
        return float(2 * stdtr(degrees, -abs(self.value) / math.sqrt(variance)))

    def difference(self, alpha: float) -> Difference:
        """Its interval leaves out zero exactly when there is a verdict."""
        metric, margin = self.test_set.metric, self.margin(alpha)
        other_score = float(self.runs[1].by_seed.mean())
        lowest, highest = (bound - other_score for bound in metric.bounds)  # no end may imply an impossible score
        low, high = max(self.value - margin, lowest), min(self.value + margin, highest)
        if self.test_set.group_count < 2:  # one group says nothing of any other, so any possible gap may be true
            low = lowest if math.isfinite(lowest) else low
            high = highest if math.isfinite(highest) else high
            return Difference(self.value, low, high, "unclear")
        if self.p_value() < alpha:
            return Difference(self.value, low, high, "better" if metric.direction * self.value > 0 else "worse")
        negligible = max(-low, high) <= negligible_gap(metric, abs(metric.best - other_score - self.value / 2))
        return Difference(self.value, low, high, "unclear", negligible)

    def detectable(self, alpha: float, more_seeds: int, growth: float) -> float:
        """Returns the smallest true gap that would probably get a verdict, with more seeds and examples."""
        variance, degrees = self.variance(more_seeds, growth)
        return (student(degrees, alpha) + POWER_QUANTILE) * math.sqrt(variance)


def judged_together(gaps: Sequence[PairedGap], alpha: float = ALPHA) -> list[Difference]:
    """Gives verdicts by Holm's method, so that the chance of any false one among them is at most `alpha`."""
    undecided = len(gaps)
    for p_value in sorted(gap.p_value() for gap in gaps)[:-1]:
        if p_value >= alpha / undecided:
            break
        undecided -= 1
    return [gap.difference(alpha / undecided) for gap in gaps]


class PairwiseTests:
    """Verdicts on a dataset's runs, at a false discovery rate of 5%. All pairs count, since any run could have led."""

    def __init__(self, test_set: TestSet, runs: dict[str, Scored], testable: int = 0) -> None:
        """`testable` is the number of examples that cross-validation would test, if the dataset allows it."""
        self.test_set, self.runs, self.testable = test_set, runs, testable
        p_values = np.sort([self._gap(*pair).p_value() for pair in combinations(runs, 2)])
        pairs = len(p_values)
        # Benjamini and Hochberg's rule finds so many pairs that differ.
        found = int(max(np.flatnonzero(p_values < ALPHA * np.arange(1, pairs + 1) / pairs) + 1, default=0))
        # Only the other pairs may be truly equal, as in the second stage of Benjamini, Krieger and Yekutieli.
        self.alpha = ALPHA * min(1, max(found, 1) / max(pairs - found, 1))

    def _gap(self, run: str, other: str) -> PairedGap:
        return PairedGap(self.test_set, self.runs[run], self.runs[other])

    def verdict(self, run: str, other: str) -> Verdict:
        return self._gap(run, other).difference(self.alpha).verdict

    def difference(self, run: str, other: str) -> Difference:
        """Returns `run` minus `other`."""
        gap = self._gap(run, other)
        difference = gap.difference(self.alpha)
        if difference.verdict != "unclear" or difference.negligible or self.test_set.group_count < 2:
            return difference
        return replace(difference, advice=self._advice(gap))

    def _advice(self, gap: PairedGap) -> Advice | None:
        """Tries what the data at hand allows: more seeds, or else cross-validation, with more seeds if need be."""
        for growth in (1, max(1, self.testable / gap.examples)):
            for seeds in range(MOST_SEEDS + 1):
                if gap.detectable(self.alpha, seeds, growth) < abs(gap.value):
                    return Advice(seeds, growth > 1)
        return None

    def examples_to_rule_out(self, run: str, other: str, loss: float) -> int | None:
        """Returns how many examples would show that `run` is not worse by `loss`, if the gap stays as it was seen."""
        gap = self._gap(run, other)
        room = loss + self.test_set.metric.direction * gap.value
        for growth in np.geomspace(1, MOST_GROWTH, 500).tolist():
            if gap.detectable(self.alpha, 0, growth) < room:
                return math.ceil(growth * gap.examples)
        return None


def negligible_gap(metric: Metric, error: float) -> float:
    """Returns the largest gap that does not matter, between scores that lie about `error` from the best possible."""
    return min(NEGLIGIBLE * (error if metric.relative else 1), NEGLIGIBLE_SHARE * error)


def is_at_chance(test_set: TestSet, run: Scored, constant: Constant, outputs: np.ndarray) -> bool:
    """Whether the test fails to show that the run's models beat both a constant answer and a random one.

    It asks about these models alone. Two seeds that differ widely say little of a third, but may both be far ahead.
    """
    targets = test_set.targets
    targets_vary = np.ptp(targets.y) > 0
    if test_set.metric.curve and targets_vary:  # one point of a curve shows too little, so the whole curve is judged
        test_set = TestSet(test_set.metric.curve, targets, test_set.folds, test_set.positive)
        run = test_set.score(outputs.argmax(2), outputs)
    if test_set.metric is R2:  # RMSE answers the same question, without the doubt about the targets' variance
        test_set = TestSet(RMSE, targets, test_set.folds)
        run = test_set.score(outputs[..., 0], outputs)
    if test_set.group_count < 2:  # one group shows nothing either way
        return False
    metric = test_set.metric
    run = replace(run, seed_variance=None, interaction=0, unseen=0)
    band = test_set.interval(run)

    def band_beats(score: float) -> bool:
        return band.low > score if metric.direction > 0 else band.high < score

    if metric.at_random and targets_vary and not band_beats(metric.at_random(targets.y, targets.scaled_weights)):
        return True
    chance = test_set.chance(constant)
    if chance.by_seed[0] != metric.worst and band_beats(chance.by_seed[0]):
        return False
    gap = PairedGap(test_set, run, chance, with_tail=False)
    beats_constant = metric.direction * gap.value > gap.margin(ALPHA)
    return not beats_constant


@dataclass(frozen=True)
class Agreement(Interval):
    """The score on new data minus the test score."""

    verdict: Literal["worse", "better", "agrees"]


def agreement(metric: Metric, new: Interval, test: Interval, seed_scores: np.ndarray) -> Agreement:
    """Returns Newcombe's interval for two independent samples. It combines their intervals, so it suits every metric.

    The test score is a mean over seeds, and the new score is one seed's, so the seeds' spread widens the interval.
    """
    gap = new.value - test.value
    seeds = student(math.inf, ALPHA) * float(np.std(seed_scores))
    low = gap - math.hypot(new.value - new.low, test.high - test.value, seeds)
    high = gap + math.hypot(new.high - new.value, test.value - test.low, seeds)
    if low <= 0 <= high:
        return Agreement(gap, low, high, "agrees")
    return Agreement(gap, low, high, "better" if metric.direction * gap > 0 else "worse")
