"""One table, saved in many ways, reads as the same values or gets a message."""

import datetime as dt

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_samples import listed
from test_table_audit import encode_rows, examples_of, finding, fit, read_file

from steadfit.data.read.tables import table as table_module
from steadfit.data.read.tables.files import read_table
from steadfit.data.read.tables.notation import date_readings
from steadfit.data.read.tables.table import table_from_frame
from steadfit.data.read.tables.values import read_columns
from steadfit.errors import UserError
from steadfit.schema.inputs import CategoryColumn, NumericColumn, TableInput
from steadfit.tasks.classification.dataset import number_classes

HEADER = ["length", "mass", "region", "laid", "ringed", "kind"]
ROWS = [
    [39.125, 3750, "NA", dt.date(2024, 1, 31), True, 1],
    [40.5, 4100, "Île", dt.date(2024, 2, 1), False, 2],
    [None, 980, "None", dt.date(2024, 2, 2), True, 1],
    [36.0, 5200, None, dt.date(2024, 2, 2), False, 10],
]
CLEAN = """length,mass,region,laid,ringed,kind
39.125,3750,NA,2024-01-31,true,1
40.5,4100,Île,2024-02-01,false,2
,980,None,2024-02-02,true,1
36,5200,,2024-02-02,false,10
"""
GERMAN = """length;mass;region;laid;ringed;kind
39,125;3.750;NA;31.01.2024;TRUE;1
40,5;4.100;Île;01.02.2024;FALSE;2
NA;980;None;02.02.2024;TRUE;1
36,0;5.200;;02.02.2024;FALSE;10
"""
AMERICAN = """"length","mass","region","laid","ringed","kind"
39.125 mm,"$3,750",NA,1/31/24,Yes,1.0
40.5 mm,"$4,100",Île,2/1/24 12:00 AM,No,2.0
#N/A,$980,None,"Feb 2, 2024",Yes,1.0
36 mm,"$5,200",,2 February 2024,No,10.0
"""
FEATURES = {
    "length": [39.125, 40.5, 39.125, 36],
    "length is empty": [0, 0, 1, 0],
    "mass": [3750, 4100, 980, 5200],
    "region is empty": [0, 0, 0, 1],
    "region = NA": [1, 0, 0, 0],
    "region = None": [0, 0, 1, 0],
    "region = Île": [0, 1, 0, 0],
    "laid": [-1, 0, 1, 1],
    "ringed": [1, 0, 1, 0],
}
SAVED = {
    "clean.csv": CLEAN,
    "german.csv": GERMAN,
    "american.CSV": AMERICAN,
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "windows.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "spaces.txt": CLEAN.replace(",", " , "),
    "title.csv": "Birds, by site\n\nTarget:,kind\n" + CLEAN,
    "separator-line.csv": "sep=;\n" + GERMAN,
    "empty-rows.csv": CLEAN.replace("\n", ",\n\n,,,,,,\n"),
    "totals.csv": CLEAN + "Total,14030,,,,14\n",
    "joined.csv": CLEAN.replace("\n,980", f"\n{','.join(HEADER)}\n,980"),
    "decomposed.csv": CLEAN.replace("Î", "I\u0302"),
}


