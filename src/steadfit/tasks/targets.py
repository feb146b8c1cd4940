"""What `preprocess` asks of a task. This stands apart from `Task`, since it needs the readers, which import slowly."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.processed import DatasetInfo, Finding
from steadfit.sources.examples import Examples, Target
from steadfit.sources.tables.table import Table
from steadfit.tasks.classification import classes
from steadfit.tasks.classification.target import Quantity, read_classes
from steadfit.tasks.regression import target as numbers


def _accept(*_: Any) -> None:
    """Any split will do."""


class Targets(NamedTuple):
    strata: Callable[[Examples], tuple[list[str], np.ndarray]]  # their names, and each example's. The split keeps them.
    describe: Callable[[Examples, np.ndarray, DatasetSettings], dict[str, Any]]  # `Target`'s fields, given the folds
    audit: Callable[[DatasetInfo, Examples, np.ndarray, DatasetSettings], list[Finding]]
    check_given: Callable[[list[str], np.ndarray, np.ndarray], None] = (
        _accept  # the strata, against the source's splits
    )
    check_folds: Callable[[np.ndarray, np.ndarray], None] = _accept  # the strata, against the folds
    check_after_exclude: Callable[[np.ndarray, np.ndarray], None] = _accept


CLASSES = Targets(
    classes.number_classes,
    classes.describe,
    classes.audit_classes,
    classes.check_given,
    classes.check_folds,
    classes.check_after_exclude,
)
NUMBERS = Targets(numbers.number_ranges, numbers.describe, numbers.audit_numbers)


def read_target(table: Table, name: str, as_written: bool, task: str = "auto") -> Target:
    """Under `auto`, the column holds classes unless its numbers are evidently a quantity."""
    if task == "regression":
        return numbers.read_numbers(table, name)
    try:
        return read_classes(table, name, as_written, surely=task == "classification")
    except Quantity:
        return numbers.read_numbers(table, name)


def targets_of(examples: Examples) -> Targets:
    return NUMBERS if examples.target_format else CLASSES
