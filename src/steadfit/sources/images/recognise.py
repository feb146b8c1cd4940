"""Notices images in a source whose settings do not say so, and gives the line to paste."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.clutter import is_clutter
from steadfit.errors import UserError, setting_line
from steadfit.inputs.table.text import name_words
from steadfit.schema.dataset import IMAGE_SUFFIXES, DatasetSettings
from steadfit.schema.processed import Finding
from steadfit.sources.images.file_names import FileColumn, FileIndex, file_columns
from steadfit.sources.images.labels import headerless_line, one_hot_columns
from steadfit.sources.images.pixel_table import pixel_columns, pixel_values, shape_of
from steadfit.sources.kinds import likely_labels
from steadfit.sources.tables.blocks import table_blocks
from steadfit.sources.tables.files import read_table
from steadfit.sources.tables.named import likely_target
from steadfit.sources.tables.table import Table

TABLES_TRIED = 3
ROWS_TRIED, ROWS_MATCHED = 200, 20_000
MIN_MATCHES = 20  # fewer names may equal those of a few charts by chance
NEARBY_DEPTH, NEARBY_FOLDERS, NEARBY_FILES = 3, 500, 50_000  # a table may lie in a home folder
MIN_SIDE = 8


@dataclass(frozen=True)
class LabelsFile:
    """A table in a folder of images that names them."""

    name: str
    table: Table
    column: FileColumn

    @property
    def others(self) -> list[str]:
        return [name for name in self.table.cells if name != self.column.name]

    @property
    def line(self) -> str:
        if self.column.lacks_header:
            return f"{setting_line('labels', self.name)}, {headerless_line(self.table, self.column)}"
        one_hot = one_hot_columns(self.table, self.others) == self.others
        target = [] if one_hot else [setting_line("target", likely_target(self.others))]
        return ", ".join([setting_line("labels", self.name), *target])

    def error(self) -> UserError:
        return UserError(
            f"the images are not in class folders, but {self.name} names them. Its other columns are: "
            f"{', '.join(self.others)[:300]}. To take the classes from it, add to the dataset's entry: {self.line}"
        )

    def audit(self, classes: dict[str, str]) -> list[Finding]:
        """`classes` has each file's class by its folder. A column that says the same confirms them."""
        files = [self.column.matches.get(cell, []) for cell in self.table.cells[self.column.name].tolist()]
        folders = np.array([classes.get(own[0], "") if len(own) == 1 else "" for own in files], object)
        if len(set(classes.values())) < 2:
            raise self.error()
        known = folders != ""
        for names in filter(None, [*([name] for name in self.others), one_hot_columns(self.table, self.others)]):
            cells = list(map(tuple, self.table.cells[names][known].to_numpy()))
            if len(set(zip(cells, folders[known], strict=True))) == len(set(cells)) == len(set(folders[known])):
                return []
        message = (
            f"The classes are the names of the folders. {self.name} names the images too, and none of its columns "
            "agrees with the folders. If it holds the classes, name it in `labels`."
        )
        return [Finding(kind="possible_labels", level="warning", message=message, items=[self.name], fix=self.line)]


def find_labels(folder: Path, others: list[str], images: list[str]) -> LabelsFile | None:
    """The table among a folder's other files that names its images."""
    tables = likely_labels(others)[:TABLES_TRIED]
    index = FileIndex(images if tables else [])
    for name in tables:
        with suppress(UserError):
            table = read_table(folder / name)
            if len(table.cells.columns) > 1 and (column := _naming_column(table, list(table.cells), index)):
                return LabelsFile(name, table, column)
    return None


def _naming_column(table: Table, names: list[str], index: FileIndex) -> FileColumn | None:
    """Stricter than for `labels`, since nothing says that the table has to do with these images."""
    for column in file_columns(table, names, index):
        likely = not column.numbered or column.named_after_files or "id" in name_words(column.name)
        if likely and len(column.matches) >= min(len(table.cells) / 2, MIN_MATCHES):
            return column
    return None


def audit_file_names(table: Table, path: Path, settings: DatasetSettings) -> list[Finding]:
    """For a table that is the source. Stops if it names images that lie beside it, unless that column is ignored."""
    passed_over = table.find([settings.target or "", *settings.ignore, *settings.keep])
    top = table.cells.head(ROWS_TRIED)
    names = [name for name in top if name not in passed_over and 2 * top[name].nunique() > len(top)]
    names = [name for name in names if not top[name].str.fullmatch(r"-?[0-9]*[.,][0-9]+").any()]
    images = _images_near(path) if names else []
    sample = replace(table, cells=table.cells.iloc[:: len(table.cells) // ROWS_MATCHED + 1])
    column = _naming_column(sample, names, FileIndex(images)) if images else None
    with_suffix = (name for name in names if top[name].str.lower().str.endswith(IMAGE_SUFFIXES).mean() > 0.5)
    if (name := column.name if column else next(with_suffix, None)) is None:
        return []
    line = f"{setting_line('source', path.parent.as_posix())}, {setting_line('labels', path.name)}"
    ignore = setting_line("ignore", [*settings.ignore, name])
    if column and (column.named_after_files or not column.numbered or len(table.cells.columns) == 2):
        raise UserError(
            f'column "{name}" of {path} names images, such as {next(iter(column.matches.values()))[0]}, and as a table '
            f"none would be opened. To learn from the other columns alone, add {ignore}. To learn from the images, "
            f"write: {line}"
        )
    message = (
        f'Column "{name}" seems to name image files. The model learns from the other columns, and opens no image. '
        f"To learn from the images, put them in the table's folder and write `{line}`. If not, ignore the column."
    )
    return [Finding(kind="names_images", level="warning", message=message, items=[name], beside_scores=True)]


def _images_near(table: Path) -> list[str]:
    names: list[str] = []
    for folder, below, files in islice(os.walk(table.parent), NEARBY_FOLDERS):
        inside = Path(folder).relative_to(table.parent)
        below[:] = sorted(name for name in below if not is_clutter(name)) if len(inside.parts) < NEARBY_DEPTH else []
        names += sorted((inside / name).as_posix() for name in files if name.lower().endswith(IMAGE_SUFFIXES))
        if len(names) > NEARBY_FILES:
            break
    return names


def audit_pixels(cells: pd.DataFrame, target: str | None) -> list[Finding]:
    """For a table that is the source: whether its rows are square images. It works as a table too."""
    columns = pixel_columns(name for name in cells if name.casefold() != str(target).casefold())
    shape = shape_of(len(columns))
    if shape is None or shape[0] < MIN_SIDE:
        return []
    values, _ = pixel_values(cells.head(ROWS_TRIED)[columns], shape)
    like_bytes = ((values >= 0) & (values <= 255) & (values == np.rint(values))).all() and values.max() > 127
    if not (like_bytes or re.match(r"pi?x|[0-9]+x[0-9]+$", columns[0], re.IGNORECASE)):
        return []
    message = (
        f"{len(columns):,} columns look like the pixels of {shape[0]}×{shape[1]} images. They are read as unrelated "
        "columns, so recipes for images cannot be used."
    )
    return [Finding(kind="pixel_table", level="warning", message=message, fix=f"image_size: {shape[0]}")]


def pixels_hint(path: Path, settings: DatasetSettings) -> str:
    """A sentence for a file that is too large for a table, if it holds pixels."""
    with suppress(UserError):
        block = next(table_blocks(path, settings.sheet, settings.encoding, settings.header))
        for finding in audit_pixels(block, settings.target):
            return f" Its rows look like images, which have no such limit. Add to the dataset's entry: {finding.fix}"
    return ""
