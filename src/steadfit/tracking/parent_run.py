"""A run in MLflow: one parent, which carries the means, and one child for each seed."""

import os
from dataclasses import dataclass, field
from typing import Self

from steadfit import paths
from steadfit.schema.run import RunSettings
from steadfit.tracking.client import Run, Tracker

CURVES = ("epoch", "train_loss", "train_accuracy", "val_loss", "val_accuracy")

FORMAT = "1"  # of the keys, tags and artifacts of a run
RUN_TAG = "steadfit.run"
SEED_TAG = "steadfit.seed"
FINGERPRINT_TAG = "steadfit.fingerprint"
MODEL_TAG = "model_hash"  # set last, so it also says that training's record is whole


@dataclass
class ParentRun:
    parent: Run
    children: dict[int, Run]  # by seed
    last_steps: dict[str, int] = field(default_factory=dict)  # of the curves that are logged, by run id

    @classmethod
    def of(cls, tracker: Tracker, experiment: str, parent: Run) -> Self:
        children = tracker.find(experiment, {"mlflow.parentRunId": parent.id})
        return cls(parent, {int(child.tags[SEED_TAG]): child for child in children if SEED_TAG in child.tags})

    @classmethod
    def open(
        cls, tracker: Tracker, run: str, settings: RunSettings, data_hash: str, environment: dict[str, str], key: str
    ) -> Self:
        """The record that an interrupted training of the same thing left, or else a new one."""
        tracker.end_dead_runs()
        experiment = tracker.experiment(settings.dataset)
        parameters = {name: value for name, value in settings.flat().items() if not name.endswith("_target_")}
        tags = environment | {"data_hash": data_hash, "mlflow.source.git.commit": environment["git_commit"]}
        tags |= {"mlflow.source.name": "dvc.yaml", "mlflow.source.type": "LOCAL"}
        tags["steadfit.format"] = FORMAT
        if name := os.environ.get("DVC_EXP_NAME"):
            tags["dvc_experiment"] = name
        left_out_of_key = (settings.epochs, settings.steps, settings.min_steps, *settings.seeds)
        identity = {RUN_TAG: run, FINGERPRINT_TAG: "-".join(map(str, (key, *left_out_of_key)))}

        # A run that was killed on another machine still looks live, but this folder remembers that it is ours.
        memo = paths.CHECKPOINTS / run / "mlflow-run"
        ours = memo.read_text() if memo.exists() else None
        unfinished = [found for found in tracker.find(experiment, identity) if MODEL_TAG not in found.tags]
        if parent := next((found for found in unfinished if found.id == ours or not found.is_live), None):
            family = cls.of(tracker, experiment, parent)
            tracker.reopen(parent.id, parameters)
        else:
            family = cls(tracker.create(experiment, run, parameters, tags | identity), {})
        memo.parent.mkdir(parents=True, exist_ok=True)
        memo.write_text(family.parent.id)
        for seed in settings.seeds:
            own = parameters | {"seed": seed}
            if seed in family.children:
                tracker.reopen(family.children[seed].id, own)
            else:
                lineage = {"mlflow.parentRunId": family.parent.id, SEED_TAG: str(seed)}
                family.children[seed] = tracker.create(experiment, f"seed-{seed}", own, tags | lineage)
        return family

    @property
    def members(self) -> list[Run]:
        return [*self.children.values(), self.parent]

    def log_curves(self, tracker: Tracker, member: Run, points: list[dict[str, float]]) -> None:
        """Only the points that the store lacks, so that a resumed run doubles none."""
        if member.id not in self.last_steps:
            self.last_steps[member.id] = tracker.last_step(member.id, CURVES[-1])
        if new := [point for point in points if point["step"] > self.last_steps[member.id]]:
            tracker.log(member.id, [(key, point[key], int(point["step"])) for point in new for key in CURVES])
            self.last_steps[member.id] = int(new[-1]["step"])

    def end(self, tracker: Tracker, status: str) -> None:
        for member in self.members:
            tracker.end(member.id, status)


def status_after(exception: type[BaseException] | None) -> str:
    return "FINISHED" if exception is None else "FAILED" if issubclass(exception, Exception) else "KILLED"
