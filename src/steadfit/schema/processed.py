"""The descriptions that are stored with a processed dataset."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from steadfit.schema.base import Frozen, Stored, as_list
from steadfit.schema.inputs import ColumnFormat, StoredInput

SplitName = Literal["train", "val", "test"]
SPLITS: tuple[SplitName, ...] = ("train", "val", "test")
HELD_OUT: tuple[SplitName, ...] = ("val", "test")
TargetForm = Literal["classes", "numbers", "labels"]  # as in `targets.Targets`
Level = Literal["note", "warning"]
ClassValue = bool | int | float | str  # a class in the type that it had in the source

MAX_CLASSES = 10_000
MAX_ITEMS = 1000  # of a finding
SUBGROUP = "subgroup:"  # before the name of each such column, in a table of examples
DOMINANT_SHARE = 0.8  # past this, always naming the largest class would look like a good model


def is_imbalanced(counts: Sequence[float]) -> bool:
    return max(counts) > DOMINANT_SHARE * sum(counts)


class Labelling(Frozen):
    """Where the source had its classes, groups and weights, so that new labelled data is read alike."""

    target: str | list[str] | None = None  # the column to predict, or one for each label
    table: str | None = None  # the `labels` table of a folder of images
    header: bool = True
    group: str | None = None  # a column, or a pattern for the paths of images
    series: bool = False
    weight: str | None = Field(None, exclude_if=lambda value: value is None)  # a column

    @property
    def targets(self) -> list[str]:
        return as_list(self.target)


class TargetSpec(Stored):
    """What is to be predicted, as both a dataset and a model describe it."""

    task: str = "classification"  # a key of `tasks.registry.TASKS`
    classes: list[str] = []  # or the labels, where an example may have several
    target_format: ColumnFormat | None = None  # how the source wrote a number to predict
    class_values: list[ClassValue] | None = None  # the classes in the source's type, if that is not text
    positive: int = 1  # the class of interest, where there are two
    labelling: Labelling = Labelling()


class DatasetInfo(TargetSpec):
    """`dataset.json`"""

    format: int = 4
    input: StoredInput
    test_hash: str = ""  # of which examples are tested, whatever columns or image size are stored
    unlabelled_hash: str = Field("", exclude_if=lambda value: not value)  # of the examples with no target, if any
    folds: int  # 1 for a single split
    could_fold: bool = False  # whether steadfit cut that split at random, so that folds could replace it
    counts: dict[SplitName, list[int]]  # examples by stratum, in the first fold
    sizes: dict[SplitName, int] | None = None  # of its splits, where an example may be in several strata
    # The first fold's training examples by stratum, if they have weights. Those are scaled to a mean of one.
    weighted_counts: list[float] | None = Field(None, exclude_if=lambda value: value is None)
    ranges: list[str] = []  # of a number to predict, each with about as many examples
    mean: float | None = None  # of that number, over the first fold's training examples
    identifiers: list[str]  # a table's columns that travel with the predictions
    people: list[str] = []  # the columns that name people. They travel only with answers to new rows.
    grouped: bool  # whether each example has a `group`, which in a series is its stretch
    hash: str  # of the arrays, the classes, the positive one and the input

    def size(self, split: SplitName) -> int:
        return self.sizes[split] if self.sizes else sum(self.counts[split])

    @property
    def training_totals(self) -> Sequence[float]:
        """How much of each stratum the first fold trains on."""
        return self.weighted_counts or self.counts["train"]

    @property
    def imbalanced(self) -> bool:
        return is_imbalanced(self.training_totals)


class Finding(Frozen):
    kind: str  # a stable name for programs, such as `duplicates`
    level: Level  # a note needs no action
    message: str  # whole sentences
    items: list[str] = []  # the files, rows or columns concerned
    fix: str | None = None  # a line to set in the dataset's entry
    beside_scores: bool = False  # the scores mislead without it
    rows_left_out: int = 0


def finding_for(kind: str, level: Level, message: str, items: list[str], **more: Any) -> list[Finding]:
    """One finding, or none if there are no items."""
    return [Finding(kind=kind, level=level, message=message, items=items[:MAX_ITEMS], **more)] if items else []


class Audit(Stored):
    """`audit.json`"""

    findings: list[Finding]
