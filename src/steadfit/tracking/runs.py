"""Finds or starts a training's runs in MLflow: a parent, which carries the means, and its children."""

import json
import os
import platform
import re
import subprocess
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from steadfit import paths
from steadfit.data.read.listing import Origin
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.files import files_hash
from steadfit.machine import Hardware, cores
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.inputs import IMAGE, Column, StoredTable
from steadfit.schema.run import flatten
from steadfit.tracking.client import RUN_TAG, Run, Tracker

PARENT_TAG = "mlflow.parentRunId"
SEED_TAG = "steadfit.seed"
CELL_TAG = "steadfit.cell"
MODEL_TAG = "model_hash"  # set last, so it also marks the record of the training as complete
TRAINING_TAG = "steadfit.training"  # a hash of the training's clock times, which identifies it under any name
FIXED_TAGS = {"mlflow.source.name": "dvc.yaml", "mlflow.source.type": "LOCAL", "steadfit.format": "2"}

DIGEST_LENGTH = 12
MOST_COLUMNS = 1000  # MLflow refuses a schema of over a megabyte
TYPES = {"number": "double", "boolean": "boolean", "date": "datetime", "category": "string"}

LIBRARIES = ("steadfit", "torch", "torchvision", "pytorch-lightning", "numpy", "hydra-core", "mlflow", "dvc")


class ParentRun(NamedTuple):
    run: Run
    children: dict[int, Run]  # by seed. The user may have deleted some.

    @property
    def runs(self) -> list[Run]:
        return [*self.children.values(), self.run]


def find_parent(tracker: Tracker, run: str, dataset: str, model_hash: str) -> ParentRun | None:
    """The newest complete record of a training that gave this model."""
    if not tracker.client.get_experiment_by_name(dataset):  # it may still have an earlier name
        return None
    found = tracker.find([tracker.experiment(dataset)], {RUN_TAG: run, MODEL_TAG: model_hash})
    return ParentRun(found[0], _children(tracker, found[0])) if found else None


def follow_renaming(
    tracker: Tracker, run: str, dataset: str, model_hash: str, datasets: list[str], runs: list[str]
) -> ParentRun | None:
    """Finds this very training under an earlier name of its run or dataset, and renames it in MLflow.

    `datasets` and `runs` are the names that `params.yaml` has now. A record that has one of those keeps it.
    """
    experiments = {number: name for name, number in tracker.datasets().items()}
    found = tracker.find([*experiments], {TRAINING_TAG: files_hash([paths.times(run)])}) if experiments else []
    candidates = [parent for parent in found if parent.tags[RUN_TAG] == run or parent.tags[RUN_TAG] not in runs]
    if not candidates:
        return None
    parent = candidates[0]
    if experiments[parent.experiment] not in datasets and not tracker.client.get_experiment_by_name(dataset):
        tracker.client.rename_experiment(parent.experiment, dataset)
    children = _children(tracker, parent)
    tags = {RUN_TAG: run, MODEL_TAG: model_hash}
    if not tags.items() <= parent.tags.items():
        for seed, child in children.items():
            tracker.client.update_run(child.id, name=_seed_name(run, seed))
        for child in cell_children(tracker, parent).values():
            values = child.tags["mlflow.runName"].partition(" ")[2]
            tracker.client.update_run(child.id, name=f"{run} {values}")
        tracker.client.update_run(parent.id, name=run)
        tracker.tag(parent, tags)
    return ParentRun(parent._replace(tags=parent.tags | tags), children)


def _seed_name(run: str, seed: int) -> str:
    return f"{run} seed {seed}"


