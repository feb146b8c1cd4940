"""Follows a training in MLflow while it runs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

from steadfit.tracking.aside import aside
from steadfit.tracking.client import TrackingError, check_store, connect
from steadfit.tracking.parent_run import ParentRun, status_after
from steadfit.tracking.sync import complete_training, warn

FLUSH_SECONDS = 5  # a call to MLflow takes as long as dozens of a small network's steps

Points = list[dict[str, float]]


class LiveRecord:
    """A store that is unreachable at the start is an error. A later failure is a warning, and training goes on."""

    def __init__(
        self, run: str, settings: dict[str, Any], data_hash: str, environment: dict[str, str], key: str
    ) -> None:
        self.run = run
        self.pending: dict[int, Points] = {}
        self.flushed = time.monotonic()
        self.online = True
        try:
            self.parent = _open(run, settings, data_hash, environment, key)
        except TrackingError as error:
            raise TrackingError(f"{error}\nNothing was trained.") from None

    def __enter__(self) -> Self:
        return self

    def add(self, seed: int, points: Points) -> None:
        self.pending.setdefault(seed, []).extend(points)
        if self.online and time.monotonic() - self.flushed > FLUSH_SECONDS:
            self._flush()

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        if kind and self.online:
            self._flush()
        with self._warning_on_failure():
            _close(self.parent, self.run, status_after(kind))

    def _flush(self) -> None:
        with self._warning_on_failure():
            # Nothing is known of the steps until this returns, since a part of the batch may arrive.
            parent, self.parent = self.parent, replace(self.parent, last_steps={})
            self.parent = _log_curves(parent, self.pending)
        self.pending, self.flushed = {}, time.monotonic()

    @contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except TrackingError as error:
            if self.online:
                warn(error)
            self.online = False


@aside
def _open(run: str, settings: dict[str, Any], data_hash: str, environment: dict[str, str], key: str) -> ParentRun:
    check_store()
    with connect() as tracker:
        return ParentRun.open(tracker, run, settings, data_hash, environment, key)


@aside
def _log_curves(parent: ParentRun, by_seed: dict[int, Points]) -> ParentRun:
    with connect() as tracker:
        for seed, points in by_seed.items():
            parent.log_curves(tracker, parent.children[seed], points)
    return parent


@aside
def _close(parent: ParentRun, run: str, status: str) -> None:
    with connect() as tracker:
        if status == "FINISHED":
            complete_training(tracker, parent, run)
        else:
            parent.end(tracker, status)
