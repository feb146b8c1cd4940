"""`models/<run>/model.json`, which describes a trained model. Reading it needs no torch."""

from typing import Any, Literal

from pydantic import Field

from steadfit.errors import UserError
from steadfit.files import folder_revision
from steadfit.metrics import Metric
from steadfit.metrics.goals import Goal, asked_for
from steadfit.schema.grid import Grid
from steadfit.schema.inputs import CategoryColumn, Input, InputColumn, columns_of
from steadfit.schema.model import Fit, Growth, Layer, ModelSpec, Point, mean_point
from steadfit.schema.processed import DatasetInfo, TargetSpec
from steadfit.tasks.registry import find_metric

MANIFEST = "model.json"


class Manifest(TargetSpec):
    format: int = 4
    model: ModelSpec
    by_fold: list[ModelSpec] = []  # where the folds were tuned or chosen apart. The first is `model`.
    inputs: list[Input]  # by fold
    encoder: str | None = None  # of its free text
    encoder_revision: str | None = None  # its commit on Hugging Face, or a hash of its folder
    backbone: ModelSpec | None = None  # of its images, if they are beside columns
    notes: list[str] = []  # on how it was trained
    identifiers: list[str]  # a table's columns that travel with the predictions
    people: list[str] = []  # those of them that name people, which no page shows
    screened: bool = True  # whether people's names and stray notes were kept out of it
    weights_hash: str
    dataset: str
    data_hash: str
    unlabelled_hash: str | None = Field(None, exclude_if=lambda value: value is None)  # of a student
    # If so, one student of the whole teacher answers new examples, and the fits only give the scores.
    ships_one: bool = Field(False, exclude_if=lambda value: not value)
    settings: dict[str, Any]  # of the run, for people to read. No answer depends on them.
    budget: dict[str, int] = Field({}, exclude_if=lambda value: not value)  # settings that `max_time` lowered
    grid: Grid | None = Field(None, exclude_if=lambda value: value is None)  # `settings` are then the first fold's
    metric: str  # the dataset's, which the learning curves follow
    chosen_by: str  # the metric of each fit's `val_score`, which picks the seed that answers
    is_random: bool = True  # if not, all seeds have one model
    class_weighted: bool
    precision: Literal["float32", "bf16"]  # of training. The saved weights are always float32.
    parameters: int  # of the first fold's model
    layers: list[Layer]
    fits: list[Fit] = Field(min_length=1)
    growth: Growth | None = None  # how more data would help. Only models that are quick to fit have it.

    @property
    def goal(self) -> Goal | None:
        return asked_for(self.settings.get("threshold"))

    @property
    def measure(self) -> Metric:
        """What the run asked to be good at."""
        return self.goal.metric if self.goal else find_metric(self.metric, self.task)

    @property
    def seeds(self) -> list[int]:
        return sorted({fit.seed for fit in self.fits})

    @property
    def has_several_models(self) -> bool:
        """Whether it has several seeds, and they differ."""
        return self.is_random and len(self.seeds) > 1

    @property
    def categories(self) -> dict[str, set[str]]:
        """For each category column, the categories that any fold knows."""
        known: dict[str, set[str]] = {}
        for column in (column for spec in self.inputs for column in spec.columns):
            if isinstance(column, CategoryColumn):
                known.setdefault(column.name, set()).update(column.known)
        return known

    @property
    def takes_images(self) -> bool:
        return any(spec.kind == "image" or spec.image for spec in self.inputs)

    @property
    def specs(self) -> list[ModelSpec]:
        return self.by_fold or [self.model]

    def model_of(self, fold: int) -> ModelSpec:
        return self.by_fold[fold] if self.by_fold else self.model

    def fits_of(self, seed: int) -> list[Fit]:
        return [fit for fit in self.fits if fit.seed == seed]

    def described_fits(self, seed: int | None = None) -> list[Fit]:
        """Returns the fits that `settings` describe, whose curves can be averaged. Others are a grid's other cells."""
        fits = self.fits if seed is None else self.fits_of(seed)
        return [fit for fit in fits if not self.grid or self.grid.chosen[fit.fold] == self.grid.chosen[0]]

    def kept(self, seed: int) -> Point:
        """Returns the validation figures of the saved weights, as a mean over the folds."""
        when = mean_point([fit.kept for fit in self.described_fits(seed)]).model_dump(include={"step", "epoch"})
        return mean_point([fit.kept for fit in self.fits_of(seed)]).model_copy(update=when)

    @property
    def best_seed(self) -> int:
        kept = {seed: self.kept(seed) for seed in self.seeds}
        metric = find_metric(self.chosen_by, self.task)
        return max(kept, key=lambda seed: metric.merit(kept[seed].val_score, kept[seed].val_loss))

    @property
    def columns(self) -> list[InputColumn]:
        """The columns of a table that any fold's model uses."""
        return columns_of(self.inputs)

    def has_edited_encoder(self) -> bool:
        """Whether its encoder is a folder whose files have changed since the training."""
        return bool(self.encoder_revision) and folder_revision(self.encoder) not in (None, self.encoder_revision)

    def check_data(self, run: str, info: DatasetInfo) -> None:
        if self.data_hash != info.hash:
            raise UserError(
                f"models/{run} was trained on another version of the dataset {self.dataset}, "
                "so its test examples may have been training examples. Run `dvc repro` to train it again."
            )