def start_parent(
    tracker: Tracker, run: str, settings: dict[str, Any], data_hash: str, environment: dict[str, str], key: str
) -> ParentRun:
    """Reopens the runs that an interrupted training with the same fingerprint `key` left, or else starts new ones."""
    tracker.end_dead_runs()
    experiment = tracker.experiment(settings["dataset"])
    flat = flatten(settings)
    named = {key.removesuffix("name") + "_target_" for key in flat if key.endswith(".name")}  # the name says it all
    parameters = {key: value for key, value in flat.items() if key not in named}
    tags = environment | FIXED_TAGS | {"data_hash": data_hash, "mlflow.source.git.commit": environment["git_commit"]}
    if name := os.environ.get("DVC_EXP_NAME"):
        tags["dvc_experiment"] = name
    budget = (*map(settings.get, ("epochs", "steps", "min_steps")), *settings["seeds"])
    identity = {RUN_TAG: run, "steadfit.fingerprint": "-".join(map(str, (key, *budget)))}

    # A run that was killed on another machine still looks live, so its id is kept in a file.
    id_file = paths.CHECKPOINTS / run / "mlflow-run"
    last_id = id_file.read_text() if id_file.exists() else None
    unfinished = [found for found in tracker.find([experiment], identity) if MODEL_TAG not in found.tags]
    earlier = next((found for found in unfinished if found.id == last_id or not found.is_live), None)
    parent = tracker.start(experiment, run, parameters, tags | identity, earlier)
    id_file.parent.mkdir(parents=True, exist_ok=True)
    id_file.write_text(parent.id)

    children = _children(tracker, parent)
    for seed in [] if "grid" in settings else settings["seeds"]:  # a grid's children are its cells
        seed_tags = tags | {PARENT_TAG: parent.id, SEED_TAG: str(seed)}
        name = _seed_name(run, seed)
        children[seed] = tracker.start(experiment, name, parameters | {"seed": seed}, seed_tags, children.get(seed))
    tracker.log_dataset([parent, *children.values()], describe_dataset(settings["dataset"], data_hash))
    return ParentRun(parent, children)


def cell_children(tracker: Tracker, parent: Run) -> dict[int, Run]:
    return _children(tracker, parent, CELL_TAG)


def _children(tracker: Tracker, parent: Run, tag: str = SEED_TAG) -> dict[int, Run]:
    children = tracker.find([parent.experiment], {PARENT_TAG: parent.id})
    return {int(child.tags[tag]): child for child in children if tag in child.tags}


def status_after(exception: type[BaseException] | None) -> str:
    if exception is None:
        return "FINISHED"
    return "FAILED" if issubclass(exception, Exception) else "KILLED"


def column_types(columns: Iterable[Column]) -> dict[str, str]:
    return {column.name: TYPES[column.kind] for column in columns}


def describe_dataset(name: str, data_hash: str | None = None) -> dict[str, str] | None:
    """Returns the fields of MLflow's `Dataset`: the source, hash, size and column types, but never a cell.

    It is None if the project's files no longer describe the data that had `data_hash`. MLflow keeps its first
    description of a digest for good, so none is better than a wrong one.
    """
    store = Store(paths.PROCESSED / name)
    try:
        info, settings = store.info, DatasetSettings.read(paths.dataset_config(name))
        made_from = Origin.read(store.folder / paths.ORIGIN).settings
    except (FileNotFoundError, UserError):
        return None
    if data_hash not in (None, info.hash) or made_from != settings.hash:
        return None
    source = Path(settings.source.path)
    if source.is_relative_to(Path.home()):  # the home folder would give away the user's name
        source = "~" / source.relative_to(Path.home())
    table = info.input if isinstance(info.input, StoredTable) else None
    types = column_types(table.columns[:MOST_COLUMNS] if table else [])
    if not table or table.image:
        types[IMAGE] = "binary"
    return {
        "name": name,
        "digest": info.hash[:DIGEST_LENGTH],
        "source_type": "local",
        "source": json.dumps({"uri": source.as_posix()}),
        "schema": json.dumps({"mlflow_colspec": [{"name": column, "type": kind} for column, kind in types.items()]}),
        "profile": json.dumps({"num_rows": int((store.folds[0] >= 0).sum())}),
    }


def describe_environment(hardware: Hardware) -> dict[str, str]:
    used = {"device": hardware.device, "precision": hardware.precision, "threads": str(hardware.threads)}
    versions = {f"version.{name}": version(name) for name in LIBRARIES} | {"version.python": platform.python_version()}
    return used | {"hardware": _hardware_name(hardware.device), "git_commit": _git_commit()} | versions


def _hardware_name(device: str) -> str:
    if device == "cuda":
        import torch

        return torch.cuda.get_device_name()
    listed = Path("/proc/cpuinfo")
    found = re.search(r"(?m)^model name\s*: (.+)", listed.read_text()) if listed.exists() else None
    name = found[1] if found else platform.processor() or platform.machine()
    return f"{name}, {cores()} {'core' if cores() == 1 else 'cores'}"


def _git_commit() -> str:
    # An experiment runs on a temporary commit that DVC makes. The user's own commit is its baseline.
    if baseline := os.environ.get("DVC_EXP_BASELINE_REV"):
        return baseline
    result = subprocess.run(["git", "rev-parse", "--verify", "-q", "HEAD"], capture_output=True, text=True, check=False)
    return result.stdout.strip() or "none"
