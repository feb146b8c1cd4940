"""Scores the runs of examples/fast.yaml, and times them in epochs of the bare `mnist-cnn-20-40` loop."""

import argparse
import json
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from harness import ROOT, make_project, run
from ruamel.yaml import YAML
from speed import peer
from tabulate import tabulate

params = YAML(typ="safe").load(ROOT / "examples/fast.yaml")
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=params["runs"], default=list(params["runs"]))
parser.add_argument("--cifar10", default="conf/source/cifar10.yaml", help="a folder of it, instead of the download")
arguments = parser.parse_args()
params["datasets"]["cifar10"] = {"source": arguments.cifar10, "split": {"val": 5000}}

with TemporaryDirectory() as scratch:
    project = make_project(Path(scratch), **params)
    run(project, "steadfit", "configure")
    for dataset in {"mnist", *(params["runs"][name]["dataset"] for name in arguments.only)}:
        run(project, "steadfit", "download", dataset)
        run(project, "steadfit", "preprocess", dataset)
    epochs = [peer(project, "cnn", "bare_loop.py")["epoch, s"]]
    rows = []
    for name in arguments.only:
        run(project, "steadfit", "train", name)
        epochs.append(peer(project, "cnn", "bare_loop.py")["epoch, s"])
        run(project, "steadfit", "evaluate", name)
        times = json.loads((project / f"build/times/{name}.json").read_text())
        seeds = json.loads((project / f"reports/runs/{name}/seeds.json").read_text())["seeds"].values()
        scores, seconds = [100 * seed["test"]["accuracy"] for seed in seeds], fmean(times["train_seconds"].values())
        bare = fmean(epochs[-2:])  # just before and just after
        precision = times["environment"]["precision"]
        rows.append((name, precision, fmean(scores), min(scores), max(scores), seconds, bare, seconds / bare))
header = ("run", "precision", "test, %", "lowest", "highest", "s for each seed", "bare epoch, s", "in bare epochs")
print(tabulate(rows, header, "github", ".2f"))
