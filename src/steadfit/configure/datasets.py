"""Resolves one entry under `datasets`."""

from itertools import islice
from pathlib import Path
from typing import Any, get_args

from steadfit import paths
from steadfit.configure.params import override, read_yaml, refuse_unknown_keys, validate
from steadfit.errors import SettingError, at, suggest
from steadfit.metrics import Metric
from steadfit.schema.dataset import (
    IMAGE_SUFFIXES,
    TABLE_SUFFIXES,
    DatasetSettings,
    PublicSet,
    SourceKind,
    SourceSettings,
    split_files,
    split_named,
)

KEYS_BY_KIND: dict[str, tuple[SourceKind, ...]] = {
    "image_size": ("public", "folder", "npz"),
    "group": ("folder", "table"),
    **dict.fromkeys(("target", "ignore", "keep", "sheet", "encoding", "header", "types"), ("table",)),
}
KIND_NAMES = {"public": "a public set", "folder": "a folder of images", "npz": "an .npz file", "table": "a table"}
STRAY_IMAGES = 5  # a folder of tables may hold a few charts
SHIPPED_TEST_SHARE = 0.2  # any other value in conf/ is the user's choice
SPLIT_KEYS_BY_KIND = {"by": ("table",), "column": ("table",), "shuffle": ("table", "npz")}
SPLIT_CONFLICTS = [("test", "folds"), ("folds", "by"), ("folds", "column"), ("by", "column"), ("shuffle", "by")]
SPLIT_MEANINGS = {
    "folds": "every example is tested",
    "by": "the latest rows are tested",
    "column": "each row names its own split",
}
OUTPUT_FOLDERS = (paths.RAW, paths.PROCESSED, paths.MODELS, paths.REPORTS, paths.CONFIG.parent)


def resolve_dataset(entry: dict[str, Any]) -> tuple[DatasetSettings, Any]:
    """The dataset's settings, and its `metric`, which is for training and comparing."""
    defaults = read_yaml(paths.CONF / "dataset.yaml")
    refuse_unknown_keys(entry, ["source", *defaults])
    with at("source"):
        source = _source(entry.get("source"), has_target=entry.get("target") is not None)
    for key, kinds in KEYS_BY_KIND.items():
        if source.kind not in kinds and entry.get(key, defaults[key]) != defaults[key]:
            raise SettingError(f"does not apply to {KIND_NAMES[source.kind]}. Remove it.", key)
    if source.public:
        defaults["split"] |= source.public.split
    # The keys of `types` are the user's columns, so they are not checked against the defaults.
    merged = override(defaults | {"source": None, "types": None}, {"types": defaults["types"]} | entry)
    merged["source"] = source
    if (metric := merged.pop("metric")) not in ("auto", *get_args(Metric)):
        raise SettingError(f"is not known. {suggest(str(metric), get_args(Metric))}", "metric")
    settings = validate(DatasetSettings, merged)
    sets_test = "test" in entry.get("split", {})
    _check_split(settings, sets_test)
    if settings.split.folds == "auto" and (sets_test or settings.split.test != SHIPPED_TEST_SHARE or settings.split.by):
        settings = settings.model_copy(update={"split": settings.split.model_copy(update={"folds": 1})})
    if source.kind == "table" and settings.target is None:
        raise SettingError(f"needs `target`, the column to predict.{_first_line(Path(source.path))}")
    return settings, metric


def _check_split(settings: DatasetSettings, sets_test: bool) -> None:
    split, source = settings.split, settings.source
    given = {"test": sets_test, "folds": split.asks_for_folds, "shuffle": split.shuffle != "auto"}
    given |= {"by": split.by is not None, "column": split.column is not None}
    for key, kinds in SPLIT_KEYS_BY_KIND.items():
        if given[key] and source.kind not in kinds:
            raise SettingError(f"does not apply to {KIND_NAMES[source.kind]}. Remove it.", f"split.{key}")
    if sets_test and source.public and source.public.torchvision:
        raise SettingError(f"does not apply: {source.public.name} has an official test set.", "split.test")
    for key, other in SPLIT_CONFLICTS:
        if given[key] and given[other]:
            raise SettingError(
                f"does not apply with `{other}`, where {SPLIT_MEANINGS[other]}. Remove one.", f"split.{key}"
            )
    if given["column"] and Path(source.path).is_dir():
        raise SettingError("does not apply to a folder, whose files are the splits. Remove it.", "split.column")
    uses: dict[str, list[Any]] = {"target": [settings.target], "keep": settings.keep, "group": [settings.group]}
    for key, name, others in (("column", split.column, uses), ("by", split.by, ["target"])):
        for other in others:
            if name and name.strip().casefold() in [own.strip().casefold() for own in uses[other] if own]:
                raise SettingError(f'names "{name}", which `{other}` names too. Change one.', f"split.{key}")


def _first_line(path: Path) -> str:
    """A sentence that shows a text file's column names, without reading the table."""
    if path.is_dir():
        path = split_files(path)["train"]
    if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        return ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        line = file.readline(1000).strip().replace("\t", ", ")
    return f" The file starts with: {line}" if line and line.isprintable() else ""


def known_shape(settings: DatasetSettings) -> tuple[int, ...] | None:
    """As much of an example's shape as is known before the data is read: a table's rank, or an image's sides."""
    public = settings.source.public
    if settings.source.kind == "table" or (public and len(public.shape) == 1):
        return (1,)
    if settings.image_size:
        return (*settings.image_size, 1)
    return public.shape if public else None


def _source(text: Any, has_target: bool) -> SourceSettings:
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
        if path.resolve().is_relative_to(folder.resolve()) or folder.resolve().is_relative_to(path.resolve()):
            way_out = "Move your data to a place of its own, such as data/mine."
            raise SettingError(f"overlaps {folder.as_posix()}/, where the pipeline writes. {way_out}")
    suffix = path.suffix.lower()
    if path.is_dir():
        return SourceSettings(path=text, kind="table" if _holds_tables(path, has_target) else "folder", public=None)
    if suffix == ".yaml":
        return SourceSettings(path=text, kind="public", public=validate(PublicSet, read_yaml(path)))
    if suffix in (".npz", *TABLE_SUFFIXES):
        return SourceSettings(path=text, kind="npz" if suffix == ".npz" else "table", public=None)
    kinds = ", ".join((".npz", *TABLE_SUFFIXES))
    raise SettingError(f'"{text}" cannot be read. Give a folder of images (unpack an archive first) or: {kinds}.')


def _holds_tables(folder: Path, has_target: bool) -> bool:
    """Whether the folder has a table such as train.csv, and is no folder of images that happens to hold one."""
    visible = list(folder.glob("[!.~]*"))
    if not any(path.suffix.lower() in TABLE_SUFFIXES and split_named(path.stem) == "train" for path in visible):
        return False
    if not has_target:  # images may have any suffix
        return not any(path.is_dir() for path in visible)
    images = (path for path in folder.rglob("[!.]*") if path.suffix.lower() in IMAGE_SUFFIXES)
    return next(islice(images, STRAY_IMAGES, None), None) is None
