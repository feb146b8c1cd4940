"""Finds the labels of new images: in a table, or in the names of their folders."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from steadfit.errors import UserError
from steadfit.schema.processed import Labelling
from steadfit.sources.images.file_names import FileIndex, file_columns, row_files
from steadfit.sources.images.labels import ONE_HOT, join_one_hot, one_hot_columns, split_and_pattern
from steadfit.sources.images.labels_beside import LabelsFile, labels_beside
from steadfit.sources.images.layout import EXPECTED, folder_of, path_groups, unlabelled_among
from steadfit.sources.images.parquet import plain_columns
from steadfit.sources.images.pixel_table import pixel_columns
from steadfit.sources.kinds import image_columns, likely_labels, split_named
from steadfit.sources.new import LabelReader, column_groups, find_targets
from steadfit.sources.tables.blocks import join_blocks, table_blocks
from steadfit.sources.tables.files import read_table
from steadfit.sources.tables.table import FileRow, Table


def plain_table(path: Path, sheet: str | None, encoding: str) -> Table:
    """Of a table of images: the columns that do not hold them."""
    if image_columns(path):
        return plain_columns(path)
    blocks = table_blocks(path, sheet, encoding, header=None)
    return join_blocks((block.drop(columns=pixel_columns(block.columns)) for block in blocks), path)


def labels_by_name(
    table: Table, targets: list[str], listed: list[str], names: list[str], labels: LabelReader
) -> tuple[list[str], list[str] | None]:
    """The label and group of each of `names`. `listed` has each row's image. One with two labels gets none."""
    groups = column_groups(table, labels.labelling)
    rows = pd.DataFrame({"name": listed, "label": labels.read(table, targets), "group": groups})
    if labels.several:
        rows["label"] = rows.groupby("name")["label"].transform("".join)
    rows = rows.drop_duplicates(["name", "label"]).drop_duplicates("name", keep=False)
    rows = rows.set_index("name").reindex(names, fill_value="")
    return rows["label"].tolist(), rows["group"].tolist() if groups else None


def rows_by_name(parts: list[tuple[Table, list[str]]], names: list[str]) -> Table:
    """The first row of each of `names`, from tables that each come with their rows' images."""
    cells = pd.concat([table.cells.set_axis(listed) for table, listed in parts])
    cells = cells[~cells.index.duplicated()].reindex(names).fillna("")
    return replace(parts[0][0], cells=cells.set_axis(pd.Index([*map(FileRow, names)], object)), typed=None)


def folder_labels(
    folder: Path, path: Path, names: list[str], tables: list[str], labels: LabelReader, sheet: str | None, encoding: str
) -> tuple[list[str], list[str] | None, list[tuple[Table, list[str]]]]:
    """The label and group of each of `names`, and any tables with their rows' images. `path` may be such a table."""
    labelling, groups = labels.labelling, None
    files, tables = ([Path(name).relative_to(folder).as_posix() for name in own] for own in (names, tables))
    has_columns = bool(labelling.table or labelling.target)
    if labelling.group and ("(" in labelling.group or not has_columns):  # and otherwise it is a column's name
        with suppress(UserError):  # a pattern that does not fit these paths gives no groups
            groups = path_groups(files, labelling.group)
    if folder != path:
        tables = [path.name]
    elif has_columns:
        tables = sorted(likely_labels(folder, tables), key=lambda name: name != labelling.table)
    else:  # the model learnt from class folders
        beside = (
            None
            if _has_known_folders(files, labels)
            else labels_beside(folder, tables, files, {"sheet": sheet, "encoding": encoding})
        )
        tables = [beside.name, *(name for name in tables if name != beside.name)] if beside else []
    index, first = FileIndex(files if tables else []), ""
    parts: list[tuple[tuple[Table, list[str]], list[str], list[str] | None]] = []
    for name in tables:  # the first that names the images, and those like it for other splits or batches
        if first and split_and_pattern(name)[1] != split_and_pattern(first)[1] and Path(name).name != Path(first).name:
            continue
        table = read_table(folder / name, sheet, encoding, labelling.targets, labelling.header)
        candidates = [own for own in table.cells if own not in table.find(labelling.targets)]
        for column in file_columns(table, candidates, index)[:1]:
            if first and labelling.target and not any(table.find(labelling.targets)):
                break  # a test file with no labels
            matched = row_files(table, column, [split_and_pattern(name)[0]] * len(table.cells))
            cells = table.cells[column.name]
            listed = [(folder / (file or cell)).as_posix() for file, cell in zip(matched, cells, strict=True)]
            table, target = _with_classes(LabelsFile(name, table, column), labelling)
            first = first or name
            parts.append(((table, listed), *labels_by_name(table, target, listed, names, labels)))
    if parts:
        read, found, by_column = zip(*parts, strict=True)
        in_columns = [*map(max, zip(*by_column, strict=True))] if all(by_column) else None
        return [*map(max, zip(*found, strict=True))], in_columns or groups, [*read]
    if folder != path:
        raise UserError(f"No column of {path} names the images in its folder, such as {files[0]}. Add one.")
    return class_folders(folder, files, labels), groups, []


def _with_classes(found: LabelsFile, labelling: Labelling) -> tuple[Table, list[str]]:
    """The table, and its column of classes."""
    if not labelling.target and (one_hot := one_hot_columns(found.table, found.others)):
        return join_one_hot(found.table, one_hot), [ONE_HOT]
    if not labelling.target and len(found.named_like_classes) == 1:
        return found.table, found.named_like_classes
    return found.table, find_targets(found.table, labelling, [found.column.name])


def _has_known_folders(files: list[str], labels: LabelReader) -> bool:
    return bool(
        labels.known and labels.known([*{part for folder in {*map(folder_of, files)} for part in folder.split("/")}])
    )


def class_folders(source: Path, files: list[str], labels: LabelReader) -> list[str]:
    """The class folders are the highest level that has one of the model's classes, or else the folder itself."""
    if labels.known is None:
        raise UserError(f"{source} has no table that names each image and its target. Add one.")
    folders = {folder: folder.split("/") for folder in set(map(folder_of, files))}
    own = source.resolve().name
    known = labels.known([own, *{part for parts in folders.values() for part in parts}])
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
    named = {file: "".join(folders[folder_of(file)][depth : depth + 1]) for file in files}
    unlabelled = unlabelled_among(files)
    return ["" if file in unlabelled and label not in known else label for file, label in named.items()]
