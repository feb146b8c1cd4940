"""A dataset's registered model in MLflow, whose alias `champion` names the version that is in use."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from steadfit import paths
from steadfit.errors import UserError
from steadfit.tracking.champions import (
    CHAMPION,
    NAME_TAG,
    TESTED,
    configured_datasets,
    registered_model,
    sync_champions,
    tagged_experiments,
    version_folder,
)
from steadfit.tracking.client import Run, Tracker, connect
from steadfit.tracking.location import local_folder

VERSIONS_TAG = "mlflow.modelVersions"  # without it, MLflow calls a logged model "Not registered"


class Registry:
    def __init__(self, tracker: Tracker, dataset: str) -> None:
        self.tracker = tracker
        self.client = tracker.client
        self.dataset = dataset
        self.records = sync_champions(tracker)
        # The dataset of each registered model. Where the project has no record of one, its experiment tells.
        datasets = {name: experiment for experiment, name in tagged_experiments(tracker).items()}
        datasets |= {name: record.dataset for name, record in self.records.items()}
        # It is the dataset's model if there is one, and else the first of `churn`, `churn-2` and so on that is free.
        candidates = chain(datasets, [dataset], (f"{dataset}-{number}" for number in count(2)))
        self.name = next(name for name in candidates if datasets.get(name, dataset) == dataset)

    def champion(self) -> Any:
        """Returns the champion's model version, or None."""
        model = registered_model(self.tracker, self.name)
        version = model.aliases.get(CHAMPION) if model else None
        return self.client.get_model_version(self.name, str(version)) if version else None

    def has_version(self, number: str) -> bool:
        return any(str(found.version) == number for found in self.client.search_model_versions(f"name = '{self.name}'"))

    def orphans(self) -> list[str]:
        """The datasets that have a champion, and that the project no longer has."""
        crowned = {record.dataset for record in self.records.values() if record.dataset and CHAMPION in record.aliases}
        return sorted(crowned - {*configured_datasets()})

    def add(self, run: Run, tags: dict[str, str], description: str, tested: Path) -> Any:
        """Registers the run's logged model as a new version. `tested` has its answers for its test examples."""
        self.tracker.log_file(run, tested, Path(TESTED).parent.name)
        if not registered_model(self.tracker, self.name):
            self.client.create_registered_model(self.name)
        self.client.set_experiment_tag(self.tracker.experiment(self.dataset), NAME_TAG, self.name)
        model = self.tracker.model_of(run)
        logged = self.client.get_logged_model(model)
        source = logged.artifact_location
        version = self.client.create_model_version(self.name, source, run.id, tags, None, description, model_id=model)
        listed = [*json.loads(logged.tags.get(VERSIONS_TAG, "[]")), {"name": self.name, "version": version.version}]
        self.client.set_logged_model_tags(model, {VERSIONS_TAG: json.dumps(listed)})
        return version

    def crown(self, version: str) -> None:
        self.client.set_registered_model_alias(self.name, CHAMPION, version)
        sync_champions(self.tracker)

    def tested(self, version: Any) -> Path | None:
        """Returns the file of the version's test answers. Only a version that `steadfit promote` made has one."""
        path = version_folder(self.name, version.version, version.tags) / TESTED
        return path if path.exists() else None

    def fetch(self, version: Any, folder: Path) -> Path:
        """Copies the version into an empty folder, as `models/` and `networks/`. Returns the model's folder."""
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
    """Yields a copy of the champion, which lasts as long as the block."""
    with TemporaryDirectory() as scratch:
        with connect() as tracker:
            registry = Registry(tracker, dataset)
            version = registry.champion()
            if version is None:
                raise UserError(f"The dataset {dataset} has no champion. `steadfit promote RUN` makes one.")
            folder = registry.fetch(version, Path(scratch))
        yield folder
