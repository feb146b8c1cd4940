"""New examples for a trained model, from files or from a request to `serve`.

The model's saved formats say how to read them, so nothing is guessed about the inputs.
"""

import json
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit.data.read.formats import is_table
from steadfit.data.read.tables.named import likely_target
from steadfit.data.read.tables.rows import read_groups
from steadfit.data.read.tables.table import Table, check_size, json_cells_in
from steadfit.errors import UserError, suggest
from steadfit.files import files_under
from steadfit.inputs.batch import Batch
from steadfit.inputs.table.names import canonical, quoted
from steadfit.schema.processed import Labelling

REQUEST = "The request"  # in messages

FORMS = ["dataframe_records", "dataframe_split", "instances", "inputs"]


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


class Number(str):
    """A JSON number as it was written. As a float, 1.10 would become another category, and a long code would round."""


def json_cells(body: bytes, kinds: dict[str, str]) -> dict[str, list[Any]]:
    """The request's cells by column. `kinds` maps each column that the model needs to its kind."""
    cells: dict[str, list[Any]] = {name: [] for name in kinds}
    same_name = cache(canonical)
    for number, record in enumerate(_records(_parse(body), list(kinds)), 1):
        if not isinstance(record, dict):
            raise UserError(f"Record {number} is not an object of column names and values.")
        values = {same_name(name): value for name, value in record.items()}
        if len(values) < len(record):
            raise UserError(f"Record {number} has two columns whose names differ only by case or spaces.")
        if missing := [name for name in kinds if same_name(name) not in values]:
            raise UserError(f"Record {number} lacks {quoted(missing)}, which the model needs. An empty cell is null.")
        for name, kind in kinds.items():
            value = values[same_name(name)]
            if kind == "tags" and isinstance(value, list) and all(isinstance(tag, str) for tag in value):
                value = json.dumps(value, ensure_ascii=False)
            if isinstance(value, list | dict):
                raise UserError(f'Record {number} has a list or an object in column "{name}". Send a single value.')
            # Among numbers, the text 1.234 might have a thousands separator. The JSON number cannot.
            cells[name].append(float(value) if kind == "number" and isinstance(value, Number) else value)
    return cells


def body_text(body: bytes) -> str:
    try:
        return body.decode("utf-8-sig")
    except UnicodeError as error:
        raise UserError(f"The body is not UTF-8 text: {error}.") from None


def _parse(body: bytes) -> Any:
    """Accepts NaN, which is not JSON, because Python and pandas write it for an empty cell."""
    text = body_text(body)
    check_size(REQUEST, 0, 0, json_cells_in(text))
    try:
        content = json.loads(text, parse_int=Number, parse_float=Number, object_pairs_hook=_object)
        json.dumps(content, ensure_ascii=False).encode()  # fails on an escape such as \ud800, half of a character
    except (ValueError, RecursionError) as error:
        raise UserError(f"The body is not valid JSON: {error}.") from None
    return content


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuses a repeated name, of which `json` would silently keep the last value."""
    content = dict(pairs)
    if len(content) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise UserError(f"The name {json.dumps(name)} is given twice in one record or object.")
    return content


def _records(content: Any, columns: list[str]) -> list[Any]:
    """Each of MLflow's forms as a list of records."""
    forms = [form for form in FORMS if form in content] if isinstance(content, dict) else []
    if len(forms) != 1:
        raise UserError(f"The body must be a JSON object with exactly one of {quoted(FORMS)}.")
    (form,) = forms
    data = content[form]
    if form == "dataframe_split":
        return _split_records(data)
    if form != "dataframe_records" and isinstance(data, dict):  # by column: a list of values, or a single one
        by_column = [values if isinstance(values, list) else [values] for values in data.values()]
        if len({len(values) for values in by_column}) > 1:
            raise UserError(f'The columns in "{form}" differ in length. Give each a value for every record.')
        return [dict(zip(data, row, strict=True)) for row in zip(*by_column, strict=True)]
    if not isinstance(data, list):
        raise UserError(f'"{form}" must be a list of records.')
    if form != "dataframe_records" and len(columns) == 1:  # the only column's name may be left out
        return [record if isinstance(record, dict) else {columns[0]: record} for record in data]
    return data


def _split_records(split: Any) -> list[Any]:
    names, rows = (split.get("columns"), split.get("data")) if isinstance(split, dict) else (None, None)
    if not (isinstance(names, list) and isinstance(rows, list) and all(isinstance(name, str) for name in names)):
        raise UserError('"dataframe_split" needs "columns", a list of names, and "data", a list of rows.')
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(names):
            raise UserError(f'Record {number} must be a list of {len(names)} values, one for each of "columns".')
    return [_object([*zip(names, row, strict=True)]) for row in rows]
