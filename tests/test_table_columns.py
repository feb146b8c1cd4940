"""Columns and files that are easy to misread, and what a model remembers of them."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_samples import listed
from projects import long
from ruamel.yaml import YAML
from test_table_audit import NOISE, N, Y, encode_rows, examples_of, finding, fit, read_file, with_column
from test_table_files import workbook, write

from steadfit import paths
from steadfit.data.read.tables.categories import choose_match
from steadfit.data.read.tables.files import read_new_file, read_new_text, read_table
from steadfit.data.read.tables.table import table_from_frame
from steadfit.data.read.tables.values import read_columns
from steadfit.errors import UserError
from steadfit.inputs.table.names import canonical, category_key
from steadfit.inputs.table.usual import drift_warnings
from steadfit.schema.inputs import CategoryColumn, NumericColumn, TableInput
from steadfit.stages.configure.datasets import resolve_dataset
from steadfit.tasks.classification.dataset import number_classes

OTHER = np.random.default_rng(1).normal(size=N)
CONF = paths.CONF.resolve()


def stored(examples):
    """The last column's description and values, before any fitting."""
    inputs = examples.inputs.prepare([np.arange(len(examples.rows))])
    return inputs.description.columns[-1], inputs.x[:, -1].tolist()


def model_of(values, **settings):
    """The encoding of one column `x`, after a trip through JSON."""
    examples = examples_of(settings, x=values, y=Y[: len(values)])
    return TableInput.model_validate_json(fit(examples)[0].input.model_dump_json())


def read_new(spec, text):
    return read_columns(read_new_text(text, spec), spec.columns)


def asked(spec, values, **options):
    return encode_rows(table_from_frame(pd.DataFrame({"x": values}), "new", **options), spec).tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["USD 911.46", "USD 1,200.50", "-USD 3"], [911.46, 1200.5, -3]),
        (["R$ 1.200,50", "R$ 3,10", "(R$ 2,00)"], [1200.5, 3.1, -2]),
        (["₩1,000,000", "₩500"], [1e6, 500]),
        (["12,50 kr.", "7 kr."], [12.5, 7]),
        (["Rs. 1,00,000", "Rs. 2,500"], [1e5, 2500]),
        (["0 days 06:00:00", "1 day, 12:00:00", "-1 days +18:00:00"], [0.25, 1.5, -0.25]),
        (["18:00", "24:00", "36:00"], [0.75, 1, 1.5]),
        (["59:30", "1:02:10", "0:01.5"], np.array([3570, 3730, 1.5]) / 86_400),
        (["1h 30m", "PT6H", "45m"], [0.0625, 0.25, 0.03125]),
    ],
)
def test_amounts_and_durations_are_numbers(cells, expected):
    column, values = stored(examples_of(x=cells, y=Y[: len(cells)]))
    assert (column.kind, values) == ("number", pytest.approx(expected))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d-%H:%M:%S",
        "%Y-%m-%d_%H-%M-%S",
        "%Y%m%dT%H%M%SZ",
        "%a %b %d %H:%M:%S %Y",
        "%d/%b/%Y:%H:%M:%S +0000",
        *(f"%a %b %d %H:%M:%S {end}" for end in ("UTC %Y", "CEST %Y", "+0000 %Y", "%Y +0000")),
        "%a %b %d %Y %H:%M:%S GMT+0000 (UTC)",
    ],
)
def test_timestamps_are_dates(form):
    times = pd.date_range("2023-07-30 09:09:38", periods=N, freq="100003s")
    column, values = stored(with_column("seen", times.strftime(form)))
    assert column.kind == "date"
    assert values == pytest.approx(list((times - pd.Timestamp(0)) / pd.Timedelta(days=1)), abs=1e-7)


@pytest.mark.parametrize(
    "cells",
    [[f"{n % 150 // 12}'{n % 150 % 12}\"" for n in range(N)], [[1.5] * (n + 1) for n in range(N)]],
    ids=["feet and inches", "uneven lists"],
)
def test_text_that_no_rule_reads_is_no_identifier(cells):
    examples = with_column("x", cells, OTHER > 0)
    assert (examples.inputs.identifiers, listed(examples, "group")) == ([], None)
    assert (finding(examples, "unread_text").items, finding(examples, "unread_text").level) == (["x"], "warning")


