"""Times training beside a bare loop, Lightning and Keras, and the waits around it. `make bench` runs it."""

import argparse
import json
import sys
from functools import partial
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

from answers import in_python, over_http
from harness import ROOT, Contenders, Figures, make_project, run
from ruamel.yaml import YAML
from tabulate import tabulate
from waits import busy_core, edit_loop, first_verdict, predict, set_up

from steadfit.machine import cores

KERAS_PYTHON = ROOT / ".venv-keras/bin/python"
RUNS = {
    "dense": {"dataset": "mnist", "recipe": "mnist-sigmoid-100", "seeds": [0], "epochs": 5},
    "cnn": {"dataset": "mnist", "recipe": "mnist-cnn-20-40", "seeds": [0], "epochs": 1},
    "one-seed": {"dataset": "mnist", "recipe": "mnist-sigmoid-100", "seeds": [0], "epochs": 10},
    "seeds": {"dataset": "mnist", "recipe": "mnist-sigmoid-100", "seeds": [0, 1, 2, 3], "epochs": 10},
    "fast": {"dataset": "mnist", "recipe": "fast", "seeds": [0, 1, 2, 3, 4]},
    "memory": {"dataset": "cifar10", "recipe": "cifar10-sigmoid-100", "seeds": [0], "epochs": 1},
}


def steadfit(project: Path, name: str) -> Figures:
    outcome = run(project, "steadfit", "train", name)
    seconds = json.loads((project / f"build/times/{name}.json").read_text())["train_seconds"]
    history = json.loads((project / f"models/{name}/model.json").read_text())["fits"][0]["history"]
    moments = [moment for moment, line in outcome.lines if line.startswith(("Training ", "Seed "))]
    return {
        "epoch, s": seconds["0"] / len(history),
        "fit, s": moments[-1] - moments[0],  # of all seeds, with building the network and saving it
        "command, s": outcome.seconds,
        "peak, MB": outcome.peak_bytes / 1e6,
        "val accuracy": history[-1]["val_accuracy"],
    }


def peer(project: Path, name: str, script: str, threads: int = cores(), backend: str = "", burst: int = 1) -> Figures:
    entry, python = RUNS[name], KERAS_PYTHON if backend else sys.executable
    arguments = ["cnn" if name == "cnn" else "dense", f"data/processed/{entry['dataset']}", entry["epochs"], threads]
    env = {"KERAS_BACKEND": backend, "STEPS_PER_EXECUTION": str(burst)}
    outcome = run(project, python, ROOT / "benchmarks/peers" / script, *map(str, arguments), **env)
    result = next(json.loads(line[7:]) for _, line in outcome.lines if line.startswith("RESULT "))
    return {
        "epoch, s": result["fit"] / entry["epochs"],
        "fit, s": result["fit"],
        "command, s": outcome.seconds,
        "peak, MB": outcome.peak_bytes / 1e6,
        "val accuracy": result["val_accuracy"],
    }


def against_peers(project: Path, name: str) -> Contenders:
    of_peer = partial(peer, project, name)
    for_small_steps = {
        "Bare loop, one thread": partial(of_peer, "bare_loop.py", 1),  # as steadfit runs a small network
        "Keras on JAX, 50 steps a call": partial(of_peer, "keras_fit.py", backend="jax", burst=50),
        "Keras on TensorFlow, 50 steps a call": partial(of_peer, "keras_fit.py", backend="tensorflow", burst=50),
    }
    return {
        "Bare loop": partial(of_peer, "bare_loop.py"),
        "steadfit": partial(steadfit, project, name),
        "Lightning as usually written": partial(of_peer, "usual_lightning.py"),
        "Keras on JAX": partial(of_peer, "keras_fit.py", backend="jax"),
        "Keras on TensorFlow": partial(of_peer, "keras_fit.py", backend="tensorflow"),
        **(for_small_steps if name == "dense" else {}),
    }


def folds(folder: Path) -> Contenders:
    entry, iris = YAML(typ="safe").load(ROOT / "params.yaml")["runs"]["iris-dense"], {"source": "conf/source/iris.yaml"}
    datasets = {"one": iris | {"split": {"test": 0.2}}, "five": iris | {"split": {"folds": 5}}}
    run(make_project(folder, datasets, {name: entry | {"dataset": name} for name in datasets}), "dvc", "repro")

    def train(name: str) -> Figures:
        figures = steadfit(folder, name)
        return {key: figures[key] for key in ("fit, s", "command, s")}

    return {"One fold": partial(train, "one"), "Five folds": partial(train, "five")}


