"""`steadfit check`: finds what is wrong with the settings before anything is trained, and writes nothing."""

from contextlib import suppress

import numpy as np

from steadfit import paths
from steadfit.data.read.listing import Origin
from steadfit.data.split import DEFAULT_FOLDS
from steadfit.errors import UserError, at, reported_as
from steadfit.report.wording import count
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.grid import about_cell, cell_values
from steadfit.schema.processed import DatasetInfo, TargetSpec
from steadfit.schema.run import NetworkRun, RunSettings
from steadfit.stages.configure.stage import resolve
from steadfit.targets import Targets
from steadfit.tasks.interface import Task
from steadfit.tasks.registry import TASKS
from steadfit.tracking.client import check_store

# The schema checks the settings of these, so that most projects need not wait for torch's import.
KNOWN = {f"torch.optim.{name}" for name in ("SGD", "Adam", "AdamW", "Adadelta")}
KNOWN |= {"torch.nn.CrossEntropyLoss", "torch.nn.MultiMarginLoss"}

MADE_UP_TARGETS = {"classes": np.array([0, 1, 2]), "numbers": np.array([1.0, 2.0, 4.0]), "labels": np.eye(3, dtype=int)}


def check() -> None:
    files = resolve()
    for path, settings in files.items():
        if isinstance(settings, RunSettings):
            dataset = files[paths.dataset_config(settings.dataset)]
            assert isinstance(dataset, DatasetSettings)
            with at(f"runs.{path.stem}"):
                for values, cell in zip(cell_values(settings.grid), settings.of_cells, strict=True):
                    with about_cell(values):
                        _check_code(cell, dataset)
            if settings.grid:
                print(f"{path.stem}: {_size_of_grid(settings, dataset)}")
    check_store()


def _size_of_grid(settings: RunSettings, dataset: DatasetSettings) -> str:
    """Says how many fits it takes. Only `preprocess` finds out the folds, unless the dataset's entry sets them."""
    cells, seeds, folds = len(settings.cells), len(settings.seeds), dataset.split.folds
    with suppress(OSError, UserError):
        if folds == "auto" and Origin.read(paths.PROCESSED / settings.dataset / paths.ORIGIN).settings == dataset.hash:
            folds = DatasetInfo.read(paths.PROCESSED / settings.dataset / "dataset.json").folds
    size = f"{count(cells, 'cell')} × {count(seeds, 'seed')}"
    if folds == "auto":
        fits, most = cells * seeds, max(DEFAULT_FOLDS)
        return f"{size} = {count(fits, 'fit')}, or {fits * most:,} if the dataset is cut into {most} folds"
    return f"{size} × {count(folds, 'fold')} = {count(cells * seeds * folds, 'fit')}"


def _check_code(settings: RunSettings, dataset: DatasetSettings) -> None:
    for of_fold in settings.of_folds:
        if isinstance(of_fold, NetworkRun) and _names_other_code(of_fold):
            _try_parts(of_fold, _possible_tasks(settings.dataset, dataset))


def _names_other_code(settings: NetworkRun) -> bool:
    components = (settings.optimizer, settings.schedule, settings.loss)
    is_known = (each.name != each.target and each.target.startswith(("steadfit.", *KNOWN)) for each in components)
    return bool(settings.callbacks or settings.transform) or not all(is_known)


def _possible_tasks(name: str, dataset: DatasetSettings) -> list[type[Task]]:
    """Only `preprocess` finds out the task, unless the dataset's entry names it."""
    task = dataset.task
    with suppress(OSError, UserError):
        if task == "auto":
            task = DatasetInfo.read(paths.PROCESSED / name / "dataset.json").task
    return [TASKS[task]] if task in TASKS else [*TASKS.values()]


def _try_parts(settings: NetworkRun, tasks: list[type[Task]]) -> None:
    """Tries them on made-up weights and examples. `train` tries them again on the real ones."""
    import torch

    from steadfit.models.network_parts import Parts

    parts = Parts(settings)
    parts.try_callbacks()
    parts.try_optimizer([*torch.nn.Conv2d(3, 3, 3).parameters(), *torch.nn.Linear(3, 3).parameters()], 3, 1)
    x = torch.randn(3, 8) if settings.on_table else torch.randn(3, 3, 32, 32)
    errors = []
    for kind in tasks:
        task = kind(TargetSpec(task=kind.name, classes=[] if kind.form == "numbers" else [*"abc"]))
        of_task, y = settings.for_task(task.name), MADE_UP_TARGETS[task.form]
        parts = Parts(of_task)
        try:
            with reported_as("loss"):
                objective = task.objective(parts.new_loss, of_task, task.choices[0], Targets.of(task.form, y))
            parts.try_loss(objective, torch.tensor(objective.encode(y)), task.width, x)
            return
        except UserError as error:
            if isinstance(error.__cause__, RuntimeError | IndexError):  # it may be written for the real sizes
                return
            errors.append(error)
    raise errors[0]
