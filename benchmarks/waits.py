"""The waits around training, each beside a yardstick: from an edit to its report, to predict, and to set up."""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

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
