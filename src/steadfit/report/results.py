"""The files of a run's report, and what `evaluate` and `compare` both work out from the data."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from steadfit.bundle.manifest import Manifest
from steadfit.errors import UserError
from steadfit.metrics import score
from steadfit.schema.base import Metric
from steadfit.schema.processed import DatasetInfo
from steadfit.statistics import Sample
from steadfit.data.store import Store

METRICS = "metrics.json"
SEEDS = "seeds.json"
PREDICTIONS = "predictions.csv"
PREDICTED = "predicted.npy"
CURVES = "curves.csv"
PAGE = "index.html"


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", encoding="utf-8", newline="\n")


def check_same_data(run: str, manifest: Manifest, info: DatasetInfo) -> None:
    if manifest.data_hash != info.hash:
        raise UserError(
            f"models/{run} was trained on another version of the dataset {manifest.settings.dataset}, "
            "so its test examples may have been training examples. Run `dvc repro` to train it again."
        )


def held_out_sample(store: Store, info: DatasetInfo, metric: Metric) -> Sample:
    groups = store.examples("test")["group"].factorize()[0] if info.grouped else None
    return Sample(metric, store.y("test"), len(info.classes), groups)


def majority_baseline(info: DatasetInfo, sample: Sample) -> tuple[str, float]:
    """The commonest class in training, and the test score of always naming it."""
    label = int(np.argmax(info.counts["train"]))
    always = np.full_like(sample.labels, label)
    return info.classes[label], score(sample.metric, sample.labels, always, len(info.classes))
