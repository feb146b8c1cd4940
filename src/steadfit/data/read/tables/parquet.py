"""Reads Parquet within the limits. A file of a kilobyte can hold gigabytes, so its size says nothing."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from steadfit.data.read.tables.opening import unpacked
from steadfit.data.read.tables.table import check_size, check_text_size

MEASURED_ROWS, FEW_ROWS = 2**16, 16  # at once, as numbers into a dictionary or as the texts themselves


@contextmanager
def _opened(path: Path, **options: Any) -> Iterator[pq.ParquetFile]:
    """Holds one page of each column in memory. By default, Arrow would read a whole row group."""
    with (
        unpacked(path) as plain,
        plain.open("rb") as opened,
        pq.ParquetFile(opened, buffer_size=2**16, pre_buffer=False, **options) as file,
    ):
        yield file


def parquet_batches(path: Path, rows: int, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    with _opened(path) as file:
        yield from file.iter_batches(rows, columns=columns, use_threads=False)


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
    return frame.loc[:, ~frame.columns.str.fullmatch(r"__index_level_\d+__")]


def check_lists_and_texts(path: Path, columns: Collection[str] | None = None) -> None:
    """Refuses a file in which these would pass the limits once they are read."""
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
    """A text that is stored once may stand in every cell."""
    size = 0
    for by_dictionary, rows in ((True, MEASURED_ROWS), (False, FEW_ROWS)):
        if columns := [name for name in has_dictionary if has_dictionary[name] == by_dictionary]:
            with _opened(path, read_dictionary=columns if by_dictionary else None) as file:
                for column in columns:
                    for batch in file.iter_batches(rows, columns=[column], use_threads=False):
                        check_text_size(str(path), size := size + sum(map(_text_bytes, batch.columns)))


def _text_bytes(values: pa.Array) -> int:
    if pa.types.is_dictionary(values.type):
        return pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0
    if pa.types.is_struct(values.type):
        return sum(map(_text_bytes, values.flatten()))
    return _text_bytes(values.values) if pa.types.is_nested(values.type) else values.nbytes
