"""A run in MLflow: one parent, which carries the means, and one child for each seed."""

import os
from dataclasses import dataclass, field
from typing import Any, Self

from steadfit import paths
from steadfit.schema.run import flatten
from steadfit.tracking.client import Run, Tracker

CURVES = ("epoch", "train_loss", "train_accuracy", "val_loss", "val_accuracy")

FORMAT = "2"  # of the keys, tags and artifacts of a run
RUN_TAG = "steadfit.run"
SEED_TAG = "steadfit.seed"
FINGERPRINT_TAG = "steadfit.fingerprint"
MODEL_TAG = "model_hash"  # set last, so it also marks the record of the training as complete


@dataclass
class ParentRun:
    run: Run
    children: dict[int, Run]  # by seed
    last_steps: dict[str, int] = field(default_factory=dict)  # of the curves that are logged, by run id

    @classmethod
    def of(cls, tracker: Tracker, experiment: str, parent: Run) -> Self:
        children = tracker.find(experiment, {"mlflow.parentRunId": parent.id})
        return cls(parent, {int(child.tags[SEED_TAG]): child for child in children if SEED_TAG in child.tags})

    @classmethod
    def open(
        cls, tracker: Tracker, run: str, settings: dict[str, Any], data_hash: str, environment: dict[str, str], key: str
    ) -> Self:
        """The record that an interrupted training of the same thing left, or else a new one."""
        tracker.end_dead_runs()
        experiment = tracker.experiment(settings["dataset"])
        parameters = {name: value for name, value in flatten(settings).items() if not name.endswith("_target_")}
        tags = environment | {"data_hash": data_hash, "mlflow.source.git.commit": environment["git_commit"]}
        tags |= {"mlflow.source.name": "dvc.yaml", "mlflow.source.type": "LOCAL"}
        tags["steadfit.format"] = FORMAT
        if name := os.environ.get("DVC_EXP_NAME"):
            tags["dvc_experiment"] = name
        budget = (*map(settings.get, ("epochs", "steps", "min_steps")), *settings["seeds"])
        identity = {RUN_TAG: run, FINGERPRINT_TAG: "-".join(map(str, (key, *budget)))}

        # A run that was killed on another machine still looks live, so its id is kept in a file.
        id_file = paths.CHECKPOINTS / run / "mlflow-run"
        ours = id_file.read_text() if id_file.exists() else None
        unfinished = [found for found in tracker.find(experiment, identity) if MODEL_TAG not in found.tags]
        if earlier := next((found for found in unfinished if found.id == ours or not found.is_live), None):
            parent = cls.of(tracker, experiment, earlier)
            tracker.reopen(earlier.id, parameters)
        else:
            parent = cls(tracker.create(experiment, run, parameters, tags | identity), {})
        id_file.parent.mkdir(parents=True, exist_ok=True)
        id_file.write_text(parent.run.id)
        for seed in settings["seeds"]:
            own = parameters | {"seed": seed}
            if seed in parent.children:
                tracker.reopen(parent.children[seed].id, own)
            else:
                lineage = {"mlflow.parentRunId": parent.run.id, SEED_TAG: str(seed)}
                parent.children[seed] = tracker.create(experiment, f"seed-{seed}", own, tags | lineage)
        return parent

    def log_curves(self, tracker: Tracker, run: Run, points: list[dict[str, float]]) -> None:
        """Only the points that the store lacks, so that a resumed run doubles none."""
        if run.id not in self.last_steps:
            self.last_steps[run.id] = tracker.last_step(run.id, CURVES[-1])
        if new := [point for point in points if point["step"] > self.last_steps[run.id]]:
            tracker.log(run.id, [(key, point[key], int(point["step"])) for point in new for key in CURVES])
            self.last_steps[run.id] = int(new[-1]["step"])

    def end(self, tracker: Tracker, status: str) -> None:
        for run in (*self.children.values(), self.run):
            tracker.end(run.id, status)


def status_after(exception: type[BaseException] | None) -> str:
    return "FINISHED" if exception is None else "FAILED" if issubclass(exception, Exception) else "KILLED"
