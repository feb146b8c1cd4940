"""Simulates comparisons whose truth is known, and counts the verdicts. It prints the tables of docs/statistics.md.

python benchmarks/verdicts.py [TRIALS]
"""

import sys
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from joblib import Parallel, delayed
from scipy.optimize import brentq
from scipy.special import log_expit
from tabulate import tabulate

from steadfit.metrics import Predictions
from steadfit.statistics.intervals import TestSet
from steadfit.statistics.verdicts import PairwiseTests, is_at_chance
from steadfit.targets import Targets
from steadfit.tasks.interface import Constant
from steadfit.tasks.registry import find_metric, metric_choices


@dataclass(frozen=True)
class World:
    """Recipes with known scores. Each tuple has one entry for each run."""

    accuracy: tuple[float, ...]  # over all seeds and all examples
    deviation: tuple[float, ...]  # of a model's true accuracy
    seeds: tuple[int, ...] = ()
    examples: int = 0
    metric: str = "accuracy"
    shares: tuple[float, ...] = (1 / 3, 1 / 3, 1 / 3)  # of the classes
    group_size: int = 1
    folds: int = 1  # each has a model of its own for every seed
    seed_luck: float = 0.15  # the share of examples on which a seed's luck is its own, and not its recipe's

    def sized(self, seeds: int, examples: int) -> "World":
        return replace(self, seeds=self.seeds or (seeds,) * len(self.accuracy), examples=examples)


def draw(world: World, random: np.random.Generator) -> tuple[TestSet, list[np.ndarray]]:
    """A test split, and each run's predictions on it.

    A model is right where an example's difficulty, from 0 to 1, is below the model's true accuracy. Half of the
    difficulties are common to all recipes, and the others are a recipe's own. The examples of a group share theirs.
    """
    classes, groups = len(world.shares), np.arange(world.examples) // world.group_size
    labels = random.choice(classes, world.examples, p=world.shares)
    folds = groups % world.folds
    common = random.random(groups[-1] + 1)
    predictions = []
    for accuracy, deviation, seeds in zip(world.accuracy, world.deviation, world.seeds, strict=True):
        difficulty = np.where(random.random(len(common)) < 0.5, common, random.random(len(common)))[groups]
        luck = random.random((seeds, world.examples), dtype=np.float32)
        difficulty = np.where(luck < world.seed_luck, luck / (world.seed_luck or 1), difficulty)
        weight = accuracy * (1 - accuracy) / deviation**2 - 1
        skill = random.beta(accuracy * weight, (1 - accuracy) * weight, (seeds, world.folds))[:, folds]
        predictions.append(np.where(difficulty < skill, labels, (labels + 1) % classes))
    return TestSet(find_metric(world.metric), Targets("classes", labels, groups), folds), predictions


def verdicts(world: World, trials: int) -> tuple[np.ndarray, np.ndarray]:
    """The true gap of every pair of runs, and by trial and pair: 1 for `better`, -1 for `worse`, 0 for `unclear`."""
    random, pairs = np.random.default_rng(0), list(combinations(range(len(world.accuracy)), 2))
    found = []
    for _ in range(trials):
        test_set, predictions = draw(world, random)
        tests = PairwiseTests(
            test_set, {str(run): test_set.score(predicted) for run, predicted in enumerate(predictions)}
        )
        found.append([SIGNS[tests.verdict(str(run), str(other))] for run, other in pairs])
    return np.array([world.accuracy[run] - world.accuracy[other] for run, other in pairs]), np.array(found)


def verdict_rate(world: World, trials: int) -> float:
    """The share of trials with any verdict on any pair, so that it holds whichever run leads or is a baseline."""
    return float(verdicts(world, trials)[1].any(axis=1).mean())


def power_and_error(world: World, trials: int) -> tuple[float, float]:
    """The share of gaps of 2 points or more that are found, and the mean share of a trial's verdicts that are wrong."""
    gaps, found = verdicts(world, trials)
    right = (found == np.sign(gaps)) & (found != 0)
    given = (found != 0).sum(axis=1)
    return float(right[:, abs(gaps) > 0.0199].mean()), float(np.mean((given - right.sum(axis=1)) / given.clip(min=1)))


