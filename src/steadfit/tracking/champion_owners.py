"""Tells which dataset a registered model belongs to, after datasets have been renamed, edited or swapped."""

import os
from contextlib import suppress

from steadfit import paths
from steadfit.errors import UserError
from steadfit.hashes import text_hash
from steadfit.schema.champions import Datasets, Identity, Record
from steadfit.schema.dataset import DatasetSettings

NO_DATASET = ""  # of a model whose dataset is gone, once other data has taken its name


def configured_datasets() -> Datasets:
    """As the pipeline last read them, so that they agree with the models in `models/`."""
    found = {}
    for path in sorted(paths.dataset_config("*").parent.glob("*.yaml")):
        with suppress(UserError):  # of an earlier release, or a file of the user's
            settings = DatasetSettings.read(path)
            source = os.path.normpath(settings.source.path)
            found[path.stem] = Identity(settings.targets, source, text_hash(settings.model_dump_json()))
    return found


def follow_datasets(records: dict[str, Record], datasets: Datasets) -> dict[str, Record]:
    """Each record with the name that its dataset has now. No two get the same."""
    wanted = {name: _present_name(record, datasets) for name, record in records.items()}
    holders = {record.dataset: name for name, record in records.items() if wanted[name] == record.dataset}
    for name, dataset in wanted.items():
        holders.setdefault(dataset, name)
    followed = {}
    for name, record in records.items():
        dataset = wanted[name] if holders[wanted[name]] == name else NO_DATASET
        known = {dataset: record.datasets[record.dataset]} | datasets  # it remembers a dataset that is gone
        followed[name] = record.model_copy(update={"dataset": dataset, "datasets": known})
    return followed


def _present_name(record: Record, now: Datasets) -> str:
    """The name changes if other data has taken it or it is gone, and the dataset's own data has a new name."""
    name, then = record.dataset, record.datasets
    for parts in (3, 2):  # first by all settings, which tells apart two datasets of one source
        before, after = ({key: identity[:parts] for key, identity in each.items()} for each in (then, now))
        if after.get(name) == before[name]:
            break
        is_vacated = name not in now or after[name] in before.values() or now[name].targets != then[name].targets
        heirs = [other for other in now if after[other] == before[name] != before.get(other)]
        if is_vacated and heirs:
            return heirs[0]
    return name
