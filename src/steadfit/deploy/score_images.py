"""Reads new labelled images: class folders, a folder with a table of labels, or a table of pixels or image bytes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.bundle.predictor import Predictor
from steadfit.bundle.seen import example_hashes
from steadfit.deploy.reading import NamedImage, image_batches, read_images
from steadfit.deploy.score_tables import NewData, column_groups, find_target, known_classes, read_labels
from steadfit.errors import UserError
from steadfit.report.answers import Example
from steadfit.schema.dataset import TABLE_SUFFIXES
from steadfit.schema.inputs import ImageInput
from steadfit.schema.processed import Labelling
from steadfit.sources.images.encoding import encode_image
from steadfit.sources.images.file_names import FileIndex, file_columns, row_files
from steadfit.sources.images.labels import ONE_HOT, one_hot_columns
from steadfit.sources.images.layout import EXPECTED, folder_of, path_groups
from steadfit.sources.images.parquet import plain_columns
from steadfit.sources.images.pixel_table import pixel_columns
from steadfit.sources.images.recognise import audit_pixels
from steadfit.sources.kinds import image_columns, likely_labels, split_named
from steadfit.sources.tables.blocks import table_blocks
from steadfit.sources.tables.files import read_table
from steadfit.sources.tables.table import Table, row_name, table_from_frame

KEPT_BYTES = 2**28  # of a table's images, for the page. A folder's are read again instead.


def image_source(path: Path, labelling: Labelling, sheet: str | None, encoding: str) -> Path:
    """Where the dataset had a table of labels, a new one stands for the folder that holds it and its images."""
    if not (labelling.table and path.is_file() and path.suffix.lower() in TABLE_SUFFIXES) or image_columns(path):
        return path
    first = next(table_blocks(path, sheet, encoding, header=None))
    return path if audit_pixels(first, labelling.target) else path.parent


def read_labelled_images(
    predictor: Predictor, path: Path, labelling: Labelling, sheet: str | None, encoding: str
) -> NewData:
    source, classes = image_source(path, labelling, sheet, encoding), predictor.manifest.classes
    if source.is_file():
        if source.suffix.lower() not in TABLE_SUFFIXES:
            raise UserError(f"{path} has no labels. Give a folder or a table of images. {EXPECTED}")
        table = _other_columns(source, sheet, encoding)
        target = find_target(table, labelling, [])
        new, _ = _answer(predictor, source, sheet, encoding)
        return _labelled_by(new, table, target, [*map(row_name, table.cells.index)], labelling, classes)

    new, tables = _answer(predictor, source, sheet, encoding)
    files, tables = ([Path(name).relative_to(source).as_posix() for name in own] for own in (new.names, tables))
    with suppress(UserError):  # a pattern that does not fit these paths gives no groups
        new = replace(new, groups=path_groups(files, labelling.group) if labelling.group else None)
    tables = [path.name] if source != path else sorted(likely_labels(tables), key=lambda name: name != labelling.table)
    for name in tables if labelling.table or labelling.target else []:
        table = read_table(source / name, sheet, encoding, [*filter(None, [labelling.target])], labelling.header)
        candidates = [own for own in table.cells if own not in table.find([labelling.target or ""])]
        if columns := file_columns(table, candidates, FileIndex(files)):
            listed = row_files(table, columns[0], [split_named(Path(name).stem)] * len(table.cells))
            cells = table.cells[columns[0].name]
            names = [(source / (file or cell)).as_posix() for file, cell in zip(listed, cells, strict=True)]
            new = replace(new, unreadable=sorted({*new.unreadable, *names} - {*new.names}))
            return _labelled_by(new, *_with_target(table, labelling, columns[0].name), names, labelling, classes)
    if source != path:
        raise UserError(f"No column of {path} names the images in its folder, such as {files[0]}. Add one.")
    return replace(new, labels=_folder_labels(source, files, classes))


def _answer(predictor: Predictor, source: Path, sheet: str | None, encoding: str) -> tuple[NewData, list[str]]:
    """Also gives the tables that lie among a folder's images."""
    spec, unreadable, tables = predictor.manifest.inputs[0], [], []
    assert isinstance(spec, ImageInput)

    def images() -> Iterator[NamedImage]:
        for name, content in read_images([source], spec, sheet, encoding):
            if name.lower().endswith(TABLE_SUFFIXES):
                tables.append(name)
                continue
            if isinstance(content, str):
                unreadable.append(name)
            yield name, content

    names, probabilities, hashes = [], [], []
    kept: list[np.ndarray] = []
    for own, pixels in image_batches(images()):
        names += own
        probabilities.append(predictor.probabilities(pixels))
        hashes.append(example_hashes(pixels, predictor.manifest))
        room = KEPT_BYTES // pixels[0].nbytes - len(kept)
        kept += list(pixels[:room].copy()) if source.is_file() else []
    if not names:
        raise UserError(f"{source} holds no readable image. {EXPECTED}")

    def example(index: int) -> Example:
        if source.is_dir():
            return Example(names[index], encode_image(names[index], spec))
        return Example(names[index], kept[index] if index < len(kept) else None)

    return NewData(names, np.concatenate(probabilities), np.concatenate(hashes), example, unreadable), tables


