"""Catalogs a folder of images whose classes stand in a table: the `labels` setting."""

from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.data.examples import Source
from steadfit.data.guess.strings import tag_separator
from steadfit.data.read.catalog import FileProblems, folder_of, path_groups
from steadfit.data.read.formats import likely_labels
from steadfit.data.read.images.file_names import (
    FileColumn,
    ImageFolder,
    differ_only_by_split,
    file_columns,
    folder_split,
    row_files,
    table_split,
)
from steadfit.data.read.images.rows import TableCatalog, catalog_rows
from steadfit.data.read.tables.categories import choose_match, read_categories, unlisted
from steadfit.data.read.tables.folder import Given, join_files, read_source_file
from steadfit.data.read.tables.named import likely_target, named_columns
from steadfit.data.read.tables.notation import number_readings
from steadfit.data.read.tables.special_columns import read_splits
from steadfit.data.read.tables.table import Table, row_name
from steadfit.data.read.targets.labels import tick_columns
from steadfit.errors import SettingError, UserError, setting_line
from steadfit.inputs.table.names import quoted
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.processed import Finding, SplitName
from steadfit.targets import JOIN

ONE_HOT = "one-hot class"  # the column that takes the place of one-hot columns
UNLABELLED = "Unlabeled"  # Roboflow's column for none
MAX_CONFLICTS = 0.2  # of the files. With more, the table is meant to give an image several labels.


def catalog_labels(folder: ImageFolder, source: Source) -> TableCatalog:
    table, table_splits, tables = _read_tables(folder, source.settings)
    column = _file_column(table, folder, source.settings)
    settings, findings = _with_target(table, source.settings, column.name)
    group = settings.group or ""
    is_pattern = "(" in group and table.find([group]) == [None]
    if is_pattern:
        settings = settings.model_copy(update={"group": False})
    named = named_columns(table, settings)

    splits = pd.Series(read_splits(table, named.split) if named.split else table_splits, table.cells.index, object)
    files = pd.Series(row_files(table, column, splits.tolist()), table.cells.index, object)
    missing = table.cells[column.name][files.isna()]
    unlisted_files = {*folder.images} - {*files}
    files = files.dropna()
    target, *more = named.targets
    has_row_for_each_label = not more and (
        settings.target_form == "labels" or lists_labels(table, files, target, settings.target_form)
    )
    if has_row_for_each_label:
        table = _gathered(table, files, target)
        settings = settings.model_copy(update={"target_form": "labels"})
    files, problems = _once_each(table, files, [*named.targets, named.group, named.split, named.weight])
    if has_row_for_each_label:
        del problems["listed_twice"]
    problems |= {
        "missing_files": [f"{cell or 'an empty cell'} ({row_name(row)})" for row, cell in missing.items()],
        "unlisted_files": [*unlisted_files - folder.masks],
        "masks": [*unlisted_files & folder.masks],
        "not_images": [*{*folder.others} - {*tables}],
    }

    cells = table.cells.loc[files.index]
    if column.name not in (named.group, *named.by):
        cells = cells.drop(columns=column.name)
    paths = files.tolist()
    given = None if named.by or named.split else _given_splits(paths, splits.loc[files.index].tolist())
    catalog = catalog_rows(replace(table, cells=cells), paths, given, source._replace(settings=settings))
    groups = path_groups(catalog.paths, group) if is_pattern else None
    return replace(catalog, groups=groups, findings=findings + catalog.findings, problems=problems)


def _read_tables(folder: ImageFolder, settings: DatasetSettings) -> tuple[Table, list[SplitName | None], list[str]]:
    """The table, each row's split, and the files that were read.

    train.csv is joined by test.csv, and a/labels.csv by b/labels.csv.
    """
    name = str(settings.labels)
    table = _read_file(folder.path / name, settings)
    split = table_split(name)
    others = [other for other in folder.others if other != name]
    if split is None:
        namesakes = [other for other in others if Path(other).name == Path(name).name]
        batches = {other: _read_file(folder.path / other, settings) for other in namesakes}
        if batches:
            cells = pd.concat({name: table.cells} | {other: part.cells for other, part in batches.items()})
            table = replace(table, cells=cells.fillna(""), typed=None, skipped=[])
        return table, [None] * len(table.cells), [name, *batches]

    if not settings.target and ONE_HOT in table.cells:
        settings = settings.model_copy(update={"target": ONE_HOT})
    # Of several tables for one split, the likeliest comes last and so wins.
    alike = [other for other in reversed(likely_labels(folder.path, others)) if differ_only_by_split(name, other)]
    by_split = {table_split(other): other for other in [*alike, name]}
    if split == "train" and alike and settings.target and not (settings.split.column or settings.split.by):
        files = {folder.path / other: part for part, other in by_split.items() if part}
        joined, given, _ = join_files(folder.path, files, settings, _read_file)
        if given and len(set(given)) > 1:
            return joined, given, [*by_split.values()]
    return table, [split] * len(table.cells), [name]


