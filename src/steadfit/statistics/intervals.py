"""A run's score on the test set, its variances, and its interval."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from steadfit.data.store import Store
from steadfit.imports import scipy
from steadfit.metrics import Metric, Predictions, jackknife
from steadfit.metrics.classes import ACCURACY
from steadfit.schema.processed import DatasetInfo
from steadfit.targets import Targets
from steadfit.tasks.interface import Constant, Rate
from steadfit.tasks.registry import stored_targets, task_of

ALPHA = 0.05
# For errors with a heavy tail, as benchmarks/verdicts.py checks them:
TAIL_DEGREES = 2  # of freedom, for each example that a variance rests on in effect
TAIL = 0.7  # of the worst example's effect on a score is imagined once more
# A small test may hold none of the rare failures that make up much of a squared error, such as one dear house in 200.
ALLOWED_FAILURES = 0.018  # the share of such failures that the smallest test allows for
SHOWS_FAILURES = 600  # examples. The allowance falls to zero here, where 19 tests in 20 hold one.


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


class Variance(NamedTuple):
    value: float
    degrees_of_freedom: float  # how well it is known


@dataclass(frozen=True)
class Scored:
    """One run on the test set."""

    by_seed: np.ndarray
    without_example: np.ndarray  # the mean score with each example left out in turn
    without_group: np.ndarray  # the same for each group
    seed_variance: Variance | None  # of one seed's score. None with a single seed.
    interaction: float = 0.0  # the part of that which comes from luck on single examples, and falls as they grow
    unseen: float = 0.0  # how much worse the score would be with the failures that this test may have missed


class TestSetSummary(NamedTuple):
    examples: int
    groups: int | None
    folds: int
    constant: Constant  # the answer of a model that sees no input
    floor: float  # its score


class TestSet:
    """A test set, as a sample of the examples that a model will meet."""

    def __init__(self, metric: Metric, targets: Targets, folds: np.ndarray | None = None, positive: int = 1) -> None:
        self.metric, self.targets, self.y, self.positive = metric, targets, targets.y, positive
        self.examples = np.arange(len(targets))
        self.folds = np.zeros_like(self.examples) if folds is None else folds
        self.groups = np.unique(targets.groups, return_inverse=True)[1]
        self.group_count = int(self.groups.max()) + 1
        # An example of a rare class, or a large group, carries more of the score. The sample is smaller in effect.
        weights = metric.weights(self.y, positive)
        weights /= weights.sum()
        group_weights = np.bincount(self.groups, weights)
        self.effective_examples = float(1 / np.sum(weights**2))
        self.effective_groups = float(1 / np.sum(group_weights**2))
        self.degrees_of_freedom = max(1.0, float(np.sum(group_weights**2) ** 2 / np.sum(group_weights**4)) - 1)

    @classmethod
    def of(cls, store: Store, metric: Metric) -> Self:
        rows, folds = store.held_out("test")
        return cls(metric, stored_targets(store, rows), folds, store.info.positive)

    def summary(self, info: DatasetInfo) -> TestSetSummary:
        constant, groups = task_of(info).constant(info), self.group_count if info.grouped else None
        return TestSetSummary(len(self.targets), groups, info.folds, constant, self.chance(constant).by_seed[0])

    def chance(self, constant: Constant) -> Scored:
        """A model that always gives that answer. It has no luck of seeds."""
        outputs = np.broadcast_to(constant.outputs, (1, len(self.targets), len(constant.outputs)))
        scored = self.score(np.broadcast_to(constant.predicted, (1, *self.y.shape)), outputs)
        return replace(scored, by_seed=scored.by_seed.repeat(2), seed_variance=Variance(0, math.inf))

    def score(self, predicted: np.ndarray, outputs: np.ndarray | None = None) -> Scored:
        """`predicted` is (seeds, examples). A metric that reads only those needs no `outputs`."""
        by_seed = zip(predicted if outputs is None else outputs, predicted, strict=True)
        seeds = [Predictions(self.y, *own, self.positive) for own in by_seed]
        scores = np.array([*map(self.metric.score, seeds)])
        without_group = without_example = np.array([self.metric.without(own, self.examples) for own in seeds])
        if self.group_count < len(self.targets):
            without_group = np.array([self.metric.without(own, self.groups) for own in seeds])
        means = without_example.mean(0), without_group.mean(0)
        unseen = self._unseen(seeds, scores)
        if len(scores) == 1:
            return Scored(scores, *means, None, unseen=unseen)
        seed_variance = self._seed_variance(scores, without_example)
        interaction = sum(map(jackknife.variance, without_group - means[1])) / (len(scores) - 1)
        return Scored(scores, *means, seed_variance, min(interaction, seed_variance.value), unseen)

    def _unseen(self, seeds: list[Predictions], scores: np.ndarray) -> float:
        with_failures, share = self.metric.with_failures, failures_allowed(len(self.targets))
        if not (with_failures and share):
            return 0.0
        return abs(float(np.mean([with_failures(seed, share) for seed in seeds]) - scores.mean()))

    def _seed_variance(self, by_seed: np.ndarray, without_example: np.ndarray) -> Variance:
        """A seed's folds are trained independently, so each fold's share of the score adds degrees of freedom."""
        if self.metric.curve:  # its bootstrap does not tell each example's share
            return Variance(float(by_seed.var(ddof=1)), len(by_seed) - 1)
        influence = without_example.mean(1, keepdims=True) - without_example
        shares = [
            np.bincount(self.folds, whole / len(own) + own) for whole, own in zip(by_seed, influence, strict=True)
        ]
        by_fold = np.var(shares, axis=0, ddof=1)
        effective_folds = by_fold.sum() ** 2 / np.sum(by_fold**2) if by_fold.max() > 1e-20 else len(by_fold)
        return Variance(float(by_fold.sum()), float(effective_folds) * (len(by_seed) - 1))

    def interval(self, run: Scored) -> Interval:
        """The interval for the sample of examples, widened by Student's for the seeds."""
        mean = float(run.by_seed.mean())
        sampling = jackknife.variance(run.without_group)
        size = self.effective_size(run.without_example, run.without_group)
        variance, degrees = run.seed_variance or (0, 1)
        seeds = student(degrees, ALPHA) * math.sqrt(variance / len(run.by_seed))
        if not self.metric.is_share:
            below, above = self._error_margins(run, sampling, size)
        elif self.group_count < 2:
            return Interval(mean, 0.0, 1.0)
        else:
            below, above = self._share_margins(mean, sampling, size)
        lowest, highest = self.metric.bounds
        return Interval(
            mean, max(lowest, mean - math.hypot(below, seeds)), min(highest, mean + math.hypot(above, seeds))
        )

    def _error_margins(self, run: Scored, sampling: float, size: float) -> tuple[float, float]:
        """A few large mistakes make up most of the distance from the best score, so the margins grow with it."""
        error, degrees = abs(run.by_seed.mean() - self.metric.best), self.degrees_for(run.without_group)
        margin = student(degrees, ALPHA) * math.sqrt(sampling + (self.mistake(run) / size) ** 2)
        better = error if self.group_count < 2 else -error * math.expm1(-margin / max(error, margin))
        worse = max(margin, error * math.expm1(margin / max(error, margin))) + run.unseen
        return (worse, better) if self.metric.direction > 0 else (better, worse)

    def _share_margins(self, mean: float, sampling: float, size: float) -> tuple[float, float]:
        """Clopper and Pearson's, for the effective size, with Korn and Graubard's correction for few groups."""
        size *= self.metric.answers(self.y)
        if sampling * size > mean * (1 - mean) > 0:
            size = mean * (1 - mean) / sampling
        size *= min(1, (student(len(self.targets) - 1, ALPHA) / student(self.degrees_of_freedom, ALPHA)) ** 2)
        right, wrong = size * mean, size * (1 - mean)
        below = mean - scipy.special.betaincinv(right, wrong + 1, ALPHA / 2) if right else 0
        return below, scipy.special.betaincinv(right + 1, wrong, 1 - ALPHA / 2) - mean if wrong > 0 else 0

    def recall_and_precision(self, predicted: np.ndarray) -> dict[str, Interval]:
        """Of the positive class, for one model's answers. Each is left out if there is nothing to count."""
        found = {}
        for name, among in (("recall", self.y == self.positive), ("precision", predicted == self.positive)):
            if among.any():
                part = TestSet(ACCURACY, self.targets.take(among))
                found[name] = part.interval(part.score(predicted[None, among]))
        return found

    def mistake(self, run: Scored, with_tail: bool = True) -> float:
        """About the most that one more example could cost. With no bound on it, the worst one seen is the guide."""
        if not self.metric.relative:
            return self.metric.mistake
        usual = self.metric.mistake * max(abs(run.by_seed.mean() - self.metric.best), 1e-60)
        return max(usual, with_tail * TAIL * len(self.targets) * float(np.ptp(run.without_example)))

    def degrees_for(self, without_group: np.ndarray) -> float:
        """Of a jackknife's variance. Errors have no bound, so a few examples may make up most of it."""
        if not self.metric.relative or not np.ptp(without_group):
            return self.degrees_of_freedom
        squares = np.square((without_group - without_group.mean()) / np.ptp(without_group))
        return min(self.degrees_of_freedom, TAIL_DEGREES * squares.sum() ** 2 / np.square(squares).sum())

    def effective_size(self, without_example: np.ndarray, without_group: np.ndarray) -> float:
        """How many independent examples the sample is worth: fewer, the more alike a group's examples behave."""
        by_example = jackknife.variance(without_example)
        if self.group_count < 2 or by_example < 1e-20:  # one group, or rounding alone, shows nothing
            return min(self.effective_groups, self.effective_examples)
        size = self.effective_examples * by_example / max(jackknife.variance(without_group), by_example)
        return min(max(size, self.effective_groups), self.effective_examples)


