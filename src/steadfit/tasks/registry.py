"""The tasks, by the name that a dataset and a model store."""

from typing import TYPE_CHECKING

import numpy as np

from steadfit.errors import UserError
from steadfit.metrics import Metric
from steadfit.metrics.goals import goal_of
from steadfit.schema.processed import DatasetInfo, TargetForm, TargetSpec
from steadfit.targets import Targets
from steadfit.tasks.classification.task import Classification
from steadfit.tasks.interface import Task
from steadfit.tasks.multilabel.task import Multilabel
from steadfit.tasks.regression.task import Regression
from steadfit.weighting import weights_of

if TYPE_CHECKING:
    from steadfit.data.store import Store  # which imports pandas, and `configure` does without that

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classification, Regression, Multilabel)}


def task_named(name: str) -> type[Task]:
    if name not in TASKS:
        raise UserError(f'This steadfit does not know the task "{name}". Use the one that made the model or dataset.')
    return TASKS[name]


def task_of(target: TargetSpec) -> Task:
    """Returns the task of a processed dataset or of a model, given its description."""
    return task_named(target.task)(target)


def task_for(setting: str, form: TargetForm) -> type[Task]:
    """Returns the task that a dataset's `task` names. Under `auto`, it is the first whose targets have this form."""
    if setting != "auto":
        return task_named(setting)
    return next(task for task in TASKS.values() if task.form == form)


def metric_choices(task: str | None = None) -> dict[str, Metric]:
    """Returns the metrics that this task may be judged by, or that any may. Of two with one name, the first wins."""
    choices: dict[str, Metric] = {}
    for name in [task] if task else TASKS:
        for metric in task_named(name).choices:
            choices.setdefault(metric.name, metric)
    return choices


def find_metric(name: str, task: str | None = None) -> Metric:
    """`name` is a metric's, or that of a goal such as a recall to reach."""
    goal = goal_of(name)
    return goal.metric if goal else metric_choices(task)[name]


def dataset_metric(info: DatasetInfo, setting: str) -> Metric:
    return task_of(info).default_metric(info.training_totals) if setting == "auto" else find_metric(setting, info.task)


def stored_targets(store: "Store", rows: np.ndarray) -> Targets:
    return Targets(task_named(store.info.task).form, store.y[rows], store.groups(rows), weights_of(store.weights, rows))