@pytest.mark.parametrize("form", ["INV {}", "C{}", "R{}", "P0{}", "{}-VHVEG", "12-45-{}", "scans/a{}.png"])
def test_codes_are_still_identifiers(form):
    assert with_column("x", [form.format(1000 + 7 * n) for n in range(N)]).inputs.identifiers == ["x"]


@pytest.mark.parametrize(
    "name",
    [
        "",
        "Unnamed: 0",
        "Unnamed: 0.1",
        "index",
        "level_0",
        "Unnamed: 0_x",
        "Unnamed: 0.1_y",
        "level_1",
        "level_0_x",
        "__index_level_0__",
    ],
)
def test_a_saved_index_is_neither_input_nor_group(tmp_path, name):
    pd.DataFrame({name: np.arange(N) % 70, "noise": NOISE, "y": Y}).to_csv(tmp_path / "a.csv", index=False)
    examples = read_file(tmp_path / "a.csv", "y")
    assert (fit(examples)[0].input.column_names, listed(examples, "group")) == (["noise"], None)
    assert finding(examples, "saved_index").items == [name or "column 1"]


def test_a_measured_index_is_an_input():
    assert fit(with_column("index", OTHER))[0].input.column_names == ["noise", "index"]
    ratings = np.random.default_rng(0).integers(1, 6, N)
    assert fit(with_column("level_1", ratings))[0].input.column_names == ["noise", "level_1"]
    assert fit(with_column("level_1", np.arange(N) % 5))[0].input.column_names == ["noise"]


