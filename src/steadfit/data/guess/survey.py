"""Looks at a user's data just enough to complete its entry in `params.yaml`, and to tell which recipes suit it."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import pandas as pd

from steadfit.data.guess.columns import guess_column
from steadfit.data.read.catalog import catalog_folders
from steadfit.data.read.formats import DELIMITED, first_table, parquet_files, table_format
from steadfit.data.read.images.file_names import list_images
from steadfit.data.read.images.files import File, read_header
from steadfit.data.read.images.folder import LabelsFile, labels_beside
from steadfit.data.read.images.labels import lists_labels
from steadfit.data.read.images.parquet import image_bytes, plain_columns
from steadfit.data.read.images.pixel_table import pixel_columns, shape_of
from steadfit.data.read.images.recognise import audit_pixels
from steadfit.data.read.listing import file_names
from steadfit.data.read.npz import read_parts
from steadfit.data.read.tables.files import read_table, table_blocks
from steadfit.data.read.tables.layout import NoHeader
from steadfit.data.read.tables.named import TARGET_WORDS
from steadfit.data.read.tables.table import Table, table_from_frame
from steadfit.data.read.targets.labels import looks_like_lists, tick_columns
from steadfit.errors import UserError, suggest
from steadfit.inputs.batch import thinned
from steadfit.inputs.table.names import canonical, name_words, quoted
from steadfit.schema.base import as_list

Kind = Literal["table", "text", "small images", "photos"]
Entry = dict[str, Any]

LISTED_COLUMNS, LISTED_VALUES = 8, 4
OUTCOME_WORDS = {"price", "cost", "charges", "sales", "revenue", "salary", "rent", "duration", "yield"}

SAMPLE = 20  # images whose headers are read
SMALL_SIDE = 64
MANY_IMAGES = 10_000  # with this many small images, training from scratch is as good as a backbone, and quicker


def survey_table(data: Path, entry: Entry) -> tuple[Entry, Table | None]:
    """Returns the completed entry, and the training table unless its rows are the pixels of images."""
    file = first_table(data)
    sheet, encoding, target = entry.get("sheet"), entry.get("encoding", "utf-8"), as_list(entry.get("target"))
    if table_format(file) in (*DELIMITED, ".parquet"):  # a table of pixels may be too large to read as a table
        block = None
        with suppress(UserError):
            block = next(table_blocks(file, sheet, encoding, header=True))
        if block is not None and audit_pixels(block, target or _named_like_target(list(block))):
            return _pixel_entry(entry, table_from_frame(block, str(file))), None
    try:
        table = read_table(file, sheet, encoding, target, entry.get("header", True))
    except NoHeader:
        table, entry = read_table(file, sheet, encoding, header=False), entry | {"header": False}
    if all(table.find(target)) and audit_pixels(table.cells, target or _named_like_target(list(table.cells))):
        return _pixel_entry(entry, table), None
    return with_target(entry, table, list(table.cells)), table


def _pixel_entry(entry: Entry, table: Table) -> Entry:
    entry = with_target(entry, table, list(table.cells))
    inputs = [name for name in table.cells if name not in as_list(entry["target"])]
    shape = shape_of(len(inputs if table.headerless else pixel_columns(inputs)))
    return entry | {"image_size": shape[0] if shape else None}


def _named_like_target(names: list[str]) -> str | None:
    return next((name for name in names if {*name_words(name)} & {*TARGET_WORDS}), None)


def with_target(entry: Entry, table: Table, names: list[str], files: pd.Series | None = None) -> Entry:
    """Returns the entry with its target as the table spells it. If there is none, the error lists likely columns.

    A name with * stands for all that fit it. `files` has each row's image, if the table names them.
    """
    given = as_list(entry.get("target"))
    found = [
        [spelt] if spelt in names else [other for other in names if fnmatchcase(canonical(other), canonical(name))]
        for name, spelt in zip(given, table.find(given), strict=True)
    ]
    if not given:
        cause = "Name the column to predict with --target."
        ticks = tick_columns(table, names)
        if len(ticks) > 2:
            cause += f" For several labels, give it for each yes/no column: {quoted(ticks)}."
    elif all(found):
        target, *more = dict.fromkeys(chain(*found))
        if more:
            return entry | {"target": [target, *more]}
        if looks_like_lists(table, target) or (files is not None and lists_labels(table, files, target)):
            print(f'"{target}" gives an example several labels, so the task is multilabel.')
            return entry | {"target": target, "task": "multilabel"}
        return entry | {"target": target}
    else:
        name = given[found.index([])]
        cause = f'{table.name} has no column "{name}". {suggest(name, names, "")}'.strip()
    if table.headerless:
        cause = f"No header found, so the columns are numbered. {cause}"
    raise UserError(f"{cause}\n{_likely_columns(table, names)}")


def _likely_columns(table: Table, names: list[str]) -> str:
    """Lists columns of classes or amounts: those named like a target, then the last, then by the fewest values."""
    values = {name: table.cells[name][table.cells[name] != ""].value_counts() for name in names}

    def rank(name: str) -> tuple[bool, bool, int]:
        is_amount = bool(OUTCOME_WORDS & {*name_words(name)[-1:]})
        return not _named_like_target([name]), not (is_amount or name == names[-1]), len(values[name])

    def is_likely(name: str) -> bool:
        if len(values[name]) < 2 or values[name].mean() >= 3:
            return len(values[name]) > 1
        guess = guess_column(table, name, None)
        return guess.kind == "number" and guess.role == "input"

    likely = [*islice(filter(is_likely, sorted(names, key=rank)), LISTED_COLUMNS)]
    if not likely:
        return f"No column looks like classes or amounts. The columns are: {', '.join(names)[:500]}"
    lines = ["Likely columns:"]
    for name in likely:
        counts = values[name]
        shown = ", ".join(text[:30] for text in counts.index[:LISTED_VALUES])
        if len(counts) > LISTED_VALUES:
            shown += ", ..."
        lines.append(f"  {name}: {len(counts):,} values ({shown})")
    return "\n".join(lines)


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
