"""A second process that talks to MLflow for a stage. It imports MLflow while the stage imports its own libraries."""

import multiprocessing
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

from steadfit.imports import without_garbage_collection
from steadfit.machine import end_with_parent
from steadfit.tracking.client import connect, import_mlflow

_line: Connection | None = None


@contextmanager
def running(saves_model: bool) -> Iterator[None]:
    """Enter it before any heavy import. Only on Linux is it safe to fork."""
    global _line
    if sys.platform != "linux" or "mlflow" in sys.modules:
        yield
        return
    _line, theirs = (context := multiprocessing.get_context("fork")).Pipe()
    (process := context.Process(target=_serve, args=[theirs, saves_model])).start()
    theirs.close()
    try:
        yield
    finally:
        _line = None
        process.kill()


def with_tracker(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function(tracker, *arguments)`: in that process, or here if there is none."""
    global _line
    if (line := _line) is not None:
        _line = None  # for good, if the answer never comes: it would be taken for the next call's
        with suppress(EOFError, ConnectionError):
            line.send((function, arguments))
            result, error = line.recv()
            _line = line
            if error:
                raise error
            return result
    with connect() as tracker:
        return function(tracker, *arguments)


def _serve(line: Connection, saves_model: bool) -> None:
    global _line
    _line = None
    end_with_parent()
    import_mlflow()
    with without_garbage_collection():
        for name in ("mlflow.store.tracking.sqlalchemy_store", "steadfit.tracking.sync"):
            import_module(name)
        import_module("sqlalchemy.orm").configure_mappers()
        if saves_model:
            import_module("steadfit.tracking.model").warm_up()
    with suppress(EOFError, ConnectionError):  # the stage has ended
        while True:
            function, arguments = line.recv()
            try:
                line.send((with_tracker(function, *arguments), None))
            except Exception as error:
                line.send((None, error))
