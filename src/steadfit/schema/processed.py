"""The descriptions that are stored with a processed dataset."""

from pathlib import Path
from typing import Any, Literal

from steadfit.metrics import Metric
from steadfit.schema.base import Frozen, Stored
from steadfit.schema.inputs import StoredInput, migrate_spelling

SplitName = Literal["train", "val", "test"]
SPLITS: tuple[SplitName, ...] = ("train", "val", "test")
ClassValue = bool | int | float | str  # a class in the type that it had in the source

DOMINANT_SHARE = 0.8  # past this, always naming the largest class would look like a good model


class Labelling(Frozen):
    """Where the source had its classes and groups, so that new labelled data is read alike."""

    target: str | None = None  # the column of classes
    table: str | None = None  # the `labels` table of a folder of images
    header: bool = True
    group: str | None = None  # a column, or a pattern for the paths of images
    series: bool = False


class DatasetInfo(Stored):
    """`dataset.json`"""

    format: int = 3
    input: StoredInput
    classes: list[str]  # a label is an index into this list
    class_values: list[ClassValue] | None = None  # in the order of `classes`
    positive: int = 1  # the class of interest, where there are two
    test_hash: str = ""  # of which examples are tested, whatever columns or image size are stored
    folds: int  # 1 for a single split
    could_fold: bool = False  # whether that split is steadfit's own cut, which folds could replace
    counts: dict[SplitName, list[int]]  # examples by class, in the first fold
    identifiers: list[str]  # a table's columns that travel with the predictions
    people: list[str] = []  # the columns that name people. They travel only with answers to new rows.
    grouped: bool  # whether each example has a `group`, which in a series is its stretch
    labelling: Labelling = Labelling()
    hash: str  # of the arrays, the classes, the positive one and the input

    @classmethod
    def migrate(cls, content: dict[str, Any], path: Path) -> dict[str, Any]:
        if content["format"] == 1:
            return super().migrate(content, path)
        for column in content["input"].get("columns", []):
            migrate_spelling(column)
        return content | {"format": 3}

    @property
    def imbalanced(self) -> bool:
        return max(self.counts["train"]) > DOMINANT_SHARE * sum(self.counts["train"])

    def metric(self, setting: Metric | Literal["auto"]) -> Metric:
        if setting != "auto":
            return setting
        return "balanced_accuracy" if self.imbalanced else "accuracy"


class Finding(Frozen):
    kind: str  # a stable name for programs, such as `duplicates`
    level: Literal["note", "warning"]  # a note needs no action
    message: str  # whole sentences
    items: list[str] = []  # the files, rows or columns concerned
    fix: str | None = None  # a line to paste into the dataset's entry
    beside_scores: bool = False  # the scores mislead without it


class Audit(Stored):
    """`audit.json`"""

    findings: list[Finding]
