"""Reads the formats whose values have types: Parquet, JSON, ARFF, and the files of Stata, SPSS and SAS."""

import codecs
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from steadfit.data.read.formats import JSON, STATISTICS, table_format
from steadfit.data.read.tables.opening import lines_of, open_text, unpacked, unreadable
from steadfit.data.read.tables.table import (
    MAX_CELLS,
    MAX_ROWS,
    check_shared_text,
    check_size,
    check_text_size,
    json_cells_in,
    too_many_bytes,
    whole_characters,
)
from steadfit.errors import UserError, require_package
from steadfit.inputs.table.names import canonical
from steadfit.schema.dataset import IMAGE_SUFFIXES
from steadfit.schema.inputs import InputColumn, digest

MAX_JSON_BYTES = 200_000_000  # since one document is parsed whole
BLOCK_ROWS, PARQUET_ROWS = 2000, 512  # records, and rows of pixels, that are converted at one time

MEASURED_ROWS, FEW_ROWS = 2**16, 16  # rows whose texts are measured at once, with a dictionary and without


def read_typed(path: Path, encoding: str, known: Sequence[InputColumn]) -> pd.DataFrame:
    """`known` are a model's columns, if the rows are new to one."""
    suffix = table_format(path)
    if suffix in STATISTICS:
        return read_statistics(path, encoding, known)
    return read_parquet(path) if suffix == ".parquet" else (read_json if suffix in JSON else read_arff)(path, encoding)


def read_statistics(path: Path, encoding: str, known: Sequence[InputColumn]) -> pd.DataFrame:
    """Reads a file of Stata, SPSS or SAS. A code becomes its label, and each kind of missing value is empty."""
    require_package("pyreadstat", "pyreadstat", path)
    import pyreadstat

    readers: dict[str, Any] = {".dta": pyreadstat.read_dta, ".sas7bdat": pyreadstat.read_sas7bdat}
    try:
        # These files name their encoding, except those of Stata before version 14.
        named = codecs.lookup(encoding).name
        read = partial(
            readers.get(table_format(path), pyreadstat.read_sav), encoding=None if named == "utf-8" else named
        )
        with unpacked(path) as plain:
            about = read(str(plain), metadataonly=True)[1]
            check_size(str(path), about.number_rows or 0, about.number_columns)
            most = min(MAX_ROWS, MAX_CELLS // max(1, about.number_columns))  # a file need not say how many it has
            frame = read(str(plain), row_limit=most + 1)[0]
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError, LookupError) as error:
        raise unreadable(path, error) from error
    columns = {canonical(column.name): column for column in known}
    for name, labels in about.variable_value_labels.items():
        # On a scale, only the ends have labels, or a value such as "90 or older".
        if name in frame and (len(labels) > 3 or any(isinstance(code, str) or code + 1 in labels for code in labels)):
            frame[name] = _with_labels(frame[name], labels, columns.get(canonical(name)))
    return frame


def _with_labels(values: pd.Series, labels: dict[Any, str], known: InputColumn | None) -> pd.Series:
    """Replaces codes by their labels. Amounts stay numbers, except that a labelled -9, 99 or 998 means no answer."""
    unlabelled = values[~values.isin([*labels])].dropna()
    are_amounts = values.dtype.kind in "fi" and unlabelled.nunique() > max(2, values.nunique() / 2)
    if known:
        are_amounts = known.kind == "number" and not {*map(digest, labels.values())} & {*known.format.na_digests}
        are_amounts &= not all(re.fullmatch(r"\W*\d.*", label) for label in labels.values())
    if not are_amounts:
        return values.astype(object).replace(labels)
    no_answer = r"9+[6-9]" if (unlabelled < 0).any() else r"9+[6-9]|-\d+"
    words = (code for code, label in labels.items() if not label[:1].isdigit())  # unlike "99 or older"
    return values.mask(values.isin([code for code in words if re.fullmatch(no_answer, f"{code:g}")]))


def read_arff(path: Path, encoding: str) -> pd.DataFrame:
    require_package("arff", "liac-arff", path)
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
        except (arff.ArffException, ValueError) as error:  # its message fails on a value with a % in it
            raise unreadable(path, re.sub(",? at line %d", "", getattr(error, "message", "") or str(error))) from error
    check_shared_text(str(path), (values for _, values in frame.items()))  # before the categories take their room
    return frame.astype({name: "category" for name, kind in content["attributes"] if isinstance(kind, list)})


def _check_arff_size(lines: Iterable[str], path: Path) -> None:
    """Checks the limits before any row is read, since a short line of a sparse file stands for a whole row."""
    rows = columns = 0
    for line in map(str.strip, lines):
        columns += line[:10].lower() == "@attribute"
        rows += line[:1] not in "@%"
        check_size(str(path), rows, columns)


