"""Reads new images for a model, with or without labels: files, folders, and tables of pixels or of image bytes."""

import io
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from tqdm import tqdm

from steadfit.data.read.catalog import EXPECTED, Catalog, catalog_new_folders, path_groups
from steadfit.data.read.formats import image_columns, is_image_file, is_table, likely_labels
from steadfit.data.read.images.file_names import (
    ImageFolder,
    differ_only_by_split,
    file_columns,
    list_images,
    masks_among,
    row_files,
    table_split,
)
from steadfit.data.read.images.files import UnreadableImage, encode_array, encode_image, white_of
from steadfit.data.read.images.folder import LabelsFile
from steadfit.data.read.images.given import given_images, sent_images
from steadfit.data.read.images.labels import ONE_HOT, join_one_hot, one_hot_columns
from steadfit.data.read.images.parquet import image_bytes, plain_columns
from steadfit.data.read.images.pixel_table import NOT_NUMBERS, new_pixels, pixel_columns
from steadfit.data.read.images.recognise import audit_pixels
from steadfit.data.read.new import (
    REQUEST,
    Labelled,
    LabelReader,
    NewBatch,
    Shown,
    body_text,
    column_groups,
    find_targets,
    json_cells,
    require_columns,
    row_prefix,
)
from steadfit.data.read.tables.files import join_blocks, read_table, table_blocks
from steadfit.data.read.tables.table import FileRow, Table, row_name
from steadfit.errors import UserError
from steadfit.files import walk
from steadfit.schema.inputs import IMAGE, ImageInput
from steadfit.schema.processed import Labelling

BATCH = 256  # images that are decoded at one time
KEPT_BYTES = 2**28  # of a table's images stay in memory for the page. A folder's are read again instead.
NO_BYTES = "its row holds no image bytes"

Item = TypeVar("Item")
with_progress = partial(tqdm, unit=" images", delay=2, leave=False)


class NewImage(NamedTuple):
    name: str
    pixels: np.ndarray | None
    problem: str = ""  # why there are no pixels
    is_row: bool = False  # unlike a stray file in a folder, a table's bad row keeps its place among the answers


