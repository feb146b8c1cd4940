"""Reads new images for a model: files, folders at any depth, and tables of pixels or of image bytes."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from steadfit.clutter import is_clutter
from steadfit.errors import UserError
from steadfit.schema.dataset import IMAGE_SUFFIXES
from steadfit.schema.inputs import IMAGE, ImageInput
from steadfit.schema.processed import Labelling
from steadfit.sources.formats import is_table
from steadfit.sources.images.encoding import encode_array, encode_image, white_of
from steadfit.sources.images.files import UnreadableImage
from steadfit.sources.images.given import given_images, sent_image
from steadfit.sources.images.layout import EXPECTED, masks_among
from steadfit.sources.images.new_labels import folder_labels, labels_by_name, plain_table, rows_by_name
from steadfit.sources.images.parquet import NO_BYTES, image_bytes
from steadfit.sources.images.pixel_table import NOT_NUMBERS, new_pixels
from steadfit.sources.images.recognise import audit_pixels
from steadfit.sources.kinds import image_columns
from steadfit.sources.new import (
    REQUEST,
    Labelled,
    LabelReader,
    NewBatch,
    Shown,
    find_targets,
    require_columns,
    row_prefix,
)
from steadfit.sources.request import body_text, json_cells
from steadfit.sources.tables.blocks import join_blocks, table_blocks
from steadfit.sources.tables.table import Table, row_name

BATCH = 256  # images that are decoded at one time
KEPT_BYTES = 2**28  # of a table's images, for the page. A folder's are read again instead.

NamedImage = tuple[str, np.ndarray | str]  # with its pixels, or the reason why it cannot be read


class BadRow(str):
    """Why the image in a table's row cannot be read. Unlike a stray file in a folder, that row is an example."""


@dataclass(frozen=True)
class NewImages:
    spec: ImageInput
    sheet: str | None = None
    encoding: str = "utf-8"

    def from_paths(self, paths: list[Path], keep: list[str]) -> Iterator[NewBatch]:
        kept = self._kept_cells(paths, keep) if keep else {}
        for batch in _batches(self.images(paths)):
            yield replace(
                batch, cells={column: [own.get(name, "") for name in batch.names] for column, own in kept.items()}
            )

    def from_python(self, given: Any) -> Iterator[NewBatch]:
        if isinstance(given, str | os.PathLike) and (Path(given).is_dir() or is_table(Path(given))):
            return self._readable_in(Path(given))
        return _stacked(*given_images(given, self.spec))

    def from_frame(self, request: pd.DataFrame) -> Iterator[NewBatch]:
        return self._sent([*request[IMAGE]])[1]

    def from_json(self, body: bytes) -> tuple[int, Iterator[NewBatch]]:
        return self._sent(json_cells(body, {IMAGE: "image"})[IMAGE])

    def from_csv(self, body: bytes) -> tuple[int, Iterator[NewBatch]]:
        try:  # an image in base64 is longer than a table's cell may be
            files = pd.read_csv(io.StringIO(body_text(body)), usecols=[IMAGE], dtype=str, keep_default_na=False)
        except ValueError:
            raise UserError(f'The body is not CSV with a column "{IMAGE}", which holds each file in base64.') from None
        return self._sent(files[IMAGE].tolist())

    def source_of(self, path: Path, labelling: Labelling) -> Path:
        """Where the dataset had a table of labels, a new one stands for the folder that holds it and its images."""
        if not (labelling.table and path.is_file() and is_table(path)) or image_columns(path):
            return path
        first = next(table_blocks(path, self.sheet, self.encoding, header=None))
        return path if audit_pixels(first, labelling.target) else path.parent

    def labelled(self, path: Path, labels: LabelReader, answer: Callable[[NewBatch], None]) -> Labelled:
        source, table = self.source_of(path, labels.labelling), None
        if source.is_file():
            if not is_table(source):
                raise UserError(f"{path} has no labels. Give a folder or a table of images. {EXPECTED}")
            table = plain_table(source, self.sheet, self.encoding)
            target = find_targets(table, labels.labelling, [])
        names, unreadable, tables, kept = self._answer_all(source, answer)
        if table is None:
            found, groups, read = folder_labels(source, path, names, tables, labels, self.sheet, self.encoding)
            listed = {name for _, own in read for name in own}
            unreadable = sorted({*unreadable, *listed} - {*names}) if listed else unreadable
        else:
            read = [(table, rows := [*map(row_name, table.cells.index)])]
            found, groups = labels_by_name(table, target, rows, names, labels)

        def shown(index: int) -> Shown:
            if table is None:
                return encode_image(names[index], self.spec), ()
            return kept[index] if index < len(kept) else None, ()

        return Labelled(names, found, groups, unreadable, shown, table=rows_by_name(read, names) if read else None)

    def images(self, paths: list[Path]) -> Iterator[NamedImage]:
        for path in paths:
            if not (path.is_file() and is_table(path)):
                yield from self._folder(path)
                continue
            try:
                yield from ((row_prefix(path, paths) + row_name(row), content) for row, content in self._rows(path))
            except UserError as error:
                if len(paths) == 1:
                    raise
                yield path.as_posix(), str(error)

    def _folder(self, path: Path) -> Iterator[NamedImage]:
        """Or one file."""
        files = dict(_walk(path))
        inside = {file.relative_to(path).as_posix(): file for file in files}
        masks = masks_among([name for name in inside if name.lower().endswith(IMAGE_SUFFIXES)])
        files |= {inside[name]: "it is named like a segmentation mask" for name in masks}
        for file, problem in files.items():
            yield file.as_posix(), problem or _attempt(str, encode_image, file, self.spec)

    def _rows(self, path: Path) -> Iterator[tuple[int, np.ndarray | str]]:
        if image_columns(path):
            for row, file in enumerate(image_bytes(path, []), 1):
                yield row, BadRow(NO_BYTES) if file is None else _attempt(BadRow, encode_image, file, self.spec)
            return
        rows = partial(new_pixels, path, (self.spec.height, self.spec.width), self.sheet, self.encoding)
        white = None if self.spec.white or self.spec.value_range else white_of(values for _, values in rows())
        for row, values in rows():
            is_sound = np.isfinite(values).all()
            yield row, _attempt(BadRow, encode_array, values, white, self.spec) if is_sound else BadRow(NOT_NUMBERS)

    def _kept_cells(self, paths: list[Path], keep: list[str]) -> dict[str, dict[str, str]]:
        """By column, as the first table spells it, and then by the row's name."""
        kept: dict[str, dict[str, str]] = {}
        for path in paths:
            if path.is_dir() or not is_table(path):
                raise UserError(
                    f"--keep carries over a table's columns, and {path} is not a table. Leave the option out."
                )
            blocks = table_blocks(path, self.sheet, self.encoding, header=None)
            cells = join_blocks(
                (own[require_columns(Table(str(path), own, "frame"), keep)] for own in blocks), path
            ).cells
            names = [row_prefix(path, paths) + row_name(row) for row in cells.index]
            for column, (_, own) in zip([*kept] or [*cells], cells.items(), strict=False):
                kept.setdefault(column, {}).update(zip(names, own.tolist(), strict=True))
        return kept

    def _readable_in(self, path: Path) -> Iterator[NewBatch]:
        """A folder's images are named by their paths, and a table's by their places in it."""
        skipped, count, is_folder = [], 0, path.is_dir()
        for part in _in_parts(enumerate(self.images([path]))):
            skipped += [f"Left out {name}: {own}" for _, (name, own) in part if isinstance(own, str)]
            read = {name if is_folder else place: own for place, (name, own) in part if not isinstance(own, str)}
            count += len(read)
            yield NewBatch([*read], np.array([*read.values()]))
        if not count:
            raise UserError(" ".join([f"There is no image that can be read in {path}.", *skipped[:1]]))
        yield NewBatch([], np.array([]), skipped)

    def _sent(self, files: list[Any]) -> tuple[int, Iterator[NewBatch]]:
        if not files:
            raise UserError(f"{REQUEST} has no rows.")
        images = (sent_image(row, file, self.spec) for row, file in enumerate(files, 1))
        return len(files), _stacked(images, pd.RangeIndex(len(files)))

    def _answer_all(
        self, source: Path, answer: Callable[[NewBatch], None]
    ) -> tuple[list[str], list[str], list[str], list[np.ndarray]]:
        """Names the readable images, the others, and the tables among them. Also gives a table's first images."""
        names: list[str] = []
        kept: list[np.ndarray] = []
        unreadable: list[str] = []
        tables = []

        def images() -> Iterator[NamedImage]:
            for name, content in self.images([source]):
                if is_table(Path(name)):
                    tables.append(name)
                else:
                    (unreadable if isinstance(content, str) else names).append(name)
                    yield name, content

        room = KEPT_BYTES // np.prod(self.spec.shape) if source.is_file() else 0
        for batch in _batches(images()):
            answer(batch)
            kept += list(np.array(batch.x[: room - len(kept)]))
        if not names:
            raise UserError(f"{source} holds no readable image. {EXPECTED}")
        return names, unreadable, tables, kept


