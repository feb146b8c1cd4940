"""What `preprocess` asks of a task. This stands apart from `Task`, since it needs the readers, which import slowly."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from steadfit.data.examples import Examples, Target
from steadfit.data.read.tables.audit import notes_as_classes
from steadfit.data.read.tables.labels import looks_like_lists
from steadfit.data.read.tables.private import stray_notes
from steadfit.data.read.tables.table import Table
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.processed import DatasetInfo, Finding
from steadfit.tasks.classification import classes
from steadfit.tasks.classification.target import Quantity, read_classes
from steadfit.tasks.multilabel import target as labels
from steadfit.tasks.multilabel.target import read_labels
from steadfit.tasks.regression import target as numbers


def _accept(*_: Any) -> None:
    """Any split will do."""


class Targets(NamedTuple):
    # The names of the strata, which the split shares out. Each example has the number of one, or a yes or no for each.
    strata: Callable[[Examples], tuple[list[str], np.ndarray]]
    stored: Callable[[Examples], np.ndarray]  # what a model learns
    describe: Callable[[Examples, np.ndarray, DatasetSettings], dict[str, Any]]  # `Target`'s fields, given the folds
    audit: Callable[[DatasetInfo, Examples, np.ndarray, DatasetSettings], list[Finding]]
    # These check the strata against the source's splits, the folds, and what `exclude` leaves of those.
    check_given: Callable[[list[str], np.ndarray, np.ndarray], None] = _accept
    check_folds: Callable[[np.ndarray, np.ndarray], None] = _accept
    check_after_exclude: Callable[[np.ndarray, np.ndarray], None] = _accept


TARGETS = {
    "classification": Targets(
        classes.number_classes,
        lambda examples: classes.number_classes(examples)[1],
        classes.describe,
        classes.audit_classes,
        classes.check_given,
        classes.check_folds,
        classes.check_after_exclude,
    ),
    "regression": Targets(
        numbers.number_ranges,
        lambda examples: examples.rows["target"].to_numpy(float),
        numbers.describe,
        numbers.audit_numbers,
    ),
    "multilabel": Targets(
        labels.label_strata,
        labels.label_matrix,
        labels.describe,
        labels.audit_labels,
        check_folds=labels.check_folds,
        check_after_exclude=labels.check_folds,
    ),
}


def read_target(table: Table, names: list[str], as_written: bool, task: str = "auto") -> Target:
    """Under `auto`, one column holds classes unless its numbers are evidently a quantity."""
    if task == "multilabel" or names[1:]:
        return read_labels(table, names)
    (name,) = names
    if task == "auto" and not as_written and (cell := looks_like_lists(table, name)):
        findings = [_lists_as_classes(table, name, cell)]
        task = "classification" if table.cells[name].nunique() <= classes.MAX_CLASSES else "multilabel"
        target = read_target(table, names, as_written, task)
        return target._replace(findings=findings * (task == "classification") + target.findings)
    notes = stray_notes(table.cells[name]) & (not as_written)
    findings = notes_as_classes(table, name, notes)
    cells = table.cells.copy(deep=False)
    cells[name] = cells[name].mask(notes, "")
    target = _read_one(replace(table, cells=cells), name, as_written, task)
    return target._replace(findings=findings + target.findings)


def _read_one(table: Table, name: str, as_written: bool, task: str) -> Target:
    with suppress(Quantity):
        if task != "regression":
            return read_classes(table, name, as_written, surely=task == "classification")
    return numbers.read_numbers(table, name, as_written)


def _lists_as_classes(table: Table, name: str, cell: str) -> Finding:
    cells = table.cells[name]
    message = (
        f'The cells of "{name}" look like lists of labels, such as "{cell[:60]}", but each '
        f"of their {cells.nunique():,} combinations is taken for one class. If so meant, set `task: classification`."
    )
    return Finding(
        kind="lists_as_classes",
        level="warning",
        message=message,
        items=[name],
        fix="task: multilabel",
        beside_scores=True,
    )
