"""Where a model came from: the machine, the commit and the libraries."""

import os
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

from steadfit.machine import Hardware, cores

LIBRARIES = ("steadfit", "torch", "torchvision", "pytorch-lightning", "numpy", "hydra-core", "mlflow", "dvc")


def describe_environment(hardware: Hardware) -> dict[str, str]:
    used = {"device": hardware.device, "precision": hardware.precision, "threads": str(hardware.threads)}
    versions = {f"version.{name}": version(name) for name in LIBRARIES} | {"version.python": platform.python_version()}
    return used | {"hardware": _hardware_name(hardware.device), "git_commit": _git_commit()} | versions


def _hardware_name(device: str) -> str:
    if device == "cuda":
        import torch

        return torch.cuda.get_device_name()
    listed = Path("/proc/cpuinfo")
    found = re.search(r"(?m)^model name\s*: (.+)", listed.read_text()) if listed.exists() else None
    return f"{found[1] if found else platform.processor() or platform.machine()}, {cores()} cores"


def _git_commit() -> str:
    # An experiment runs on a temporary commit that DVC makes. The user's own commit is its baseline.
    if baseline := os.environ.get("DVC_EXP_BASELINE_REV"):
        return baseline
    result = subprocess.run(["git", "rev-parse", "--verify", "-q", "HEAD"], capture_output=True, text=True, check=False)
    return result.stdout.strip() or "none"
