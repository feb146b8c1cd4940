"""Writes a call of `fit` into its project, runs the pipeline, and opens the model."""

import codecs
import os
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import psutil
from filelock import FileLock, Timeout

from steadfit import paths
from steadfit.commands.notebook.entries import dataset_for, ignored_and_gone, runs_for, split_settings
from steadfit.commands.notebook.frames import as_parquet, holds_lists, with_target
from steadfit.commands.notebook.load import TrainedModel
from steadfit.commands.project.editing import with_entries
from steadfit.commands.project.first_params import HEAD, dataset_entry, name_for
from steadfit.commands.project.init import new_project, write_project
from steadfit.data.guess.survey import Entry, Kind
from steadfit.errors import UserError
from steadfit.files import text_hash
from steadfit.schema.base import as_list
from steadfit.stages.configure.params import Entries, read_params

TAIL_LENGTH = 20_000  # how many characters at the end of the output are searched for an error


def fit(data: Any, target: Any, project: Path, name: str | None, settings: dict[str, Any]) -> TrainedModel:
    project = project.expanduser().resolve()
    if isinstance(data, pd.DataFrame):
        data, target = with_target(data, target)
    elif not isinstance(data, str | os.PathLike):
        raise UserError(f"`fit` takes a DataFrame or a path, and not this {type(data).__name__}.")
    with _locked(project):
        return _fit(data, target, project, name, settings)


@contextmanager
def _locked(project: Path) -> Iterator[None]:
    """Two calls for one project, from threads or processes, would undo each other's edits. So the later one waits."""
    lock = FileLock(paths.cache_folder() / "locks" / text_hash(str(project))[:32])
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print(f"Waiting for another call of `fit` in {project} to end.", flush=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _fit(data: Any, target: Any, project: Path, name: str | None, settings: dict[str, Any]) -> TrainedModel:
    files = {} if (project / paths.PIPELINE).exists() else new_project(project)
    is_frame = isinstance(data, pd.DataFrame)
    source, parquet = as_parquet(data) if is_frame else (Path(data), None)
    dataset_settings, run_settings = split_settings(settings | {"target": target})
    target = dataset_settings.pop("target")
    if target is not None:
        target = [*map(str, target)] if isinstance(target, list) else str(target)
    has_lists = is_frame and any(holds_lists(data[column]) for column in as_list(target) if column in data)
    implied = {"task": "multilabel"} if has_lists else {}
    guessed, kind = _survey(project, source, parquet, target, implied | dataset_settings)

    text, (datasets, runs) = _current_params(project)
    wanted = run_settings.get("dataset")
    if is_frame and not wanted and name in runs:
        wanted = runs[name].get("dataset")
    dataset = dataset_for(guessed, datasets, wanted, name_for(project if is_frame else source.expanduser().resolve()))
    missing = ignored_and_gone(runs, dataset, [*data.columns]) if is_frame else []
    if missing:
        # A run may ignore only a column that is there, and has to go on ignoring it if a later frame has it again.
        source, parquet = as_parquet(data.assign(**dict.fromkeys(missing, np.nan)))
        guessed["source"] = source.as_posix()
    merged = guessed | datasets.get(dataset, {}) | {"source": guessed["source"]} | dataset_settings
    name, entries = runs_for(run_settings, name, dataset, kind, runs)
    edited = with_entries(text, {dataset: _without_none(merged)}, entries)

    write_project(project, files)
    with ExitStack() as stack:
        if parquet:
            stack.enter_context(_trying(project / source, parquet))
        stack.enter_context(_trying(project / paths.PARAMS, (edited if text else f"{HEAD}\n\n{edited}").encode()))
        run_in(project, "dvc", "repro", "--quiet")
    return TrainedModel(project / paths.MODELS / name)


def _without_none(settings: Entry) -> Entry:
    return {key: value for key, value in settings.items() if value is not None}


def _survey(project: Path, source: Path, parquet: bytes | None, target: Any, given: Entry) -> tuple[Entry, Kind]:
    """Returns the dataset's entry as `init` would write it, and the kind of data.

    A DataFrame is read from a temporary folder, so that a mistake leaves nothing in the project.
    """
    with TemporaryDirectory() as scratch:
        if parquet:
            project, source = Path(scratch), Path(scratch, source)
            source.parent.mkdir(parents=True)
            source.write_bytes(parquet)
        try:
            return dataset_entry(project, source, target, _without_none(given))[:2]
        except UserError as error:
            message = str(error).removeprefix("--data: ").replace("--target", "`target`")
            raise UserError(message.replace(str(source), "The DataFrame") if parquet else message) from None


def _current_params(project: Path) -> tuple[str, tuple[Entries, Entries]]:
    """Returns the text of `params.yaml`, with its datasets and runs."""
    if not (project / paths.PARAMS).exists():
        return "", ({}, {})
    return (project / paths.PARAMS).read_bytes().decode(errors="replace"), read_params(project)


@contextmanager
def _trying(path: Path, content: bytes) -> Iterator[None]:
    """Writes the file, and undoes that if the block fails, since a run that fails would fail every later call too.

    A file that someone has edited meanwhile stays as it is.
    """

    def write(data: bytes) -> None:
        with paths.replacing(paths.behind_link(path)) as partial:
            partial.write_bytes(data)

    before = path.read_bytes() if path.exists() else None
    if before != content:
        write(content)
    try:
        yield
    except BaseException:
        if before != content and path.read_bytes() == content:
            if before is None:
                path.unlink()
            else:
                write(before)
        raise


def run_in(project: Path, *arguments: str) -> None:
    """Runs `python -m` with `arguments` and shows its output. If it fails, raises its error as a `UserError`."""
    # A notebook's kernel often lacks its environment's commands on PATH, and the stages call `steadfit`.
    scripts = [sysconfig.get_path("scripts", sysconfig.get_preferred_scheme(key)) for key in ("prefix", "user")]
    path = os.pathsep.join([*scripts, os.environ.get("PATH", os.defpath)])
    settings = {"PATH": path, "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8", "STEADFIT_PROGRESS": "1"}
    environment = dict(os.environ)
    environment.pop("MPLBACKEND", None)  # a kernel sets one that works only inside the kernel
    command = [sys.executable, "-P", "-m", *arguments]
    output = ""
    with subprocess.Popen(
        command, bufsize=0, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, cwd=project, env=environment | settings
    ) as process:
        try:
            for text in codecs.iterdecode(iter(lambda: process.stdout.read(4096), b""), "utf-8", "replace"):  # type: ignore[union-attr]
                print(text, end="", flush=True)
                output = (output + text)[-TAIL_LENGTH:]
        except BaseException:
            _stop(process.pid)
            raise
    if process.returncode:
        # steadfit's error says more than DVC's, which is in capitals.
        found = re.search(r"(?s)(?:^|[\r\n])error: (.*)", output) or re.search(r"(?s)ERROR: (.*)", output)
        raise UserError(found[1].strip() if found else f"The pipeline failed. `dvc repro` in {project} says why.")


def _stop(pid: int) -> None:
    """Ends the process and all that it has started."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in [*parent.children(recursive=True), parent]:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
