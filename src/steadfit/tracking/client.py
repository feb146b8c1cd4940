"""Reads and writes MLflow's runs. MLflow takes seconds to import, so that waits for the first connection."""

import logging
import math
import os
import re
import shutil
import socket
import sqlite3
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import psutil

from steadfit.errors import UserError, without_password
from steadfit.files import text_hash
from steadfit.imports import without_garbage_collection
from steadfit.schema.model import LayerCurves, Point
from steadfit.tracking import location
from steadfit.tracking.pages import for_a_frame

if TYPE_CHECKING:
    from mlflow import MlflowClient

SETTINGS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # it would retry a dead server for minutes
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # the address may hold a password
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}
CURVES = ("epoch", "train_loss", "train_accuracy", "val_loss", "val_accuracy")
CURVES_OF_NUMBERS = ("epoch", "train_loss", "val_loss", "val_score")
MAX_PARAMETER_LENGTH, MAX_TAG_LENGTH = 6000, 5000  # MLflow's limits
MODEL_FOLDER = "model"  # of `runs:/<run id>/model`
RUN_TAG = "steadfit.run"
DESCRIPTION_TAG, DESCRIPTION_HASH_TAG = "mlflow.note.content", "steadfit.description_hash"
BLEND_PREFIX = "network_alone/"

Points = list[dict[str, Any]]  # each has the fields of a `Point`


class TrackingError(UserError):
    """MLflow's store could not be reached or written."""


class Run(NamedTuple):
    id: str
    experiment: str
    status: str
    tags: dict[str, str]

    @property
    def is_live(self) -> bool:
        """Whether another process may still be writing to it."""
        return self.status == "RUNNING" and not _process_tags().items() <= self.tags.items()


@cache
def import_mlflow() -> None:
    for key, value in SETTINGS.items():
        os.environ.setdefault(key, value)
    # With no pool, no connection to a database stays open between calls, so a forked worker inherits none.
    if not any(name.startswith("MLFLOW_SQLALCHEMYSTORE_") for name in os.environ):  # else the user has set up a pool
        os.environ["MLFLOW_SQLALCHEMYSTORE_POOLCLASS"] = "NullPool"
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    with without_garbage_collection():
        import_module("mlflow")


@contextmanager
def connect() -> Iterator["Tracker"]:
    """Yields a tracker. The store's many kinds of failure within the block all become TrackingError."""
    import_mlflow()
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import SQLAlchemyError

    try:
        yield Tracker(location.tracking_uri())
    except (MlflowException, SQLAlchemyError, sqlite3.Error, OSError, ImportError) as error:
        raise _explained(error) from None


@contextmanager
def warning_on_failure() -> Iterator[None]:
    try:
        yield
    except TrackingError as error:
        warn(error)


def warn(error: TrackingError) -> None:
    print(f"warning: {error}\nThe files are saved all the same. `steadfit sync` completes the record.", file=sys.stderr)


def check_store() -> None:
    """Fails within seconds if the store is a file that is locked or damaged."""
    database = location.database_file(location.tracking_uri())
    if database and database.exists():
        try:
            location.check_database(database)
        except sqlite3.Error as error:
            raise _explained(error) from None


