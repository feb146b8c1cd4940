"""A small file that unpacks to gigabytes is refused before it is read, by the name of the limit."""

import tracemalloc
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from steadfit.commands.project.init import init
from steadfit.data.read.new import json_cells
from steadfit.data.read.tables import table as limits
from steadfit.data.read.tables import typed
from steadfit.data.read.tables.files import read_table
from steadfit.errors import UserError

ROWS = 2000
TEXTS = pa.DictionaryArray.from_arrays(np.zeros(ROWS, np.int32), ["x" * 100_000])  # 200 MB


def parquet(values, **options):
    return lambda path: pq.write_table(pa.table({"a": values, "y": np.arange(len(values)) % 2}), path, **options)


def delta_encoded(path):
    table = pa.table({"a": ["x" * 100_000] * 20, "y": [0, 1] * 10})
    with pq.ParquetWriter(path, table.schema, use_dictionary=False, column_encoding={"a": "DELTA_BYTE_ARRAY"}) as file:
        for _ in range(100):
            file.write_table(table)


def sparse_arff(columns, rows):
    header = "".join(f"@attribute a{number} numeric\n" for number in range(columns))
    return lambda path: path.write_text(f"@relation r\n{header}@attribute y {{0,1}}\n@data\n" + "{0 1}\n" * rows)


def long_category(path):
    path.write_text(
        f"@relation r\n@attribute a {{{'x' * 100_000},b}}\n@attribute y {{0,1}}\n@data\n" + "{1 1}\n" * ROWS
    )


def shared_text(path):
    """A workbook as Excel saves it, with each text in a list that the cells point into."""
    plain = path.with_name("plain.xlsx")
    pd.DataFrame({"a": [123456] * ROWS, "y": 0}).to_excel(plain, index=False)
    with ZipFile(plain) as source, ZipFile(path, "w") as workbook:
        for name in source.namelist():
            workbook.writestr(name, source.read(name).replace(b't="n"><v>123456', b't="s"><v>0'))
        workbook.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'x' * 30_000}</t></si></sst>")


def lists_of(values, length):
    return pa.ListArray.from_arrays(np.arange(0, len(values) + 1, length, dtype=np.int32), values)


POOLS = {}  # a pool has to outlive all that it has given out
NESTED = "[" * 50 + "]" * 50
FILES = {
    "dictionary.parquet": (parquet(TEXTS), "20 MB of text"),
    "as-plain-text.parquet": (parquet(TEXTS, store_schema=False), "20 MB of text"),
    "texts-in-lists.parquet": (parquet(lists_of(TEXTS, 100), store_schema=False), "20 MB of text"),
    "texts-in-records.parquet": (parquet(pa.StructArray.from_arrays([TEXTS], ["b"])), "20 MB of text"),
    "delta.parquet": (delta_encoded, "20 MB of text"),
    "lists.parquet": (lambda path: parquet(lists_of(np.zeros(10**7, np.int64), 10**3))(path), "500,000 cells"),
    "one-long-list.parquet": (parquet(lists_of(np.zeros(400_000, np.int8), 200_000)), "2,000 columns"),
    "category.arff": (long_category, "20 MB of text"),
    "shared.xlsx": (shared_text, "20 MB of text"),
    "wide.arff": (sparse_arff(20_000, 2000), "2,000 columns"),
    "long.arff": (sparse_arff(1500, 2000), "500,000 cells"),
    "nested.json": (lambda path: path.write_text(f"[{','.join([NESTED] * 20_000)}]"), "500,000 cells"),
    "nested.jsonl": (lambda path: path.write_text(f'{{"a": {NESTED}, "y": 1}}\n' * 20_000), "500,000 cells"),
}


@pytest.fixture(autouse=True)
def _a_hundredth_of_the_limits(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 20_000_000)
    monkeypatch.setattr(limits, "MAX_CELLS", 500_000)
    monkeypatch.setattr(typed, "MAX_JSON_BYTES", 4_000_000)  # Python sets so much memory aside before it reads


@pytest.mark.parametrize("name", FILES)
def test_it_is_refused_in_little_memory(tmp_path, name):
    write, limit = FILES[name]
    path = tmp_path / name
    write(path)
    usual = pa.default_memory_pool()
    pool = POOLS.setdefault(name, pa.proxy_memory_pool(usual))
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=f"more than {limit}, which is the limit"):
            read_table(path)
        assert tracemalloc.get_traced_memory()[1] + pool.max_memory() < 30_000_000
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(usual)
    with pytest.raises(UserError, match=limit):
        init(tmp_path / "project", data=path, target="y")


def test_a_request_of_nested_lists_is_refused_before_it_is_parsed():
    with pytest.raises(UserError, match="more than 500,000 cells"):
        json_cells(f'{{"inputs": [{",".join([NESTED] * 20_000)}]}}'.encode(), {"a": "number"})
