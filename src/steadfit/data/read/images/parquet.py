"""Reads Parquet files that hold image files in a column, as Hugging Face saves them."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from steadfit.data.examples import Examples, Source
from steadfit.data.read.formats import image_columns, parquet_files, split_named
from steadfit.data.read.images.arrays import check_disk
from steadfit.data.read.images.photos import Photo, read_photos
from steadfit.data.read.images.rows import catalog_rows
from steadfit.data.read.tables.folder import Given, has_labels, unlabelled_file
from steadfit.data.read.tables.named import likely_target
from steadfit.data.read.tables.opening import reading
from steadfit.data.read.tables.table import Table, check_size, row_name, table_from_frame
from steadfit.data.read.tables.typed import check_lists_and_texts, parquet_batches
from steadfit.errors import SettingError, UserError, setting_line
from steadfit.inputs.table.names import quoted
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.processed import Finding, SplitName

BATCH = 16  # images in memory at one time


def read_parquet_images(source: Source) -> Examples:
    settings, scratch = source.settings, source.scratch
    place = Path(settings.source.path)
    if place.is_dir():
        files, table, given, findings = _read_folder(place, settings)
    else:
        files, table, given, findings = [place], _read_columns(place, settings), None, []
    catalog = catalog_rows(table, [*map(row_name, table.cells.index)], given, source)

    check_disk(scratch, sum(path.stat().st_size for path in files))
    contents = (content or b"" for path in files for content in image_bytes(path, settings.ignore))
    photos: list[Photo] = []
    for name, content in zip(catalog.paths, compress(contents, catalog.target.labelled), strict=True):
        path = scratch.absolute() / f"image-{len(photos)}"
        path.write_bytes(content)
        photos.append(Photo(name, str(path), hashlib.sha256(content).hexdigest()))
    if all(Path(photo.path).stat().st_size == 0 for photo in photos):
        raise UserError(f"{place} holds no image bytes. If it only names image files, give it as `labels`.")
    return read_photos(catalog, photos, source).noting(findings)


def image_bytes(path: Path, ignore: list[str]) -> Iterator[bytes | None]:
    """Each row's image file. A path that is stored beside the bytes is never opened."""
    columns = [name for name in image_columns(path) if name not in ignore]
    if not columns:
        raise UserError(f"{path} has no column of image bytes. Check the file, and `ignore`.")
    if len(columns) > 1 and "image" not in columns:
        raise UserError(
            f"{path} has several columns of images: {quoted(columns)}. Call the right one image, "
            f"or add to the dataset's entry: {setting_line('ignore', columns[1:])}"
        )
    with reading(path):
        for batch in parquet_batches(path, BATCH, columns if len(columns) == 1 else ["image"]):
            yield from (cell["bytes"] if isinstance(cell, dict) else cell for cell in batch.column(0).to_pylist())


def _read_folder(folder: Path, settings: DatasetSettings) -> tuple[list[Path], Table, Given, list[Finding]]:
    """Joins the files, of which a split may have several. Gives those that are used, in the order of the rows."""
    by_split: dict[SplitName | None, list[Path]] = {}
    for path in parquet_files(folder):
        split = split_named(path.stem) or split_named(path.parent.relative_to(folder).name)
        by_split.setdefault(split, []).append(path)
    findings = []
    if "train" not in by_split and set(by_split) != {None}:
        raise UserError(f"{folder} has no training file, such as train.parquet. Add one, or give one file as `source`.")
    if "train" in by_split and None in by_split:
        others = [path.name for path in by_split.pop(None)]
        message = f"Passed over in the source folder: {quoted(others)}."
        findings.append(Finding(kind="other_files", level="note", message=message, items=others))

    tables: dict[SplitName | None, Table] = {}
    for split in sorted(by_split, key=lambda split: split != "train"):
        parts = {path: _read_columns(path, settings) for path in by_split[split]}
        cells = pd.concat({path.relative_to(folder).as_posix(): part.cells for path, part in parts.items()})
        table = Table(str(folder), cells.fillna(""), "frame")
        if not tables or has_labels(table, tables["train"], settings.targets):
            tables[split] = table
        else:
            findings += [unlabelled_file(path, settings.targets[0]) for path in parts]
    joined = Table(str(folder), pd.concat([table.cells for table in tables.values()]).fillna(""), "frame")
    given = [split for split, table in tables.items() for _ in range(len(table.cells))]
    return [path for split in tables for path in by_split[split]], joined, given if any(given) else None, findings


def plain_columns(path: Path) -> Table:
    """The columns of single values, with Hugging Face's names in place of its class numbers."""
    images = image_columns(path)
    with reading(path), pq.ParquetFile(path) as file:
        schema = file.schema_arrow
        count = file.metadata.num_rows
        plain = [field.name for field in schema if field.name not in images and not pa.types.is_nested(field.type)]
        check_size(str(path), count, len(plain))
        check_lists_and_texts(path, plain)
        frame = file.read(plain).to_pandas(ignore_metadata=True, integer_object_nulls=True)
    for name, classes in _class_names(schema).items():
        if name in frame and pa.types.is_integer(schema.field(name).type):
            frame[name] = frame[name].map({-1: "", **dict(enumerate(classes))}).fillna(frame[name])
    table = table_from_frame(frame, str(path), nan_is_empty=True)
    return replace(table, cells=table.cells.reindex(pd.RangeIndex(1, count + 1)))


def _read_columns(path: Path, settings: DatasetSettings) -> Table:
    table = plain_columns(path)
    images = image_columns(path)
    plain = list(table.cells)
    if not settings.target:
        raise SettingError(
            f"needs `target`, the column with each image's class. {path} has: {', '.join(images + plain)}. "
            + (f"Add one, such as: {setting_line('target', likely_target(plain))}" if plain else "None holds classes.")
        )
    # Columns that `ignore` names must be there to be found, though their content is not read.
    return replace(table, cells=table.cells.assign(**{name: "" for name in images if name in settings.ignore}))


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """The class names of each of Hugging Face's ClassLabel columns, in which -1 means an unknown class."""
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: kind["names"] for name, kind in features.items() if isinstance(kind, dict) and "names" in kind}
    return {}
