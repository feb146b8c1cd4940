"""Finds or starts a run in MLflow: one parent, which carries the means, and one child for each seed."""

import os
from typing import Any, NamedTuple

from steadfit import paths
from steadfit.files import files_hash
from steadfit.schema.run import flatten
from steadfit.tracking.client import RUN_TAG, Run, Tracker
from steadfit.tracking.dataset import describe_dataset

PARENT_TAG = "mlflow.parentRunId"
SEED_TAG = "steadfit.seed"
MODEL_TAG = "model_hash"  # set last, so it also marks the record of the training as complete
TRAINING_TAG = "steadfit.training"  # a hash of its times, which no other training has and no renaming changes
FIXED_TAGS = {"mlflow.source.name": "dvc.yaml", "mlflow.source.type": "LOCAL", "steadfit.format": "2"}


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
    """The record of this very training under earlier names, now with today's. The lists are of `params.yaml`."""
    experiments = {number: name for name, number in tracker.datasets().items()}
    found = tracker.find([*experiments], {TRAINING_TAG: files_hash([paths.times(run)])}) if experiments else []
    if not (parent := next((own for own in found if own.tags[RUN_TAG] == run or own.tags[RUN_TAG] not in runs), None)):
        return None
    if experiments[parent.experiment] not in datasets and not tracker.client.get_experiment_by_name(dataset):
        tracker.client.rename_experiment(parent.experiment, dataset)
    children, tags = _children(tracker, parent), {RUN_TAG: run, MODEL_TAG: model_hash}
    if not tags.items() <= parent.tags.items():
        for own, name in (*((child, _seed_name(run, seed)) for seed, child in children.items()), (parent, run)):
            tracker.client.update_run(own.id, name=name)
        tracker.tag(parent, tags)
    return ParentRun(parent._replace(tags=parent.tags | tags), children)


def _seed_name(run: str, seed: int) -> str:
    return f"{run} seed {seed}"


def start_parent(
    tracker: Tracker, run: str, settings: dict[str, Any], data_hash: str, environment: dict[str, str], key: str
) -> ParentRun:
    """The record that an interrupted training of the same thing left, or else a new one."""
    tracker.end_dead_runs()
    experiment = tracker.experiment(settings["dataset"])
    parameters = {name: value for name, value in flatten(settings).items() if not name.endswith("_target_")}
    tags = environment | FIXED_TAGS | {"data_hash": data_hash, "mlflow.source.git.commit": environment["git_commit"]}
    if name := os.environ.get("DVC_EXP_NAME"):
        tags["dvc_experiment"] = name
    budget = (*map(settings.get, ("epochs", "steps", "min_steps")), *settings["seeds"])
    identity = {RUN_TAG: run, "steadfit.fingerprint": "-".join(map(str, (key, *budget)))}

    # A run that was killed on another machine still looks live, so its id is kept in a file.
    id_file = paths.CHECKPOINTS / run / "mlflow-run"
    ours = id_file.read_text() if id_file.exists() else None
    unfinished = [found for found in tracker.find([experiment], identity) if MODEL_TAG not in found.tags]
    earlier = next((found for found in unfinished if found.id == ours or not found.is_live), None)
    parent = tracker.start(experiment, run, parameters, tags | identity, earlier)
    id_file.parent.mkdir(parents=True, exist_ok=True)
    id_file.write_text(parent.id)

    children = _children(tracker, parent)
    for seed in settings["seeds"]:
        own = tags | {PARENT_TAG: parent.id, SEED_TAG: str(seed)}
        name = _seed_name(run, seed)
        children[seed] = tracker.start(experiment, name, parameters | {"seed": seed}, own, children.get(seed))
    tracker.log_dataset([parent, *children.values()], describe_dataset(settings["dataset"], data_hash))
    return ParentRun(parent, children)


def _children(tracker: Tracker, parent: Run) -> dict[int, Run]:
    children = tracker.find([parent.experiment], {PARENT_TAG: parent.id})
    return {int(child.tags[SEED_TAG]): child for child in children if SEED_TAG in child.tags}


def status_after(exception: type[BaseException] | None) -> str:
    return "FINISHED" if exception is None else "FAILED" if issubclass(exception, Exception) else "KILLED"
