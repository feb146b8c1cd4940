"""The cells decide what a column is, `init` writes it down, and later steps obey."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_samples import listed
from projects import examples_to_try
from test_split_default import stored as stored_frame
from test_table_audit import NOISE, N, Y, examples_of, finding, fit, read_file, with_column
from test_table_columns import model_of, read_new, stored
from test_table_files import write

from steadfit import paths
from steadfit.commands.project.init import init
from steadfit.data.read.readers import new_reader
from steadfit.data.read.tables.files import read_new_file, read_table
from steadfit.data.read.tables.values import read_columns
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.models.trained.migrations import migrate_manifest
from steadfit.schema.inputs import TableInput
from steadfit.stages.configure.params import read_params
from steadfit.stages.configure.stage import configure
from steadfit.stages.download import download
from steadfit.stages.preprocess import preprocess

RANDOM = np.random.default_rng(0)
WORDS = ["".join(RANDOM.choice([*"bdgklmnprstaeiou"], 6)) for _ in range(600)]


def sentences(count, length=12, seed=0):
    return [" ".join(words) for words in np.random.default_rng(seed).choice(WORDS, (count, length))]


def days_of(*dates):
    return [(pd.Timestamp(date) - pd.Timestamp(0)).days for date in dates]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("sales_to_date", 40_000 + 131 * np.arange(N)),
        ("mobile_revenue", 10_000_000 + 391_331 * np.arange(N)),
        ("año", 1820 + np.arange(N)),
        ("zip", np.resize([94110, 60614, 10001], N)),
        ("ticket", np.arange(N) ** 2),
    ],
)
def test_plain_numbers_stay_numbers_under_any_name(name, values):
    examples = with_column(name, values)
    assert (stored(examples)[0].kind, stored(examples)[1]) == ("number", values.tolist())
    notes = [note.fix for note in examples.findings if note.kind == "named_like_codes"]
    assert notes == (['types: {zip: "category"}'] if name == "zip" else [])


def test_phone_numbers_that_pandas_saved_as_floats_are_people():
    cells = ["", *(f"{6287576310 + 7919 * row}.0" for row in range(N - 1))]
    guesses = with_column("phone", cells).inputs.guesses
    assert [name for name, guess in guesses.items() if guess.role == "person"] == ["phone"]


def test_dates_in_bare_digits_are_dates_under_any_name():
    assert stored(examples_of(x=[20240131, 20240229], y=[*"ab"]))[1] == days_of("2024-01-31", "2024-02-29")
    assert stored(examples_of(x=[20240131, 20241350], y=[*"ab"]))[0].kind == "number"


@examples_to_try(8, 50)
@given(st.integers(1935, 2020), st.integers(6, 80), st.sampled_from(["%d/%m/%y", "%d.%m.%y", "%d-%b-%y"]))
def test_years_of_two_digits_fall_in_the_century_that_fits(first, span, form):
    years = range(first, min(first + span, 2027))
    dates = [pd.Timestamp(year, 3, 25) for year in years]
    if np.median(years) >= 1940:
        cells = [date.strftime(form) for date in dates]
        assert stored(examples_of(x=cells, y=Y[: len(cells)]))[1] == days_of(*dates)


def test_a_model_remembers_the_century():
    assert read_new(model_of(["25/03/67", "25/03/41", "25/03/03"]), "x\n26/03/55\n")["x"][0] == days_of("1955-03-26")[0]


def test_an_earlier_model_reads_as_its_columns_names_used_to_decide():
    def migrated(*names, target):
        columns = [{"name": name, "kind": "date", "fill": 0, "format": {"text": ""}} for name in names]
        content = {"format": 3, "screened": True, "inputs": [{"columns": columns}], "labelling": {"target": target}}
        return TableInput(**migrate_manifest(content, Path())["inputs"][0])

    spec = migrated("start date", "born", target="y")
    assert read_new(spec, "start date,born\n20240131,25/03/67\n").iloc[0].tolist() == days_of(
        "2024-01-31", "2067-03-25"
    )
    with pytest.raises(UserError, match="is not a date"):
        read_new(spec, "start date,born\n20240131,20240131\n")
    assert [migrated("x1", "x2", target=target).array_width for target in ("y", None)] == [0, None]


@pytest.mark.filterwarnings("ignore:.*epoch")
@pytest.mark.parametrize("date_format", ["epoch", "iso"])
@pytest.mark.parametrize("as_text", [False, True])
def test_dates_and_durations_come_back_from_json(tmp_path, date_format, as_text):
    frame = pd.DataFrame({"at": pd.to_datetime(["2024-01-31", "1969-12-20"]), "took": pd.to_timedelta([6, 36], "h")})
    spec = fit(examples_of(**(frame.astype(str) if as_text else frame), y=[*"ab"]))[0].input
    path = tmp_path / "new.json"
    frame.to_json(path, date_format=date_format)
    rows = read_columns(read_new_file(path, spec), spec.columns)
    assert rows.to_dict("list") == {"at": days_of("2024-01-31", "1969-12-20"), "took": [0.25, 1.5]}


def test_an_array_is_read_in_the_sources_order_or_refused():
    def answer(names, array):
        columns = dict(zip(names, np.random.default_rng(0).normal(size=(4, N)), strict=True))
        spec = fit(examples_of({"ignore": names[-1:]}, **columns, y=Y))[0].input
        return next(new_reader(spec, spec.columns, [], [], None, "utf-8").from_python(np.array([array]))).x

    assert answer(["x0", "x1", "x2", "x3"], [1, 2, 3, 4]).iloc[0].tolist() == [1, 2, 3]
    with pytest.raises(UserError, match="has 3 columns, and the source had 4"):
        answer(["x0", "x1", "x2", "x3"], [1, 2, 3])
    with pytest.raises(UserError, match="takes a DataFrame"):
        answer(["x1", "x2", "x3", "x4"], [1, 2, 3, 4])


def test_last_rows_with_a_target_are_examples_but_their_sum_is_not(tmp_path):
    rows = "street,size,price\n" + "".join(f"Oak,{50 + n},{1000 + n * n}\n" for n in range(30)) + "Ash,,7\n,,9\n"
    assert len(read_file(write(tmp_path, rows), "price").rows) == 32
    total = sum(1000 + n * n for n in range(30)) + 16
    assert finding(read_file(write(tmp_path, f"{rows}Итого,,{total}\n"), "price"), "skipped_rows").items == ["row 34"]


def test_tabs_with_no_quoting(tmp_path):
    texts = ['"Quoted" at first', "plain", '"Never closed', "also plain", 'closed by chance"', '"']
    path = write(tmp_path, "text\ty\n" + "".join(f"{text}\ta\n" for text in texts)).rename(tmp_path / "t.tsv")
    assert read_table(path).cells["text"].tolist() == texts
    for columns in (["text", "y"], ["y", "text"]):
        quoted = pd.DataFrame({"text": [*texts, 'two\n"lines"', "a\ttab"], "y": "a"})[columns]
        quoted.to_csv(path, sep="\t", index=False)
        assert read_table(path).cells["text"].tolist() == quoted["text"].tolist()


def test_an_old_stata_file_is_read_in_the_named_encoding(tmp_path):
    pd.DataFrame({"x": ["Тверь".encode("cp1251").decode("latin-1")]}).to_stata(tmp_path / "t.dta", version=114)
    assert read_table(tmp_path / "t.dta", encoding="cp1251").cells["x"].tolist() == ["Тверь"]


def test_a_scale_with_labelled_ends_and_codes_is_a_number_also_in_one_new_row(tmp_path):
    def saved(values):
        labels = {"x": {0: "Cold", 100: "Warm", -9: "Refused", -8: "Unknown"}}
        frame = pd.DataFrame({"x": np.array(values, float), "y": Y[: len(values)]})
        pyreadstat.write_sav(frame, str(tmp_path / "t.sav"), variable_value_labels=labels)
        return tmp_path / "t.sav"

    examples = read_file(saved([0, 100, -9, *range(1, 20)]), "y")
    assert stored(examples)[1][:4] == pytest.approx([0, 100, np.nan, 1], nan_ok=True)
    spec = fit(examples)[0].input
    assert read_columns(read_new_file(saved([100]), spec), spec.columns)["x"].tolist() == [100]


def test_messages_with_stock_lines_are_text():
    random = np.random.default_rng(1)
    ends = random.choice(["Thanks", "Best regards\nSent from my phone", "It is urgent.\nThanks"], N)
    letters = [f"Hello,\n{body}\n{end}" for body, end in zip(sentences(N), ends, strict=True)]
    assert stored(with_column("x", letters))[0].format.text == "free"


def test_strings_that_carry_signal_are_text_and_others_are_flagged_if_they_are_the_main_input():
    random = np.random.default_rng(1)
    shops = np.where(Y == "stay", random.choice(["BAKERY", "CAFE"], N), random.choice(["GARAGE", "FUEL"], N))
    lines = [f"POS {random.integers(9999)} {WORDS[row].upper()} {shop}" for row, shop in enumerate(shops)]
    encoded, _ = fit(with_column("x", lines))
    assert encoded.cells["x"].tolist() == [f"pos {shop.lower()}" for shop in shops]  # and no word that one row has
    assert read_new(encoded.input, "noise,x\n1,POS 12 Anna Cafe\n1,Anna\n")["x"].tolist() == ["pos cafe", ""]
    unrelated = examples_of(noise=NOISE.round(2), x=lines, y=random.permutation(Y))
    assert [column.name for column in unrelated.inputs.stored.columns] == ["noise"]
    assert finding(unrelated, "main_input").beside_scores


def test_curly_and_plain_apostrophes_are_one_text():
    spec = model_of([f"it’s {text}" for text in sentences(N)])
    assert {*read_new(spec, 'x\nit’s “odd”\nit\'s "odd"\n')["x"]} == {'it\'s "odd"'}


def test_rows_that_are_equal_by_chance_are_no_copies(tmp_path):
    random = np.random.default_rng(1)
    frame = pd.DataFrame({"a": random.integers(60, size=N), "b": random.integers(60, size=N), "y": Y})
    assert frame.duplicated(["a", "b"]).any()
    assert not {"duplicates", "conflicting_labels"} & {*stored_frame(tmp_path, frame)[1]}
    wide = frame.assign(c=NOISE)
    pasted = pd.concat([wide, wide[:1].assign(y=Y[1])], ignore_index=True)
    assert "conflicting_labels" in stored_frame(tmp_path, pasted)[1]


def test_a_target_called_self():
    assert listed(examples_of({"target": "self"}, x=NOISE, self=Y), "target") == Y.tolist()


def shop_days(count=300, drift=1.0):
    random, days = np.random.default_rng(1), pd.date_range("2023-01-01", periods=count)
    return pd.DataFrame(
        {
            "no": range(count),
            "day: x": days.strftime("%d.%m.%Y"),
            "contact": [f"user{row}@example.org" for row in range(count)],
            "till": random.choice(["007", "010"], count),
            "spent": [f"${amount:,.2f}" for amount in random.uniform(1, 3000, count)],
            "${odd}": days[random.permutation(count)],
            "y": drift * np.arange(count) / 50 + random.normal(size=count),
        }
    )


def visits():
    patient = np.random.default_rng(2).permutation(240) // 6
    inputs = NOISE[:120].reshape(40, 3)[patient] + np.random.default_rng(3).normal(0, 0.1, (240, 3))
    return pd.DataFrame(inputs, columns=[*"abc"]).assign(Akte=patient * 7919 % 1009, y=(NOISE[150:] > 0)[patient])


def processed(entry):
    params = {"datasets": {"t": entry}, "runs": {"r": {"dataset": "t", "recipe": "logistic"}}}
    Path(paths.PARAMS).write_text(json.dumps(params))
    configure()
    download("t")
    preprocess("t")
    store = Store(paths.PROCESSED / "t")
    return store.info.input, store.folds.tolist(), store.info.identifiers, store.info.people, store.info.grouped


@pytest.mark.parametrize(
    ("frame", "decided"),
    [
        (shop_days(), {"task": "regression", "group": False, "split": {"by": "day: x"}, "ignore": ["no", "contact"]}),
        (shop_days().drop(columns=["no", "day: x"]), {"split": {"shuffle": False, "folds": 1}}),
        (visits(), {"task": "classification", "group": "Akte", "split": {"shuffle": True}}),
    ],
)
def test_init_writes_what_it_decided_and_that_changes_nothing(tmp_path, monkeypatch, frame, decided):
    source = tmp_path / "t.csv"
    frame.to_csv(source, index=False)
    init(tmp_path / "project", data=source, target="y")
    monkeypatch.chdir(tmp_path / "project")
    entry = read_params()[0]["t"]
    assert {key: entry[key] for key in decided} == decided
    assert processed(entry) == processed({"source": str(source), "target": "y"})


def test_later_data_obeys_what_init_wrote_and_the_columns_are_printed(tmp_path, monkeypatch, capsys):
    source = tmp_path / "t.csv"
    shop_days().to_csv(source, index=False)
    init(tmp_path / "project", data=source, target="y")
    monkeypatch.chdir(tmp_path / "project")
    assert "- contact # names or contact details of people" in Path(paths.PARAMS).read_text()
    later = pd.read_csv(io.StringIO(shop_days(drift=0).to_csv(index=False)))  # which loses the tills' zeros
    later.assign(no=later["no"] ** 2, contact=[*"abc"] * 100, y=np.arange(300) % 3).to_csv(source, index=False)
    folds = processed(read_params()[0]["t"])[1]
    assert folds == [sorted(folds[0])] and Store(paths.PROCESSED / "t").info.task == "regression"
    printed = capsys.readouterr().out
    assert "dates: day: x, ${odd}\n  categories: till (2)\n  numbers: spent ($)\n  no inputs: no, contact\n" in printed
