"""Whether two runs differ, at a false discovery rate of 5% over all pairs of a dataset's runs."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtr

from steadfit.metrics import direction
from steadfit.statistics import jackknife
from steadfit.statistics.intervals import ALPHA, Interval, Scored, TestSet, Variance, student

# Three seeds often agree by luck. Counting their variance this many times over, in the degrees of freedom alone,
# keeps false verdicts at 5% in benchmarks/verdicts.py.
SEED_CAUTION = 6
NEGLIGIBLE_GAP, NEGLIGIBLE_SHARE = 0.005, 0.05  # a gap below both this, and this share of the error, does not matter
POWER_QUANTILE = 0.84  # advice aims at a chance of 80% for a verdict
MORE_SEEDS = range(1, 31)
EXAMPLE_FACTORS = np.geomspace(1.2, 1000, 60).tolist()

Verdict = Literal["worse", "better", "unclear"]


class Advice(NamedTuple):
    """What would settle a gap of the size that was seen."""

    more_seeds: int  # for each run
    examples: int | None  # in all, if more are needed


@dataclass(frozen=True)
class Difference(Interval):
    verdict: Verdict
    negligible: bool = False  # of an unclear one: the gap that was seen is too small to matter
    advice: Advice | None = None


class PairwiseTests:
    def __init__(self, test_set: TestSet, runs: dict[str, Scored]) -> None:
        """Benjamini and Hochberg's rule sets the level. All pairs count, since any run could have been the leader."""
        self.test_set, self.runs = test_set, runs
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
        return "better" if direction(self.test_set.metric) * gap > 0 else "worse"

    def difference(self, run: str, other: str) -> Difference:
        """`run` minus `other`. The interval has the rule's level, so it leaves out zero exactly for a verdict."""
        test_set, theirs = self.test_set, float(self.runs[other].by_seed.mean())
        gap, is_loss = _Gap(test_set, self.runs[run], self.runs[other]), test_set.metric == "log_loss"
        margin = gap.margin(self.alpha)
        # No bound may imply a score below 0 or past 100%.
        low, high = max(gap.value - margin, -theirs), min(gap.value + margin, math.inf if is_loss else 1 - theirs)
        if test_set.group_count < 2:  # one group says nothing of any other
            return Difference(gap.value, -theirs, high if is_loss else 1 - theirs, "unclear")
        if (verdict := self.verdict(run, other)) != "unclear":
            return Difference(gap.value, low, high, verdict)
        error = theirs + gap.value / 2 if is_loss else 1 - theirs - gap.value / 2
        negligible = abs(gap.value) <= min(NEGLIGIBLE_GAP, NEGLIGIBLE_SHARE * error) + 1e-12
        return Difference(gap.value, low, high, "unclear", negligible, None if negligible else self._advice(gap))

    def _advice(self, gap: "_Gap") -> Advice | None:
        """More seeds if they are enough, since they cost only time; else more examples; else both."""
        plans = [(seeds, 1.0) for seeds in MORE_SEEDS]
        plans += [(seeds, factor) for seeds in (0, 3, 10, 30) for factor in EXAMPLE_FACTORS]
        for seeds, factor in plans:
            variance, degrees = gap.variance(seeds, factor)
            if (student(degrees, self.alpha) + POWER_QUANTILE) * math.sqrt(variance) < abs(gap.value):
                examples = float(f"{factor * len(self.test_set.labels):.2g}")
                return Advice(seeds, int(examples) if factor > 1 else None)
        return None


class _Gap:
    def __init__(self, test_set: TestSet, run: Scored, other: Scored) -> None:
        self.value = float(run.by_seed.mean() - other.by_seed.mean())
        self.test_set, self.runs = test_set, (run, other)
        by_group = run.without_group - other.without_group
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
        sampling = self.sampling / factor + 2 / (self.size * factor) ** 2
        sampling_degrees = self.test_set.degrees_of_freedom * factor
        parts = []
        lone = sum(
            1 / (1 + more_seeds) for run in self.runs if not run.seed_variance
        )  # taken to vary like the other run
        for run in self.runs:
            if run.seed_variance:
                (variance, degrees), count = run.seed_variance, len(run.by_seed)
                variance -= run.interaction * (1 - 1 / factor)
                degrees *= (count + more_seeds - 1) / (count - 1)
                parts.append(Variance(variance * (1 / (count + more_seeds) + lone), degrees))
        if (seeds := sum(part.value for part in parts)) < 1e-20:
            return Variance(sampling, sampling_degrees)
        # Welch's degrees of freedom, where the two parts are equal; and each run has only its own seeds to go by.
        degrees = seeds / max(part.value / part.degrees_of_freedom for part in parts)
        degrees = min(degrees, 2 * min(part.degrees_of_freedom for part in parts))
        weight = SEED_CAUTION * seeds / (SEED_CAUTION * seeds + sampling)
        return Variance(seeds + sampling, 1 / (weight**2 / degrees + (1 - weight) ** 2 / sampling_degrees))
