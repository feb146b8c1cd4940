"""Where a model came from."""

import hashlib
import os
import platform
import subprocess
from importlib.metadata import version
from pathlib import Path

from steadfit.schema.run import RunSettings
from steadfit.train.hardware import Hardware

LIBRARIES = ("steadfit", "torch", "torchvision", "pytorch-lightning", "numpy", "hydra-core", "mlflow", "dvc")
PACKAGE = Path(__file__).parents[1]
TRAINING_CODE = ("train/*.py", "models/**/*.py", "metrics.py", "store.py")


def describe_environment(hardware: Hardware) -> dict[str, str]:
    return {
        "device": hardware.device,
        "hardware": hardware.name,
        "precision": hardware.precision,
        "threads": str(hardware.threads),
        "git_commit": _git_commit(),
        "version.python": platform.python_version(),
    } | {f"version.{name}": version(name) for name in LIBRARIES}


def _git_commit() -> str:
    # An experiment runs on a passing commit that DVC makes. The user's own commit is its baseline.
    if baseline := os.environ.get("DVC_EXP_BASELINE_REV"):
        return baseline
    result = subprocess.run(["git", "rev-parse", "--verify", "-q", "HEAD"], capture_output=True, text=True, check=False)
    return result.stdout.strip() or "none"


def fingerprint(settings: RunSettings, data_hash: str, environment: dict[str, str]) -> str:
    """A hash of all that decides a seed's steps. At a constant learning rate, the budget only ends them."""
    open_ended = settings.schedule.target == "steadfit.train.schedules.constant"
    decisive = settings.model_dump_json(exclude={"seeds", *(("epochs", "steps", "min_steps") if open_ended else ())})
    digest = hashlib.sha256(f"{decisive} {data_hash} {environment | {'git_commit': ''}}".encode())
    for pattern in TRAINING_CODE:
        for path in sorted(PACKAGE.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()
