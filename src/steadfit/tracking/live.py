"""Follows a training in MLflow while it runs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from steadfit.tracking.client import TrackingError, check_store, connect
from steadfit.tracking.parent_run import ParentRun, status_after
from steadfit.tracking.sync import complete_training, warn

FLUSH_SECONDS = 5  # a call to MLflow takes as long as dozens of a small network's steps


class LiveRecord:
    """A store that is unreachable at the start is an error. A later failure is a warning, and training goes on."""

    def __init__(
        self, run: str, settings: dict[str, Any], data_hash: str, environment: dict[str, str], key: str
    ) -> None:
        self.run = run
        self.pending: dict[int, list[dict[str, float]]] = {}
        self.flushed = time.monotonic()
        self.online = True
        try:
            check_store()
            with connect() as tracker:
                self.parent = ParentRun.open(tracker, run, settings, data_hash, environment, key)
        except TrackingError as error:
            raise TrackingError(f"{error}\nNothing was trained.") from None

    def __enter__(self) -> Self:
        return self

    def add(self, seed: int, points: list[dict[str, float]]) -> None:
        self.pending.setdefault(seed, []).extend(points)
        if self.online and time.monotonic() - self.flushed > FLUSH_SECONDS:
            self._flush()

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        if kind and self.online:
            self._flush()
        with self._warning_on_failure(), connect() as tracker:
            if kind:
                self.parent.end(tracker, status_after(kind))
            else:
                complete_training(tracker, self.parent, self.run)

    def _flush(self) -> None:
        with self._warning_on_failure(), connect() as tracker:
            for seed, points in self.pending.items():
                self.parent.log_curves(tracker, self.parent.children[seed], points)
        self.pending, self.flushed = {}, time.monotonic()

    @contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except TrackingError as error:
            if self.online:
                warn(error)
            self.online = False
            self.parent.last_steps.clear()  # a part of the last batch may have arrived
