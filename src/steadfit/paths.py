"""Where the stages read and write, relative to the project root. `dvc.yaml` names the same paths."""

from pathlib import Path

PARAMS = Path("params.yaml")
PIPELINE = Path("dvc.yaml")
CONF = Path("conf")

CONFIG = Path("build/config")
COMPARE_CONFIG = CONFIG / "compare.yaml"
TIMES = Path("build/times")
CHECKPOINTS = Path("build/resume")
STUDIES = Path("build/tune")
RAW = Path("data/raw")
PROCESSED = Path("data/processed")
MODELS = Path("models")
REPORTS = Path("reports")
RUN_REPORTS = REPORTS / "runs"
DATASET_REPORTS = REPORTS / "datasets"

LISTING = "files.json"  # in each folder of RAW


def source_config(dataset: str) -> Path:
    return CONFIG / "sources" / f"{dataset}.yaml"


def dataset_config(dataset: str) -> Path:
    return CONFIG / "datasets" / f"{dataset}.yaml"


def run_config(run: str) -> Path:
    return CONFIG / "runs" / f"{run}.yaml"


def times(run: str) -> Path:
    return TIMES / f"{run}.json"
