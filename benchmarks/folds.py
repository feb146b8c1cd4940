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
from harness import ROOT, write_params
from joblib import Parallel, delayed
from tabulate import tabulate

from steadfit import paths
from steadfit.data.store import Store
from steadfit.metrics import Metric, Predictions
from steadfit.models.interface import Context
from steadfit.models.registry import load_model, model_spec
from steadfit.models.trained.predictor import FoldModel
from steadfit.models.trained.weights import DECISION
from steadfit.networks.monitor import Monitor
from steadfit.schema.run import RunSettings
from steadfit.stages.configure.stage import configure
from steadfit.stages.download import download
from steadfit.stages.preprocess import preprocess
from steadfit.stages.train.fitting import fit, prepare
from steadfit.statistics.intervals import TestSet
from steadfit.tasks.registry import find_metric

ROWS, POPULATION, FOLDS, SEEDS = 300, 20_000, 5, (0, 1, 2)
METRICS = ("accuracy", "balanced_accuracy", "roc_auc", "average_precision", "log_loss")
RUN = {"dataset": "d", "recipe": "dense", "steps": 40, "validate_every": 10, "accelerator": "cpu"}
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
        write_params(Path(), {"d": {"source": "table.parquet", "target": "y", "split": {"folds": FOLDS}}}, {"a": RUN})
        configure(), download("d"), preprocess("d")
        estimator, folds = prepare(
            settings := RunSettings.read(paths.run_config("a")), store := Store(paths.PROCESSED / "d")
        )
        held_out, new = np.empty((len(SEEDS), ROWS, 2)), np.empty((len(SEEDS), FOLDS, POPULATION, 2))
        for fold in range(FOLDS):
            for seed in SEEDS:
                arrays, rows = fit(estimator, folds, seed, fold, Monitor())[1].arrays, store.rows("test", fold)
                decision, spec = arrays.pop(DECISION), folds.inputs[fold]
                loaded = load_model(model_spec(settings), arrays, Context(folds.task, spec.shape))
                model = FoldModel(spec, loaded, decision, folds.task)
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
