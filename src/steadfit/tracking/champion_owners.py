"""Tells which dataset a registered model belongs to, after datasets have been renamed, edited or swapped."""

from contextlib import suppress
from pathlib import Path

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
            source, project = Path(settings.source.path).resolve(), Path.cwd().resolve()
            source = source.relative_to(project) if source.is_relative_to(project) else source  # a project may move
            others = text_hash(settings.model_dump_json(exclude={"source"}))
            found[path.stem] = Identity(settings.targets, source.as_posix(), others)
    return found


def follow_datasets(records: dict[str, Record], datasets: Datasets) -> dict[str, Record]:
    """Each record with the name that its dataset has now. No two get the same."""
    wanted = {name: _present_name(record, datasets) for name, record in records.items()}

    def claim(name: str) -> tuple[bool, bool]:
        """The data counts for more than the name."""
        record, now = records[name], datasets.get(wanted[name])
        return bool(now and now[:2] == record.datasets[record.dataset][:2]), wanted[name] == record.dataset

    holders = {wanted[name]: name for name in sorted(records, key=claim)}  # the strongest comes last, and so stays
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
    is_another = name in now and now[name].targets != then[name].targets and now[name].source != then[name].source
    return NO_DATASET if is_another else name
