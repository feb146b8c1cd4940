"""Reads and writes MLflow's runs."""

import os
import socket
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from steadfit.errors import UserError, without_password
from steadfit.tracking.library import import_mlflow
from steadfit.tracking.location import (
    artifact_location,
    check_database,
    create_database,
    database_file,
    follow_move,
    project_root,
    tracking_uri,
)
from steadfit.tracking.pages import without_links

Measurement = tuple[str, float, int]  # key, value, step


MAX_PARAMETER_LENGTH = 6000  # MLflow's limit
MODEL_NAME = "model"  # MLflow finds `runs:/<run id>/model` by this name


class TrackingError(UserError):
    """MLflow's store could not be reached or written."""


class Run(NamedTuple):
    id: str
    experiment: str
    status: str
    tags: dict[str, str]
    latest: dict[str, float]  # each metric's last value

    @property
    def is_live(self) -> bool:
        """Whether another process may still be writing to it."""
        return self.status == "RUNNING" and not _owner().items() <= self.tags.items()


@contextmanager
def connect() -> Iterator["Tracker"]:
    """A tracker whose failures, which are of many kinds, all become TrackingError."""
    import_mlflow()
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import SQLAlchemyError

    try:
        yield Tracker(tracking_uri())
    except (MlflowException, SQLAlchemyError, sqlite3.Error, OSError, ImportError) as error:
        raise _explained(error) from None


def check_store() -> None:
    """Fails within seconds if the store is a file that is locked or damaged."""
    if (database := database_file(tracking_uri())) and database.exists():
        try:
            check_database(database)
        except sqlite3.Error as error:
            raise _explained(error) from None


def _explained(error: Exception) -> TrackingError:
    cause = without_password(str(error).strip().partition("\n")[0])[:300]
    if (database := database_file(tracking_uri())) is None:
        return TrackingError(
            f"MLflow at {without_password(tracking_uri())} failed: {cause}\n"
            "Start the server, or correct MLFLOW_TRACKING_URI."
        )
    # MLflow wraps SQLite's errors in its own, and keeps only their text.
    if "database is locked" in cause:
        return TrackingError(
            f"MLflow's store {database} is locked by another program, such as a database browser or a suspended "
            "training. Close that program and run again."
        )
    if "not a database" in cause or "malformed" in cause:
        return TrackingError(
            f"MLflow's store {database} is damaged: {cause}. "
            "Move the file away and run `steadfit sync`, which rebuilds the record of each saved model."
        )
    return TrackingError(f"MLflow's store {database} failed: {cause}\nCheck the folder's rights and the free space.")


@contextmanager
def _uploading() -> Iterator[None]:
    """MLflow lets the errors of an artifact store's own client through, such as boto3's."""
    try:
        yield
    except Exception as error:
        cause = without_password(f"{type(error).__name__}: {error}".strip().partition("\n")[0])[:300]
        raise TrackingError(
            f"MLflow could not store a file: {cause}\nCheck the rights, the free space and any credentials of the "
            "place where it keeps its artifacts."
        ) from None


