"""Resolves one entry under `datasets`."""

import json
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

from steadfit import paths
from steadfit.data.read.formats import (
    DELIMITED,
    first_table,
    is_table,
    source_kind,
    source_tables,
    tables_in,
    why_no_table,
)
from steadfit.errors import SettingError, at, suggest
from steadfit.schema.base import as_list
from steadfit.schema.dataset import DatasetSettings, PublicSet, SourceSettings
from steadfit.schema.inputs import is_image
from steadfit.stages.configure.params import override, read_yaml, refuse_unknown_keys, validate
from steadfit.tasks.registry import TASKS, metric_choices

KIND_NAMES = {
    "public": "a public set",
    "folder": "a folder of images",
    "labelled": "images with `labels`",
    "text_files": "a folder of text files",
    "npz": "an .npz file",
    "table": "a table",
    "pixel_table": "a table of pixels",
    "parquet_images": "a Parquet file of images",
}
WITH_COLUMNS = ("table", "labelled", "pixel_table", "parquet_images")
KEYS_BY_KIND = {
    "labels": ("labelled", "folder"),
    "group": ("folder", "text_files", *WITH_COLUMNS),
    "keep": ("table", "labelled"),
    **dict.fromkeys(("target", "ignore", "types", "subgroups", "weight"), WITH_COLUMNS),
    "task": ("npz", *WITH_COLUMNS),
    **dict.fromkeys(("sheet", "header"), ("table", "labelled", "pixel_table")),
    "encoding": ("table", "labelled", "pixel_table", "text_files"),
}
FORMS_BY_TYPE = {"number": "numbers", "tags": "labels"}  # of a target that `types` names. Any other type is classes.
SHIPPED_TEST_SHARE = 0.2  # any other value in conf/ is the user's choice
SPLIT_KEYS_BY_KIND = {"by": WITH_COLUMNS, "column": WITH_COLUMNS, "shuffle": ("table", "npz")}
SPLIT_CONFLICTS = [("test", "folds"), ("folds", "by"), ("folds", "column"), ("by", "column"), ("shuffle", "by")]
SPLIT_MEANINGS = {
    "folds": "every example is tested",
    "by": "the latest rows are tested",
    "column": "each row names its own split",
}
OUTPUT_FOLDERS = (paths.RAW, paths.PROCESSED, paths.MODELS, paths.REPORTS, paths.CONFIG.parent)


def resolve_dataset(entry: dict[str, Any], project: Path = Path()) -> tuple[DatasetSettings, Any]:
    """The dataset's settings, and its `metric`, which only `train` and `compare` read."""
    defaults = read_yaml(project / paths.CONF / "dataset.yaml")
    refuse_unknown_keys(entry, ["source", *defaults])
    with at("source"):
        source = resolve_source(entry, project)
    kind = _kind(source, entry.get("labels"), entry.get("target"))
    for key, kinds in KEYS_BY_KIND.items():
        harmless = [defaults.get(key), *_tasks_with("classes")] if key == "task" else [defaults.get(key)]
        if kind not in kinds and key in entry and entry[key] not in harmless:
            raise _not_applicable(key, source, kind)
    if source.public:
        defaults["split"] |= source.public.split
    # The keys of these are the user's columns and examples, so they are not checked against the defaults.
    free = {key: defaults[key] for key in ("types", "relabel") if key in defaults}
    merged = override(defaults | dict.fromkeys(["source", *free]), free | entry)
    merged["source"] = source
    metric = merged.pop("metric")
    for key, value, known in (("metric", metric, metric_choices()), ("task", merged.get("task", "auto"), TASKS)):
        if value not in ("auto", *known):
            raise SettingError(f"is not known. {suggest(str(value), known)}", key)
    settings = validate(DatasetSettings, merged)
    if task := _implied_task(settings, metric):
        settings = settings.model_copy(update={"task": task, "target_form": TASKS[task].form})
    if settings.target_form == "labels" and kind not in WITH_COLUMNS:
        raise SettingError(f"is for several labels, which {KIND_NAMES[kind]} cannot give. They need a table.")
    if settings.labels:
        with at("labels"):
            settings = settings.model_copy(update={"labels": _labels_file(Path(source.path), settings.labels)})
    sets_test = "test" in entry.get("split", {})
    _check_split(settings, sets_test)
    if settings.split.folds == "auto" and (sets_test or settings.split.test != SHIPPED_TEST_SHARE or settings.split.by):
        settings = settings.model_copy(update={"split": settings.split.model_copy(update={"folds": 1})})
    if source.kind in ("table", "pixel_table") and settings.target is None:
        raise SettingError(f"needs `target`, the column to predict.{_first_line(Path(source.path))}")
    return settings, metric


