"""Reads a table's input columns, and prepares them for the store."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from steadfit.errors import SettingError, UserError
from steadfit.inputs.table.encoding import check_feature_limit, fit_encoding, no_inputs
from steadfit.inputs.table.text import HIDDEN
from steadfit.inputs.text.contacts import masked_texts
from steadfit.schema.inputs import Headerless, StoredTable, digest
from steadfit.sources.examples import Prepared
from steadfit.sources.tables import audit
from steadfit.sources.tables.categories import read_categories
from steadfit.sources.tables.columns import Guess, guess_column, read_column, refuse_mixed_numbers
from steadfit.sources.tables.named import NamedColumns
from steadfit.sources.tables.people import hide_private, stands_for, stray_contacts, stray_notes
from steadfit.sources.tables.table import Table


@dataclass(frozen=True)
class TableInputs:
    table: Table
    named: NamedColumns
    identifiers: list[str]
    people: list[str]
    left_out: dict[str, list[str]]  # the columns that are no inputs, by role
    stored: StoredTable
    frame: pd.DataFrame  # the values of the `stored` columns
    y: np.ndarray  # what a model learns: class indices, numbers, or a 0 or 1 for each label
    units: np.ndarray  # numbers each row's group, or else its set of copies
    owners: np.ndarray  # numbers each row's person

    @property
    def few(self) -> int:
        """Texts go on gaining from more examples, and folds together learn from all of them."""
        return 20_000 if any(column.format.text == "free" for column in self.stored.columns) else 10_000

    def take(self, rows: np.ndarray) -> "TableInputs":
        """Reads the same input columns again, so that the other rows have no say in their types and categories."""
        table = replace(self.table, cells=self.table.cells.iloc[rows])
        others = [name for name in table.cells if name not in self.frame]
        stored, frame, _, _ = read_inputs(table, self.named._replace(ignore=others))
        if not stored.columns:
            raise no_inputs(self.left_out | {"ignored": self.named.ignore})
        y = np.unique(self.y[rows], return_inverse=True)[1] if self.y.dtype.kind == "i" else self.y[rows]
        units, owners = self.units[rows], self.owners[rows]
        return replace(self, table=table, stored=stored, frame=frame, y=y, units=units, owners=owners)

    def prepare(self, training_rows: list[np.ndarray]) -> Prepared:
        table, named, y = self.table, self.named, self.y
        cells, frame, columns = table.cells.reset_index(drop=True), self.frame.copy(), []
        findings = []
        for column in self.stored.columns:
            name, values = column.name, frame[column.name]
            if column.format.masked:
                masked = masked_texts(cells[name])
                findings += audit.masked_contacts(name, int((masked != cells[name]).sum()), len(masked))
                cells[name], frame[name] = masked, pd.Categorical(masked)
            elif column.kind == "category" and not (column.keep or column.format.text):
                column = hide_private(column, values.cat.codes.to_numpy(), self.owners)
                frame[name] = values.cat.rename_categories(column.categories)
                cells[name] = cells[name].mask(frame[name].str.contains(HIDDEN.strip(), regex=False), HIDDEN.strip())
            elif column.format.na_digests:
                cells[name] = cells[name].mask(audit.unparsed_rows(table, name, values), HIDDEN.strip())
            columns.append(column)
        stored = self.stored.model_copy(update={"columns": columns})
        for name in self.identifiers:
            cells[name] = cells[name].mask(stray_notes(cells[name]) | stray_contacts(cells[name]), HIDDEN.strip())
        # `train` fits these again. Here they only show the user, before training, what it will drop or refuse.
        folds = [(train, fit_encoding(stored, frame.take(train), y[train])) for train in training_rows]
        for _, spec in folds:
            check_feature_limit(spec, len(y))
        texts = [column.name for column in stored.columns if column.format.text]
        shown = {*self.identifiers, *texts, *(name for _, spec in folds for name in spec.column_names)}
        cells = cells[[name for name in cells if name in shown]]
        numbers = {name: own.cat.codes if own.dtype == "category" else own for name, own in frame.items()}
        numbers |= {name: pd.util.hash_pandas_object(frame[name], index=False) for name in texts}
        x = np.stack([*numbers.values()], axis=1, dtype=np.float64)
        findings += audit.audit_encodings(table, frame, y, self.units, folds, named.ignore, named.keep)
        return Prepared(stored, x, findings, cells, self.identifiers, self.people)

    def original(self, row: int) -> None:
        return None


def kept_columns(table: Table, named: NamedColumns, y: np.ndarray, units: np.ndarray) -> TableInputs:
    """Only those in `keep`."""
    table = replace(table, cells=table.cells[[name for name in table.cells if name in (*named.targets, *named.keep)]])
    stored, frame, _, guesses = read_inputs(table, named)
    if people := [name for name, guess in guesses.items() if guess.role == "person"]:
        raise SettingError(
            f'names "{people[0]}", which names people. If it does not, give its type in `types`.', "keep"
        )
    return TableInputs(table, named, [], [], {}, stored, frame, y, units, units)


def read_inputs(table: Table, named: NamedColumns) -> tuple[StoredTable, pd.DataFrame, pd.DataFrame, dict[str, Guess]]:
    """The inputs and their values; the values of what would be inputs with no `ignore` or `keep`; and all guesses."""
    targets, ignore, keep, group, types, _, split, _ = named
    inputs, default = {}, {}
    names = [name for name in table.cells.columns.drop(targets) if name != split]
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
    places = (table.cells.columns.get_indexer(pd.Index(targets)) + 1).tolist()
    layout = Headerless(width=len(table.cells.columns), target=places if places[1:] else places[0])
    stored = StoredTable(
        columns=[column for column, _ in inputs.values()],
        headerless=layout if table.headerless else None,
        further_headers=sorted({digest(cell) for row in table.further.values() for cell in row if cell}),
    )
    frame = pd.DataFrame({name: values for name, (_, values) in inputs.items()}, copy=False)
    return stored, frame, pd.DataFrame(default_values, copy=False), guesses
