"""Reads new images and tables for a model, and names each example as the outputs do."""

import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd
from tqdm import tqdm

from steadfit.bundle.manifest import Manifest
from steadfit.clutter import is_clutter
from steadfit.data.images.encoding import encode_image
from steadfit.data.images.files import UnreadableImage
from steadfit.data.images.new_rows import read_image_rows
from steadfit.data.tables.drift import drift_warnings
from steadfit.data.tables.files import read_new_file
from steadfit.data.tables.table import Table
from steadfit.data.tables.values import read_columns
from steadfit.errors import UserError
from steadfit.schema.dataset import TABLE_SUFFIXES
from steadfit.schema.inputs import ImageInput, TableInput

BATCH = 256  # images

NamedImage = tuple[str, np.ndarray | str]  # with its pixels, or the reason why it cannot be read


class NewRows(NamedTuple):
    table: Table  # every column, as text
    names: list[str]  # of the table's rows
    rows: pd.DataFrame  # the model's columns, typed, and indexed by each row's position in `table`


def read_images(
    paths: list[Path], spec: ImageInput, sheet: str | None = None, encoding: str = "utf-8"
) -> Iterator[NamedImage]:
    """A path is an image, a folder of images at any depth, or a table of pixels or image bytes."""
    for path in paths:
        if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES:
            prefix = f"{path.as_posix()}, " if len(paths) > 1 else ""
            try:
                yield from ((prefix + row, content) for row, content in read_image_rows(path, spec, sheet, encoding))
            except UserError as error:
                if len(paths) == 1:
                    raise
                yield path.as_posix(), str(error)
        else:
            yield from _read_files(path, spec)


def _read_files(path: Path, spec: ImageInput, above: tuple[Path, ...] = ()) -> Iterator[NamedImage]:
    """`above` has the real paths of the folders that led here."""
    if not path.is_dir():
        try:
            yield path.as_posix(), encode_image(path, spec)
        except UnreadableImage as error:
            yield path.as_posix(), str(error)
        return
    real = path.resolve()
    if any(parent.is_relative_to(real) for parent in above):
        yield path.as_posix(), "it links back to a folder that holds it"
        return
    try:
        children = sorted(child for child in path.iterdir() if not is_clutter(child.name))
    except OSError as error:
        yield path.as_posix(), str(error.strerror)
        return
    for child in children:
        yield from _read_files(child, spec, (*above, real))


def image_batches(images: Iterable[NamedImage]) -> Iterator[tuple[list[str], np.ndarray]]:
    """The names and pixels of the readable images. The others are named on standard error."""
    remaining = iter(tqdm(images, unit=" images", delay=2, leave=False))
    while batch := list(islice(remaining, BATCH)):
        for name, content in batch:
            if isinstance(content, str):
                leave_out(f"{name}: {content}")
        if readable := [(name, content) for name, content in batch if not isinstance(content, str)]:
            names, pixels = zip(*readable, strict=True)
            yield list(names), np.stack(pixels)


def read_tables(
    paths: list[Path], manifest: Manifest, sheet: str | None = None, encoding: str = "utf-8"
) -> list[NewRows]:
    """Warnings go to standard error. Of several files, an unreadable one is named there and left out."""
    spec, tables = manifest.inputs[0], []
    assert isinstance(spec, TableInput)
    for path in paths:
        try:
            table = read_table_file(path, spec, sheet, encoding)
            for number in table.skipped:
                leave_out(f"{path}, row {number}: it looks like a total, a note or a repeated header")
            rows = read_columns(table, manifest.columns)
        except UserError as error:
            if len(paths) == 1:
                raise
            leave_out(f"{path}: {error}")
            continue
        for warning in drift_warnings(rows, manifest.columns):
            say(f"warning: {path}: {warning}", sys.stderr)
        prefix = f"{path.as_posix()}, " if len(paths) > 1 else ""
        tables.append(NewRows(table, [f"{prefix}row {number}" for number in table.cells.index], rows))
    return tables


def read_table_file(path: Path, spec: TableInput, sheet: str | None = None, encoding: str = "utf-8") -> Table:
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise UserError(f"This model reads tables ({', '.join(TABLE_SUFFIXES)}), and {path} is not one.")
    return read_new_file(path, spec, sheet, encoding)


def leave_out(what: str) -> None:
    say(f"warning: left out {what}", sys.stderr)


def say(text: str, file: TextIO | None = None) -> None:
    """Prints above any progress bar. A file's name may hold bytes that are not UTF-8, which are shown as escapes."""
    tqdm.write(text.encode(errors="backslashreplace").decode(), file=file)
