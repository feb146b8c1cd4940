"""Finds a file of labels among a folder's images, where the settings name none."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from steadfit.errors import UserError, setting_line
from steadfit.inputs.table.text import name_words, quoted
from steadfit.schema.base import as_list
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.processed import Finding
from steadfit.sources.formats import open_bytes
from steadfit.sources.images.file_names import FileColumn, FileIndex, file_columns
from steadfit.sources.images.labels import headerless_line, label_columns, one_hot_columns
from steadfit.sources.images.layout import folder_of, masks_among, read_layout, unlabelled_among
from steadfit.sources.kinds import likely_labels, split_named
from steadfit.sources.tables.files import read_table
from steadfit.sources.tables.named import TARGET_WORDS, likely_target
from steadfit.sources.tables.opening import reading
from steadfit.sources.tables.table import Table

TABLES_TRIED = 8
MIN_MATCHES = 20  # fewer names may equal those of a few charts by chance
LABELS_NAME = re.compile(r"(?i)label|annot|class|truth|answer|train")  # of a file
SURE_NAMES = {"label", "labels", "class", "classes", "target", "choice", "choices", "class name", "label name"}
WAY_OUT = "For the folders' names as the classes, add: labels: false"


@dataclass(frozen=True)
class LabelsFile:
    """A table in a folder of images that names them."""

    name: str
    table: Table
    column: FileColumn

    @property
    def others(self) -> list[str]:
        return [name for name in self.table.cells if name not in (self.column.name, *self.table.unnamed)]

    @property
    def is_one_hot(self) -> bool:
        return bool(self.others) and one_hot_columns(self.table, self.others) == self.others

    @property
    def possible(self) -> list[str]:
        """The columns that could hold classes. Captions, checksums, one size for all and the splits could not."""
        values = {name: self.table.cells[name].unique().tolist() for name in self.others}
        repeating = [name for name, own in values.items() if 1 < len(own) <= max(2, len(self.table.cells) / 2)]
        return [name for name in repeating if not all(map(split_named, values[name]))]

    @property
    def named_like_classes(self) -> list[str]:
        return [name for name in self.possible if {*name_words(name)} & {*TARGET_WORDS} - {"y"}]

    def sure_target(self, classes: dict[str, str]) -> str | list[str] | None:
        """The columns to take unasked. To overrule the folders' `classes`, one has to be plainly meant for that."""
        if not (classes or self.named_like_classes) and (labels := label_columns(self.table, self.others)):
            return labels
        names = self.named_like_classes or (self.others if len(self.others) == 1 else [])
        if classes:
            names = [name for name in names if " ".join(name_words(name.rpartition(".")[2])) in SURE_NAMES]
        is_whole = not classes or 2 * len(self.column.matches) > len(classes) or "/" in self.name
        return names[0] if len(names) == 1 and is_whole else None

    def may_overrule(self, classes: dict[str, str]) -> bool:
        """Credits or sizes beside cat/ and dog/ are no labels. Beside batch_1/ and batch_2/, any column may be."""
        are_numbered = len({re.sub(r"[\d\W_]+", "", name) for name in classes.values()} - {""}) == 1
        return bool(
            not classes or are_numbered or self.is_one_hot or self.named_like_classes or LABELS_NAME.search(self.name)
        )

    def agrees_with(self, classes: dict[str, str]) -> bool:
        """`classes` has each file's class by its folder. They stand if the table's likeliest column says the same."""
        files = [self.column.matches.get(cell, []) for cell in self.table.cells[self.column.name].tolist()]
        folders = np.array([classes.get(own[0], "") if len(own) == 1 else "" for own in files], object)
        known = folders != ""
        columns = [[name] for name in self.named_like_classes or self.possible]
        for names in filter(None, [*columns, one_hot_columns(self.table, self.others)]):
            cells = list(map(tuple, self.table.cells[names][known].to_numpy()))
            if len(set(zip(cells, folders[known], strict=True))) == len(set(cells)) == len(set(folders[known])) > 1:
                return True
        return False


