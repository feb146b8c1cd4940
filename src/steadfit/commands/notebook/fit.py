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
from steadfit.commands.notebook.entries import dataset_for, ignored_and_gone, parted, runs_for
from steadfit.commands.notebook.frames import as_parquet, holds_lists, with_target
from steadfit.commands.notebook.load import Model
from steadfit.commands.project.editing import with_entries
from steadfit.commands.project.first_params import HEAD, dataset_entry, name_for
from steadfit.commands.project.init import new_project, write_project
from steadfit.data.guess.survey import Entry, Kind
from steadfit.errors import UserError
from steadfit.files import text_hash
from steadfit.schema.base import as_list
from steadfit.stages.configure.params import Entries, read_params

KEPT = 20_000  # characters at the end of the output, among which any error stands


def fit(data: Any, target: Any, project: Path, name: str | None, settings: dict[str, Any]) -> Model:
    project = project.expanduser().resolve()
    if isinstance(data, pd.DataFrame):
        data, target = with_target(data, target)
    elif not isinstance(data, str | os.PathLike):
        raise UserError(f"`fit` takes a DataFrame or a path, and not this {type(data).__name__}.")
    with _turn_in(project):
        return _fit(data, target, project, name, settings)


@contextmanager
def _turn_in(project: Path) -> Iterator[None]:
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


def _fit(data: Any, target: Any, project: Path, name: str | None, settings: dict[str, Any]) -> Model:
    files = {} if (project / paths.PIPELINE).exists() else new_project(project)
    frames = dict([as_parquet(data)]) if isinstance(data, pd.DataFrame) else {}
    of_dataset, of_run = parted(settings | {"target": target})
    target = of_dataset.pop("target")
    target = [*map(str, target)] if isinstance(target, list) else None if target is None else str(target)
    has_lists = frames and any(holds_lists(data[column]) for column in as_list(target) if column in data)
    implied = {"task": "multilabel"} if has_lists else {}
    found, kind = _survey(project, data, frames, target, implied | of_dataset)

    text, (datasets, runs) = _present(project)
    usual = name_for(project if frames else Path(data).expanduser().resolve())
    wanted = of_run.get("dataset") or (runs[name].get("dataset") if name in runs and frames else None)
    dataset = dataset_for(found, datasets, wanted, usual)
    if frames and (gone := ignored_and_gone(runs, dataset, [*data.columns])):
        # A run may ignore only a column that is there, and has to go on ignoring it if a later frame has it again.
        frames = dict([as_parquet(data.assign(**dict.fromkeys(gone, np.nan)))])
        found["source"] = next(iter(frames)).as_posix()
    merged = found | datasets.get(dataset, {}) | {"source": found["source"]} | of_dataset
    name, entries = runs_for(of_run, name, dataset, kind, runs)
    edited = with_entries(text, {dataset: {key: own for key, own in merged.items() if own is not None}}, entries)

    write_project(project, files)
    with ExitStack() as stack:
        for path, content in frames.items():
            stack.enter_context(_trying(project / path, content))
        stack.enter_context(_trying(project / paths.PARAMS, (edited if text else f"{HEAD}\n\n{edited}").encode()))
        run_in(project, "dvc", "repro", "--quiet")
    return Model(project / paths.MODELS / name)


def _survey(project: Path, data: Any, frames: dict[Path, bytes], target: Any, given: Entry) -> tuple[Entry, Kind]:
    """A DataFrame is looked at elsewhere first, so that a mistake leaves nothing in the project."""
    reading = {key: value for key, value in given.items() if value is not None}
    with TemporaryDirectory() as scratch:
        for path, content in frames.items():
            with paths.replacing(data := Path(scratch, path)) as partial:
                partial.write_bytes(content)
        try:
            return dataset_entry(Path(scratch) if frames else project, Path(data), target, reading)[:2]
        except UserError as error:
            message = str(error).removeprefix("--data: ").replace("--target", "`target`")
            raise UserError(message.replace(str(data), "The DataFrame") if frames else message) from None


def _present(project: Path) -> tuple[str, tuple[Entries, Entries]]:
    if not (project / paths.PARAMS).exists():
        return "", ({}, {})
    return (project / paths.PARAMS).read_bytes().decode(errors="replace"), read_params(project)


@contextmanager
def _trying(path: Path, content: bytes) -> Iterator[None]:
    """A run that fails would fail every later call too, so the file goes back, unless someone has edited it since."""

    def write(own: bytes) -> None:
        with paths.replacing(paths.behind_link(path)) as partial:
            partial.write_bytes(own)

    if (before := path.read_bytes() if path.exists() else None) != content:
        write(content)
    try:
        yield
    except BaseException:
        if before != content and path.read_bytes() == content:
            path.unlink() if before is None else write(before)
        raise


def run_in(project: Path, *arguments: str) -> None:
    """`arguments` start with a module. Its error, if any, is raised."""
    scripts = [sysconfig.get_path("scripts", sysconfig.get_preferred_scheme(own)) for own in ("prefix", "user")]
    path = os.pathsep.join([*scripts, os.environ.get("PATH", os.defpath)])
    settings = {"PATH": path, "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8", "STEADFIT_PROGRESS": "1"}
    environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}  # a kernel's own
    command, output = [sys.executable, "-P", "-m", *arguments], ""
    with subprocess.Popen(
        command, bufsize=0, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, cwd=project, env=environment | settings
    ) as process:
        try:
            for text in codecs.iterdecode(iter(lambda: process.stdout.read(4096), b""), "utf-8", "replace"):  # type: ignore[union-attr]
                print(text, end="", flush=True)
                output = (output + text)[-KEPT:]
        except BaseException:
            _stop(process.pid)
            raise
    if process.returncode:
        found = re.search(r"(?s)(?:^|[\r\n])error: (.*)", output) or re.search(r"(?s)ERROR: (.*)", output)  # or DVC's
        raise UserError(found[1].strip() if found else f"The pipeline failed. `dvc repro` in {project} says why.")


def _stop(number: int) -> None:
    with suppress(psutil.NoSuchProcess):
        for process in [*(parent := psutil.Process(number)).children(recursive=True), parent]:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