def _other_columns(path: Path, sheet: str | None, encoding: str) -> Table:
    """Of a table of images: the columns that do not hold them."""
    if image_columns(path):
        return plain_columns(path)
    blocks = table_blocks(path, sheet, encoding, header=None)
    frame = pd.concat(block.drop(columns=pixel_columns(block.columns)).copy() for block in blocks)
    table = table_from_frame(frame, str(path), nan_is_empty=True)
    return replace(table, cells=table.cells.reindex(pd.RangeIndex(1, len(frame) + 1)).set_axis(frame.index))


def _with_target(table: Table, labelling: Labelling, file_column: str) -> tuple[Table, str]:
    one_hot = [] if labelling.target else one_hot_columns(table, [name for name in table.cells if name != file_column])
    if not one_hot:
        return table, find_target(table, labelling, [file_column])
    classes = table.cells[one_hot].map(lambda cell: cell.startswith("1")).idxmax(axis=1)
    return replace(table, cells=table.cells.assign(**{ONE_HOT: classes.astype("str")})), ONE_HOT


def _labelled_by(
    new: NewData, table: Table, target: str, names: list[str], labelling: Labelling, classes: list[str]
) -> NewData:
    """`names` has the image of each row. An image that is listed with two classes has no label."""
    groups = column_groups(table, labelling)
    rows = pd.DataFrame({"name": names, "label": read_labels(table, target, classes), "group": groups})
    known = known_classes(rows["label"].unique().tolist(), classes)
    rows["label"] = [classes[known[label]] if label in known else label for label in rows["label"].tolist()]
    rows = rows.drop_duplicates(["name", "label"]).drop_duplicates("name", keep=False)
    rows = rows.set_index("name").reindex(new.names, fill_value="")
    return replace(new, labels=rows["label"].tolist(), groups=rows["group"].tolist() if groups else new.groups)


def _folder_labels(source: Path, files: list[str], classes: list[str]) -> list[str]:
    """The class folders are the highest level that has one of the model's classes, or else the folder itself."""
    folders = {folder: folder.split("/") for folder in set(map(folder_of, files))}
    own = source.resolve().name
    known = known_classes([own, *{part for parts in folders.values() for part in parts}], classes)
    found = [
        (bool(split_named(part)), depth)  # `train` may be a class, or a split that holds the classes
        for parts in folders.values()
        for depth, part in enumerate(parts)
        if part in known
    ]
    if not found and own in known:
        return [own] * len(files)
    if list(folders) == [""]:
        raise UserError(
            f"No image in {source} is in a class folder. {EXPECTED} "
            "If a table in it has the classes, name their column with --target."
        )
    _, depth = min(found, default=(False, 0))
    return ["".join(folders[folder_of(file)][depth : depth + 1]) for file in files]
