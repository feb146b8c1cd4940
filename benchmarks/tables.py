"""Trains on each table of the suite, predicts its new rows with the shipped model, and compares with CatBoost.

    STEADFIT_TEST_DATA=/path/to/data python benchmarks/tables.py --peer-python /path/to/a/python/with/catboost

The folder needs suite/<name>-fit.csv and suite/<name>-new.csv, each with a column `target`. With `--task regression`
they are in numbers/.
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
TASKS = {"suite": "classification", "numbers": "regression"}
CLIP = 1e-4
INTERVAL_SCORE = "interval score, against one width"
FIT, COMMAND = "fits alone, CPU s", "whole command, CPU s"  # steadfit times its fits by the clock, each on one thread


def scores(answers_path: Path, new_path: Path) -> dict[str, float]:
    answers, labels = pd.read_csv(answers_path, dtype={"predicted": str}), pd.read_csv(new_path, dtype=str)["target"]
    if not answers.columns.str.startswith("p_").any():
        return number_scores(answers.astype({"predicted": float}), labels.astype(float))
    right = [answers.at[row, f"p_{label}"] if f"p_{label}" in answers else 0 for row, label in enumerate(labels)]
    return {
        "log loss": -np.log(np.clip(right, CLIP, 1)).mean(),
        "accuracy, %": 100 * np.mean(answers["predicted"] == labels),
    }


def number_scores(answers: pd.DataFrame, y: pd.Series) -> dict[str, float]:
    """One width for all is given the best that it could have: the 90% quantile of these very errors."""
    errors = (answers["predicted"] - y).abs()
    if "low" not in answers:
        return {"RMSE": np.sqrt(np.mean(errors**2))}
    inside, half = y.between(answers["low"], answers["high"]), errors.quantile(0.9)
    misses = np.maximum(answers["low"] - y, y - answers["high"]).clip(lower=0)
    adaptive, alike = (
        (answers["high"] - answers["low"] + 20 * misses).mean(),
        (2 * half + 20 * (errors - half).clip(lower=0)).mean(),
    )
    return {
        "RMSE": np.sqrt(np.mean(errors**2)),
        "inside, %": 100 * inside.mean(),
        "inside in the worst fifth, %": 100
        * inside.groupby(pd.qcut(answers["predicted"].rank(method="first"), 5)).mean().min(),
        INTERVAL_SCORE: adaptive / alike,
    }


def measure(project: Path, name: str, fit: Path, recipes: list[str], peer_python: str) -> dict[str, dict[str, float]]:
    new, out, found = fit.with_name(f"{name}-new.csv"), project / "answers.csv", {}
    for title, peer in PEERS.items() if peer_python else ():
        outcome = run(
            project, peer_python, ROOT / "benchmarks/peers/tables_fit.py", peer, fit, new, out, TASKS[fit.parent.name]
        )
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
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=RECIPES)
    parser.add_argument("--peer-python", default=sys.executable, help='it needs catboost. With "", no peer runs.')
    parser.add_argument("--task", choices=TASKS.values(), default="classification")
    arguments = parser.parse_args()
    folder = next(name for name, task in TASKS.items() if task == arguments.task)
    suite = Path(os.environ.get("STEADFIT_TEST_DATA") or sys.exit("Set STEADFIT_TEST_DATA.")).resolve() / folder
    files = {path.name.removesuffix("-fit.csv"): path for path in sorted(suite.glob("*-fit.csv"))}
    datasets = {name: {"source": str(path), "target": "target", "task": arguments.task} for name, path in files.items()}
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
    for figure in next(iter(found.values()))[arguments.recipes[-1]]:
        table = pd.DataFrame(
            {name: {who: figures.get(figure) for who, figures in row.items()} for name, row in found.items()}
        )
        table, digits = table.T.astype(float).dropna(axis=1), 3 if figure in ("log loss", "RMSE", INTERVAL_SCORE) else 1
        if figure in ("log loss", "RMSE"):
            against = np.log(table.div(table.iloc[:, 0], axis=0))
            table.loc[f"Geometric mean, against {table.columns[0]}"] = np.exp(against.mean())
        if figure == INTERVAL_SCORE:
            table.loc["Geometric mean"] = np.exp(np.log(table).mean())
        if figure in (FIT, COMMAND):
            table.loc["Total"] = table.sum()
        print(table.rename_axis(figure).to_markdown(floatfmt=f".{digits}f"), "\n")


if __name__ == "__main__":
    main()
