"""Scores `logistic` and `blend` on public sets of text, from the file to the report, and times them.

STEADFIT_TEST_DATA=/path/to/data python benchmarks/text.py [SET...]    # text/<set>-fit.csv and <set>-new.csv
STEADFIT_TEST_DATA=/path/to/data python benchmarks/text.py 10000 100000    # so many texts, made from `banking`
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import make_project, run, write_params
from tables import scores
from tabulate import tabulate

DATA = Path(os.environ.get("STEADFIT_TEST_DATA") or sys.exit("Set STEADFIT_TEST_DATA."), "text").resolve()
RECIPES = ("logistic", "blend")


def on_set(name: str) -> dict[str, object]:
    """The first `dvc repro` is that of a new project. The second adds a blend with other seeds."""
    datasets = {"d": {"source": str(DATA / f"{name}-fit.csv"), "target": "target"}}
    runs = {recipe: {"dataset": "d", "recipe": recipe} for recipe in RECIPES}
    with TemporaryDirectory() as scratch:
        project, new = make_project(Path(scratch), datasets, runs), DATA / f"{name}-new.csv"
        found: dict[str, object] = {"": name, "first, s": round(run(project, "dvc", "repro").seconds)}
        write_params(project, datasets, runs | {"again": runs["blend"] | {"seeds": [3, 4, 5]}})
        found["second, s"] = round(run(project, "dvc", "repro").seconds)
        for recipe in RECIPES:
            seconds = run(project, "steadfit", "predict", recipe, new, "--out", "answers.csv").seconds
            figures = scores(project / "answers.csv", new)
            found[recipe] = f"{figures['accuracy, %']:.1f}%, {figures['log loss']:.3f}"
            found[f"predict with {recipe}, s"] = round(seconds, 1)
    return found


def on_many(count: int) -> dict[str, object]:
    """One seed and one split. Each text joins two of one class, so that hardly any are equal."""
    source, random = pd.read_csv(DATA / "banking-fit.csv").sort_values("target"), np.random.default_rng(0)
    first = random.integers(len(source), size=count)
    starts, ends = (source["target"].searchsorted(source["target"], side)[first] for side in ("left", "right"))
    texts = source["text"].to_numpy()[first] + " " + source["text"].to_numpy()[random.integers(starts, ends)]
    datasets = {"d": {"source": "texts.csv", "target": "target", "split": {"folds": 1}}}
    with TemporaryDirectory() as scratch:
        project = make_project(Path(scratch), datasets, {"r": {"dataset": "d", "recipe": "blend", "seeds": [0]}})
        source.iloc[first].assign(text=texts).to_csv(project / "texts.csv", index=False)
        for command in (["configure"], ["sync"], ["download", "d"]):
            run(project, "steadfit", *command)
        stages = {
            stage.split()[0]: run(project, "steadfit", *stage.split())
            for stage in ("preprocess d", "train r", "evaluate r")
        }
    return {"Texts": count} | {
        name: f"{outcome.seconds:.0f} s, {outcome.peak_bytes / 1e9:.1f} GB" for name, outcome in stages.items()
    }


if __name__ == "__main__":
    chosen = sys.argv[1:] or [path.name.removesuffix("-fit.csv") for path in sorted(DATA.glob("*-fit.csv"))]
    print(tabulate([on_many(int(word)) if word.isdigit() else on_set(word) for word in chosen], "keys", "github"))