class Tracker:
    def __init__(self, uri: str) -> None:
        from mlflow import MlflowClient

        database = database_file(uri)
        self.is_remote = database is None
        if uri.startswith(("http://", "https://")):
            _check_reachable(uri)
        elif database:
            create_database(database)
            if database.resolve().parent == project_root():
                follow_move(database)
        self.client = MlflowClient(uri)

    def experiment(self, name: str) -> str:
        from mlflow.exceptions import MlflowException

        if (found := self.client.get_experiment_by_name(name)) is None:
            location = None if self.is_remote else artifact_location(name)
            try:
                return self.client.create_experiment(
                    name, location, {"mlflow.experimentKind": "custom_model_development"}
                )
            except MlflowException:
                if (found := self.client.get_experiment_by_name(name)) is None:  # else another process was first
                    raise
        if found.lifecycle_stage == "deleted":
            self._restore_without_runs(found.experiment_id)
        return found.experiment_id

    def datasets(self) -> dict[str, str]:
        """The id of each experiment in which steadfit has a run, by its name."""
        return {
            found.name: found.experiment_id
            for found in self.client.search_experiments(order_by=["name"])
            if self.client.search_runs([found.experiment_id], "tags.`steadfit.host` LIKE '%'", max_results=1)
        }

    def _restore_without_runs(self, experiment: str) -> None:
        """A deleted experiment keeps its name, so it has to be restored. MLflow then restores all of its runs too."""
        from mlflow.entities import ViewType
        from mlflow.exceptions import MlflowException

        search = partial(self.client.search_runs, [experiment], run_view_type=ViewType.DELETED_ONLY)
        pages = [search()]
        while pages[-1].token:
            pages.append(search(page_token=pages[-1].token))
        try:
            self.client.restore_experiment(experiment)
        except MlflowException:
            if self.client.get_experiment(experiment).lifecycle_stage == "deleted":  # else another process was first
                raise
        for run in chain(*pages):
            self.client.delete_run(run.info.run_id)

    def find(self, experiment: str, tags: dict[str, str]) -> list[Run]:
        """Newest first. The values are hashes, ids and checked names, so they need no quoting."""
        query = " and ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
        return [_plain(run) for run in self.client.search_runs([experiment], query)]

    def create(self, experiment: str, name: str, parameters: dict[str, Any], tags: dict[str, str]) -> Run:
        run = self.client.create_run(experiment, tags=tags | _owner(), run_name=name)
        self._log_parameters(run.info.run_id, parameters)
        return _plain(run)

    def _log_parameters(self, run: str, parameters: dict[str, Any]) -> None:
        from mlflow.entities import Param

        flat = [Param(key, str(value)[:MAX_PARAMETER_LENGTH]) for key, value in parameters.items()]
        self.client.log_batch(run, params=flat)

    def log(
        self,
        run: str,
        measurements: Iterable[Measurement] = (),
        tags: dict[str, str] | None = None,
        model: str | None = None,
    ) -> None:
        """The measurements also show beside `model`, which is the id of a logged model."""
        from mlflow.entities import Metric, RunTag

        now = int(time.time() * 1000)
        metrics = [Metric(key, value, now, step, model_id=model) for key, value, step in measurements]
        self.client.log_batch(run, metrics, tags=[RunTag(*item) for item in (tags or {}).items()])

    def last_step(self, run: str, key: str) -> int:
        return max((metric.step for metric in self.client.get_metric_history(run, key)), default=0)

    @_uploading()
    def log_files(self, run: str, path: Path, folder: str | None = None) -> None:
        if path.suffix == ".html":
            name = f"{folder}/{path.name}" if folder else path.name
            self.client.log_text(run, without_links(path.read_text(encoding="utf-8")), name)
        else:
            self.client.log_artifact(run, str(path), folder)

    def model_of(self, run: Run) -> str | None:
        """The id of the run's logged model. A run of format 1 has none: its model lies among its own artifacts."""
        query = f"name = '{MODEL_NAME}' and source_run_id = '{run.id}'"
        return next((model.model_id for model in self.client.search_logged_models([run.experiment], query)), None)

    def log_model(self, run: Run, folder: Path) -> None:
        """Completes the logged model that an interrupted call left, if there is one."""
        from mlflow.entities import LoggedModelOutput

        model = self.model_of(run) or self.client.create_logged_model(run.experiment, MODEL_NAME, run.id).model_id
        outputs = self.client.get_run(run.id).outputs
        if not (outputs and any(output.model_id == model for output in outputs.model_outputs)):
            self.client.log_outputs(run.id, [LoggedModelOutput(model, step=0)])
        with _uploading():
            self.client.log_model_artifacts(model, str(folder))
        self.client.finalize_logged_model(model, "READY")

    @_uploading()
    def log_settings(self, run: str, settings: dict[str, Any]) -> None:
        self.client.log_dict(run, settings, "config.yaml")

    def reopen(self, run: str, parameters: dict[str, Any]) -> None:
        self._log_parameters(run, parameters)  # in case it was stopped before it had them
        self.log(run, tags=_owner())
        self.client.update_run(run, "RUNNING")

    def end(self, run: str, status: str) -> None:
        self.client.set_terminated(run, status)

    def end_dead_runs(self) -> None:
        """A process that is killed outright leaves its runs RUNNING."""
        experiments = [experiment.experiment_id for experiment in self.client.search_experiments()]
        for run in map(_plain, self.client.search_runs(experiments, "attributes.status = 'RUNNING'")):
            if run.tags.get("steadfit.host") == socket.gethostname() and not _is_alive(run.tags["steadfit.process"]):
                self.end(run.id, "KILLED")


def _check_reachable(uri: str) -> None:
    """Any answer will do. MLflow itself would wait for minutes on a server that is silent."""
    import requests

    try:
        requests.get(f"{uri.rstrip('/')}/health", timeout=5)
    except requests.exceptions.SSLError:
        return  # MLflow has its own settings for certificates
    except requests.RequestException:
        raise OSError("the server does not answer") from None


def _plain(run: Any) -> Run:
    return Run(run.info.run_id, run.info.experiment_id, run.info.status, run.data.tags, run.data.metrics)


def _owner() -> dict[str, str]:
    return {"steadfit.host": socket.gethostname(), "steadfit.process": str(os.getpid())}


def _is_alive(process: str) -> bool:
    try:
        return psutil.Process(int(process)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
