"""Turns a table into examples: one for each row with a target."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.data.examples import Examples, Inputs
from steadfit.data.tables import audit, rows
from steadfit.data.tables.columns import Role, guess_column, read_column, read_target, refuse_mixed_numbers
from steadfit.data.tables.encoding import check_feature_limit, fit_encoding, no_inputs
from steadfit.data.tables.files import read_table
from steadfit.data.tables.table import Table, table_from_frame
from steadfit.data.tables.values import read_categories
from steadfit.errors import SettingError, UserError, suggest
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.inputs import StoredTable


def read_table_source(settings: DatasetSettings) -> Examples:
    expected = [settings.target] if settings.target else []
    return _examples(read_table(Path(settings.source.path), settings.sheet, settings.encoding, expected), settings)


def examples_from_frame(frame: pd.DataFrame, settings: DatasetSettings) -> Examples:
    return _examples(table_from_frame(frame, settings.source.path), settings)


def _examples(table: Table, settings: DatasetSettings) -> Examples:
    target, ignore, keep, group = _named_columns(table, settings)
    labelled, labels, classes = read_target(table, target)
    y = labels.codes.astype(np.int64)
    findings = audit.audit_target(table, target, labelled, labels)
    table = replace(table, cells=table.cells[labelled])

    stored, frame, default, roles = _read_columns(table, target, ignore, keep, group)
    all_identifiers = [name for name, role in roles.items() if role == "identifier"]
    identifiers = [name for name in all_identifiers if name not in ignore]
    left_out = [name for name in identifiers if name not in keep]
    free_text = [name for name, role in roles.items() if role == "free text" and name not in ignore + keep]
    if not stored.columns:
        raise no_inputs({"identifiers": left_out, "free text": free_text, "ignored": ignore})
    findings += audit.audit_columns(table, stored, frame, left_out, free_text, keep)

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
        return Inputs(stored, x, audit.audit_encodings(frame, y, units, folds, ignore, keep), cells)

    return Examples(
        names=[f"row {number}" for number in table.cells.index],
        labels=labels.tolist(),
        keys=rows.split_keys(table, content, next(iter(subjects), None), group),
        copies=copies,
        inputs=inputs,
        groups=groups,
        equal_inputs=rows.copies_after_ignore(frame, equal, units) if ignore else None,
        classes=classes,
        identifiers=identifiers,
        findings=findings,
    )


def _read_columns(
    table: Table, target: str, ignore: list[str], keep: list[str], group: str | None
) -> tuple[StoredTable, pd.DataFrame, pd.DataFrame, dict[str, Role]]:
    """The inputs and their values; the values of what would be inputs with no `ignore` or `keep`; and all roles."""
    inputs, default, roles = {}, {}, {}
    names = [name for name in table.cells if name != target]
    for name in names:
        if name == group and name not in keep:
            continue
        guess = guess_column(table, name)
        roles[name] = guess.role
        try:
            if guess.kind is None:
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
    stored = StoredTable(columns=[column for column, _ in inputs.values()])
    frame = pd.DataFrame({name: values for name, (_, values) in inputs.items()}, copy=False)
    return stored, frame, pd.DataFrame(default_values, copy=False), roles


def _named_columns(table: Table, settings: DatasetSettings) -> tuple[str, list[str], list[str], str | None]:
    """`target`, `ignore`, `keep` and `group`, spelt as in the table."""
    listing = f"The columns are: {', '.join(table.cells)}."

    def find(key: str, name: str) -> str:
        (found,) = table.find([name])
        if found is None:
            hint = f"{suggest(name, table.cells, otherwise='')} {listing}".lstrip()
            raise UserError(f'{table.name} has no column "{name}". {hint}', key)
        return found

    if settings.target is None:
        raise SettingError(f"needs `target`, the column to predict. {listing}")
    target = find("target", settings.target)
    ignore = [find("ignore", name) for name in settings.ignore]
    keep = [find("keep", name) for name in settings.keep]
    group = find("group", settings.group) if settings.group else None
    for key, names in (("ignore", ignore), ("keep", keep), ("group", [group])):
        if target in names:
            raise SettingError(f'names the target, "{target}". Remove it there.', key)
    return target, ignore, [name for name in keep if name not in ignore], group