def failures_allowed(examples: float) -> float:
    """The share of unseen failures that a test of this size has to allow for."""
    return ALLOWED_FAILURES * max(0, 1 - examples / SHOWS_FAILURES)


def score_interval(metric: Metric, targets: Targets, predictions: Predictions) -> Interval:
    """One model's score."""
    sample = TestSet(metric, targets, positive=predictions.positive)
    return sample.interval(sample.score(predictions.predicted[None], predictions.outputs[None]))


def share_of(hits: np.ndarray, groups: np.ndarray) -> Interval:
    """The share of true values among `hits`."""
    sample = TestSet(ACCURACY, Targets("classes", np.ones(len(hits), int), groups))
    return sample.interval(sample.score(hits[None].astype(int)))


def share_inside(targets: Targets, outputs: np.ndarray) -> Interval:
    """Of the targets that lie between their `low` and `high`."""
    return share_of((outputs[:, 1] <= targets.y) & (targets.y <= outputs[:, 2]), targets.groups)


def label_rates(targets: Targets, predicted: np.ndarray) -> list[dict[str, Interval]]:
    """The recall and precision of each of several labels."""
    samples = (TestSet(ACCURACY, Targets("classes", y, targets.groups)) for y in targets.y.T.astype(int))
    return [*map(TestSet.recall_and_precision, samples, predicted.T.astype(int))]


def rate_interval(rate: Rate, among: np.ndarray, groups: np.ndarray) -> Interval | None:
    """Over the examples that `among` marks. None if the rate has no value for them."""
    is_taken = among[rate.rows]
    values, groups = rate.values[is_taken], groups[rate.rows[is_taken]]
    if not len(values):
        return None
    if values.dtype == bool:
        return share_of(values, groups)
    sample = TestSet(rate.shown_as, Targets("numbers", np.zeros(len(values), int), groups))
    if not rate.signed:
        return sample.interval(sample.score(values[None].astype(float)))
    mean, variance = float(values.mean()), jackknife.variance(jackknife.mean_without(sample.groups, values))
    margin = student(sample.degrees_of_freedom, ALPHA) * math.sqrt(variance) if sample.group_count > 1 else math.inf
    return Interval(mean, mean - margin, mean + margin)


def student(degrees_of_freedom: float, alpha: float) -> float:
    """The quantile of Student's t that leaves `alpha` in both tails together."""
    return float(scipy.special.stdtrit(degrees_of_freedom, 1 - alpha / 2))
