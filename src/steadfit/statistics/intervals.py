"""A run's score on the test set, its variances, and its interval: "The interval of a score" in docs/statistics.md."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from steadfit.data.store import Store
from steadfit.imports import scipy
from steadfit.metrics import Metric, Predictions, jackknife
from steadfit.metrics.classes import ACCURACY
from steadfit.schema.processed import DatasetInfo
from steadfit.targets import Targets
from steadfit.tasks.interface import Constant
from steadfit.tasks.registry import stored_targets, task_of

ALPHA = 0.05
# "Rare large errors" in docs/statistics.md explains these four, and benchmarks/verdicts.py checks them.
TAIL = 0.7  # one more mistake is imagined, with this share of the worst example's effect
TAIL_DEGREES = 2  # the degrees of freedom for each of the examples that make up most of a variance
ALLOWED_FAILURES = 0.018  # the share of unseen failures, such as one dear house in 200, that a tiny test allows for
SHOWS_FAILURES = 600  # with so many examples 19 tests in 20 hold such a failure, so the allowance falls to zero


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
    interaction: float = 0.0  # the part of that variance which is luck on single examples, and falls with more of them
    unseen: float = 0.0  # how much worse the score would be with the failures that this test may have missed


class SeedScores(NamedTuple):
    """Each seed's score, and that with each example and each group left out."""

    scores: np.ndarray  # (seeds,)
    without_example: np.ndarray  # (seeds, examples)
    without_group: np.ndarray  # (seeds, groups)
    unseen: float  # as in `Scored`

    @classmethod
    def mean(cls, runs: Sequence["SeedScores"]) -> "SeedScores":
        """Averages runs seed by seed, since those that share a seed may share its luck."""
        return cls._make(sum(parts) / len(runs) for parts in zip(*runs, strict=True))


class TestSetSummary(NamedTuple):
    examples: int
    groups: int | None
    folds: int
    constant: Constant  # the answer of a model that sees no input
    floor: float  # its score
    is_weighted: bool = False


