"""Checks every setting, then writes for each stage a file that holds only what the stage reads."""

from pathlib import Path
from typing import Any, get_args

from steadfit import layout
from steadfit.configure.datasets import known_shape, resolve_dataset
from steadfit.configure.outputs import refuse_foreign_files
from steadfit.configure.params import problem, read_params
from steadfit.configure.runs import resolve_run
from steadfit.configure.search import resolve_search
from steadfit.errors import suggest
from steadfit.schema.base import Config, Metric
from steadfit.schema.compare import CompareSettings, Contest, Entry
from steadfit.schema.run import RunSettings


def configure() -> None:
    for path, settings in resolve().items():
        settings.write(path)


def resolve() -> dict[Path, Config]:
    dataset_entries, run_entries = read_params()
    files: dict[Path, Config] = {}

    shapes, metrics = {}, {}
    for name, entry in dataset_entries.items():
        dataset, metrics[name] = resolve_dataset(name, entry)
        if metrics[name] not in ("auto", *get_args(Metric)):
            raise problem(f"datasets.{name}.metric", f"is not known. {suggest(str(metrics[name]), get_args(Metric))}")
        shapes[name] = known_shape(dataset)
        files[layout.source_config(name)] = dataset.source
        files[layout.dataset_config(name)] = dataset

    runs, baselines = {}, {}
    for name, entry in run_entries.items():
        runs[name], baselines[name] = resolve_run(name, entry, metrics)
        if shape := shapes[runs[name].dataset]:
            runs[name].check_input(shape, f"{layout.PARAMS}: runs.{name}")
        refuse_foreign_files(layout.MODELS, name)
        if "search" in entry:
            resolve_search(name, entry, runs[name])
        files[layout.run_config(name)] = runs[name]

    contests = [
        Contest(dataset=dataset, metric=metric, entries=_entries(dataset, runs, baselines))
        for dataset, metric in metrics.items()
    ]
    return files | {layout.COMPARE_CONFIG: CompareSettings(contests=contests)}


def _entries(dataset: str, runs: dict[str, RunSettings], baselines: dict[str, Any]) -> list[Entry]:
    names = [name for name, run in runs.items() if run.dataset == dataset]
    for name in names:
        others = [other for other in names if other != name]
        if baselines[name] not in (None, *others):
            way_out = suggest(str(baselines[name]), others) if others else "There is none: add one, or remove the key."
            raise problem(f"runs.{name}.baseline", f"must name another run on the dataset {dataset}. {way_out}")
    return [Entry(run=name, baseline=baselines[name]) for name in names]