def _walk(path: Path, above: tuple[Path, ...] = ()) -> Iterator[tuple[Path, str]]:
    """Each file with "", and each folder that cannot be entered with the cause. `above` are those that led here."""
    if not path.is_dir():
        yield path, ""
        return
    real = path.resolve()
    if any(parent.is_relative_to(real) for parent in above):
        yield path, "it links back to a folder that holds it"
        return
    try:
        children = sorted(child for child in path.iterdir() if not is_clutter(child.name))
    except OSError as error:
        yield path, str(error.strerror)
        return
    for child in children:
        yield from _walk(child, (*above, real))


def _attempt(reason: type[str], encode: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray | str:
    try:
        return encode(*arguments)
    except UnreadableImage as error:
        return reason(error)


def _in_parts(items: Iterable[Any]) -> Iterator[list[Any]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, BATCH)), [])


def _stacked(images: Iterable[np.ndarray], names: pd.Index) -> Iterator[NewBatch]:
    for number, part in enumerate(_in_parts(images)):
        yield NewBatch(names[number * BATCH : (number + 1) * BATCH], np.stack(part))


def _batches(images: Iterable[NamedImage]) -> Iterator[NewBatch]:
    for part in _in_parts(tqdm(images, unit=" images", delay=2, leave=False)):
        examples = [(name, own) for name, own in part if isinstance(own, np.ndarray | BadRow)]
        yield NewBatch(
            names=[name for name, _ in examples],
            x=np.array([own for _, own in examples if not isinstance(own, BadRow)]),
            warnings=[
                f"{'no answer for' if isinstance(own, BadRow) else 'left out'} {name}: {own}"
                for name, own in part
                if isinstance(own, str)
            ],
            unread={row for row, (_, own) in enumerate(examples) if isinstance(own, BadRow)},
        )
