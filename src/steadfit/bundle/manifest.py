"""`models/<run>/model.json`, which describes a trained model. Reading it needs no torch."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from steadfit import paths
from steadfit.errors import UserError, suggest
from steadfit.hashes import files_hash
from steadfit.metrics import Goal, Measure, Metric, asked_for, merit
from steadfit.schema.base import Stored
from steadfit.schema.inputs import Input, InputColumn, TableInput, migrate_spelling
from steadfit.schema.model import Fit, Layer, ModelSpec, Point, mean_point
from steadfit.schema.network import FORMAT_1_PRETRAINED, PRETRAINED
from steadfit.schema.processed import ClassValue, DatasetInfo, Labelling

MANIFEST = "model.json"
WEIGHTS = "weights.safetensors"


class Manifest(Stored):
    format: int = 3
    model: ModelSpec
    inputs: list[Input]  # by fold
    classes: list[str]
    class_values: list[ClassValue] | None = None  # in the order of `classes`. Format 1 has none.
    positive: int = 1  # the class of interest, where there are two
    labelling: Labelling = Labelling()  # format 1 has none
    identifiers: list[str]  # a table's columns that travel with the predictions
    people: list[str] = []  # those of them that name people, which no page shows
    screened: bool = True  # for people's names and stray notes. Before format 3, a model may hold both.
    weights_hash: str | None  # format 1 has none
    dataset: str
    data_hash: str
    settings: dict[str, Any]  # of the run, for people to read. No answer depends on them.
    metric: Metric  # the dataset's, which the learning curves follow
    chosen_by: Measure  # that of each fit's `val_score`, which picks the seed that answers
    class_weighted: bool
    precision: Literal["float32", "bf16"]  # of training. The saved weights are always float32.
    parameters: int  # of the first fold's model
    layers: list[Layer]
    fits: list[Fit] = Field(min_length=1)

    @classmethod
    def migrate(cls, content: dict[str, Any], path: Path) -> dict[str, Any]:
        if content["format"] == 1:
            content = cls._from_format_1(content)
        else:
            content["format"] = 3
        for column in (column for spec in content["inputs"] for column in spec.get("columns", [])):
            migrate_spelling(column)
        return content | {"chosen_by": content["metric"], "screened": False}

    @staticmethod
    def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
        """It had one fold, and rebuilt its network from the run's settings."""
        settings, spec = content["settings"], content.pop("input")
        for column in spec.get("columns", []):
            if "spelling" in column:
                column["spelling"]["na_values"] = column["spelling"].pop("strays")
        target = settings["model"]["_target_"]
        model = {
            "target": FORMAT_1_PRETRAINED if target == PRETRAINED else target,
            "arguments": {key: value for key, value in settings["model"].items() if key not in ("name", "_target_")},
            "mirror": settings["test_mirror"],
            "code_hash": settings["own_code"].get("model"),
        }
        fits = [seed | {"fold": 0} for seed in content.pop("seeds")]
        return content | {
            "model": model,
            "inputs": [spec],
            "weights_hash": None,
            "dataset": settings["dataset"],
            "fits": fits,
        }

    @property
    def goal(self) -> Goal | None:
        return asked_for(self.settings.get("threshold"))

    @property
    def measure(self) -> Measure:
        """What the run asked to be good at."""
        return self.goal.measure if self.goal else self.metric

    @property
    def seeds(self) -> list[int]:
        return sorted({fit.seed for fit in self.fits})

    def fits_of(self, seed: int) -> list[Fit]:
        return [fit for fit in self.fits if fit.seed == seed]

    def kept(self, seed: int) -> Point:
        """The validation of the weights that were saved, as a mean over the folds."""
        return mean_point([fit.kept for fit in self.fits_of(seed)])

    @property
    def best_seed(self) -> int:
        kept = {seed: self.kept(seed) for seed in self.seeds}
        return max(kept, key=lambda seed: merit(self.chosen_by, kept[seed].val_score, kept[seed].val_loss))

    @property
    def columns(self) -> list[InputColumn]:
        """The columns of a table that any fold's model uses."""
        tables = [spec for spec in self.inputs if isinstance(spec, TableInput)]
        return list({column.name: column for table in tables for column in table.columns}.values())

    def weights_location(self, seed: int, fold: int) -> tuple[str, str]:
        """The file that holds a fit's arrays, and the prefix of their names."""
        return (f"seed-{seed}.safetensors", "") if self.format == 1 else (WEIGHTS, weights_prefix(seed, fold))

    @property
    def files(self) -> list[str]:
        return [MANIFEST, *sorted({self.weights_location(seed, 0)[0] for seed in self.seeds})]

    def check_data(self, run: str, info: DatasetInfo) -> None:
        if self.data_hash != info.hash:
            raise UserError(
                f"models/{run} was trained on another version of the dataset {self.dataset}, "
                "so its test examples may have been training examples. Run `dvc repro` to train it again."
            )


def weights_prefix(seed: int, fold: int) -> str:
    return f"seed-{seed}/fold-{fold}/"


def read_manifest(folder: Path) -> Manifest:
    return Manifest.read(folder / MANIFEST)


def find_bundle(run: str) -> Path:
    """`run` is the name of a run, or the path of its folder."""
    for folder in (paths.MODELS / run, Path(run)):
        if (folder / MANIFEST).is_file():
            return folder
    trained = [path.parent.name for path in paths.MODELS.glob(f"*/{MANIFEST}")]
    way_out = suggest(run, trained) if trained else "Run `dvc repro` in the project's folder, or give a model's folder."
    raise UserError(f'There is no trained model "{run}". {way_out}')


def model_hash(folder: Path) -> str:
    """Identifies a model, in its report and in MLflow. From format 2 on, `model.json` holds the weights' hash."""
    manifest = read_manifest(folder)
    return files_hash(folder / name for name in ([MANIFEST] if manifest.weights_hash else manifest.files))


def saved_report(folder: Path) -> dict[str, Any] | None:
    """The content of `seeds.json`, if `evaluate` has scored this very model."""
    try:
        saved = json.loads((paths.RUN_REPORTS / folder.name / paths.SEEDS).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return saved if saved.get("model_hash") == model_hash(folder) else None


def saved_scores(folder: Path) -> dict[str, Any] | None:
    """By seed."""
    return (saved_report(folder) or {}).get("seeds")
