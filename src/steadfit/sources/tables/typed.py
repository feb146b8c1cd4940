"""Reads the formats whose values have types: JSON, ARFF, and the files of Stata, SPSS and SAS."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from steadfit.errors import UserError
from steadfit.schema.dataset import IMAGE_SUFFIXES
from steadfit.sources.formats import table_format
from steadfit.sources.tables.opening import lines_of, open_text, unpacked, unreadable
from steadfit.sources.tables.table import (
    MAX_CELLS,
    MAX_ROWS,
    check_shared_text,
    check_size,
    json_cells_in,
    too_many_bytes,
    whole_characters,
)

MAX_JSON_BYTES = 200_000_000  # since one document is parsed whole
BLOCK_ROWS = 2000


def read_statistics(path: Path, _: str) -> pd.DataFrame:
    """A code is read as its label, and each kind of missing value as empty."""
    import pyreadstat

    readers: dict[str, Any] = {".dta": pyreadstat.read_dta, ".sas7bdat": pyreadstat.read_sas7bdat}
    read = readers.get(table_format(path), pyreadstat.read_sav)
    try:
        with unpacked(path) as plain:
            about = read(str(plain), metadataonly=True)[1]
            check_size(str(path), about.number_rows or 0, about.number_columns)
            most = min(MAX_ROWS, MAX_CELLS // max(1, about.number_columns))  # a file need not say how many it has
            frame = read(str(plain), row_limit=most + 1)[0]
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
        raise unreadable(path, error) from error
    labelled = {name: own for name, own in about.variable_value_labels.items() if name in frame and _are_codes(own)}
    return frame.assign(**{name: frame[name].astype(object).replace(own) for name, own in labelled.items()})


def _are_codes(labels: dict[Any, str]) -> bool:
    """Two neighbouring values have labels. On a scale only the ends do, or one such as "90 or older"."""
    return len(labels) > 3 or any(isinstance(code, str) or code + 1 in labels for code in labels)


def read_arff(path: Path, encoding: str) -> pd.DataFrame:
    import arff

    with open_text(path, encoding) as file:
        _check_arff_size(lines_of(file, str(path)), path)
        file.seek(0)
        try:
            content = arff.load(_plain_arff(lines_of(file, str(path))), return_type=arff.DENSE_GEN)
            names = [name for name, _ in content["attributes"]]
            frame = _joined((dict(zip(names, row, strict=True)) for row in content["data"]), path)
        except UnicodeError:
            raise
        except (arff.ArffException, ValueError) as error:  # its own message fails on a value with a % in it
            raise unreadable(path, re.sub(",? at line %d", "", getattr(error, "message", "") or str(error))) from error
    check_shared_text(str(path), (values for _, values in frame.items()))
    return frame.astype({name: "category" for name, kind in content["attributes"] if isinstance(kind, list)})


def _check_arff_size(lines: Iterable[str], path: Path) -> None:
    """Before any row is read, since a short line of a sparse file stands for a whole row."""
    rows = columns = 0
    for line in map(str.strip, lines):
        columns += line[:10].lower() == "@attribute"
        rows += line[:1] not in "@%"
        check_size(str(path), rows, columns)


def _plain_arff(lines: Iterable[str]) -> Iterator[str]:
    """Without what only Weka allows: tabs, dates, decimals in an integer, and a comment at the end of a line."""
    typed = re.compile(r"""(?i)^(@attribute (?:'[^']*'|"[^"]*"|\S+) )(?:date|integer)\b.*""")
    for line in lines:
        line = re.sub(r"\s%[^'\"}]*$", "", line).strip()
        yield typed.sub(r"\1string", " ".join(line.split())) if line.startswith("@") else line


def read_json(path: Path, encoding: str) -> pd.DataFrame:
    with open_text(path, encoding) as file:
        try:
            if table_format(path) == ".json":
                if len(text := file.read(MAX_JSON_BYTES + 1)) > MAX_JSON_BYTES:
                    raise too_many_bytes(path, MAX_JSON_BYTES, "Save it as JSON Lines, with the suffix .jsonl.")
                check_size(str(path), 0, 0, json_cells_in(text))
                content, end = json.JSONDecoder().raw_decode(text := text.lstrip("\ufeff").strip())
                if end == len(text):
                    return _joined(map(_flat, _json_records(content, path)), path)
                file.seek(0)  # it holds JSON Lines, as Spark writes them
            return _joined(map(_flat, _json_lines(lines_of(file, str(path)), path)), path)
        except UnicodeError:
            raise
        except (ValueError, RecursionError, OverflowError) as error:
            raise unreadable(path, error) from error


def _json_lines(lines: Iterable[str], path: Path) -> Iterator[dict[str, Any]]:
    values = 0  # those in lists too
    for number, line in enumerate(lines, 1):
        check_size(str(path), number, 0, values := values + json_cells_in(line.lstrip("{")))
        try:
            record = json.loads(line) if line.strip() else {}
        except ValueError:
            record = None
        if not isinstance(record, dict):
            raise UserError(f'{path}, line {number} is not one JSON record, such as {{"age": 40}}. Correct it.')
        if record:
            yield record


def _json_records(content: Any, path: Path) -> Iterable[dict[str, Any]]:
    """From a list of records, on its own or inside an object, or from any of the forms that pandas writes."""

    def all_of(kind: type, values: Any) -> bool:
        return isinstance(values, list) and bool(values) and all(isinstance(value, kind) for value in values)

    while isinstance(content, dict) and len(inner := [own for own in content.values() if isinstance(own, dict)]) == 1:
        if any(isinstance(own, list) for own in content.values()) or not any(
            all_of(dict, own) for own in inner[0].values()
        ):
            break
        content = inner[0]  # {"result": {"records": [...]}}
    parts = list(content.values()) if isinstance(content, dict) else []
    lists = [own for own in (content, *parts) if all_of(dict, own)]
    if len(lists) == 1 or (lists and all_of(dict, content.get("data"))):
        return lists[0] if len(lists) == 1 else content["data"]
    if parts and all_of(str, content.get("columns")) and all_of(list, content.get("data")):
        if all(len(row) == len(content["columns"]) for row in content["data"]):
            return (dict(zip(content["columns"], row, strict=True)) for row in content["data"])
    elif parts and all(name.lower().endswith(IMAGE_SUFFIXES) for name in content):
        return ({"file": name} | (own if isinstance(own, dict) else {"label": own}) for name, own in content.items())
    elif all_of(list, parts) and all(str(name).lower().endswith(IMAGE_SUFFIXES) for own in parts for name in own):
        if not lists and len(parts) > 1:
            return ({"file": name, "label": label} for label, names in content.items() for name in names)
    elif all_of(list, parts) and not lists and len({*map(len, parts)}) == 1:
        return (dict(zip(content, row, strict=True)) for row in zip(*parts, strict=True))
    elif all_of(dict, parts):  # by column, unless the rows' numbers are outside, or there are more keys outside
        if all(map(str.isdigit, parts[0])) or not (all(map(str.isdigit, content)) or len(parts) > len(parts[0])):
            return ({name: own.get(row) for name, own in content.items()} for row in parts[0])
        return parts
    elif parts and not lists:
        return [content]
    raise UserError(
        f'{path} is JSON, but not one table. Save a list of records, such as [{{"age": 40}}, {{"age": 52}}].'
    )


def _flat(value: Any, name: str = "") -> dict[str, Any]:
    """{"a": {"b": ["x"]}} gives {"a.b": "x"}, as labelling tools nest their answers."""
    if isinstance(value, list) and len(value) < 2:
        return _flat(value[0] if value else None, name)
    if isinstance(value, list) and all(isinstance(own, dict) for own in value):  # what several annotators agree on
        first, *others = (_flat(own, name) for own in value)
        return {key: own for key, own in first.items() if all(other.get(key) == own for other in others)}
    if not isinstance(value, dict):
        return {name: value}
    flat: dict[str, Any] = {}
    for key, own in value.items():
        key = f"{name}.{key}" if name else key
        if isinstance(own, list | dict):
            flat |= _flat(own, key)
        else:
            flat[key] = whole_characters(own) if isinstance(own, str) else own
    return flat


def _joined(records: Iterator[dict[str, Any]], path: Path) -> pd.DataFrame:
    """Stops at the limits. As objects, long whole numbers stay exact beside empty cells."""
    blocks, names, count = [], set[str](), 0

    def checked(record: dict[str, Any]) -> dict[str, Any]:
        names.update(record)
        check_size(str(path), 0, len(names))
        return record

    while block := [*map(checked, islice(records, BLOCK_ROWS))]:
        check_size(str(path), count := count + len(block), len(names))
        blocks.append(pd.DataFrame(block, dtype=object))
    if not names:
        raise UserError(f"{path} has no rows. Export the table again.")
    frame = pd.concat(blocks, ignore_index=True)
    floats = (name for name, own in frame.items() if pd.api.types.infer_dtype(own) == "floating")
    return frame.astype(dict.fromkeys(floats, float))
