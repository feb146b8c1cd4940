"""Reads a table with one image in each row and one pixel in each column, such as Kaggle's label,pixel0,…"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.data.examples import Examples, Source
from steadfit.data.read.formats import table_format
from steadfit.data.read.images.arrays import check_disk, examples_from_arrays, move_to_front
from steadfit.data.read.images.rows import catalog_rows, examples_from_catalog
from steadfit.data.read.tables.files import join_blocks, table_blocks
from steadfit.data.read.tables.folder import read_table_files
from steadfit.data.read.tables.table import Table, row_name
from steadfit.errors import SettingError, UserError
from steadfit.inputs.table.names import canonical
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.processed import Finding

NOT_NUMBERS = "some of its pixels are empty or not numbers"
PLANES_RATIO = 0.7  # images that are this much smoother when read as three planes were saved as planes

Shape = tuple[int, int, int]


def pixel_columns(names: Iterable[str]) -> list[str]:
    """The columns whose names differ only in their numbers, in the order of those, if they are most of all."""
    names = list(names)
    families = defaultdict(list)
    for name in names:
        families[re.sub(r"[0-9]+", "0", name)].append(name)
    family = max(families.values(), key=len, default=[])
    if 2 * len(family) <= len(names):
        return names
    return sorted(family, key=lambda name: [int(number) for number in re.findall(r"[0-9]+", name)])


def shape_of(count: int, size: tuple[int, int] | None = None) -> Shape | None:
    """The shape of an image with that many values, in grey or in colour. Without a size, it is square."""
    for channels in (1, 3):
        height, width = size or (math.isqrt(count // channels),) * 2
        if count and height * width * channels == count:
            return height, width, channels
    return None


def pixel_values(block: pd.DataFrame, shape: Shape) -> np.ndarray:
    """The rows as float32 images. One with an empty or unreadable cell has NaN."""
    cells = block.to_numpy()
    values = np.full(cells.shape, np.nan, np.float32)
    for row, pixels in enumerate(cells):
        try:
            values[row] = pixels.astype(np.float32)
        except (ValueError, TypeError):
            with suppress(ValueError):  # a comma after a leading 0, or not before three digits, is a decimal mark
                values[row] = [float(re.sub(r"(?<=^0),|,(?!\d{3}$)", ".", str(cell))) for cell in pixels]
    return values.reshape(-1, *shape)


def read_pixel_table(source: Source) -> Examples:
    settings, scratch = source.settings, source.scratch
    place = Path(settings.source.path)
    raw = scratch / "table.bin"
    shapes: set[Shape] = set()
    usable: dict[str, pd.Series] = {}  # by file and row, in the order of the images in `raw`

    def read_file(path: Path, settings: DatasetSettings) -> Table:
        """Appends the pixels to `raw`, and gives the other columns."""
        others: list[pd.DataFrame] = []
        sound = []
        with raw.open("ab") as file:
            for block in table_blocks(path, settings.sheet, settings.encoding, settings.header):
                if not others:
                    columns, shape = _find_pixels(path, block.columns.tolist(), settings)
                    shapes.add(shape)
                values = pixel_values(block[columns], shape)
                check_disk(scratch, 2 * values.nbytes)
                file.write(values.tobytes())
                others.append(block.drop(columns=columns).copy())  # a view would keep the pixels in memory
                sound.append(pd.Series(np.isfinite(values).all(axis=(1, 2, 3)), block.index))
        usable[path.name] = pd.concat(sound)
        table = join_blocks(others, path)
        return table if table_format(path) == ".parquet" else replace(table, typed=None)  # only Parquet has types

    table, given, findings = read_table_files(place, settings, read_file)
    if len(shapes) > 1:
        raise UserError(f"some files of {place} hold grey images and others colour. Give them the same columns.")
    catalog = catalog_rows(table, [*map(row_name, table.cells.index)], given, source)

    stored = pd.concat(usable) if place.is_dir() else usable[place.name]
    places = stored.index.get_indexer(catalog.table.cells.index)  # of the catalog's images in `raw`
    names = np.array(catalog.paths, object)
    sound = stored.to_numpy()[places]
    if not sound.any():
        raise UserError(f"{place} has no usable image. See {names[0]}: {NOT_NUMBERS}.")
    if unsound := [f"{name}: {NOT_NUMBERS}" for name in names[~sound]]:
        count = len(unsound)
        message = f"Rows left out because a pixel is empty or not a number: {count:,}."
        finding = Finding(kind="unreadable", level="warning", message=message, items=unsound, rows_left_out=count)
        findings.append(finding)
    x = move_to_front(np.memmap(raw, np.float32, "r+", shape=(len(stored), *min(shapes))), places[sound])
    _refuse_planes(x[:100], place)
    images = examples_from_arrays({place.name: x}, names[sound].tolist(), settings, scratch)
    return examples_from_catalog(catalog, np.flatnonzero(sound), images).noting(findings)


def _find_pixels(path: Path, names: list[str], settings: DatasetSettings) -> tuple[list[str], Shape]:
    taken = {*map(canonical, settings.targets + settings.other_columns)}
    others = [name for name in names if canonical(name) not in taken]
    columns = pixel_columns(others)
    # In a test file with no header and no labels, the target's place holds a pixel.
    for candidate in (columns, others, [] if settings.header else names):
        if shape := shape_of(len(candidate), settings.image_size):
            return candidate, shape
    height, width = settings.image_size or (0, 0)
    square = shape_of(len(columns))
    way_out = f"Write: image_size: {square[0]}" if square else "Correct it, or name the other columns in `ignore`."
    raise SettingError(
        f"is {height}×{width}, which in a table takes {height * width:,} columns of pixels, or three times as many "
        f"for colour. {path} has {len(columns):,}. "
        + (way_out if len(columns) > 15 else "If it is not a table of pixels, remove the setting."),
        "image_size",
    )


def _refuse_planes(x: np.ndarray, source: Path) -> None:
    """Refuses colours that were saved plane by plane. Neighbouring pixels are alike only in the right order."""
    n, height, width, channels = x.shape
    if channels == 1 or height == 1:
        return
    as_planes = np.abs(np.diff(x.reshape(n, channels, height, width), axis=2)).mean()
    if as_planes < PLANES_RATIO * np.abs(np.diff(x, axis=1)).mean():
        raise UserError(
            f"{source} seems to list all red values, then all green, then all blue. A table needs the three values of "
            f"each pixel side by side. Reorder it, or save an .npz file whose x has shape (n, 3, {height}, {width})."
        )


def new_pixels(path: Path, size: tuple[int, int], sheet: str | None, encoding: str) -> Iterator[tuple[int, np.ndarray]]:
    """Each row's number and its image, float32 with NaN for a bad cell, from a file that may also have labels."""
    columns: list[str] = []
    for block in table_blocks(path, sheet, encoding, header=None):
        columns = columns or pixel_columns(block.columns)
        shape = shape_of(len(columns), size) or shape_of(len(columns))
        if shape is None or (shape[:2] != size and shape[0] < 4):
            raise UserError(
                f"{path} is no table of images. The model takes {size[0]}×{size[1]} pixels, in columns named like "
                f"pixel0 and pixel1, and this has {len(columns):,} such columns. With no header, leave out the labels."
            )
        yield from zip(block.index, pixel_values(block[columns], shape), strict=True)
