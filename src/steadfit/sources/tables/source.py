"""Turns a table into examples: one for each row with a target."""

from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.errors import UserError, at
from steadfit.inputs.table.encoding import no_inputs
from steadfit.inputs.units import join
from steadfit.sources.examples import Examples, Source
from steadfit.sources.images.recognise import audit_file_names, audit_pixels, pixels_hint
from steadfit.sources.kinds import split_files
from steadfit.sources.tables import audit, rows, series
from steadfit.sources.tables.categories import read_categories
from steadfit.sources.tables.columns import subject_named
from steadfit.sources.tables.folder import Given, read_table_files
from steadfit.sources.tables.inputs import TableInputs, read_inputs
from steadfit.sources.tables.named import named_columns
from steadfit.sources.tables.split_columns import labelled_rows
from steadfit.sources.tables.subgroups import read_subgroups
from steadfit.sources.tables.table import Table, TableTooLarge, row_name, table_from_frame
from steadfit.sources.tables.texts import text_copies


def read_table_source(source: Source) -> Examples:
    settings, path = source.settings, Path(source.settings.source.path)
    training_file = split_files(path).get("train", path) if path.is_dir() else path
    try:
        table, given, findings = read_table_files(path, settings)
    except TableTooLarge as error:
        raise UserError(f"{error}{pixels_hint(training_file, settings)}") from None
    findings += audit_pixels(table.cells, settings.target) or audit_file_names(table, training_file, settings)
    return examples_from_table(table, source, given).noting(findings)


def examples_from_frame(frame: pd.DataFrame, source: Source, given: Given = None) -> Examples:
    return examples_from_table(table_from_frame(frame, source.settings.source.path), source, given)


def examples_from_table(table: Table, source: Source, given: Given) -> Examples:
    settings = source.settings
    named = named_columns(table, settings)
    ignore, keep, group = named.ignore, named.keep, named.group
    table, target, given, order = labelled_rows(table, named, given, source)
    y, findings = target.strata, target.findings

    stored, frame, default, guesses = read_inputs(table, named)
    people = [name for name, guess in guesses.items() if guess.role == "person"]
    all_identifiers = [name for name, guess in guesses.items() if guess.role in ("identifier", "person")]
    travelling = [name for name, guess in guesses.items() if guess.role in ("identifier", "saved index")]
    identifiers = [name for name in travelling if name not in ignore]
    left_out: dict[str, list[str]] = {}
    for name, guess in guesses.items():
        if guess.role != "input" and name not in [*ignore, *keep, group]:
            left_out.setdefault(guess.role, []).append(name)
    if not stored.columns:
        raise no_inputs(left_out | {"ignored": ignore})
    codes = [name for name in frame if guesses[name].numbers_as_codes]
    findings += audit.audit_left_out(left_out, keep) + audit.audit_columns(table, stored, frame, codes)

    content = rows.content_keys(default)
    texts = [name for name, guess in guesses.items() if guess.role == "unread text"]
    equal, by_chance = rows.find_copies(default.assign(**{name: read_categories(table.cells[name]) for name in texts}))
    copies, similar = equal, None
    prose = [name for name in default if guesses[name].format.text == "free"]
    if rows.repeat_by_nature(equal, 0 if prose else by_chance):
        findings.append(audit.natural_repeats(equal))
        copies = np.arange(len(y))
    elif prose:
        same, similar = text_copies(table.cells[prose])
        copies = join(same if len(default.columns) == 1 else join(equal, same), similar if target.format else same)

    automatic = settings.group is None
    repeated = subjects = [group] if group else []
    if automatic:
        repeated, subjects = rows.rank_identifiers(table, all_identifiers, people, content, copies, y)
    group = next(iter(repeated), None)
    groups = rows.read_groups(table, group, content) if group else None
    units = pd.factorize(np.array(groups, object))[0] if groups else copies
    if group and group not in identifiers + ignore + people:
        identifiers.append(group)
    owners = units if group in people or (group and subject_named(group)) else copies
    in_several_splits = given is not None and pd.Series(given).groupby(units).nunique().max() > 1
    if automatic and group and (named.by or in_several_splits):
        findings.append(audit.returning_groups(group, named.by))
    else:
        findings += audit.audit_groups(groups, repeated, automatic, stored)

    dates = [name for name in default if name in guesses and guesses[name].kind == "date"]
    others = [cells for name, cells in table.cells.items() if name not in dates]
    sample = series.Rows(default, dates, others, y, equal, units if groups else None)
    pool = np.flatnonzero(np.array(given, object) == "train") if given else np.arange(len(y))
    is_series = False
    if order is not None:
        is_series = series.is_series_by(sample, pool, order)
        findings.append(audit.split_by(str(named.by), is_series))
    elif settings.split.shuffle is not True:
        order, found = series.series_order(sample, pool, join(copies, units), forced=not settings.split.shuffle)
        is_series = order is not None
        findings += found

    with at("subgroups"):
        subgroups = read_subgroups(table, named.subgroups, named.types, group, people)
    people = [name for name in people if name not in ignore]
    inputs = TableInputs(table, named, identifiers, people, left_out, stored, frame, target.learnt(), units, owners)
    names = pd.DataFrame({"name": list(map(row_name, table.cells.index))})
    examples = Examples(names, inputs, findings, automatic, is_series).predicting(target).in_subgroups(subgroups)
    return examples.assign(
        key=rows.split_keys(table, content, next(iter(subjects), None), group),
        content=content,
        copies=copies,
        versions=similar,
        split=given,
        group=groups,
        order=order,
        equal_inputs=rows.copies_after_ignore(frame, equal, units) if ignore else None,
    )
