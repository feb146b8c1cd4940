"""Reads a source's file, or joins a folder's files so that one set of rules reads them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.data.read.formats import (
    EXCEL,
    PLAIN_SPLIT_NAME,
    bare_name,
    is_table,
    source_tables,
    split_named,
    table_format,
)
from steadfit.data.read.tables.dialects import in_one_notation
from steadfit.data.read.tables.files import read_table
from steadfit.data.read.tables.named import named_columns
from steadfit.data.read.tables.table import NA_WORDS, Table, check_size
from steadfit.errors import SettingError, UserError
from steadfit.files import is_clutter
from steadfit.inputs.table.names import canonical, quoted
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.processed import Finding, SplitName, finding_for

CHANCE = 1e-6  # a file whose targets are all equal holds placeholders, if that is less likely than this

Given = list[SplitName | None] | None  # each row's split, if the source gives them


def read_source_file(path: Path, settings: DatasetSettings) -> Table:
    table = read_table(path, settings.sheet, settings.encoding, settings.targets, settings.header)
    if not settings.header and table.origin == "frame":
        raise SettingError(f"does not apply to {path.name}, whose columns always have names. Remove it.", "header")
    return table


def read_table_files(
    source: Path, settings: DatasetSettings, read_file: Callable[[Path, DatasetSettings], Table] = read_source_file
) -> tuple[Table, Given, list[Finding]]:
    """Returns the table, each row's split, and what was passed over. A folder's rows are indexed by file and row."""
    if not source.is_dir():
        return read_file(source, settings), None, []
    files = source_tables(source)
    others = sorted(path.name for path in source.iterdir() if path not in files and not is_clutter(path.name))
    message, first = f"Passed over in the source folder: {quoted(others)}.", next(iter(files))
    # Beside train.csv other tables are usual, but train_mar.csv may have been meant as one more month.
    is_odd = split_named(bare_name(first)) and not split_named(bare_name(first), PLAIN_SPLIT_NAME)
    if is_odd and any(is_table(source / name) for name in others):
        message += f' To use every table, take "train" out of the name of {first.name}.'
        findings = finding_for("other_files", "warning", message, others)
    else:
        findings = finding_for("other_files", "note", message, others)
    if not split_named(bare_name(first)):
        names = [path.name if split == "train" else f"{path.name} (the {split} split)" for path, split in files.items()]
        findings += finding_for("joined_files", "note", f"Read in this order: {quoted(names)}.", names)
    joined, given, unlabelled = join_files(source, files, settings, read_file)
    return joined, given, findings + unlabelled


def join_files(
    folder: Path,
    files: dict[Path, SplitName],
    settings: DatasetSettings,
    read_file: Callable[[Path, DatasetSettings], Table] = read_source_file,
) -> tuple[Table, Given, list[Finding]]:
    """Joins the files under the columns of the first one to train on. A held-out file with no targets is left out."""
    has_sheets = any(table_format(path) in EXCEL for path in files)
    tables: dict[str, Table] = {}
    given: list[SplitName | None] = []
    findings = []
    for path, split in sorted(files.items(), key=lambda item: item[1] != "train"):
        lacks_sheets = has_sheets and table_format(path) not in EXCEL
        table = read_file(path, settings.model_copy(update={"sheet": None}) if lacks_sheets else settings)
        if not tables:
            first = table
            named_columns(first, settings.model_copy(update={"ignore": [], "types": {}}))  # to blame this file
        elif split != "train" and not has_labels(table, first, settings.targets):
            findings.append(unlabelled_file(path, settings.targets[0]))
            continue
        _refuse_missing_columns(table, first, settings.ignore)
        if split == "train":
            _refuse_missing_columns(first, table, settings.ignore)
            later = [name for name, spelt in zip(table.cells, first.find(table.cells), strict=True) if not spelt]
            first = replace(first, cells=first.cells.assign(**dict.fromkeys(later, "")))  # `ignore` has these
        tables[path.relative_to(folder).as_posix()] = table
        given += [split] * len(table.cells)
        check_size(str(folder), len(given), len(first.cells.columns))

    cells = in_one_notation([_with_columns_of(first, table) for table in tables.values()], settings)
    joined = replace(
        first,
        name=str(folder),
        cells=pd.concat(dict(zip(tables, cells, strict=True))),
        skipped=[(name, row) for name, table in tables.items() for row in table.skipped if isinstance(row, int)],
        typed=first.typed
        if all(
            table.typed is not None and len(table.typed.columns) == len(first.cells.columns)
            for table in tables.values()
        )
        else None,
    )
    return joined, given, findings


def unlabelled_file(path: Path, target: str) -> Finding:
    message = (
        f'Left out {path.name}, whose "{target}" is missing or the same in every row. '
        f"`steadfit predict RUN {path.as_posix()}` gives a trained run's answers for it."
    )
    return Finding(kind="unlabelled_file", level="note", message=message, items=[path.name])


def has_labels(table: Table, train: Table, targets: list[str]) -> bool:
    """Whether a held-out file has real targets. A competition's test file has none, or a placeholder."""
    if targets[1:]:  # a rare label may be the same in every row
        return any(table.cells[name].nunique() > 1 for name in table.find(targets) if name)
    target = "".join(targets)
    (name,) = table.find([target])
    if name is None or (table.headerless and len(table.cells.columns) == len(train.cells.columns) - 1):
        return False
    labels = table.cells[name].str.lower().unique()
    if np.isin(labels, [word for word in NA_WORDS if word != "none"]).all():
        return False
    (in_train,) = train.find([target])
    if len(labels) == 1 and in_train:
        return bool((train.cells[in_train].str.lower() == labels[0]).mean() ** len(table.cells) > CHANCE)
    return True


def _with_columns_of(train: Table, table: Table) -> Table:
    """`table` with just the training file's columns, in its order and spelling."""
    found = dict(zip(train.cells, table.find(train.cells), strict=True))
    if table.origin != train.origin:  # the joined table is checked only as the training file's kind of file is
        for spelt in filter(None, found.values()):
            table.refuse_unsaved_formulas(spelt)
    cells = pd.DataFrame({name: table.cells[spelt] if spelt else "" for name, spelt in found.items()})
    typed = None if table.typed is None else table.typed.rename(columns={spelt: name for name, spelt in found.items()})
    return replace(table, cells=cells, typed=typed)


def _refuse_missing_columns(table: Table, other: Table, ignore: list[str]) -> None:
    ignored = set(map(canonical, ignore))
    found = zip(other.cells, table.find(other.cells), strict=True)
    if missing := [name for name, spelt in found if spelt is None and canonical(name) not in ignored]:
        raise UserError(
            f"{table.name} lacks columns that {other.name} has: {quoted(missing)}. "
            "Add them, or name them in `ignore`. If a file is no part of the data, move it out of the folder."
        )