def write(tmp_path, text, name="birds.csv", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return tmp_path / name


def workbook(tmp_path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "birds.xlsx")
    return tmp_path / "birds.xlsx"


def assert_birds(examples, tmp_path):
    assert fit(examples)[1] == FEATURES
    assert listed(examples, "target") == ["1", "2", "1", "10"]
    assert number_classes(examples)[0] == ["1", "2", "10"]
    assert listed(examples, "key") == listed(read_file(write(tmp_path, CLEAN, "reference.csv"), "kind"), "key")


@pytest.mark.parametrize("name", SAVED)
def test_text_files_give_the_same_values(tmp_path, name):
    assert_birds(read_file(write(tmp_path, SAVED[name], name), "Kind"), tmp_path)


def test_excel_below_a_title_and_after_a_cover_sheet(tmp_path):
    rows = [[], [None, "Birds"], *([None, *row] for row in [HEADER, *ROWS])]
    examples = read_file(workbook(tmp_path, About=[["Read me"]], Data=rows), "kind")
    assert_birds(examples, tmp_path)
    assert listed(examples, "name") == ["row 4", "row 5", "row 6", "row 7"]
    assert finding(examples, "sheet").items == ["Data"]


def test_merged_cells_hold_for_each_of_their_rows(tmp_path):
    path = workbook(tmp_path, Data=[["Birds"], ["y", "x"], ["a", 1.234], [None, "2,5"], ["b", 3]])
    book = openpyxl.load_workbook(path)
    book.active.merge_cells("A1:B1")
    book.active.merge_cells("A3:A4")
    book.save(path)
    examples = read_file(path, "y")
    assert listed(examples, "target") == ["a", "a", "b"]
    assert fit(examples)[1]["x"] == pytest.approx([1.234, 2.5, 3])


def test_sheet_setting(tmp_path):
    path = workbook(tmp_path, **{"2023": [HEADER, *ROWS[:2]], "2024": [HEADER, *ROWS]})
    assert_birds(read_file(path, "kind", sheet=2024), tmp_path)
    with pytest.raises(UserError, match=r'no `sheet` "birds"\. Choose from: 2023, 2024'):
        read_file(path, "kind", sheet="birds")


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_parquet(tmp_path, zone):
    frame = pd.DataFrame(ROWS, columns=HEADER).astype({"length": "float32", "region": "category", "kind": float})
    frame["laid"] = pd.to_datetime(frame["laid"]).dt.tz_localize(zone)
    frame.set_axis([7, 3, 9, 8]).to_parquet(tmp_path / "birds.parquet")
    assert_birds(read_file(tmp_path / "birds.parquet", "kind"), tmp_path)


def test_rows_are_named_as_a_spreadsheet_numbers_them(tmp_path):
    examples = read_file(write(tmp_path, 'Title\n\nx,y\n"two\nlines",a\n\nb,\nc,b\n'), "y")
    assert listed(examples, "name") == ["row 4", "row 7"]
    assert finding(examples, "no_target").items == ["row 6"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_need_the_setting(tmp_path, encoding):
    path = write(tmp_path, CLEAN, encoding=encoding)
    with pytest.raises(UserError, match="`encoding: "):
        read_file(path, "kind")
    assert_birds(read_file(path, "kind", encoding=encoding), tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "x,y\n2024-01-01,a\n01/02/2024,b\n", 'row 3: "01/02/2024" in column "x" may have the day or'),
        ("a.csv", "x,y\n13/01/2024,a\n01/13/2024,b\n01/02/2024,b\n", 'row 4: "01/02/2024"'),
        ("a.csv", 'x,y\n12,a\n"1,234",b\n', 'row 3: "1,234" in column "x" may have a decimal mark'),
        ("a.csv", "x;y\n1.234;a\n2.345;b\n", 'row 2: "1.234"'),
        ("a.csv", "x,y\n1,a\n2,5,b\n", "row 3 has 3 cells, but the header names 2"),
        ("a.csv", 'x,y\n1,a\n"2,b\n3,a\n', "row 3: a cell opens a quotation mark"),
        ("a.csv", "x,X ,y\n1,2,a\n", 'columns 1 and 2 are both called "X"'),
        ("a.csv", "x,y\n", "no rows below its header"),
        ("a.csv", "\n ,\n", "has no table"),
        ("a.csv", "", "is empty"),
        ("a.xlsx", "x,y\n1,a\n", "cannot be read as a .xlsx file"),
        ("a.xls", "x,y\n1,a\n", "cannot be read as a .xls file"),
        ("a.parquet", "x,y\n1,a\n", "cannot be read as a .parquet file"),
    ],
)
def test_ambiguous_or_broken_files_name_the_cause(tmp_path, name, text, message):
    with pytest.raises(UserError, match=message):
        read_file(write(tmp_path, text, name), "y")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,y\n1.234,a\n2.5e0,b\n", [1.234, 2.5]),
        ("x,y\n1.234,a\n2.345,b\n", [1.234, 2.345]),
        ("x;y\n1,2340;a\n2,3450;b\n", [1.234, 2.345]),  # the fix that the message offers
        ("x;z;y\n1,234;0,5;a\n2,345;0,7;b\n", [1.234, 2.345]),
        ("x;y\n1\xa0234,5;a\n−2;b\n", [1234.5, -2]),
        ("x,y\n12%,a\n7.5%,b\n", [0.12, 0.075]),
        ("x,z,y\n01/02/2024,13/02/2024,a\n03/02/2024,14/02/2024,b\n", [0, 2]),
        ("x,y\n2024-01-01T00:00:00Z,a\n2024-01-01 08:00+02:00,b\n", [0, 0.25]),
        ("x,y\n6:00 am,a\n18:00,b\n", [0, 0.5]),
    ],
)
def test_spellings_that_the_file_settles(tmp_path, text, expected):
    assert fit(read_file(write(tmp_path, text), "y"))[1]["x"] == pytest.approx(expected)


