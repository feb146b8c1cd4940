"""Simulates grids whose truth is known, and times a grid beside separate runs. See "Effects" in docs/statistics.md.

python benchmarks/grids.py verdicts [TRIALS]
python benchmarks/grids.py time
"""

import sys
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from harness import make_project, run
from joblib import Parallel, delayed
from tabulate import tabulate
from verdicts import SIGNS, World, draw

from steadfit.schema.grid import Factor, cell_values
from steadfit.schema.run import with_values
from steadfit.statistics.effects import Effects
from steadfit.statistics.verdicts import PairwiseTests

EVEN = np.full((3, 2), 0.85)
SIZES = [(3, 360), (3, 2000), (3, 10_000), (5, 2000)]  # seeds and test examples


def world(truth: np.ndarray, deviation: float | np.ndarray = 0.005, **more: object) -> tuple[np.ndarray, World]:
    deviations = np.broadcast_to(deviation, truth.shape).ravel()
    return truth, replace(World(tuple(truth.ravel()), tuple(deviations)), **more)


FALSE = {
    "3 × 2 equal cells at 85%, seeds ±0.5": world(EVEN),
    "The same at 98%, seeds ±0.1": world(EVEN + 0.13, 0.001),
    "The same at 80%, seeds ±10": world(EVEN - 0.05, 0.1),
    "Seeds ±3 for one value, and ±0.1 for the other": world(EVEN, np.array([0.03, 0.001])),
    "Seeds that agree": world(EVEN, 0.0001, seed_luck=0),
    "Five folds": world(EVEN, 0.01, folds=5),
    "Groups of ten alike examples": world(EVEN, group_size=10),
    "Two cells, seeds ±3 and ±0.1": world(EVEN[0], np.array([0.03, 0.001])),
    "3 × 3 × 2 equal cells": world(np.full((3, 3, 2), 0.85)),
    "One factor is worth 5 points, and the other nothing": world(EVEN + np.array([0, 0.05])),
    "One cell is 10 points worse": world(EVEN - np.array([[0, 0], [0, 0], [0.1, 0]])),
}
REAL = {
    "1 point in all three pairs of cells": world(EVEN + np.array([0, 0.01])),
    "2 points": world(EVEN + np.array([0, 0.02])),
    "4 points": world(EVEN + np.array([0, 0.04])),
    "6 points in one pair, and none in the others": world(EVEN - np.array([[0, 0], [0, 0], [0.06, 0]])),
}


def trial(truth: np.ndarray, cells: World, random: np.random.Generator) -> tuple[bool, bool, bool, float]:
    """Whether any verdict is false; whether the last factor's effect is found, and an interaction; and the share of
    that factor's unequal pairs of cells that separate runs tell apart."""
    factors = [Factor(name=str(axis), values=[*range(size)]) for axis, size in enumerate(truth.shape)]
    test_set, predictions = draw(cells, random)
    scores = [test_set.seed_scores(predicted) for predicted in predictions]
    effects = Effects(test_set, factors, scores)
    main, interactions = effects.main(), effects.interactions()

    def is_false(verdict: str, gap: float) -> bool:
        return verdict != "unclear" and SIGNS[verdict] != np.sign(round(gap, 9))

    false = False
    for effect in main:
        by_value = np.moveaxis(truth, int(effect.factor), 0)
        false |= is_false(effect.difference.verdict, np.mean(by_value[effect.value] - by_value[0]))
    for found in interactions:
        by_both = np.moveaxis(truth, (int(found.factor), int(found.other)), (0, 1))
        gaps = (by_both[found.value] - by_both[0]).reshape(by_both.shape[1], -1).mean(axis=1)
        false |= np.ptp(gaps) < 1e-9 or any(is_false(gap.verdict, gaps[level]) for level, gap in found.at)
    runs = PairwiseTests(test_set, {str(number): test_set.over_seeds(cell) for number, cell in enumerate(scores)})
    unequal = [number for number in range(0, truth.size, 2) if truth.flat[number] != truth.flat[number + 1]]
    apart = [runs.verdict(str(number + 1), str(number)) == "better" for number in unequal]
    return false, main[-1].difference.verdict == "better", bool(interactions), np.mean(apart or 0)


def rates(truth: np.ndarray, cells: World, size: tuple[int, int], trials: int) -> np.ndarray:
    random = np.random.default_rng(0)
    return np.mean([trial(truth, cells.sized(*size), random) for _ in range(trials)], axis=0)


def verdicts(trials: int = 2000) -> None:
    head = [f"{seeds} × {examples:,}" for seeds, examples in SIZES]

    def measured(worlds: dict[str, tuple[np.ndarray, World]], trials: int) -> np.ndarray:
        jobs = (delayed(rates)(*case, size, trials) for case in worlds.values() for size in SIZES)
        return np.reshape(Parallel(n_jobs=-1)(jobs), (len(worlds), len(SIZES), -1))

    rows = [[name, *map("{:.1%}".format, row[:, 0])] for name, row in zip(FALSE, measured(FALSE, trials), strict=True)]
    print(tabulate(rows, ["Any false verdict", *head], "github"), "\n")
    rows = []
    for (name, (truth, _)), row in zip(REAL.items(), measured(REAL, trials // 4), strict=True):
        is_even = np.ptp(truth[:, 1] - truth[:, 0]) < 1e-9
        rows.append([name, *(f"{cell[1 if is_even else 2]:.0%} ({cell[3]:.0%})" for cell in row)])
    print(tabulate(rows, ["Found by the grid (by separate runs)", *head], "github"))


def time() -> None:
    """The whole of `dvc repro` after the data is ready, with no stored fits."""
    factors = {"model.activation": ["relu", "tanh", "sigmoid"], "model.batch_norm": [False, True]}
    cells = cell_values([Factor(name=name, values=values) for name, values in factors.items()])
    rows = []
    for dataset, epochs in (("digits", 15), ("mnist", 3)):
        base = {"dataset": "d", "recipe": "dense", "epochs": epochs}
        ways = (
            {"study": base | {"grid": factors}},
            {f"run-{n}": with_values(base, cell) for n, cell in enumerate(cells)},
        )
        seconds = [[], []]
        for _ in range(3):
            for runs, taken in zip(ways, seconds, strict=True):
                with TemporaryDirectory() as scratch:
                    project = make_project(Path(scratch), {"d": {"source": f"conf/source/{dataset}.yaml"}}, runs)
                    run(project, "dvc", "repro", "preprocess@d")
                    taken.append(run(project, "dvc", "repro").seconds)
        grid, separate = map(median, seconds)
        rows.append([f"`{dataset}`, {epochs} epochs", f"{grid:.0f}", f"{separate:.0f}", f"{grid / separate:.2f}"])
    print(tabulate(rows, ["Six cells of `dense`", "As a grid, s", "As six runs, s", "Ratio"], "github"))


if __name__ == "__main__":
    {"verdicts": verdicts, "time": time}[sys.argv[1]](*map(int, sys.argv[2:]))
