"""Completes the entry of a source of images in `params.yaml`, and tells which recipes suit it."""

import sys
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from steadfit.data.guess.survey import Entry, Kind, with_target
from steadfit.data.read.catalog import catalog_folders
from steadfit.data.read.images.file_names import list_images
from steadfit.data.read.images.files import File, read_header
from steadfit.data.read.images.folder import LabelsFile, labels_beside
from steadfit.data.read.images.parquet import image_bytes, plain_columns
from steadfit.data.read.kinds import parquet_files
from steadfit.data.read.listing import file_names
from steadfit.data.read.npz import read_parts
from steadfit.data.read.tables.files import read_table
from steadfit.errors import UserError
from steadfit.inputs.batch import thinned

SAMPLE = 20  # images whose headers are read
SMALL_SIDE = 64
MANY_IMAGES = 10_000  # with this many small images, training from scratch is as good as a backbone, and quicker


def survey_npz(data: Path, entry: Entry) -> tuple[Entry, Kind]:
    with TemporaryDirectory() as scratch:
        shape = read_parts(data, Path(scratch))[0][0].x.shape
    return entry, "table" if len(shape) == 2 else _kind_of_images(shape[0], max(shape[1:3]), shape[3] == 1)


def survey_parquet(data: Path, entry: Entry) -> tuple[Entry, Kind]:
    file = parquet_files(data)[0] if data.is_dir() else data
    table = plain_columns(file)
    files = filter(None, islice(image_bytes(file, []), SAMPLE))
    return with_target(entry, table, list(table.cells)), _kind_of_files(files, len(table.cells))


def survey_folder(data: Path, entry: Entry) -> tuple[Entry, Kind]:
    folder = list_images(data, file_names(data))
    sample = thinned(folder.images, SAMPLE)
    kind = _kind_of_files([data / name for name in sample], len(folder.images))
    labels = labels_beside(folder, entry)
    if labels and ("target" in entry or labels.may_overrule_folders):
        return _with_labels(entry, labels), kind
    if not folder.classes:
        catalog = catalog_folders(folder.images, masks=folder.masks)  # raises the cause, if the layout is unclear
        aside = ", beside masks or unlabelled images" if len(catalog.paths) < len(folder.images) else ""
        raise UserError(f"{data} has only one class{aside}. Give a folder with one subfolder for each class.")
    return entry, kind


def _with_labels(entry: Entry, labels: LabelsFile) -> Entry:
    folder = labels.folder
    entry = {"source": entry["source"], "labels": labels.name} | entry
    if labels.column.lacks_header:
        table = read_table(folder.path / labels.name, entry.get("sheet"), entry.get("encoding", "utf-8"), header=False)
        return with_target(entry | {"header": False}, table, list(table.cells))
    if "target" not in entry and (labels.is_one_hot or labels.sure_target):
        if folder.classes:
            print(f"warning: the classes come from {labels.name}, and not from the folders.", file=sys.stderr)
        if labels.is_one_hot:
            return entry
        entry |= {"target": labels.sure_target}
    try:
        return with_target(entry, labels.table, labels.others, labels.table.cells[labels.column.name])
    except UserError as error:
        way_out = f"\nFor the folders' names as the classes, move {labels.name} out of {folder.path}."
        raise UserError(f"{labels.name} names the images. {error}{way_out if folder.classes else ''}") from None


def _kind_of_files(files: Iterable[File], count: int) -> Kind:
    headers = list(filter(None, map(read_header, files)))
    side = max((max(header.size) for header in headers), default=SMALL_SIDE + 1)
    return _kind_of_images(count, side, all(header.grey for header in headers))


def _kind_of_images(count: int, side: int, grey: bool) -> Kind:
    return "small images" if side <= SMALL_SIDE and (grey or count >= MANY_IMAGES) else "photos"
