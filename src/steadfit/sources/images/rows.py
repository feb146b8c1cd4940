"""Takes each image's class, group and split from its row of a table. The other columns are never inputs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.processed import Finding
from steadfit.sources.examples import Examples
from steadfit.sources.tables import audit, rows
from steadfit.sources.tables.columns import guess_column
from steadfit.sources.tables.folder import Given
from steadfit.sources.tables.named import NamedColumns, named_columns
from steadfit.sources.tables.split_columns import read_order, read_splits
from steadfit.sources.tables.table import Table
from steadfit.sources.tables.target import class_values, read_target

# Takes positions in the table, and whether each is for training. Says which of them are usable, and gives their images.
ReadImages = Callable[[np.ndarray, list[bool]], tuple[np.ndarray, Examples]]


def examples_from_rows(table: Table, settings: DatasetSettings, given: Given, read_images: ReadImages) -> Examples:
    named = named_columns(table, settings)
    labelled, labels, classes = read_target(table, named.target, as_written=named.target in named.types)
    findings = audit.audit_target(table, named.target, labelled, labels)
    positions = np.flatnonzero(labelled)
    table = replace(table, cells=table.cells[labelled])
    given = read_splits(table, named.split) if named.split else given and [given[row] for row in positions]
    order = read_order(table, named.by, named.types.get(named.by)) if named.by else None

    training = [split == "train" for split in given] if given else [True] * len(positions)
    kept, examples = read_images(positions, training)
    labels, all_labels = labels.take(kept), labels
    findings += examples.findings
    if lost := sorted(set(all_labels) - set(labels)):
        message = "Some classes have no usable image, so the model will not know them."
        findings.append(Finding(kind="empty_classes", level="warning", message=message, items=lost))
    if named.by:
        findings.append(audit.split_by(named.by, is_series=False))
    examples = replace(
        examples,
        labels=labels.tolist(),
        given=given and [given[row] for row in kept],
        order=None if order is None else order[kept],
        contents=examples.keys,
        classes=classes and [name for name in classes if name not in lost],
        class_values=class_values(table, named.target, all_labels),
        findings=findings,
    )
    return _with_groups(examples, replace(table, cells=table.cells.iloc[kept]), named, settings.group is None)


def _with_groups(examples: Examples, table: Table, named: NamedColumns, automatic: bool) -> Examples:
    """As in any table, an identifier that repeats is the group unless the settings say otherwise."""
    content = np.array(examples.keys, object)
    repeated = subjects = [named.group] if named.group else []
    if automatic:
        others = [name for name in table.cells if name not in (named.target, named.split, named.by)]
        roles = {name: guess_column(table, name, named.types.get(name)).role for name in others}
        people = [name for name in others if roles[name] == "person"]
        identifiers = [name for name in others if roles[name] in ("identifier", "person")]
        y = pd.factorize(np.array(examples.labels, object))[0]
        repeated, subjects = rows.rank_identifiers(table, identifiers, people, content, examples.copies, y)
    group = next(iter(repeated), None)
    examples = replace(examples, keys=rows.split_keys(table, content, next(iter(subjects), None), group))
    if group is None:
        return examples
    groups = rows.read_groups(table, group, content)
    findings = []
    in_several_splits = examples.given and len({*zip(groups, examples.given, strict=True)}) > len({*groups})
    if automatic and (named.by or in_several_splits):
        findings.append(audit.returning_groups(group, named.by))
    elif automatic:
        message = (
            f'"{group}" repeats, so the images of each of its {len(set(groups)):,} values stay in one split. '
            "`group` names another column, and `group: false` turns this off."
        )
        findings.append(Finding(kind="groups", level="note", message=message, items=[group]))
    return replace(examples, groups=groups, automatic_groups=automatic, findings=examples.findings + findings)
