"""A run's score on the test set, its variances, and its interval."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, get_args

import numpy as np
from scipy.special import betaincinv, stdtrit

from steadfit.data.store import Store
from steadfit.metrics import ClassMetric, Measure, class_score, goal_of, is_loss, score
from steadfit.schema.processed import DatasetInfo
from steadfit.statistics import jackknife

ALPHA = 0.05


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


class TestSetSummary(NamedTuple):
    examples: int
    groups: int | None
    folds: int
    majority: tuple[str, float]  # the commonest class in training, and the score of knowing only the classes' shares


class TestSet:
    """A test set, as a sample of the examples that a model will meet. Without groups, each example is its own."""

    def __init__(
        self,
        metric: Measure,
        labels: np.ndarray,
        groups: np.ndarray | None = None,
        folds: np.ndarray | None = None,
        positive: int = 1,
    ) -> None:
        self.metric, self.labels, self.positive = metric, labels, positive
        self.examples = np.arange(len(labels))
        self.folds = np.zeros_like(labels) if folds is None else folds
        self.groups = self.examples if groups is None else np.unique(groups, return_inverse=True)[1]
        self.group_count = int(self.groups.max()) + 1
        # An example of a rare class, or a large group, carries more of the score. The sample is smaller in effect.
        weights = np.ones(len(labels)) if metric == "accuracy" or is_loss(metric) else 1 / np.bincount(labels)[labels]
        goal = goal_of(metric)
        if goal and goal.kind != "cost" and positive in labels:
            weights = np.where(labels == positive, weights, 0)
        self.mistake = max(goal.value, 1) if goal and goal.kind == "cost" else 1  # the most that one example costs
        weights /= weights.sum()
        group_weights = np.bincount(self.groups, weights)
        self.effective_examples = float(1 / np.sum(weights**2))
        self.effective_groups = float(1 / np.sum(group_weights**2))
        self.degrees_of_freedom = max(1.0, float(np.sum(group_weights**2) ** 2 / np.sum(group_weights**4)) - 1)

    @classmethod
    def of(cls, store: Store, metric: Measure) -> Self:
        rows, folds = store.held_out("test")
        groups = store.examples["group"].take(rows).factorize()[0] if store.info.grouped else None
        return cls(metric, store.y[rows], groups, folds, store.info.positive)

    def summary(self, info: DatasetInfo) -> TestSetSummary:
        commonest = info.classes[int(np.argmax(info.counts["train"]))]
        groups = self.group_count if info.grouped else None
        return TestSetSummary(len(self.labels), groups, info.folds, (commonest, self.chance(info).by_seed[0]))

    def chance(self, info: DatasetInfo) -> Scored:
        """A model that knows only the classes' shares in training. It has no luck of seeds."""
        shares = np.maximum(info.counts["train"], 0.5) / sum(info.counts["train"])
        log_probs = np.broadcast_to(np.log(shares), (1, len(self.labels), len(shares)))
        constant = self.score(np.full(log_probs.shape[:2], shares.argmax()), log_probs)
        return replace(constant, by_seed=constant.by_seed.repeat(2), seed_variance=Variance(0, math.inf))

    def score(self, predicted: np.ndarray, log_probs: np.ndarray | None = None) -> Scored:
        """`predicted` holds class indices, (seeds, examples). Some metrics need the log-probabilities too."""
        metric, labels, seeds = self.metric, self.labels, range(len(predicted))
        groupings = [self.examples, self.groups] if self.group_count < len(labels) else [self.examples]
        if log_probs is None or metric in get_args(ClassMetric):
            by_seed = np.array([class_score(metric, labels, row) for row in predicted])
            without = [
                [jackknife.class_scores_without(metric, by, labels, row) for row in predicted] for by in groupings
            ]
        else:
            by_seed = np.array([score(metric, labels, log_probs[seed], self.positive) for seed in seeds])
            without = [
                [
                    jackknife.probability_scores_without(metric, by, labels, log_probs[seed], self.positive)
                    for seed in seeds
                ]
                for by in groupings
            ]
        without_example, without_group = np.array(without[0]), np.array(without[-1])
        means = without_example.mean(0), without_group.mean(0)
        if len(by_seed) == 1:
            return Scored(by_seed, *means, None)
        seed_variance = self._seed_variance(by_seed, without_example)
        interaction = sum(map(jackknife.variance, without_group - means[1])) / (len(by_seed) - 1)
        return Scored(by_seed, *means, seed_variance, min(interaction, seed_variance.value))

    def _seed_variance(self, by_seed: np.ndarray, without_example: np.ndarray) -> Variance:
        """A seed's folds are trained independently, so each fold's share of the score adds degrees of freedom."""
        if jackknife.is_bootstrapped(self.metric):  # which does not tell each example's share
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
        if is_loss(self.metric):
            # A few confident mistakes make up most of a loss, so its error is in proportion to it.
            margin = student(self.degrees_of_freedom, ALPHA) * math.sqrt(sampling + (self.mistake / size) ** 2)
            below, above = (
                -mean * math.expm1(-margin / max(mean, margin)),
                mean * math.expm1(margin / max(mean, margin)),
            )
            below, above, highest = mean if self.group_count < 2 else below, max(above, margin), math.inf
        elif self.group_count < 2:
            return Interval(mean, 0.0, 1.0)
        else:  # Clopper and Pearson's, for the effective size
            if sampling * size > mean * (1 - mean) > 0:
                size = mean * (1 - mean) / sampling
            # Korn and Graubard's correction for few groups.
            size *= min(1, (student(len(self.labels) - 1, ALPHA) / student(self.degrees_of_freedom, ALPHA)) ** 2)
            right, wrong = size * mean, size * (1 - mean)
            below = mean - betaincinv(right, wrong + 1, ALPHA / 2) if right else 0
            above, highest = (betaincinv(right + 1, wrong, 1 - ALPHA / 2) - mean if wrong > 0 else 0), 1.0
        return Interval(mean, max(0.0, mean - math.hypot(below, seeds)), min(highest, mean + math.hypot(above, seeds)))

    def recall_and_precision(self, predicted: np.ndarray) -> dict[str, Interval]:
        """Of the positive class, for one model's answers. Each is left out if there is nothing to count."""
        found = {}
        for name, among in (("recall", self.labels == self.positive), ("precision", predicted == self.positive)):
            if among.any():
                part = TestSet("accuracy", self.labels[among], self.groups[among])
                found[name] = part.interval(part.score(predicted[None, among]))
        return found

    def effective_size(self, without_example: np.ndarray, without_group: np.ndarray) -> float:
        """How many independent examples the sample is worth: fewer, the more alike a group's examples behave."""
        by_example = jackknife.variance(without_example)
        if self.group_count < 2 or by_example < 1e-20:  # one group, or rounding alone, shows nothing
            return min(self.effective_groups, self.effective_examples)
        size = self.effective_examples * by_example / max(jackknife.variance(without_group), by_example)
        return min(max(size, self.effective_groups), self.effective_examples)


def student(degrees_of_freedom: float, alpha: float) -> float:
    """The quantile of Student's t that leaves `alpha` in both tails together."""
    return float(stdtrit(degrees_of_freedom, 1 - alpha / 2))
