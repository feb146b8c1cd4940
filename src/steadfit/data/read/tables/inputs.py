"""Reads a table's input columns, and prepares them for the store."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from steadfit.data.checks.leaks import audit_leaks
from steadfit.data.examples import Prepared
from steadfit.data.guess.columns import Guess, Reading, guess_columns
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
from steadfit.data.read.tables.values import distinct, read_numeric, read_texts, unparsed_rows
from steadfit.errors import SettingError, UserError
from steadfit.inputs.table.encoding import check_feature_limit, fit_encoding, no_inputs
from steadfit.inputs.table.names import HIDDEN
from steadfit.inputs.text.contacts import with_plain_marks
from steadfit.schema.inputs import Headerless, StoredColumn, StoredTable, digest
from steadfit.targets import Targets

Columns = dict[str, tuple[StoredColumn, np.ndarray | pd.Categorical]]  # each with its values


@dataclass(frozen=True)
class TableInputs:
    table: Table
    named: NamedColumns
    reading: Reading
    stored: StoredTable
    frame: pd.DataFrame  # the values of the `stored` columns
    targets: Targets  # where the table has no groups, each set of copies is one
    owners: np.ndarray  # numbers each row's person

    @property
    def identifiers(self) -> list[str]:
        """The columns that travel with the predictions."""
        names = self._carried("identifier", "saved index")
        group, guesses = self.named.group, self.reading.columns
        is_further = group in guesses and group not in (*names, *self.named.ignore) and guesses[group].role != "person"
        return [*names, str(group)] if is_further else names

    def _carried(self, *roles: str) -> list[str]:
        """`ignore` drops such a column whole, unless `types` says what it is."""
        names = (name for name, guess in self.reading.columns.items() if guess.role in roles)
        return [name for name in names if name not in self.named.ignore or self.named.types.get(name) in roles]

    @property
    def left_out(self) -> dict[str, list[str]]:
        """By role, the columns that are no inputs though no setting says so."""
        by_role: dict[str, list[str]] = {}
        for name, guess in self.reading.columns.items():
            if guess.role != "input" and name not in (*self.named.ignore, *self.named.keep):
                by_role.setdefault(guess.role, []).append(name)
        return by_role

    @property
    def few(self) -> int:
        """Texts go on gaining from more examples, and folds together learn from all of them."""
        return 20_000 if any(column.is_free_text for column in self.stored.columns) else 10_000

    def take(self, rows: np.ndarray) -> "TableInputs":
        """Reads the same input columns again, so that the other rows have no say in their types and categories."""
        table = replace(self.table, cells=self.table.cells.iloc[rows])
        named = self.named._replace(ignore=[name for name in table.cells if name not in self.frame])
        guesses = {
            name: guess if guess.role == self.reading.columns[name].role else self.reading.columns[name]
            for name, guess in guess_columns(table, named).items()
        }
        stored, frame = stored_inputs(table, named, guesses, default_inputs(table, named, guesses))
        if not stored.columns:
            raise no_inputs(self.left_out | {"ignored": self.named.ignore})
        targets = self.targets.take(rows).renumbered()
        return replace(self, table=table, stored=stored, frame=frame, targets=targets, owners=self.owners[rows])

    def prepare(self, training_rows: list[np.ndarray]) -> Prepared:
        table, named, targets = self.table, self.named, self.targets
        cells, frame, columns = table.cells.reset_index(drop=True), self.frame.copy(), []
        findings = []
        for column in self.stored.columns:
            name, values = column.name, frame[column.name]
            if column.format.masked:
                masked = read_texts(cells[name], column.format)
                if column.format.only_words is None:
                    findings += audit.masked_contacts(
                        name, int((masked != with_plain_marks(cells[name])).sum()), len(targets)
                    )
                cells[name], frame[name] = masked, pd.Categorical(masked)
            elif column.kind == "category" and not (column.keep or column.is_text):
                column = hide_private(column, values.cat.codes.to_numpy(), self.owners)
                frame[name] = values.cat.rename_categories(column.categories)
                cells[name] = cells[name].mask(frame[name].str.contains(HIDDEN.strip(), regex=False), HIDDEN.strip())
            elif column.format.na_digests:
                cells[name] = cells[name].mask(unparsed_rows(table, name, values), HIDDEN.strip())
            columns.append(column)
        stored = self.stored.model_copy(update={"columns": columns})
        for name in self.identifiers:
            cells[name] = cells[name].mask(stray_notes(cells[name]) | stray_contacts(cells[name]), HIDDEN.strip())
        # `train` fits these again. Here they only show the user, before training, what it will drop or refuse.
        folds = [(train, fit_encoding(stored, frame.take(train), targets.take(train))) for train in training_rows]
        for _, spec in folds:
            check_feature_limit(spec, len(targets))
        texts = [column.name for column in stored.columns if column.is_text]
        shown = {*self.identifiers, *texts, *(name for _, spec in folds for name in spec.column_names)}
        cells = cells[[name for name in cells if name in shown]]
        numbers = {name: values.cat.codes if values.dtype == "category" else values for name, values in frame.items()}
        numbers |= {name: pd.util.hash_pandas_object(frame[name], index=False) for name in texts}
        x = np.stack([*numbers.values()], axis=1, dtype=np.float64)
        findings += audit.audit_encodings(table, frame, folds) + audit_leaks(frame, targets, folds, named)
        return Prepared(stored, x, findings, cells, self.identifiers, self._carried("person"))

    def original(self, row: int) -> None:
        return None


def kept_columns(table: Table, named: NamedColumns, targets: Targets) -> TableInputs:
    """Only those in `keep`."""
    table = replace(table, cells=table.cells[[name for name in table.cells if name in (*named.targets, *named.keep)]])
    guesses = guess_columns(table, named)
    if people := [name for name, guess in guesses.items() if guess.role == "person"]:
        raise SettingError(
            f'names "{people[0]}", which names people. If it does not, give its type in `types`.', "keep"
        )
    stored, frame = stored_inputs(table, named, guesses, {})
    reading = Reading({name: replace(guess, role="input") for name, guess in guesses.items()}, None, {})
    return TableInputs(table, named._replace(group=None), reading, stored, frame, targets, targets.groups)


def default_inputs(table: Table, named: NamedColumns, guesses: dict[str, Guess]) -> Columns:
    """What would be inputs with no `ignore` or `keep`. A column that one of those names need not be readable."""
    columns: Columns = {}
    for name, guess in guesses.items():
        if name == named.group:
            continue
        try:
            table.refuse_unsaved_formulas(name)
            if guess.is_strings and name not in named.types:
                refuse_mixed_numbers(table, distinct(table, name))
            if guess.role == "input":
                columns[name] = read_column(table, guess, name in named.keep)
        except UserError:
            if name not in named.ignore + named.keep:
                raise
    return columns


def stored_inputs(
    table: Table, named: NamedColumns, guesses: dict[str, Guess], default: Columns
) -> tuple[StoredTable, pd.DataFrame]:
    """The inputs, after `ignore` and `keep`, and their values."""
    names = [name for name in guesses if name in named.keep or (name in default and name not in named.ignore)]
    inputs = [default.get(name) or read_column(table, guesses[name], keep=True) for name in names]
    places = (table.cells.columns.get_indexer(pd.Index(named.targets)) + 1).tolist()
    layout = Headerless(width=len(table.cells.columns), target=places if places[1:] else places[0])
    stored = StoredTable(
        columns=[column for column, _ in inputs],
        headerless=layout if table.headerless else None,
        further_headers=sorted({digest(cell) for row in table.further.values() for cell in row if cell}),
        array_width=len(guesses) if [*guesses] == [f"x{place}" for place in range(len(guesses))] else 0,
    )
    return stored, pd.DataFrame({column.name: values for column, values in inputs}, copy=False)


def read_column(table: Table, guess: Guess, keep: bool) -> tuple[StoredColumn, np.ndarray | pd.Categorical]:
    kind, name = guess.kind, guess.name
    table.refuse_unsaved_formulas(name)
    column_format = guess.format.model_copy(update={"list_length": table.list_lengths.get(name, 0)})
    if column_format.separator:
        labels = read_tags(table.cells[name], column_format.separator)
        categories = labels.categories.tolist()
        return StoredColumn(name=name, kind="category", format=column_format, categories=categories, keep=keep), labels
    if column_format.text:
        column = StoredColumn(name=name, kind="category", format=column_format, keep=keep)
        return column, pd.Categorical(table.cells[name])
    if kind is None:
        labels = read_categories(table.cells[name], match := choose_match(table.cells[name]))
        categories = labels.categories.tolist()
        column_format = column_format.model_copy(update={"match": match, "empty_as": stand_in_for_empty(categories)})
        column = StoredColumn(name=name, kind="category", format=column_format, categories=categories, keep=keep)
        return column.model_copy(update={"spellings": other_spellings(table.cells[name], labels)}), labels
    values, column_format = read_numeric(table, texts := distinct(table, name), kind, column_format)
    unparsed = np.isnan(values) & ~texts.empty
    if texts.counts[unparsed].sum() > texts.counts[np.isfinite(values)].sum():
        cell = table.cell(name, texts.first_row(unparsed))
        raise UserError(f"{cell} is not a {kind}, nor are most cells there. Correct them, or change `types`.")
    column_format = column_format.model_copy(update={"na_digests": tuple(sorted(map(digest, texts.text[unparsed])))})
    return StoredColumn(name=name, kind=kind, format=column_format, keep=keep), values[texts.codes]
