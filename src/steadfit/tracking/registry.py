"""A dataset's registered model in MLflow, whose alias `champion` names the version that is in use."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from steadfit import paths
from steadfit.errors import UserError
from steadfit.tracking.client import Run, Tracker, connect
from steadfit.tracking.location import local_folder

CHAMPION = "champion"
NAME_TAG = "steadfit.registered_model"  # of the experiment, so that a renamed dataset keeps its champion


class Registry:
    def __init__(self, tracker: Tracker, dataset: str) -> None:
        self.tracker, self.client, self.dataset = tracker, tracker.client, dataset
        named = {own.name: own.tags[NAME_TAG] for own in self.client.search_experiments() if NAME_TAG in own.tags}
        free = (f"{dataset}-{number}" if number > 1 else dataset for number in count(1))
        self.name = named.get(dataset) or next(name for name in free if name not in named.values())

    def champion(self) -> Any:
        """Its version, or None."""
        found = self.client.search_registered_models(f"name = '{self.name}'")
        if not found or not (version := self.client.get_registered_model(self.name).aliases.get(CHAMPION)):
            return None
        return self.client.get_model_version(self.name, str(version))

    def add(self, run: Run, tags: dict[str, str], description: str) -> Any:
        """A new version, of the run's logged model."""
        if not self.client.search_registered_models(f"name = '{self.name}'"):
            self.client.create_registered_model(self.name)
        self.client.set_experiment_tag(self.tracker.experiment(self.dataset), NAME_TAG, self.name)
        model = self.tracker.model_of(run)
        source = self.client.get_logged_model(model).artifact_location
        return self.client.create_model_version(self.name, source, run.id, tags, None, description, model_id=model)

    def crown(self, version: str) -> None:
        self.client.set_registered_model_alias(self.name, CHAMPION, version)

    def fetch(self, version: Any, folder: Path) -> Path:
        """Lays the model out in an empty folder as a project has it, with any network of its own. Gives its place."""
        from mlflow.artifacts import download_artifacts

        address = self.client.get_model_version_download_uri(self.name, version.version)
        logged = local_folder(address) or Path(
            download_artifacts(address, dst_path=str(folder / "logged"), tracking_uri=self.client.tracking_uri)
        )
        if not (logged / "data/bundle").is_dir():
            raise UserError(
                f"Version {version.version} of {self.name} is no model of steadfit's, or has lost its files."
            )
        with suppress(FileNotFoundError):
            shutil.copytree(logged / "code/networks", folder / "networks")
        return shutil.copytree(logged / "data/bundle", folder / paths.MODELS / f"{self.name}-v{version.version}")


@contextmanager
def champion_folder(dataset: str) -> Iterator[Path]:
    """A copy of the champion, which lasts as long as the block."""
    with TemporaryDirectory() as scratch:
        with connect() as tracker:
            if (version := (registry := Registry(tracker, dataset)).champion()) is None:
                raise UserError(f"The dataset {dataset} has no champion. `steadfit promote RUN` makes one.")
            folder = registry.fetch(version, Path(scratch))
        yield folder
