"""Resolves one entry under `datasets`."""

from pathlib import Path
from typing import Any

from steadfit import layout
from steadfit.configure.outputs import overlapped_folder, refuse_foreign_files
from steadfit.configure.params import override, problem, read_yaml, refuse_unknown_keys, validate
from steadfit.errors import suggest
from steadfit.schema.dataset import TABLE_SUFFIXES, DatasetSettings, PublicSet, SourceKind, SourceSettings

KEYS_BY_KIND: dict[str, tuple[SourceKind, ...]] = {
    "image_size": ("public", "folder", "npz"),
    "group": ("folder", "table"),
    **dict.fromkeys(("target", "ignore", "keep", "sheet", "encoding"), ("table",)),
}
KIND_NAMES = {"public": "a public set", "folder": "a folder of images", "npz": "an .npz file", "table": "a table"}


def resolve_dataset(name: str, entry: dict[str, Any]) -> tuple[DatasetSettings, Any]:
    """The dataset's settings, and its `metric`, which is for training and comparing."""
    place = f"datasets.{name}"
    defaults = read_yaml(layout.CONF / "dataset.yaml")
    refuse_unknown_keys(entry, ["source", *defaults], f"{place}.")
    source = _source(entry.get("source"), f"{place}.source")
    refuse_foreign_files(layout.RAW, name)
    refuse_foreign_files(layout.PROCESSED, name)
    for key, kinds in KEYS_BY_KIND.items():
        if source.kind not in kinds and entry.get(key, defaults[key]) != defaults[key]:
            raise problem(f"{place}.{key}", f"does not apply to {KIND_NAMES[source.kind]}. Remove it.")
    if source.public:
        defaults["split"] |= source.public.split
    merged = override(defaults | {"source": None}, entry, place) | {"source": source}
    if source.public and source.public.torchvision and "test" in entry.get("split", {}):
        raise problem(f"{place}.split.test", f"does not apply: {source.public.name} has an official test set.")
    metric = merged.pop("metric")
    return validate(DatasetSettings, merged, place), metric


def known_shape(settings: DatasetSettings) -> tuple[int, ...] | None:
    """As much of an example's shape as is known before the data is read: a table's rank, or an image's sides."""
    public = settings.source.public
    if settings.source.kind == "table" or (public and len(public.shape) == 1):
        return (1,)
    if settings.image_size:
        return (*settings.image_size, 1)
    return public.shape if public else None


def _source(text: Any, place: str) -> SourceSettings:
    if not isinstance(text, str) or not text:
        raise problem(place, "is missing. Give the path of a folder of images, a table or a file in conf/source/.")
    path = Path(text)
    if text.startswith("~"):
        raise problem(place, f"starts with ~, which DVC does not expand. Write {path.expanduser()}")
    if not path.exists():
        public = layout.CONF / "source" / f"{path.stem.lower()}.yaml"
        if public.exists():
            raise problem(place, f'"{text}" does not exist. For the public set, write {public.as_posix()}')
        beside = [other.as_posix() for other in path.parent.glob("*")]
        hint = suggest(text, beside)
        hint = hint if hint.startswith("Did") else "Give a full path, or one from the project's folder."
        raise problem(place, f'"{text}" does not exist. {hint}')
    if folder := overlapped_folder(path):
        way_out = "Move your data to a place of its own, such as data/mine."
        raise problem(place, f"overlaps {folder.as_posix()}/, where the pipeline deletes and writes. {way_out}")
    suffix = path.suffix.lower()
    if path.is_dir():
        return SourceSettings(path=text, kind="folder", public=None)
    if suffix == ".yaml":
        return SourceSettings(path=text, kind="public", public=validate(PublicSet, read_yaml(path), place))
    if suffix in (".npz", *TABLE_SUFFIXES):
        return SourceSettings(path=text, kind="npz" if suffix == ".npz" else "table", public=None)
    kinds = ", ".join((".npz", *TABLE_SUFFIXES))
    raise problem(place, f'"{text}" cannot be read. Give a folder of images (unpack an archive first) or: {kinds}.')
