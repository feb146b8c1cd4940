"""Where the stages read and write, relative to the project root. `dvc.yaml` names the same paths."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARAMS = Path("params.yaml")
PIPELINE = Path("dvc.yaml")
CONF = Path("conf")

CONFIG = Path("build/config")
COMPARE_CONFIG = CONFIG / "compare.yaml"
SETTINGS_HASH = CONFIG / "settings-hash"
TIMES = Path("build/times")
CHECKPOINTS = Path("build/resume")
FEATURES = Path("build/features")
STUDIES = Path("build/tune")
RAW = Path("data/raw")
PROCESSED = Path("data/processed")
MODELS = Path("models")
REPORTS = Path("reports")
RUN_REPORTS = REPORTS / "runs"
DATASET_REPORTS = REPORTS / "datasets"

LISTING = "files.json"  # in each folder of RAW
ORIGIN = "origin.json"  # in each folder of PROCESSED
# In each folder of RUN_REPORTS:
PAGE = "index.html"
METRICS = "metrics.json"
SEEDS = "seeds.json"
PREDICTIONS = "predictions.csv"
PREDICTED = "predicted.npy"
IMPORTANCE = "importance.csv"
SUSPECTS = "suspects.csv"
CURVES = "curves.csv"


def cache_folder() -> Path:
    """The user's cache, which all their projects share."""
    from platformdirs import user_cache_path  # the MLflow model imports this file, and does not require that package

    return Path(os.environ.get("STEADFIT_CACHE") or user_cache_path("steadfit"))


def source_config(dataset: str) -> Path:
    return CONFIG / "sources" / f"{dataset}.yaml"


def dataset_config(dataset: str) -> Path:
    return CONFIG / "datasets" / f"{dataset}.yaml"


def run_config(run: str) -> Path:
    return CONFIG / "runs" / f"{run}.yaml"


def source_state(dataset: str) -> Path:
    return Path("build/sources", dataset)


def last_test_set(dataset: str) -> Path:
    return Path("build/test-sets", dataset)


def failure(stage: str, key: str | None) -> Path:
    return Path("build/failures", f"{stage}@{key}.txt")


def log_probabilities(run: str, split: str) -> Path:
    return RUN_REPORTS / run / f"{split}_log_probabilities.npy"


def times(run: str) -> Path:
    return TIMES / f"{run}.json"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a temporary path, which takes the place of `path` once the block has ended well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
