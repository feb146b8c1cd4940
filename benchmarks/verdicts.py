"""Simulates comparisons whose truth is known, and counts the verdicts. It prints the tables of docs/comparison.md.

python benchmarks/verdicts.py [TRIALS]
"""

import sys
from dataclasses import dataclass, replace

import numpy as np
from joblib import Parallel, delayed
from tabulate import tabulate

from steadfit.metrics import Metric
from steadfit.statistics import TestSet


@dataclass(frozen=True)
class World:
    """Recipes with known scores. Each tuple has one entry for each run."""

    accuracy: tuple[float, ...]  # over all seeds and all examples
    deviation: tuple[float, ...]  # of a seed's true accuracy
    seeds: tuple[int, ...] = ()
    examples: int = 0
    metric: Metric = "accuracy"
    shares: tuple[float, ...] = (1 / 3, 1 / 3, 1 / 3)  # of the classes
    group_size: int = 1
    own_luck: float = 0.15  # the share of examples on which a seed's luck is its own, and not its recipe's

    def sized(self, seeds: int, examples: int) -> "World":
        return replace(self, seeds=self.seeds or (seeds,) * len(self.accuracy), examples=examples)


def draw(world: World, random: np.random.Generator) -> tuple[TestSet, list[np.ndarray]]:
    """A test split, and each run's predictions on it.

    A model is right where an example's difficulty, from 0 to 1, is below the model's true accuracy. Half of the
    difficulties are common to all recipes, and the others are a recipe's own. The examples of a group share theirs.
    """
    classes, groups = len(world.shares), np.arange(world.examples) // world.group_size
    labels = random.choice(classes, world.examples, p=world.shares)
    common = random.random(groups[-1] + 1)
    predictions = []
    for accuracy, deviation, seeds in zip(world.accuracy, world.deviation, world.seeds, strict=True):
        difficulty = np.where(random.random(len(common)) < 0.5, common, random.random(len(common)))[groups]
        luck = random.random((seeds, world.examples), dtype=np.float32)
        difficulty = np.where(luck < world.own_luck, luck / (world.own_luck or 1), difficulty)
        weight = accuracy * (1 - accuracy) / deviation**2 - 1
        skill = random.beta(accuracy * weight, (1 - accuracy) * weight, (seeds, 1))
        predictions.append(np.where(difficulty < skill, labels, (labels + 1) % classes))
    return TestSet(world.metric, labels, classes, groups if world.group_size > 1 else None), predictions


def verdict_rate(world: World, trials: int) -> float:
    """The share of trials with any verdict on any pair, so that it holds whichever run leads or is a baseline."""
    random, found = np.random.default_rng(0), 0
    for _ in range(trials):
        test_set, predictions = draw(world, random)
        runs = [test_set.score(predicted) for predicted in predictions]
        gaps = (test_set.difference(run, other, len(runs)) for i, run in enumerate(runs) for other in runs[:i])
        found += any(gap.verdict != "unclear" for gap in gaps)
    return found / trials


def coverage(world: World, trials: int) -> float:
    """The share of trials in which the first run's interval holds its true score."""
    random, held = np.random.default_rng(0), 0
    for _ in range(trials):
        test_set, predictions = draw(world, random)
        interval = test_set.interval(test_set.score(predictions[0]))
        held += interval.low <= world.accuracy[0] <= interval.high
    return held / trials


STEADY, WIDE = World((0.98,) * 2, (0.001,) * 2), World((0.8,) * 2, (0.1,) * 2)
MIDDLING = World((0.85,) * 2, (0.005,) * 2)
EQUAL = {
    "Two runs at 98%, seeds ±0.1": STEADY,
    "Two runs at 80%, seeds ±10": WIDE,
    "Two runs at 85%, seeds ±3 and ±0.1": replace(MIDDLING, deviation=(0.03, 0.001)),
    "Two runs whose seeds agree": replace(MIDDLING, deviation=(0.0001,) * 2, own_luck=0),
    "Six runs at 98%, seeds ±0.1": World((0.98,) * 6, (0.001,) * 6),
    "Six runs at 80%, seeds ±10": World((0.8,) * 6, (0.1,) * 6),
    "Six runs at 85%, seeds ±0.1 to ±5": World((0.85,) * 6, (0.001, 0.003, 0.01, 0.02, 0.03, 0.05)),
    "Balanced accuracy, a class of 10%": replace(MIDDLING, metric="balanced_accuracy", shares=(0.9, 0.1)),
    "Macro F1, ten classes": replace(MIDDLING, metric="macro_f1", shares=(0.1,) * 10),
    "Groups of ten alike examples": replace(MIDDLING, group_size=10),
}
GAP = {"98.5% against 97.5%, seeds ±0.1": replace(STEADY, accuracy=(0.985, 0.975))}
SINGLE = {name: world for name, world in EQUAL.items() if len(world.accuracy) == 2}
SIZES = [(seeds, examples) for seeds in (3, 5) for examples in (30, 360, 10_000)]


def main(trials: int = 2000) -> None:
    for title, measure, worlds in (
        ("Any false verdict", verdict_rate, EQUAL),
        ("Gap found", verdict_rate, GAP),
        ("Score covered", coverage, SINGLE),
    ):
        jobs = (delayed(measure)(world.sized(*size), trials) for world in worlds.values() for size in SIZES)
        rates = np.reshape(Parallel(n_jobs=-1)(jobs), (len(worlds), len(SIZES)))
        rows = [[name, *(f"{rate:.1%}" for rate in row)] for name, row in zip(worlds, rates, strict=True)]
        print(tabulate(rows, [title, *(f"{seeds} × {examples:,}" for seeds, examples in SIZES)], "github"), "\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
