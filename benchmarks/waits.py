"""The waits around training, each beside a yardstick: from an edit to its report, to predict, and to set up."""

import json
import shutil
import subprocess
import sys
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from answers import credit
from harness import ROOT, Contenders, Figures, make_project, run, write_params
from ruamel.yaml import YAML
from sklearn.datasets import load_wine

IMPORTS = "import torch, pytorch_lightning, mlflow"


def timed(folder: Path, *command: str | Path) -> Figures:
    return {"command, s": run(folder, *command).seconds}


def edit_loop(folder: Path) -> Contenders:
    params = YAML(typ="safe").load(ROOT / "params.yaml")
    run(make_project(folder, **params), "dvc", "repro")

    def edit() -> Figures:
        params["runs"]["digits-dense"]["optimizer"]["lr"] *= 1.01
        write_params(folder, **params)
        return timed(folder, "dvc", "repro")

    return {
        "Import torch, Lightning and MLflow": partial(timed, folder, sys.executable, "-c", IMPORTS),
        "Edit digits-dense, to the report": edit,
    }


def predict(folder: Path) -> Contenders:
    wine = {"source": "wine.csv", "target": "target"}
    make_project(folder, {"wine": wine}, {"a": {"dataset": "wine", "recipe": "blend"}})
    load_wine(as_frame=True).frame.to_csv(folder / "wine.csv", index=False)
    run(folder, "dvc", "repro")
    return {
        "Import torch": partial(timed, folder, sys.executable, "-c", "import torch"),
        "predict 178 rows with blend": partial(timed, folder, "steadfit", "predict", "a", "wine.csv"),
    }


def first_verdict(folder: Path, autogluon: str) -> Contenders:
    """Each is a whole command, on a table of 600 rows, in a new folder."""
    folder.mkdir()
    table, numbers = credit("fit").resolve(), count()

    def ours() -> Figures:
        project = folder / str(next(numbers))
        seconds = run(folder, "steadfit", "init", project, "--data", table, "--target", "target").seconds
        return {"command, s": seconds + run(project, "dvc", "repro").seconds}

    def theirs() -> Figures:
        return timed(folder, autogluon, ROOT / "benchmarks/peers/autogluon_fit.py", table, str(next(numbers)))

    return {"AutoGluon's default fit": theirs, "init and dvc repro": ours}


def busy_core(folder: Path) -> Contenders:
    """`train` with `probe` on 400 made-up photos, whose features it has yet to work out."""
    datasets = {"d": {"source": "photos.npz", "split": {"folds": 1}}}
    make_project(folder, datasets, {"a": {"dataset": "d", "recipe": "probe"}})
    random = np.random.default_rng(0)
    np.savez(folder / "photos.npz", x=random.integers(0, 256, (400, 126, 126, 3), np.uint8), y=np.arange(400) % 4)
    for stage in ("configure", "download d", "preprocess d", "sync"):
        run(folder, "steadfit", *stage.split())

    def train(program: str) -> Figures:
        shutil.rmtree(folder / "build/features", ignore_errors=True)
        with subprocess.Popen([sys.executable, "-c", program]) as other:
            try:
                seconds = run(folder, "steadfit", "train", "a").seconds
            finally:
                other.kill()
        fit = json.loads((folder / "build/times/a.json").read_bytes())["train_seconds"]["0"]
        return {"fit, s": fit, "command, s": seconds}

    return {"A quiet machine": partial(train, ""), "One core busy": partial(train, "while True: pass")}


def set_up() -> Contenders:
    """In a clone of the last commit, with empty caches. uv compiles nothing, so the first import is timed too."""

    def install(script: str) -> Figures:
        with TemporaryDirectory() as scratch:
            clone, caches = Path(scratch, "clone"), {f"{tool}_CACHE_DIR": f"{scratch}/{tool}" for tool in ("PIP", "UV")}
            run(Path(scratch), "git", "clone", ROOT, clone)
            seconds = run(clone, "sh", "-c", script, **caches).seconds
            imported = run(clone, clone / ".venv/bin/python", "-c", IMPORTS).seconds
        return {"install, s": seconds, "with first import, s": seconds + imported}

    by_pip = "python3 -m venv .venv && .venv/bin/pip install -c constraints.txt -e '.[all]'"
    return {"pip, with the test tools": partial(install, by_pip), "make": partial(install, "make .venv/installed")}
