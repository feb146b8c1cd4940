"""Reads a table's targets in the form that the settings ask for, or else in the form that the cells suggest."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal, assert_never

from steadfit.data.examples import TargetColumn
from steadfit.data.read.new import LabelReader
from steadfit.data.read.tables.audit import notes_as_classes
from steadfit.data.read.tables.categories import stray_notes
from steadfit.data.read.tables.table import Table
from steadfit.data.read.targets.classes import Quantity, read_classes, read_new_labels
from steadfit.data.read.targets.labels import looks_like_lists, read_labels, read_new_tags
from steadfit.data.read.targets.numbers import read_new_numbers, read_numbers
from steadfit.errors import UserError
from steadfit.inputs.table.names import known_classes
from steadfit.schema.inputs import ColumnFormat
from steadfit.schema.processed import MAX_CLASSES, Finding, Labelling, TargetForm, TargetSpec, finding_for


def read_target(
    table: Table, names: list[str], as_written: bool, form: TargetForm | Literal["auto"] = "auto"
) -> TargetColumn:
    """Under `auto`, one column holds classes unless its numbers are evidently a quantity.

    `as_written` is for a column that `types` names: no cell of it is taken for a note or a mark for no data.
    """
    if form == "labels" or names[1:]:
        return read_labels(table, names)
    (name,) = names
    findings = []
    listing_cell = looks_like_lists(table, name) if form == "auto" and not as_written else None
    if listing_cell:
        if table.cells[name].nunique() > MAX_CLASSES:
            return read_labels(table, names)
        form = "classes"
        findings += _lists_as_classes(table, name, listing_cell)
    if not as_written:
        notes = stray_notes(table.cells[name])
        findings += notes_as_classes(table, name, notes)
        table = table.with_column(name, table.cells[name].mask(notes, ""))
    target = _classes_or_numbers(table, name, as_written, form)
    return target._replace(findings=findings + target.findings)


def _classes_or_numbers(table: Table, name: str, as_written: bool, form: str) -> TargetColumn:
    if form != "numbers":
        with suppress(Quantity):
            return read_classes(table, name, as_written, surely=form == "classes")
    return read_numbers(table, name, as_written)


def _lists_as_classes(table: Table, name: str, cell: str) -> list[Finding]:
    cells = table.cells[name]
    message = (
        f'The cells of "{name}" look like lists of labels, such as "{cell[:60]}", but each '
        f"of their {cells.nunique():,} combinations is taken for one class. If so meant, set `task: classification`."
    )
    return finding_for("lists_as_classes", "warning", message, [name], fix="task: multilabel", beside_scores=True)


def label_reader(form: TargetForm, model: TargetSpec, labelling: Labelling) -> LabelReader:
    """Reads the true answers of new examples, as the model's dataset wrote them."""
    match form:
        case "classes":
            read = _of_one_column(partial(read_new_labels, classes=model.classes))
            return LabelReader(labelling, read, partial(known_classes, classes=model.classes))
        case "numbers":
            read = _of_one_column(partial(read_new_numbers, column_format=model.target_format or ColumnFormat()))
            return LabelReader(labelling, read, None)
        case "labels":
            return LabelReader(labelling, partial(read_new_tags, labels=model.classes), None, several=True)
        case _:
            assert_never(form)


def _of_one_column(read: Callable[[Table, str], list[str]]) -> Callable[[Table, list[str]], list[str]]:
    def read_one(table: Table, names: list[str]) -> list[str]:
        if names[1:]:
            raise UserError("This model predicts one column. Give --target only once.")
        return read(table, names[0])

    return read_one
