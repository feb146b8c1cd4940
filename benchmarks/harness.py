"""What the benchmarks share: a throwaway project, and commands run in it under a stopwatch."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

ROOT = Path(__file__).resolve().parents[1]

Figures = dict[str, float]
Contenders = dict[str, Callable[[], Figures]]


class Outcome(NamedTuple):
    seconds: float
    peak_bytes: int  # resident, of the largest process
    lines: list[tuple[float, str]]  # the output, with the time at which each line came
    cpu_seconds: float  # of all its processes


def make_project(folder: Path, datasets: dict[str, Any], runs: dict[str, Any]) -> Path:
    for name in ("src", "conf", "networks"):
        shutil.copytree(ROOT / name, folder / name)
    (folder / ".dvc").mkdir()
    for name in ("dvc.yaml", ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore"):
        shutil.copy(ROOT / name, folder / name)
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    write_params(folder, datasets, runs)
    return folder


def write_params(project: Path, datasets: dict[str, Any], runs: dict[str, Any]) -> None:
    (project / "params.yaml").write_text(json.dumps({"datasets": datasets, "runs": runs}))  # JSON is YAML too


def start(project: Path, *command: str | Path, **env: str) -> subprocess.Popen[str]:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {"STEADFIT_RETRAIN": "1"} | os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"} | env
    for name in ("MLFLOW_TRACKING_URI", "OMP_NUM_THREADS", "PYTHONDONTWRITEBYTECODE"):
        env.pop(name, None)
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, cwd=project, env=env, start_new_session=True, **pipes)


def run(project: Path, *command: str | Path, **env: str) -> Outcome:
    began = time.perf_counter()
    process = start(project, *command, **env)
    lines = [(time.perf_counter() - began, line) for line in process.stdout or ()]
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    if status:
        sys.exit("".join(line for _, line in lines))
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Outcome(time.perf_counter() - began, peak, lines, usage.ru_utime + usage.ru_stime)


def descendants(process: subprocess.Popen[str]) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(process.pid).children(recursive=True)
    return []
