"""The tasks, by the name that a dataset and a model store."""

from collections.abc import Callable

from steadfit.metrics import Metric, find_metric
from steadfit.schema.processed import DatasetInfo, Target
from steadfit.tasks.classification.task import Classification
from steadfit.tasks.interface import Task
from steadfit.tasks.multilabel.task import Multilabel
from steadfit.tasks.regression.task import Regression

TASKS: dict[str, Callable[[Target], Task]] = {
    "classification": Classification,
    "regression": Regression,
    "multilabel": Multilabel,
}


def task_of(target: Target) -> Task:
    """`target` is a dataset's description, or a model's."""
    return TASKS[target.task](target)


def dataset_metric(info: DatasetInfo, setting: str) -> Metric:
    return task_of(info).default_metric(info.counts["train"]) if setting == "auto" else find_metric(setting, info.task)
