"""Runs a project's commands from Python, whatever is on PATH, and passes their output on as it comes."""

import codecs
import os
import re
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import psutil

from steadfit.errors import UserError

KEPT = 20_000  # characters at the end of the output, among which any error stands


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
