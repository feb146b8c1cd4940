"""Tables whose rows follow one another in time: `split.by`, and series that are split in stretches."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import examples_to_try
from scipy.signal import lfilter
from sklearn.datasets import load_breast_cancer, load_iris
from test_split_default import noise, stored
from test_table_audit import examples_of, read_file

from steadfit.data.examples import LEFT_OUT, TEST, TRAIN, VAL
from steadfit.errors import UserError, at

BY_DAY = {"by": "day", "folds": 1}


def weather(count=500, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(lfilter([1], [1, -0.95], random.normal(size=(count, 4)), axis=0), columns=[*"abcd"])
    unmeasured = frame.pop("d")
    return frame.assign(y=np.where(frame["a"] + unmeasured + random.normal(size=count) > 0, "wet", "dry"))


def days(count, each=1):
    return (pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(count) // each, "D")).strftime("%d.%m.%Y")


def is_series(frame, **changes):
    return examples_of(changes, **frame).is_series


def test_a_series_is_tested_and_validated_in_stretches(tmp_path):
    store, findings = stored(tmp_path, weather(), {"folds": 5})
    for fold in range(5):
        assert store.rows("test", fold).tolist() == list(range(100 * fold, 100 * fold + 100))
        assert store.rows("val", fold).tolist() == [(100 * fold + 100 + row) % 500 for row in range(75)]
    assert store.info.grouped
    assert store.examples["group"].tolist() == [row // 20 for row in range(500)]
    assert "unbroken stretches" in findings["series"].message

    store, findings = stored(tmp_path, weather(), {"val": 30})
    assert findings["split_by"].beside_scores and "fewer_folds" not in findings
    assert store.folds[0].tolist() == [TRAIN] * 370 + [VAL] * 30 + [TEST] * 100
    assert store.examples["group"][400:].value_counts().tolist() == [10] * 10


def test_shuffle_overrides_the_guess(tmp_path):
    store, findings = stored(tmp_path, weather(), {"shuffle": True})
    assert np.ptp(store.rows("test")) > 400
    assert not store.info.grouped
    assert "series" not in findings
    assert stored(tmp_path, noise(100), {"shuffle": False})[0].rows("test").tolist() == list(range(20))


@pytest.mark.parametrize("order", ["newest first", "by class"])
def test_the_latest_dates_are_tested(tmp_path, order):
    frame = weather().assign(day=days(500))
    frame = frame[::-1] if order == "newest first" else frame.sort_values("y", kind="stable")
    assert sorted(frame.index[stored(tmp_path, frame)[0].rows("test")]) == list(range(400, 500))
    assert stored(tmp_path, frame, {"folds": 5})[1]["series"].fix == 'split: {by: "day"}'


@pytest.mark.parametrize("folds", [1, 5])
def test_where_one_class_follows_another_each_is_cut_in_stretches(tmp_path, folds):
    store, _ = stored(tmp_path, weather().assign(y=np.arange(500) // 250), {"folds": folds})
    assert store.rows("test", folds - 1).tolist() == [*range(200, 250), *range(450, 500)]


def test_a_series_that_cannot_be_split_in_stretches_gets_a_warning(tmp_path):
    frame = weather().assign(day=days(500))
    warning = stored(tmp_path, frame.assign(patient_id=np.arange(500) % 10))[1]["shuffled_series"]
    assert (warning.fix, warning.beside_scores) == ('split: {by: "day"}', True)
    assert stored(tmp_path, frame.assign(sensor_id=np.arange(500) % 25))[0].rows("test").min() == 400


def test_copies_in_a_series_stay_together(tmp_path):
    frame = weather()
    frame.loc[490] = frame.loc[3]
    store, findings = stored(tmp_path, frame)
    assert "split_by" in findings
    assert store.folds[:, 490].tolist() == store.folds[:, 3].tolist()


def test_ignore_and_keep_do_not_decide_what_is_a_series():
    frame = weather().assign(x=noise(500)["x"])
    assert is_series(frame, ignore=[*"abc"])
    assert not is_series(frame.assign(y=frame["a"] + frame["x"].sample(frac=1, random_state=0).array), ignore=["a"])


@examples_to_try(5, 10)
@given(st.integers(0, 999), st.sampled_from(["size", "town", "y"]), st.sampled_from([0.001, 0.05, 0.5]))
def test_a_sorted_table_is_no_series_however_related_its_columns_are(seed, key, scatter):
    random = np.random.default_rng(seed)
    size = random.normal(size=400)
    level = size.argsort().argsort() // 8
    frame = pd.DataFrame({"size": size, "town": level * 7 % 50 * 3.5, "y": [f"class {n}" for n in level // 2]})
    cause = size if key == "size" else random.normal(size=50)[level if key == "town" else level // 2]
    frame = frame.assign(**{name: cause + scatter * random.normal(size=400) for name in "abcd"})
    assert not is_series(frame.sort_values(key, kind="stable"))


def test_groups_and_lists_of_combinations_are_no_series():
    random = np.random.default_rng(0)
    visits = pd.DataFrame(
        random.normal(size=(50, 3)).repeat(10, 0) + random.normal(0, 0.05, (500, 3)), columns=[*"abc"]
    )
    visits["y"] = np.arange(500) // 10 % 2
    assert is_series(visits)
    assert not is_series(visits.assign(patient_id=np.arange(500) // 10))
    combinations = pd.DataFrame(product(*["pqr"] * 6), columns=[*"abcdef"])
    assert not is_series(combinations.assign(y=random.integers(0, 2, 729)))


@pytest.mark.parametrize(("load", "columns"), [(load_iris, 5), (load_breast_cancer, 1)])
def test_real_tables_are_no_series_however_they_are_sorted(load, columns):
    frame = load(as_frame=True).frame.rename(columns={"target": "y"})
    assert not any(is_series(frame.sort_values(name, kind="stable")) for name in frame.columns[:columns])


def test_the_penguins_are_no_series(test_data):
    assert not read_file(test_data / "tables/penguins.csv", "species").is_series


def test_by_holds_out_the_latest_rows_and_keeps_equal_values_together(tmp_path):
    frame = noise(210, day=days(210, each=10)).sample(frac=1, random_state=0)
    store, _ = stored(tmp_path, frame, BY_DAY)
    assert store.folds[0][frame.index.argsort()].tolist() == [TRAIN] * 140 + [VAL] * 30 + [TEST] * 40
    assert not store.info.grouped
    assert stored(tmp_path, weather().assign(day=days(500)), BY_DAY)[0].info.grouped


def test_by_fills_every_split_from_three_uneven_values(tmp_path):
    store, _ = stored(tmp_path, noise(100, day=["007"] * 4 + ["008"] * 2 + ["010"] * 94), BY_DAY)
    assert store.folds[0].tolist() == [TRAIN] * 4 + [VAL] * 2 + [TEST] * 94


def test_by_lets_customers_return_unless_they_are_named_as_the_group(tmp_path):
    frame = noise(200, day=days(200), customer_id=np.arange(200) % 190)
    store, findings = stored(tmp_path, frame, BY_DAY)
    assert np.bincount(store.folds[0]).tolist() == [130, 30, 40]
    assert findings["returning_groups"].fix == "group: customer_id"
    store, _ = stored(tmp_path, frame, BY_DAY, group="customer_id")
    assert np.flatnonzero(store.folds[0] == LEFT_OUT).tolist() == list(range(10))


def test_by_leaves_out_an_early_copy_of_a_test_row(tmp_path):
    frame = noise(200, id=np.arange(200))
    frame.loc[199, "x"] = frame.loc[5, "x"]
    assert np.flatnonzero(stored(tmp_path, frame, BY_DAY | {"by": "id"})[0].folds[0] == LEFT_OUT).tolist() == [5]


@pytest.mark.parametrize(
    ("columns", "group", "message"),
    [
        ({"day": [*days(90), *[""] * 10]}, None, 'row 91: "" in column "day" is empty'),
        ({"day": [*days(90), *["soon"] * 10]}, None, 'row 91: "soon" in column "day" cannot be put in order'),
        ({"day": ["spring", "fall"] * 50}, None, 'row 1: "spring" in column "day" cannot be put in order'),
        ({"day": days(100, each=50)}, None, "too few different values"),
        ({"days": days(100)}, None, 'no column "day". Did you mean "days"'),
        ({"day": days(100), "y": np.arange(100) > 90}, None, "only one class in the earliest rows"),
        ({"day": days(100), "shop": np.arange(100) % 5}, "shop", "remove `group`"),
    ],
)
def test_what_cannot_be_split_by_time_is_refused(tmp_path, columns, group, message):
    with pytest.raises(UserError, match=f"d.split.by.*{message}"), at("d"):
        stored(tmp_path, noise(100, **columns), BY_DAY, group=group)


def test_several_series_that_share_their_dates_are_found(tmp_path):
    cities = [weather(200, seed).assign(day=days(200), city=city) for seed, city in enumerate(["Rome", "Oslo", "Bern"])]
    frame = pd.concat(cities).sort_index(kind="stable").reset_index(drop=True)
    assert stored(tmp_path, frame)[0].rows("test").tolist() == list(range(480, 600))
    assert stored(tmp_path, frame, BY_DAY)[0].info.grouped
    levels = np.random.default_rng(0).normal(size=(600, 3)) + 5 * (np.arange(600) % 3)[:, None]
    assert not is_series(frame.assign(**dict(zip("aby", levels.T, strict=True))))


def test_short_groups_do_not_hide_a_series(tmp_path):
    store, _ = stored(tmp_path, weather(600).assign(session_id=np.arange(600) // 2))
    assert store.rows("test").tolist() == list(range(480, 600))


def test_given_splits_that_are_mixed_within_a_series_get_a_warning(tmp_path):
    frame = weather().assign(part=np.where(np.arange(500) % 5, "train", "test"))
    _, findings = stored(tmp_path, frame, {"column": "part"})
    assert findings["shuffled_series"].beside_scores
    assert "series" not in findings


@pytest.mark.parametrize("form", ["%m.%Y", "%Y-%m", "%b %Y"])
def test_by_puts_months_in_the_order_of_time(tmp_path, form):
    months = pd.date_range("1998-01-01", periods=50, freq="MS").repeat(2).strftime(form)
    assert stored(tmp_path, noise(100, day=months), BY_DAY)[0].rows("test").tolist() == list(range(80, 100))


def test_by_refuses_dates_in_bare_digits_unless_the_year_is_first(tmp_path):
    dates = pd.date_range("2019-11-01", periods=100)
    with pytest.raises(UserError, match=r'"01112019" .* the year last'):
        stored(tmp_path, noise(100, day=dates.strftime("%d%m%Y")), BY_DAY)
    store, _ = stored(tmp_path, noise(100, day=dates.strftime("%Y%m%d")), BY_DAY)
    assert store.rows("test").tolist() == list(range(80, 100))
