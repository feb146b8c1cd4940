"""Checks the forecast of more data, and `steadfit suggest` against picking at random.

STEADFIT_TEST_DATA=/path/to/data python benchmarks/more_data.py forecast|suggest FOLDER [SET...]

FOLDER becomes a project, and keeps the features for the next call. The photos take a few minutes the first time.
"""

import io
import os
import shutil
import sys
import tarfile
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from harness import ROOT
from in_process import preprocessed, trained
from tabulate import tabulate

from steadfit.commands.suggest import choose
from steadfit.data.read.new import NewBatch
from steadfit.data.store import Store
from steadfit.models.shares import Subset
from steadfit.models.trained.predictor import Predictor
from steadfit.schema.run import RunSettings
from steadfit.stages.train import growth
from steadfit.statistics.intervals import TestSet
from steadfit.statistics.verdicts import PairwiseTests

DATA = Path(os.environ.get("STEADFIT_TEST_DATA") or sys.exit("Set STEADFIT_TEST_DATA.")).resolve()
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SETS: dict[str, tuple[str, dict[str, Any]]] = {
    "clothing": ("", {"recipe": "probe"}),
    "questions": ("text", {"recipe": "logistic", "encoder": ENCODER}),
    "phoneme": ("suite", {"recipe": "boosting"}),
    "california": ("numbers", {"recipe": "boosting"}),
    "concrete": ("numbers", {"recipe": "logistic"}),
    "yeast": ("tags", {"recipe": "logistic"}),
}
STEP, ROUNDS, SEEDS = 100, 3, 8  # it starts from one step's examples


def prepared(name: str) -> tuple[RunSettings, Store]:
    folder, run = SETS[name]
    source = DATA / folder / f"{name}-fit.csv"
    if folder:
        target = source.read_text().partition("\n")[0].split(",")[-14:] if name == "yeast" else "target"
        dataset = {"source": str(source), "target": target}
    else:
        dataset = {"source": str(unpacked_photos())}
    return preprocessed(name, dataset, {"seeds": [0]} | run)


def unpacked_photos() -> Path:
    if not Path("photos").exists():
        with tarfile.open(DATA / "clothing.tar.gz") as archive:
            archive.extractall("photos", filter="data")
    return Path("photos/clothing")


def on_test(predictor: Predictor, store: Store) -> tuple[np.ndarray, np.ndarray]:
    """The answers and the outputs, each from the fold that held the example out, as of one seed."""
    (rows, folds), task = store.held_out("test"), predictor.task
    outputs = np.empty((len(rows), task.answer_width))
    for number, model in enumerate(predictor.folds):
        outputs[folds == number] = model.outputs(store.x.take(rows[folds == number], axis=0))
    return task.decide(outputs, np.array([fold.decision for fold in predictor.folds])[folds])[None], outputs[None]


def check_forecast(settings: RunSettings, store: Store) -> dict[str, object]:
    """What a run on half of the training examples expects of twice as many, and what they bring on the test set."""
    half = trained(settings.model_copy(update={"train_share": 0.5}), store)
    found, test = half.manifest.growth, TestSet.of(store, metric := half.manifest.measure)
    runs = {"half": test.score(*on_test(half, store))}
    runs["whole"] = test.score(*on_test(trained(settings, store), store))
    real = PairwiseTests(test, runs).difference(*["half", "whole"][:: -metric.direction])

    def shown(value: float, low: float, high: float) -> str:
        return f"{metric.gap(value)} ({metric.gap(low)} to {metric.gap(high)})"

    return {
        "Metric": metric.title,
        "Half": found and found.examples[-1],
        "Forecast gain": found and shown(found.gain, found.low, found.high),
        "Gain on test": shown(real.value, real.low, real.high),
    }


def check_suggest(settings: RunSettings, store: Store) -> dict[str, object]:
    """The first fold's training examples are the pool, and only those that were picked give their labels."""
    growth.DRAWS, pool = 0, store.rows("train")

    def on(rows: np.ndarray) -> Store:
        splits = store.folds[:1].copy()
        splits[0, np.setdiff1d(pool, rows)] = -1
        return Subset.of(store, splits)

    scores = []
    for seed in range(SEEDS):
        at_random = np.random.default_rng(seed).permutation(pool)[: STEP * (1 + ROUNDS)]
        picked = at_random[:STEP]
        for _ in range(ROUNDS):
            batch = NewBatch(pool.tolist(), store.x.take(pool, axis=0))
            lines, _ = choose(trained(settings, on(picked)), [batch], STEP)
            assert lines
            picked = np.r_[picked, lines[0]["example"].to_numpy(int)]
        for rows in (at_random, picked):
            model = trained(settings, part := on(rows))
            test = TestSet.of(part, metric := model.manifest.measure).score(*on_test(model, part))
            scores.append([model.manifest.kept(0).val_score, test.by_seed[0]])
    random, suggested = np.reshape(scores, (SEEDS, 2, 2)).transpose(1, 2, 0)
    gains = metric.direction * (suggested - random)
    errors = gains.std(axis=1, ddof=1) / SEEDS**0.5
    return {
        "Metric": metric.title,
        "Gain on validation": f"{metric.gap(gains[0].mean())} ± {metric.gap(errors[0])}",
        "At random": metric.show(random[1].mean()),
        "Suggested": metric.show(suggested[1].mean()),
        "Gain on test": f"{metric.gap(gains[1].mean())} ± {metric.gap(errors[1])}",
        "Seeds ahead": f"{np.sum(gains[1] > 0)} of {SEEDS}",
    }


if __name__ == "__main__":
    check, project = {"forecast": check_forecast, "suggest": check_suggest}[sys.argv[1]], Path(sys.argv[2])
    shutil.copytree(ROOT / "conf", project / "conf", dirs_exist_ok=True)
    with chdir(project), redirect_stdout(io.StringIO()):
        table = [
            {"": name, "Recipe": SETS[name][1]["recipe"]} | check(*prepared(name)) for name in sys.argv[3:] or SETS
        ]
    print(tabulate(table, "keys", "github"))
