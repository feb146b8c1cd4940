"""Turns a table into examples: one for each row with a target."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.errors import UserError
from steadfit.inputs.table.encoding import check_feature_limit, fit_encoding, no_inputs
from steadfit.inputs.table.text import HIDDEN
from steadfit.schema.inputs import Headerless, StoredTable, digest
from steadfit.sources.examples import Examples, Prepared, Source, join
from steadfit.sources.images.recognise import audit_file_names, audit_pixels, pixels_hint
from steadfit.sources.kinds import split_files
from steadfit.sources.tables import audit, rows, series
from steadfit.sources.tables.categories import read_categories
from steadfit.sources.tables.columns import Guess, guess_column, read_column, refuse_mixed_numbers, subject_named
from steadfit.sources.tables.folder import Given, read_table_files
from steadfit.sources.tables.named import NamedColumns, named_columns
from steadfit.sources.tables.people import hide_private, stands_for, stray_notes
from steadfit.sources.tables.split_columns import labelled_rows
from steadfit.sources.tables.table import Table, TableTooLarge, row_name, table_from_frame


def read_table_source(source: Source) -> Examples:
    settings, path = source.settings, Path(source.settings.source.path)
    training_file = split_files(path).get("train", path) if path.is_dir() else path
    try:
        table, given, findings = read_table_files(path, settings)
    except TableTooLarge as error:
        raise UserError(f"{error}{pixels_hint(training_file, settings)}") from None
    findings += audit_pixels(table.cells, settings.target) or audit_file_names(table, training_file, settings)
    return _examples(table, source, given).noting(findings)


def examples_from_frame(frame: pd.DataFrame, source: Source, given: Given = None) -> Examples:
    return _examples(table_from_frame(frame, source.settings.source.path), source, given)


def _examples(table: Table, source: Source, given: Given) -> Examples:
    settings = source.settings
    named = named_columns(table, settings)
    target, ignore, keep, group = named.target, named.ignore, named.keep, named.group
    notes = stray_notes(table.cells[target]) & (target not in named.types)
    findings = audit.notes_as_classes(table, target, notes)
    table = replace(table, cells=table.cells.assign(**{target: table.cells[target].mask(notes, "")}))
    table, (_, targets, values, y, noted, target_format), given, order = labelled_rows(table, named, given, source)
    findings += noted

    stored, frame, default, guesses = _read_columns(table, named)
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
    texts = [name for name, guess in guesses.items() if guess.role in ("free text", "unread text")]
    equal, by_chance = rows.find_copies(default.assign(**{name: read_categories(table.cells[name]) for name in texts}))
    copies = equal
    if rows.repeat_by_nature(equal, by_chance):
        findings.append(audit.natural_repeats(equal))
        copies = np.arange(len(y))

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

    people = [name for name in people if name not in ignore]
    inputs = TableInputs(
        table, named, identifiers, people, left_out, stored, frame, y, units, owners, values if target_format else None
    )
    names = pd.DataFrame({"name": list(map(row_name, table.cells.index))})
    return Examples(names, inputs, findings, automatic, is_series, target_format).assign(
        target=targets,
        value=values,
        key=rows.split_keys(table, content, next(iter(subjects), None), group),
        content=content,
        copies=copies,
        split=given,
        group=groups,
        order=order,
        equal_inputs=rows.copies_after_ignore(frame, equal, units) if ignore else None,
    )


@dataclass(frozen=True)
class TableInputs:
    table: Table
    named: NamedColumns
    identifiers: list[str]
    people: list[str]
    left_out: dict[str, list[str]]  # the columns that are no inputs, by role
    stored: StoredTable
    frame: pd.DataFrame  # the values of the `stored` columns
    strata: np.ndarray
    units: np.ndarray  # numbers each row's group, or else its set of copies
    owners: np.ndarray  # numbers each row's person
    numbers: np.ndarray | None  # the targets, if they are numbers

    few = 10_000

    def take(self, rows: np.ndarray) -> "TableInputs":
        """Reads the same input columns again, so that the other rows have no say in their types and categories."""
        table = replace(self.table, cells=self.table.cells.iloc[rows])
        others = [name for name in table.cells if name not in self.frame]
        stored, frame, _, _ = _read_columns(table, self.named._replace(ignore=others))
        if not stored.columns:
            raise no_inputs(self.left_out | {"ignored": self.named.ignore})
        strata, units, owners = (
            np.unique(self.strata[rows], return_inverse=True)[1],
            self.units[rows],
            self.owners[rows],
        )
        numbers = None if self.numbers is None else self.numbers[rows]
        return TableInputs(
            table,
            self.named,
            self.identifiers,
            self.people,
            self.left_out,
            stored,
            frame,
            strata,
            units,
            owners,
            numbers,
        )

    def prepare(self, training_rows: list[np.ndarray]) -> Prepared:
        table, named, y = self.table, self.named, self.strata if self.numbers is None else self.numbers
        cells, frame, columns = table.cells.reset_index(drop=True), self.frame.copy(), []
        for column in self.stored.columns:
            name, values = column.name, frame[column.name]
            if column.kind == "category" and not column.keep:
                column = hide_private(column, values.cat.codes.to_numpy(), self.owners)
                frame[name] = values.cat.rename_categories(column.categories)
                cells[name] = cells[name].mask(frame[name].str.contains(HIDDEN.strip(), regex=False), HIDDEN.strip())
            elif column.format.na_digests:
                cells[name] = cells[name].mask(audit.unparsed_rows(table, name, values), HIDDEN.strip())
            columns.append(column)
        stored = self.stored.model_copy(update={"columns": columns})
        for name in self.identifiers:
            cells[name] = cells[name].mask(stray_notes(cells[name]), HIDDEN.strip())
        # `train` fits these again. Here they only show the user, before training, what it will drop or refuse.
        folds = [(train, fit_encoding(stored, frame.take(train), y[train])) for train in training_rows]
        for _, spec in folds:
            check_feature_limit(spec, len(y))
        shown = {*self.identifiers, *(name for _, spec in folds for name in spec.column_names)}
        cells = cells[[name for name in cells if name in shown]]
        numbers = [values.cat.codes if values.dtype == "category" else values for _, values in frame.items()]
        x = np.stack(numbers, axis=1, dtype=np.float64)
        findings = audit.audit_encodings(table, frame, y, self.units, folds, named.ignore, named.keep)
        return Prepared(stored, x, findings, cells, self.identifiers, self.people)

    def original(self, row: int) -> None:
        return None


def _read_columns(
    table: Table, named: NamedColumns
) -> tuple[StoredTable, pd.DataFrame, pd.DataFrame, dict[str, Guess]]:
    """The inputs and their values; the values of what would be inputs with no `ignore` or `keep`; and all guesses."""
    target, ignore, keep, group, types, _, split = named
    inputs, default = {}, {}
    names = [name for name in table.cells if name not in (target, split)]
    guesses = {name: guess_column(table, name, types.get(name), name not in (*ignore, group)) for name in names}
    people = [table.cells[name] for name, guess in guesses.items() if guess.role == "person"]
    for name in names:
        guess = guesses[name]
        is_text = guess.kind is None and guess.role == "input" and name not in types
        if is_text and any(stands_for(table.cells[name], own) for own in people):
            guess = guesses[name] = replace(guess, role="person")
        if name == group and name not in keep:
            continue
        try:
            table.refuse_unsaved_formulas(name)
            if guess.is_text and name not in types:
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
        columns=[column for column, _ in inputs.values()],
        headerless=layout if table.headerless else None,
        further_headers=sorted({digest(cell) for row in table.further.values() for cell in row if cell}),
    )
    frame = pd.DataFrame({name: values for name, (_, values) in inputs.items()}, copy=False)
    return stored, frame, pd.DataFrame(default_values, copy=False), guesses
