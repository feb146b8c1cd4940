"""Every format gives what the clean CSV file gives, within the limits, and a damaged one gives its cause."""

import bz2
import gzip
import json
import lzma
import shutil
import subprocess
import sys
from contextlib import chdir
from datetime import UTC, datetime
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from projects import ONE_SPLIT, ROOT, prepare
from ruamel.yaml import YAML

from steadfit import paths
from steadfit.commands.project.first_params import first_params
from steadfit.data.read.formats import split_files
from steadfit.data.read.tables import table as limits
from steadfit.data.read.tables.files import read_new_file, read_table
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.inputs.table.encoding import fit_encoding
from steadfit.tasks.registry import stored_targets

RANDOM = np.random.default_rng(0)
SHOP = pd.DataFrame(
    {
        "age": RANDOM.integers(18, 90, 40),
        "income": RANDOM.normal(50, 15, 40).round(1),
        "region": RANDOM.choice(["far north", "south, coast", "Zürich"], 40),
        "bought": RANDOM.choice(["yes", "no"], 40),
    }
)
SHOP.loc[3, "income"] = np.nan
CSV = SHOP.to_csv(index=False)


def zipped(path, members):
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def as_r(separator):
    def cell(value):
        return f'"{value}"' if isinstance(value, str) else "NA" if value != value else str(value)

    rows = [SHOP.columns, *([str(number), *row] for number, row in enumerate(SHOP.to_numpy().tolist(), 1))]
    return "".join(separator.join(map(cell, row)) + "\n" for row in rows)


def as_arff():
    head = "% a note\n@RELATION shop\n@attribute 'age' integer\n@attribute\tincome\tREAL\n@attribute region string\n"
    rows = SHOP.assign(region="'" + SHOP.region + "'").astype(str).fillna("?").to_numpy()
    return f"{head}@attribute bought {{yes, no}} % the class\n\n@data\n" + "".join(",".join(row) + "\n" for row in rows)


def as_spss(path):
    coded = SHOP.assign(bought=(SHOP.bought == "yes") + 1, income=SHOP.income.fillna(-9))
    labels = {"bought": {1: "no", 2: "yes"}}
    pyreadstat.write_sav(coded, str(path), variable_value_labels=labels, missing_ranges={"income": [-9]})


def text(content):
    return lambda path: path.write_text(content, encoding="utf-8")


WRITERS = {
    "t.csv.gz": lambda path: path.write_bytes(gzip.compress(CSV.encode())),
    "t.CSV.BZ2": lambda path: path.write_bytes(bz2.compress(CSV.encode())),
    "t.jsonl.xz": lambda path: path.write_bytes(lzma.compress(SHOP.to_json(orient="records", lines=True).encode())),
    "t.zip": lambda path: zipped(path, {"t/t.csv": CSV, "README.txt": "Hello", "__MACOSX/t/._t.csv": "x"}),
    "parquet.zip": lambda path: zipped(path, {"t.parquet": SHOP.to_parquet()}),
    "lines.json": text(SHOP.to_json(orient="records", lines=True)),
    "wrapped.json": text(json.dumps({"count": 40, "results": json.loads(SHOP.to_json(orient="records"))})),
    "lists.json": text(json.dumps(SHOP.to_dict("list"))),
    **{f"{form}.json": text(SHOP.to_json(orient=form)) for form in ("records", "columns", "index", "split", "table")},
    "t.arff": text(as_arff()),
    "t.dta": lambda path: SHOP.astype({"bought": "category"}).to_stata(path, write_index=False, version=118),
    "t.sav": as_spss,
    "r.txt": text(as_r(" ")),
    "r.tsv": text(as_r("\t")),
    "r.csv": text(as_r(",")),
    "orange.csv": text(CSV.replace("\n", "\ncontinuous,continuous,discrete,discrete\n,,,class\n", 1)),
    "digit-units.csv": text(CSV.replace("\n", "\n1/s,10^9/L,,\n", 1)),
    "pandas.zip": lambda path: SHOP.to_csv(path, index=False),
    "nested.json": text(json.dumps({"ok": True, "result": {"records": json.loads(SHOP.to_json(orient="records"))}})),
    "units.csv": text(CSV.replace("\n", "\nyears,k€,,\n", 1)),
    "qualtrics.csv": text(
        CSV.replace("\n", "\n1. Your age?,Your income?,Where?,Did you buy?\n" + ",".join(["{ImportId}"] * 4) + "\n", 1)
    ),
}


def stored(name, **entry):
    prepare({name.replace(".", "-").lower(): {"source": name} | entry}, {"a": run_on(name)})
    return Store(paths.PROCESSED / name.replace(".", "-").lower())


def run_on(name):
    return {"dataset": name.replace(".", "-").lower(), "recipe": "logistic"}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """The store of the plain CSV file."""
    folder = tmp_path_factory.mktemp("clean")
    shutil.copytree(ROOT / "conf", folder / "conf")
    (folder / "clean.csv").write_text(CSV, encoding="utf-8")
    with chdir(folder):
        return Store(stored("clean.csv", target="bought", **ONE_SPLIT).folder.resolve())


