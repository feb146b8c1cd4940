"""Catalogs new labelled images, from a table or from their folders, as the model's dataset had them."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from steadfit.data.read.catalog import Catalog, path_groups
from steadfit.data.read.class_folders import catalog_new_folders
from steadfit.data.read.images.file_names import differ_only_by_split, file_columns, row_files, table_split
from steadfit.data.read.images.labels import ONE_HOT, join_one_hot, one_hot_columns
from steadfit.data.read.images.labels_beside import LabelsFile
from steadfit.data.read.images.listing import ImageFolder
from steadfit.data.read.kinds import likely_labels
from steadfit.data.read.new import LabelReader, column_groups, find_targets
from steadfit.data.read.tables.files import read_table
from steadfit.data.read.tables.table import FileRow, Table
from steadfit.errors import UserError


def catalog_new_images(
    folder: ImageFolder, given: Path, labels: LabelReader, sheet: str | None, encoding: str
) -> Catalog:
    """`given` is the folder, or a table of labels in it. A row whose file is missing has its cell as the path."""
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


def one_row_each(catalog: Catalog, paths: list[str], labels: LabelReader) -> Catalog:
    """The catalog of just these images, in their order, with their groups.

    An image whose rows disagree gets no target, unless the task has several labels.
    """
    found = defaultdict(list)
    for path, target in dict.fromkeys(zip(catalog.paths, catalog.targets, strict=True)):
        if target:
            found[path].append(target)
    targets = ["".join(found[path]) if labels.several or len(found[path]) == 1 else "" for path in paths]
    labelling, table, groups = labels.labelling, catalog.table, None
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