def fast(project: Path) -> Contenders:
    def ours() -> Figures:
        steadfit(project, "fast")
        run(project, "steadfit", "evaluate", "fast")
        seconds = json.loads((project / "build/times/fast.json").read_text())["train_seconds"].values()
        seeds = json.loads((project / "reports/runs/fast/seeds.json").read_text())["seeds"].values()
        scores = [100 * seed["test"]["accuracy"] for seed in seeds]
        return {"fit, s": fmean(seconds), "test, %": fmean(scores), "lowest": min(scores), "highest": max(scores)}

    return {
        "Bare loop, an epoch of mnist-cnn-20-40": lambda: {"fit, s": peer(project, "cnn", "bare_loop.py")["fit, s"]},
        "fast, each of five seeds": ours,
    }


def race(title: str, contenders: Contenders, key: str, repeats: int) -> None:
    rounds = [{name: measure() for name, measure in contenders.items()} for _ in range(repeats)]
    rows = []
    for name in contenders:
        values = [figures[name][key] for figures in rounds]
        medians = {column: median(figures[name][column] for figures in rounds) for column in rounds[0][name]}
        rows.append({title: name, **medians, f"range of {key}": f"{min(values):.4g} to {max(values):.4g}"})
    reference = min(row[key] for row in rows if row is rows[0] or row[title].startswith("Bare"))
    print(tabulate([row | {"ratio": row[key] / reference} for row in rows], "keys", "github", ".4g"), "\n", flush=True)


def main() -> None:
    parts = ["dense", "cnn", "seeds", "folds", "edit", "predict", "fast", "memory"]
    parts += ["row", "blend-row", "rows", "small-rows", "serve", "verdict", "busy"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=[*parts, "set-up"], default=parts, help="`set-up` downloads torch twice"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cifar10", default="conf/source/cifar10.yaml", help="a folder of it, instead of the download")
    parser.add_argument("--autogluon", default=str(ROOT / ".venv-autogluon/bin/python"), help="a Python that has it")
    arguments = parser.parse_args()
    datasets = {
        "mnist": {"source": "conf/source/mnist.yaml"},
        "cifar10": {"source": arguments.cifar10, "split": {"val": 5000}},
    }
    print(f"Medians of {arguments.repeats} interleaved repeats, on {cores()} cores\n", flush=True)
    with TemporaryDirectory() as scratch:
        project = make_project(Path(scratch, "speed"), datasets, RUNS)
        run(project, "steadfit", "configure")
        for name in {RUNS[part]["dataset"] for part in arguments.only if part in RUNS}:
            run(project, "steadfit", "download", name)
            run(project, "steadfit", "preprocess", name)
        run(project, "steadfit", "sync")  # creates MLflow's database, which happens once in a project's life
        ours, answers = partial(partial, steadfit, project), Path(scratch, "answers")
        races = {
            "dense": lambda: ("mnist-sigmoid-100", against_peers(project, "dense"), "epoch, s"),
            "cnn": lambda: ("mnist-cnn-20-40", against_peers(project, "cnn"), "epoch, s"),
            "seeds": lambda: ("Seeds", {"One": ours("one-seed"), "Four": ours("seeds")}, "fit, s"),
            "edit": lambda: ("Edit", edit_loop(Path(scratch, "edit")), "command, s"),
            "folds": lambda: ("iris-dense", folds(Path(scratch, "folds")), "fit, s"),
            "predict": lambda: ("Predict", predict(Path(scratch, "predict")), "command, s"),
            "row": lambda: ("One row", in_python(answers, "logistic", 1), "call, ms"),
            "blend-row": lambda: ("One row", in_python(answers, "blend", 1), "call, ms"),
            "rows": lambda: ("50,000 rows", in_python(answers, "blend", 50_000), "call, ms"),
            "small-rows": lambda: ("50,000 rows", in_python(answers, "small", 50_000), "CPU time, ms"),
            "serve": lambda: ("serve", over_http(answers), "requests a second"),
            "verdict": lambda: ("A table", first_verdict(Path(scratch, "verdict"), arguments.autogluon), "command, s"),
            "busy": lambda: ("probe", busy_core(Path(scratch, "busy")), "fit, s"),
            "fast": lambda: ("MNIST", fast(project), "fit, s"),
            "set-up": lambda: ("Set-up", set_up(), "with first import, s"),
            "memory": lambda: (
                "CIFAR-10",
                {"Bare loop": partial(peer, project, "memory", "bare_loop.py"), "steadfit": ours("memory")},
                "peak, MB",
            ),
        }
        for part in arguments.only:
            race(*races[part](), arguments.repeats)


if __name__ == "__main__":
    main()
