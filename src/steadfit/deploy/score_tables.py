"""Reads new labelled rows, and matches their labels to a model's classes."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.bundle.manifest import Manifest
from steadfit.bundle.predictor import Predictor
from steadfit.bundle.seen import example_hashes
from steadfit.deploy.reading import read_tables
from steadfit.errors import UserError, suggest
from steadfit.inputs.table.encoding import unknown_categories
from steadfit.inputs.table.text import HIDDEN, category_key, quoted
from steadfit.report.answers import Example
from steadfit.schema.inputs import CategoryColumn
from steadfit.schema.processed import Labelling
from steadfit.sources.tables.audit import unparsed_rows
from steadfit.sources.tables.categories import read_categories
from steadfit.sources.tables.named import likely_target
from steadfit.sources.tables.rows import find_copies, read_groups
from steadfit.sources.tables.table import Table, row_name
from steadfit.sources.tables.target import read_target


@dataclass(frozen=True)
class NewData:
    """Each array has one entry for each readable example."""

    names: list[str]
    probabilities: np.ndarray
    hashes: np.ndarray
    example: Callable[[int], Example]  # for the page
    unreadable: list[str]
    labels: list[str] = field(default_factory=list)  # as written, and "" where there is none
    groups: list[str] | None = None
    identifiers: pd.DataFrame = field(default_factory=pd.DataFrame)
    equal_by_chance: float = 0  # a generous bound on the chance that two unrelated examples are equal


def read_labelled_rows(
    predictor: Predictor, path: Path, labelling: Labelling, sheet: str | None, encoding: str
) -> NewData:
    manifest = predictor.manifest
    ((table, names, rows),) = read_tables([path], manifest, sheet, encoding)
    unreadable = [*map(row_name, sorted([*table.skipped, *table.cells.index.delete(rows.index)]))]
    table = replace(table, cells=table.cells.iloc[rows.index])
    columns = [name for name in table.find(column.name for column in manifest.columns) if name]
    target = find_target(table, labelling, columns)
    if target in columns:
        raise UserError(f'"{target}" is one of the model\'s inputs. Name the column of classes with --target.')
    hashes, names = example_hashes(rows, manifest), [names[position] for position in rows.index]
    identifiers = [name for name in table.find(manifest.identifiers) if name]
    shown = _shown_cells(table, rows, manifest)
    return NewData(
        names=names,
        probabilities=predictor.probabilities(rows),
        hashes=hashes,
        example=lambda index: Example(names[index], cells=list(zip(shown, shown.iloc[index].tolist(), strict=True))),
        unreadable=unreadable,
        labels=read_labels(table, target, manifest.classes),
        groups=column_groups(table, labelling),
        identifiers=table.cells[identifiers],
        equal_by_chance=find_copies(rows)[1] / max(len(rows), 1),
    )


def _shown_cells(table: Table, rows: pd.DataFrame, manifest: Manifest) -> pd.DataFrame:
    """For the page, which may be shared: no person, and no text that the model does not know."""
    names = [name for name in table.find({*manifest.identifiers} - {*manifest.people}) if name]
    cells = table.cells[[name for name in table.cells if name in names]].copy()
    for column in manifest.columns:
        name, values = str(table.find([column.name])[0]), rows[column.name]
        is_private = (
            values.isin(unknown_categories(values, column)).to_numpy()
            if isinstance(column, CategoryColumn)
            else unparsed_rows(table, name, values)
        )
        cells[name] = table.cells[name].mask(is_private, HIDDEN.strip())
    return cells


def find_target(table: Table, labelling: Labelling, inputs: list[str]) -> str:
    """`inputs` are the columns that cannot hold the classes."""
    others = [name for name in table.cells if name not in inputs]
    if labelling.target and (found := table.find([labelling.target])[0]):
        return found
    if not others:
        raise UserError(f"{table.name} has no column of classes. Add one, or use `steadfit predict`.")
    if labelling.target:
        hint = suggest(labelling.target, others, otherwise=f"Its other columns are {quoted(others)}.")
        raise UserError(f'{table.name} has no column "{labelling.target}". {hint} Name the classes with --target.')
    raise UserError(
        f'The model does not record which column holds the classes. Name it, as in: --target "{likely_target(others)}"'
    )


def read_labels(table: Table, target: str, classes: list[str]) -> list[str]:
    """As in training, NA among numbers is no label. It stays if it is one of the classes."""
    cells, labelled = table.cells[target], np.zeros(len(table.cells), bool)
    with suppress(UserError):  # no cell has a label
        labelled = read_target(table, target, as_written=True)[0]
    return cells.where(labelled | cells.isin([*known_classes(cells.unique().tolist(), classes)]), "").tolist()


def column_groups(table: Table, labelling: Labelling) -> list[str] | None:
    column = table.find([labelling.group])[0] if labelling.group else None
    return read_groups(table, column, np.arange(len(table.cells)).astype(str)) if column else None


def known_classes(labels: list[str], classes: list[str]) -> dict[str, int]:
    """The class of each label that spells exactly one. The strictest comparison that finds one decides."""

    def key(text: str, match: str) -> str:
        return category_key(text.removesuffix(".") if match == "value" else text, match)

    found: dict[str, int] = {}
    for match in ("value", "text", "case"):
        keys = pd.Series([key(name, match) for name in classes]).drop_duplicates(keep=False)
        by_key = dict(zip(keys, keys.index, strict=True))
        found |= {label: by_key[own] for label in labels if label and (own := key(label, match)) in by_key}
    return found | {name: index for index, name in enumerate(classes)}


def class_indices(labels: list[str], classes: list[str]) -> tuple[np.ndarray, list[str]]:
    """Each label's index into the model's classes followed by the unknown ones; and those unknown classes."""
    y = pd.Series(labels).map(known_classes(list(set(labels)), classes)).fillna(-1).to_numpy(np.int64, copy=True)
    unknown = read_categories(pd.Series(labels)[y < 0], "value")
    y[y < 0] = len(classes) + unknown.codes.astype(np.int64)
    return y, unknown.categories.tolist()
