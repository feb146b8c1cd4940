"""Reads a folder of images whose classes stand in a table: the `labels` setting."""

import re
from dataclasses import replace
from itertools import chain
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from steadfit.errors import SettingError, UserError, setting_line
from steadfit.inputs.table.text import quoted
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.processed import JOIN, Finding, SplitName
from steadfit.sources.examples import Examples, Source
from steadfit.sources.formats import bare_name
from steadfit.sources.guess.tags import tag_separator
from steadfit.sources.images.file_names import FileColumn, FileIndex, file_columns, folder_split, row_files
from steadfit.sources.images.layout import folder_of, masks_among, path_groups
from steadfit.sources.images.photos import Photo, Reported, read_photos
from steadfit.sources.images.rows import examples_from_rows
from steadfit.sources.kinds import PLAIN_SPLIT_NAME, likely_labels
from steadfit.sources.tables.categories import choose_match, read_categories
from steadfit.sources.tables.folder import Given, join_splits, read_source_file
from steadfit.sources.tables.named import likely_target, named_columns
from steadfit.sources.tables.numbers import number_readings
from steadfit.sources.tables.split_columns import read_splits
from steadfit.sources.tables.table import Table, row_name
from steadfit.sources.tables.tags import unlisted
from steadfit.sources.tables.ticks import tick_columns

ONE_HOT = "one-hot class"  # the column that takes the place of one-hot columns
UNLABELLED = "Unlabeled"  # Roboflow's column for none
MAX_CONFLICTS = 0.2  # of the files. With more, the table is meant to give an image several labels.


def read_labelled(photos: list[Photo], source: Source, reported: Reported) -> Examples:
    settings, scratch = source.settings, source.scratch
    table, given = _read_tables(settings, reported["not_images"])
    column = _file_column(table, settings, [photo.name for photo in photos])
    table, settings, findings = _with_target(table, settings, column.name)
    group = settings.group or ""
    if pattern := group if "(" in group and table.find([group]) == [None] else None:
        settings = settings.model_copy(update={"group": False})
    named = named_columns(table, settings)

    splits = read_splits(table, named.split) if named.split else given
    split_of = dict(zip(table.cells.index, given, strict=True))
    files = pd.Series(row_files(table, column, splits), table.cells.index, object)
    missing = table.cells[column.name][files.isna()]
    reported["missing_files"] = [f"{cell or 'an empty cell'} ({row_name(row)})" for row, cell in missing.items()]
    others = {photo.name for photo in photos} - set(files)
    reported["masks"] = [*(masks := masks_among([photo.name for photo in photos]) & others)]
    reported["unlisted_files"] = [*others - masks]
    files = files.dropna()
    if not named.targets[1:] and (
        settings.task == "multilabel" or lists_labels(table, files, named.targets[0], settings.task)
    ):
        table, settings = _gathered(table, files, named.targets[0]), settings.model_copy(update={"task": "multilabel"})
    files = _once_each(table, files, [*named.targets, named.group, named.split], reported)
    if settings.task == "multilabel" and not named.targets[1:]:  # a row for each label is no slip
        reported["listed_twice"] = []
    if column.name not in (named.group, named.by):
        table = replace(table, cells=table.cells.drop(columns=column.name))
    table = replace(table, cells=table.cells.loc[files.index])

    by_name = {photo.name: photo for photo in photos}
    listed = [by_name[name] for name in files]
    examples = examples_from_rows(
        table,
        source._replace(settings=settings),
        None if named.by or named.split else _given_splits(files.tolist(), [split_of[row] for row in files.index]),
        lambda rows, training: read_photos([listed[row] for row in rows], training, settings, scratch, reported),
    )
    if pattern:
        groups = path_groups(examples.rows["name"].tolist(), pattern)
        examples = examples.assign(group=groups, key=groups)
    return examples.noting(findings)


def _read_tables(settings: DatasetSettings, others: list[str]) -> tuple[Table, list[SplitName | None]]:
    """The table and each row's split. train.csv is joined by test.csv, and train/labels.csv by test/labels.csv."""
    source, name = Path(settings.source.path), str(settings.labels)
    split, pattern = split_and_pattern(name)
    tables = reversed(likely_labels(source, others))
    siblings = {own: other for other in tables for own, like in [split_and_pattern(other)] if own and like == pattern}
    table = _read_file(source / name, settings)
    if not settings.target and ONE_HOT in table.cells:
        settings = settings.model_copy(update={"target": ONE_HOT})
    if split == "train" and siblings and settings.target and not (settings.split.column or settings.split.by):
        files = {own: source / other for own, other in (siblings | {split: name}).items()}
        joined, given, _ = join_splits(source, files, settings, _read_file)
        if given and len(set(given)) > 1:
            others[:] = [other for other in others if other not in siblings.values()]
            return joined, given
    if not split and (alike := [other for other in others if Path(other).name == Path(name).name]):  # one in each batch
        parts = {name: table} | {other: _read_file(source / other, settings) for other in alike}
        table = replace(
            table, cells=pd.concat({own: part.cells for own, part in parts.items()}).fillna(""), typed=None, skipped=[]
        )
        others[:] = [other for other in others if other not in alike]
    return table, [split] * len(table.cells)


def _read_file(path: Path, settings: DatasetSettings) -> Table:
    """With no `target`, one-hot columns become one. That is done in each file, since a split's may lack a class."""
    table = read_source_file(path, settings)
    if settings.target not in (None, ONE_HOT):
        return table
    taken = table.find(settings.other_columns)
    others = [name for name in table.cells if name not in (*taken, *table.unnamed)]
    one_hot = one_hot_columns(table, others)
    return join_one_hot(table, one_hot) if one_hot and len(others) == len(one_hot) + 1 else table


