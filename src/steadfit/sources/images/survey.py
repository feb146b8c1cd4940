"""Completes the entry of a source of images in `params.yaml`, and tells which recipes suit it."""

import sys
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from steadfit.errors import UserError
from steadfit.schema.dataset import IMAGE_SUFFIXES
from steadfit.sources.formats import is_table
from steadfit.sources.images.files import GREY_MODES, File, UnreadableImage, open_image
from steadfit.sources.images.labels_beside import folder_classes, labels_beside
from steadfit.sources.images.layout import folder_of, masks_among, read_layout, unlabelled_among
from steadfit.sources.images.parquet import image_bytes, plain_columns
from steadfit.sources.kinds import parquet_files
from steadfit.sources.listing import walk
from steadfit.sources.npz import read_parts
from steadfit.sources.survey import Entry, Kind, with_target
from steadfit.sources.tables.files import read_table

SAMPLE = 20  # images whose headers are read
SMALL_SIDE = 64
MANY_IMAGES = 10_000  # small ones, from which a new network learns well, and sooner than a backbone reads them


def survey_npz(data: Path, entry: Entry) -> tuple[Entry, Kind]:
    with TemporaryDirectory() as scratch:
        shape = read_parts(data, Path(scratch))[0][0].x.shape
    return entry, "table" if len(shape) == 2 else _kind_of_images(shape[0], max(shape[1:3]), shape[3] == 1)


def survey_parquet(data: Path, entry: Entry) -> tuple[Entry, Kind]:
    file = parquet_files(data)[0] if data.is_dir() else data
    table = plain_columns(file)
    files = list(filter(None, islice(image_bytes(file, []), SAMPLE)))
    return with_target(entry, table, list(table.cells)), _kind_of_files(files, len(table.cells))


def survey_folder(data: Path, entry: Entry) -> tuple[Entry, Kind]:
    names = sorted(walk(data, ""))
    images = [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]
    if not images and (tables := [*filter(is_table, data.glob("[!.~]*"))]):
        raise UserError(f"{data} holds tables, and none is named train. Give one of them, such as {min(tables)}.")
    kind = _kind_of_files([data / name for name in images[:: len(images) // SAMPLE + 1]], len(images))
    labels, classes = labels_beside(data, sorted({*names} - {*images}), images, entry), folder_classes(images or names)
    if labels is None or not ("target" in entry or labels.may_overrule(classes)):
        if not classes:
            read_layout({*map(folder_of, images or names)})  # which may know the cause
            aside = ", beside masks or unlabelled images" * bool(masks_among(images) | unlabelled_among(images))
            raise UserError(f"{data} has only one class{aside}. Give a folder with one subfolder for each class.")
        return entry, kind
    entry = {"source": entry["source"], "labels": labels.name} | entry
    if labels.column.lacks_header:
        table = read_table(data / labels.name, entry.get("sheet"), entry.get("encoding", "utf-8"), header=False)
        return with_target(entry | {"header": False}, table, list(table.cells)), kind
    if "target" not in entry and (labels.is_one_hot or (target := labels.sure_target(classes))):
        if classes:
            print(f"warning: the classes come from {labels.name}, and not from the folders.", file=sys.stderr)
        if labels.is_one_hot:
            return entry, kind
        entry |= {"target": target}
    try:
        return with_target(entry, labels.table, labels.others, labels.table.cells[labels.column.name]), kind
    except UserError as error:
        way_out = f"\nFor the folders' names as the classes, move {labels.name} out of {data}." * bool(classes)
        raise UserError(f"{labels.name} names the images. {error}{way_out}") from None


def _kind_of_files(files: list[Any], count: int) -> Kind:
    headers = list(filter(None, map(_side_and_greyness, files)))
    side = max((side for side, _ in headers), default=SMALL_SIDE + 1)
    return _kind_of_images(count, side, all(grey for _, grey in headers))


def _side_and_greyness(file: File) -> tuple[int, bool] | None:
    with suppress(UnreadableImage), open_image(file) as image:
        return max(image.size), image.mode in GREY_MODES
    return None


def _kind_of_images(count: int, side: int, grey: bool) -> Kind:
    return "small images" if side <= SMALL_SIDE and (grey or count >= MANY_IMAGES) else "photos"