@pytest.mark.parametrize("form", ["R{}", "RM{}", "{} руб.", "S/ {}"])
@pytest.mark.parametrize(
    ("name", "amounts"),
    [("price", 1646 + np.arange(N) // 2), ("x", np.arange(1, N + 1) ** 2), ("x", 60.25 + np.arange(N))],
)
def test_amounts_in_any_currency_are_numbers(form, name, amounts):
    examples = with_column(name, [form.format(amount) for amount in amounts])
    assert (stored(examples)[1], examples.inputs.identifiers, listed(examples, "group")) == (amounts.tolist(), [], None)


def test_a_model_remembers_an_unusual_currency():
    spec = model_of([f"R{1000 + n}" for n in range(N)], types={"x": "number"})
    assert read_new(spec, "x\nR7\n-R2.50\n9\n")["x"].tolist() == [7, -2.5, 9]
    with pytest.raises(UserError, match="not a number in R"):
        read_new(spec, "x\nRM7\n")


@pytest.mark.parametrize(
    ("name", "numbers"), [("x", np.arange(N)), ("x", np.arange(N) // 5), ("customer", np.arange(N) ** 2)]
)
def test_codes_with_no_padding_are_no_amounts(name, numbers):
    examples = with_column(name, [f"C{number}" for number in numbers], keep=[name])
    assert stored(examples)[0].kind == "category"


def test_numbers_that_are_codes(tmp_path):
    codes = np.resize(["00501", "60614", "94110"], N)
    assert stored(with_column("area", codes))[0].categories == ["00501", "60614", "94110"]
    assert stored(with_column("area", codes, types={"Area": "number"}))[1][:2] == [501, 60614]
    pd.DataFrame({"y": Y, "x": pd.Categorical(np.resize([17, 250, 3], N))}).to_parquet(tmp_path / "a.parquet")
    assert stored(read_file(tmp_path / "a.parquet", "y"))[0].categories == ["17", "250", "3"]


def test_types_override_the_guess():
    assert stored(with_column("x", np.arange(N) % 3, types={"x": "category"}))[0].categories == ["0", "1", "2"]
    assert stored(with_column("x", np.arange(N), types={"x": "number"}))[1] == list(range(N))
    assert (
        len(set(listed(with_column("patient_id", np.arange(N) // 5, types={"patient_id": "category"}), "group"))) == 40
    )
    assert asked(model_of([20240101, 20240102], types={"x": "date"}), [20240201]) == [[31]]
    with pytest.raises(UserError, match='"stay" in column "x" is not a number'):
        with_column("x", Y, types={"x": "number"})
    with pytest.raises(UserError, match='no column "z"'):
        with_column("x", Y, types={"z": "number"})


def test_configure_takes_types_and_wants_a_target(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "CONF", CONF)
    source = str(write(tmp_path, "zip,y\n1,a\n"))
    settings, _ = resolve_dataset({"source": source, "target": "y", "types": {"zip": "category"}, "header": False})
    assert (settings.types, settings.header) == ({"zip": "category"}, False)
    with pytest.raises(UserError, match=r"needs `target`.* zip,y"):
        resolve_dataset({"source": source})
    with pytest.raises(UserError, match=r"types\.zip"):
        resolve_dataset({"source": source, "target": "y", "types": {"zip": "string"}})


def test_a_list_gives_one_input_for_each_place(tmp_path):
    pd.DataFrame({"x": [[1.5, 2], None, [3.5, 5]], "y": [*"aba"]}).to_parquet(tmp_path / "a.parquet")
    encoded, features = fit(read_file(tmp_path / "a.parquet", "y"))
    assert (features["x[0]"], features["x[1] is empty"]) == ([1.5, 1.5, 3.5], [0, 1, 0])
    assert asked(encoded.input, [[7, 8]]) == [[7, 0, 8, 0]]
    with pytest.raises(UserError, match="have 3 values, and the model was trained on 2"):
        asked(encoded.input, [[7, 8, 9]])
    assert fit(with_column("x", [[1.5, n] for n in OTHER], ignore=["x"]))[0].input.column_names == ["noise"]


@pytest.mark.parametrize("saved", ["<v />", "<v>0</v>", "<v>7</v>"])
def test_formulas_need_saved_results(tmp_path, saved):
    path = workbook(tmp_path, Data=[["x", "area", "y"], [1.5, "=A2*2", "a"], [2.5, "=A3*2", "b"]])
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "new.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).decode().replace("<v></v>", "<v />").replace("<v />", saved))
    if saved == "<v>7</v>":
        assert stored(read_file(tmp_path / "new.xlsx", "y"))[1] == [7, 7]
        return
    with pytest.raises(UserError, match='formulas in column "area" have no saved results, starting at row 2'):
        read_file(tmp_path / "new.xlsx", "y")
    assert fit(read_file(tmp_path / "new.xlsx", "y", ignore=["area"]))[1] == {"x": [1.5, 2.5]}


@pytest.mark.parametrize(
    "footer", ["Source: ONS", "Source: ONS, 2024", "\nMade by hand\n(4 rows)", "END", "```", "Total,9,9"]
)
def test_a_footer_is_passed_over(tmp_path, footer):
    examples = read_file(write(tmp_path, f"y,x,z\na,1.5,1\nb,2.5,2\na,3,4\nb,2,2\n{footer}\n"), "y")
    assert listed(examples, "target") == [*"abab"]
    assert finding(examples, "skipped_rows")


@pytest.mark.parametrize("last", ["purple,,", "dark purple,,", "note: red,1,2"])
def test_a_last_row_with_gaps_is_a_row(tmp_path, last):
    assert len(read_table(write(tmp_path, f"c,x,z\nlight red,1,2\nred,2,3\nblue,3,4\n{last}\n")).cells) == 4


@pytest.mark.parametrize(
    "footer",
    [",,Page 1 of 1", "Generated on,2024-01-01,by SAP", "Total,9,\n,,Page 1\nGenerated on,2024-01-01,by SAP\nby,Ann,"],
)
def test_a_footer_is_no_class(tmp_path, footer):
    rows = "n,x,label\n1,1.5,a\n2,2.5,b\n3,3,a\n4,2,b\n,5,rare\n"
    examples = read_file(write(tmp_path, f"{rows}{footer}\n"), "label")
    assert listed(examples, "target") == [*"abab", "rare"]
    assert finding(examples, "skipped_rows").items == [f"row {7 + n}" for n in range(len(footer.splitlines()))]
    assert len(listed(read_file(write(tmp_path, f"{rows},,a\n"), "label"), "target")) == 6


@pytest.mark.parametrize("word", ["average", "Total", "Sum"])
def test_new_rows_that_look_like_totals(tmp_path, word):
    text = f"a,x\n1,low\n,\n\n2,low\n3,{word}\n"
    knows, other = model_of(["low", word]), model_of(["low", "high"])
    assert read_new_text(text, other).cells["a"].tolist() == ["1", "", "2", "3"]
    assert read_new_file(write(tmp_path, text), knows).cells["a"].tolist() == ["1", "", "2", "3"]
    assert read_new_file(write(tmp_path, text), other).skipped == [6]


def test_a_request_keeps_empty_rows_with_one_column_or_no_header(tmp_path):
    assert read_new_text('x\n1\n\n2\n""\n\n', model_of([1, 2])).cells["x"].tolist() == ["1", "", "2", ""]
    spec = fit(read_file(write(tmp_path, HEADERLESS), "column 2", header=False))[0].input
    assert read_new_text(",\n1.5,3\n", spec).cells["column 3"].tolist() == ["", "3"]


@pytest.mark.parametrize(
    ("source", "unclear", "other", "value"),
    [
        (["30/01/1970", "31/01/1970"], "01/02/1970", "01/13/1970", 1),
        (["5,351", "1,200,000"], "5,351", "1,5", 5.351),
        (["1.5", "2.25"], "5.351", "1,5", 5351),
    ],
)
def test_only_plentiful_evidence_overrides_how_the_source_was_written(source, unclear, other, value):
    def read(cells):
        return read_new(spec, "x;z\n" + "".join(f"{cell};a\n" for cell in cells))["x"].tolist()

    spec = model_of(source)
    for count in (2, 90):
        with pytest.raises(UserError, match=f'row {count + 2}: "{other}" in column "x" is not written as'):
            read([unclear] * count + [other])
        assert read([unclear] * count + [other] * min(count, 10))[0] == value


def test_another_column_of_dates_needs_plentiful_evidence_too():
    spec, row = model_of(["30/01/1970", "31/01/1970"]), "01/02/1970,01/13/1970\n"
    with pytest.raises(UserError, match='"01/13/1970" in column "z" is not written as'):
        read_new(spec, "x,z\n" + row)
    assert read_new(spec, "x,z\n" + row * 5)["x"].tolist() == [1] * 5
    mixed = fit(examples_of(x=["30/01/1970", "31/01/1970"], z=["01/30/1970", "01/31/1970"], y=[*"ab"]))[0].input
    assert read_new(mixed, "x,z\n" + row * 5)["x"].tolist() == [31] * 5


HEADERLESS = "0.18,cp,0.18\n0.5,im,7.5\n0.25,cp,8\n0.75,im,9\n"


@pytest.mark.parametrize("target", ["label", "cp", "column 2"])
def test_a_missing_header_is_named_with_the_line_to_paste(tmp_path, target):
    with pytest.raises(UserError, match="No header found") as error:
        read_file(write(tmp_path, HEADERLESS), target)
    line = str(error.value).partition("to predict: ")[2]
    assert YAML(typ="safe").load(f"{{{line}}}") == {"header": False, "target": "column 3"}


@pytest.mark.parametrize(("header", "target"), [("2019,kind,2020", "kind"), ("0,1,2", "1")])
def test_numbers_may_be_column_names(tmp_path, header, target):
    assert listed(read_file(write(tmp_path, f"{header}\n{HEADERLESS}"), target), "target") == ["cp", "im"] * 2


def test_a_model_with_no_header_reads_new_files_by_place(tmp_path):
    examples = read_file(write(tmp_path, HEADERLESS), "column 2", header=False)
    assert (listed(examples, "name")[0], listed(examples, "target")) == ("row 1", ["cp", "im"] * 2)
    spec = fit(examples)[0].input
    for text in ("1.5,cp,2\n", "1.5,2\n", "column 3,column 1\n2,1.5\n"):
        assert encode_rows(read_new_file(write(tmp_path, text), spec), spec).tolist() == [[1.5, 2]]
    assert read_new(spec, ",2\n1.5,3\n")["column 3"].tolist() == [2, 3]
    with pytest.raises(UserError, match="same 3 columns in the same order, or 2 without the target"):
        read_new(spec, "1,2,3,4\n")


def test_spellings_of_a_class():
    assert number_classes(with_column("x", OTHER, np.resize(["1", "01", "1.0", "2"], N)))[0] == ["1", "2"]
    assert set(listed(with_column("x", OTHER, np.resize([">50K", ">50K.", "<=50K"], N)), "target")) == {">50K", "<=50K"}
    for apart in (["C", "C++", "C#"], ["AA", "Aa", "aa"]):
        assert set(listed(with_column("x", OTHER, np.resize(apart, N)), "target")) == set(apart)
    sections = np.resize(["1.1", "1.10"], N)
    with pytest.raises(UserError, match=r'both "1\.1" and "1\.10"'):
        with_column("x", OTHER, sections)
    assert listed(with_column("x", OTHER, sections, types={"y": "category"}), "target") == sections.tolist()


def test_categories_match_as_loosely_as_the_source_allows():
    assert asked(model_of(["AA", "Aa", "aa"]), ["aa", "Aa"]) == [[0, 0, 1], [0, 1, 0]]
    for one in ("1", "001", 1, 1.0):
        assert asked(model_of(["001", "002"]), [one]) == [[1, 0]]
    apart = model_of(["007", "7"])
    assert asked(apart, ["007", "7"]) == [[1, 0], [0, 1]]
    with pytest.raises(UserError, match="how their digits are written"):
        asked(apart, [7])


@given(st.integers(-(10**40), 10**40), st.integers(0, 3), st.integers(0, 3))
def test_zeros_around_a_number_do_not_change_its_category(number, before, after):
    text = f"{'-' if number < 0 else ''}{'0' * before}{abs(number)}.{'0' * after}"
    assert category_key(text, "value") == str(number)


@given(st.lists(st.text("01.aA", max_size=4), min_size=1, max_size=6))
def test_no_match_merges_what_the_source_kept_apart(texts):
    match = choose_match(pd.Series(texts))
    assert len({category_key(text, match) for text in texts}) >= len(set(map(canonical, texts)))


def test_typed_values_that_may_have_been_another_category_are_refused():
    assert asked(model_of(["EU", "NA"]), ["NA", np.nan]) == [[0, 1]] * 2  # NaN can only have been NA
    regions = model_of(["EU", "NA", "None"])
    with pytest.raises(UserError, match="keep_default_na=False"):
        asked(regions, ["EU", np.nan])
    assert asked(regions, [np.nan], nan_is_empty=True) == [[0, 0, 0]]
    assert asked(model_of(["EU", "US"]), [np.nan]) == [[0, 0]]
    long = model_of([2**53, 2**53 + 1], types={"x": "category"})
    assert asked(long, [2**53 + 1]) == [[0, 1]]
    with pytest.raises(UserError, match="float too large"):
        asked(long, [float(2**53 + 1)])


@pytest.mark.parametrize("bare", [1, 20, 190])
def test_percentages_beside_plain_numbers_stop(bare):
    with pytest.raises(UserError, match='row 1: "45" in column "x" has no % sign'):
        with_column("x", [f"{45 + n % 30}{'%' if n >= bare else ''}" for n in range(N)])


def test_a_model_remembers_how_numbers_were_written(tmp_path):
    thousands = fit(read_file(write(tmp_path, "x;z;y\n5.351;2,5;a\n8.091;1,5;b\n"), "y"))[0].input
    assert read_new(thousands, "x,z\n5.351,1.234\n").to_numpy().tolist() == [[5351, 1.234]]
    assert read_new(thousands, 'x,z\n5,"1,234"\n').to_numpy().tolist() == [[5, 1.234]]
    with pytest.raises(UserError, match="may have a decimal mark"):
        read_new(thousands, "x,z\n5.351,2.5\n")
    with pytest.raises(UserError, match=r'thousands="\."'):
        encode_rows(table_from_frame(pd.DataFrame({"x": [5.351], "z": [1]}), "new"), thousands)
    assert asked(model_of(["25%", "50%"]), ["75%", "0"]) == [[0.75], [0]]
    with pytest.raises(UserError, match="has no % sign"):
        asked(model_of(["25%", "50%"]), [25])
    assert read_new(model_of(["59:30", "1:02:10"]), "x\n12:00\n")["x"].tolist() == [720 / 86_400]
    with pytest.raises(UserError, match="is not a duration"):
        asked(model_of(["18:00", "36:00"]), [990])


def test_columns_of_the_first_release_are_read_as_they_were():
    rate = NumericColumn(kind="number", name="x", fill=0, format={"unit": "%"})
    assert asked(TableInput(columns=[rate]), ["25", "25%"]) == [[25], [0.25]]
    assert asked(TableInput(columns=[CategoryColumn(name="x", categories=["001"])]), ["1", "001"]) == [[0], [1]]


@pytest.mark.parametrize("codes", [3, 40])
def test_far_off_values_are_capped_and_named(codes):
    depth = np.r_[[-9999] * codes, np.linspace(8, 12, N - codes)]
    encoded, features = fit(with_column("depth", depth, np.resize([*"abc"], N)))
    assert features["depth"] == pytest.approx([6] * codes + list(depth[codes:]))
    assert finding(encoded, "far_off_values").items == [f'row {n + 1}: "-9999"' for n in range(codes)]


def test_a_far_off_value_outside_training_is_capped_too():
    encoded, features = fit(with_column("depth", np.r_[np.linspace(8, 12, N - 1), 9999]), range(N - 1))
    assert features["depth"][-1] == pytest.approx(30)
    assert finding(encoded, "far_off_values").items == ['row 200: "9999"']


@pytest.mark.parametrize(
    "values",
    [np.exp(2 * OTHER), np.r_[[0] * 180, np.geomspace(114, 27_828, 19), 99_999], np.r_[[0] * 198, 0.5, 5000]],
)
def test_honest_tails_are_left_alone(values):
    encoded, features = fit(with_column("gain", values))
    assert (features["gain"], encoded.findings) == (np.float32(values).tolist(), [])


@pytest.mark.slow
def test_the_graph_caps_values_and_matches_categories_alike():
    import onnxruntime as runtime

    from steadfit.graph import Graph
    from steadfit.inputs.table.kind import Tables

    depth, gene = np.r_[-9999, np.linspace(8, 12, N - 1)], np.resize(["AA", "Aa", "aa"], N)
    encoded, _ = fit(examples_of(depth=depth, gene=gene, y=Y))
    graph = Graph()
    (features,) = Tables().add_inputs(graph, [encoded.input])
    graph.output(features, np.float32, *encoded.input.shape)
    model = graph.model()
    (x,) = runtime.InferenceSession(model.SerializeToString()).run(None, {"depth": depth, "gene": gene.astype(object)})
    assert np.array_equal(x, encoded.x)


@pytest.mark.parametrize(("classes", "kept"), [(10, 12), (2, 2)])
def test_scant_records_leak_only_among_few_classes(classes, kept):
    y, rng = np.arange(N) % classes, np.random.default_rng(2)
    columns = {
        f"c{n}": np.where((y == 0) & (n < 10) & (np.arange(N) < 180), np.nan, rng.normal(size=N)) for n in range(12)
    }
    encoded, _ = fit(examples_of(**columns, y=y))
    assert len(encoded.input.columns) == kept
    assert bool(encoded.findings) == (kept < 12)


@pytest.mark.parametrize(("rows", "named"), [(300, True), (60, False)])
def test_a_column_filled_for_a_tenth_of_one_class(rows, named):
    rng, index = np.random.default_rng(3), np.arange(rows)
    refund = np.where(index % 20 == 0, rng.normal(size=rows), np.nan)
    encoded, _ = fit(examples_of(noise=rng.normal(size=rows), refund=refund, y=index % 2))
    assert [(found.items, found.beside_scores) for found in encoded.findings] == [(["refund"], True)] * named


def test_new_rows_that_are_unlike_training_are_counted():
    source = pd.DataFrame({"plan": np.resize(["basic", "pro", "team"], N), "price": 50 + 10 * NOISE, "y": Y})
    columns = fit(examples_of(**source))[0].input.columns
    new = source.assign(price=50 + 10 * OTHER).head(90)

    def warnings(frame):
        return drift_warnings(read_columns(table_from_frame(frame, "new"), columns), columns)

    assert warnings(new) == warnings(new.head(1)) == []
    for changed, start in (
        (new.replace("pro", "premium"), 'In 30 of 90 rows, column "plan" has a category that the model does not know'),
        (new.assign(price=None), 'In 90 of 90 rows, column "price" is empty'),
        (new.assign(plan=""), 'In 90 of 90 rows, column "plan" is empty'),
        (new.assign(price=new["price"] * 100), 'In 90 of 90 rows, column "price" is outside'),
        (new.assign(price=new["price"] / 100), 'In 90 of 90 rows, column "price" is outside'),
    ):
        (warning,) = warnings(changed)
        assert warning.startswith(start)


@pytest.mark.slow
@pytest.mark.parametrize("name", [long("adult"), "credit", "glass", long("mammography"), "soybean"])
def test_real_tables_keep_their_columns_and_raise_no_alarm(test_data, name):
    encoded, _ = fit(read_file(test_data / "suite" / f"{name}-fit.csv", "target"))
    spec, new = encoded.input, read_new_file(test_data / "suite" / f"{name}-new.csv", encoded.input)
    assert (len(spec.columns), encoded.findings) == (len(new.cells.columns) - 1, [])
    assert drift_warnings(read_columns(new, spec.columns), spec.columns) == []
