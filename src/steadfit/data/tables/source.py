"""Turns a table into examples: one for each row with a target."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.errors import UserError, suggest
from steadfit.data.tables.table import Table, table_from_frame
from steadfit.data.tables.files import read_table
from steadfit.data.tables import findings as say
from steadfit.data.examples import Examples
from steadfit.data.tables.columns import (
    Column,
    Role,
    id_named,
    read_column,
    refuse_mixed_notations,
    refuse_mixed_units,
    survey_column,
)
from steadfit.data.tables.fit import fit_table
from steadfit.data.tables.rows import find_copies, read_groups, repeated_identifiers, row_keys
from steadfit.data.tables.target import gap_like_classes, read_target
from steadfit.schema.dataset import DatasetSettings


def read_table_source(settings: DatasetSettings, place: str) -> Examples:
    expected = [settings.target] if settings.target else []
    table = read_table(Path(settings.source.path), settings.sheet, settings.encoding, expected)
    return _examples(table, settings, place)


def examples_from_frame(frame: pd.DataFrame, settings: DatasetSettings, place: str) -> Examples:
    return _examples(table_from_frame(frame, settings.source.path), settings, place)


def _examples(table: Table, settings: DatasetSettings, place: str) -> Examples:
    target_name, ignore, keep, group = _named_columns(table, settings, place)
    target = read_target(table, target_name, place)
    findings = [
        *say.layout(table),
        *say.unlabelled(target_name, table.cells.index[~target.labelled]),
        *say.gap_like_classes(gap_like_classes(target)),
    ]
    table = replace(table, cells=table.cells[target.labelled])

    unused = {target_name, *ignore, group} - {*keep}
    inputs, roles = _read_inputs(table, [name for name in table.cells if name not in unused], keep)
    identifiers = [name for name, role in roles.items() if role == "identifier"]
    left_out = [name for name in identifiers if name not in keep]
    free_text = [name for name, role in roles.items() if role == "free text" and name not in keep]
    if not inputs:
        raise say.no_inputs(place, {"identifiers": left_out, "free text": free_text, "ignored": ignore})

    categories = {column.name: column.values for column in inputs if isinstance(column.values, pd.Categorical)}
    findings += say.identifiers(left_out, keep) + say.free_text(free_text, keep)
    findings += say.merged_spellings(table, {target_name: target.labels}, "warning")
    findings += say.merged_spellings(table, categories, "note")
    findings += [finding for column in inputs for finding in say.stray_cells(table, column)]

    copies, by_nature = find_copies(inputs)
    if by_nature:
        findings += say.natural_repeats(len(copies), int(copies.max()) + 1)
        copies = np.arange(len(copies))

    keys = row_keys(inputs)
    others = None
    if settings.group is None:
        # Ignoring an identifier takes it out of sight. It does not make its rows independent.
        candidates = identifiers + [name for name in ignore if survey_column(table, name).role == "identifier"]
        if repeated := repeated_identifiers(table, candidates, keys, copies, target.labels):
            group, *others = repeated
        else:
            findings += say.few_identifiers([name for name in categories if id_named(name) and name not in keep])
    groups = read_groups(table, group, keys) if group else None
    if group and groups:
        findings += say.groups(group, len(set(groups)), others)
        if group not in identifiers + ignore:
            identifiers.append(group)

    y = target.labels.codes.astype(np.int64)
    units = pd.factorize(np.array(groups, object))[0] if groups else copies
    return Examples(
        names=[f"row {number}" for number in table.cells.index],
        labels=target.labels.tolist(),
        keys=keys,
        copies=copies,
        encode=partial(fit_table, table, inputs, identifiers, y, units, keep, ignore, place),
        groups=groups,
        classes=target.classes,
        identifiers=identifiers,
        findings=findings,
    )


def _read_inputs(table: Table, names: list[str], keep: list[str]) -> tuple[list[Column], dict[str, Role]]:
    inputs, roles = [], {}
    for name in names:
        survey = survey_column(table, name)
        roles[name] = survey.role
        if survey.kind is None and name not in keep:
            refuse_mixed_units(table, survey.texts)
            refuse_mixed_notations(table, survey.texts)
        if survey.role == "input" or name in keep:
            inputs.append(read_column(table, survey))
    return inputs, roles


def _named_columns(table: Table, settings: DatasetSettings, place: str) -> tuple[str, list[str], list[str], str | None]:
    """`target`, `ignore`, `keep` and `group`, spelt as in the table."""
    listing = f"The columns are: {', '.join(table.cells)}."

    def find(key: str, name: str) -> str:
        (found,) = table.find([name])
        if found is None:
            hint = suggest(name, table.cells)
            hint = f"{hint} {listing}" if hint.endswith("?") else listing
            raise UserError(f'{place}.{key}: {table.place} has no column "{name}". {hint}')
        return found

    if settings.target is None:
        raise UserError(f"{place} needs `target`, the column to predict. {listing}")
    target = find("target", settings.target)
    ignore = [find("ignore", name) for name in settings.ignore]
    keep = [find("keep", name) for name in settings.keep]
    group = find("group", settings.group) if settings.group else None
    for key, names in (("ignore", ignore), ("keep", keep), ("group", [group])):
        if target in names:
            raise UserError(f'{place}.{key} names the target, "{target}". Remove it there.')
    return target, ignore, [name for name in keep if name not in ignore], group
