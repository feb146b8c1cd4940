"""What `preprocess` asks of a task. This stands apart from `Task`, since it needs the readers, which import slowly."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.processed import DatasetInfo, Finding
from steadfit.sources.examples import Examples, ReadTarget
from steadfit.tasks.classification import classes, target


class Targets(NamedTuple):
    read: ReadTarget  # from a table's column
    strata: Callable[[Examples], tuple[list[str], np.ndarray]]  # their names, and each example's. The split keeps them.
    check_given: Callable[[list[str], np.ndarray, np.ndarray], None]  # those, against the source's own splits
    check_folds: Callable[[np.ndarray, np.ndarray], None]  # the strata, against the folds
    check_after_exclude: Callable[[np.ndarray, np.ndarray], None]
    describe: Callable[[Examples, np.ndarray, DatasetSettings], dict[str, Any]]  # `Target`'s fields, given the folds
    audit: Callable[[DatasetInfo, np.ndarray, np.ndarray], list[Finding]]


CLASSES = Targets(
    target.read_target,
    classes.number_classes,
    classes.check_given,
    classes.check_folds,
    classes.check_after_exclude,
    classes.describe,
    classes.audit_classes,
)
