"""Trains on each table of the suite, predicts its new rows with the shipped model, and compares with CatBoost.

    STEADFIT_TEST_DATA=/path/to/data python benchmarks/tables.py --peer-python /path/to/a/python/with/catboost

The folder needs suite/<name>-fit.csv and suite/<name>-new.csv, each with a column `target`.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import ROOT, make_project, run

RECIPES = ["dense", "logistic", "forest", "boosting", "blend"]
PEERS = {"CatBoost": "catboost", "scikit-learn": "logistic"}
CLIP = 1e-4
FIT, COMMAND = "fits alone, CPU s", "whole command, CPU s"  # steadfit times its fits by the clock, each on one thread


def scores(answers_path: Path, new_path: Path) -> dict[str, float]:
    answers, labels = pd.read_csv(answers_path, dtype={"predicted": str}), pd.read_csv(new_path, dtype=str)["target"]
    right = [answers.at[row, f"p_{label}"] if f"p_{label}" in answers else 0 for row, label in enumerate(labels)]
    return {
        "log loss": -np.log(np.clip(right, CLIP, 1)).mean(),
        "accuracy, %": 100 * np.mean(answers["predicted"] == labels),
    }


def measure(project: Path, name: str, fit: Path, recipes: list[str], peer_python: str) -> dict[str, dict[str, float]]:
    new, out, found = fit.with_name(f"{name}-new.csv"), project / "answers.csv", {}
    for title, peer in PEERS.items() if peer_python else ():
        outcome = run(project, peer_python, ROOT / "benchmarks/peers/tables_fit.py", peer, fit, new, out)
        seconds = next(float(line[7:]) for _, line in outcome.lines if line.startswith("RESULT "))
        found[title] = scores(out, new) | {FIT: seconds, COMMAND: outcome.cpu_seconds}
    for stage in ("download", "preprocess"):
        run(project, "steadfit", stage, name)
    for recipe in recipes:
        out.unlink(missing_ok=True)
        outcome = run(project, "steadfit", "train", f"{name}-{recipe}")
        seconds = json.loads((project / f"build/times/{name}-{recipe}.json").read_text())["train_seconds"]["0"]
        run(project, "steadfit", "predict", f"{name}-{recipe}", new, "--out", out)
        found[recipe] = scores(out, new) | {FIT: seconds, COMMAND: outcome.cpu_seconds}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--recipes", nargs="*", choices=RECIPES, default=RECIPES)
    parser.add_argument("--peer-python", default=sys.executable, help='it needs catboost. With "", no peer runs.')
    arguments = parser.parse_args()
    suite = Path(os.environ.get("STEADFIT_TEST_DATA") or sys.exit("Set STEADFIT_TEST_DATA."), "suite").resolve()
    files = {path.name.removesuffix("-fit.csv"): path for path in sorted(suite.glob("*-fit.csv"))}
    datasets = {name: {"source": str(path), "target": "target"} for name, path in files.items()}
    runs = {
        f"{name}-{recipe}": {"dataset": name, "recipe": recipe, "seeds": [0]} for name in files for recipe in RECIPES
    }
    with TemporaryDirectory() as scratch:
        project = make_project(Path(scratch), datasets, runs)
        run(project, "steadfit", "configure")
        run(project, "steadfit", "sync")  # creates MLflow's database, which happens once in a project's life
        found = {
            name: measure(project, name, path, arguments.recipes, arguments.peer_python) for name, path in files.items()
        }
    for figure, digits in (("log loss", 3), ("accuracy, %", 1), (FIT, 1), (COMMAND, 1)):
        table = pd.DataFrame({name: {who: own[figure] for who, own in row.items()} for name, row in found.items()}).T
        if figure == "log loss":
            table.loc[f"Geometric mean, against {table.columns[0]}"] = np.exp(
                np.log(table.div(table.iloc[:, 0], axis=0)).mean()
            )
        if figure in (FIT, COMMAND):
            table.loc["Total"] = table.sum()
        print(table.rename_axis(figure).to_markdown(floatfmt=f".{digits}f"), "\n")


if __name__ == "__main__":
    main()
