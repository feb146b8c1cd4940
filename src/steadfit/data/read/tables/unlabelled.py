"""Reads the rows that have no target, for a student to learn from."""

from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from steadfit.data.checks.copies import main_text, text_copies, threads
from steadfit.data.examples import Examples, Prepared, Unlabelled
from steadfit.data.read.formats import split_named
from steadfit.data.read.tables.folder import Given
from steadfit.data.read.tables.inputs import TableInputs
from steadfit.data.read.tables.named import NamedColumns
from steadfit.data.read.tables.rows import content_keys, read_groups
from steadfit.data.read.tables.table import Table
from steadfit.data.read.tables.values import read_columns
from steadfit.inputs.batch import thinned
from steadfit.inputs.table.names import HIDDEN, category_key, tags_of
from steadfit.schema.inputs import StoredColumn, StoredTable

MOST_ROWS = 200_000


def without_target(table: Table, labelled: np.ndarray, named: NamedColumns, given: Given, exclude: list[str]) -> Table:
    """Returns those rows, but none that the source holds out or that `exclude` names."""
    rest = replace(table, cells=table.cells[~labelled])
    usable = ~np.isin(rest.row_names(), exclude)
    if named.split:
        usable &= np.array([split_named(cell) in (None, "train") for cell in rest.cells[named.split].tolist()], bool)
    elif given:
        usable &= np.array(given)[~labelled] == "train"
    return replace(rest, cells=rest.cells.iloc[thinned(np.flatnonzero(usable), MOST_ROWS)])


def read_unlabelled(table: Table, subject: str | None, examples: Examples, prepared: Prepared) -> Unlabelled | None:
    """Reads them as `predict` would, and leaves out any with a bad cell. A `subject` may repeat among these alone."""
    inputs, columns = cast(TableInputs, examples.inputs), cast(StoredTable, prepared.description).columns
    frame = read_columns(table, columns, faults={})
    if frame.empty:
        return None
    both = replace(table, cells=pd.concat([inputs.table.cells, table.cells.iloc[frame.index]]))
    content = np.concatenate([content_keys(inputs.frame), content_keys(frame)])
    # Rows that are equal by chance or by nature are no copies, among the labelled ones either.
    are_copies = examples.rows.groupby("content")["copies"].nunique().max() == 1
    ties = [pd.factorize(content)[0] if are_copies else np.arange(len(content))]
    for name in filter(None, {examples.group_column, subject}):
        ties.append(pd.factorize(np.array(read_groups(both, name, content)))[0])
    texts = main_text(both, inputs.guesses)
    if texts is not None:
        ties += [text_copies(texts)[1], threads(texts)]
    known = {each.name: _only_known(frame[each.name], each) for each in columns if each.categories}
    return Unlabelled(frame.assign(**known).reset_index(drop=True), ties)


def _only_known(values: pd.Series, column: StoredColumn) -> pd.Series:
    """A category that the labelled rows lack teaches nothing, and may be a person's name."""
    match, separator = column.format.match, column.format.separator
    known = {category_key(tag, match): tag for name in column.categories for tag in tags_of(name, separator)}
    stored = {
        name: separator.join(known.get(category_key(tag, match), HIDDEN) for tag in tags_of(name, separator))
        for name in values.cat.categories
    }
    return values.map(stored).astype("category")