@pytest.mark.parametrize("name", WRITERS)
def test_a_format_gives_the_examples_of_the_clean_file(workspace, clean, name):
    WRITERS[name](Path(name))
    other = stored(name, target="bought", **ONE_SPLIT)
    pd.testing.assert_frame_equal(other.x, clean.x)
    assert (other.y.tolist(), other.folds.tolist()) == (clean.y.tolist(), clean.folds.tolist())


def cells(path, content, **options):
    path.write_text(content, encoding="utf-8")
    return read_table(path, **options).cells


def test_surveymonkey_names_an_option_after_its_question(tmp_path):
    rows = [
        f"{100 + row},{'Bus' if row % 2 else ''},{'Tram' if row % 3 else ''},{'Yes' if row % 4 else 'No'},,"
        for row in range(30)
    ]
    head = ["respondent_id,How do you travel?,,Will you renew?,Why?,", ",Bus,Tram,Response,Price,Speed"]
    found = cells(tmp_path / "t.csv", "\n".join(head + rows))
    assert found.columns.tolist()[1:] == [
        *("How do you travel?", "How do you travel? - Tram", "Will you renew?", "Why?", "Why? - Speed")
    ]
    assert found.index.tolist() == list(range(3, 33))


@pytest.mark.parametrize(
    "first", ["unknown,50.5,south,yes", "?,,elsewhere,yes", "n/a,n/a,south,maybe", "<18,ND,south,yes", ",,Oslo,maybe"]
)
def test_an_odd_first_row_is_no_header(tmp_path, first):
    content = CSV.replace('"south, coast"', "south").replace("\n", f"\n{first}\n", 1)
    assert len(cells(tmp_path / "t.csv", content)) == 41


def test_a_last_row_with_a_class_is_no_note(tmp_path):
    content = "text,label\n" + "it works,b\nit is slow,a\n" * 5
    assert len(cells(tmp_path / "t.csv", content + "Update: it broke,a\n", expected=["label"])) == 11
    assert len(cells(tmp_path / "t.csv", content + "Source: a survey,2024\n", expected=["label"])) == 10


def test_a_stray_separator_in_every_row_is_not_taken_for_row_names(tmp_path):
    with pytest.raises(UserError, match="row 2 has 4 cells"):
        cells(tmp_path / "t.csv", "age,income,region\n" + "".join(f"{age},60,6,south\n" for age in range(30, 60, 3)))


def test_unquoted_spaces_part_a_text_file_but_not_one_column(tmp_path):
    assert cells(tmp_path / "t.txt", "a  b\n1,5  x\n2,5  y\n").to_numpy().tolist() == [["1,5", "x"], ["2,5", "y"]]
    assert cells(tmp_path / "t.txt", "town\nNew York\nSan Juan\n")["town"].tolist() == ["New York", "San Juan"]


def test_json_keeps_long_numbers_and_flattens_what_is_nested(tmp_path):
    records = [{"id": 2**60 + 1, "a": [{"b": {"c": ["x"]}}]}, {"code": "007"}]
    found = cells(tmp_path / "t.json", json.dumps(records))
    assert found.to_dict("list") == {"id": [str(2**60 + 1), ""], "a.b.c": ["x", ""], "code": ["", "007"]}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv.gz", gzip.compress(CSV.encode())[:-20], "cannot be read as a .gz file"),
        ("t.csv.xz", b"plain", "cannot be read as a .xz file"),
        ("t.json", b'[{"a": 1}, {"a"', "cannot be read as a .json file"),
        ("t.json", b"[" * 100_000, "cannot be read as a .json file"),
        ("t.json", b'{"images": [{"a": 1}], "boxes": [{"b": 2}]}', "is JSON, but not one table"),
        ("t.jsonl", b'{"a": 1}\n[2]\n', "line 2 is not one JSON record"),
        ("t.arff", b"@relation r\n@attribute a {x,y}\n@data\nz\n", "cannot be read as a .arff file"),
        ("t.arff", b"@relation r\n@attribute a {x,y}\n@data\n50%\n", "cannot be read as a .arff file"),
        ("t.json", b"[" + b"9" * 5000 + b"]", "cannot be read as a .json file"),
        ("t.csv", b"a,b\n" + b"1,2\n" * 300 + b"," * 20_000, "more than 2,000 columns"),
        ("t.tsv", b"name\tage\n" + b"".join(b"p%d\t5\t\n" % n for n in range(9)) + b"q\t5\tcheck\n", "has 3 cells"),
        ("t.dta", b"nonsense", "cannot be read as a .dta file"),
        ("t.sav", b"nonsense", "cannot be read as a .sav file"),
        ("t.csv.gz", gzip.compress(b"a" * 5_000_000), "line 1 has more than 4,000,000 characters"),
    ],
    ids=range(14),
)
def test_a_damaged_file_is_refused_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=cause):
        read_table(tmp_path / name)


