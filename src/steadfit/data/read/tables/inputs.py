"""Reads a table's input columns, and prepares them for the store."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from steadfit.data.checks.leaks import audit_leaks
from steadfit.data.examples import Prepared
from steadfit.data.guess.columns import Guess, guess_columns
from steadfit.data.guess.quantities import refuse_mixed_numbers
from steadfit.data.read.tables import audit
from steadfit.data.read.tables.categories import (
    choose_match,
    hide_private,
    other_spellings,
    read_categories,
    read_tags,
    stand_in_for_empty,
    stray_contacts,
    stray_notes,
)
from steadfit.data.read.tables.named import NamedColumns
from steadfit.data.read.tables.table import Table
from steadfit.data.read.tables.values import distinct, read_numeric, unparsed_rows, without_private
from steadfit.errors import SettingError, UserError
from steadfit.inputs.table.encoding import check_feature_limit, fit_encoding, no_inputs
from steadfit.inputs.table.names import HIDDEN
from steadfit.inputs.text.contacts import with_plain_marks
from steadfit.schema.inputs import Headerless, StoredColumn, StoredTable, digest
from steadfit.schema.processed import Finding
from steadfit.targets import Targets

Columns = dict[str, tuple[StoredColumn, np.ndarray | pd.Categorical]]  # by name, each column's description and values


@dataclass(frozen=True)
class TableInputs:
    """A table's inputs before the split is known. It implements `Inputs`."""

    table: Table
    named: NamedColumns
    guesses: dict[str, Guess]  # for every column but the target and the split
    stored: StoredTable
    frame: pd.DataFrame  # the values of the `stored` columns
    targets: Targets  # where the table has no groups, each set of copies is one
    owners: np.ndarray  # a number for each row's person
    measured: dict[str, Any] = field(default_factory=dict)  # the `group` and `split` that were found, for `init`

    @property
    def identifiers(self) -> list[str]:
        """The columns that are copied into the predictions."""
        names, group = self._copied("identifier", "saved index"), self.named.group
        if group in self.guesses and group not in (*names, *self.named.ignore) and self.guesses[group].role != "person":
            names.append(group)
        return names

    def _copied(self, *roles: str) -> list[str]:
        """The columns with one of these roles. `ignore` drops such a column, unless `types` names its role."""
        names = (name for name, guess in self.guesses.items() if guess.role in roles)
        return [name for name in names if name not in self.named.ignore or self.named.types.get(name) in roles]

    @property
    def left_out(self) -> dict[str, list[str]]:
        """By role, the columns that are no inputs though no setting says so."""
        by_role: dict[str, list[str]] = {}
        for name, guess in self.guesses.items():
            if guess.role != "input" and name not in (*self.named.ignore, *self.named.keep):
                by_role.setdefault(guess.role, []).append(name)
        return by_role

    @property
    def few(self) -> int:
        """The limit for using folds is higher with texts, whose scores go on rising with more training rows."""
        return 20_000 if any(column.is_free_text for column in self.stored.columns) else 10_000

    def take(self, rows: np.ndarray) -> "TableInputs":
        """Reads the same input columns again, so that the other rows have no say in their types and categories."""
        table = replace(self.table, cells=self.table.cells.iloc[rows])
        named = self.named._replace(ignore=[name for name in table.cells if name not in self.frame])
        guesses = {
            name: guess if guess.role == self.guesses[name].role else self.guesses[name]
            for name, guess in guess_columns(table, named).items()
        }
        stored, frame = stored_inputs(table, named, guesses, default_inputs(table, named, guesses))
        if not stored.columns:
            raise no_inputs(self.left_out | {"ignored": self.named.ignore})
        targets = self.targets.take(rows).renumbered()
        return replace(self, table=table, stored=stored, frame=frame, targets=targets, owners=self.owners[rows])

    def prepare(self, training_rows: list[np.ndarray]) -> Prepared:
        """Hides what is private, audits the columns on each fold's training rows, and returns what is stored."""
        stored, frame, cells, findings = self._without_private()
        targets = self.targets
        # `train` fits these again. Here they only show the user, before training, what it will drop or refuse.
        folds = [(train, fit_encoding(stored, frame.take(train), targets.take(train))) for train in training_rows]
        for _, spec in folds:
            check_feature_limit(spec, len(targets))
        findings += audit.audit_encodings(self.table, frame, folds) + audit_leaks(frame, targets, folds, self.named)

        texts = [column.name for column in stored.columns if column.is_text]
        shown = {*self.identifiers, *texts, *(name for _, spec in folds for name in spec.column_names)}
        cells = cells[[name for name in cells if name in shown]]
        numbers = {name: values.cat.codes if values.dtype == "category" else values for name, values in frame.items()}
        numbers |= {name: pd.util.hash_pandas_object(frame[name], index=False) for name in texts}
        x = np.stack([*numbers.values()], axis=1, dtype=np.float64)
        return Prepared(stored, x, findings, cells, self.identifiers, self._copied("person"))

    def _without_private(self) -> tuple[StoredTable, pd.DataFrame, pd.DataFrame, list[Finding]]:
        """Returns `stored`, `frame` and the table's cells with all private text hidden, and notes on what was."""
        cells, frame, hidden = self.table.cells.reset_index(drop=True), self.frame.copy(), HIDDEN.strip()
        columns, findings = [], []
        for column in self.stored.columns:
            name, values = column.name, frame[column.name]
            if column.format.masked:
                plain = with_plain_marks(cells[name])
                masked = without_private(plain, column.format)
                if column.format.only_words is None:
                    findings += audit.masked_contacts(name, int((masked != plain).sum()), len(cells))
                cells[name], frame[name] = masked, pd.Categorical(masked)
            elif column.kind == "category" and not (column.keep or column.is_text):
                column = hide_private(column, values.cat.codes.to_numpy(), self.owners)
                frame[name] = values.cat.rename_categories(column.categories)
                cells[name] = cells[name].mask(frame[name].str.contains(hidden, regex=False), hidden)
            elif column.format.na_digests:
                cells[name] = cells[name].mask(unparsed_rows(self.table, name, values), hidden)
            columns.append(column)
        for name in self.identifiers:
            cells[name] = cells[name].mask(stray_notes(cells[name]) | stray_contacts(cells[name]), hidden)
        return self.stored.model_copy(update={"columns": columns}), frame, cells, findings

    def original(self, row: int) -> None:
        return None


