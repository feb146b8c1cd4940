"""Reads new images and tables for a model, and names each example as the outputs do."""

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd
from tqdm import tqdm

from steadfit.bundle.manifest import Manifest
from steadfit.clutter import is_clutter
from steadfit.errors import UserError, suggest
from steadfit.inputs.table.drift import drift_warnings
from steadfit.inputs.table.text import quoted
from steadfit.schema.dataset import TABLE_SUFFIXES
from steadfit.schema.inputs import ImageInput, TableInput
from steadfit.sources.images.encoding import encode_image
from steadfit.sources.images.files import UnreadableImage
from steadfit.sources.images.new_rows import read_image_rows
from steadfit.sources.tables.blocks import table_blocks
from steadfit.sources.tables.files import read_new_file
from steadfit.sources.tables.table import Table, table_from_frame
from steadfit.sources.tables.values import read_columns

BATCH = 256  # images
NOT_DATA = "it looks like a total, a note or a repeated header"

NamedImage = tuple[str, np.ndarray | str]  # with its pixels, or the reason why it cannot be read


class BadRow(str):
    """Why the image in a table's row cannot be read. Unlike a stray file in a folder, that row is an example."""


class NewRows(NamedTuple):
    table: Table  # every column, as text
    names: list[str]  # of the table's rows
    rows: pd.DataFrame  # the model's columns, typed, by each row's position in `table`, less the bad rows


def rough_count(paths: list[Path]) -> int:
    """Of the examples there, before any is read. A table's row is taken to fill a thousand bytes."""
    sizes = [path.stat().st_size // 1000 for path in paths if path.suffix.lower() in TABLE_SUFFIXES]
    return len(paths) + sum(sizes) + sum(len(files) for path in paths for _, _, files in os.walk(path))


def read_images(
    paths: list[Path], spec: ImageInput, sheet: str | None = None, encoding: str = "utf-8"
) -> Iterator[NamedImage]:
    """A path is an image, a folder of images at any depth, or a table of pixels or image bytes."""
    for path in paths:
        if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES:
            prefix = f"{path.as_posix()}, " if len(paths) > 1 else ""
            try:
                for row, content in read_image_rows(path, spec, sheet, encoding):
                    yield prefix + row, BadRow(content) if isinstance(content, str) else content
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
            if isinstance(content, BadRow):
                say(f"warning: no answer for {name}: {content}", sys.stderr)
            elif isinstance(content, str):
                leave_out(f"{name}: {content}")
        if readable := [(name, content) for name, content in batch if not isinstance(content, str)]:
            names, pixels = zip(*readable, strict=True)
            yield list(names), np.stack(pixels)


def read_beside_images(path: Path, columns: list[str], sheet: str | None, encoding: str) -> Table:
    """Those columns of a table of images, as text."""
    blocks = []
    for block in table_blocks(path, sheet, encoding, header=None):
        names = require_columns(Table(str(path), block, "frame"), columns)
        blocks.append(block[names].copy())  # a view would keep the pixels in memory
    frame = pd.concat(blocks)
    table = table_from_frame(frame, str(path))
    return replace(table, cells=table.cells.set_axis(frame.index))


def require_columns(table: Table, names: list[str]) -> list[str]:
    """The table's spelling of each."""
    found = table.find(names)
    if None in found:
        name = names[found.index(None)]
        way_out = suggest(name, table.cells, f"It has {quoted(list(table.cells))}.")
        raise UserError(f'{table.name} has no column "{name}". {way_out}')
    return list(dict.fromkeys(map(str, found)))


def read_tables(
    paths: list[Path], manifest: Manifest, sheet: str | None = None, encoding: str = "utf-8"
) -> list[NewRows]:
    """Bad rows and other warnings go to standard error. Of several files, so does an unreadable one."""
    spec, tables = manifest.inputs[0], []
    assert isinstance(spec, TableInput)
    for path in paths:
        try:
            overlong: dict[int, str] = {}
            table = read_new_file(path, spec, sheet, encoding, overlong)
            if 2 * len(overlong) > len(table.cells):  # then the header is at fault
                raise UserError(overlong[min(overlong)])
            for number in table.skipped:
                leave_out(f"{path}, row {number}: {NOT_DATA}")
            faults: dict[int, str] = {}
            rows = read_columns(table, manifest.columns, faults)
            faults |= {row: overlong[number] for row, number in enumerate(table.cells.index) if number in overlong}
            rows = rows.drop(index=list(faults), errors="ignore")
            if faults and rows.empty:
                raise UserError(faults[0])
        except UserError as error:
            if len(paths) == 1:
                raise
            leave_out(f"{path}: {error}")
            continue
        for _, fault in sorted(faults.items()):
            say(f"warning: no answer for {fault}", sys.stderr)
        for warning in drift_warnings(rows, manifest.columns):
            say(f"warning: {path}: {warning}", sys.stderr)
        prefix = f"{path.as_posix()}, " if len(paths) > 1 else ""
        tables.append(NewRows(table, [f"{prefix}row {number}" for number in table.cells.index], rows))
    return tables


def leave_out(what: str) -> None:
    say(f"warning: left out {what}", sys.stderr)


def say(text: str, file: TextIO | None = None) -> None:
    """Prints above any progress bar. A file's name may hold bytes that are not UTF-8, which are shown as escapes."""
    tqdm.write(text.encode(errors="backslashreplace").decode(), file=file)
