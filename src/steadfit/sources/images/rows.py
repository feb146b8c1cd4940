"""Takes each image's target, group and split from its row of a table. Only the columns in `keep` are inputs too."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from steadfit.errors import SettingError, at
from steadfit.inputs.table.text import canonical
from steadfit.schema.inputs import IMAGE
from steadfit.schema.processed import Finding
from steadfit.sources.checks.groups import returning_groups
from steadfit.sources.checks.order import latest_rows
from steadfit.sources.examples import Examples, Inputs, Prepared, Source
from steadfit.sources.guess.columns import guess_column, rank_identifiers
from steadfit.sources.tables import audit, rows
from steadfit.sources.tables.folder import Given
from steadfit.sources.tables.inputs import TableInputs, kept_columns
from steadfit.sources.tables.named import NamedColumns, named_columns
from steadfit.sources.tables.split_columns import labelled_rows
from steadfit.sources.tables.subgroups import read_subgroups
from steadfit.sources.tables.table import Table

# Takes positions in the table, and whether each is for training. Says which of them are usable, and gives their images.
ReadImages = Callable[[np.ndarray, list[bool]], tuple[np.ndarray, Examples]]


def examples_from_rows(table: Table, source: Source, given: Given, read_images: ReadImages) -> Examples:
    named = named_columns(table, source.settings)
    table, target, given, order = labelled_rows(table, named, given, source)
    training = [split == "train" for split in given] if given else [True] * len(table.cells)
    kept, examples = read_images(np.flatnonzero(target.labelled), training)
    findings, targets = target.findings + examples.findings, target.targets[kept]
    if isinstance(targets, pd.Categorical) and (lost := sorted({*targets.categories} - {*targets})):
        targets = targets.remove_unused_categories()
        message = "Some classes have no usable image, so the model will not know them."
        findings.append(Finding(kind="empty_classes", level="warning", message=message, items=lost))
    if named.by:
        findings.append(latest_rows(f'by "{named.by}"'))
    examples = replace(examples, findings=findings).predicting(target, kept)
    examples = examples.assign(
        target=targets,
        split=given and [given[row] for row in kept],
        order=None if order is None else order[kept],
    )
    table = replace(table, cells=table.cells.iloc[kept])
    strata = pd.factorize(target.strata[kept])[0]
    examples = _with_groups(examples, table, named, strata, source.settings.group is None)
    if not named.keep:
        return examples
    if IMAGE in map(canonical, named.keep):
        raise SettingError(
            f'names "{IMAGE}", which is what the images themselves are called. Rename that column.', "keep"
        )
    units = pd.factorize(examples.rows["group" if "group" in examples.rows else "copies"])[0]
    columns = kept_columns(table, named, target.learnt(kept), units)
    findings = examples.findings + audit.audit_columns(columns.table, columns.stored, columns.frame)
    return replace(examples, inputs=BesideColumns(examples.inputs, columns), findings=findings)


@dataclass(frozen=True)
class BesideColumns:
    images: Inputs
    columns: TableInputs

    @property
    def few(self) -> int:
        return self.columns.few

    def take(self, rows: np.ndarray) -> "BesideColumns":
        return BesideColumns(self.images.take(rows), self.columns.take(rows))

    def prepare(self, training_rows: list[np.ndarray]) -> Prepared:
        images = self.images.prepare(training_rows)
        stored = self.columns.stored.model_copy(update={"image": images.description})
        columns = replace(self.columns, stored=stored).prepare(training_rows)
        return replace(columns, x=images.x, columns=columns.x, findings=images.findings + columns.findings)

    def original(self, row: int) -> bytes | None:
        return self.images.original(row)


def _with_groups(examples: Examples, table: Table, named: NamedColumns, y: np.ndarray, automatic: bool) -> Examples:
    """As in any table, an identifier that repeats is the group unless the settings say otherwise."""
    content, copies, given = (
        examples.rows["content"].to_numpy(),
        examples.rows["copies"].to_numpy(),
        examples.column("split"),
    )
    repeated = subjects = [named.group] if named.group else []
    if automatic:
        others = [name for name in table.cells if name not in (*named.targets, named.split, named.by)]
        guesses = {name: guess_column(table, name, named.types.get(name)) for name in others}
        repeated, subjects = rank_identifiers(table, guesses, content, copies, y)
    group = next(iter(repeated), None)
    examples = examples.assign(key=rows.split_keys(table, content, next(iter(subjects), None), group))
    with at("subgroups"):
        examples = examples.in_subgroups(read_subgroups(table, named.subgroups, named.types, group))
    if group is None:
        return examples
    groups = rows.read_groups(table, group, content)
    findings = []
    in_several_splits = given is not None and len({*zip(groups, given, strict=True)}) > len({*groups})
    if automatic and (named.by or in_several_splits):
        findings.append(returning_groups(group, bool(named.by)))
    elif automatic:
        message = (
            f'"{group}" repeats, so the images of each of its {len(set(groups)):,} values stay in one split. '
            "`group` names another column, and `group: false` turns this off."
        )
        findings.append(Finding(kind="groups", level="note", message=message, items=[group]))
    return replace(
        examples.assign(group=groups),
        automatic_groups=automatic,
        group_column=group,
        findings=examples.findings + findings,
    )