def _tasks_with(form: str) -> list[str]:
    return [name for name, task in TASKS.items() if task.form == form]


def _implied_task(settings: DatasetSettings, metric: str) -> str | None:
    """The first task that all of these settings allow. None if they say nothing about it."""
    allowed = {}  # by the setting that says so
    if settings.task != "auto":
        allowed["`task`"] = [settings.task]
    if isinstance(settings.target, list):
        allowed["the list in `target`"] = _tasks_with("labels")
    if metric != "auto":
        allowed[f"`{metric}`"] = [task for task in TASKS if metric in metric_choices(task)]
    if settings.positive is not None:
        allowed["`positive`"] = _tasks_with("classes")
    types = {name.casefold(): column_type for name, column_type in settings.types.items()}
    if declared := types.get(str(settings.target).casefold()):
        allowed["the target's entry in `types`"] = _tasks_with(FORMS_BY_TYPE.get(declared, "classes"))
    if not allowed:
        return None
    strictest = min(allowed, key=lambda cause: len(allowed[cause]))
    task = allowed[strictest][0]
    for cause, tasks in allowed.items():
        if task not in tasks:
            claims = sorted([(task, strictest), (tasks[0], cause)])
            one, other = (f"{TASKS[name].words.predicts} by {setting}" for name, setting in claims)
            raise SettingError(f"is for {one}, but for {other}. Change one.")
    return task


def _kind(source: SourceSettings, labels: Any, target: Any) -> str:
    """The source's key in KIND_NAMES. For a folder, a `target` means that a table in it has the classes."""
    is_labelled = source.kind == "folder" and (labels or (labels is None and target and tables_in(Path(source.path))))
    return "labelled" if is_labelled else source.kind


def _not_applicable(key: str, source: SourceSettings, kind: str) -> SettingError:
    path, way_out = Path(source.path), "Remove it."
    if key == "labels" and is_table(path):
        line = f"source: {_quoted(path.parent.as_posix())}, labels: {_quoted(path.name)}"
        way_out = f"The source is the folder that holds both the images and the table, as in: {line}"
    elif kind == "folder" and key != "split.shuffle" and tables_in(path):
        table = tables_in(path)[0]
        way_out = f"Remove it or, if {table} names each image's file and class, add: labels: {_quoted(table)}"
    return SettingError(f"does not apply to {KIND_NAMES[kind]}. {way_out}", key)


def _quoted(path: str) -> str:
    return path if re.fullmatch(r"[\w./-]*[a-z][\w./-]*", path) else json.dumps(path, ensure_ascii=False)


def _labels_file(folder: Path, text: str) -> str:
    """The file's path inside the source, where DVC sees it change. `text` may also start at the project's folder."""
    path = Path(text.replace("\\", "/"))
    found = next((place for place in (folder / path, path) if place.is_file()), None)
    if found is None:
        tables = tables_in(folder)
        hint = suggest(text, tables) if tables else "Put the table there."
        raise SettingError(f'names "{text}", which is not a file in {folder}. {hint}')
    found = found.parent.resolve() / found.name  # the file itself may be a link
    if not found.is_relative_to(folder.resolve()):
        raise SettingError(f"lies outside {folder}, where a change to it would go unnoticed. Move it in there.")
    if not is_table(found):
        raise SettingError(f"names no table. {why_no_table(found)}")
    name = found.relative_to(folder.resolve()).as_posix()
    if re.search(r"(^|/)\.", name):
        raise SettingError(f'names "{text}", which is hidden, so a change to it would go unnoticed. Rename it.')
    return name