@pytest.mark.parametrize(("limit", "value"), [("MAX_ROWS", 3), ("MAX_COLUMNS", 5), ("MAX_CELLS", 23)])
def test_limits(tmp_path, monkeypatch, limit, value):
    pd.DataFrame(ROWS, columns=HEADER).to_parquet(tmp_path / "birds.parquet")
    for path in (write(tmp_path, CLEAN), workbook(tmp_path, Data=[HEADER, *ROWS]), tmp_path / "birds.parquet"):
        monkeypatch.setattr(table_module, limit, value + 1)
        assert read_table(path).cells.shape == (4, 6)
        monkeypatch.setattr(table_module, limit, value)
        with pytest.raises(UserError, match=f"more than {value} {limit[4:].lower()}"):
            read_table(path)


@pytest.fixture
def stored(tmp_path):
    """The encoding of the birds, after a trip through JSON."""
    return TableInput.model_validate_json(fit(read_file(write(tmp_path, CLEAN), "kind"))[0].input.model_dump_json())


def test_a_new_file_is_encoded_like_the_source(tmp_path, stored):
    expected = np.array(list(FEATURES.values())).T
    assert np.array_equal(encode_rows(read_table(write(tmp_path, GERMAN)), stored), expected)
    frame = pd.DataFrame(ROWS, columns=[name.upper() for name in HEADER]).assign(extra="x").iloc[:, ::-1]
    for row in range(4):
        assert np.array_equal(
            encode_rows(table_from_frame(frame.iloc[[row]], "request", True), stored), expected[[row]]
        )


def test_one_new_row_with_blanks_and_an_unseen_category(tmp_path, stored):
    path = write(tmp_path, "Ringed;laid;region;mass;length;extra\n;;Mars;;41,5;\n")
    x = encode_rows(read_table(path, expected=stored.column_names), stored)
    assert x.tolist() == [[41.5, 0, 3750, 0, 0, 0, 0, 0, 0]]


def test_new_rows_that_cannot_be_encoded(stored):
    frame = pd.DataFrame(ROWS, columns=HEADER)
    with pytest.raises(UserError, match='request lacks the column "mass"'):
        encode_rows(table_from_frame(frame.drop(columns="mass"), "request"), stored)
    with pytest.raises(UserError, match='row 2: "4 kg" in column "mass" is not a number'):
        encode_rows(table_from_frame(frame.assign(mass=[1, "4 kg", 3, 4]), "request"), stored)


def test_a_new_date_is_read_in_the_order_of_the_source():
    encoded, _ = fit(examples_of(x=["30/01/2024", "31/01/2024"], y=["a", "b"]))
    assert encode_rows(table_from_frame(pd.DataFrame({"x": ["01/02/2024"]}), "request"), encoded.input) == [[2]]


def encode_alone(values, kind):
    table = table_from_frame(pd.DataFrame({"x": values}), "request")
    return encode_rows(table, TableInput(columns=[NumericColumn(kind=kind, name="x", fill=0)]))[:, 0]


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=5), st.sampled_from([float, object]))
def test_any_typed_number_survives(numbers, dtype):
    assert np.array_equal(encode_alone(pd.Series(numbers, dtype=dtype), "number"), np.float32(numbers))


@given(st.dates(dt.date(1900, 1, 1)), st.sampled_from(["%Y-%m-%d", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%Y/%m/%d"]))
def test_any_date_survives(day, spelling):
    assert encode_alone([day.strftime(spelling)], "date") == (day - dt.date(1970, 1, 1)).days


def test_spellings_of_dates_and_times():
    day = (dt.date(2024, 9, 3) - dt.date(1970, 1, 1)).days
    expected = dict.fromkeys(["2024.9.3", "03.09.24", "3rd Sept. 2024", "03SEP24", "Sep 3rd, 2024"], day)
    expected |= {"2024-09-03 12:00 AM": day, "3 Sep 2024, 6:00:00.0 pm -0600": day + 1, "12:00 PM UTC": 0.5}
    others = ["May", "May 2024", "1.2.10", "12 marks 20", "2024-02-30", "0000-01-01", "20240903", "24:00", "now", ""]
    expected |= dict.fromkeys(others, np.nan)
    np.testing.assert_array_equal(date_readings(pd.Series(list(expected))), [list(expected.values())] * 2)
    assert date_readings(pd.Series(["03/09/2024"])).tolist() == [[day], [day - 178]]
    assert date_readings(pd.Series(["20240903", "45538.5"]), digits_only=True).tolist() == [[day, day + 0.5]] * 2


def test_a_number_is_refused_where_an_older_model_knows_its_category_only_with_zeros():
    column = CategoryColumn(name="store", categories=["007", "8"])
    assert read_columns(table_from_frame(pd.DataFrame({"store": [8]}), "rows"), [column])["store"].tolist() == ["8"]
    with pytest.raises(UserError, match="how their digits are written"):
        read_columns(table_from_frame(pd.DataFrame({"store": [7]}), "rows"), [column])
