"""The tasks, by the name that a dataset and a model store."""

from typing import TYPE_CHECKING

import numpy as np

from steadfit.metrics import Metric
from steadfit.metrics.goals import goal_of
from steadfit.schema.processed import DatasetInfo, TargetForm, TargetSpec
from steadfit.targets import Targets
from steadfit.tasks.classification.task import Classification
from steadfit.tasks.interface import Task
from steadfit.tasks.multilabel.task import Multilabel
from steadfit.tasks.regression.task import Regression

if TYPE_CHECKING:
    from steadfit.data.store import Store  # which imports pandas, and `configure` does without that

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classification, Regression, Multilabel)}


def task_of(target: TargetSpec) -> Task:
    """`target` is a dataset's description, or a model's."""
    return TASKS[target.task](target)


def task_for(setting: str, form: TargetForm) -> type[Task]:
    """The task that a dataset's `task` names. Under `auto`, it is the first whose targets have this form."""
    return next(task for task in TASKS.values() if task.form == form) if setting == "auto" else TASKS[setting]


def metric_choices(task: str | None = None) -> dict[str, Metric]:
    """By name, the metrics that this task may be judged by, or that any may. The first task with a name gives it."""
    choices: dict[str, Metric] = {}
    for each in [TASKS[task]] if task else TASKS.values():
        choices |= {metric.name: metric for metric in each.choices if metric.name not in choices}
    return choices


def find_metric(name: str, task: str | None = None) -> Metric:
    """`name` is a metric's, or that of a goal such as a recall to reach."""
    goal = goal_of(name)
    return goal.metric if goal else metric_choices(task)[name]


def dataset_metric(info: DatasetInfo, setting: str) -> Metric:
    return task_of(info).default_metric(info.counts["train"]) if setting == "auto" else find_metric(setting, info.task)


def stored_targets(store: "Store", rows: np.ndarray) -> Targets:
    return Targets(TASKS[store.info.task].form, store.y[rows], store.groups(rows))
