"""What a table's columns are taken for, and what is fitted to them."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_samples import listed, source_of
from projects import examples_to_try
from ruamel.yaml import YAML
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from steadfit.data.read.tables.files import read_table
from steadfit.data.read.tables.source import examples_from_frame, read_table_source
from steadfit.data.read.tables.table import table_from_frame
from steadfit.data.read.tables.values import read_columns
from steadfit.errors import UserError, at
from steadfit.inputs.table import encoding
from steadfit.inputs.table.encoding import fit_encoding
from steadfit.inputs.table.features import encode
from steadfit.inputs.table.kind import Tables
from steadfit.schema.dataset import DatasetSettings
from steadfit.targets import Targets
from steadfit.tasks.classification.dataset import number_classes

N = 200
NOISE = np.random.default_rng(0).normal(size=N)
Y = np.array(["stay", "leave"])[np.arange(N) % 2]


def table_settings(path, target, **changes):
    source = {"path": str(path), "kind": "table", "public": None}
    defaults = {"group": None, "image_size": None, "ignore": [], "keep": [], "sheet": None, "encoding": "utf-8"}
    split = {"val": 0.15, "test": 0.15, "seed": 0}
    return DatasetSettings(source=source, split=split, target=target, **(defaults | changes))


def read_file(path, target, **changes):
    return read_table_source(source_of(table_settings(path, target, **changes)))


def examples_of(settings=None, **columns):
    settings = table_settings("frame", **({"target": "y"} | (settings or {})))
    with at("datasets.d"):
        return examples_from_frame(pd.DataFrame(columns), source_of(settings))


def with_column(name, values, y=Y, **settings):
    return examples_of(settings, **{"noise": NOISE, name: values, "y": y})


def encode_rows(table, spec):
    return encode(read_columns(table, spec.columns), spec)


def fit(examples, train=None):
    """What `preprocess` stores, encoded as `train` encodes it."""
    train = np.arange(len(examples.rows)) if train is None else np.array(train)
    inputs = examples.inputs.prepare([train])
    frame = Tables().from_store(inputs.x, inputs.description, lambda _: inputs.cells)
    spec = fit_encoding(
        inputs.description,
        frame.take(train),
        Targets.of("classes", pd.factorize(np.array(listed(examples, "target")))[0][train]),
    )
    encoded = SimpleNamespace(input=spec, x=encode(frame, spec), findings=inputs.findings, cells=inputs.cells)
    assert inputs.x.dtype == np.float64
    assert encoded.x.dtype == np.float32
    return encoded, dict(zip(encoded.input.feature_names, encoded.x.T.tolist(), strict=True))


def finding(result, kind):
    (found,) = [finding for finding in result.findings if finding.kind == kind]
    return found


def test_only_training_rows_are_fitted():
    examples = examples_of(
        size=[1, 2, 9, None, 1000], colour=["red", "blue", "red", "green", None], site=[*"aaabb"], y=[*"ababa"]
    )
    encoded, features = fit(examples, [0, 1, 2])
    assert features == {"size": [1, 2, 9, 2, 1000], "colour = blue": [0, 1, 0, 0, 0], "colour = red": [1, 0, 1, 0, 0]}
    assert finding(encoded, "constant_columns").items == ["site"]
    assert encoded.cells.to_dict("list")["size"] == ["1", "2", "9", "", "1000"]


def test_large_offsets_and_times_keep_their_differences():
    times = ["2024-05-01 10:00:00", "2024-05-01 10:00:01", "2024-05-01 10:01:01"]
    _, features = fit(examples_of(x=[1e12, 1e12 + 1, 1e12 + 3], star=[1e40, 2e40, 4e40], at=times, y=[*"aba"]))
    assert features["x"] == [-1, 0, 2]
    assert features["star"] == [0.5, 1, 2]
    assert np.multiply(features["at"], 86_400) == pytest.approx([-1, 0, 60], abs=1e-4)


def test_dates_give_their_place_in_the_week():
    _, features = fit(examples_of(day=["2024-01-01", "2024-01-04", "2024-01-08"], y=[*"aba"]))
    assert list(features) == ["day", "day (week sine)", "day (week cosine)"]
    assert features["day (week cosine)"] == pytest.approx([np.cos(8 * np.pi / 7), 1, np.cos(8 * np.pi / 7)])


def test_durations_are_numbers_of_days():
    spec, features = fit(examples_of(wait=pd.to_timedelta([6, 36], "h"), y=[*"ab"]))
    assert features == {"wait": [0.25, 1.5]}
    new = table_from_frame(pd.DataFrame({"wait": ["0 days 06:00:00", "1.5"]}), "new")  # as pandas saves them, and bare
    assert read_columns(new, spec.input.columns)["wait"].tolist() == [0.25, 1.5]


def test_a_small_table_shows_a_leaking_number():
    examples = examples_of(noise=NOISE[:40], paid=(Y[:40] == "stay") * 10 + NOISE[:40], y=Y[:40])
    assert finding(fit(examples)[0], "value_leakage").items == ["paid"]


def test_spellings_are_one_value():
    examples = examples_of(sex=["Male", " male ", "Male", "F"], y=["None", "NA", "none", "None"])
    assert listed(examples, "target") == ["None", "NA", "None", "None"]
    assert fit(examples)[1] == {"sex = F": [0, 0, 0, 1], "sex = Male": [1, 1, 1, 0]}
    merged = {finding.level: finding.items for finding in examples.findings if finding.kind == "spellings"}
    assert merged == {"warning": ['y: "none" as "None"'], "note": ['sex: "male" as "Male"']}
    assert finding(examples, "gap_like_class").items == ["NA"]


def test_na_among_numbered_classes_is_no_target():
    examples = examples_of(x=[1.5, 2, 3, 4, 5], y=["1", "NA", "0", "", "1.0"])
    assert (listed(examples, "name"), listed(examples, "target")) == (["row 1", "row 3", "row 5"], ["1", "0", "1"])
    assert finding(examples, "no_target").items == ["row 2", "row 4"]


def test_unparsed_text_among_numbers_is_empty_and_reported():
    values = [*NOISE[:-2], "about 3", "inf"]
    examples = with_column("x", values)
    encoded, features = fit(examples)
    assert features["x"][:-2] == pytest.approx(NOISE[:-2])
    assert features["x is empty"] == [0] * 198 + [1, 1]
    assert finding(examples, "unparsed_cells").items == ["row 199", "row 200"]
    again = table_from_frame(pd.DataFrame({"noise": NOISE, "x": values}), "new")
    assert np.array_equal(encode_rows(again, encoded.input), encoded.x)


@pytest.mark.parametrize(
    ("settings", "columns", "message"),
    [
        ({"target": None}, {}, "needs `target`, the column to predict. The columns are: noise, y"),
        ({"target": "nose"}, {}, 'no column "nose". Did you mean "noise". The columns are: noise, y'),
        ({"ignore": ["colour"]}, {}, 'datasets.d.ignore: frame has no column "colour"'),
        ({"group": "y"}, {}, "group names the target"),
        ({"ignore": ["noise"]}, {}, 'no column is left to learn from. Left out as ignored: "noise"'),
        ({}, {"mass": [f"{n} {'kg' if n % 3 else 'g'}" for n in range(N)]}, 'row 1: "0 g" .* is not in kg'),
    ],
)
def test_wrong_settings_and_columns(settings, columns, message):
    with pytest.raises(UserError, match=message):
        examples_of(settings, **({"noise": NOISE, "y": Y} | columns))


def test_many_numbered_classes_are_classes():
    assert number_classes(examples_of(x=NOISE, y=np.arange(N) % 40))[0] == [str(number) for number in range(40)]


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("id", np.arange(N) * 37, "identifier"),
        ("anything", np.arange(N)[::-1] + 1000, "identifier"),
        ("patient_id", np.arange(N) // 25, "group"),
        ("customerID", np.arange(N) // 3 * 977, "group"),
        ("anything", [f"P{n // 5:03}" for n in range(N)], "group"),
        ("anything", [f"called about the bill of day {n}" for n in range(N)], "free"),
        ("Comments", ["seen twice that day", "left the nest early", None, None, None] * 40, "category"),
        ("salary", 30_000 + np.arange(N) ** 2, "number"),
        ("body_mass_g", 3000 + np.arange(N) // 3 * 25, "number"),
        ("age", 18 + np.arange(N) // 3, "number"),
        ("Number of visits", np.arange(N) // 4, "number"),
        ("patient_age", 18 + np.arange(N) // 3, "number"),
        ("region_id", np.arange(N) // 50, "number"),
        ("device", np.repeat(["phone", "tablet", "desktop", "tv"], 50), "category"),
        ("country", [f"Land of {'o' * (n // 4)}" for n in range(N)], "category"),
        ("children", np.repeat(["0", "1", "2", "3+"], 50), "category"),
    ],
)
def test_what_a_column_is_taken_for(name, values, role):
    examples = with_column(name, values)
    encoded, _ = fit(examples)
    kinds = [column.format.text or column.kind for column in encoded.input.columns[1:]]
    assert kinds == ([role] if role in ("number", "category", "free") else [])
    assert examples.inputs.identifiers == ([name] if role in ("identifier", "group") else [])
    assert listed(examples, "group") == ([str(value) for value in values] if role == "group" else None)
    assert name in encoded.cells
    if not kinds:
        assert finding(examples, "identifiers").items == [name]
        assert fit(with_column(name, values, keep=[name]))[0].input.column_names == ["noise", name]


def test_group_setting():
    patients = [None, "NA", *(f"P{n // 4}" for n in range(N - 2))]
    groups = listed(with_column("patient", patients), "group")
    assert groups[2:] == patients[2:]
    assert len(set(groups)) == 52
    assert listed(with_column("patient", patients, ignore=["patient"]), "group") == groups
    assert listed(with_column("patient", patients, group=False), "group") is None

    sites = np.repeat(["EU", "NA", "APAC", "LATAM"], 50).tolist()
    examples = with_column("site", sites, group="Site")
    assert (listed(examples, "group"), examples.inputs.identifiers) == (sites, ["site"])
    assert fit(examples)[0].input.column_names == ["noise"]


def test_an_identifier_of_the_class_is_no_group():
    assert listed(with_column("species_id", np.arange(N) % 25, y=[f"s{n % 25}" for n in range(N)]), "group") is None


def test_copies_ignore_identifiers_and_the_target():
    examples = examples_of(id=range(N + 2), x=[*NOISE, NOISE[3], NOISE[4]], y=[*Y, "leave", "leave"])
    assert listed(examples, "copies") == [*range(N), 3, 4]
    assert listed(examples, "key")[N:] == listed(examples, "key")[3:5]


def test_repeats_by_nature_differ_from_a_file_pasted_twice():
    natural = examples_of(a=np.arange(N) % 7, b=np.arange(N) % 5, y=Y)
    assert listed(natural, "copies") == list(range(N))
    assert "only 35 different" in finding(natural, "natural_repeats").message
    doubled = examples_of(a=[*NOISE] * 2, b=[*NOISE[::-1]] * 2, y=[*Y] * 2)
    assert listed(doubled, "copies") == [*range(N)] * 2


def test_keys_do_not_depend_on_other_rows_or_on_column_order():
    before = examples_of(x=[1.5, 2], c=["m", "z"], late=[None, None], y=[*"ab"])
    after = examples_of(late=[7, None, None], C=["a", "Z", "m"], x=[0, 2, 1.5], y=[*"aba"])
    assert listed(after, "key")[:0:-1] == listed(before, "key")
    assert len(set(listed(after, "key"))) == 3


@pytest.mark.parametrize("leavers", [2, 10])
@pytest.mark.parametrize("recorded", [1, 0.7])
def test_a_cancellation_date_is_left_out(leavers, recorded):
    y = np.where(np.arange(N) % leavers == 0, "leave", "stay")
    dates = np.where((y == "leave") & (np.arange(N) < recorded * N), "2024-03-01", None)
    encoded, _ = fit(with_column("cancelled", dates, y))
    assert encoded.input.column_names == ["noise"]
    assert finding(encoded, "missingness_leakage").items == ["cancelled"]
    assert fit(with_column("cancelled", dates, y, keep=["cancelled"]))[0].input.column_names == ["noise", "cancelled"]


def test_leakage_is_judged_on_training_rows_alone():
    early = np.arange(N) < 40
    examples = with_column("refund", np.where(np.where(early, Y == "leave", NOISE > 0), 1.5, np.nan))
    assert fit(examples, range(40))[0].input.column_names == ["noise"]
    assert fit(examples, range(40, N))[0].input.column_names == ["noise", "refund"]


@pytest.mark.parametrize("leak", [np.where(Y == "leave", "closed", "open"), (Y == "leave") * 10 + NOISE])
def test_a_column_that_tells_the_target_is_kept_and_named(leak):
    name = 'status: "now", [é]'
    encoded, _ = fit(examples_of({"ignore": ["no"]}, **{"no": 1, "noise": NOISE, name: leak, "y": Y}))
    warning = finding(encoded, "value_leakage")
    assert encoded.input.column_names == ["noise", name]
    assert (warning.level, warning.beside_scores, warning.items) == ("warning", True, [name])
    assert YAML(typ="safe").load(warning.fix) == {"ignore": ["no", name]}


def test_a_large_majority_is_no_leakage():
    y = np.where(np.arange(N) % 33 == 0, "fraud", "fine")
    rarely = np.where(np.arange(N) % 50 == 1, 1.5, np.nan)
    examples = examples_of(
        noise=NOISE, sign=NOISE > 0, rarely=rarely, mostly=np.where(np.isnan(rarely), 2, np.nan), y=y
    )
    assert examples.findings + fit(examples)[0].findings == []


def test_a_fact_about_each_patient_is_no_leakage():
    patient = np.arange(N) // 5
    assert fit(examples_of(patient_id=patient, noise=NOISE, height=NOISE[patient], y=Y[patient]))[0].findings == []


def test_iris_raises_no_alarm():
    iris = load_iris()
    examples = examples_of(**dict(zip("abcd", iris.data.T, strict=True)), y=iris.target_names[iris.target])
    assert examples.findings == []
    for seed in range(50):
        encoded, _ = fit(examples, np.random.default_rng(seed).permutation(150)[:105])
        assert encoded.findings == []
        assert np.array_equal(encoded.x, iris.data.astype(np.float32))


def test_limits_on_categories_and_features(monkeypatch):
    monkeypatch.setattr(encoding, "MAX_CATEGORIES", 2)
    examples = examples_of(c=[*"zzzmma"], x=range(6), y=[*"ababab"])
    encoded, features = fit(examples)
    assert list(features) == ["c = m", "c = z", "x"]
    assert finding(encoded, "rare_categories").items == ["c"]
    monkeypatch.setattr(encoding, "MAX_FEATURES", 2)
    with pytest.raises(UserError, match=r"encode to 3 numbers .* widest are: c, x"):
        fit(examples)


CELLS = st.one_of(st.none(), st.floats(), st.integers(), st.booleans(), st.dates(), st.datetimes(), st.text(max_size=6))


@pytest.mark.slow
@examples_to_try(10, 50)
@given(st.lists(CELLS, min_size=6, max_size=6))
def test_any_cells_encode_to_finite_numbers_and_alike_afterwards(cells):
    frame = pd.DataFrame({"noise": NOISE[:6], "x": pd.Series(cells, dtype=object)})
    encoded, _ = fit(examples_of(**frame, y=Y[:6]), range(4))
    assert np.isfinite(encoded.x).all()
    new = table_from_frame(frame, "new", nan_is_empty=True)
    rounded = any(type(cell) is float and 2**53 <= abs(cell) < np.inf for cell in cells)
    if rounded and encoded.input.columns[-1].kind == "category":
        with pytest.raises(UserError, match="float too large"):
            encode_rows(new, encoded.input)
    else:
        assert np.array_equal(encode_rows(new, encoded.input), encoded.x)


@pytest.mark.parametrize(("name", "target"), [("penguins.csv", "species"), ("penguins_raw.csv", "Species")])
def test_penguins(test_data, name, target):
    path = test_data / "tables" / name
    examples = read_file(path, target)
    train = np.arange(344) % 4 > 0
    encoded, _ = fit(examples, np.flatnonzero(train))
    assert {finding.level for finding in examples.findings + encoded.findings} <= {"note"}
    assert np.array_equal(encode_rows(read_table(path), encoded.input), encoded.x)
    y = np.array(listed(examples, "target"))
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(encoded.x[train], y[train])
    assert model.score(encoded.x[~train], y[~train]) >= 0.95
    if name == "penguins_raw.csv":
        assert examples.inputs.identifiers == ["Individual ID"]
        assert finding(examples, "groups").items == ["Individual ID"]
        assert finding(examples, "named_like_codes").items == ["Sample Number"]


def test_a_cancellation_date_that_is_often_missing_is_still_leakage():
    y = np.where(np.arange(N) % 10 < 3, "leave", "stay")
    examples = with_column("cancelled", np.where(np.arange(N) % 10 == 0, "2024-03-01", ""), y)
    assert fit(examples)[0].input.column_names == ["noise"]


def test_an_accountants_brackets_are_a_minus():
    profit = NOISE[::-1].round(2) * 100
    examples = with_column("profit", [f"({-value:.2f})" if value < 0 else f"{value:.2f}" for value in profit])
    assert listed(examples, "key") == listed(with_column("profit", [f"{value:.2f}" for value in profit]), "key")


def test_measurements_with_many_cells_in_another_notation_are_refused():
    cells = [f"<{abs(value):.2f}" if index % 6 == 0 else f"{abs(value):.4f}" for index, value in enumerate(NOISE)]
    with pytest.raises(UserError, match=r'"<0\.13" in column "level" is not a number'):
        with_column("level", cells)


def test_lists_in_one_column_do_not_make_thousands_of_anothers_decimals(tmp_path):
    rows = [f'{1 + index / 40:.3f},"{index % 3 + 1},{index % 2 + 4}",{label}' for index, label in enumerate(Y)]
    (tmp_path / "table.csv").write_text("\n".join(["size,tags,y", *rows]))
    with pytest.raises(UserError, match="may have a decimal mark or a thousands separator"):
        read_file(tmp_path / "table.csv", "y")


def test_rows_keep_their_keys_when_a_column_of_numbers_becomes_categories():
    rooms = [str(index % 3) for index in range(N)]
    assert (
        listed(with_column("rooms", [*rooms[:-2], "3+", "3+"]), "key")[:-2]
        == listed(with_column("rooms", rooms), "key")[:-2]
    )


@pytest.mark.parametrize("name", ["subject", "patient_nbr"])
def test_a_few_numbered_subjects_are_the_group(name):
    assert len(set(listed(with_column(name, np.arange(N) % 15 + 1), "group"))) == 15


@pytest.mark.parametrize("y", [NOISE, np.round(NOISE * 20) * 25 + 4000, 18 + np.arange(2000) % 48])
def test_measurements_prices_and_ages_are_not_classes(y):
    examples = examples_of(noise=np.arange(len(y)) / 7, y=y)
    assert examples.target_format and examples.rows["target"].tolist() == pytest.approx(y)


def test_a_column_that_any_fold_drops_is_reported_and_still_stored():
    examples = with_column("late", np.where(np.arange(N) < 100, 0.5, NOISE))
    inputs = examples.inputs.prepare([np.arange(100, N), np.arange(100), np.arange(50)])
    assert finding(inputs, "constant_columns").items == ["late"]
    assert [column.name for column in inputs.description.columns] == list(inputs.cells) == ["noise", "late"]
    assert np.array_equal(inputs.x[:, 0], NOISE)
    with pytest.raises(UserError, match='Left out as constant in training: "x"'):
        examples_of(x=[1, 1, 2, 3], y=[*"abab"]).inputs.prepare([np.array([2, 3]), np.array([0, 1])])