def labels_beside(folder: Path, others: list[str], images: list[str], entry: dict[str, Any]) -> LabelsFile | None:
    """The table among the folder's `others` that may hold the classes, unless it agrees with the folders.

    `entry` may have a `target`, `sheet`, `encoding` and `header`.
    """
    tables, target = likely_labels(folder, others)[:TABLES_TRIED], as_list(entry.get("target"))
    index, reading_as = FileIndex(images if tables else []), (entry.get("sheet"), entry.get("encoding", "utf-8"))
    found = []
    for name in tables:
        try:
            table = read_table(folder / name, *reading_as, target, entry.get("header", True))
        except UserError as error:
            cause = str(error) if _mentions(folder / name, images) else ""
        else:
            if len(table.cells.columns) > 1 and (column := naming_column(table, list(table.cells), index)):
                found.append(LabelsFile(name, table, column))
                continue
            is_meant = len(table.cells.columns) > 1 and LABELS_NAME.search(name) and _mentions(folder / name, images)
            cause = f"{folder / name} has no column of file names." if is_meant else ""
        if cause and not found:
            raise UserError(f"{cause} It names the images, so it may hold their classes. {WAY_OUT}")
    if target:
        if not found:
            raise UserError(f'`target` names the column "{target[0]}", but no table in {folder} names its images.')
        return next((own for own in found if own.table.find(target)[0]), found[0])
    classes = folder_classes(images) if found else {}
    found = [own for own in found if own.possible or not classes]
    found.sort(key=lambda own: not (own.is_one_hot or own.named_like_classes))
    return None if not found or found[0].agrees_with(classes) else found[0]


def folder_classes(images: list[str]) -> dict[str, str]:
    """Each image's class by its folder, or nothing if that gives fewer than two."""
    with suppress(UserError):
        positions = read_layout({*map(folder_of, {*images} - masks_among(images) - unlabelled_among(images))})[0]
        if len({position.label for position in positions.values()}) > 1:
            return {name: at.label for name in images if (at := positions.get(folder_of(name)))}
    return {}


def with_labels(
    settings: DatasetSettings, others: list[str], images: list[str]
) -> tuple[DatasetSettings | None, list[Finding]]:
    """The settings with the `labels` and `target` that the folder calls for, if it does."""
    found = labels_beside(Path(settings.source.path), others, images, dict(settings))
    if found is None:
        return None, []
    classes, items = folder_classes(images), [found.name]
    target = settings.target or (None if found.is_one_hot else found.sure_target(classes))
    if (target or found.is_one_hot) and not found.column.lacks_header:
        folders = quoted(sorted({*classes.values()}))
        message = f"Took the labels from {found.name}, which names the images"
        message += f", and not from the folders {folders}. `labels: false` takes those." if classes else "."
        level: Literal["note", "warning"] = "warning" if classes and not settings.target else "note"
        finding = Finding(kind="labels_file", level=level, message=message, items=items)
        return settings.model_copy(update={"labels": found.name, "target": target}), [finding]
    line = setting_line(
        "target", label_columns(found.table, found.others) or likely_target(found.possible or found.others)
    )
    line = headerless_line(found.table, found.column) if found.column.lacks_header else line
    line = f"{setting_line('labels', found.name)}, {line}"
    if not found.may_overrule(classes):
        message = f"The classes are the names of the folders. If {found.name} holds them instead, name it in `labels`."
        return None, [Finding(kind="possible_labels", level="warning", message=message, items=items, fix=line)]
    raise UserError(
        f"{found.name} names the images, and may hold their classes. Its other columns are: "
        f"{', '.join(found.others)[:300]}. {WAY_OUT + '. ' if classes else ''}"
        f"To take the classes from it, add to the dataset's entry: {line}"
    )


def naming_column(table: Table, names: list[str], index: FileIndex) -> FileColumn | None:
    """Stricter than for `labels`, since nothing says that the table has to do with these images."""
    for column in file_columns(table, names, index):
        likely = not column.numbered or column.named_after_files or "id" in name_words(column.name)
        if likely and len(column.matches) >= min(len(table.cells) / 2, MIN_MATCHES):
            return column
    return None


def _mentions(path: Path, images: list[str]) -> bool:
    """Whether the start of a file holds the names of several images."""
    start = b""
    with suppress(UserError), reading(path), open_bytes(path) as file:
        start = file.read(2**16).replace(b"\0", b"")
    names = {name.rpartition("/")[2] for name in images}
    names |= {stem for name in names if not (stem := name.rpartition(".")[0]).isdigit()}
    return len(names & {*re.findall(r"[\w.()-]+", start.decode(errors="replace"))}) > 2