class Tracker:
    """An MLflow client that leaves no thread, lock or connection between calls, so its process may fork."""

    def __init__(self, uri: str) -> None:
        self.database = location.database_file(uri)
        if uri.startswith(("http://", "https://")):
            location.check_server(uri)
        elif self.database:
            location.create_database(self.database)
            location.follow_move(self.database)
        self.client = _client(uri)

    def experiment(self, name: str) -> str:
        """Returns the experiment's id, after creating or restoring it if need be."""
        from mlflow.exceptions import MlflowException

        found = self.client.get_experiment_by_name(name)
        if found is None:
            folder = location.artifact_location(name) if self.database else None
            tags = {"mlflow.experimentKind": "custom_model_development"}
            try:
                return self.client.create_experiment(name, folder, tags)
            except MlflowException:
                found = self.client.get_experiment_by_name(name)  # another process may have been first
                if found is None:
                    raise
        if found.lifecycle_stage == "deleted":
            self._restore_without_runs(found.experiment_id)
        return found.experiment_id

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

    def datasets(self) -> dict[str, str]:
        """The id of each experiment in which steadfit has a run, by its name."""
        return {
            found.name: found.experiment_id
            for found in self.client.search_experiments(order_by=["name"])
            if self.client.search_runs([found.experiment_id], "tags.`steadfit.host` LIKE '%'", max_results=1)
        }

    def find(self, experiments: list[str], tags: dict[str, str]) -> list[Run]:
        """Returns the runs with these tags, newest first. The values are hashes, ids and names that need no quoting."""
        query = " and ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
        return [_plain(run) for run in self.client.search_runs(experiments, query)]

    def start(
        self, experiment: str, name: str, parameters: dict[str, Any], tags: dict[str, str], earlier: Run | None = None
    ) -> Run:
        """Reopens `earlier`, or else creates a run. Either is tagged as running in this process."""
        from mlflow.entities import Param

        run = earlier or _plain(self.client.create_run(experiment, tags=tags | _process_tags(), run_name=name))
        if earlier:
            self.tag(run, _process_tags())
            self.client.update_run(run.id, "RUNNING")
        flat = [Param(key, str(value)[:MAX_PARAMETER_LENGTH]) for key, value in parameters.items()]
        self.client.log_batch(run.id, params=flat, synchronous=True)
        return run

    def log_dataset(self, runs: Iterable[Run], described: dict[str, str] | None) -> None:
        from mlflow.entities import Dataset, DatasetInput

        if described:
            for run in runs:
                self.client.log_inputs(run.id, [DatasetInput(Dataset(**described))])

    def end(self, runs: Iterable[Run], status: str) -> None:
        for run in runs:
            self.client.set_terminated(run.id, status)

    def end_dead_runs(self) -> None:
        """Marks as KILLED the runs that a process of this machine left RUNNING when it was killed outright."""
        experiments = [experiment.experiment_id for experiment in self.client.search_experiments()]
        running = map(_plain, self.client.search_runs(experiments, "attributes.status = 'RUNNING'"))
        self.end(filter(_has_died_here, running), "KILLED")

    def tag(self, run: Run, tags: dict[str, str]) -> None:
        from mlflow.entities import RunTag

        self.client.log_batch(run.id, tags=[RunTag(*item) for item in tags.items()], synchronous=True)

    def describe(self, run: Run, text: str) -> None:
        """Sets the run's description, unless the user has written or edited one."""
        present = run.tags.get(DESCRIPTION_TAG, "")
        if not present or text_hash(present) == run.tags.get(DESCRIPTION_HASH_TAG):
            text = text[:MAX_TAG_LENGTH]
            self.tag(run, {DESCRIPTION_TAG: text, DESCRIPTION_HASH_TAG: text_hash(text)})

    def log_curves(self, run: Run, points: Points, of_blend: bool = False) -> None:
        """Logs only the points that the store lacks, so that a resumed training doubles none.

        A blend's curves are its network's. They get other names, so that no chart sets them beside a whole model's.
        """
        prefix = BLEND_PREFIX if of_blend else ""
        logged_so_far = self.client.get_metric_history(run.id, f"{prefix}val_loss")
        last = max((metric.step for metric in logged_so_far), default=-1)
        values = []
        for point in points:
            if point["step"] > last:
                keys = CURVES if "val_accuracy" in point else CURVES_OF_NUMBERS
                figures = Point.model_validate(point).figures()
                logged = [key for key in figures if key not in Point.model_fields]
                values += [(_as_key(prefix + key), figures[key], point["step"]) for key in (*keys, *logged)]
        self._log(run, values)

    def log_layers(self, run: Run, curves: LayerCurves) -> None:
        """MLflow gathers the charts of each figure, such as `gradient_norm/linear-1`, in a section."""
        recorded = self.client.get_run(run.id).data.metrics
        series = {
            _as_key(f"{figure}/{layer}"): values[:, place]
            for figure, values in curves.figures.items()
            for place, layer in enumerate(curves.layers)
        }
        series["learning_rate"] = curves.learning_rate
        series = {key: values for key, values in series.items() if key not in recorded}  # as after an interruption
        steps = curves.steps.tolist()
        points = ((key, *point) for key, values in series.items() for point in zip(values.tolist(), steps, strict=True))
        self._log(run, [point for point in points if not math.isnan(point[1])])

    def log_figures(self, run: Run, figures: dict[str, float], model: str | None = None) -> None:
        """Logs those that changed by more than rounding. They also show beside `model`, the id of a logged model."""
        latest = self.client.get_run(run.id).data.metrics
        new = [key for key in figures if not math.isclose(figures[key], latest.get(key, math.nan), rel_tol=1e-6)]
        self._log(run, [(key, figures[key], 0) for key in new], model)

    def _log(self, run: Run, values: list[tuple[str, float, int]], model: str | None = None) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = [Metric(key, value, now, step, model_id=model) for key, value, step in values]
        self.client.log_batch(run.id, metrics, synchronous=True)

    def log_file(self, run: Run, path: Path, folder: str) -> None:
        if path.suffix == ".html":
            self.log_text(run, path.read_text(encoding="utf-8"), f"{folder}/{path.name}")
            return
        with _uploading():
            self.client.log_artifact(run.id, str(path), folder)

    def log_text(self, run: Run, text: str, artifact: str) -> None:
        with _uploading():
            self.client.log_text(run.id, for_a_frame(text) if artifact.endswith(".html") else text, artifact)

    def log_settings(self, run: Run, settings: dict[str, Any]) -> None:
        with _uploading():
            self.client.log_dict(run.id, settings, "config.yaml")

    def model_of(self, run: Run) -> str | None:
        """The id of the run's logged model, if it has one. It keeps its name when the run is renamed."""
        models = self.client.search_logged_models([run.experiment], f"source_run_id = '{run.id}'")
        return min(models, key=lambda model: model.creation_timestamp).model_id if models else None

    def log_model(self, run: Run, folder: Path) -> None:
        """Logs the folder as the run's model. If an interrupted call left half of one, that is completed."""
        from mlflow.entities import LoggedModelOutput

        name = run.tags[RUN_TAG]
        model = self.model_of(run) or self.client.create_logged_model(run.experiment, name, run.id).model_id
        outputs = self.client.get_run(run.id).outputs
        if not (outputs and any(output.model_id == model for output in outputs.model_outputs)):
            self.client.log_outputs(run.id, [LoggedModelOutput(model, step=0)])
        with _uploading():
            self.client.log_model_artifacts(model, str(folder))
            self._copy_into_run(run, model, folder)
        self.client.finalize_logged_model(model, "READY")

    def _copy_into_run(self, run: Run, model: str, folder: Path) -> None:
        """Makes `runs:/<run id>/model` work. MLflow would find the logged model only if it were named "model"."""
        source = location.local_folder(self.client.get_logged_model(model).artifact_location)
        artifacts = location.local_folder(self.client.get_run(run.id).info.artifact_uri)
        if source and artifacts:
            copy_folder(source, artifacts / MODEL_FOLDER)
        else:
            self.client.log_artifacts(run.id, str(folder), MODEL_FOLDER)