def _read_file(path: Path, settings: DatasetSettings) -> Table:
    """Reads one table. With no `target` it joins one-hot columns, here because one split's table may lack a class."""
    table = read_source_file(path, settings)
    if settings.target not in (None, ONE_HOT):
        return table
    others = _free_columns(table, settings)
    one_hot = one_hot_columns(table, others)
    return join_one_hot(table, one_hot) if one_hot and len(others) == len(one_hot) + 1 else table


def _free_columns(table: Table, settings: DatasetSettings) -> list[str]:
    """The columns that could be the target: they have a header, and no setting gives them another job."""
    taken = table.find(settings.other_columns)
    return [name for name in table.cells if name not in (*taken, *table.unnamed)]


def _file_column(table: Table, folder: ImageFolder, settings: DatasetSettings) -> FileColumn:
    columns = file_columns(table, [*settings.targets, *settings.ignore], folder.index)
    columns = [column for column in columns if not folder.masks.issuperset(chain(*column.matches.values()))] or columns
    if not columns:
        raise UserError(
            f"no column of {table.name} names the images, such as {folder.images[0]}. Its first row is: "
            f"{', '.join(table.cells.iloc[0])[:200]}. Give it a column of file names, or name another table.",
            "labels",
        )
    if len(columns) > 1:
        raise UserError(
            f'the columns "{columns[0].name}" and "{columns[1].name}" of {table.name} both name images, but not the '
            f"same ones. Ignore the wrong one, as in: {setting_line('ignore', [columns[1].name])}",
            "labels",
        )
    if columns[0].lacks_header:
        last = len(table.cells.columns)
        if table.cells.columns[-1] == columns[0].name:
            last -= 1
        raise UserError(
            f"{table.name} has no header: its first row names an image. Add to the dataset's entry: "
            f'header: false, target: "column {last}"',
            "labels",
        )
    return columns[0]


def one_hot_columns(table: Table, names: list[str]) -> list[str]:
    """The columns of 0 and 1 among these, if no row has two 1s in them and only a few rows have none."""
    flags = [name for name in names if table.cells[name].str.fullmatch(r"[01]([.,]0+)?").all()]
    ones = sum(table.cells[name].str.startswith("1").to_numpy(int) for name in flags)
    return flags if len(flags) > 1 and np.max(ones) == 1 and np.mean(ones) >= 0.9 else []


def label_columns(table: Table, names: list[str]) -> list[str]:
    """These columns if each says yes or no to one label and they are not one-hot, and otherwise none."""
    is_all = len(names) > 1 and tick_columns(table, names) == names and one_hot_columns(table, names) != names
    return [name for name in names if name != UNLABELLED] if is_all else []


def join_one_hot(table: Table, names: list[str]) -> Table:
    """Replaces these columns with the column `ONE_HOT`, which names the one in which each row has its 1."""
    ones = np.array([table.cells[name].str.startswith("1") for name in names])
    shown = np.array(["" if name == UNLABELLED else name for name in names])
    classes = np.where(ones.any(axis=0), shown[ones.argmax(axis=0)], "")
    return replace(table, cells=table.cells.drop(columns=names).assign(**{ONE_HOT: pd.array(classes, "str")}))


