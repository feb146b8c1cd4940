"""Turns a table into examples: one for each row with a target."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.data.examples import Examples, Inputs
from steadfit.data.tables import audit, rows
from steadfit.data.tables.categories import read_categories
from steadfit.data.tables.columns import Guess, guess_column, read_column, refuse_mixed_numbers
from steadfit.data.tables.encoding import check_feature_limit, fit_encoding, no_inputs
from steadfit.data.tables.files import read_table
from steadfit.data.tables.table import Table, table_from_frame
from steadfit.data.tables.target import read_target
from steadfit.data.tables.text import canonical
from steadfit.errors import SettingError, UserError, suggest
from steadfit.schema.dataset import ColumnType, DatasetSettings
from steadfit.schema.inputs import Headerless, StoredTable


def read_table_source(settings: DatasetSettings) -> Examples:
    expected = [settings.target] if settings.target else []
    table = read_table(Path(settings.source.path), settings.sheet, settings.encoding, expected, settings.header)
    if not settings.header and table.origin == "frame":
        raise SettingError("does not apply to Parquet, whose columns always have names. Remove it.", "header")
    return _examples(table, settings)


def examples_from_frame(frame: pd.DataFrame, settings: DatasetSettings) -> Examples:
    return _examples(table_from_frame(frame, settings.source.path), settings)


def _examples(table: Table, settings: DatasetSettings) -> Examples:
    target, ignore, keep, group, types = _named_columns(table, settings)
    labelled, labels, classes = read_target(table, target, as_written=target in types)
    y = labels.codes.astype(np.int64)
    findings = audit.audit_target(table, target, labelled, labels)
    table = replace(table, cells=table.cells[labelled])

    stored, frame, default, guesses = _read_columns(table, target, ignore, keep, group, types)
    all_identifiers = [name for name, guess in guesses.items() if guess.role == "identifier"]
    travelling = [name for name, guess in guesses.items() if guess.role in ("identifier", "saved index")]
    identifiers = [name for name in travelling if name not in ignore]
    left_out: dict[str, list[str]] = {}
    for name, guess in guesses.items():
        if guess.role != "input" and name not in ignore + keep:
            left_out.setdefault(guess.role, []).append(name)
    if not stored.columns:
        raise no_inputs(left_out | {"ignored": ignore})
    codes = [name for name in frame if guesses[name].numbers_as_codes]
    findings += audit.audit_left_out(table, left_out, keep) + audit.audit_columns(table, stored, frame, codes)

    content = rows.content_keys(default)
    equal, by_chance = rows.find_copies(default)
    copies = equal
    if rows.repeat_by_nature(equal, by_chance):
        findings.append(audit.natural_repeats(equal))
        copies = np.arange(len(y))

    automatic = settings.group is None
    repeated = subjects = [group] if group else []
    if automatic:
        repeated, subjects = rows.rank_identifiers(table, all_identifiers, content, copies, y)
    group = next(iter(repeated), None)
    groups = rows.read_groups(table, group, content) if group else None
    units = pd.factorize(np.array(groups, object))[0] if groups else copies
    if group and group not in identifiers + ignore:
        identifiers.append(group)
    findings += audit.audit_groups(groups, repeated, automatic, stored)

    def inputs(training_rows: list[np.ndarray]) -> Inputs:
        # `train` fits these again. Here they only show the user, before training, what it will drop or refuse.
        folds = [(train, fit_encoding(stored, frame.take(train), y[train])) for train in training_rows]
        for _, spec in folds:
            check_feature_limit(spec, len(y))
        shown = {*identifiers, *(name for _, spec in folds for name in spec.column_names)}
        cells = table.cells[[name for name in table.cells if name in shown]].reset_index(drop=True)
        numbers = [values.cat.codes if values.dtype == "category" else values for _, values in frame.items()]
        x = np.stack(numbers, axis=1, dtype=np.float64)
        return Inputs(stored, x, audit.audit_encodings(table, frame, y, units, folds, ignore, keep), cells)

    return Examples(
        names=[f"row {number}" for number in table.cells.index],
        labels=labels.tolist(),
        keys=rows.split_keys(table, content, next(iter(subjects), None), group),
        copies=copies,
        inputs=inputs,
        is_table=True,
        groups=groups,
        equal_inputs=rows.copies_after_ignore(frame, equal, units) if ignore else None,
        classes=classes,
        identifiers=identifiers,
        findings=findings,
    )


def _read_columns(
    table: Table, target: str, ignore: list[str], keep: list[str], group: str | None, types: dict[str, ColumnType]
) -> tuple[StoredTable, pd.DataFrame, pd.DataFrame, dict[str, Guess]]:
    """The inputs and their values; the values of what would be inputs with no `ignore` or `keep`; and all guesses."""
    inputs, default, guesses = {}, {}, {}
    names = [name for name in table.cells if name != target]
    for name in names:
        if name == group and name not in keep:
            continue
        guess = guesses[name] = guess_column(table, name, types.get(name))
        try:
            table.refuse_unsaved_formulas(name)
            if guess.kind is None and not guess.numbers_as_codes and name not in types:
                refuse_mixed_numbers(table, guess.texts)
            if guess.role == "input" and name != group:
                default[name] = read_column(table, guess, name in keep)
        except UserError:
            if name not in ignore + keep:
                raise
        if name in keep or (name in default and name not in ignore):
            inputs[name] = default.get(name) or read_column(table, guess, keep=True)

    # With no default inputs, rows are compared on every column.
    default_values = {name: values for name, (_, values) in default.items()}
    default_values = default_values or {name: read_categories(table.cells[name]) for name in names}
    layout = Headerless(width=len(table.cells.columns), target=table.cells.columns.get_loc(target) + 1)
    stored = StoredTable(
        columns=[column for column, _ in inputs.values()], headerless=layout if table.headerless else None
    )
    frame = pd.DataFrame({name: values for name, (_, values) in inputs.items()}, copy=False)
    return stored, frame, pd.DataFrame(default_values, copy=False), guesses


def _named_columns(
    table: Table, settings: DatasetSettings
) -> tuple[str, list[str], list[str], str | None, dict[str, ColumnType]]:
    """`target`, `ignore`, `keep`, `group` and `types`, spelt as in the table."""
    listing = f"The columns are: {', '.join(table.cells)}."

    def find(key: str, name: str) -> str:
        (found,) = table.find([name])
        if found is None:
            hint = f"{suggest(name, table.cells, otherwise='')} {listing}".lstrip()
            raise UserError(f'{table.name} has no column "{name}". {hint}', key)
        return found

    def find_all(key: str, name: str) -> list[str]:
        """The name of a column of lists stands for all their places."""
        places = [own for own in table.list_lengths if canonical(own.rpartition("[")[0]) == canonical(name)]
        return places or [find(key, name)]

    if settings.target is None:
        raise SettingError(f"needs `target`, the column to predict. {listing}")
    target = find("target", settings.target)
    ignore = [own for name in settings.ignore for own in find_all("ignore", name)]
    keep = [own for name in settings.keep for own in find_all("keep", name)]
    types = {own: kind for name, kind in settings.types.items() for own in find_all("types", name)}
    if types.get(target, "category") != "category":
        raise SettingError(
            f'calls the target, "{target}", a {types[target]}, but it holds classes. Remove it.', "types"
        )
    group = find("group", settings.group) if settings.group else None
    for key, names in (("ignore", ignore), ("keep", keep), ("group", [group])):
        if target in names:
            raise SettingError(f'names the target, "{target}". Remove it there.', key)
    return target, ignore, [name for name in keep if name not in ignore], group, types
