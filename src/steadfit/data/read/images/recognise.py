"""Notices that a table given as the source names images or holds their pixels, and gives the setting to add."""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.data.read.formats import is_image_file
from steadfit.data.read.images.file_names import FileIndex, naming_column
from steadfit.data.read.images.pixel_table import pixel_columns, pixel_values, shape_of
from steadfit.data.read.tables.files import table_blocks
from steadfit.data.read.tables.table import Table
from steadfit.errors import UserError, setting_line
from steadfit.files import walk
from steadfit.inputs.batch import thinned
from steadfit.schema.base import as_list
from steadfit.schema.dataset import IMAGE_SUFFIXES, DatasetSettings
from steadfit.schema.processed import Finding

ROWS_TRIED, ROWS_MATCHED = 200, 20_000
NEARBY_DEPTH, NEARBY_FOLDERS, NEARBY_FILES = 3, 500, 50_000  # limits, since a table may lie in a home folder
MIN_SIDE = 8


def audit_file_names(table: Table, path: Path, settings: DatasetSettings) -> list[Finding]:
    """Warns of a column that seems to name images, and stops if they lie beside the table. `ignore` turns it off."""
    passed_over = table.find([*settings.targets, *settings.ignore, *settings.keep])
    top = table.cells.head(ROWS_TRIED)
    names = [name for name in top if name not in passed_over and 2 * top[name].nunique() > len(top)]
    names = [name for name in names if not top[name].str.fullmatch(r"-?[0-9]*[.,][0-9]+").any()]
    images = _images_near(path) if names else []
    sample = replace(table, cells=thinned(table.cells, ROWS_MATCHED))
    unlikely = [name for name in top if name not in names]
    column = naming_column(sample, unlikely, FileIndex(images)) if images else None
    with_suffix = (name for name in names if top[name].str.lower().str.endswith(IMAGE_SUFFIXES).mean() > 0.5)
    name = column.name if column else next(with_suffix, None)
    if name is None:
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
    folders = (folder for folder in walk(table.parent, max_depth=NEARBY_DEPTH) if not folder.problem)
    for folder in islice(folders, NEARBY_FOLDERS):
        names += filter(is_image_file, folder.files)
        if len(names) > NEARBY_FILES:
            break
    return names


def audit_pixels(cells: pd.DataFrame, target: str | list[str] | None) -> list[Finding]:
    """Warns if the rows are square images. It is no error, since they can be learnt as a table too."""
    targets = {*map(str.casefold, as_list(target))}
    columns = pixel_columns(name for name in cells if name.casefold() not in targets)
    shape = shape_of(len(columns))
    if shape is None or shape[0] < MIN_SIDE:
        return []
    values = pixel_values(cells.head(ROWS_TRIED)[columns], shape)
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