def split_and_pattern(name: str) -> tuple[SplitName | None, str]:
    """The split that a table's path names, and the path without that word and without its suffix."""
    path = PurePosixPath(name)
    bare = (path.parent / bare_name(path)).as_posix()
    return folder_split(bare), re.sub(PLAIN_SPLIT_NAME, "*", bare.lower())


def _file_column(table: Table, settings: DatasetSettings, names: list[str]) -> FileColumn:
    passed_over = table.find([*settings.targets, *settings.ignore])
    columns = file_columns(table, [name for name in table.cells if name not in passed_over], FileIndex(names))
    masks = masks_among(names) if len(columns) > 1 else set()
    columns = [own for own in columns if not masks.issuperset(chain(*own.matches.values()))] or columns
    if not columns:
        raise UserError(
            f"no column of {table.name} names the images, such as {names[0]}. Its first row is: "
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
        raise UserError(
            f"{table.name} has no header: its first row names an image. Add to the dataset's entry: "
            f"{headerless_line(table, columns[0])}",
            "labels",
        )
    return columns[0]


def headerless_line(table: Table, column: FileColumn) -> str:
    last = len(table.cells.columns) - (table.cells.columns[-1] == column.name)
    return f'header: false, target: "column {last}"'


def one_hot_columns(table: Table, names: list[str]) -> list[str]:
    """Those of 0 and 1 among these columns, if each row has a single 1 in them. A few may have none."""
    flags = [name for name in names if table.cells[name].str.fullmatch(r"[01]([.,]0+)?").all()]
    ones = sum(table.cells[name].str.startswith("1").to_numpy(int) for name in flags)
    return flags if len(flags) > 1 and np.max(ones) == 1 and np.mean(ones) >= 0.9 else []


def label_columns(table: Table, names: list[str]) -> list[str]:
    """These columns, if they are a yes or no for each of several labels and nothing else."""
    is_all = len(names) > 1 and tick_columns(table, names) == names and one_hot_columns(table, names) != names
    return [name for name in names if name != UNLABELLED] if is_all else []


def join_one_hot(table: Table, names: list[str]) -> Table:
    """With the column `ONE_HOT`, which holds the name of each row's 1, in place of these."""
    ones = np.array([table.cells[name].str.startswith("1") for name in names])
    shown = np.array(["" if name == UNLABELLED else name for name in names])
    classes = np.where(ones.any(axis=0), shown[ones.argmax(axis=0)], "")
    return replace(table, cells=table.cells.drop(columns=names).assign(**{ONE_HOT: pd.array(classes, "str")}))


def _with_target(
    table: Table, settings: DatasetSettings, file_column: str
) -> tuple[Table, DatasetSettings, list[Finding]]:
    """With no `target`, the classes are those that `_read_file` has made of one-hot columns."""
    taken = table.find(settings.other_columns)
    others = [name for name in table.cells if name not in (file_column, *taken, *table.unnamed)]
    one_hot = one_hot_columns(table, others)
    if settings.target:
        target, *more = table.find(settings.targets)
        message = (
            f'The columns {quoted(one_hot)} are one-hot, so the model only tells "{target}" from all the others. '
            "For one class for each column, remove `target`."
        )
        finding = Finding(kind="one_hot", level="warning", message=message, items=one_hot)
        return table, settings, [finding] if target in one_hot and len(one_hot) > 2 and not more else []
    if ONE_HOT not in table.cells:
        likely = label_columns(table, others) or likely_target(others or [""])
        rest = setting_line("ignore", [name for name in others if name not in one_hot])
        raise SettingError(
            f"needs `target`, the column of classes. {table.name} has: {', '.join(table.cells)}. "
            + (f"For the one-hot columns {quoted(one_hot)} as the classes, add: {rest}" if one_hot else "")
            + (f"Add one, such as: {setting_line('target', likely)}" if others and not one_hot else "")
        )
    settings = settings.model_copy(update={"target": ONE_HOT, "types": settings.types | {ONE_HOT: "category"}})
    classes = sorted({*table.cells[ONE_HOT].unique()} - {""})
    message = f"Took the classes from the one-hot columns {quoted(classes)}."
    return table, settings, [Finding(kind="one_hot", level="note", message=message, items=classes)]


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
    """Each of a file's rows gets the labels of them all."""
    if not files.duplicated().any():
        return table
    separator, cells = tag_separator(table, target, False, False) or JOIN, table.cells[target].copy()
    cells[files.index] = unlisted(cells[files.index], separator).groupby(files).transform(separator.join)
    return replace(table, cells=table.cells.assign(**{target: cells}))


def _once_each(table: Table, files: pd.Series, columns: list[str | None], reported: Reported) -> pd.Series:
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
            f"{table.name} lists {len(conflicting):,} files with several classes, groups or splits, such as "
            f"{described[0]}. Keep one row for each file or, for several labels, set `task: multilabel`.",
            "labels",
        )
    reported["conflicting_rows"], reported["listed_twice"] = described, list(set(repeated) - conflicting)
    return files[~files.duplicated() & ~files.isin(conflicting)]


def _given_splits(names: list[str], by_table: list[SplitName | None]) -> Given:
    """Those of the tables, if there are several. Else those of folders such as train/ and test/."""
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
