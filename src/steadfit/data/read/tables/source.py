"""Turns a table into examples: one for each row with a target."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from steadfit.data.checks.decide import decide
from steadfit.data.examples import Examples, Source
from steadfit.data.read.formats import first_table
from steadfit.data.read.images.recognise import audit_file_names, audit_pixels, pixels_hint
from steadfit.data.read.tables import audit, rows
from steadfit.data.read.tables.folder import Given, read_source_file, read_table_files
from steadfit.data.read.tables.inputs import TableInputs, stored_inputs
from steadfit.data.read.tables.named import named_columns
from steadfit.data.read.tables.special_columns import labelled_rows, read_subgroups
from steadfit.data.read.tables.table import Table, TableTooLarge, table_from_frame
from steadfit.data.read.tables.unlabelled import read_unlabelled, without_target
from steadfit.errors import UserError, at
from steadfit.inputs.table.encoding import no_inputs
from steadfit.inputs.table.names import quoted
from steadfit.schema.processed import finding_for


def read_table_source(source: Source, training_table: Table | None = None) -> Examples:
    """Reads a file, or a folder of them. `init` passes the `training_table` that it has read already."""
    settings, path = source.settings, Path(source.settings.source.path)
    training_file = first_table(path)

    def read_file(file: Path, *_: object) -> Table:
        return training_table if training_table and file == training_file else read_source_file(file, settings)

    try:
        table, given, findings = read_table_files(path, settings, read_file)
    except TableTooLarge as error:
        raise UserError(f"{error}{pixels_hint(training_file, settings)}") from None
    findings += audit_pixels(table.cells, settings.target) or audit_file_names(table, training_file, settings)
    examples = examples_from_table(table, source, given).noting(findings)
    files = next((finding.items for finding in findings if finding.kind == "joined_files"), [])
    if files[1:] and examples.is_series and not examples.found_settings["split"].by:
        message = (
            f"The rows are split by their order, so the files' order matters: {quoted(files)}. If that is not the "
            "order of time, start each name with its date, such as 2024-01, or name a column of dates in `split.by`."
        )
        return examples.noting(finding_for("order_of_files", "warning", message, files))
    return examples


def examples_from_frame(frame: pd.DataFrame, source: Source, given: Given = None) -> Examples:
    return examples_from_table(table_from_frame(frame, source.settings.source.path), source, given)


def examples_from_table(table: Table, source: Source, given: Given) -> Examples:
    """Reads the target, decides what the other columns are, and audits both. `given` has each row's split."""
    settings = source.settings
    named = named_columns(table, settings)
    if settings.target_form == "labels" and not named.targets[1:]:
        compared = table.cells.columns.drop([*named.targets, *named.ignore]).tolist()
        table, first_rows = rows.with_merged_labels(table, named.targets[0], compared)
        given = [given[row] for row in first_rows] if given else None
    whole, splits = table, given
    table, target, given, places = labelled_rows(table, named, given, source)
    unlabelled = without_target(whole, target.labelled, named, splits, settings.exclude)
    guesses, default, copies, groups, order, units = decide(table, named, settings, target, given, places)

    stored, frame = stored_inputs(table, named, guesses, default)
    owners = units if groups.are_people(guesses) else copies.together
    targets = replace(target.learnt, groups=units)
    measured = {"group": groups.setting, "split": order.split}
    inputs = TableInputs(table, named._replace(group=groups.column), guesses, stored, frame, targets, owners, measured)
    if not stored.columns:
        raise no_inputs(inputs.left_out | {"ignored": named.ignore})
    findings = target.findings + audit.audit_left_out(table, named, inputs.left_out)
    findings += audit.audit_columns(table, stored, frame) + audit.audit_codes(guesses, named, frame)
    findings += audit.audit_weights(named, frame)
    findings += copies.findings + groups.findings(is_by_time="by" in order.split) + order.findings

    people = [name for name, guess in guesses.items() if guess.role == "person"]
    with at("subgroups"):
        subgroups = read_subgroups(table, named.subgroups, named.types, groups.column, people)
    names = pd.DataFrame({"name": table.row_names()})
    examples = Examples(names, inputs, findings, settings.group is None, order.is_series, group_column=groups.column)
    if order.is_series:
        folds = 1 if "by" in order.split else settings.split.folds
        split = settings.split.model_copy(update={"folds": folds} | order.split)
        examples = replace(examples, found_settings={"split": split})
    if not target.labelled.all():
        read = partial(read_unlabelled, unlabelled, groups.subject) if len(unlabelled.cells) else None
        examples = replace(examples, read_unlabelled=read, unlabelled_names=whole.row_names(~target.labelled))
    examples = examples.predicting(target).in_subgroups(subgroups)
    return examples.assign(
        key=rows.split_keys(table, copies.content, groups.subject, groups.column),
        content=copies.content,
        copies=copies.together,
        reported_copies=copies.reported,
        versions=copies.similar,
        split=given,
        group=groups.names,
        order=order.places,
        equal_inputs=rows.copies_after_ignore(frame, copies.equal, units) if named.ignore else None,
    )
