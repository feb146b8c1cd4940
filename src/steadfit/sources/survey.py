"""Looks at a user's data just enough to complete its entry in `params.yaml`, and to tell which recipes suit it."""

import sys
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import pandas as pd

from steadfit.errors import UserError, suggest
from steadfit.inputs.table.text import canonical, name_words, quoted
from steadfit.schema.base import as_list
from steadfit.schema.dataset import IMAGE_SUFFIXES
from steadfit.sources.formats import is_table
from steadfit.sources.images.files import GREY_MODES, File, UnreadableImage, open_image
from steadfit.sources.images.labels import lists_labels
from steadfit.sources.images.labels_beside import folder_classes, labels_beside
from steadfit.sources.images.layout import folder_of, masks_among, read_layout, unlabelled_among
from steadfit.sources.images.parquet import image_bytes, plain_columns
from steadfit.sources.images.pixel_table import pixel_columns, shape_of
from steadfit.sources.images.recognise import audit_pixels
from steadfit.sources.kinds import parquet_files, split_files
from steadfit.sources.listing import walk
from steadfit.sources.npz import read_parts
from steadfit.sources.tables.blocks import table_blocks
from steadfit.sources.tables.columns import guess_column
from steadfit.sources.tables.files import read_table
from steadfit.sources.tables.label_lists import looks_like_lists
from steadfit.sources.tables.layout import NoHeader
from steadfit.sources.tables.named import TARGET_WORDS
from steadfit.sources.tables.table import Table, table_from_frame
from steadfit.sources.tables.ticks import tick_columns

Kind = Literal["table", "text", "small images", "photos"]
Entry = dict[str, Any]

SAMPLE = 20  # images whose headers are read
SMALL_SIDE = 64
MANY_IMAGES = 10_000  # small ones, from which a new network learns well, and sooner than a backbone reads them
LISTED_COLUMNS, LISTED_VALUES = 8, 4
OUTCOME_WORDS = {"price", "cost", "charges", "sales", "revenue", "salary", "rent", "duration", "yield"}


def survey_public(data: Path, entry: Entry) -> tuple[Entry, Kind]:
    raise UserError(f"{data} is no data of your own. For a public set, use --example.")


def survey_npz(data: Path, entry: Entry) -> tuple[Entry, Kind]:
    with TemporaryDirectory() as scratch:
        shape = read_parts(data, Path(scratch))[0][0].x.shape
    return entry, "table" if len(shape) == 2 else _kind_of_images(shape[0], max(shape[1:3]), shape[3] == 1)


def survey_table(data: Path, entry: Entry) -> tuple[Entry, Kind]:
    file = split_files(data)["train"] if data.is_dir() else data
    sheet, encoding, target = entry.get("sheet"), entry.get("encoding", "utf-8"), as_list(entry.get("target"))
    block = None
    with suppress(UserError):  # a table of pixels may be too large to read as a table
        block = next(table_blocks(file, sheet, encoding, header=True))
    if block is not None and audit_pixels(block, target or _named_like_target(list(block))):
        entry = _with_target(entry, table_from_frame(block, str(file)), list(block))
        shape = shape_of(len(pixel_columns(name for name in block if name not in as_list(entry["target"]))))
        return entry | {"image_size": shape and shape[0]}, "small images"
    try:
        table = read_table(file, sheet, encoding, target)
    except NoHeader:
        table, entry = read_table(file, sheet, encoding, header=False), entry | {"header": False}
        if target and all(table.find(target)) and audit_pixels(table.cells, target):
            shape = shape_of(len(table.cells.columns) - 1)
            return _with_target(entry, table, list(table.cells)) | {"image_size": shape and shape[0]}, "small images"
    return _with_target(entry, table, list(table.cells)), "table"


def _named_like_target(names: list[str]) -> str | None:
    return next((name for name in names if {*name_words(name)} & {*TARGET_WORDS}), None)


def survey_parquet(data: Path, entry: Entry) -> tuple[Entry, Kind]:
    file = parquet_files(data)[0] if data.is_dir() else data
    table = plain_columns(file)
    files = list(filter(None, islice(image_bytes(file, []), SAMPLE)))
    return _with_target(entry, table, list(table.cells)), _kind_of_files(files, len(table.cells))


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
        return _with_target(entry | {"header": False}, table, list(table.cells)), kind
    if "target" not in entry and (labels.is_one_hot or (target := labels.sure_target(classes))):
        if classes:
            print(f"warning: the classes come from {labels.name}, and not from the folders.", file=sys.stderr)
        if labels.is_one_hot:
            return entry, kind
        entry |= {"target": target}
    try:
        return _with_target(entry, labels.table, labels.others, labels.table.cells[labels.column.name]), kind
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


def _with_target(entry: Entry, table: Table, names: list[str], files: pd.Series | None = None) -> Entry:
    """The entry with its target as the table spells it. Without one, the error lists the likely columns.

    A name with * stands for all that fit it. `files` has each row's image, if the table names them.
    """
    given = as_list(entry.get("target"))
    found = [
        [own] if own in names else [other for other in names if fnmatchcase(canonical(other), canonical(name))]
        for name, own in zip(given, table.find(given), strict=True)
    ]
    if not given:
        cause = "Name the column to predict with --target."
        if len(ticks := tick_columns(table, names)) > 2:
            cause += f" For several labels, give it for each yes/no column: {quoted(ticks)}."
    elif all(found):
        target, *more = dict.fromkeys(chain(*found))
        if more:
            return entry | {"target": [target, *more]}
        are_labels = looks_like_lists(table, target) or (files is not None and lists_labels(table, files, target))
        if are_labels:
            print(f'"{target}" gives an example several labels, so the task is multilabel.')
        return entry | {"target": target} | ({"task": "multilabel"} if are_labels else {})
    else:
        name = given[found.index([])]
        cause = f'{table.name} has no column "{name}". {suggest(name, names, "")}'.strip()
    if table.headerless:
        cause = f"No header found, so the columns are numbered. {cause}"
    raise UserError(f"{cause}\n{_likely_columns(table, names)}")


def _likely_columns(table: Table, names: list[str]) -> str:
    """Columns of classes or of amounts: first by their name, then the last one, then those with the fewest values."""
    values = {name: table.cells[name][table.cells[name] != ""].value_counts() for name in names}

    def rank(name: str) -> tuple[bool, bool, int]:
        is_amount = bool(OUTCOME_WORDS & {*name_words(name)[-1:]})
        return not _named_like_target([name]), not (is_amount or name == names[-1]), len(values[name])

    def is_likely(name: str) -> bool:
        if len(values[name]) < 2 or values[name].mean() >= 3:
            return len(values[name]) > 1
        guess = guess_column(table, name, None)
        return guess.kind == "number" and guess.role == "input"

    if not (likely := [*islice(filter(is_likely, sorted(names, key=rank)), LISTED_COLUMNS)]):
        return f"No column looks like classes or amounts. The columns are: {', '.join(names)[:500]}"
    lines = ["Likely columns:"]
    for name in likely:
        counts = values[name]
        shown = ", ".join(text[:30] for text in counts.index[:LISTED_VALUES]) + ", ..." * (len(counts) > LISTED_VALUES)
        lines.append(f"  {name}: {len(counts):,} values ({shown})")
    return "\n".join(lines)
