"""What `models/<run>/model.json` says of a trained model. Reading it needs no torch."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from steadfit import paths
from steadfit.errors import UserError, suggest
from steadfit.schema.base import Frozen, Metric, Stored
from steadfit.schema.processed import Input
from steadfit.schema.run import RunSettings

MANIFEST = "model.json"


class Point(Frozen):
    """One validation. The training figures are means over the steps since the one before."""

    step: int
    epoch: float
    train_loss: float
    train_accuracy: float
    val_loss: float
    val_accuracy: float
    val_score: float  # by the manifest's `metric`

    @property
    def merit(self) -> tuple[float, float]:
        """Higher is better. The loss breaks ties, which are common in a small validation split."""
        return (self.val_score, -self.val_loss)


class SeedResult(Frozen):
    seed: int
    history: list[Point]
    kept_step: int
    stopped_by: Literal["budget", "patience", "target"]

    @property
    def kept(self) -> Point:
        return next(point for point in self.history if point.step == self.kept_step)


class Layer(Frozen):
    name: str
    kind: str
    output: tuple[int, ...]  # for one example
    parameters: int


class Manifest(Stored):
    settings: RunSettings
    input: Input
    classes: list[str]
    identifiers: list[str] = []  # a table's columns that travel with the predictions
    data_hash: str
    metric: Metric
    class_weighted: bool
    precision: Literal["float32", "bf16"]  # of training. The saved weights are always float32.
    parameters: int
    layers: list[Layer]
    seeds: list[SeedResult]

    @property
    def best_seed(self) -> int:
        return max(self.seeds, key=lambda result: result.kept.merit).seed

    def mean_curves(self) -> list[dict[str, float]]:
        """For each validation step, the mean of every figure over the seeds that got that far."""
        by_step: dict[int, list[Point]] = {}
        for result in self.seeds:
            for point in result.history:
                by_step.setdefault(point.step, []).append(point)
        return [
            {key: sum(getattr(point, key) for point in points) / len(points) for key in Point.model_fields}
            | {"step": step}
            for step, points in sorted(by_step.items())
        ]


class Times(Stored):
    """`build/times/<run>.json`: what differs between two runs that give the same model."""

    train_seconds: dict[int, float]  # by seed, validation included
    environment: dict[str, str]  # `device`, `hardware`, `threads`, `git_commit` and library versions
    fingerprint: str = ""  # of the settings, data and code. It finds the run's unfinished MLflow record.


def read_manifest(folder: Path) -> Manifest:
    return Manifest.read(folder / MANIFEST)


def weights_file(folder: Path, seed: int) -> Path:
    return folder / f"seed-{seed}.safetensors"


def find_bundle(run: str) -> Path:
    """`run` is the name of a run, or the path of its folder."""
    for folder in (paths.MODELS / run, Path(run)):
        if (folder / MANIFEST).is_file():
            return folder
    trained = [path.parent.name for path in paths.MODELS.glob(f"*/{MANIFEST}")]
    way_out = suggest(run, trained) if trained else "Run `dvc repro` in the project's folder, or give a model's folder."
    raise UserError(f'There is no trained model "{run}". {way_out}')


def files_hash(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(paths):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def model_hash(folder: Path) -> str:
    return files_hash([folder / MANIFEST, *folder.glob("*.safetensors")])


def saved_scores(folder: Path) -> dict[str, Any] | None:
    """Each seed's scores, if `evaluate` has scored this very model."""
    path = paths.RUN_REPORTS / folder.name / "seeds.json"
    saved = json.loads(path.read_bytes()) if path.exists() else {}
    return saved["seeds"] if saved.get("model_hash") == model_hash(folder) else None
