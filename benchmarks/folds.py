"""Trains networks with folds on many samples of a known distribution, and counts the intervals that hold the truth.

python benchmarks/folds.py [SAMPLES]
"""

import sys
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import ROOT
from in_process import preprocessed, trained
from joblib import Parallel, delayed
from tabulate import tabulate

from steadfit.metrics import Metric, Predictions
from steadfit.stages.train import growth
from steadfit.statistics.intervals import TestSet
from steadfit.tasks.registry import find_metric

ROWS, POPULATION, FOLDS, SEEDS = 300, 20_000, 5, (0, 1, 2)
METRICS = ("accuracy", "balanced_accuracy", "roc_auc", "average_precision", "log_loss")
RUN = {"recipe": "dense", "seeds": [*SEEDS], "steps": 40, "validate_every": 10, "accelerator": "cpu"}
RUN |= {"model": {"name": "dense", "hidden": [16], "embedding": 0}, "optimizer": {"lr": 0.03}}


def draw(seed: int, rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Two classes, 70 to 30, whose four columns differ in their means and in one spread."""
    random = np.random.default_rng(seed)
    y = (random.random(rows) < 0.3).astype(int)
    x = random.normal(size=(rows, 4)) * (1 + np.outer(y, [0, 0, 1, 0])) + np.outer(y, [1.2, 0.6, 0, 0])
    return pd.DataFrame(x, columns=list("abcd")), y


def score(metric: Metric, y: np.ndarray, log_probs: np.ndarray) -> float:
    return metric.score(Predictions(y, log_probs, log_probs.argmax(1)))


def trial(sample: int) -> list[tuple[bool, float, float, float]]:
    """For each metric: whether the interval holds the truth, the score, the truth, and the shipped model's truth."""
    (x, y), (x_new, y_new) = draw(sample + 1, ROWS), draw(0, POPULATION)
    with TemporaryDirectory() as scratch, chdir(scratch), redirect_stdout(StringIO()):
        Path("conf").symlink_to(ROOT / "conf")
        x.assign(y=y).to_parquet("table.parquet")
        growth.DRAWS = 0  # no curve of the score against the number of examples
        settings, store = preprocessed("d", {"source": "table.parquet", "target": "y", "split": {"folds": FOLDS}}, RUN)
        held_out, new = np.empty((len(SEEDS), ROWS, 2)), np.empty((len(SEEDS), FOLDS, POPULATION, 2))
        for seed, predictor in zip(SEEDS, trained(settings, store).each_seed(), strict=True):
            for fold, model in enumerate(predictor.folds):
                rows = store.rows("test", fold)
                held_out[seed, rows], new[seed, fold] = map(model.outputs, (store.x.take(rows), x_new))
        results = []
        for metric in map(find_metric, METRICS):
            test_set = TestSet.of(store, metric)
            interval = test_set.interval(test_set.score(held_out.argmax(2), held_out))
            truth = np.mean([score(metric, y_new, log_probs) for log_probs in new.reshape(-1, POPULATION, 2)])
            shipped = score(metric, y_new, np.log(np.exp(new[0]).mean(0)))
            results.append((interval.low <= truth <= interval.high, interval.value, truth, shipped))
    return results


if __name__ == "__main__":
    samples = int(sys.argv[1]) if sys.argv[1:] else 200
    means = np.mean(Parallel(-1)(delayed(trial)(sample) for sample in range(samples)), axis=0)
    header = [
        f"{samples} samples",
        "Interval holds the truth",
        "Mean score",
        "Mean truth",
        "Mean of five folds' models",
    ]
    print(
        tabulate(
            [(metric, f"{held:.1%}", *rest) for metric, (held, *rest) in zip(METRICS, means, strict=True)],
            header,
            "github",
            ".3f",
        )
    )
