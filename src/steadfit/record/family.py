"""A run in MLflow: one parent, which carries the means, and one child for each seed."""

import os
from dataclasses import dataclass, field
from typing import Self

from steadfit.schema.run import RunSettings
from steadfit.tracking import Run, Tracker

CURVES = ("epoch", "train_loss", "train_accuracy", "val_loss", "val_accuracy")

FORMAT = "1"  # of the keys, tags and artifacts of a run
RUN_TAG = "steadfit.run"
FINGERPRINT_TAG = "steadfit.fingerprint"
MODEL_TAG = "model_hash"  # set last, so it also says that training's record is whole


@dataclass
class Family:
    parent: Run
    children: dict[int, Run]  # by seed
    last_steps: dict[str, int] = field(default_factory=dict)  # of the curves that are logged, by run id

    @classmethod
    def of(cls, tracker: Tracker, experiment: str, parent: Run) -> Self:
        children = tracker.find(experiment, {"mlflow.parentRunId": parent.id})
        return cls(parent, {int(child.name.removeprefix("seed-")): child for child in children})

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
        budget = f"{settings.epochs}-{settings.steps}-{'-'.join(map(str, settings.seeds))}"  # which `key` may leave out
        identity = {RUN_TAG: run, FINGERPRINT_TAG: f"{key}-{budget}"}

        earlier = tracker.find(experiment, identity)
        if unfinished := [found for found in earlier if MODEL_TAG not in found.tags and not found.is_live]:
            family = cls.of(tracker, experiment, unfinished[0])
            for member in family.members:
                tracker.reopen(member.id)
        else:
            family = cls(tracker.create(experiment, run, parameters, tags | identity), {})
        for seed in settings.seeds:
            if seed not in family.children:
                child_tags = tags | {"mlflow.parentRunId": family.parent.id}
                family.children[seed] = tracker.create(
                    experiment, f"seed-{seed}", parameters | {"seed": seed}, child_tags
                )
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
