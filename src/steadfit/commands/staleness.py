"""Tells whether a model or a dataset is older than the project's settings and source data."""

import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from steadfit import paths
from steadfit.data.read.listing import Origin, origin_of
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.models.trained.loader import find_model, read_manifest
from steadfit.models.trained.manifest import MANIFEST
from steadfit.schema.base import Config
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.run import CompareSettings, RunSettings, flatten
from steadfit.stages.guard import settings_are_current


class Project:
    """The project in the current folder, with its settings as they are now."""

    def __init__(self) -> None:
        self.resolved: dict[Path, Config] | None = None
        if not settings_are_current():
            from steadfit.stages.configure.stage import resolve  # Hydra takes half a second

            self.resolved = resolve()
        self.data_change: Callable[[str], str | None] = cache(self._data_change)

    def settings(self, kind: type[Config], path: Path) -> Any:
        """The settings that `configure` would write to this path now, or None."""
        if self.resolved is not None:
            return self.resolved.get(path)
        return kind.read(path) if path.exists() else None

    def _data_change(self, dataset: str) -> str | None:
        """Why the processed data is out of date, if it is."""
        settings = self.settings(DatasetSettings, paths.dataset_config(dataset))
        path = paths.PROCESSED / dataset / paths.ORIGIN
        if not path.exists():
            return f"the dataset {dataset} has yet to be processed"
        then, now = Origin.read(path), origin_of(dataset, settings)
        if then.settings != now.settings:
            return f"the settings of the dataset {dataset} have changed"
        return f"{settings.source.path} has changed" if then.source != now.source else None

    def run_change(self, run: str) -> str | None:
        """Why the run's model is out of date, if it is."""
        manifest = read_manifest(paths.MODELS / run)
        settings = self.settings(RunSettings, paths.run_config(run))
        if settings is None:
            return f"{paths.PARAMS} no longer has this run"
        cells = settings.hash_of_cells(manifest.task) if settings.grid else None
        if cells != (manifest.grid.settings_hash if manifest.grid else None):
            return "its grid has changed"
        settings = settings.of_cells[manifest.grid.chosen[0] if manifest.grid else 0]
        then, now = flatten(manifest.settings), flatten(settings.for_task(manifest.task).plain())
        if changed := sorted(key for key in then | now if then.get(key) != now.get(key)):
            named = changed[0].replace("user_code.", "the code of its ").replace("teacher_hash", "its teacher")
            return f"{named} has changed"
        if manifest.has_edited_encoder():
            return f"the encoder's folder {manifest.encoder} has changed"
        if change := self.data_change(manifest.dataset):
            return change
        info = Store(paths.PROCESSED / manifest.dataset).info
        is_other = info.hash != manifest.data_hash or manifest.unlabelled_hash not in (None, info.unlabelled_hash)
        return f"the dataset {manifest.dataset} has changed" if is_other else None


def warn_if_older(run: str, **_: Any) -> None:
    """Warns if the model is older than the current project. One that lies outside the project gets no warning."""
    model_folder = find_model(run).resolve()
    if paths.PARAMS.exists() and model_folder.parent == paths.MODELS.resolve():
        try:
            _warn_of_change(Project(), model_folder.name)
        except UserError as error:
            _warn(f"the model {model_folder.name} may be older than the project. {error}")


def scores() -> None:
    """`steadfit scores`: ranks the runs that `params.yaml` has now, and says which models are older than it."""
    from steadfit.stages.compare.stage import print_scores

    print_scores(*current_runs())


def current_runs() -> tuple[CompareSettings, dict[str, str]]:
    """Returns the runs that `params.yaml` has now, and why any of their models is out of date. It warns of those."""
    older = {}
    try:
        project = Project()
        settings = project.settings(CompareSettings, paths.COMPARE_CONFIG)
        trained = [run for entry in settings.datasets for run in entry.runs if (paths.MODELS / run / MANIFEST).exists()]
        for run in trained:
            if change := _warn_of_change(project, run):
                older[run] = f"Its model is older than the project: {change}."
    except UserError as error:
        _warn(f"the models may be older than the project. {error}")
        settings = CompareSettings.read(paths.COMPARE_CONFIG)
    return settings, older


def _warn_of_change(project: Project, run: str) -> str | None:
    if change := project.run_change(run):
        _warn(f"the model {run} is older than the project: {change}. `dvc repro` brings it up to date.")
    return change


def _warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr)
