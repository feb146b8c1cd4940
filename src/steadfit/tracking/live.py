"""Shows a training's curves, or a search's trials, in MLflow while they run. All else is recorded from saved files."""

import time
from collections.abc import Callable
from typing import Any, Self

from steadfit.tracking.client import Points, Tracker, TrackingError, check_store, connect, warn, warning_on_failure
from steadfit.tracking.runs import PARENT_TAG, describe_dataset, start_parent, status_after
from steadfit.tracking.sync import record

FLUSH_SECONDS = 5  # a call to MLflow takes as long as dozens of a small network's steps


class LiveRecord:
    """A store that is unreachable at the start is an error. A later failure is a warning, and training goes on."""

    def __init__(
        self, run: str, settings: dict[str, Any], data_hash: str, environment: dict[str, str], key: str
    ) -> None:
        try:
            check_store()
            with connect() as tracker:
                self.parent = start_parent(tracker, run, settings, data_hash, environment, key)
        except TrackingError as error:
            raise TrackingError(f"{error}\nNothing was trained.") from None
        self.run, self.is_blend = run, bool(settings.get("blend"))
        self.pending: dict[int, Points] = {}
        self.flushed = time.monotonic()
        self.online = True

    def __enter__(self) -> Self:
        return self

    def add(self, seed: int, points: Points) -> None:
        if points:
            self.pending.setdefault(seed, []).extend(points)
        if self.online and self.pending and time.monotonic() - self.flushed > FLUSH_SECONDS:
            self._flush()

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        if kind is None:
            self._attempt(record, self.run, self.parent)
            return
        self._flush()
        self._attempt(Tracker.end, self.parent.runs, status_after(kind))

    def _flush(self) -> None:
        for seed, points in self.pending.items():
            if self.online:
                self._attempt(Tracker.log_curves, self.parent.children[seed], points, self.is_blend)
        self.pending = {}
        self.flushed = time.monotonic()

    def _attempt(self, write: Callable[..., object], *arguments: Any) -> None:
        """Only the first failure warns. The curves then wait for the end, since each try may take seconds."""
        try:
            with connect() as tracker:
                write(tracker, *arguments)
        except TrackingError as error:
            if self.online:
                warn(error)
            self.online = False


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
