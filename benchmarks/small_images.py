"""Scores the recipes that train from scratch on validation, with about 5,000 training images of 32 pixels or fewer."""

import argparse
import os
import shutil
import time
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from harness import ROOT
from in_process import preprocessed
from tabulate import tabulate

from steadfit.machine import cores, run_all
from steadfit.networks.monitor import Monitor
from steadfit.stages.train.fitting import fit, prepare

EXAMPLES = 5000
RUNS: dict[str, dict[str, Any]] = {
    "cnn": {"recipe": "cnn"},
    "plain cnn": {"recipe": "cnn", "augment": {"shift": 0}, "optimizer": {"lr": 0.003, "weight_decay": 0.01}},
    "resnet": {"recipe": "resnet"},
}


def measure(source: Path, run: str) -> dict[str, Any]:
    dataset: dict[str, Any] = {"source": str(source), "split": {"folds": 1}}
    dataset |= {"image_size": 32} if source.is_dir() else {}
    with redirect_stdout(StringIO()):
        _, store = preprocessed(source.stem, dataset, RUNS[run])
        share = min(1, EXAMPLES / len(store.rows("train")))
        estimator, folds = prepare(*preprocessed(source.stem, dataset, RUNS[run] | {"train_share": share}))

    def work(seed: int, _: Any) -> tuple[float, float]:
        began = time.process_time()
        record, _fitted = fit(estimator, folds, seed, 0, Monitor())
        return record.kept.val_score, time.process_time() - began

    scores, seconds = zip(*run_all(work, arguments.seeds, cores(), print), strict=True)
    return {"dataset": source.stem, "run": run, "accuracy": 100 * fmean(scores), "CPU time, s": fmean(seconds)}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sources", nargs="+", type=Path, help="such as conf/source/mnist.yaml, or a folder of images")
parser.add_argument("--seeds", type=int, nargs="+", default=[3, 4, 5, 6])
arguments = parser.parse_args()
sources = [source.resolve() if source.is_dir() else source for source in arguments.sources]
os.environ["OMP_NUM_THREADS"] = "1"
with TemporaryDirectory() as scratch:
    shutil.copytree(ROOT / "conf", Path(scratch, "conf"))
    os.chdir(scratch)
    print(tabulate([measure(source, run) for source in sources for run in RUNS], "keys", "github", ".2f"))
