"""Throwaway projects, driven through the real commands or, where speed matters more, their functions."""

import io
import logging
import os
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from collections import namedtuple
from contextlib import ExitStack, chdir, closing, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from threading import Thread
from unittest import mock

import psutil
import pytest
import requests
from hypothesis import settings
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from ruamel.yaml import YAML

ROOT = Path(__file__).parents[1]
ONE_SPLIT = {"split": {"test": 0.2}}  # a fifth of the work of the default folds
IRIS = {"source": "conf/source/iris.yaml"} | ONE_SPLIT
DIGITS = {"source": "conf/source/digits.yaml"} | ONE_SPLIT
Release = namedtuple("Release", ["version", "commit"])
# By the format of their projects and models.
RELEASES = {1: Release("0.1.0", "3c08e6e"), 2: Release("0.2.0", "3481343"), 3: Release("0.3.0", "efc459e")}


def long(*values, **options):
    """Parameters that repeat a slow path, and that only `make long` runs."""
    return pytest.param(*values, marks=pytest.mark.long, **options)


def examples_to_try(quick, thorough):
    """For a slow test with hypothesis: how many random examples `make test` tries, and how many `make long` does."""
    return settings(max_examples=thorough if settings.get_current_profile_name() == "thorough" else quick)


def write_params(folder, datasets, runs):
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False
    yaml.dump({"datasets": datasets, "runs": runs}, folder / "params.yaml")


def prepare(datasets, runs):
    """Configure, download and preprocess in the current folder."""
    from steadfit.stages.configure.stage import configure
    from steadfit.stages.download import download
    from steadfit.stages.preprocess import preprocess

    write_params(Path(), datasets, runs)
    configure()
    for name in datasets:
        if not Path("data/processed", name).exists():
            download(name)
            preprocess(name)


@contextmanager
def training_alone():
    """`train` records nothing in MLflow and draws no learning curve. On small data those take most of its time."""
    from steadfit.stages.train import growth, stage

    with mock.patch.object(stage, "LiveRecord") as record, mock.patch.object(growth, "DRAWS", 0):
        record.return_value.__exit__.return_value = False  # or it would swallow the training's errors
        yield


def write_released_project(folder, project_format):
    """The files with which a project of an earlier release starts, but for params.yaml and networks/."""
    from steadfit.commands.project.template import released_files

    number = RELEASES[project_format].version
    requirements = {"requirements.txt": f"# steadfit {number}\nsteadfit=={number}\n"}
    for name, text in (released_files(project_format) | requirements).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def contents(folder, pattern="**/*"):
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.glob(pattern) if path.is_file()}
    assert files
    return files


def call_steadfit(*arguments):
    """The command in this process, which spares the imports. It leaves the environment and the signals as they were."""
    from steadfit.commands.cli import main

    with (
        mock.patch.dict(os.environ),
        mock.patch.object(signal, "signal"),
        mock.patch.multiple(sys, argv=["steadfit", *map(str, arguments)], stdout=sys.stdout, stderr=sys.stderr),
    ):
        main()


def _call_dvc(*arguments):
    """The command in this process, and with it each of steadfit's stages. A user's own commands still get a shell."""
    from dvc.cli import main
    from dvc.stage import run
    from dvc.stage.exceptions import StageCmdFailedError
    from dvc.ui import ui

    in_a_shell = run._run

    def run_stage(executable, line, **options):
        if not (found := re.fullmatch(r"(?:python src|steadfit) ([\w -]+?)(?: && (.*))?", line)):
            return in_a_shell(executable, line, **options)
        with chdir(options["cwd"]), mock.patch.dict(os.environ, options["env"]):
            if code := _exit_code(call_steadfit, found[1].split()):
                raise StageCmdFailedError(line, code)
        return found[2] and in_a_shell(executable, found[2], **options)

    with mock.patch.object(run, "_run", run_stage), mock.patch.dict(vars(ui)), ExitStack() as stack:
        for handler in logging.getLogger("dvc").handlers:
            stack.enter_context(mock.patch.object(handler, "stream", sys.stdout))
        sys.exit(main([*map(str, arguments)]))


