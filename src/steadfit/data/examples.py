"""What `preprocess` hands to a reader, and what it gets back, whatever the source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from steadfit.inputs.batch import Batch
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.inputs import ColumnFormat, StoredInput
from steadfit.schema.processed import SUBGROUP, Finding, TargetForm
from steadfit.targets import Targets, join
from steadfit.weighting import weights_of

TRAIN, VAL, TEST = range(3)  # indices into SPLITS
LEFT_OUT = -1


class TargetColumn(NamedTuple):
    """A table's column to predict, once it is read. The other arrays leave out the rows that lack a target."""

    labelled: np.ndarray  # whether each row of the table has one
    targets: pd.Categorical | np.ndarray
    values: np.ndarray  # each target in the type that the source gave it
    learnt: Targets  # as a model learns them. The groups are not known yet.
    findings: list[Finding]
    format: ColumnFormat | None = None  # if the targets are numbers
    labels: Sequence[str] = ()  # in order, where a row may have several


class Source(NamedTuple):
    settings: DatasetSettings
    scratch: Path  # an empty folder
    files: dict[str, str]  # as in its `Listing`


@dataclass(frozen=True)
class Prepared:
    """The inputs as the store holds them."""

    description: StoredInput
    x: np.ndarray  # may be memory-mapped
    findings: list[Finding] = field(default_factory=list)
    cells: pd.DataFrame = field(default_factory=pd.DataFrame)  # a table's input and identifier columns as text
    identifiers: list[str] = field(default_factory=list)  # column names
    people: list[str] = field(default_factory=list)  # the columns that name people. None of their cells is stored.
    columns: np.ndarray | None = None  # beside the images in `x`


class Unlabelled(NamedTuple):
    """The examples that have no target. Only a student learns from them."""

    x: Batch
    # Ways to number the labelled examples and then these, so that copies, or the members of a group, share a number.
    ties: list[np.ndarray]


class Inputs(Protocol):
    """The examples' images or columns, before the split is known."""

    @property
    def few(self) -> int:
        """The number of examples below which one test split is too small to tell models apart."""

    def take(self, rows: np.ndarray) -> "Inputs":
        """The inputs of only these rows, which ascend. It may overwrite the others."""

    def prepare(self, training_rows: list[np.ndarray]) -> Prepared:
        """The inputs to store, and their audit, which may look only at each fold's training rows."""

    def original(self, row: int) -> bytes | None:
        """A small, undistorted JPEG, if the example is a photo that was resized."""


@dataclass(frozen=True)
class Examples:
    """`rows` has one row for each usable example, with these columns:

    name          leads back to the user's file or row
    target        what is to be predicted. An ordered category, where the source gives its classes an order.
                  Several labels are joined into one text.
    key           decides the example's split, so it must not change with the settings or the other examples
    content       a hash of the example as the source has it
    copies        equal numbers mark duplicates and near-duplicates

    and with these, where the source has them:

    value         the target in the type that the source gave it
    weight        how much the example counts, which is above zero
    relabelled    whether `relabel` has changed its target
    split         as the source gives it: train, val or test
    group         examples with the same name stay together
    versions      equal numbers mark images or texts that are copies if their targets are equal too
    reported_copies  those of `copies` that the audit lists, if not all
    order         for a split in stretches or by time. Equal numbers stay together.
    equal_inputs  copies that only `ignore` reveals. They must not change the test set.
    subgroup:<column>  one for each of `subgroups`, fit to be shown
    """

    rows: pd.DataFrame
    inputs: Inputs
    findings: list[Finding] = field(default_factory=list)
    automatic_groups: bool = False  # if so, a group may be in several of the splits that the user chose
    is_series: bool = False  # neighbours in `order` are alike, so they are no independent sample
    target_format: ColumnFormat | None = None  # if the targets are numbers
    form: TargetForm = "classes"  # of the targets
    labels: Sequence[str] = ()  # in order, where an example may have several
    group_column: str | None = None  # which the groups came from
    # The dataset's settings that the reader has worked out, such as the `split` of a series or a folder's `labels`.
    found_settings: dict[str, Any] = field(default_factory=dict)
    # Reads the source's unlabelled examples, if it has any, as the labelled ones were stored.
    read_unlabelled: Callable[["Examples", Prepared], Unlabelled | None] | None = None
    unlabelled_names: Sequence[str] = ()  # which `exclude` may name too

    def column(self, name: str) -> np.ndarray | None:
        return self.rows[name].to_numpy() if name in self.rows else None

    def assign(self, **columns: Any) -> Self:
        """The examples with these columns. A column that is None is passed over."""
        return replace(
            self, rows=self.rows.assign(**{name: values for name, values in columns.items() if values is not None})
        )

    def predicting(self, target: TargetColumn, rows: np.ndarray | slice = slice(None)) -> Self:
        """The examples with these `rows` of the target."""
        examples = replace(self, target_format=target.format, form=target.learnt.form, labels=target.labels)
        return examples.assign(
            target=target.targets[rows], value=target.values[rows], weight=weights_of(target.learnt.weights, rows)
        )

    def in_subgroups(self, columns: dict[str, pd.Categorical]) -> Self:
        return self.assign(**{SUBGROUP + name: values for name, values in columns.items()})

    def noting(self, findings: list[Finding]) -> Self:
        """The examples with these findings put first."""
        return replace(self, findings=findings + self.findings)

    def with_versions_as_copies(self) -> Self:
        if "versions" not in self.rows:
            return self
        versions = self.rows.groupby(["versions", "target"], observed=True).ngroup().to_numpy()
        names = [name for name in ("copies", "reported_copies") if name in self.rows]
        return self.assign(**{name: join(self.rows[name].to_numpy(), versions) for name in names})

    def take(self, rows: np.ndarray) -> Self:
        kept = self.rows.iloc[rows].reset_index(drop=True)
        for name, values in kept.select_dtypes("category").items():
            kept[name] = values.cat.remove_unused_categories()
        return replace(self, rows=kept, inputs=self.inputs.take(rows))


def named_in(exclude: list[str], names: list[str]) -> dict[str, int | None]:
    """The row that each entry names, or None. An entry may have the apostrophe that predictions.csv adds."""
    rows = {name: row for row, name in enumerate(names)} if exclude else {}
    return {entry: rows.get(entry, rows.get(entry.removeprefix("'"))) for entry in exclude}
