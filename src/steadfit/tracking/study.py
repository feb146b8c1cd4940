"""A study in MLflow: one parent, with a child for each trial."""

from typing import Any

from steadfit.tracking.client import connect
from steadfit.tracking.parent_run import CURVES, status_after
from steadfit.tracking.sync import warning_on_failure

STUDY_TAG = "steadfit.study"


class StudyRecord:
    def __init__(self, run: str, dataset: str, key: str) -> None:
        with connect() as tracker:
            self.experiment = tracker.experiment(dataset)
            tags = {STUDY_TAG: f"{run}-{key}"}
            earlier = tracker.find(self.experiment, tags)
            self.parent = (earlier[0] if earlier else tracker.create(self.experiment, f"tune-{run}", {}, tags)).id
            tracker.reopen(self.parent, {})

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        with warning_on_failure(), connect() as tracker:
            tracker.end(self.parent, status_after(kind))

    def add_trial(
        self, number: int, values: dict[str, Any], points: list[dict[str, float]], score: float | None
    ) -> None:
        with warning_on_failure(), connect() as tracker:
            tags = {"mlflow.parentRunId": self.parent, "pruned": str(score is None)}
            child = tracker.create(self.experiment, f"trial-{number}", values, tags).id
            curves = [(key, point[key], int(point["step"])) for point in points for key in CURVES]
            tracker.log(child, curves if score is None else [*curves, ("kept_val_score", score, 0)])
            tracker.end(child, "FINISHED")

    def add_best(self, values: dict[str, Any], score: float) -> None:
        with warning_on_failure(), connect() as tracker:
            tracker.log(self.parent, [("kept_val_score", score, 0)], {f"best.{k}": str(v) for k, v in values.items()})