@dataclass(frozen=True)
class NewImages:
    spec: ImageInput
    sheet: str | None = None
    encoding: str = "utf-8"

    def from_paths(self, paths: list[Path], keep: list[str]) -> Iterator[NewBatch]:
        kept = self._kept_cells(paths, keep) if keep else {}
        for part in _in_parts(with_progress(self.images(paths))):
            batch = _batch(part)
            cells = {column: [by_row.get(name, "") for name in batch.names] for column, by_row in kept.items()}
            yield replace(batch, cells=cells)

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
        source = self.source_of(path, labels.labelling)
        if source.is_dir():
            files = _files_in(source)
            inside = [file.relative_to(source).as_posix() for file, problem in files.items() if not problem]
            catalog = _catalog_folder(list_images(source, inside), path, labels, self.sheet, self.encoding)
            images = self._files({file: problem for file, problem in files.items() if not is_table(file)})
        else:
            catalog = self._catalog_rows(source, labels)
            images = self.images([source])
        names = []
        unreadable = set()
        kept: list[np.ndarray | None] = []
        room = 0 if source.is_dir() else KEPT_BYTES // np.prod(self.spec.shape)
        for part in _in_parts(with_progress(images)):
            answer(_batch(part))
            kept += [image.pixels for image in part if not image.problem][: room - len(kept)]
            names += [image.name for image in part if not image.problem]
            unreadable |= {image.name for image in part if image.problem}
        if not names:
            raise UserError(f"{source} holds no readable image. {EXPECTED}")
        paths = names
        if source.is_dir():
            paths = [Path(name).relative_to(source).as_posix() for name in names]
            unreadable |= {(source / missing).as_posix() for missing in {*catalog.paths} - {*paths}}
        catalog = _one_row_each(catalog, paths, labels)

        def shown(index: int) -> Shown:
            if source.is_dir():
                return encode_image(names[index], self.spec), ()
            return kept[index] if index < len(kept) else None, ()

        return Labelled(names, [*catalog.targets], catalog.groups, sorted(unreadable), shown, table=catalog.table)

    def images(self, paths: list[Path]) -> Iterator[NewImage]:
        """Decodes all that these paths hold, one image at a time."""
        for path in paths:
            if not (path.is_file() and is_table(path)):
                yield from self._files(_files_in(path))
                continue
            try:
                for image in self._rows(path):
                    yield image._replace(name=row_prefix(path, paths) + image.name, is_row=True)
            except UserError as error:
                if len(paths) == 1:
                    raise
                yield NewImage(path.as_posix(), None, str(error))

    def _files(self, files: dict[Path, str]) -> Iterator[NewImage]:
        for file, problem in files.items():
            name = file.as_posix()
            yield NewImage(name, None, problem) if problem else _decoded(name, encode_image, file, self.spec)

    def _rows(self, path: Path) -> Iterator[NewImage]:
        if image_columns(path):
            for row, file in enumerate(image_bytes(path, []), 1):
                name = row_name(row)
                yield NewImage(name, None, NO_BYTES) if file is None else _decoded(name, encode_image, file, self.spec)
            return
        rows = partial(new_pixels, path, (self.spec.height, self.spec.width), self.sheet, self.encoding)
        white = None if self.spec.white or self.spec.value_range else white_of(values for _, values in rows())
        for row, values in rows():
            if np.isfinite(values).all():
                yield _decoded(row_name(row), encode_array, values, white, self.spec)
            else:
                yield NewImage(row_name(row), None, NOT_NUMBERS)

    def _catalog_rows(self, source: Path, labels: LabelReader) -> Catalog:
        if not is_table(source):
            raise UserError(f"{source} has no labels. Give a folder or a table of images. {EXPECTED}")
        if image_columns(source):
            table = plain_columns(source)
        else:
            blocks = table_blocks(source, self.sheet, self.encoding, header=None)
            table = join_blocks((block.drop(columns=pixel_columns(block.columns)) for block in blocks), source)
        targets = labels.read(table, find_targets(table, labels.labelling, []))
        return Catalog([*map(row_name, table.cells.index)], targets, table=table)

    def _kept_cells(self, paths: list[Path], keep: list[str]) -> dict[str, dict[str, str]]:
        """The cells to copy to the answers: by column, as the first table spells it, and then by the row's name."""
        kept: dict[str, dict[str, str]] = {}
        for path in paths:
            if path.is_dir() or not is_table(path):
                raise UserError(
                    f"--keep carries over a table's columns, and {path} is not a table. Leave the option out."
                )
            blocks = table_blocks(path, self.sheet, self.encoding, header=None)
            wanted = (block[require_columns(Table(str(path), block, "frame"), keep)] for block in blocks)
            cells = join_blocks(wanted, path).cells
            names = [row_prefix(path, paths) + row_name(row) for row in cells.index]
            for column, (_, values) in zip([*kept] or [*cells], cells.items(), strict=False):
                kept.setdefault(column, {}).update(zip(names, values.tolist(), strict=True))
        return kept

    def _readable_in(self, path: Path) -> Iterator[NewBatch]:
        """Batches of the readable images. A folder's are named by their paths, and a table's by their positions."""
        skipped, count = [], 0
        for part in _in_parts(enumerate(self.images([path]))):
            skipped += [f"Left out {image.name}: {image.problem}" for _, image in part if image.problem]
            read = {place if image.is_row else image.name: image.pixels for place, image in part if not image.problem}
            count += len(read)
            yield NewBatch([*read], np.array([*read.values()]))
        if not count:
            raise UserError(" ".join([f"There is no image that can be read in {path}.", *skipped[:1]]))
        yield NewBatch([], np.array([]), skipped)

    def _sent(self, files: list[Any]) -> tuple[int, Iterator[NewBatch]]:
        if not files:
            raise UserError(f"{REQUEST} has no rows.")
        return len(files), _stacked(sent_images(files, self.spec), pd.RangeIndex(len(files)))


def _files_in(path: Path) -> dict[Path, str]:
    """Maps the files in a folder, or one file, to "" or to the reason to pass each over. Links are followed."""
    if not path.is_dir():
        return {path: ""}
    problems: dict[str, str] = {}
    for folder in walk(path, follow_links=True):
        problems |= {folder.path: folder.problem} if folder.problem else dict.fromkeys(folder.files, "")
    masks = masks_among(list(filter(is_image_file, problems)))
    problems |= dict.fromkeys(masks, "it is named like a segmentation mask")
    return dict(sorted((path / name, problem) for name, problem in problems.items()))


def _decoded(name: str, encode: Callable[..., np.ndarray], *arguments: Any) -> NewImage:
    try:
        return NewImage(name, encode(*arguments))
    except UnreadableImage as error:
        return NewImage(name, None, str(error))


