"""Where a model came from: the machine, the commit and the libraries."""

import os
import platform
import subprocess
from importlib.metadata import version

LIBRARIES = ("steadfit", "torch", "torchvision", "pytorch-lightning", "numpy", "hydra-core", "mlflow", "dvc")


def describe_environment(hardware: dict[str, str]) -> dict[str, str]:
    versions = {f"version.{name}": version(name) for name in LIBRARIES}
    return hardware | {"git_commit": _git_commit(), "version.python": platform.python_version()} | versions


def _git_commit() -> str:
    # An experiment runs on a temporary commit that DVC makes. The user's own commit is its baseline.
    if baseline := os.environ.get("DVC_EXP_BASELINE_REV"):
        return baseline
    result = subprocess.run(["git", "rev-parse", "--verify", "-q", "HEAD"], capture_output=True, text=True, check=False)
    return result.stdout.strip() or "none"
