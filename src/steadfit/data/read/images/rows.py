"""Turns a catalog of images into examples. Of a table's other columns, only those in `keep` are inputs too."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd

from steadfit.data.checks.groups import choose_group
from steadfit.data.checks.order import latest_rows
from steadfit.data.examples import Examples, Inputs, Prepared, Source, TargetColumn
from steadfit.data.guess.columns import guess_column
from steadfit.data.read.catalog import Catalog
from steadfit.data.read.tables import audit, rows
from steadfit.data.read.tables.folder import Given
from steadfit.data.read.tables.inputs import TableInputs, kept_columns
from steadfit.data.read.tables.named import NamedColumns, named_columns
from steadfit.data.read.tables.special_columns import labelled_rows, read_subgroups
from steadfit.data.read.tables.table import Table
from steadfit.errors import SettingError, at
from steadfit.inputs.table.names import canonical
from steadfit.schema.inputs import IMAGE
from steadfit.schema.processed import Finding


@dataclass(frozen=True, kw_only=True)
class TableCatalog(Catalog):
    """A catalog for training that was made from a table, with what the settings ask of its columns."""

    table: Table
    named: NamedColumns
    target: TargetColumn
    order: np.ndarray | None  # for `split.by`
    finds_groups: bool  # `group` is not set, so an identifier that repeats is the group


def catalog_rows(table: Table, paths: list[str], splits: Given, source: Source) -> TableCatalog:
    """A catalog of the rows that have a target. `paths` and `splits` have an entry for every row of the table."""
    named = named_columns(table, source.settings)
    table, target, splits, order = labelled_rows(table, named, splits, source)
    return TableCatalog(
        paths=list(compress(paths, target.labelled)),
        targets=target.targets,
        splits=splits,
        table=table,
        findings=target.findings,
        named=named,
        target=target,
        order=order,
        finds_groups=source.settings.group is None,
    )


def examples_from_catalog(catalog: Catalog, kept: np.ndarray, images: Examples) -> Examples:
    """`images` are those that could be decoded, and `kept` are their rows in the catalog."""
    splits = None if catalog.splits is None else [catalog.splits[row] for row in kept]
    examples = images.noting(catalog.findings).assign(split=splits)
    if isinstance(catalog, TableCatalog):
        examples = _with_columns(examples, catalog, kept)
    if catalog.groups:
        groups = [catalog.groups[row] for row in kept]
        examples = examples.assign(group=groups, key=groups)  # keyed by its name, a group stays put as it grows
    if not isinstance(catalog.targets, pd.Categorical):
        return examples
    classes = catalog.targets[kept].remove_unused_categories()
    lost = sorted({*catalog.targets.categories} - {*classes.categories})
    message = "Some classes have no usable image, so the model will not know them."
    findings = [Finding(kind="empty_classes", level="warning", message=message, items=lost)] if lost else []
    return replace(examples, findings=examples.findings + findings).assign(target=classes)


def _with_columns(examples: Examples, catalog: TableCatalog, kept: np.ndarray) -> Examples:
    """Adds the targets, order, groups, subgroups and kept inputs that the table's columns give."""
    named, target = catalog.named, catalog.target
    table = replace(catalog.table, cells=catalog.table.cells.iloc[kept])
    examples = examples.predicting(target, kept)
    if catalog.order is not None:
        findings = [*examples.findings, latest_rows(named.by)]
        examples = replace(examples, findings=findings).assign(order=catalog.order[kept])
    examples = _in_groups(examples, table, catalog, pd.factorize(target.learnt.strata()[kept])[0])
    if not named.keep:
        return examples
    if IMAGE in map(canonical, named.keep):
        raise SettingError(
            f'names "{IMAGE}", which is what the images themselves are called. Rename that column.', "keep"
        )
    units = pd.factorize(examples.rows["group" if "group" in examples.rows else "copies"])[0]
    columns = kept_columns(table, named, replace(target.learnt.take(kept).renumbered(), groups=units))
    findings = examples.findings + audit.audit_columns(columns.table, columns.stored, columns.frame)
    return replace(examples, inputs=BesideColumns(examples.inputs, columns), findings=findings)


def _in_groups(examples: Examples, table: Table, catalog: TableCatalog, strata: np.ndarray) -> Examples:
    """Adds the groups, chosen as for any table, and the keys and subgroups that depend on them."""
    named, is_automatic = catalog.named, catalog.finds_groups
    content, copies = examples.rows["content"].to_numpy(), examples.rows["copies"].to_numpy()
    taken = (*named.targets, named.split, *named.by, named.weight)
    candidates = [name for name in table.cells if is_automatic and name not in taken]
    guesses = {name: guess_column(table, name, named.types.get(name)) for name in candidates}
    groups = choose_group(table, guesses, named.group, is_automatic, content, copies, strata)
    examples = examples.assign(key=rows.split_keys(table, content, groups.subject, groups.column), group=groups.names)
    with at("subgroups"):
        examples = examples.in_subgroups(read_subgroups(table, named.subgroups, named.types, groups.column))
    if groups.names and is_automatic:
        groups = groups.under_splits(examples.column("split"), examples.rows["group"].to_numpy(), bool(named.by))
        examples = replace(examples, findings=examples.findings + groups.findings(bool(named.by)))
    return replace(examples, automatic_groups=is_automatic and bool(groups.names), group_column=groups.column)


@dataclass(frozen=True)
class BesideColumns:
    """The `Inputs` of images that have a table's columns beside them."""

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
