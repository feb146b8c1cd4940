"""Checks every setting, then writes for each stage a file that holds only what the stage reads."""

import os
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from steadfit import paths
from steadfit.errors import SettingError, UserError, at, suggest
from steadfit.files import folder_revision
from steadfit.models.registry import check_beside_images, check_input
from steadfit.networks.user_code import refuse_outside_imports
from steadfit.schema.base import GENERATED, Config
from steadfit.schema.run import CompareSettings, DatasetRuns, RunSettings
from steadfit.stages.configure.datasets import known_shape, resolve_dataset, resolve_source
from steadfit.stages.configure.params import read_params
from steadfit.stages.configure.runs import resolve_run
from steadfit.stages.configure.search import resolve_search

DATA_FILES = ("x.npy", "y.npy", "folds.npy", "examples.parquet", "cells.parquet")
REPORT_FILES = (paths.PAGE, paths.PREDICTIONS, paths.IMPORTANCE, paths.SUSPECTS, paths.CURVES, paths.PREDICTED)
OWN_JSON = rb'{\s+"(format": \d|model_hash":)'

PLACEHOLDER = "Written by `steadfit configure`. For an encoder that is a folder, this is a link to it.\n"


def configure() -> None:
    ignore_sources()  # first, since the user may commit after a mistake in any other setting
    files = resolve()
    for path in set(paths.CONFIG.glob("*/*.yaml")) - set(files):
        if _is_generated(path):  # of a run or dataset that was removed
            path.unlink()
    for path, settings in files.items():
        settings.write(path)
    link_encoders({path.stem: run.encoder for path, run in files.items() if isinstance(run, RunSettings)})


def ignore_sources() -> list[Path]:
    """Keeps the user's own data out of git, and gives its paths."""
    sources = []
    for entry in read_params()[0].values():
        with suppress(UserError):  # `resolve` says what is wrong
            if not (source := resolve_source(entry)).public:
                sources.append(Path(source.path))
                paths.keep_out_of_git(sources[-1], Path())
    return sources


def resolve() -> dict[Path, Config]:
    dataset_entries, run_entries = read_params()
    files: dict[Path, Config] = {}

    shapes, metrics, tables, beside_images = {}, {}, [], []
    for name, entry in dataset_entries.items():
        with at(f"datasets.{name}"):
            dataset, metrics[name] = resolve_dataset(entry)
        shapes[name] = known_shape(dataset)
        if shapes[name] == (1,) or (dataset.source.kind == "npz" and _holds_rows(Path(dataset.source.path))):
            tables.append(name)
        if dataset.keep and dataset.source.kind == "folder":
            beside_images.append(name)
        if not paths.dataset_config(name).exists():
            if (page := paths.DATASET_REPORTS / name / paths.PAGE).exists() and not _is_page_of(name, page):
                raise _foreign(page)
            _refuse_foreign_outputs(paths.RAW / name, paths.LISTING)
            _refuse_foreign_outputs(paths.PROCESSED / name, "dataset.json", "audit.json", paths.ORIGIN, *DATA_FILES)
        files[paths.source_config(name)] = dataset.source
        files[paths.dataset_config(name)] = dataset

    runs, baselines = {}, {}
    for name, entry in run_entries.items():
        with at(f"runs.{name}"):
            runs[name], baselines[name] = resolve_run(entry, metrics, tables, beside_images)
            if runs[name].dataset in beside_images:
                check_beside_images(runs[name])
            elif shape := shapes[runs[name].dataset]:
                check_input(runs[name], shape)
            for group in runs[name].plain().get("user_code", ()):
                with at(group):
                    refuse_outside_imports(getattr(runs[name], group).target)
            if "search" in entry:
                resolve_search(entry, runs[name])
        if not paths.run_config(name).exists():
            _refuse_foreign_outputs(paths.MODELS / name, "model.json", "weights.safetensors")
            _refuse_foreign_outputs(paths.RUN_REPORTS / name, paths.SEEDS, *REPORT_FILES)
        files[paths.run_config(name)] = runs[name]

    datasets = [_dataset_runs(dataset, metric, runs, baselines) for dataset, metric in metrics.items()]
    files[paths.COMPARE_CONFIG] = CompareSettings(datasets=datasets)
    if paths.COMPARE_CONFIG.exists() and _is_generated(paths.COMPARE_CONFIG):  # or else none is marked
        for path in files:
            if path.exists() and path.stat().st_size and not _is_generated(path):
                raise _foreign(path)
    return files


def _is_generated(path: Path) -> bool:
    """A copy under another name is the user's."""
    return GENERATED.format(path.name).encode() in path.read_bytes()


def _is_page_of(dataset: str, path: Path) -> bool:
    return f"<title>{dataset} · steadfit</title>".encode() in path.read_bytes()


def _holds_rows(npz: Path) -> bool:
    """By the headers of its arrays. `preprocess` says what is wrong with a file that cannot be read."""
    with suppress(OSError, BadZipFile, zlib.error), ZipFile(npz) as archive:
        for name in archive.namelist():
            if name.lower() in ("x.npy", "x_train.npy"):
                with archive.open(name) as file:
                    return bool(re.search(rb"'shape': \(\d+, \d+\)", file.read(256)))
    return False


def _refuse_foreign_outputs(folder: Path, description: str, *others: str) -> None:
    """A new dataset or run may get a folder in which the user already has files with the names of its outputs."""
    taken = [path for name in (description, *others) if (path := folder / name).exists()]
    if taken and not (taken[0].name == description and re.match(OWN_JSON, taken[0].read_bytes())):
        raise _foreign(taken[0])


def _foreign(path: Path) -> UserError:
    return UserError(f"{path} is not steadfit's, and the pipeline would overwrite it. Move it, or use another name.")


def _dataset_runs(dataset: str, metric: Any, runs: dict[str, RunSettings], baselines: dict[str, Any]) -> DatasetRuns:
    names = [name for name, run in runs.items() if run.dataset == dataset]
    named = {name: baselines[name] for name in names if baselines[name] is not None}
    for name, baseline in named.items():
        if baseline not in (others := [other for other in names if other != name]):
            way_out = suggest(str(baseline), others) if others else "There is none: add one, or remove the key."
            raise SettingError(f"must name another run on the dataset {dataset}. {way_out}", f"runs.{name}.baseline")
    return DatasetRuns(dataset=dataset, metric=metric, runs=names, baselines=named)


def link_encoders(by_run: dict[str, str | None]) -> None:
    """`by_run` has every run's `encoder`."""
    for path in paths.ENCODER_LINKS.glob("*"):
        if path.is_symlink() or (path.is_file() and path.read_bytes().startswith(PLACEHOLDER.encode())):
            path.unlink()
    paths.ENCODER_LINKS.mkdir(parents=True, exist_ok=True)
    for run, encoder in by_run.items():
        link = paths.ENCODER_LINKS / run
        if encoder and Path(encoder).is_dir():
            target = encoder if Path(encoder).is_absolute() else os.path.relpath(encoder, link.parent.resolve())
            with suppress(OSError):  # Windows lets few users make links. The file's hash of the folder is second best.
                link.symlink_to(target, target_is_directory=True)
        if not link.is_symlink():
            with paths.replacing(link) as partial:
                partial.write_text(PLACEHOLDER + (folder_revision(encoder) or ""), encoding="utf-8", newline="\n")
