"""Keeps MLflow's registered models and the project's `mlflow-champions/` alike, through renamed datasets too."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from steadfit import paths
from steadfit.errors import UserError
from steadfit.files import text_hash
from steadfit.schema.base import Frozen, Stored
from steadfit.schema.dataset import DatasetSettings
from steadfit.tracking.client import Tracker, copy_folder
from steadfit.tracking.location import local_folder

CHAMPION = "champion"  # the alias
NO_DATASET = ""  # of a model whose dataset is gone, once other data has taken its name

NAME_TAG = "steadfit.registered_model"  # of a dataset's experiment, so that a colleague finds its champion
RESTORING_TAG = "steadfit.restoring"  # of a registered model, until all its versions are back
WEIGHTS_TAG = "weights_hash"  # of a version
TESTED = "promotion/tested.npz"  # among the artifacts of a version's run: its answers for its test examples
RECORD, MODEL = "record.json", "model"  # in a registered model's folder, and in a version's


class Identity(NamedTuple):
    """What recognises a dataset after it has been renamed."""

    targets: list[str]
    source: str
    settings: str  # a hash of all its settings but the source


Datasets = dict[str, Identity]


class Version(Frozen):
    tags: dict[str, str] = {}
    description: str = ""


class Record(Stored):
    """`mlflow-champions/<registered model>/record.json`. Beside it is a folder for each version."""

    dataset: str
    datasets: Datasets  # all of the project's, when this was written
    versions: dict[int, Version] = {}
    aliases: dict[str, int] = {}


def configured_datasets() -> Datasets:
    """Returns the datasets as the pipeline last read them, so that they agree with the models in `models/`."""
    found = {}
    for path in sorted(paths.dataset_config("*").parent.glob("*.yaml")):
        with suppress(UserError):  # of an earlier release, or a file of the user's
            settings = DatasetSettings.read(path)
            source = Path(settings.source.path).resolve()
            project = Path.cwd().resolve()
            if source.is_relative_to(project):
                source = source.relative_to(project)  # since a project may move
            others = text_hash(settings.model_dump_json(exclude={"source"}))
            found[path.stem] = Identity(settings.targets, source.as_posix(), others)
    return found


def follow_datasets(records: dict[str, Record], datasets: Datasets) -> dict[str, Record]:
    """Returns the records with the names that their datasets have now. No two get the same dataset."""
    wanted = {name: _present_name(record, datasets) for name, record in records.items()}

    def claim(name: str) -> tuple[bool, bool]:
        """Of two records that want one dataset, the one with its data wins, and then the one with its name."""
        record = records[name]
        then, now = record.datasets[record.dataset], datasets.get(wanted[name])
        has_same_data = now is not None and (now.targets, now.source) == (then.targets, then.source)
        return has_same_data, wanted[name] == record.dataset

    holders = {wanted[name]: name for name in sorted(records, key=claim)}  # the strongest comes last, and so stays
    followed = {}
    for name, record in records.items():
        dataset = wanted[name] if holders[wanted[name]] == name else NO_DATASET
        known = {dataset: record.datasets[record.dataset]} | datasets  # it remembers a dataset that is gone
        followed[name] = record.model_copy(update={"dataset": dataset, "datasets": known})
    return followed


def _present_name(record: Record, now: Datasets) -> str:
    """Returns the name that the record's dataset has now.

    That is another one only if the old name is gone or stands for other data, and the old data is under a new name.
    """
    name, then = record.dataset, record.datasets
    # First by the whole identity, which tells apart two datasets of one source. Then by targets and source alone.
    for fields in (3, 2):
        before = {key: identity[:fields] for key, identity in then.items()}
        after = {key: identity[:fields] for key, identity in now.items()}
        if after.get(name) == before[name]:
            break
        is_vacated = name not in now or after[name] in before.values() or now[name].targets != then[name].targets
        new_names = [other for other in now if after[other] == before[name] != before.get(other)]
        if is_vacated and new_names:
            return new_names[0]
    is_another = name in now and now[name].targets != then[name].targets and now[name].source != then[name].source
    return NO_DATASET if is_another else name


def sync_champions(tracker: Tracker) -> dict[str, Record]:
    """Restores what the store has lost, and saves what it holds. Returns the records by registered model."""
    tagged = tagged_experiments(tracker)
    saved = _saved_records()
    if not (tagged or saved) or "DVC_EXP_BASELINE_REV" in os.environ:  # an experiment's settings are only a trial
        return saved
    datasets = configured_datasets()
    # These were promoted by a colleague, or by a release that kept no record.
    new = {name: Record(dataset=key, datasets=datasets) for key, name in tagged.items() if key in datasets}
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


def saved_champions() -> dict[str, tuple[int, str, str]]:
    """Returns each dataset's champion as the project last saw it: its version, its run and the hash of its weights."""
    saved, champions = _saved_records(), {}
    for record in follow_datasets(saved, configured_datasets()).values() if saved else []:
        number = record.aliases.get(CHAMPION, 0)
        if number in record.versions:
            tags = record.versions[number].tags
            champions[record.dataset] = number, tags.get("run", "another origin"), tags.get(WEIGHTS_TAG, "")
    return champions


