"""What the split must keep together, and what gives the target away, are measured and not read from names."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_samples import listed
from projects import examples_to_try
from test_split_default import stored
from test_table_audit import examples_of, finding, read_file
from test_table_guesses import sentences, visits
from test_table_series import days

from steadfit.data.checks.leaks import formulas, rules

ROWS = 600
RANDOM = np.random.default_rng(0)
PLAIN = pd.DataFrame(RANDOM.uniform(1, 10, (ROWS, 5)).round(2), columns=[*"abcde"])
NOISE, TIME = RANDOM.normal(size=ROWS), np.arange(ROWS)
DATED = PLAIN.assign(t=days(ROWS))


def split_of(frame):
    return examples_of(**frame).inputs.measured["split"]


@pytest.mark.parametrize(
    "frame",
    [
        DATED.assign(y=PLAIN.a + TIME / 150 + NOISE),
        DATED.assign(y=PLAIN.a + TIME / 80 + NOISE).sample(frac=1, random_state=0),
        DATED.assign(y=(PLAIN.a - 5) * (TIME / 200 - 1) + NOISE),
        DATED.assign(y=TIME / 150 + NOISE, t=DATED.t.mask(TIME % 70 == 0)),
        PLAIN.assign(t=TIME, y=TIME / 150 + NOISE),
        PLAIN.assign(t=1990 + TIME % 30, land=TIME // 30 % 4, y=TIME % 30 / 5 + NOISE),
        PLAIN.assign(t=days(ROWS, 6), shop=[*"pqrstu"] * 100, y=NOISE.reshape(-1, 6).cumsum(axis=0).ravel()),
        PLAIN.assign(t=days(ROWS, 12), shop=TIME % 12, y=TIME / 150 + 6 * NOISE[TIME % 12] + NOISE),
    ],
    ids=[
        "trend",
        "out of order",
        "effect drifts",
        "some undated",
        "counter",
        "years",
        "a walk for each shop",
        "numbered shops",
    ],
)
def test_a_target_that_drifts_is_tested_on_later_rows(frame):
    examples = examples_of(**frame)
    assert examples.inputs.measured["split"] == {"by": "t"} and "t" in examples.inputs.frame
    assert finding(examples, "split_by").beside_scores


def test_a_date_in_three_columns_is_one_time(tmp_path):
    dates = pd.date_range("2021-03-01", periods=ROWS)
    frame = PLAIN.assign(Tag=dates.day, Monat=dates.month, Jahr=dates.year, y=TIME / 100 + NOISE)[::-1]
    assert split_of(frame) == {"by": ["Jahr", "Monat", "Tag"]}
    for split in ({}, {"by": ["Jahr", "Monat", "Tag"], "folds": 1}):
        assert stored(tmp_path, frame, split)[0].rows("test").tolist() == list(range(120))


@examples_to_try(8, 50)
@given(st.integers(0, 10**6), st.sampled_from([50, 150, 600]), st.sampled_from([None, 0, 1.6]))
def test_independent_rows_that_have_a_date_stay_shuffled(seed, count, threshold):
    y = (PLAIN.a - 5.5) / 3 + np.random.default_rng(seed).normal(size=ROWS)
    assert split_of(DATED.assign(y=y if threshold is None else y > threshold)[:count]) == {"shuffle": True}


def test_neither_a_numbering_after_a_sort_nor_a_birthday_is_a_time():
    random = np.random.default_rng(1)
    assert split_of(PLAIN.assign(y=PLAIN.a + NOISE > 5).sort_values("y").assign(n=TIME)) == {"shuffle": True}
    born = random.integers(-9000, 11_000, ROWS)
    assert split_of(PLAIN.assign(born=pd.to_datetime(born, unit="D"), y=born / 2000 + NOISE)) == {"shuffle": True}


@pytest.mark.parametrize("written", ["{}", "K-{}x"])
def test_a_code_that_a_model_would_memorise_is_the_group(written):
    frame = visits().assign(Akte=visits()["Akte"].map(written.format))
    examples = examples_of(**frame)
    assert listed(examples, "group") == frame["Akte"].tolist() and [*examples.inputs.frame] == [*"abc"]
    assert finding(examples, "groups").beside_scores
    assert listed(examples_of({"group": False}, **frame), "group") is None


def test_a_word_that_a_model_would_memorise_is_flagged_with_both_scores():
    random = np.random.default_rng(1)
    town = random.integers(30, size=ROWS)
    examples = examples_of(**PLAIN, town=np.array(sentences(30, 1))[town], y=3 * NOISE[town] + NOISE)
    flag = finding(examples, "memorised")
    assert (flag.fix, flag.beside_scores, listed(examples, "group")) == ("group: town", True, None)
    assert re.search(r"explains [789]\d% .* and 0% where it knows none", flag.message)
    assert examples.inputs.measured["group"] is None  # so that `init` leaves the choice open


def test_an_hour_with_sharp_peaks_is_no_code():
    random = np.random.default_rng(1)
    hour = random.integers(24, size=ROWS)
    y = np.exp(-((hour - 8) ** 2) / 2) + np.exp(-((hour - 17) ** 2) / 3) + NOISE / 10
    assert examples_of(**PLAIN, hour=hour, y=y).findings == []


def test_replies_stay_with_what_they_quote_and_a_footer_links_none(tmp_path):
    footer, bodies = "\n" + sentences(1, 30, seed=9)[0], sentences(300)
    replies = [body + (f"\n\n> {bodies[row - 1]}" if row % 3 else "") + footer for row, body in enumerate(bodies)]
    store, findings = stored(tmp_path, pd.DataFrame({"text": replies, "y": NOISE[:300] > 0}))
    assert store.examples["group"].tolist() == [row // 3 for row in range(300)] and "threads" in findings
    assert (store.folds[:, ::3] == store.folds[:, 2::3]).all()
    assert listed(examples_of(text=[body + footer for body in bodies], y=NOISE[:300] > 0), "group") is None


@pytest.mark.parametrize(
    ("y", "columns"),
    [
        (PLAIN.a > PLAIN.b, "ab"),
        ((PLAIN.a > PLAIN.b) ^ (TIME % 150 == 0), "ab"),
        (PLAIN.a - PLAIN.b > 6, "ab"),
        (PLAIN.a / PLAIN.c**2 > 0.2, "ac"),
        ((PLAIN.a > 4) & (PLAIN.d > 5), "ad"),
        (PLAIN.a + PLAIN.b > PLAIN.e + 5, "abe"),
        (np.digitize(PLAIN.a / PLAIN.b, [0.7, 1.5]), "ab"),
        (PLAIN.a - PLAIN.b + NOISE > 0, ""),
    ],
)
def test_columns_that_give_the_class_away_together(y, columns):
    random = np.random.default_rng(1)
    assert rules(PLAIN.mask(random.random(PLAIN.shape) < 0.01), np.array(y, int)) == ([[*columns]] if columns else [])


def test_a_formula_shows_through_empty_cells_and_exceptions():
    random = np.random.default_rng(1)
    product = (PLAIN.a * PLAIN.c).mask(TIME % 50 == 0, 20).to_numpy()
    frame = PLAIN.mask(random.random(PLAIN.shape) < 0.05).assign(kids=TIME % 3, pets=TIME // 3 % 3)
    assert formulas(frame, product) == [["a", "c"]]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["numbers/airfoil-fit", "numbers/concrete-fit", "tables/mammography", "text/sms-fit"])
def test_no_check_fires_on_real_independent_rows(test_data, name):
    examples = read_file(test_data / f"{name}.csv", "target")
    assert (examples.inputs.measured["split"], examples.inputs.measured["group"]) == ({"shuffle": True}, False)


def test_a_target_that_the_inputs_nearly_decide_does_not_seem_to_drift():
    assert split_of(PLAIN.assign(y=PLAIN.a - PLAIN.b + NOISE / 100)) == {"shuffle": True}
    assert split_of(PLAIN.assign(y=np.sign(PLAIN.a.round() - PLAIN.b.round()))) == {"shuffle": True}


def test_a_date_that_may_be_an_ordinary_input_is_only_flagged():
    hired = np.random.default_rng(1).integers(15_000, 19_000, ROWS)
    examples = examples_of(**PLAIN, t=pd.to_datetime(hired, unit="D"), y=hired / 500 + NOISE)
    assert listed(examples, "order") is None and finding(examples, "shuffled_series").fix == 'split: {by: "t"}'


def test_a_code_that_is_the_only_clue_stays_an_input_and_can_be_made_the_group(tmp_path):
    code = np.random.default_rng(1).integers(80, size=ROWS)
    frame = pd.DataFrame({"x": NOISE.round(2), "zip": code * 7919 % 1009, "y": 9 * NOISE[code] + NOISE[::-1]})
    store, findings = stored(tmp_path, frame)
    assert findings["memorised"].fix == "group: zip" and len(store.info.input.columns) == 2
    assert stored(tmp_path, frame, group="zip")[0].examples["group"].nunique() == 80


def test_rows_of_one_class_that_were_appended_are_no_drift():
    frame = PLAIN.assign(y=(PLAIN.a + 2 * NOISE > 8) | (TIME > 450))
    assert split_of(frame) == split_of(frame.assign(n=TIME)) == {"shuffle": True}


@pytest.mark.parametrize("y", [PLAIN.a * PLAIN.b + 3 * PLAIN.e, PLAIN.a * PLAIN.b * (1 - PLAIN.e / 20)])
def test_a_formula_of_products_and_sums(y):
    assert formulas(PLAIN, y.to_numpy()) == [["a", "b", "e"]]


def test_categories_alone_give_no_formula():
    cities = RANDOM.integers(0, 4, ROWS)
    assert formulas(pd.DataFrame({"city": np.array([*"pqrs"])[cities]}), 100 * cities + 30 * NOISE) == []