def _with_target(table: Table, settings: DatasetSettings, file_column: str) -> tuple[DatasetSettings, list[Finding]]:
    """The settings with a `target`. If they had none, it is the column that `_read_file` made of one-hot columns."""
    others = [name for name in _free_columns(table, settings) if name != file_column]
    one_hot = one_hot_columns(table, others)
    if settings.target:
        target, *more = table.find(settings.targets)
        if more or target not in one_hot or len(one_hot) == 2:
            return settings, []
        message = (
            f'The columns {quoted(one_hot)} are one-hot, so the model only tells "{target}" from all the others. '
            "For one class for each column, remove `target`."
        )
        return settings, [Finding(kind="one_hot", level="warning", message=message, items=one_hot)]
    if ONE_HOT in table.cells:
        settings = settings.model_copy(update={"target": ONE_HOT, "types": settings.types | {ONE_HOT: "category"}})
        classes = sorted({*table.cells[ONE_HOT].unique()} - {""})
        message = f"Took the classes from the one-hot columns {quoted(classes)}."
        return settings, [Finding(kind="one_hot", level="note", message=message, items=classes)]
    message = f"needs `target`, the column of classes. {table.name} has: {', '.join(table.cells)}."
    if one_hot:
        line = setting_line("ignore", [name for name in others if name not in one_hot])
        message += f" For the one-hot columns {quoted(one_hot)} as the classes, add: {line}"
    elif others:
        message += f" Add one, such as: {setting_line('target', label_columns(table, others) or likely_target(others))}"
    raise SettingError(message)


def lists_labels(table: Table, files: pd.Series, target: str, task: str = "auto") -> bool:
    """Whether the table repeats a file's name for each of its labels.

    Numbers may be repeated measurements, and a label that a file has twice may be two raters' votes.
    """
    if task != "auto" or not files.duplicated().any():
        return False
    cells = table.cells.loc[files.index, target]
    pairs = pd.DataFrame({"file": files.to_numpy(), "label": read_categories(cells).codes})
    if pairs.duplicated().mean() > MAX_CONFLICTS or np.isfinite(number_readings(cells)).any(axis=0).mean() > 0.5:
        return False
    several = pairs.groupby("file")["label"].nunique() > 1
    return bool(several.mean() > MAX_CONFLICTS and cells.nunique() <= len(cells) / 5)


def _gathered(table: Table, files: pd.Series, target: str) -> Table:
    """The table in which each of a file's rows has the labels of all its rows."""
    if not files.duplicated().any():
        return table
    separator = tag_separator(table, target, False, False) or JOIN
    cells = table.cells[target].copy()
    cells[files.index] = unlisted(cells[files.index], separator).groupby(files).transform(separator.join)
    return replace(table, cells=table.cells.assign(**{target: cells}))


def _once_each(table: Table, files: pd.Series, columns: list[str | None]) -> tuple[pd.Series, FileProblems]:
    """Keeps the first of a file's rows if they agree in these columns, and none if they do not."""
    repeated = files[files.duplicated(keep=False)]
    conflicting = set()
    for name in filter(None, columns):
        values = read_categories(table.cells.loc[repeated.index, name], choose_match(table.cells[name]))
        counts = pd.Series(values.codes).groupby(repeated.to_numpy()).nunique()
        conflicting |= set(counts.index[counts > 1])
    rows = repeated.groupby(repeated).groups
    described = [f"{name} ({', '.join(map(row_name, rows[name]))})" for name in sorted(conflicting)]
    if len(conflicting) > MAX_CONFLICTS * files.nunique():
        raise UserError(
            f"{table.name} lists {len(conflicting):,} files with several classes, groups, splits or weights, such as "
            f"{described[0]}. Keep one row for each file or, for several labels, set `task: multilabel`.",
            "labels",
        )
    problems = {"conflicting_rows": described, "listed_twice": list(set(repeated) - conflicting)}
    return files[~files.duplicated() & ~files.isin(conflicting)], problems


def _given_splits(names: list[str], by_table: list[SplitName | None]) -> Given:
    """Each image's split: by its table if there are several, or else by folders such as train/ and test/."""
    if len(set(by_table)) > 1:
        return by_table
    splits = [folder_split(folder_of(name)) for name in names]
    if "train" not in splits or not {"val", "test"} & set(splits):
        return splits if set(splits) == {"train"} else None
    if None in splits:
        raise UserError(
            f"the images lie in folders that are named after splits, but {names[splits.index(None)]} lies in none. "
            "Move it into one, or remove its row.",
            "labels",
        )
    return splits
