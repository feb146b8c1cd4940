"""Reads the body of a request to `serve`. No type is guessed: each cell reaches the model as the client wrote it."""

import json
from collections import Counter
from functools import cache
from typing import Any

from steadfit.data.read.new import REQUEST
from steadfit.data.read.tables.table import check_size, json_cells_in
from steadfit.errors import UserError
from steadfit.inputs.table.names import canonical, quoted

FORMS = ["dataframe_records", "dataframe_split", "instances", "inputs"]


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
