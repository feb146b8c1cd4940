"""A study in MLflow: one parent, with a child for each trial."""

from typing import Any

from steadfit.tracking.client import Points, connect, warning_on_failure
from steadfit.tracking.runs import PARENT_TAG, describe_dataset, status_after


class StudyRecord:
    """A study that is resumed adds its trials to the parent that it had."""

    def __init__(self, run: str, dataset: str, key: str) -> None:
        self.run = run
        self.data = describe_dataset(dataset)
        with connect() as tracker:
            experiment = tracker.experiment(dataset)
            tags = {"steadfit.study": f"{run}-{key}"}
            earlier = next(iter(tracker.find([experiment], tags)), None)
            self.parent = tracker.start(experiment, f"tune-{run}", {}, tags, earlier)
            tracker.log_dataset([self.parent], self.data)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        with warning_on_failure(), connect() as tracker:
            tracker.end([self.parent], status_after(kind))

    def add_trial(self, number: str, values: dict[str, Any], points: Points, score: float | None) -> None:
        with warning_on_failure(), connect() as tracker:
            tags = {PARENT_TAG: self.parent.id, "pruned": str(score is None)}
            child = tracker.start(self.parent.experiment, f"{self.run} trial {number}", values, tags)
            tracker.log_dataset([child], self.data)
            tracker.log_curves(child, points)
            if score is not None:
                tracker.log_figures(child, {"kept_val_score": score})
            tracker.end([child], "FINISHED")

    def add_best(self, values: dict[str, Any], score: float) -> None:
        with warning_on_failure(), connect() as tracker:
            tracker.log_figures(self.parent, {"kept_val_score": score})
            tracker.tag(self.parent, {f"best.{key}": str(value) for key, value in values.items()})
