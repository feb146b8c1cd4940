"""Decides which entries of `params.yaml` a call of `fit` means."""

import json
from collections.abc import Collection
from itertools import count
from typing import Any

from ruamel.yaml import YAML

from steadfit.commands.notebook.frames import SAVED
from steadfit.commands.project.first_params import RUNS
from steadfit.data.guess.survey import Entry, Kind
from steadfit.errors import UserError, suggest
from steadfit.inputs.table.names import canonical
from steadfit.schema.base import as_list
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.run import NetworkRun
from steadfit.stages.configure.params import NAME, Entries
from steadfit.stages.configure.runs import NO_SETTINGS

RUN_KEYS = {*NetworkRun.model_fields, "baseline", "search"} - {"metric", *NO_SETTINGS}
ALSO_FOR_THE_BASELINE = ("seeds", "ignore", "threshold", "coverage", "train_share")


def parted(settings: dict[str, Any]) -> tuple[Entry, Entry]:
    """Those of the dataset and those of the run, as plain values."""
    try:
        plain = json.loads(json.dumps(settings, default=lambda own: own.tolist() if hasattr(own, "tolist") else [*own]))
    except TypeError:
        raise UserError("A setting is a number, a text, or a list or dict of those, as in params.yaml.") from None
    for key in plain.keys() - (known := {*RUN_KEYS, *DatasetSettings.model_fields, "metric"} - {"source"}):
        raise UserError(f"`{key}` is not a setting. {suggest(key, known)}")
    of_run = {key: value for key, value in plain.items() if key in RUN_KEYS and value != []}
    return {key: value for key, value in plain.items() if key not in RUN_KEYS}, of_run


def dataset_for(entry: Entry, datasets: Entries, wanted: str | None, usual: str) -> str:
    """The one with this source and target, where any saved DataFrame counts as the same source. Or else a new one."""

    def identity(own: Entry) -> tuple[str, list[str]]:
        source = str(own.get("source"))
        return "" if SAVED.fullmatch(source) else source, [*map(str, as_list(own.get("target")))]

    same = [name for name, own in datasets.items() if identity(own) == identity(entry)]
    if wanted in datasets and wanted not in same:
        raise UserError(f"The dataset {wanted} has another source or target. Give `dataset` a new name.")
    same.sort(key=lambda name: datasets[name]["source"] != entry["source"])
    return wanted or next(iter(same), _free(usual, datasets))


def runs_for(given: Entry, name: str | None, dataset: str, kind: Kind, runs: Entries) -> tuple[str, Entries]:
    """The run's name, and the entries to set. A new run gets a verdict against the one that is most like it."""
    if name is not None and not (isinstance(name, str) and NAME.fullmatch(name)):
        raise UserError(f'"{name}" is no usable name. Start with a letter, and use up to 64 of a-z, 0-9, - and _.')
    if name in runs and runs[name].get("dataset") != dataset:
        raise UserError(f"The run {name} belongs to the dataset {runs[name].get('dataset')}. Choose another `name`.")
    simple, strong = YAML(typ="safe").load(RUNS[kind].format(dataset)).values()
    entry = {"dataset": dataset, "recipe": strong["recipe"]} | given | {"dataset": dataset}
    present, added = {key: own for key, own in runs.items() if own.get("dataset") == dataset}, {}
    name = name or next((key for key, own in present.items() if _without_baseline(own) == _without_baseline(entry)), "")
    if name in present:
        return name, {name: _without_baseline(entry) | _baseline_of(runs[name]) | _baseline_of(entry)}
    name = name or _free(f"{dataset}-{entry['recipe']}", runs)
    if not present and entry["recipe"] != simple["recipe"] and "baseline" not in entry:
        shared = {key: value for key, value in entry.items() if key in ALSO_FOR_THE_BASELINE}
        added = {_free(f"{dataset}-{simple['recipe']}", [*runs, name]): simple | shared}
    others, given = present | added, _without_baseline(entry)

    def distance(other: str) -> tuple[int, bool]:
        """Among equals, the strong run is the one to beat."""
        own = _without_baseline(others[other])
        return sum(own.get(key) != given.get(key) for key in own | given), own.get("recipe") != strong["recipe"]

    return name, added | {
        name: entry | ({"baseline": min(others, key=distance)} if others else {}) | _baseline_of(entry)
    }


def ignored_and_gone(runs: Entries, dataset: str, columns: list[str]) -> list[str]:
    """The columns that a run of the dataset has in its `ignore`, and that are not among `columns`."""
    ignores = (as_list(run.get("ignore")) for run in runs.values() if run.get("dataset") == dataset)
    ignored = {canonical(str(column)): str(column) for ignore in ignores for column in ignore}
    return [ignored[key] for key in sorted(ignored.keys() - map(canonical, columns))]


def _without_baseline(entry: Entry) -> Entry:
    return {key: value for key, value in entry.items() if key != "baseline"}


def _baseline_of(entry: Entry) -> Entry:
    return {"baseline": entry["baseline"]} if "baseline" in entry else {}


def _free(name: str, taken: Collection[str]) -> str:
    return next(own for number in count(1) if (own := name + f"-{number}" * (number > 1)) not in taken)
