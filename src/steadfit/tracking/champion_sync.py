"""Keeps MLflow's registered models and the project's `mlflow-champions/` alike.

MLflow holds versions and aliases only in its database. While that knows a model, the folder follows it. Once it has
been rebuilt, it follows the folder.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from steadfit import paths
from steadfit.errors import UserError
from steadfit.hashes import text_hash
from steadfit.schema.champions import Record, Version
from steadfit.tracking.champion_owners import configured_datasets, follow_datasets
from steadfit.tracking.client import Tracker, copy_folder
from steadfit.tracking.location import local_folder

NAME_TAG = "steadfit.registered_model"  # of a dataset's experiment, so that a colleague finds its champion
RESTORING_TAG = "steadfit.restoring"  # of a registered model, until all its versions are back
WEIGHTS_TAG = "weights_hash"  # of a version
TESTED = "promotion/tested.npz"  # among the artifacts of a version's run: its answers for its test examples
RECORD, MODEL = "record.json", "model"  # in a registered model's folder, and in a version's


def sync_champions(tracker: Tracker) -> dict[str, Record]:
    """Gives the project's records, by the name of their registered model."""
    tagged, saved = tagged_experiments(tracker), _saved_records()
    if not (tagged or saved) or "DVC_EXP_BASELINE_REV" in os.environ:  # an experiment's settings are only a trial
        return saved
    datasets = configured_datasets()
    # These were promoted by a colleague, or by a release that kept no record.
    new = {name: Record(dataset=owner, datasets=datasets) for owner, name in tagged.items() if owner in datasets}
    records = follow_datasets(new | saved, datasets)
    for name, record in records.items():
        model = registered_model(tracker, name)
        # A store that was rebuilt has lost the experiment's tag too. One from which the user deleted the model has not.
        is_lost = RESTORING_TAG in model.tags if model else name not in tagged.values()
        if is_lost:
            if not _restore(tracker, name, record):
                continue
            model = registered_model(tracker, name)
        records[name] = record = _mirrored(tracker, name, record, model)
        if record != saved.get(name):
            record.write(paths.CHAMPIONS / name / RECORD)
        _tag_experiment(tracker, name, record.dataset)
    return records


def _saved_records() -> dict[str, Record]:
    records = {}
    for path in sorted(paths.CHAMPIONS.glob(f"*/{RECORD}")):
        try:
            records[path.parent.name] = Record.read(path)
        except UserError:
            print(f"warning: {path} cannot be read, so only MLflow's store tells of that model.", file=sys.stderr)
    return records


def tagged_experiments(tracker: Tracker) -> dict[str, str]:
    """The name of each one's registered model, by its name."""
    return {found.name: found.tags[NAME_TAG] for found in tracker.client.search_experiments() if NAME_TAG in found.tags}


def registered_model(tracker: Tracker, name: str) -> Any:
    found = tracker.client.search_registered_models(f"name = '{name}'")
    return tracker.client.get_registered_model(name) if found else None


def version_folder(name: str, number: int | str, tags: dict[str, str]) -> Path:
    """Another store may give the same number to another model, so the name has a hash too. No copy is ever deleted."""
    return paths.CHAMPIONS / name / f"{number}-{text_hash(tags.get(WEIGHTS_TAG, ''))[:8]}"


def _tag_experiment(tracker: Tracker, name: str, dataset: str) -> None:
    client, tagged = tracker.client, tagged_experiments(tracker)
    if dataset and (experiment := client.get_experiment_by_name(dataset)) and experiment.lifecycle_stage == "active":
        if tagged.get(dataset) != name:
            client.set_experiment_tag(experiment.experiment_id, NAME_TAG, name)
        for former in (other for other in tagged if tagged[other] == name and other != dataset):
            client.delete_experiment_tag(client.get_experiment_by_name(former).experiment_id, NAME_TAG)


def _mirrored(tracker: Tracker, name: str, record: Record, model: Any) -> Record:
    """With what the store holds. `model` is None if the user has deleted it."""
    found = {int(version.version): version for version in tracker.client.search_model_versions(f"name = '{name}'")}
    for number, version in found.items():
        folder, source = version_folder(name, number, version.tags), local_folder(version.source)
        if not folder.exists():
            _keep_files(tracker, version, folder)
        elif source and not source.exists() and (folder / MODEL).is_dir():  # mlruns/ has been emptied
            copy_folder(folder / MODEL, source)
    versions = {number: Version(tags=one.tags, description=one.description or "") for number, one in found.items()}
    aliases = {alias: int(number) for alias, number in model.aliases.items()} if model else {}
    return record.model_copy(update={"versions": versions, "aliases": aliases})


def _keep_files(tracker: Tracker, version: Any, folder: Path) -> None:
    """A server looks after its models itself."""
    from mlflow.exceptions import MlflowException

    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        (partial := Path(scratch, "version")).mkdir()
        if (source := local_folder(version.source)) and source.is_dir():
            copy_folder(source, partial / MODEL)
        with suppress(MlflowException):  # `mlflow gc` may have taken the run
            if version.run_id and tracker.client.list_artifacts(version.run_id, Path(TESTED).parent.name):
                tracker.client.download_artifacts(version.run_id, TESTED, str(partial))
        if any(partial.iterdir()):
            partial.rename(folder)


def _restore(tracker: Tracker, name: str, record: Record) -> bool:
    """Each version gets its old number, since programs may load it by that. It goes on where it was cut short."""
    client = tracker.client
    copies = {number: version_folder(name, number, kept.tags) / MODEL for number, kept in record.versions.items()}
    whole = [number for number, copy in copies.items() if copy.is_dir()]
    if not (whole and tracker.database):
        return False
    artifacts = client.get_experiment(tracker.experiment(record.dataset or name)).artifact_location
    if not (root := local_folder(artifacts)):
        return False
    if not registered_model(tracker, name):
        client.create_registered_model(name, {RESTORING_TAG: "true"})
    done = max((int(version.version) for version in client.search_model_versions(f"name = '{name}'")), default=0)
    for number in range(done + 1, max(record.versions) + 1):
        kept, source = record.versions.get(number, Version()), root / "champions" / f"{name}-{number}"
        if number in whole:
            copy_folder(copies[number], source)
        made = client.create_model_version(name, source.as_uri(), tags=kept.tags, description=kept.description)
        if int(made.version) not in whole:  # it only used its number up
            client.delete_model_version(name, made.version)
    for alias, number in record.aliases.items():
        if number in whole:
            client.set_registered_model_alias(name, alias, str(number))
    client.delete_registered_model_tag(name, RESTORING_TAG)
    print(f"MLflow's store lacked the versions of {name}. Restored them from {paths.CHAMPIONS}/.", file=sys.stderr)
    return True