class TestSet:
    """A test set, as a sample of the examples that a model will meet. Call `score`, and then `interval` on that."""

    def __init__(self, metric: Metric, targets: Targets, folds: np.ndarray | None = None, positive: int = 1) -> None:
        self.metric, self.targets, self.y, self.positive = metric, targets, targets.y, positive
        self.examples = np.arange(len(targets))
        self.folds = np.zeros_like(self.examples) if folds is None else folds
        self.groups = np.unique(targets.groups, return_inverse=True)[1]
        self.group_count = int(self.groups.max()) + 1
        # Where a rare class, a large group or a heavy example carries much of the score, the sample is smaller in
        # effect (Kish's rule).
        weights = metric.emphasis(self.y, positive, targets.scaled_weights)
        weights = weights / weights.sum()
        group_weights = np.bincount(self.groups, weights)
        self.effective_examples = float(1 / np.sum(weights**2))
        self.effective_groups = float(1 / np.sum(group_weights**2))
        self.degrees_of_freedom = self.degrees_for_share = _degrees_of_freedom(group_weights)
        if targets.weights is not None:  # A share's effective size allows for them, with no variance to estimate.
            unweighted = np.bincount(self.groups, metric.emphasis(self.y, positive, np.ones(len(targets))))
            self.degrees_for_share = min(_degrees_of_freedom(unweighted), max(1.0, self.effective_groups - 1))

    @classmethod
    def of(cls, store: Store, metric: Metric) -> Self:
        rows, folds = store.held_out("test")
        return cls(metric, stored_targets(store, rows), folds, store.info.positive)

    def score(self, predicted: np.ndarray, outputs: np.ndarray | None = None) -> Scored:
        """`predicted` is (seeds, examples). A metric that reads only those needs no `outputs`."""
        return self.over_seeds(self.seed_scores(predicted, outputs))

    def seed_scores(self, predicted: np.ndarray, outputs: np.ndarray | None = None) -> SeedScores:
        metric = self.metric
        by_seed = zip(predicted if outputs is None else outputs, predicted, strict=True)
        seeds = [Predictions(self.y, *answers, self.positive, self.targets.weights) for answers in by_seed]
        scores = np.array([metric.score(seed) for seed in seeds])
        without_group = without_example = np.array([metric.without(seed, self.examples) for seed in seeds])
        if self.group_count < len(self.targets):
            without_group = np.array([metric.without(seed, self.groups) for seed in seeds])
        unseen, failures = 0.0, failures_allowed(len(self.targets))
        if metric.with_failures and failures:
            unseen = abs(float(np.mean([metric.with_failures(seed, failures) for seed in seeds]) - scores.mean()))
        return SeedScores(scores, without_example, without_group, unseen)

    def over_seeds(self, seeds: SeedScores) -> Scored:
        scores, without_example, without_group, unseen = seeds
        run = Scored(scores, without_example.mean(0), without_group.mean(0), None, unseen=unseen)
        if len(scores) == 1:
            return run
        seed_variance = self._seed_variance(scores, without_example)
        interaction = sum(map(jackknife.variance, without_group - run.without_group)) / (len(scores) - 1)
        return replace(run, seed_variance=seed_variance, interaction=min(interaction, seed_variance.value))

    def _seed_variance(self, scores: np.ndarray, without_example: np.ndarray) -> Variance:
        """A seed's folds are trained independently, so each fold's share of the score adds degrees of freedom."""
        if self.metric.curve:  # its bootstrap does not tell each example's share
            return Variance(float(scores.var(ddof=1)), len(scores) - 1)
        influence = without_example.mean(1, keepdims=True) - without_example
        shares = scores[:, None] / len(self.targets) + influence  # (seeds, examples). A seed's add up to its score.
        by_fold = np.var([np.bincount(self.folds, seed) for seed in shares], axis=0, ddof=1)
        effective_folds = by_fold.sum() ** 2 / np.sum(by_fold**2) if by_fold.max() > 1e-20 else len(by_fold)
        return Variance(float(by_fold.sum()), float(effective_folds) * (len(scores) - 1))

    def chance(self, constant: Constant) -> Scored:
        """Scores a model that always gives that answer. It stands as two equal seeds, since it is known not to vary."""
        outputs = np.broadcast_to(constant.outputs, (1, len(self.targets), len(constant.outputs)))
        scored = self.score(np.broadcast_to(constant.predicted, (1, *self.y.shape)), outputs)
        return replace(scored, by_seed=scored.by_seed.repeat(2), seed_variance=Variance(0, math.inf))

    def summary(self, info: DatasetInfo) -> TestSetSummary:
        constant = task_of(info).constant(info)
        groups = self.group_count if info.grouped else None
        return TestSetSummary(
            len(self.targets),
            groups,
            info.folds,
            constant,
            self.chance(constant).by_seed[0],
            self.targets.weights is not None,
        )

    def interval(self, run: Scored) -> Interval:
        """Returns the interval for the luck of the examples, with Student's margin for the seeds in quadrature."""
        mean = float(run.by_seed.mean())
        sampling = jackknife.variance(run.without_group)
        size = self.effective_size(run.without_example, run.without_group)
        if not self.metric.is_share:
            below, above = self._error_margins(run, sampling, size)
        elif self.group_count < 2:
            return Interval(mean, 0.0, 1.0)
        else:
            below, above = self._share_margins(mean, sampling, size)
        variance, degrees = run.seed_variance or (0, 1)
        seeds = student(degrees, ALPHA) * math.sqrt(variance / len(run.by_seed))
        low, high = mean - math.hypot(below, seeds), mean + math.hypot(above, seeds)
        lowest, highest = self.metric.bounds
        return Interval(mean, max(lowest, low), min(highest, high))

    def _share_margins(self, mean: float, sampling: float, size: float) -> tuple[float, float]:
        """Returns Clopper and Pearson's margins below and above a share, for a sample of that effective size."""
        size *= self.metric.answers(self.y)
        if sampling * size > mean * (1 - mean) > 0:  # the jackknife shows more variance than a binomial share has
            size = mean * (1 - mean) / sampling
        # Korn and Graubard's correction for few groups
        size *= min(1, (student(len(self.targets) - 1, ALPHA) / student(self.degrees_for_share, ALPHA)) ** 2)
        right, wrong = size * mean, size * (1 - mean)
        below = mean - scipy.special.betaincinv(right, wrong + 1, ALPHA / 2) if right else 0
        above = scipy.special.betaincinv(right + 1, wrong, 1 - ALPHA / 2) - mean if wrong > 0 else 0
        return below, above

    def _error_margins(self, run: Scored, sampling: float, size: float) -> tuple[float, float]:
        """Returns the jackknife's margins on a log scale, since a few large mistakes make up most of an error."""
        error = abs(run.by_seed.mean() - self.metric.best)
        degrees = self.degrees_for(run.without_group)
        margin = student(degrees, ALPHA) * math.sqrt(sampling + (self.mistake(run) / size) ** 2)
        log_margin = margin / max(error, margin)
        better = error if self.group_count < 2 else -error * math.expm1(-log_margin)
        worse = max(margin, error * math.expm1(log_margin)) + run.unseen
        return (worse, better) if self.metric.direction > 0 else (better, worse)

    def effective_size(self, without_example: np.ndarray, without_group: np.ndarray) -> float:
        """Returns how many independent examples the sample is worth: fewer, the more alike a group's behave."""
        by_example = jackknife.variance(without_example)
        if self.group_count < 2 or by_example < 1e-20:  # there is no variance to go by
            return min(self.effective_groups, self.effective_examples)
        size = self.effective_examples * by_example / max(jackknife.variance(without_group), by_example)
        return min(max(size, self.effective_groups), self.effective_examples)

    def mistake(self, run: Scored, with_tail: bool = True) -> float:
        """Returns about the most that one more example could cost. With no bound on it, the worst seen is the guide."""
        if not self.metric.relative:
            return self.metric.mistake
        usual = self.metric.mistake * max(abs(run.by_seed.mean() - self.metric.best), 1e-60)
        return max(usual, TAIL * len(self.targets) * float(np.ptp(run.without_example))) if with_tail else usual

    def degrees_for(self, without_group: np.ndarray) -> float:
        """Returns the degrees of freedom of a jackknife's variance: fewer, where a few large errors make it up."""
        if not self.metric.relative or not np.ptp(without_group):
            return self.degrees_of_freedom
        squares = np.square((without_group - without_group.mean()) / np.ptp(without_group))
        return min(self.degrees_of_freedom, TAIL_DEGREES * squares.sum() ** 2 / np.square(squares).sum())


