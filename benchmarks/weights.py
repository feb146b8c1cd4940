"""Simulates comparisons with uneven weights, whose truth is known. It prints the table of docs/weights.md.

python benchmarks/weights.py [TRIALS]
"""

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.optimize import brentq
from tabulate import tabulate

from steadfit.metrics import Predictions
from steadfit.schema.processed import TargetSpec
from steadfit.statistics.intervals import TestSet
from steadfit.statistics.subgroups import find_gaps
from steadfit.statistics.verdicts import PairwiseTests
from steadfit.targets import Targets
from steadfit.tasks.registry import find_metric, task_of

Random = np.random.Generator
WEIGHTS: dict[str, Callable[[Random, int], np.ndarray]] = {
    "Equal": lambda random, size: np.ones(size),
    "Exposures from 0 to 1": lambda random, size: 1 - random.random(size),
    "A survey's, log-normal": lambda random, size: random.lognormal(0, 1, size),
    "One in ten counts 20 times": lambda random, size: np.where(random.random(size) < 0.1, 20.0, 1.0),
    "Very uneven, log-normal": lambda random, size: random.lognormal(0, 2, size),
}
METRICS = ("accuracy", "balanced_accuracy", "roc_auc", "average_precision", "precision_at_recall_0.8", "rmse", "mae")
SIZES = (200, 2000)
TILT = 0.3  # how much less noisy the first run is on heavy examples, and the second on light ones


def draw(metric: str, kind: str, size: int, seeds: int, random: Random) -> tuple[Targets, Callable[..., tuple]]:
    """Returns a test set, and a function that gives a run's predictions and outputs for a tilt and a level of noise."""
    weights = WEIGHTS[kind](random, size)
    heaviness = np.tanh(np.log(weights))
    common, luck = random.normal(size=size), random.normal(size=(2, 1 + seeds, size))
    is_number = metric in ("rmse", "mae")
    y = 3 * random.normal(size=size) if is_number else (random.random(size) < 0.3).astype(int)

    def answers(run: int, level: float) -> tuple[np.ndarray, np.ndarray]:
        noise = 0.7 * common + 0.65 * luck[run, 0] + 0.3 * luck[run, 1:]
        noise = noise * level * np.exp((-TILT, TILT)[run] * heaviness)
        if is_number:
            return y + noise, (y + noise)[..., None]
        log_odds = 2 * y - 1 + noise
        return (log_odds > 0).astype(int), -np.logaddexp(0, np.stack([log_odds, -log_odds], axis=2))

    return Targets.of("numbers" if is_number else "classes", y, weights=weights), answers


def rates(metric: str, kind: str, size: int, trials: int) -> tuple[float, float]:
    """How often two runs with the same weighted score get a verdict, and the lower share of intervals that hold it."""
    measure, random = find_metric(metric), np.random.default_rng(0)
    targets, answers = draw(metric, kind, 1_000_000, 1, random)

    def true_score(run: int, level: float) -> float:
        predicted, outputs = answers(run, level)
        return measure.score(Predictions(targets.y, outputs[0], predicted[0], weights=targets.weights))

    truth = true_score(0, 1)
    levels = 1, brentq(lambda level: true_score(1, level) - truth, 0.1, 5, xtol=1e-3)
    false, held = 0, np.zeros(2)
    for _ in range(trials):
        targets, answers = draw(metric, kind, size, 3, random)
        test_set = TestSet(measure, targets)
        scored = {name: test_set.score(*answers(run, levels[run])) for run, name in enumerate("ab")}
        false += PairwiseTests(test_set, scored).verdict("a", "b") != "unclear"
        held += [interval.low <= truth <= interval.high for interval in map(test_set.interval, scored.values())]
    return false / trials, held.min() / trials


def false_gaps(metric: str, kind: str, size: int, trials: int) -> float:
    """How often any subgroup gets a verdict, where the model treats all alike."""
    random, found = np.random.default_rng(0), 0
    task = task_of(TargetSpec(task="regression") if metric == "mae" else TargetSpec(classes=["no", "yes"]))
    for _ in range(trials):
        targets, answers = draw(metric, kind, size, 1, random)
        (predicted,), (outputs,) = answers(0, 1)
        outputs = outputs + np.array([0, -1.5, 1.5]) if metric == "mae" else outputs
        columns = {str(count): pd.Categorical(random.integers(count, size=size)) for count in (2, 5, 10)}
        predictions = Predictions(targets.y, outputs, predicted, weights=targets.weights)
        found += bool(find_gaps(columns, task.rates(predictions, find_metric(metric)), targets))
    return found / trials


def main(trials: int = 500) -> None:
    rows = []
    for kind in WEIGHTS:
        cases = [(metric, size) for metric in METRICS for size in SIZES]
        # One point of a curve takes a bootstrap, which is slow.
        jobs = (delayed(rates)(metric, kind, size, trials // (4 if "_at_" in metric else 1)) for metric, size in cases)
        false, held = np.transpose(Parallel(n_jobs=-1)(jobs))
        jobs = (delayed(false_gaps)(metric, kind, size, trials) for metric in ("accuracy", "mae") for size in SIZES)
        gaps = Parallel(n_jobs=-1)(jobs)
        rows.append([kind, *(f"{rate:.1%}" for rate in (false.mean(), false.max(), held.min(), max(gaps)))])
    head = ["Weights", "False verdicts, mean", "At most", "Score covered, at least", "Any false gap, at most"]
    print(tabulate(rows, head, "github"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
