"""Times what watching the layers and a callback add to a fit, and how closely `train` keeps to `max_time`."""

import argparse
import os
import time
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from harness import make_project, run, write_params
from in_process import preprocessed
from pytorch_lightning import Callback
from tabulate import tabulate

from steadfit.models import network_fit
from steadfit.networks.loop_settings import LoopSettings
from steadfit.networks.monitor import Monitor
from steadfit.stages.train.fitting import fit, prepare

DIGITS = {"source": "conf/source/digits.yaml"}
REPEATS = 9
LOOPS = {
    "unwatched": {"watch_layers": False},
    "watched": {},
    "with a callback": {"new_callbacks": lambda: [Callback()]},
}
TOO_LONG = {
    "dense": {"steps": 10**6},
    "cnn": {"steps": 10**6},
    "forest": {"model": {"trees": 10**5}},
    "blend": {"steps": 10**6, "early_stopping": {"patience": None}},
}


def watching(recipe: str) -> dict[str, Any]:
    """Each ratio is the median over repeats, in which the three kinds of fit take turns."""
    with redirect_stdout(StringIO()):
        estimator, folds = prepare(*preprocessed("digits", DIGITS, {"recipe": recipe}))
    seconds: dict[str, list[float]] = {name: [] for name in LOOPS}
    for _ in range(REPEATS):
        for name, change in LOOPS.items():
            with patch.object(network_fit, "LoopSettings", lambda c=change, **keys: replace(LoopSettings(**keys), **c)):
                began = time.perf_counter()
                fit(estimator, folds, 0, 0, Monitor())
                seconds[name].append(time.perf_counter() - began)
    plain = seconds.pop("unwatched")
    ratios = {name: median(a / b for a, b in zip(times, plain, strict=True)) for name, times in seconds.items()}
    return {"recipe": recipe, "unwatched, s": median(plain), **ratios}


def limited(project: Path, recipe: str, limit: int) -> dict[str, Any]:
    entry = {"dataset": "digits", "recipe": recipe, "max_time": f"{limit}s"} | TOO_LONG[recipe]
    write_params(project, {"digits": DIGITS}, {recipe: entry})
    run(project, "steadfit", "configure")
    return {"recipe": recipe, "train, s": run(project, "steadfit", "train", recipe).seconds}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--limit", type=int, default=60, help="`max_time`, in seconds")
arguments = parser.parse_args()
with TemporaryDirectory() as scratch:
    project = make_project(Path(scratch), {}, {})
    os.chdir(project)
    print(tabulate([watching(recipe) for recipe in ("dense", "cnn", "resnet")], "keys", "github", ".3f"), flush=True)
    print(tabulate([limited(project, recipe, arguments.limit) for recipe in TOO_LONG], "keys", "github", ".1f"))