def _plain_arff(lines: Iterable[str]) -> Iterator[str]:
    """Rewrites what only Weka allows: tabs, dates, decimals in an integer, and a comment at the end of a line."""
    typed = re.compile(r"""(?i)^(@attribute (?:'[^']*'|"[^"]*"|\S+) )(?:date|integer)\b.*""")
    for line in lines:
        line = re.sub(r"\s%[^'\"}]*$", "", line).strip()
        yield typed.sub(r"\1string", " ".join(line.split())) if line.startswith("@") else line


def read_json(path: Path, encoding: str) -> pd.DataFrame:
    with open_text(path, encoding) as file:
        try:
            if table_format(path) == ".json":
                text = file.read(MAX_JSON_BYTES + 1)
                if len(text) > MAX_JSON_BYTES:
                    raise too_many_bytes(path, MAX_JSON_BYTES, "Save it as JSON Lines, with the suffix .jsonl.")
                check_size(str(path), 0, 0, json_cells_in(text))
                text = text.lstrip("\ufeff").strip()
                content, end = json.JSONDecoder().raw_decode(text)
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
        values += json_cells_in(line.lstrip("{"))
        check_size(str(path), number, 0, values)
        try:
            record = json.loads(line) if line.strip() else {}
        except ValueError:
            record = None
        if not isinstance(record, dict):
            raise UserError(f'{path}, line {number} is not one JSON record, such as {{"age": 40}}. Correct it.')
        if record:
            yield record


def _all_of(kind: type, values: Any) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(value, kind) for value in values)


def _unwrapped(content: Any) -> Any:
    """{"result": {"records": [...]}} gives {"records": [...]}."""
    if not isinstance(content, dict) or any(isinstance(item, list) for item in content.values()):
        return content
    inner = [item for item in content.values() if isinstance(item, dict)]
    return inner[0] if len(inner) == 1 and any(_all_of(dict, item) for item in inner[0].values()) else content


def _json_records(content: Any, path: Path) -> Iterable[dict[str, Any]]:
    """Finds the records in a list, by itself or inside an object, or in any of the forms that pandas writes."""
    content = _unwrapped(content)
    parts = list(content.values()) if isinstance(content, dict) else []
    lists = [item for item in (content, *parts) if _all_of(dict, item)]
    if len(lists) == 1 or (lists and _all_of(dict, content.get("data"))):
        return lists[0] if len(lists) == 1 else content["data"]
    if parts and _all_of(str, content.get("columns")) and _all_of(list, content.get("data")):
        if all(len(row) == len(content["columns"]) for row in content["data"]):
            return (dict(zip(content["columns"], row, strict=True)) for row in content["data"])
    elif parts and all(name.lower().endswith(IMAGE_SUFFIXES) for name in content):
        return (
            {"file": name} | (item if isinstance(item, dict) else {"label": item}) for name, item in content.items()
        )
    elif _all_of(list, parts) and all(str(name).lower().endswith(IMAGE_SUFFIXES) for item in parts for name in item):
        if not lists and len(parts) > 1:
            return ({"file": name, "label": label} for label, names in content.items() for name in names)
    elif _all_of(list, parts) and not lists and len({*map(len, parts)}) == 1:
        return (dict(zip(content, row, strict=True)) for row in zip(*parts, strict=True))
    elif _all_of(dict, parts):  # by column, unless the rows' numbers are outside, or there are more keys outside
        if all(map(str.isdigit, parts[0])) or not (all(map(str.isdigit, content)) or len(parts) > len(parts[0])):
            return ({name: item.get(row) for name, item in content.items()} for row in parts[0])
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
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):  # what several annotators agree on
        first, *others = (_flat(item, name) for item in value)
        return {key: item for key, item in first.items() if all(other.get(key) == item for other in others)}
    if not isinstance(value, dict):
        return {name: value}
    flat: dict[str, Any] = {}
    for key, item in value.items():
        key = f"{name}.{key}" if name else key
        if isinstance(item, list | dict):
            flat |= _flat(item, key)
        else:
            flat[key] = whole_characters(item) if isinstance(item, str) else item
    return flat


def _joined(records: Iterator[dict[str, Any]], path: Path) -> pd.DataFrame:
    """Gathers records into a frame, within the limits. As objects, long whole numbers stay exact beside empty cells."""
    blocks, names, count = [], set[str](), 0

    def checked(record: dict[str, Any]) -> dict[str, Any]:
        names.update(record)
        check_size(str(path), 0, len(names))
        return record

    while block := [*map(checked, islice(records, BLOCK_ROWS))]:
        count += len(block)
        check_size(str(path), count, len(names))
        blocks.append(pd.DataFrame(block, dtype=object))
    if not names:
        raise UserError(f"{path} has no rows. Export the table again.")
    frame = pd.concat(blocks, ignore_index=True)
    floats = (name for name, item in frame.items() if pd.api.types.infer_dtype(item) == "floating")
    return frame.astype(dict.fromkeys(floats, float))