def _check_split(settings: DatasetSettings, sets_test: bool) -> None:
    split, source = settings.split, settings.source
    given = {"test": sets_test, "folds": split.asks_for_folds, "shuffle": split.shuffle != "auto"}
    given |= {"by": split.by is not None, "column": split.column is not None}
    kind = _kind(source, settings.labels, settings.target)
    for key, kinds in SPLIT_KEYS_BY_KIND.items():
        if given[key] and kind not in kinds:
            raise _not_applicable(f"split.{key}", source, kind)
    if sets_test and source.public and source.public.torchvision:
        raise SettingError(f"does not apply: {source.public.name} has an official test set.", "split.test")
    for key, other in SPLIT_CONFLICTS:
        if given[key] and given[other]:
            raise SettingError(
                f"does not apply with `{other}`, where {SPLIT_MEANINGS[other]}. Remove one.", f"split.{key}"
            )
    is_folder = source.kind in ("table", "pixel_table") and Path(source.path).is_dir()
    if given["column"] and is_folder and {*source_tables(Path(source.path)).values()} != {"train"}:
        raise SettingError("does not apply to a folder, whose files are the splits. Remove it.", "split.column")
    uses: dict[str, list[Any]] = {"target": settings.targets, "keep": settings.keep, "group": [settings.group]}
    for key, name, others in (("column", split.column, uses), *(("by", by, ["target"]) for by in as_list(split.by))):
        for other in others:
            if name and name.strip().casefold() in [column.strip().casefold() for column in uses[other] if column]:
                raise SettingError(f'names "{name}", which `{other}` names too. Change one.', f"split.{key}")


def _first_line(path: Path) -> str:
    """A sentence that shows a text file's column names, without reading the table."""
    path = first_table(path)
    if path.suffix.lower() not in DELIMITED:
        return ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        line = file.readline(1000).strip().replace("\t", ", ")
    return f" The file starts with: {line}" if line and line.isprintable() else ""


class DatasetFacts(NamedTuple):
    """What a run needs to know of its dataset, before the data is read."""

    metric: str = "auto"
    is_table: bool = False
    is_beside_images: bool = False  # each row of the table has an image too
    shape: tuple[int, ...] | None = None  # of an example, if known. A table's width is not, and stands as 1.
    teacher: Callable[[str], str] | None = None  # gives the settings of another run on it, as JSON


def dataset_facts(settings: DatasetSettings, metric: str) -> DatasetFacts:
    source, public = settings.source, settings.source.public
    if source.kind in ("table", "text_files") or settings.keep or (public and not is_image(public.shape)):
        is_beside_images = bool(settings.keep) and source.kind == "folder"
        return DatasetFacts(metric, is_table=True, is_beside_images=is_beside_images, shape=(1,))
    holds_rows = source.kind == "npz" and _holds_rows(Path(source.path))
    if settings.image_size:
        return DatasetFacts(metric, holds_rows, shape=(*settings.image_size, 1))
    return DatasetFacts(metric, holds_rows, shape=public.shape if public else None)


def resolve_source(entry: dict[str, Any], project: Path = Path()) -> SourceSettings:
    """Checks the entry's `source`. Unless `project` is the current folder, that has to be a full path."""
    text = entry.get("source")
    if not isinstance(text, str) or not text:
        raise SettingError("is missing. Give the path of a folder of images, a table or a file in conf/source/.")
    path = Path(text)
    if text.startswith("~"):
        raise SettingError(f"starts with ~, which DVC does not expand. Write {path.expanduser()}")
    if not path.exists():
        public = paths.CONF / "source" / f"{path.stem.lower()}.yaml"
        if public.exists():
            raise SettingError(f'"{text}" does not exist. For the public set, write {public.as_posix()}')
        beside = [other.as_posix() for other in path.parent.glob("*")]
        hint = suggest(text, beside, "Give a full path, or one from the project's folder.")
        raise SettingError(f'"{text}" does not exist. {hint}')
    for folder in OUTPUT_FOLDERS:
        output = (project / folder).resolve()
        if path.resolve().is_relative_to(output) or output.is_relative_to(path.resolve()):
            way_out = "Move your data to a place of its own, such as data/mine."
            raise SettingError(f"overlaps {folder.as_posix()}/, where the pipeline writes. {way_out}")
    if kind := source_kind(path, entry):
        public_set = validate(PublicSet, read_yaml(path)) if kind == "public" else None
        return SourceSettings(path=text, kind=kind, public=public_set)
    raise SettingError(f"cannot be read. {why_no_table(path)} Any other source is a folder or an .npz file.")


def _holds_rows(npz: Path) -> bool:
    """Whether the arrays' headers show a table. `preprocess` says what is wrong with a file that cannot be read."""
    with suppress(OSError, BadZipFile, zlib.error), ZipFile(npz) as archive:
        for name in archive.namelist():
            if name.lower() in ("x.npy", "x_train.npy"):
                with archive.open(name) as file:
                    return bool(re.search(rb"'shape': \(\d+, \d+\)", file.read(256)))
    return False
