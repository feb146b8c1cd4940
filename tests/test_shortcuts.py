"""Speed never changes the answer: the shortcuts for reading and answering rows, against the long way."""

import threading
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from projects import examples_to_try, prepare
from scipy import special

import steadfit
from steadfit import logits, machine
from steadfit.data.read.tables import notation, values
from steadfit.data.read.tables.categories import read_categories
from steadfit.data.read.tables.table import Table, table_from_frame
from steadfit.errors import UserError
from steadfit.models.trained.loader import read_manifest
from steadfit.models.trained.served import reader_for
from steadfit.schema.inputs import Column, ColumnFormat
from steadfit.stages.train.stage import train

CELLS = st.from_regex(r"(-?[0-9]{1,5}([.,][0-9]{1,4})?)?", fullmatch=True) | st.from_regex(r"\A[1-9]\.[0-9]{3}\Z")
MARKS = [{key: mark} for key in ("decimal_mark", "thousands_mark") for mark in ".,"]
UNITS = [{"unit": "mm", "decimal_mark": "."}, {"unit": "%", "needs_unit": True}, {"unit": "$", "magnitudes": True}]
FORMATS = st.sampled_from([{}, *MARKS, *UNITS])


def read(table, written):
    try:
        column = Column(name="a", kind="number", format=ColumnFormat(**written))
        return values.read_columns(table, [column])["a"].to_numpy()
    except UserError as error:
        return str(error)


def read_the_long_way(table, written):
    with mock.patch.object(values, "_plain_numbers", return_value=None):
        return read(table, written)


@examples_to_try(60, 200)
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=3), FORMATS, st.sampled_from(["text", "semicolons"]))
@example([("1.234", "2,5")], {"decimal_mark": "."}, "semicolons")
@example([("1.234", "2")], {"decimal_mark": ","}, "text")
def test_plain_numbers_are_read_as_any_others_are(rows, written, origin):
    table = Table("t", pd.DataFrame(rows, columns=["a", "b"], dtype="str"), origin)
    np.testing.assert_equal(read(table, written), read_the_long_way(table, written))


@settings(max_examples=100)
@given(st.lists(st.floats(), min_size=1, max_size=3) | st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1), FORMATS)
def test_a_frames_numbers_are_those_that_their_text_gives(numbers, written):
    frame = pd.DataFrame({"a": numbers})
    plain = {"a"} if values.is_plain(Column(name="a", kind="number", format=ColumnFormat(**written))) else set()
    short = read(table_from_frame(frame, "t", as_numbers=plain), written)
    long = read_the_long_way(table_from_frame(frame, "t"), written)
    assert isinstance(short, str) == isinstance(long, str)
    if not isinstance(short, str):
        np.testing.assert_allclose(short, long, rtol=1e-15)


@given(
    st.lists(st.from_regex(notation.ISO_DATE.replace(r"\d", "[0-9]"), fullmatch=True) | st.dates().map(str), min_size=1)
)
@example(["2024-02-30"])
@example(["2024-02-29T23:59:59", ""])
@example(["1500-01-31"])
def test_plain_dates_are_read_as_any_others_are(texts):
    short = notation.date_readings(text := pd.Series(texts, dtype="str"))
    with mock.patch.object(notation, "ISO_DATE", "never"):
        np.testing.assert_allclose(short, notation.date_readings(text), rtol=1e-15)


@given(st.integers(0, 100), st.sampled_from([1, 1000]))
def test_logits_become_scipys_probabilities(seed, spread):
    x, weights = np.random.default_rng(seed).normal(0, spread, (3, 4, 5)), np.array([0.2, 0.3, 0.5])
    np.testing.assert_allclose(logits.log_softmax(x), special.log_softmax(x, -1), atol=1e-12)
    np.testing.assert_allclose(logits.log_mean(x, weights), special.logsumexp(x, 0, weights[:, None, None]), atol=1e-12)
    np.testing.assert_allclose(logits.sigmoid(x), special.expit(x), atol=1e-300)


def test_work_side_by_side_keeps_its_order_may_nest_and_passes_errors_on(monkeypatch):
    monkeypatch.setattr(machine, "allowed_threads", lambda: 2)
    together = threading.Barrier(2, timeout=30)

    def work(part):
        together.wait()
        return machine.thread_map(abs, [part, -part])

    with pytest.raises(ZeroDivisionError):
        machine.thread_map(lambda part: 1 / part, [1, 0])
    assert machine.thread_map(work, [1, 2, 3, 4]) == [[1, 1], [2, 2], [3, 3], [4, 4]]


def test_a_row_gets_one_answer_alone_and_among_thousands(untracked, monkeypatch):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"a": random.normal(size=3000), "b": random.choice([*"xyz"], 3000), "c": random.random(3000)})
    rows[:200].assign(y=(rows["a"] > 0) ^ (rows["b"] == "x")).to_csv("table.csv", index=False)
    run = {"dataset": "d", "recipe": "blend", "seeds": [0], "epochs": 2, "blend": {"forest": {"trees": 50}}}
    prepare({"d": {"source": "table.csv", "target": "y", "split": {"folds": 2}}}, {"a": run})
    train("a")
    monkeypatch.setattr(machine, "allowed_threads", lambda: 2)
    model, some = steadfit.load("a"), [0, 1023, 1024, 2999]
    alone = [model.predict_proba(rows.loc[[row]]) for row in some]
    np.testing.assert_allclose(pd.concat(alone), model.predict_proba(rows).loc[some], atol=1e-6)


def test_long_texts_and_many_categories_are_not_kept_in_memory():
    def read_new(number):
        read_categories(
            pd.Series([f"{number} " + "long " * 20_000, *(f"{number}-{index}" for index in range(50))], dtype="str")
        )

    read_new(-1)
    tracemalloc.start()
    for number in range(20):
        read_new(number)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 1_000_000  # the long texts alone are twice that


def test_a_json_number_may_have_decimals_where_the_source_had_points_between_thousands(untracked):
    Path("table.csv").write_text("income;y\n" + "".join(f"1.{200 + row}.500;{row % 2}\n" for row in range(40)))
    prepare({"d": {"source": "table.csv", "target": "y"}}, {"a": {"dataset": "d", "recipe": "logistic", "seeds": [0]}})
    train("a")
    _, batches = reader_for(read_manifest(Path("models/a"))).from_json(b'{"dataframe_records": [{"income": 52000.5}]}')
    assert next(batches).x["income"].tolist() == [52000.5]