def _saved_records() -> dict[str, Record]:
    records = {}
    for path in sorted(paths.CHAMPIONS.glob(f"*/{RECORD}")):
        try:
            records[path.parent.name] = Record.read(path)
        except UserError:
            print(f"warning: {path} cannot be read, so only MLflow's store tells of that model.", file=sys.stderr)
    return records


def tagged_experiments(tracker: Tracker) -> dict[str, str]:
    """Returns the name of each experiment's registered model, by the experiment's name."""
    return {found.name: found.tags[NAME_TAG] for found in tracker.client.search_experiments() if NAME_TAG in found.tags}


def registered_model(tracker: Tracker, name: str) -> Any:
    found = tracker.client.search_registered_models(f"name = '{name}'")
    return tracker.client.get_registered_model(name) if found else None


def version_folder(name: str, number: int | str, tags: dict[str, str]) -> Path:
    """The folder's name has a hash too, since another store may give the same number to another model."""
    return paths.CHAMPIONS / name / f"{number}-{text_hash(tags.get(WEIGHTS_TAG, ''))[:8]}"


def _tag_experiment(tracker: Tracker, name: str, dataset: str) -> None:
    """Moves the tag that names the registered model to the dataset's experiment."""
    client = tracker.client
    experiment = client.get_experiment_by_name(dataset) if dataset else None
    if not experiment or experiment.lifecycle_stage != "active":
        return
    tagged = tagged_experiments(tracker)
    if tagged.get(dataset) != name:
        client.set_experiment_tag(experiment.experiment_id, NAME_TAG, name)
    for other in tagged:
        if tagged[other] == name and other != dataset:
            client.delete_experiment_tag(client.get_experiment_by_name(other).experiment_id, NAME_TAG)


def _mirrored(tracker: Tracker, name: str, record: Record, model: Any) -> Record:
    """Returns the record with the store's versions and aliases, and copies their files. A deleted `model` is None."""
    found = {int(version.version): version for version in tracker.client.search_model_versions(f"name = '{name}'")}
    for number, version in found.items():
        folder = version_folder(name, number, version.tags)
        source = local_folder(version.source)
        if not folder.exists():
            _keep_files(tracker, version, folder)
        elif source and not source.exists() and (folder / MODEL).is_dir():  # mlruns/ has been emptied
            copy_folder(folder / MODEL, source)
    versions = {number: Version(tags=one.tags, description=one.description or "") for number, one in found.items()}
    aliases = {alias: int(number) for alias, number in model.aliases.items()} if model else {}
    return record.model_copy(update={"versions": versions, "aliases": aliases})


def _keep_files(tracker: Tracker, version: Any, folder: Path) -> None:
    """Copies the version's test answers into `folder`, and its model too unless a server holds that."""
    from mlflow.exceptions import MlflowException

    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        partial = Path(scratch, "version")
        partial.mkdir()
        source = local_folder(version.source)
        if source and source.is_dir():
            copy_folder(source, partial / MODEL)
        with suppress(MlflowException):  # `mlflow gc` may have taken the run
            if version.run_id and tracker.client.list_artifacts(version.run_id, Path(TESTED).parent.name):
                tracker.client.download_artifacts(version.run_id, TESTED, str(partial))
        if any(partial.iterdir()):
            partial.rename(folder)


def _restore(tracker: Tracker, name: str, record: Record) -> bool:
    """Registers the saved versions again, and returns whether it could. After an interruption it goes on from there.

    Each version gets its old number, since programs may load it by that.
    """
    client = tracker.client
    copies = {number: version_folder(name, number, kept.tags) / MODEL for number, kept in record.versions.items()}
    whole = [number for number, copy in copies.items() if copy.is_dir()]
    if not (whole and tracker.database):
        return False
    artifacts = client.get_experiment(tracker.experiment(record.dataset or name)).artifact_location
    root = local_folder(artifacts)
    if not root:
        return False
    if not registered_model(tracker, name):
        client.create_registered_model(name, {RESTORING_TAG: "true"})
    done = max((int(version.version) for version in client.search_model_versions(f"name = '{name}'")), default=0)
    for number in range(done + 1, max(record.versions) + 1):
        kept = record.versions.get(number, Version())
        source = root / "champions" / f"{name}-{number}"
        if number in whole:
            copy_folder(copies[number], source)
        made = client.create_model_version(name, source.as_uri(), tags=kept.tags, description=kept.description)
        if int(made.version) not in whole:  # it was made only to use up its number
            client.delete_model_version(name, made.version)
    for alias, number in record.aliases.items():
        if number in whole:
            client.set_registered_model_alias(name, alias, str(number))
    client.delete_registered_model_tag(name, RESTORING_TAG)
    print(f"MLflow's store lacked the versions of {name}. Restored them from {paths.CHAMPIONS}/.", file=sys.stderr)
    return True
