"""What a reader hands to `preprocess`, whatever the source."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from steadfit.schema.inputs import StoredInput
from steadfit.schema.processed import ClassValue, Finding, SplitName

TRAIN, VAL, TEST = range(3)  # indices into SPLITS
LEFT_OUT = -1


@dataclass(frozen=True)
class Inputs:
    description: StoredInput
    x: np.ndarray  # as the store holds it; may be memory-mapped
    findings: list[Finding] = field(default_factory=list)
    cells: pd.DataFrame = field(default_factory=pd.DataFrame)  # a table's input and identifier columns as text


MakeInputs = Callable[[list[np.ndarray]], Inputs]  # takes each fold's training rows: only those may inform the audit


@dataclass(frozen=True)
class Examples:
    """Every list has one entry for each usable example."""

    names: list[str]  # leads back to the user's file or row
    labels: list[str]
    keys: list[str]  # decides the example's split, so it must not change with the settings or the other examples
    copies: np.ndarray  # equal numbers mark duplicates and near-duplicates
    inputs: MakeInputs
    inputs_of: Callable[[np.ndarray], MakeInputs] | None = None  # `inputs`, as if there were only these rows
    is_table: bool = False
    given: list[SplitName | None] | None = None  # the source's own split of each example
    groups: list[str] | None = None
    automatic_groups: bool = False  # if so, a group may be in several of the splits that the user chose
    order: np.ndarray | None = None  # for a split in stretches or by time. Equal numbers stay together.
    is_series: bool = False  # neighbours in that order are alike, so they are no independent sample
    contents: list[str] | None = None  # a hash of each example as the source has it, where its key is not that
    equal_inputs: np.ndarray | None = None  # copies that only `ignore` reveals. They must not change the test set.
    classes: list[str] | None = None  # where the source has an order of its own
    class_values: dict[str, ClassValue] = field(default_factory=dict)  # by label, where that is not the label itself
    identifiers: list[str] = field(default_factory=list)  # column names
    people: list[str] = field(default_factory=list)  # the columns that name people. None of their cells is stored.
    findings: list[Finding] = field(default_factory=list)
    original: Callable[[int], bytes] | None = None  # photos only: a small, undistorted JPEG of one example


def named_in(exclude: list[str], names: list[str]) -> dict[str, int | None]:
    """The row of each entry. predictions.csv puts an apostrophe before a name that looks like a formula."""
    rows = {name: row for row, name in enumerate(names)} if exclude else {}
    return {entry: rows.get(entry, rows.get(entry.removeprefix("'"))) for entry in exclude}
