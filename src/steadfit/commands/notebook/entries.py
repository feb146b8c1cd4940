"""Decides which entries of `params.yaml` a call of `fit` means."""

import json
from collections.abc import Collection
from itertools import chain, count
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


def split_settings(settings: dict[str, Any]) -> tuple[Entry, Entry]:
    """Returns the dataset's settings and the run's, as plain values that YAML can hold."""
    try:
        plain = json.loads(json.dumps(settings, default=_as_plain))
    except TypeError:
        raise UserError("A setting is a number, a text, or a list or dict of those, as in params.yaml.") from None
    known = {*RUN_KEYS, *DatasetSettings.model_fields, "metric"} - {"source"}
    if unknown := sorted(plain.keys() - known):
        raise UserError(f"`{unknown[0]}` is not a setting. {suggest(unknown[0], known)}")
    of_run = {key: value for key, value in plain.items() if key in RUN_KEYS and value != []}
    return {key: value for key, value in plain.items() if key not in RUN_KEYS}, of_run


def _as_plain(value: Any) -> Any:
    """Converts NumPy's arrays and numbers, and collections such as a range or a set."""
    return value.tolist() if hasattr(value, "tolist") else [*value]


def dataset_for(entry: Entry, datasets: Entries, wanted: str | None, usual: str) -> str:
    """Returns the name of the dataset with this source and target, or a new one. All saved frames are one source."""

    def identity(dataset: Entry) -> tuple[str, list[str]]:
        source = str(dataset.get("source"))
        return "" if SAVED.fullmatch(source) else source, [*map(str, as_list(dataset.get("target")))]

    same = [name for name, dataset in datasets.items() if identity(dataset) == identity(entry)]
    if wanted in datasets and wanted not in same:
        raise UserError(f"The dataset {wanted} has another source or target. Give `dataset` a new name.")
    same.sort(key=lambda name: datasets[name]["source"] != entry["source"])
    return wanted or next(iter(same), _unused_name(usual, datasets))


def runs_for(given: Entry, name: str | None, dataset: str, kind: Kind, runs: Entries) -> tuple[str, Entries]:
    """Returns the run's name, and the entries to set. A new run gets a verdict against the one that is most like it."""
    if name is not None and not (isinstance(name, str) and NAME.fullmatch(name)):
        raise UserError(f'"{name}" is no usable name. Start with a letter, and use up to 64 of a-z, 0-9, - and _.')
    if name in runs and runs[name].get("dataset") != dataset:
        raise UserError(f"The run {name} belongs to the dataset {runs[name].get('dataset')}. Choose another `name`.")
    simple, strong = YAML(typ="safe").load(RUNS[kind].format(dataset)).values()
    entry = {"dataset": dataset, "recipe": strong["recipe"]} | given | {"dataset": dataset}
    settings = _without_baseline(entry)
    siblings = {key: run for key, run in runs.items() if run.get("dataset") == dataset}
    name = name or next((key for key, run in siblings.items() if _without_baseline(run) == settings), "")
    if name in siblings:
        return name, {name: settings | _baseline_of(runs[name]) | _baseline_of(entry)}
    name = name or _unused_name(f"{dataset}-{entry['recipe']}", runs)
    if "baseline" in entry or (not siblings and entry["recipe"] == simple["recipe"]):
        return name, {name: entry}
    if siblings:
        return name, {name: entry | {"baseline": _most_alike(settings, siblings, strong["recipe"])}}
    baseline = _unused_name(f"{dataset}-{simple['recipe']}", [*runs, name])
    shared = {key: value for key, value in entry.items() if key in ALSO_FOR_THE_BASELINE}
    return name, {baseline: simple | shared, name: entry | {"baseline": baseline}}


def _most_alike(settings: Entry, runs: Entries, strong_recipe: str) -> str:
    """Returns the run that differs in the fewest settings. A tie goes to one with the strong recipe."""

    def distance(name: str) -> tuple[int, bool]:
        other = _without_baseline(runs[name])
        differences = sum(other.get(key) != settings.get(key) for key in other | settings)
        return differences, other.get("recipe") != strong_recipe

    return min(runs, key=distance)


def ignored_and_gone(runs: Entries, dataset: str, columns: list[str]) -> list[str]:
    """Returns the columns that a run of the dataset has in its `ignore`, and that are not among `columns`."""
    ignores = (as_list(run.get("ignore")) for run in runs.values() if run.get("dataset") == dataset)
    ignored = {canonical(str(column)): str(column) for ignore in ignores for column in ignore}
    return [ignored[key] for key in sorted(ignored.keys() - map(canonical, columns))]


def _without_baseline(entry: Entry) -> Entry:
    return {key: value for key, value in entry.items() if key != "baseline"}


def _baseline_of(entry: Entry) -> Entry:
    return {"baseline": entry["baseline"]} if "baseline" in entry else {}


def _unused_name(name: str, taken: Collection[str]) -> str:
    numbered = (f"{name}-{number}" for number in count(2))
    return next(candidate for candidate in chain([name], numbered) if candidate not in taken)