def _degrees_of_freedom(group_weights: np.ndarray) -> float:
    """Satterthwaite's, for the variance of a mean over groups that carry these parts of it."""
    return max(1.0, float(np.sum(group_weights**2) ** 2 / np.sum(group_weights**4)) - 1)


def student(degrees_of_freedom: float, alpha: float) -> float:
    """Returns the quantile of Student's t that leaves `alpha` in both tails together."""
    return float(scipy.special.stdtrit(degrees_of_freedom, 1 - alpha / 2))


def failures_allowed(examples: float) -> float:
    """Returns the share of unseen failures that a test of this size has to allow for."""
    return ALLOWED_FAILURES * max(0, 1 - examples / SHOWS_FAILURES)


def score_interval(metric: Metric, targets: Targets, predictions: Predictions) -> Interval:
    """Returns the score of a single model, with its interval."""
    sample = TestSet(metric, targets, positive=predictions.positive)
    return sample.interval(sample.score(predictions.predicted[None], predictions.outputs[None]))


def share_interval(targets: Targets, hits: np.ndarray, rows: np.ndarray | slice = slice(None)) -> Interval:
    """Returns the share of true values among `hits`, which belong to these rows of the targets."""
    all_ones = replace(targets, form="classes", y=np.ones(len(targets), int))
    sample = TestSet(ACCURACY, all_ones.take(rows))
    return sample.interval(sample.score(hits[None].astype(int)))


def share_inside(targets: Targets, outputs: np.ndarray) -> Interval:
    """Returns the share of the targets that lie between their answer's `low` and `high`."""
    return share_interval(targets, (outputs[:, 1] <= targets.y) & (targets.y <= outputs[:, 2]))


def recall_and_precision(targets: Targets, predicted: np.ndarray, positive: int = 1) -> dict[str, Interval]:
    """Returns one model's, for the positive class. Either is left out if it has no example to count."""
    hits = targets.y == predicted
    counted = {"recall": targets.y == positive, "precision": predicted == positive}
    return {name: share_interval(targets, hits[rows], rows) for name, rows in counted.items() if rows.any()}


def label_rates(targets: Targets, predicted: np.ndarray) -> list[dict[str, Interval]]:
    """Returns the recall and precision of each of several labels."""
    by_label = zip(targets.y.T, predicted.T, strict=True)
    return [recall_and_precision(replace(targets, form="classes", y=y), answered) for y, answered in by_label]
