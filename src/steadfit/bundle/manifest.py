"""What `models/<run>/model.json` says of a trained model. Reading it needs no torch."""

from pathlib import Path
from typing import Literal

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