def _in_parts(items: Iterable[Item]) -> Iterator[list[Item]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, BATCH)), [])


def _stacked(images: Iterable[np.ndarray], names: pd.Index) -> Iterator[NewBatch]:
    for number, part in enumerate(_in_parts(images)):
        yield NewBatch(names[number * BATCH : (number + 1) * BATCH], np.stack(part))


def _batch(images: list[NewImage]) -> NewBatch:
    examples = [image for image in images if image.is_row or not image.problem]
    return NewBatch(
        names=[image.name for image in examples],
        x=np.array([image.pixels for image in examples if not image.problem]),
        warnings=[
            f"{'no answer for' if image.is_row else 'left out'} {image.name}: {image.problem}"
            for image in images
            if image.problem
        ],
        unread={row for row, image in enumerate(examples) if image.problem},
    )


def _catalog_folder(folder: ImageFolder, given: Path, labels: LabelReader, sheet: str | None, encoding: str) -> Catalog:
    """Takes the labels from a table or from the folders, as the model's dataset did.

    `given` is the folder, or a table of labels in it. A row whose file is missing has its cell as the path.
    """
    labelling = labels.labelling
    if labels.known and not (labelling.table or labelling.target):  # the model learnt from class folders
        return catalog_new_folders(folder.path, folder.images, labels)
    names = likely_labels(folder.path, folder.others) if given == folder.path else [given.name]
    tables: dict[str, Table] = {}
    paths, targets = [], []
    for name in sorted(names, key=lambda name: name != labelling.table):
        first = next(iter(tables), name)  # the first that names the images is joined by those like it
        if not (differ_only_by_split(first, name) or Path(first).name == Path(name).name):
            continue
        table = read_table(folder.path / name, sheet, encoding, labelling.targets, labelling.header)
        lacks_labels = labelling.target and not any(table.find(labelling.targets))
        columns = file_columns(table, labelling.targets, folder.index)
        if not columns or (tables and lacks_labels):
            continue
        files = row_files(table, columns[0], [table_split(name)] * len(table.cells))
        paths += [file or cell for file, cell in zip(files, table.cells[columns[0].name], strict=True)]
        tables[name], target_columns = _with_classes(LabelsFile(folder, name, table, columns[0]), labels)
        targets += labels.read(tables[name], target_columns)
    if tables:
        cells = pd.concat([table.cells for table in tables.values()])
        return Catalog(paths, targets, table=replace(next(iter(tables.values())), cells=cells))
    if given != folder.path:
        raise UserError(f"No column of {given} names the images in its folder, such as {folder.images[0]}. Add one.")
    return catalog_new_folders(folder.path, folder.images, labels)


def _with_classes(found: LabelsFile, labels: LabelReader) -> tuple[Table, list[str]]:
    """The table, and its columns of targets. A model that learnt from one-hot columns records no `target`."""
    if not labels.labelling.target:
        if one_hot := one_hot_columns(found.table, found.others):
            return join_one_hot(found.table, one_hot), [ONE_HOT]
        if len(found.named_like_classes) == 1:
            return found.table, found.named_like_classes
    return found.table, find_targets(found.table, labels.labelling, [found.column.name])


def _one_row_each(catalog: Catalog, paths: list[str], labels: LabelReader) -> Catalog:
    """The catalog of just these images, in their order, with their groups.

    An image whose rows disagree gets no target, unless the task has several labels.
    """
    found = defaultdict(list)
    for path, target in dict.fromkeys(zip(catalog.paths, catalog.targets, strict=True)):
        if target:
            found[path].append(target)
    targets = ["".join(found[path]) if labels.several or len(found[path]) == 1 else "" for path in paths]
    labelling = labels.labelling
    table = catalog.table
    groups = None
    if table:
        cells = table.cells.set_axis(pd.Index(catalog.paths, object))
        cells = cells[~cells.index.duplicated()].reindex(pd.Index([*map(FileRow, paths)], object)).fillna("")
        table = replace(table, cells=cells, typed=None)
        groups = column_groups(table, labelling)
    is_pattern = "(" in (labelling.group or "") or not (labelling.table or labelling.target)
    if labelling.group and is_pattern and not groups:
        with suppress(UserError):  # a pattern that does not fit these paths gives no groups
            groups = path_groups(paths, labelling.group)
    return Catalog(paths, targets, groups=groups, table=table)
