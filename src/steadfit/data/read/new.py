"""New examples for a trained model. Its saved formats say how to read them, so nothing is guessed about the inputs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit.data.read.formats import is_table
from steadfit.data.read.tables.named import likely_target
from steadfit.data.read.tables.rows import read_groups
from steadfit.data.read.tables.table import Table
from steadfit.errors import UserError, suggest
from steadfit.files import files_under
from steadfit.inputs.batch import Batch
from steadfit.inputs.table.names import quoted
from steadfit.schema.processed import Labelling

REQUEST = "The request"  # in messages


@dataclass(frozen=True)
class NewBatch:
    names: list[Any] | pd.Index  # what the answers call the examples
    x: Batch  # without those that are `unread`
    warnings: list[str] = field(default_factory=list)
    unread: Collection[int] = ()  # the positions of rows that cannot be read. They keep their place among the answers.
    cells: Mapping[str, list[str]] = field(default_factory=dict)  # the columns that are copied to the answers


class LabelReader(NamedTuple):
    """Where new examples have their labels, and how the model's task reads them."""

    labelling: Labelling
    read: Callable[[Table, list[str]], list[str]]  # each row's label from the named columns, or "" for none
    # Picks the model's labels out of a list of folder names. None if a folder cannot stand for a label.
    known: Callable[[list[str]], Collection[str]] | None
    several: bool = False  # if so, the labels of an image's rows are put together


Shown = tuple[np.ndarray | None, Sequence[tuple[str, str]]]  # an example on a page: its pixels, or columns and cells


@dataclass(frozen=True)
class Labelled:
    """New examples with their true answers. Each list but `unreadable` has an entry for each readable example."""

    names: list[str]
    labels: list[str]  # "" where there is none
    groups: list[str] | None
    unreadable: list[str]
    shown: Callable[[int], Shown]
    identifiers: pd.DataFrame = field(default_factory=pd.DataFrame)
    equal_by_chance: float = 0  # a generous bound on the chance that two unrelated examples are equal
    table: Table | None = None  # with a row for each example, if the labels came from one


def rough_count(paths: list[Path]) -> int:
    """Estimates the number of examples without reading any. A table's row is taken to fill a thousand bytes."""
    rows = sum(path.stat().st_size // 1000 for path in paths if is_table(path))
    return rows + sum(1 for path in paths for _ in files_under(path))


def row_prefix(path: Path, paths: list[Path]) -> str:
    return f"{path.as_posix()}, " if len(paths) > 1 else ""


def require_columns(table: Table, names: list[str]) -> list[str]:
    """These columns' names as the table spells them. A missing column is an error."""
    found = table.find(names)
    if None in found:
        name = names[found.index(None)]
        way_out = suggest(name, table.cells, f"It has {quoted(list(table.cells))}.")
        raise UserError(f'{table.name} has no column "{name}". {way_out}')
    return list(dict.fromkeys(map(str, found)))


def find_targets(table: Table, labelling: Labelling, inputs: list[str]) -> list[str]:
    """The columns of true answers. `inputs` are the columns that cannot hold them."""
    others = [name for name in table.cells if name not in inputs]
    found = table.find(labelling.targets)
    if found and all(found):
        return [*map(str, found)]
    if not others:
        raise UserError(f"{table.name} has no column of true answers. Add one, or use `steadfit predict`.")
    if found:
        name = labelling.targets[found.index(None)]
        hint = suggest(name, others, otherwise=f"Its other columns are {quoted(others)}.")
        raise UserError(f'{table.name} has no column "{name}". {hint} Name the true answers with --target.')
    raise UserError(
        f'The model does not record which column holds the answers. Name it, as in: --target "{likely_target(others)}"'
    )


def column_groups(table: Table, labelling: Labelling) -> list[str] | None:
    column = table.find([labelling.group])[0] if labelling.group else None
    return read_groups(table, column, np.arange(len(table.cells)).astype(str)) if column else None
