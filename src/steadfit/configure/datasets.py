"""Resolves one entry under `datasets`."""

from pathlib import Path
from typing import Any, get_args

from steadfit import paths
from steadfit.configure.params import override, read_yaml, refuse_unknown_keys, validate
from steadfit.errors import SettingError, at, suggest
from steadfit.metrics import Metric
from steadfit.schema.dataset import TABLE_SUFFIXES, DatasetSettings, PublicSet, SourceKind, SourceSettings

KEYS_BY_KIND: dict[str, tuple[SourceKind, ...]] = {
    "image_size": ("public", "folder", "npz"),
    "group": ("folder", "table"),
    **dict.fromkeys(("target", "ignore", "keep", "sheet", "encoding", "header", "types"), ("table",)),
}
KIND_NAMES = {"public": "a public set", "folder": "a folder of images", "npz": "an .npz file", "table": "a table"}
SHIPPED_TEST_SHARE = 0.2  # any other value in conf/ is the user's choice
OUTPUT_FOLDERS = (paths.RAW, paths.PROCESSED, paths.MODELS, paths.REPORTS, paths.CONFIG.parent)


def resolve_dataset(entry: dict[str, Any]) -> tuple[DatasetSettings, Any]:
    """The dataset's settings, and its `metric`, which is for training and comparing."""
    defaults = read_yaml(paths.CONF / "dataset.yaml")
    refuse_unknown_keys(entry, ["source", *defaults])
    with at("source"):
        source = _source(entry.get("source"))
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
    if "test" in entry.get("split", {}):
        if source.public and source.public.torchvision:
            raise SettingError(f"does not apply: {source.public.name} has an official test set.", "split.test")
        if settings.split.asks_for_folds:
            raise SettingError("does not apply with `folds`, where every example is tested. Remove one.", "split.test")
    if settings.split.folds == "auto" and (
        "test" in entry.get("split", {}) or settings.split.test != SHIPPED_TEST_SHARE
    ):
        settings = settings.model_copy(update={"split": settings.split.model_copy(update={"folds": 1})})
    if source.kind == "table" and settings.target is None:
        raise SettingError(f"needs `target`, the column to predict.{_first_line(Path(source.path))}")
    return settings, metric


def _first_line(path: Path) -> str:
    """A sentence that shows a text file's column names, without reading the table."""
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


def _source(text: Any) -> SourceSettings:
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
        return SourceSettings(path=text, kind="folder", public=None)
    if suffix == ".yaml":
        return SourceSettings(path=text, kind="public", public=validate(PublicSet, read_yaml(path)))
    if suffix in (".npz", *TABLE_SUFFIXES):
        return SourceSettings(path=text, kind="npz" if suffix == ".npz" else "table", public=None)
    kinds = ", ".join((".npz", *TABLE_SUFFIXES))
    raise SettingError(f'"{text}" cannot be read. Give a folder of images (unpack an archive first) or: {kinds}.')
