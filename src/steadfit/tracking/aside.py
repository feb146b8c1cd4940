"""A second process that imports MLflow while a stage imports and does its own work, and then makes the calls to it."""

import multiprocessing
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from typing import ParamSpec, TypeVar

from steadfit.imports import without_garbage_collection
from steadfit.machine import end_with_parent
from steadfit.tracking.library import import_mlflow
from steadfit.tracking.location import create_database, database_file, tracking_uri

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_process: Executor | None = None


@contextmanager
def mlflow_aside(saves_model: bool) -> Iterator[None]:
    global _process
    if sys.platform != "linux":  # elsewhere, forking is not safe
        import_mlflow()
        yield
        return
    with without_garbage_collection():
        import_module("steadfit.tracking.sync")  # and with it what both processes need
    others = multiprocessing.active_children()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _start) as pool:
        pool.submit(_warm_up, saves_model)
        (child,), _process = {*multiprocessing.active_children()} - {*others}, pool
        try:
            yield
        finally:
            _process = None
            child.kill()


def _start() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a stage that is stopped still has that to record
    end_with_parent()


def _warm_up(saves_model: bool) -> None:
    """Does now what the first calls would do. If that fails, they will too, and say why."""
    import_mlflow()
    from mlflow.utils.requirements_utils import warn_dependency_requirement_mismatches
    from sqlalchemy.orm import configure_mappers

    with without_garbage_collection():
        configure_mappers()
        if saves_model:
            import_module("steadfit.tracking.model")
            if database := database_file(tracking_uri()):
                create_database(database)
            warn_dependency_requirement_mismatches(["mlflow"])  # its first call lists every installed package's files


def aside(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Inside `mlflow_aside`, the second process runs it. So it has to return whatever it changes."""

    @wraps(function)
    def call(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        if _process is None:
            return function(*arguments, **named)
        try:
            return _process.submit(call, *arguments, **named).result()
        except BrokenExecutor:  # it was ended from outside, which must not cost the stage
            return function(*arguments, **named)

    return call