def test_an_archive_of_several_tables_is_refused_and_gives_way_in_a_folder(workspace):
    zipped("both.zip", {"train.csv": CSV, "test.csv": CSV})
    with pytest.raises(UserError, match=r"holds 2 files, such as train.csv, test.csv, and not just one table"):
        stored("both.zip", target="bought")
    Path("train.csv").write_text(CSV)
    zipped("train.zip", {"train.csv": CSV})
    Path("test.csv.gz").write_bytes(gzip.compress(CSV.encode()))
    assert split_files(Path()) == {"train": Path("train.csv"), "test": Path("test.csv.gz")}


@pytest.mark.parametrize("name", ["t.csv.gz", "t.jsonl.xz", "t.zip", "parquet.zip", "t.arff", "t.sav", "records.json"])
def test_the_limits_hold_for_what_is_unpacked(tmp_path, monkeypatch, name):
    WRITERS[name](tmp_path / name)
    monkeypatch.setattr(limits, "MAX_ROWS", 39)
    with pytest.raises(limits.TableTooLarge, match="more than 39 rows"):
        read_table(tmp_path / name)


def test_a_packed_file_is_refused_before_its_end(tmp_path, monkeypatch):
    path = tmp_path / "t.csv.gz"
    path.write_bytes(gzip.compress(b"a,b\n" + b"1,2\n" * 10**6)[:-20])  # the end is damaged
    monkeypatch.setattr(limits, "MAX_BYTES", 10**6)
    with pytest.raises(limits.TableTooLarge, match="more than 1 MB"):
        read_table(path)


@pytest.mark.parametrize("options", [{"use_deprecated_int96_timestamps": True, "store_schema": False}, {}])
def test_the_last_day_of_the_calendar_is_a_date(tmp_path, options):
    moments = pa.array([datetime(9999, 12, 31, 23, tzinfo=UTC)], pa.timestamp("us", "Asia/Tokyo"))
    pq.write_table(pa.table({"until": moments}), tmp_path / "t.parquet", **options)
    assert read_table(tmp_path / "t.parquet").cells["until"].item().startswith("9999-12-31 23:00:00")


@pytest.mark.slow
def test_a_period_is_a_date_in_a_process_that_has_met_none(tmp_path):
    path = tmp_path / "t.parquet"
    pd.DataFrame({"month": pd.period_range("2021-09", periods=1, freq="M")}).to_parquet(path)
    script = f"from steadfit.data.read.tables.files import *; print(read_table(Path({str(path)!r})).cells)"
    assert "2021-09-01" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_init_numbers_the_columns_of_a_file_with_no_header(tmp_path):
    path = tmp_path / "shop.data"
    SHOP.to_csv(path, index=False, header=False)
    with pytest.raises(UserError, match=r"(?s)No header found.*Likely columns:\n  column 4: 2 values"):
        first_params(tmp_path / "new", path, None, {})
    entry = YAML().load(first_params(tmp_path / "new", path, "column 4", {}))["datasets"]["shop"]
    assert (entry["header"], entry["target"]) == (False, "column 4")


def test_r_may_have_a_first_column_of_ids_and_quotes_in_a_cell(tmp_path):
    found = cells(tmp_path / "t.txt", '"id" "say"\n"1" 100 "a \\"b\\""\n"2" 101 "c"\n')
    assert found[["id", "say"]].to_numpy().tolist() == [["100", 'a "b"'], ["101", "c"]]


def test_a_title_is_not_the_header_of_a_table_with_a_saved_index(tmp_path):
    assert cells(tmp_path / "t.csv", "Exported by,Ann,,,\n" + SHOP.to_csv()).columns[1:].tolist() == [*SHOP]


def test_a_scale_with_labelled_ends_keeps_its_numbers(tmp_path):
    labels = {"joy": {0: "Not at all", 10: "Completely"}}
    pyreadstat.write_sav(pd.DataFrame({"joy": [0, 4, 10]}), str(tmp_path / "t.sav"), variable_value_labels=labels)
    assert read_table(tmp_path / "t.sav").cells["joy"].tolist() == ["0", "4", "10"]


def test_new_rows_lose_only_the_headers_that_the_source_had(workspace):
    WRITERS["qualtrics.csv"](Path("survey.csv"))
    store = stored("survey.csv", target="bought")
    spec = fit_encoding(store.info.input, store.x, stored_targets(store, np.arange(len(store.y))))
    Path("one.csv").write_text("".join(Path("survey.csv").read_text("utf-8").splitlines(True)[:4]), "utf-8")
    assert read_new_file(Path("one.csv"), spec).cells.index.tolist() == [4]
    Path("odd.csv").write_text("age,income,region\nunknown,,\n" + "40,50.5,Oslo\n" * 9)
    assert len(read_new_file(Path("odd.csv"), spec).cells) == 10