def kept_columns(table: Table, named: NamedColumns, targets: Targets) -> TableInputs:
    """Reads just the columns in `keep`, which are the inputs beside images."""
    table = replace(table, cells=table.cells[[name for name in table.cells if name in (*named.targets, *named.keep)]])
    guesses = guess_columns(table, named)
    if people := [name for name, guess in guesses.items() if guess.role == "person"]:
        raise SettingError(
            f'names "{people[0]}", which names people. If it does not, give its type in `types`.', "keep"
        )
    stored, frame = stored_inputs(table, named, guesses, {})
    guesses = {name: replace(guess, role="input") for name, guess in guesses.items()}
    return TableInputs(table, named._replace(group=None), guesses, stored, frame, targets, targets.groups)


def default_inputs(table: Table, named: NamedColumns, guesses: dict[str, Guess]) -> Columns:
    """Reads the columns that would be inputs with no `ignore` or `keep`. One that those name may be unreadable."""
    columns: Columns = {}
    for name, guess in guesses.items():
        if name == named.group:
            continue
        try:
            table.refuse_unsaved_formulas(name)
            if guess.is_strings and name not in named.types:
                refuse_mixed_numbers(distinct(table, name))
            if guess.role == "input":
                columns[name] = read_column(table, guess, name in named.keep)
        except UserError:
            if name not in named.ignore + named.keep:
                raise
    return columns


def stored_inputs(
    table: Table, named: NamedColumns, guesses: dict[str, Guess], default: Columns
) -> tuple[StoredTable, pd.DataFrame]:
    """Applies `ignore` and `keep` to the `default` inputs. Returns their description and their values."""
    names = [name for name in guesses if name in named.keep or (name in default and name not in named.ignore)]
    inputs = [default.get(name) or read_column(table, guesses[name], keep=True) for name in names]
    places = (table.cells.columns.get_indexer(pd.Index(named.targets)) + 1).tolist()
    layout = Headerless(width=len(table.cells.columns), target=places if places[1:] else places[0])
    stored = StoredTable(
        columns=[column for column, _ in inputs],
        headerless=layout if table.headerless else None,
        further_headers=sorted({digest(cell) for row in table.extra_header_rows.values() for cell in row if cell}),
        array_width=len(guesses) if [*guesses] == [f"x{place}" for place in range(len(guesses))] else 0,
    )
    return stored, pd.DataFrame({column.name: values for column, values in inputs}, copy=False)


def read_column(table: Table, guess: Guess, keep: bool) -> tuple[StoredColumn, np.ndarray | pd.Categorical]:
    """Reads a source's column as guessed. The description holds all that is needed to read new rows alike."""
    kind, name, cells = guess.kind, guess.name, table.cells[guess.name]
    table.refuse_unsaved_formulas(name)
    column_format = guess.format.model_copy(update={"list_length": table.list_lengths.get(name, 0)})
    describe = partial(StoredColumn, name=name, kind=kind or "category", keep=keep)
    if column_format.separator:
        tags = read_tags(cells, column_format.separator)
        return describe(format=column_format, categories=tags.categories.tolist()), tags
    if column_format.text:
        return describe(format=column_format), pd.Categorical(cells)
    if kind is None:
        match = choose_match(cells)
        labels = read_categories(cells, match)
        categories = labels.categories.tolist()
        column_format = column_format.model_copy(update={"match": match, "empty_as": stand_in_for_empty(categories)})
        return describe(format=column_format, categories=categories, spellings=other_spellings(cells, labels)), labels
    texts = distinct(table, name)
    values, column_format = read_numeric(texts, kind, column_format)
    unparsed = np.isnan(values) & ~texts.empty
    if texts.counts[unparsed].sum() > texts.counts[np.isfinite(values)].sum():
        raise UserError(
            f"{texts.cell(unparsed)} is not a {kind}, nor are most cells there. Correct them, or change `types`."
        )
    column_format = column_format.model_copy(update={"na_digests": tuple(sorted(map(digest, texts.text[unparsed])))})
    return describe(format=column_format), values[texts.codes]