@contextmanager
def _opened(path: Path, **options: Any) -> Iterator[pq.ParquetFile]:
    """Opens a Parquet file so that one page of each column is in memory. By default, Arrow reads a whole row group."""
    with (
        unpacked(path) as plain,
        plain.open("rb") as opened,
        pq.ParquetFile(opened, buffer_size=2**16, pre_buffer=False, **options) as file,
    ):
        yield file


def parquet_batches(path: Path, rows: int, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    with _opened(path) as file:
        yield from file.iter_batches(rows, columns=columns, use_threads=False)


def parquet_blocks(path: Path) -> Iterator[pd.DataFrame]:
    """Yields a few rows at a time, indexed by their numbers."""
    check_lists_and_texts(path)
    first = 1
    for batch in parquet_batches(path, PARQUET_ROWS):
        block = batch.to_pandas(ignore_metadata=True).set_axis(pd.RangeIndex(first, first + len(batch)))
        first += len(batch)
        yield _without_unnamed_index(block)


def _without_unnamed_index(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.loc[:, ~frame.columns.str.fullmatch(r"__index_level_\d+__")]


def read_parquet(path: Path) -> pd.DataFrame:
    pa.array(pd.array([], "period[M]"))  # pandas tells Arrow of its periods on first use. Until then they are numbers.
    # In nanoseconds, Spark's timestamps wrap around after the year 2262.
    with _opened(path, coerce_int96_timestamp_unit="us") as file:
        metadata = file.metadata
        check_size(str(path), metadata.num_rows, metadata.num_columns)
        check_lists_and_texts(path)
        # Without pandas's metadata a named index is a column like any other. Long whole numbers stay exact.
        frame = file.read().to_pandas(ignore_metadata=True, integer_object_nulls=True)
        saved = (file.schema_arrow.pandas_metadata or {}).get("columns", [])
    # Parquet itself keeps only categories of text. The metadata names those of numbers.
    categorical = {column.get("field_name") for column in saved if column["pandas_type"] == "categorical"}
    frame = frame.astype({name: "category" for name in frame if name in categorical})
    return _without_unnamed_index(frame)


def check_lists_and_texts(path: Path, columns: Collection[str] | None = None) -> None:
    """Refuses a Parquet file whose lists or texts would pass the limits. A kilobyte of it can hold gigabytes."""
    with _opened(path) as file:
        metadata = file.metadata
    list_cells = text_bytes = 0
    shared = {}  # for each column whose cells may share their text, whether it does so through a dictionary
    for place in range(metadata.num_columns):
        column = metadata.schema.column(place)
        is_text = column.physical_type == "BYTE_ARRAY"
        is_wanted = columns is None or column.path in columns
        if not (is_wanted and (is_text or column.length or column.max_repetition_level)):
            continue
        chunks = [metadata.row_group(group).column(place) for group in range(metadata.num_row_groups)]
        values = sum(chunk.num_values for chunk in chunks)
        list_cells += values if column.max_repetition_level else 0
        text_bytes += sum(chunk.total_uncompressed_size for chunk in chunks) if is_text else values * column.length
        if is_text and chunks:
            shared[column.path] = not any("DELTA" in name for chunk in chunks for name in chunk.encodings)
    check_size(str(path), 0, 0, list_cells)
    check_text_size(str(path), text_bytes)
    _measure_texts(path, shared)


def _measure_texts(path: Path, has_dictionary: dict[str, bool]) -> None:
    """Adds up the text of all cells, since a text that is stored once may stand in each."""
    size = 0
    for by_dictionary, rows in ((True, MEASURED_ROWS), (False, FEW_ROWS)):
        if columns := [name for name in has_dictionary if has_dictionary[name] == by_dictionary]:
            with _opened(path, read_dictionary=columns if by_dictionary else None) as file:
                for column in columns:
                    for batch in file.iter_batches(rows, columns=[column], use_threads=False):
                        size += sum(map(_text_bytes, batch.columns))
                        check_text_size(str(path), size)


def _text_bytes(values: pa.Array) -> int:
    if pa.types.is_dictionary(values.type):
        return pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0
    if pa.types.is_struct(values.type):
        return sum(map(_text_bytes, values.flatten()))
    return _text_bytes(values.values) if pa.types.is_nested(values.type) else values.nbytes