def coverage(world: World, trials: int) -> float:
    """The share of trials in which the first run's interval holds its true score."""
    random, held = np.random.default_rng(0), 0
    for _ in range(trials):
        test_set, predictions = draw(world, random)
        interval = test_set.interval(test_set.score(predictions[0]))
        held += interval.low <= world.accuracy[0] <= interval.high
    return held / trials


def ranked(measure: str, examples: int, skill: float, random: np.random.Generator) -> tuple[TestSet, list]:
    """The log-probabilities of two equal runs of three seeds. A fifth are positives, and a `skill` of 0 is chance."""
    labels, common = (random.random(examples) < 0.2).astype(int), random.normal(size=examples)
    test_set, runs = TestSet(find_metric(measure), Targets.of("classes", labels)), []
    for _ in range(2):
        noise = 0.8 * common + 0.55 * random.normal(size=examples) + 0.24 * random.normal(size=(3, examples))
        log_odds = np.log(0.25) + max(skill, 0.1) * (skill * (labels - 0.5) + noise)
        runs.append(np.stack([log_expit(-log_odds), log_expit(log_odds)], axis=2))
    return test_set, runs


def goal_rates(measure: str, examples: int, trials: int) -> tuple[float, float]:
    """How often equal runs get a verdict, and how often a run that knows nothing is not said to be at chance."""
    random, false, missed = np.random.default_rng(0), 0, 0
    for _ in range(trials):
        test_set, runs = ranked(measure, examples, 2, random)
        scored = {
            run: test_set.score(log_probs.argmax(2), log_probs) for run, log_probs in zip("ab", runs, strict=True)
        }
        false += PairwiseTests(test_set, scored).verdict("a", "b") != "unclear"
        test_set, (log_probs, _) = ranked(measure, examples, 0, random)
        constant = Constant(np.log([0.8, 0.2]), 0, "negative")
        missed += not is_at_chance(test_set, test_set.score(log_probs.argmax(2), log_probs), constant, log_probs)
    return false / trials, missed / trials


