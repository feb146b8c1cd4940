"""Reads the labels from a column of tags, or from a yes/no column for each: a dataset's, or those of new examples."""

import numpy as np
import pandas as pd

from steadfit.data.examples import TargetColumn
from steadfit.data.read.tables.categories import read_categories
from steadfit.data.read.tables.labels import listed_labels, read_ticks
from steadfit.data.read.tables.private import stray_notes
from steadfit.data.read.tables.table import Table, row_name
from steadfit.errors import UserError
from steadfit.inputs.table.names import known_classes, natural_order, quoted
from steadfit.schema.processed import JOIN, Finding, finding_for
from steadfit.targets import Targets, join_labels, label_matrix

MAX_LABELS, MAX_ANSWERS = 10_000, 200_000_000  # and labels times rows


def read_labels(table: Table, names: list[str]) -> TargetColumn:
    for name in names:
        table.refuse_unsaved_formulas(name)
    labels, y, labelled, findings = _from_columns(table, names) if names[1:] else _from_tags(table, names[0])
    if odd := [name for name in labels if JOIN in name]:
        raise UserError(
            f'the label "{odd[0]}" holds "{JOIN}", which parts the labels of an answer. Rename it.', "target"
        )
    if not (y := y[labelled]).any():
        raise UserError(f"no row of {table.name} has a label in {quoted(names)}. Name the labels' columns.", "target")
    targets = join_labels(y, labels)
    return TargetColumn(labelled, targets, targets, Targets.of("labels", y), findings, labels=labels)


def _from_columns(table: Table, names: list[str]) -> tuple[list[str], np.ndarray, np.ndarray, list[Finding]]:
    _check_size(len(names), len(table.cells))
    y, known = read_ticks(table, names)
    gaps = [name for name, own in zip(names, known.T, strict=True) if not own[known.any(axis=1)].all()]
    rows = [*map(row_name, table.cells.index[known.any(axis=1) & ~known.all(axis=1)])]
    message = (
        f"Rows left out because a label is neither yes nor no, in {quoted(gaps)}: {len(rows):,}. "
        "If an empty cell means no, fill it in."
    )
    return names, y, np.all(known, axis=1).ravel(), finding_for("unknown_labels", "warning", message, rows)


def _from_tags(table: Table, name: str) -> tuple[list[str], np.ndarray, np.ndarray, list[Finding]]:
    if table.cells[name].str.fullmatch("[01]").all():
        raise UserError(f'"{name}" is one yes/no column. List all such columns, or remove `task`.', "target")
    tags = listed_labels(table, name)
    tags = pd.Series(read_categories(tags), tags.index).astype("str")
    remarks = stray_notes(tags)
    rows, tags = [*map(row_name, table.cells.index[tags.index[remarks].unique()])], tags[~remarks]
    labels = sorted(tags.unique(), key=natural_order)
    _check_size(len(labels), len(table.cells))
    y = np.zeros((len(table.cells), len(labels)), np.uint8)
    y[tags.index, pd.Index(labels).get_indexer(pd.Index(tags))] = 1
    message = f'In {len(rows):,} of the rows, "{name}" holds a remark. It is no label.'
    return labels, y, np.ones(len(y), bool), finding_for("notes_as_classes", "warning", message, rows)


def _check_size(labels: int, rows: int) -> None:
    if labels > (limit := min(MAX_LABELS, MAX_ANSWERS // max(rows, 1))):
        raise UserError(f"has {labels:,} labels, and the limit for {rows:,} rows is {limit:,}. Keep fewer.", "target")


def read_new_tags(table: Table, names: list[str], labels: list[str]) -> list[str]:
    """Each row's labels in the model's spelling, each followed by `JOIN`. That alone is no label, and "" unknown."""
    for name in names:
        table.refuse_unsaved_formulas(name)
    if not names[1:]:
        tags = listed_labels(table, names[0], labels)
        tags = tags.map(dict(zip(every := tags.unique().tolist(), _spelt(every, labels), strict=True)))
        return (tags.groupby(level=0).agg(JOIN.join).reindex(range(len(table.cells)), fill_value="") + JOIN).tolist()
    if lacking := sorted({*labels} - {*_spelt(names, labels)}):
        raise UserError(f"No column is named for the labels {quoted(lacking)}. Give --target for each of the model's.")
    y, known = read_ticks(table, names)
    return np.where(known.all(axis=1), join_labels(y, _spelt(names, labels)) + JOIN, "").tolist()


def _spelt(names: list[str], labels: list[str]) -> list[str]:
    known = known_classes(names, labels)
    return [labels[known[name]] if name in known else name for name in names]


def new_matrix(cells: list[str], labels: list[str]) -> tuple[np.ndarray, list[str]]:
    """From what `read_new_tags` gives: the model's labels followed by the unknown ones; and those unknown ones."""
    unknown = sorted({name for cell in cells for name in cell.split(JOIN)} - {"", *labels})
    _check_size(len(labels) + len(unknown), len(cells))
    return label_matrix(cells, [*labels, *unknown]), unknown
