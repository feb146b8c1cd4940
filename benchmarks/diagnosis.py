"""Plants each trouble in a dense network and a CNN, and checks the diagnosis and its advice on validation."""

import argparse
import os
import shutil
from collections import Counter
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from harness import ROOT
from in_process import preprocessed, trained
from tabulate import tabulate

from steadfit.machine import cores, run_all
from steadfit.models.trained.manifest import Manifest
from steadfit.networks.monitor import Diverged
from steadfit.report.diagnosis import diagnose
from steadfit.schema.run import with_values

EXAMPLES = 2000  # that a planted run trains on, at most
NETWORKS = {
    "dense": {"recipe": "dense", "epochs": 20},
    "cnn": {
        "recipe": "cnn",
        "epochs": 10,
        "model": {"channels": [8, 16], "hidden": [64], "batch_norm": False},
        "optimizer": {"lr": 0.003, "weight_decay": 0.01},
        "augment": {"shift": 0},
    },
}
DEEP = {
    "dense": {"model.hidden": [64] * 6},
    "cnn": {"model.channels": [8] * 4, "model.pool": [2, 2, 1, 1], "model.hidden": [64, 64]},
}
NARROW = {
    "dense": [{"model.hidden": [2]}, {"model.hidden": [32, 2]}],
    "cnn": [{"model.channels": [1, 1], "model.hidden": [3]}, {"model.channels": [2, 2], "model.global_pool": True}],
}
SGD = {"optimizer.name": "sgd", "optimizer.lr": 0.05, "schedule": "constant"}
MEMORISING = {"model.dropout": 0, "model.hidden": [256], "schedule": "constant", "keep_epoch": "last", "epochs": 100}


def plants(network: str) -> dict[str, list[dict[str, Any]]]:
    """Two ways to cause each trouble."""
    deep, large = DEEP[network], {"model.init.weights": "normal", "model.init.std": 1}
    return {
        "vanishing gradients": [deep | {"model.activation": "sigmoid"} | more for more in ({}, SGD)],
        "exploding gradients": [deep | large, deep | large | {"model.init.std": 0.6, "model.activation": "elu"}],
        "dead units": [{"model.init.bias": -3}, deep | {"model.init.bias": -1}],
        "learning rate too high": [{"optimizer.lr": 0.3}, {"optimizer.lr": 0.1, "schedule": "constant"}],
        "learning rate too low": [{"optimizer.lr": 1e-5}, SGD | {"optimizer.lr": 1e-4}],
        "network too small": [each | {"model.dropout": 0, "optimizer.lr": 0.01} for each in NARROW[network]],
        "overfitting": [MEMORISING | {"train_share": 0.15}, MEMORISING | {"train_share": 0.3, "epochs": 60}],
        "too few epochs": [{"epochs": 1}, {"epochs": 1, "schedule": "constant", "optimizer.lr": 0.001}],
    }


def train(dataset: str, entry: dict[str, Any]) -> Manifest | None:
    """Returns None if the training diverges."""
    with redirect_stdout(StringIO()):
        settings, store = preprocessed(dataset, DATASETS[dataset], entry | {"seeds": [arguments.seed]})
        try:
            return trained(settings, store).manifest
        except Diverged:
            return None


def score(manifest: Manifest | None) -> float:
    return manifest.fits[0].kept.val_score * manifest.measure.direction if manifest else -float("inf")


def judge(job: tuple[str, str, str, dict[str, Any]], _: Any) -> dict[str, Any]:
    dataset, name, planted, entry = job
    folder = Path(scratch, str(os.getpid()))  # each process needs its params.yaml and models/
    if not folder.exists():
        shutil.copytree(Path(scratch, "project"), folder, copy_function=os.link)
        shutil.rmtree(folder / "build")
        (folder / "params.yaml").unlink()
    os.chdir(folder)
    manifest = train(dataset, entry)
    found = diagnose(manifest) if manifest else None
    row = {"dataset": dataset, "run": name, "planted": planted, "found": found.trouble if found else ""}
    row |= {"score": score(manifest), "advice": found.change if found else None}
    if arguments.keep and manifest:
        manifest.write(arguments.keep / f"{dataset} {name} {planted}.json")
    if found and planted:
        row["then"] = score(train(dataset, with_values(entry, found.change)))
    print(*row.values(), sep=" | ", flush=True)
    return row


def jobs(dataset: str) -> list[tuple[str, str, str, dict[str, Any]]]:
    with redirect_stdout(StringIO()):
        _, store = preprocessed(dataset, DATASETS[dataset], {"recipe": "dense"})
    has_images = store.info.input.kind == "image"
    share = min(1, EXAMPLES / len(store.rows("train")))
    healthy = ["dense", "cnn", "fast", "resnet"] if has_images else ["dense"]
    found = [(dataset, recipe, "", {"recipe": recipe, "train_share": min(1, 2 * share)}) for recipe in healthy]
    for network, base in NETWORKS.items() if has_images else ():
        for trouble, changes in plants(network).items():
            for number, change in enumerate(changes, 1):
                entry = with_values(base, change | {"train_share": share * change.get("train_share", 1)})
                found.append((dataset, f"{network}-{number}", trouble, entry))
    return found


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sources", nargs="+", help="such as conf/source/mnist.yaml, a folder of images, or a table")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--keep", type=Path, help="an existing folder, by its full path, for each run's model.json")
arguments = parser.parse_args()
DATASETS: dict[str, dict[str, Any]] = {}
for source in map(Path, arguments.sources):
    DATASETS[source.stem] = {"source": str(source if source.suffix == ".yaml" else source.resolve())}
    DATASETS[source.stem] |= {"image_size": 32} if source.is_dir() else {"split": {"folds": 1}}
    DATASETS[source.stem] |= {"target": "target"} if source.suffix == ".csv" else {}

os.environ["OMP_NUM_THREADS"] = "1"
with TemporaryDirectory() as scratch:
    shutil.copytree(ROOT / "conf", Path(scratch, "project/conf"))
    os.chdir(Path(scratch, "project"))
    rows = list(run_all(judge, [job for dataset in DATASETS for job in jobs(dataset)], cores(), print))

counts: dict[str, Counter[str]] = {}
for row in rows:
    counts.setdefault(row["planted"] or "none", Counter()).update(
        {"runs": 1, "named rightly": row["found"] == row["planted"], "named at all": bool(row["found"])}
        | {"advice helped": row.get("then", row["score"]) > row["score"]}
    )
print(tabulate([{"planted": planted, **counted} for planted, counted in counts.items()], "keys", "github"))
