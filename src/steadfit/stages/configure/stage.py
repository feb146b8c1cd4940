"""Checks every setting, then writes for each stage a file that holds only what the stage reads."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from steadfit import paths
from steadfit.errors import SettingError, UserError, at, suggest
from steadfit.files import folder_revision
from steadfit.models.registry import check_beside_images, check_input
from steadfit.networks.user_code import refuse_outside_imports
from steadfit.schema.base import GENERATED, Config
from steadfit.schema.grid import about_cell, cell_values
from steadfit.schema.run import CompareSettings, DatasetRuns, RunSettings
from steadfit.stages.configure.datasets import DatasetFacts, dataset_facts, resolve_dataset, resolve_source
from steadfit.stages.configure.extends import extended, written_keys
from steadfit.stages.configure.grid import resolve_grid
from steadfit.stages.configure.params import Entries, read_params
from steadfit.stages.configure.search import resolve_search

DATA_FILES = (
    "x.npy",
    "y.npy",
    "folds.npy",
    "examples.parquet",
    "cells.parquet",
    "unlabelled.npy",
    "unlabelled.parquet",
)
REPORT_FILES = (
    paths.PAGE,
    paths.PREDICTIONS,
    paths.IMPORTANCE,
    paths.SUSPECTS,
    paths.CURVES,
    paths.PREDICTED,
    paths.LAYERS,
    paths.GRID,
    paths.EFFECTS,
)
STEADFIT_JSON = rb'{\s+"(format": \d|model_hash":)'

PLACEHOLDER = "Written by `steadfit configure`. For an encoder that is a folder, this is a link to it.\n"


def configure() -> None:
    ignore_sources()  # first, since the user may commit after a mistake in any other setting
    files = resolve()
    for path in set(paths.CONFIG.glob("*/*.yaml")) - set(files):
        if _is_generated(path):  # of a run or dataset that was removed
            path.unlink()
    for path, settings in files.items():
        settings.write(path)
    link_encoders({path.stem: _encoder_folder(run) for path, run in files.items() if isinstance(run, RunSettings)})


def ignore_sources() -> list[Path]:
    """Keeps the user's data out of git, and returns its paths."""
    sources = []
    for entry in read_params()[0].values():
        with suppress(UserError):  # `resolve` says what is wrong
            source = resolve_source(entry)
            if not source.public:
                sources.append(Path(source.path))
                paths.keep_out_of_git(sources[-1], Path())
    return sources


def resolve() -> dict[Path, Config]:
    """The settings of every stage, by the file that is to hold them. Nothing is written."""
    dataset_entries, run_entries = read_params()
    run_entries = extended(run_entries)
    files: dict[Path, Config] = {}

    datasets = {}
    for name, entry in dataset_entries.items():
        with at(f"datasets.{name}"):
            dataset, metric = resolve_dataset(entry)
        datasets[name] = dataset_facts(dataset, metric)
        if not paths.dataset_config(name).exists():
            page = paths.DATASET_REPORTS / name / paths.PAGE
            if page.exists() and f"<title>{name} · steadfit</title>".encode() not in page.read_bytes():
                raise _foreign(page)
            _refuse_foreign_outputs(paths.RAW / name, paths.LISTING)
            _refuse_foreign_outputs(paths.PROCESSED / name, "dataset.json", "audit.json", paths.ORIGIN, *DATA_FILES)
        files[paths.source_config(name)] = dataset.source
        files[paths.dataset_config(name)] = dataset

    baselines = {}
    for name in run_entries:
        run, baselines[name] = _resolve_with_teachers([name], run_entries, datasets)
        if not paths.run_config(name).exists():
            _refuse_foreign_outputs(paths.MODELS / name, "model.json", "weights.safetensors")
            _refuse_foreign_outputs(paths.RUN_REPORTS / name, paths.SEEDS, *REPORT_FILES)
        files[paths.run_config(name)] = run

    compared = [_dataset_runs(name, facts.metric, run_entries, baselines) for name, facts in datasets.items()]
    files[paths.COMPARE_CONFIG] = CompareSettings(datasets=compared)
    # Where even this file lacks the mark, an earlier release wrote them all without one.
    if paths.COMPARE_CONFIG.exists() and _is_generated(paths.COMPARE_CONFIG):
        for path in files:
            if path.exists() and path.stat().st_size and not _is_generated(path):
                raise _foreign(path)
    return files