def _exit_code(command, arguments):
    try:
        command(*arguments)
    except SystemExit as stop:
        if not isinstance(stop.code, str):
            return stop.code
        print(stop.code, file=sys.stderr)
        return 1
    return 0


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    @classmethod
    def create(cls, folder, datasets, runs):
        for name in ("src", "conf", "networks"):
            shutil.copytree(ROOT / name, folder / name)
        (folder / ".dvc").mkdir()
        for name in ("dvc.yaml", ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore"):
            shutil.copy(ROOT / name, folder / name)
        write_params(folder, datasets, runs)
        return cls.in_git(folder)

    @classmethod
    def in_git(cls, folder):
        project = cls(folder)
        project.run("git", "init", "-q")
        project.run("git", "config", "user.name", "steadfit tests")
        project.run("git", "config", "user.email", "tests@example.org")
        project.commit()
        return project

    def start(self, *command, **env):
        return subprocess.Popen(
            command,
            cwd=self.folder,
            env=os.environ | self.env | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, *command, fails=False, **env):
        with self.start(*command, **env) as process:
            output = process.communicate(timeout=600)[0]
        assert bool(process.returncode) == fails, output
        assert "Traceback" not in output, output
        return output

    def run_here(self, program, *arguments, fails=False):
        """As `run`, for `dvc` or `steadfit`, but in this process. So an edit to the project's src/ has no effect."""
        import dvc  # noqa: F401  Its log goes to the stream of that moment.

        with chdir(self.folder), redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
            code = _exit_code({"dvc": _call_dvc, "steadfit": call_steadfit}[program], arguments)
        output = printed.getvalue()
        assert bool(code) == fails, output
        assert "Traceback" not in output and "unexpected error" not in output, output
        return output

    def commit(self):
        self.run("git", "add", "-A")
        self.run("git", "commit", "-qm", "Work", "--allow-empty")

    def repro(self, *arguments, **env):
        """The stages that ran, and those that came from the cache."""
        return self._stages(self.run("dvc", "repro", *arguments, **env))

    def repro_here(self, *arguments):
        return self._stages(self.run_here("dvc", "repro", *arguments))

    def _stages(self, output):
        self.output = output
        ran = re.findall(r"^Running stage '(.+)':", self.output, re.MULTILINE)
        return sorted(ran), sorted(re.findall(r"^Stage '(.+)' is cached", self.output, re.MULTILINE))

    @contextmanager
    def dvc(self):
        """DVC in this process, which spares its start."""
        from dvc.repo import Repo

        with chdir(self.folder), Repo() as repo:
            yield repo

    def stale(self):
        """The stages that `dvc status` lists. `dvc repro` runs these, and then any whose inputs they have changed."""
        with self.dvc() as repo:
            return sorted(repo.status())

    def mlflow(self):
        return mlflow_client(self.folder)


def mlflow_client(folder):
    from mlflow import MlflowClient

    return MlflowClient(f"sqlite:///{folder.resolve() / 'mlflow.db'}")


def rebuild_store(empty_store):
    """As when `mlflow.db` is moved away. This process still holds the file open, so it is emptied in place."""
    with closing(sqlite3.connect(empty_store)) as empty, closing(sqlite3.connect("mlflow.db")) as store:
        empty.backup(store)


def runs_named(client, name):
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    return client.search_runs(experiments, f"attributes.run_name = '{name}'")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextmanager
def serving(process, url):
    """Waits until the server that `process` starts on loopback answers, and ends it afterwards. Gives its lines."""

    output = []
    reader = Thread(target=output.extend, args=[process.stdout], daemon=True)
    reader.start()  # a full pipe would hang the server

    def answers():
        assert process.poll() is None, "".join(output)
        with suppress(requests.RequestException):
            return requests.get(url, timeout=5).ok

    try:
        wait_for(answers)
        yield output
    finally:
        kill_tree(process)
        reader.join(10)


BLOCKING = """
import runpy, sys
from importlib.machinery import PathFinder
blocked, find = sys.argv.pop(1).split(), PathFinder.find_spec
PathFinder.find_spec = lambda name, *others: None if name in blocked else find(name, *others)
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def standalone(folder, script, *arguments, unwanted=("torch", "dvc", "mlflow", "steadfit")):
    """The command that runs an export's script as if only its requirements.txt were installed."""
    needed = [Requirement(line) for line in (folder / "requirements.txt").read_text().split()]
    names = set()
    for package in needed:
        if (name := canonicalize_name(package.name)) not in names and (
            not package.marker or package.marker.evaluate({"extra": ""})
        ):
            names.add(name)
            needed += map(Requirement, metadata.requires(name) or [])
    assert not names & {*unwanted}
    others = [module for module, owners in _modules().items() if not names & {*map(canonicalize_name, owners)}]
    blocked = " ".join(module for module in others if module not in ("steadfit", *sys.stdlib_module_names))
    return [sys.executable, "-I", "-c", BLOCKING, blocked, str(folder / script), *map(str, arguments)]


_modules = cache(metadata.packages_distributions)


def assert_export_answers_alike(run, path, tolerance=1e-5):
    """Exports the run, and holds its predict.py to `steadfit predict`. Gives the export's folder."""
    import pandas as pd

    from steadfit.commands.export.export import export
    from steadfit.commands.predict import predict

    export(run, out := Path("exports", run))
    predict(run, [Path(path)], Path("exports/by-steadfit.csv"), None, "utf-8")
    Project(Path()).run(*standalone(out, "predict.py", path, "--out", "exports/by-export.csv"))
    found, expected = (pd.read_csv(f"exports/by-{way}.csv") for way in ("export", "steadfit"))
    pd.testing.assert_frame_equal(found, expected, atol=tolerance, rtol=tolerance)
    return out