def copy_folder(source: Path, destination: Path) -> None:
    """Replaces `destination`. Hard links make the copy free, but not every file system has them."""
    shutil.rmtree(destination, ignore_errors=True)
    try:
        shutil.copytree(source, destination, copy_function=os.link)
    except OSError:
        shutil.rmtree(destination, ignore_errors=True)
        shutil.copytree(source, destination)


@cache
def _client(uri: str) -> "MlflowClient":
    from mlflow import MlflowClient

    with without_garbage_collection():  # the first client imports the store's code
        return MlflowClient(uri)


def _plain(run: Any) -> Run:
    return Run(run.info.run_id, run.info.experiment_id, run.info.status, run.data.tags)


def _process_tags() -> dict[str, str]:
    return {"steadfit.host": socket.gethostname(), "steadfit.process": str(os.getpid())}


def _has_died_here(run: Run) -> bool:
    if run.tags.get("steadfit.host") != socket.gethostname():
        return False
    try:
        return psutil.Process(int(run.tags["steadfit.process"])).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def _uploading() -> Iterator[None]:
    """MLflow lets the errors of an artifact store's own client through, such as boto3's."""
    try:
        yield
    except Exception as error:
        raise TrackingError(
            f"MLflow could not store a file: {type(error).__name__}: {_cause(error)}\nCheck the rights, the free space "
            "and any credentials of the place where it keeps its artifacts."
        ) from None


def _explained(error: Exception) -> TrackingError:
    cause = _cause(error)
    uri = location.tracking_uri()
    database = location.database_file(uri)
    if database is None:
        return TrackingError(
            f"MLflow at {without_password(uri)} failed: {cause}\nStart the server, or correct MLFLOW_TRACKING_URI."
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


def _cause(error: Exception) -> str:
    return without_password(str(error).strip().partition("\n")[0])[:300]


def _as_key(name: str) -> str:
    """MLflow allows only some characters in a metric's name, and reads its slashes as a path."""
    parts = (re.sub(r"[^\w.\- ]|^\.+", "_", part) for part in name[:200].split("/"))
    return "/".join(filter(None, parts)) or "_"
