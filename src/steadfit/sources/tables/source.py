"""Turns a table into examples: one for each row with a target."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from steadfit.errors import UserError, at
from steadfit.inputs.table.encoding import no_inputs
from steadfit.inputs.units import join
from steadfit.sources.checks.dependence import Sample
from steadfit.sources.checks.groups import Groups, find_groups, sets_of_copies
from steadfit.sources.checks.order import Order, given_order, measured_order, times_among
from steadfit.sources.checks.quick_model import as_targets
from steadfit.sources.examples import Examples, Source
from steadfit.sources.guess.columns import Guess, guess_columns, names_identifier, names_subject
from steadfit.sources.guess.reading import Reading
from steadfit.sources.images.recognise import audit_file_names, audit_pixels, pixels_hint
from steadfit.sources.kinds import split_files
from steadfit.sources.tables import audit, rows
from steadfit.sources.tables.folder import Given, read_source_file, read_table_files
from steadfit.sources.tables.inputs import TableInputs, default_inputs, read_column, stored_inputs
from steadfit.sources.tables.named import named_columns
from steadfit.sources.tables.split_columns import labelled_rows
from steadfit.sources.tables.subgroups import read_subgroups
from steadfit.sources.tables.table import Table, TableTooLarge, row_name, table_from_frame


def read_table_source(source: Source, training_table: Table | None = None) -> Examples:
    """`init` has read the `training_table` already."""
    settings, path = source.settings, Path(source.settings.source.path)
    training_file = split_files(path).get("train", path) if path.is_dir() else path

    def read_file(file: Path, *_: object) -> Table:
        return training_table if training_table and file == training_file else read_source_file(file, settings)

    try:
        table, given, findings = read_table_files(path, settings, read_file)
    except TableTooLarge as error:
        raise UserError(f"{error}{pixels_hint(training_file, settings)}") from None
    findings += audit_pixels(table.cells, settings.target) or audit_file_names(table, training_file, settings)
    return examples_from_table(table, source, given).noting(findings)


def examples_from_frame(frame: pd.DataFrame, source: Source, given: Given = None) -> Examples:
    return examples_from_table(table_from_frame(frame, source.settings.source.path), source, given)


def examples_from_table(table: Table, source: Source, given: Given) -> Examples:
    """Guesses the columns, reads them, and measures how to split. `ignore` and `keep` have no say in the split."""
    settings = source.settings
    named = named_columns(table, settings)
    if settings.task == "multilabel" and not named.targets[1:]:
        table, first_rows = rows.with_merged_labels(table, named.targets[0])
        given = given and [given[row] for row in first_rows]
    table, target, given, places = labelled_rows(table, named, given, source)
    y, pool = target.learnt(), np.flatnonzero(np.array(given or ["train"] * len(table.cells), object) == "train")

    guesses = guess_columns(table, named, (targets := as_targets(y))[pool], pool)
    default = default_inputs(table, named, guesses)
    frame = pd.DataFrame({name: values for name, (_, values) in default.items()}, range(len(y)), copy=False)
    copies = sets_of_copies(table, frame, guesses, near_copies_too=bool(target.format))
    sample = Sample(frame[[name for name in frame if not guesses[name].format.text]], targets, copies.together)
    groups = find_groups(table, guesses, named.group, settings.group is None, copies, sample, target.strata, pool)
    if groups.memorised and groups.column:
        guesses[groups.column] = replace(guesses[groups.column], role="identifier")
        del default[groups.column]
    units = pd.factorize(np.array(groups.names, object))[0] if groups.names else copies.together
    sample = Sample(sample.frame.drop(columns=[groups.column], errors="ignore"), targets, join(copies.together, units))

    people = [name for name, guess in guesses.items() if guess.role == "person"]
    is_of_people = groups.column in people or names_subject(groups.column or "")
    if places is not None:
        order = given_order(sample, pool, places, str(named.by))
    elif settings.split.shuffle is True:
        order = Order(None, {"shuffle": True}, False, [])
    else:
        may_return = not groups.names or not (
            named.group or is_of_people or groups.memorised or groups.threads is not None
        )
        order = measured_order(sample, _times(table, guesses, sample.frame, y), y, pool, settings.split, may_return)
    if (by := order.split.get("by")) in guesses and by not in named.types and _is_counter(guesses[by]):
        guesses[by] = replace(guesses[by], role="input")  # it counts time
        default[by] = read_column(table, guesses[by], keep=False)

    stored, frame = stored_inputs(table, named, guesses, default)
    in_several_splits = given is not None and pd.Series(given).groupby(units).nunique().max() > 1
    are_returning = settings.group is None and (by is not None or in_several_splits)
    reading = Reading(guesses, _group_setting(groups, are_returning), order.split)
    owners = units if is_of_people else copies.together
    inputs = TableInputs(table, named._replace(group=groups.column), reading, stored, frame, y, units, owners)
    if not stored.columns:
        raise no_inputs(inputs.left_out | {"ignored": named.ignore})
    findings = target.findings + audit.audit_left_out(table, named, inputs.left_out)
    findings += audit.audit_columns(table, stored, frame) + audit.audit_codes(guesses, named, frame)
    findings += copies.findings + groups.findings(are_returning, by is not None) + order.findings

    with at("subgroups"):
        subgroups = read_subgroups(table, named.subgroups, named.types, groups.column, people)
    names = pd.DataFrame({"name": list(map(row_name, table.cells.index))})
    examples = Examples(names, inputs, findings, settings.group is None, order.is_series, group_column=groups.column)
    if order.is_series:
        examples = replace(examples, split=settings.split.model_copy(update=order.split | ({"folds": 1} if by else {})))
    return (examples.predicting(target).in_subgroups(subgroups)).assign(
        key=rows.split_keys(table, copies.content, groups.subject, groups.column),
        content=copies.content,
        copies=copies.together if groups.threads is None else groups.threads,
        reported_copies=copies.reported,
        versions=copies.similar,
        split=given,
        group=groups.names,
        order=order.places,
        equal_inputs=rows.copies_after_ignore(frame, copies.equal, units) if named.ignore else None,
    )


def _is_counter(guess: Guess) -> bool:
    return guess.role == "identifier" and guess.kind == "number" and not names_identifier(guess.name)


def _times(table: Table, guesses: dict[str, Guess], frame: pd.DataFrame, y: np.ndarray) -> dict[str, np.ndarray]:
    numbers = {str(name): values.to_numpy() for name, values in frame.select_dtypes("number").items()}
    for guess in filter(_is_counter, guesses.values()):
        numbers[guess.name] = np.asarray(read_column(table, guess, keep=False)[1])
    return times_among(numbers, guesses, y)


def _group_setting(groups: Groups, are_returning: bool) -> str | Literal[False] | None:
    """Naming the group would leave the returning ones out of training, and `false` would hide a flag."""
    if are_returning and (groups.column or groups.subject):
        return None
    return groups.column or groups.subject or (None if groups.memorised or groups.threads is not None else False)