def errors_of(kind: str, random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """With a mean of 0."""
    if kind == "normal":
        return random.normal(size=shape)
    if kind == "one dear house in 200":
        return random.normal(size=shape) * np.where(random.random(shape[-1]) < 0.005, 20, 1)
    spread = {"skewed": 0.75, "very skewed": 1.25}[kind]
    return (random.lognormal(0, spread, shape) - np.exp(spread**2 / 2)) / np.exp(spread**2)


def number_rates(metric: str, kind: str, examples: int, trials: int, gap: float = 0) -> tuple[float, float]:
    """How often two runs get a verdict, and how often the first's interval holds its true score.

    With no `gap` they are equally good, but not alike: one errs a little everywhere, and one in the way of `kind`.
    """
    measure, random = find_metric(metric), np.random.default_rng(0)

    def draw(size: int, seeds: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The targets, the first run's predictions, and the two parts of the second's."""
        signal, luck = 3 * random.normal(size=size), random.normal(0, 0.2, (2, seeds, size))
        y, first = (signal + errors_of(kind, random, (size,)) * share for share in (1, 0.5))
        return y, first + luck[0], signal + luck[1], random.normal(size=size)

    def score(y: np.ndarray, predicted: np.ndarray) -> float:
        return measure.score(Predictions(y, predicted[0], predicted[0]))

    y, first, base, noise = draw(1_000_000, 1)
    truth, found, held = score(y, first), 0, 0
    factor = brentq(lambda scale: score(y, base + scale * noise) - truth * (1 + gap), 0, 5, xtol=1e-4)
    for _ in range(trials):
        y, first, base, noise = draw(examples, 3)
        scored = {
            "a": (test_set := TestSet(measure, Targets.of("numbers", y))).score(first),
            "b": test_set.score(base + factor * noise),
        }
        found += PairwiseTests(test_set, scored).verdict("a", "b") != "unclear"
        held += (band := test_set.interval(scored["a"])).low <= truth <= band.high
    return found / trials, held / trials


def number_tables(trials: int) -> None:
    kinds, sizes = ("normal", "skewed", "very skewed", "one dear house in 200"), (100, 300, 1000, 5000)
    cases, columns = (
        [(metric, kind) for metric in ("rmse", "mae", "r2") for kind in kinds],
        [*map("{:,}".format, sizes)],
    )
    jobs = (delayed(number_rates)(*case, size, trials) for case in cases for size in sizes)
    rates = (
        np.reshape(Parallel(n_jobs=-1)(jobs), (len(cases), len(sizes), 2)).transpose(0, 2, 1).reshape(len(cases), -1)
    )
    rows = [[", ".join(case), *(f"{rate:.1%}" for rate in row)] for case, row in zip(cases, rates, strict=True)]
    print(tabulate(rows, ["", "False verdict, 100", *columns[1:], "Score covered, 100", *columns[1:]], "github"))
    gaps = [(kind, gap) for kind in kinds for gap in (0.1, 0.5)]
    jobs = (delayed(number_rates)("rmse", kind, size, trials // 4, gap) for kind, gap in gaps for size in sizes)
    found = np.reshape(Parallel(n_jobs=-1)(jobs), (len(gaps), len(sizes), 2))[..., 0]
    rows = [[f"{gap:.0%}, {kind}", *map("{:.0%}".format, row)] for (kind, gap), row in zip(gaps, found, strict=True)]
    print(tabulate(rows, ["A gap in RMSE found", *columns], "github"))


def label_rates(metric: str, kind: str, examples: int, trials: int, gap: float = 0) -> tuple[float, float]:
    """How often two runs get a verdict, and how often the first's interval holds its true score.

    That is its mean over test sets of this size, since a rare label's F1 and average precision depend on the size.
    """
    measure, random, shares = find_metric(metric, "multilabel"), np.random.default_rng(0), LABEL_SHARES[kind]
    found, bands = 0, []
    for _ in range(trials):
        leaning = np.exp(random.normal(-0.125, 0.5, (examples, 1)))  # some examples have many labels
        y, ease = random.random((examples, len(shares))) < shares * leaning, random.gamma(4, 0.5, (examples, 1))
        test_set, hardness, scored = (
            TestSet(measure, Targets.of("labels", y.astype(np.uint8))),
            random.normal(0, 0.7, y.shape),
            {},
        )
        for name, skill in (("a", 1), ("b", 1 - gap)):
            evidence = (
                skill * ease * y + hardness + random.normal(0, 0.6, y.shape) + random.normal(0, 0.3, (3, *y.shape))
            )
            scored[name] = test_set.score(evidence > 1 - np.log(shares / (1 - shares)) / 4, evidence)
        found += PairwiseTests(test_set, scored).verdict("a", "b") != "unclear"
        bands.append(test_set.interval(scored["a"]))
    truth = np.mean([band.value for band in bands])
    return found / trials, float(np.mean([band.low <= truth <= band.high for band in bands]))


def label_tables(trials: int) -> None:
    cases, sizes = [(metric, kind) for metric in metric_choices("multilabel") for kind in LABEL_SHARES], (100, 1000)
    jobs = (delayed(label_rates)(*case, size, trials) for case in cases for size in sizes)
    rates = np.reshape(Parallel(n_jobs=-1)(jobs), (len(cases), 2, 2)).transpose(0, 2, 1).reshape(len(cases), -1)
    found = Parallel(n_jobs=-1)(delayed(label_rates)(*case, 1000, trials // 4, 0.15) for case in cases)
    rows = [
        [", ".join(case), *(f"{rate:.1%}" for rate in (*row, power[0]))]
        for case, row, power in zip(cases, rates, found, strict=True)
    ]
    print(
        tabulate(rows, ["", "False verdict, 100", "1,000", "Score covered, 100", "1,000", "Gap found, 1,000"], "github")
    )


LABEL_SHARES = {"six common labels": np.full(6, 0.3), "30 labels, most rare": 0.3 / np.arange(1, 31) ** 1.2}
MEASURES = ("precision_at_recall_0.8", "recall_at_precision_0.8", "cost_per_example_at_4", "average_precision")
SIGNS = {"better": 1, "worse": -1, "unclear": 0}
STEADY, WIDE = World((0.98,) * 2, (0.001,) * 2), World((0.8,) * 2, (0.1,) * 2)
MIDDLING = World((0.85,) * 2, (0.005,) * 2)
EQUAL = {
    "Two runs at 98%, seeds ±0.1": STEADY,
    "Two runs at 80%, seeds ±10": WIDE,
    "Two runs at 85%, seeds ±3 and ±0.1": replace(MIDDLING, deviation=(0.03, 0.001)),
    "Two runs whose seeds agree": replace(MIDDLING, deviation=(0.0001,) * 2, seed_luck=0),
    "Six runs at 98%, seeds ±0.1": World((0.98,) * 6, (0.001,) * 6),
    "Six runs at 80%, seeds ±10": World((0.8,) * 6, (0.1,) * 6),
    "Six runs at 85%, seeds ±0.1 to ±5": World((0.85,) * 6, (0.001, 0.003, 0.01, 0.02, 0.03, 0.05)),
    "Balanced accuracy, a class of 10%": replace(MIDDLING, metric="balanced_accuracy", shares=(0.9, 0.1)),
    "Macro F1, ten classes": replace(MIDDLING, metric="macro_f1", shares=(0.1,) * 10),
    "Groups of ten alike examples": replace(MIDDLING, group_size=10),
    "Five folds, models ±3 and ±0.1": replace(MIDDLING, deviation=(0.03, 0.001), folds=5),
}
CLASSICS = (87.44, 91.52, 91.75, 86.90, 90.46, 91.67, 95.06, 93.75, 97.74, 99.25, 96.90, 98.88)
SIX = World((0.8, 0.84, 0.86, 0.88, 0.9, 0.92), (0.005,) * 6).sized(3, 2000)
UNEQUAL = {
    "The 12 classic scores, seeds ±0.3, 10,000 examples": World(
        tuple(score / 100 for score in CLASSICS), (0.003,) * 12
    ).sized(3, 10_000),
    "Six runs at 80, 84, 86, 88, 90 and 92%, seeds ±0.5, 2,000 examples": SIX,
    "The same in five folds": replace(SIX, folds=5),
    "Three runs at 85% and three at 90%, seeds ±0.5, 2,000 examples": replace(SIX, accuracy=(0.85,) * 3 + (0.9,) * 3),
}
GAP = {"98.5% against 97.5%, seeds ±0.1": replace(STEADY, accuracy=(0.985, 0.975))}
SINGLE = {name: world for name, world in EQUAL.items() if len(world.accuracy) == 2}
SIZES = [(seeds, examples) for seeds in (3, 5) for examples in (30, 360, 10_000)]


def main(trials: int = 2000) -> None:
    rates = Parallel(n_jobs=-1)(delayed(power_and_error)(world, trials) for world in UNEQUAL.values())
    rows = [[name, *(f"{rate:.1%}" for rate in row)] for name, row in zip(UNEQUAL, rates, strict=True)]
    print(tabulate(rows, ["Three seeds", "Gaps of 2 points or more found", "Verdicts that are wrong"], "github"), "\n")
    for title, measure, worlds in (
        ("Any false verdict", verdict_rate, EQUAL),
        ("Gap found", verdict_rate, GAP),
        ("Score covered", coverage, SINGLE),
    ):
        jobs = (delayed(measure)(world.sized(*size), trials) for world in worlds.values() for size in SIZES)
        rates = np.reshape(Parallel(n_jobs=-1)(jobs), (len(worlds), len(SIZES)))
        rows = [[name, *(f"{rate:.1%}" for rate in row)] for name, row in zip(worlds, rates, strict=True)]
        print(tabulate(rows, [title, *(f"{seeds} × {examples:,}" for seeds, examples in SIZES)], "github"), "\n")
    jobs = (delayed(goal_rates)(measure, examples, trials // 4) for measure in MEASURES for examples in (200, 2000))
    rates = np.reshape(Parallel(n_jobs=-1)(jobs), (len(MEASURES), 2, 2)).transpose(0, 2, 1).reshape(-1, 4)
    rows = [[name, *(f"{rate:.1%}" for rate in row)] for name, row in zip(MEASURES, rates, strict=True)]
    print(tabulate(rows, ["", "False verdict, 200", "2,000", "Noise passes, 200", "2,000"], "github"))
    number_tables(trials // 2)
    label_tables(trials // 4)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