def _resolve_with_teachers(
    chain: list[str], entries: Entries, datasets: dict[str, DatasetFacts]
) -> tuple[RunSettings, Any]:
    """Resolves and checks the last run of the chain, in which each is a student of the next."""
    name, entry = chain[-1], entries[chain[-1]]

    @cache
    def teacher(other: str) -> str:
        others = [run for run in entries if run != name and entries[run].get("dataset") == entry["dataset"]]
        if other not in others:
            way_out = suggest(other, others) if others else "There is none: add one."
            raise SettingError(f"must name another run on the dataset {entry['dataset']}. {way_out}")
        if other in chain:
            raise SettingError(f"goes in a circle: {' learns from '.join([*chain, other])}.")
        try:
            return _resolve_with_teachers([*chain, other], entries, datasets)[0].model_dump_json()
        except UserError as error:
            raise SettingError(f"names a run that is wrong. {error}") from None

    with at(f"runs.{name}"):
        run, baseline = resolve_grid(entry, {key: facts._replace(teacher=teacher) for key, facts in datasets.items()})
        for values, cell in zip(cell_values(run.grid), run.of_cells, strict=True):
            with about_cell(values):
                _check_run(cell, datasets[run.dataset])
        if "search" in entry:
            resolve_search(entry, run)
    return run, baseline


def _check_run(run: RunSettings, dataset: DatasetFacts) -> None:
    """Refuses a run that does not suit its dataset, or whose code lies outside networks/."""
    if dataset.is_beside_images:
        check_beside_images(run)
    elif dataset.shape:
        check_input(run, dataset.shape)
    for key in run.plain().get("user_code", ()):
        with at(key):
            refuse_outside_imports(run.targets[key])


def _is_generated(path: Path) -> bool:
    """Whether `configure` wrote the file. Its mark holds the file's name, so a renamed copy counts as the user's."""
    return GENERATED.format(path.name).encode() in path.read_bytes()


def _refuse_foreign_outputs(folder: Path, description: str, *others: str) -> None:
    """Refuses a folder where the user has files with the names of a new dataset's or run's outputs.

    The first name is that of a JSON file, by whose start steadfit knows its earlier outputs.
    """
    taken = [folder / name for name in (description, *others) if (folder / name).exists()]
    if taken and not (taken[0].name == description and re.match(STEADFIT_JSON, taken[0].read_bytes())):
        raise _foreign(taken[0])


def _foreign(path: Path) -> UserError:
    return UserError(f"{path} is not steadfit's, and the pipeline would overwrite it. Move it, or use another name.")


def _dataset_runs(dataset: str, metric: Any, entries: Entries, baselines: dict[str, Any]) -> DatasetRuns:
    names = [name for name, entry in entries.items() if entry["dataset"] == dataset]
    named = {name: baselines[name] for name in names if baselines[name] is not None}
    for name, baseline in named.items():
        others = [other for other in names if other != name]
        if baseline not in others:
            way_out = suggest(str(baseline), others) if others else "There is none: add one, or remove the key."
            raise SettingError(f"must name another run on the dataset {dataset}. {way_out}", f"runs.{name}.baseline")
    written = {name: written_keys(entries[name]) for name in names}
    return DatasetRuns(dataset=dataset, metric=metric, runs=names, baselines=named, written=written)


def _encoder_folder(run: RunSettings) -> str | None:
    """Returns the first folder that the run, or else its teacher, has as an encoder."""
    folders = [cell.encoder for cell in run.of_cells if cell.encoder and Path(cell.encoder).is_dir()]
    if run.teacher_settings and not folders:
        return _encoder_folder(RunSettings.from_json(run.teacher_settings))
    return folders[0] if folders else None


def link_encoders(by_run: dict[str, str | None]) -> None:
    """Gives each run a path that DVC can depend on: a link to its encoder's folder, or else a placeholder."""
    for path in paths.ENCODER_LINKS.glob("*"):
        if path.is_symlink() or (path.is_file() and path.read_bytes().startswith(PLACEHOLDER.encode())):
            path.unlink()
    paths.ENCODER_LINKS.mkdir(parents=True, exist_ok=True)
    for run, encoder in by_run.items():
        link = paths.ENCODER_LINKS / run
        if encoder:
            target = encoder if Path(encoder).is_absolute() else os.path.relpath(encoder, link.parent.resolve())
            with suppress(OSError):  # Windows lets few users make links. The file's hash of the folder is second best.
                link.symlink_to(target, target_is_directory=True)
        if not link.is_symlink():
            with paths.replacing(link) as partial:
                partial.write_text(PLACEHOLDER + (folder_revision(encoder) or ""), encoding="utf-8", newline="\n")
