"""Reads a folder of images, whose classes are its subfolders or stand in a table.

Where the settings name no table of labels, this looks for one among the images.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from steadfit.data.examples import Examples, Source
from steadfit.data.read.catalog import Catalog, catalog_folders, unlabelled_among
from steadfit.data.read.formats import likely_labels, open_bytes, split_named
from steadfit.data.read.images.file_names import (
    FileColumn,
    ImageFolder,
    list_images,
    naming_column,
)
from steadfit.data.read.images.labels import catalog_labels, label_columns, one_hot_columns
from steadfit.data.read.images.photos import Photo, read_photos
from steadfit.data.read.images.unlabelled import read_unlabelled
from steadfit.data.read.listing import UNREADABLE
from steadfit.data.read.tables.files import read_table
from steadfit.data.read.tables.named import TARGET_WORDS, likely_target
from steadfit.data.read.tables.opening import reading
from steadfit.data.read.tables.table import Table
from steadfit.errors import UserError, setting_line
from steadfit.inputs.table.names import name_words, quoted
from steadfit.schema.base import as_list
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.processed import Finding

TABLES_TRIED = 8
LABELS_NAME = re.compile(r"(?i)label|annot|class|truth|answer|train")  # of a file
SURE_NAMES = {"label", "labels", "class", "classes", "target", "choice", "choices", "class name", "label name"}
WAY_OUT = "For the folders' names as the classes, add: labels: false"


def read_folder(source: Source) -> Examples:
    broken = {name for name, digest in source.files.items() if digest == UNREADABLE}
    folder = list_images(Path(source.settings.source.path), [name for name in source.files if name not in broken])
    settings, findings = _with_labels(folder, source.settings)
    if settings.labels:
        catalog: Catalog = catalog_labels(folder, source._replace(settings=settings))
    else:
        catalog = catalog_folders(folder.images, settings.group, folder.masks)
        catalog.problems["not_images"] = folder.others
    catalog.problems["unreadable"] = [f"{name}: it is a broken link, or may not be read" for name in broken]
    catalog = replace(catalog, findings=findings + catalog.findings)
    root = f"{folder.path.absolute()}{os.sep}"
    photos = [Photo(path, root + path, source.files[path]) for path in catalog.paths]
    found_settings = {"labels": settings.labels, "target": settings.target}
    unlabelled = [
        *catalog.problems.get("to_predict", []),
        *unlabelled_among(catalog.problems.get("unlisted_files", [])),
    ]
    read = partial(read_unlabelled, source, unlabelled) if unlabelled else None
    examples = read_photos(catalog, photos, source)
    return replace(examples, found_settings=found_settings, read_unlabelled=read, unlabelled_names=unlabelled)


@dataclass(frozen=True)
class LabelsFile:
    """A table in a folder of images that names them."""

    folder: ImageFolder
    name: str
    table: Table
    column: FileColumn

    @property
    def others(self) -> list[str]:
        """The columns with a header, but for the one that names the images."""
        return [name for name in self.table.cells if name not in (self.column.name, *self.table.unnamed)]

    @property
    def is_one_hot(self) -> bool:
        return bool(self.others) and one_hot_columns(self.table, self.others) == self.others

    @property
    def possible(self) -> list[str]:
        """The columns that could hold classes. Captions, checksums, one size for all and the splits could not."""
        values = {name: self.table.cells[name].unique().tolist() for name in self.others}
        repeating = [name for name in values if 1 < len(values[name]) <= max(2, len(self.table.cells) / 2)]
        return [name for name in repeating if not all(map(split_named, values[name]))]

    @property
    def named_like_classes(self) -> list[str]:
        return [name for name in self.possible if {*name_words(name)} & {*TARGET_WORDS} - {"y"}]

    @property
    def sure_target(self) -> str | list[str] | None:
        """The target, if it is clear enough to take without asking. Beside class folders, its name must say so."""
        names = self.named_like_classes or (self.others if len(self.others) == 1 else [])
        if self.folder.classes:
            names_most_images = 2 * len(self.column.matches) > len(self.folder.classes)
            if not (names_most_images or "/" in self.name):  # a table in a subfolder may be one of several
                return None
            names = [name for name in names if " ".join(name_words(name.rpartition(".")[2])) in SURE_NAMES]
        elif not names:
            return label_columns(self.table, self.others) or None
        return names[0] if len(names) == 1 else None

    @property
    def may_overrule_folders(self) -> bool:
        """Whether the table may hold the classes in place of the folders.

        Credits or sizes beside cat/ and dog/ are no labels. Beside batch_1/ and batch_2/, any column may be.
        """
        classes = set(self.folder.classes.values())
        are_numbered = len({re.sub(r"[\d\W_]+", "", name) for name in classes} - {""}) == 1
        return bool(
            not classes or are_numbered or self.is_one_hot or self.named_like_classes or LABELS_NAME.search(self.name)
        )

    @property
    def agrees_with_folders(self) -> bool:
        """Whether a likely column of classes sorts the images just as their folders do."""
        classes = self.folder.classes
        matched = [self.column.matches.get(cell, []) for cell in self.table.cells[self.column.name].tolist()]
        folders = np.array([classes.get(files[0], "") if len(files) == 1 else "" for files in matched], object)
        known = folders != ""
        columns = [[name] for name in self.named_like_classes or self.possible]
        for names in filter(None, [*columns, one_hot_columns(self.table, self.others)]):
            cells = list(map(tuple, self.table.cells[names][known].to_numpy()))
            if len(set(zip(cells, folders[known], strict=True))) == len(set(cells)) == len(set(folders[known])) > 1:
                return True
        return False


def labels_beside(folder: ImageFolder, entry: dict[str, Any]) -> LabelsFile | None:
    """The table in the folder that may hold the classes, unless it agrees with the class folders.

    `entry` may have a `target`, `sheet`, `encoding` and `header`.
    """
    found = _tables_naming_images(folder, entry)
    target = as_list(entry.get("target"))
    if target:
        if not found:
            raise UserError(f'`target` names the column "{target[0]}", but no table in {folder.path} names its images.')
        return next((labels for labels in found if labels.table.find(target)[0]), found[0])
    found = [labels for labels in found if labels.possible or not folder.classes]
    found.sort(key=lambda labels: not (labels.is_one_hot or labels.named_like_classes))
    return None if not found or found[0].agrees_with_folders else found[0]


def _tables_naming_images(folder: ImageFolder, entry: dict[str, Any]) -> list[LabelsFile]:
    """The tables that name the images, likeliest first.

    One that mentions the images but cannot be used is an error, since the folders would silently become the classes.
    """
    sheet, encoding, header = entry.get("sheet"), entry.get("encoding", "utf-8"), entry.get("header", True)
    target = as_list(entry.get("target"))
    found = []
    for name in likely_labels(folder.path, folder.others)[:TABLES_TRIED]:
        path = folder.path / name
        try:
            table = read_table(path, sheet, encoding, target, header)
            if len(table.cells.columns) == 1:
                continue
            if column := naming_column(table, [], folder.index):
                found.append(LabelsFile(folder, name, table, column))
            elif LABELS_NAME.search(name):
                raise UserError(f"{path} has no column of file names.")
        except UserError as error:
            if not found and _mentions(path, folder.images):
                raise UserError(f"{error} It names the images, so it may hold their classes. {WAY_OUT}") from None
    return found


def _with_labels(folder: ImageFolder, settings: DatasetSettings) -> tuple[DatasetSettings, list[Finding]]:
    """The settings with the `labels` and `target` that the folder calls for, unless `labels` is set."""
    found = labels_beside(folder, dict(settings)) if settings.labels is None else None
    if found is None:
        return settings, []
    classes = sorted({*folder.classes.values()})
    target = settings.target or (None if found.is_one_hot else found.sure_target)
    # A table with no header is taken too, so that its reader asks for `header: false`.
    if target or found.is_one_hot or (found.column.lacks_header and found.may_overrule_folders):
        message = f"Took the labels from {found.name}, which names the images"
        message += f", and not from the folders {quoted(classes)}. `labels: false` takes those." if classes else "."
        level: Literal["note", "warning"] = "warning" if classes and not settings.target else "note"
        finding = Finding(kind="labels_file", level=level, message=message, items=[found.name])
        return settings.model_copy(update={"labels": found.name, "target": target}), [finding]
    likely = label_columns(found.table, found.others) or likely_target(found.possible or found.others)
    line = f"{setting_line('labels', found.name)}, {setting_line('target', likely)}"
    if not found.may_overrule_folders:
        message = f"The classes are the names of the folders. If {found.name} holds them instead, name it in `labels`."
        finding = Finding(kind="possible_labels", level="warning", message=message, items=[found.name], fix=line)
        return settings, [finding]
    raise UserError(
        f"{found.name} names the images, and may hold their classes. Its other columns are: "
        f"{', '.join(found.others)[:300]}. {WAY_OUT + '. ' if classes else ''}"
        f"To take the classes from it, add to the dataset's entry: {line}"
    )


def _mentions(path: Path, images: list[str]) -> bool:
    """Whether the start of a file holds the names of several images."""
    start = b""
    with suppress(UserError), reading(path), open_bytes(path) as file:
        start = file.read(2**16).replace(b"\0", b"")
    names = {name.rpartition("/")[2] for name in images}
    stems = {name.rpartition(".")[0] for name in names}
    names |= {stem for stem in stems if not stem.isdigit()}
    return len(names & {*re.findall(r"[\w.()-]+", start.decode(errors="replace"))}) > 2
