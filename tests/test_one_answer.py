"""Every way to use a table's model gives the answer that `predict` gives for the same cells, or refuses."""

import csv
import io
import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from projects import ROOT, examples_to_try, prepare, training_alone
from starlette.testclient import TestClient

import steadfit
from steadfit.commands.predict import predict
from steadfit.commands.serve import application
from steadfit.errors import UserError
from steadfit.models.trained.served import Served
from steadfit.stages.train.stage import train
from steadfit.tracking.model import save_mlflow_model

pytestmark = pytest.mark.slow

MODEL = Path("models/a")
LONG, LONGER = str(2**53), str(2**53 + 1)  # one and the same float
TRAINED = {  # the categories
    "region": ["NA", "EU", "null", ""],
    "code": ["007", "7", "1.10", "1.1", "2", "x"],
    "grade": ["007", "1.10", "2", "3.5", ""],
    "account": [LONG, LONGER, "5", ""],
}
AWKWARD = ["", "NA", "007", "7", "1.10", "1.1", "2.0", "2", "1e2", "1.234", LONG, LONGER]
CELLS = {name: [*known, *AWKWARD, " eu ", "#N/A"] for name, known in TRAINED.items()} | {
    "sex": ["", "NA", "m", "x"],
    "amount": [*AWKWARD, "-0.5", "1,5", "heavy", "1e999"],
    "paid": ["", "NA", "true", "false", "1", "0", "1.0", "2"],
    "seen": ["", "NA", "2021-03-04", "2021-03-04T17:30:00+02:00", "13/02/2021", "2021", "20210304"],
    "share": ["", "25%", "12.5%", "25"],
    "stay": ["26:30:00", "2"],
}
PLAIN = {"region": "EU", "code": "x", "grade": "2", "account": "5", "amount": "3"}
PLAIN |= {"paid": "true", "seen": "2021-03-04", "share": "25%", "stay": "", "sex": "f"}
JSON_VALUE = re.compile(r"true|false|-?(0|[1-9]\d*)(\.\d+)?(e\d+)?")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("one-answer"), np.random.default_rng(0)
    shutil.copytree(ROOT / "conf", folder / "conf")
    columns = {name: random.choice(known, 300) for name, known in TRAINED.items()} | {
        "amount": random.normal(5, 3, 300).round(2),
        "paid": random.random(300) < 0.5,
        "sex": ["f", "m", "NA"] * 100,
        "seen": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, 300), "D"),
        "share": [f"{value}%" for value in random.integers(0, 100, 300)],
        "stay": [f"{hours}:30:00" if hours % 3 else "" for hours in random.integers(0, 48, 300)],
    }
    # Each category has an effect of its own, so that misreading one changes the answer.
    effect = sum(pd.Index(known).get_indexer(columns[name]) - (len(known) - 1) / 2 for name, known in TRAINED.items())
    columns["kind"] = np.where(effect + random.logistic(0, 2, 300) > 0, "gull", "tern")
    pd.DataFrame(columns).to_csv(folder / "rows.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", list(sys.path))  # MLflow adds the model's copy of the source
        source = {"source": "rows.csv", "target": "kind", "types": dict.fromkeys(TRAINED, "category")}
        source["split"] = {"folds": 2}  # so that each way must also take the mean of the folds
        prepare({"rows": source}, {"a": {"dataset": "rows", "recipe": "dense", "seeds": [0], "epochs": 10}})
        with training_alone():
            train("a")
        yield folder


@pytest.fixture(scope="module")
def logged(folder):
    import mlflow

    save_mlflow_model(MODEL, folder / "logged")
    return mlflow.pyfunc.load_model(str(folder / "logged"))


@pytest.fixture(scope="module")
def loaded(folder):
    return steadfit.load("a")


@pytest.fixture(scope="module")
def client(folder):
    with TestClient(application(Served(MODEL))) as client:
        yield client


def as_csv(rows):
    writer = csv.DictWriter(text := io.StringIO(), list(PLAIN))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_json(rows):
    """Whatever can be a number, a boolean or null is one, with its digits as they are."""

    def value(cell):
        return cell if JSON_VALUE.fullmatch(cell) else json.dumps(cell or None)

    records = (", ".join(f'"{name}": {value(cell)}' for name, cell in row.items()) for row in rows)
    return "[" + ", ".join("{" + record + "}" for record in records) + "]"


def of_gull(answers):
    return [row["confidence"] if row["predicted"] == "gull" else 1 - row["confidence"] for row in answers]


def by_predict(rows):
    """Like those below, this gives each row's probability of a gull, or None if it refuses any row."""
    Path("new.csv").write_text(as_csv(rows), newline="")
    try:
        predict("a", [Path("new.csv")], Path("out.csv"), None, "utf-8")
    except UserError:
        return None
    answers = pd.read_csv("out.csv")["p_gull"]
    return None if answers.hasnans else answers.tolist()


def by_load(loaded, rows):
    try:
        return loaded.predict_proba(rows)["gull"].tolist()
    except UserError:
        return None


def by_mlflow(logged, frame):
    try:
        return of_gull(logged.predict(frame).to_dict("records"))
    except UserError:
        return None


def by_server(client, media_type, body):
    answer = client.post("/invocations", content=body, headers={"Content-Type": media_type})
    assert answer.status_code in (200, 400)
    return of_gull(answer.json()["predictions"]) if answer.status_code == 200 else None


CHANGE = st.sampled_from([(name, cell) for name, cells in CELLS.items() for cell in cells])
ROWS = st.lists(
    st.lists(CHANGE, min_size=1, max_size=3).map(lambda changes: PLAIN | dict(changes)), min_size=1, max_size=3
)


@pytest.mark.filterwarnings("ignore:In .* rows, column")
@examples_to_try(4, 15)
@given(ROWS)
@example([PLAIN])
@example([PLAIN | {"grade": "NA", "amount": "NA"}])
@example([PLAIN | {"region": "NA"}, PLAIN | {"region": ""}])
@example([PLAIN | {"code": "007", "grade": "007", "amount": "007"}, PLAIN | {"code": "7"}])
@example([PLAIN | {"code": "1.10", "grade": "1.10", "amount": "1.10"}])
@example([PLAIN | {"code": "2.0", "grade": "2.0", "amount": "2.0"}])
@example([PLAIN | {"account": LONGER, "amount": LONGER}, PLAIN | {"account": "", "amount": ""}])
def test_every_way_gives_predicts_answer_or_refuses(logged, loaded, client, rows):
    expected, typed = by_predict(rows), json.loads(as_json(rows))
    texts = pd.DataFrame(rows)
    always = {  # these get the cells as they were written, so they have no reason to refuse more
        "CSV": by_server(client, "text/csv", as_csv(rows)),
        "a frame of text": by_mlflow(logged, texts),
        "load with a frame of text": by_load(loaded, texts),
        "load with a path": by_load(loaded, "new.csv"),
        "JSON text": by_server(client, "application/json", json.dumps({"dataframe_records": rows})),
        "JSON values": by_server(client, "application/json", f'{{"dataframe_records": {as_json(rows)}}}'),
    }
    may_refuse = {
        "a frame of objects": by_mlflow(logged, pd.DataFrame(typed, dtype=object)),
        "load with a frame of objects": by_load(loaded, pd.DataFrame(typed, dtype=object)),
    }
    if expected is None:
        assert list(always.values()) == [None] * len(always)
        return
    for way, answers in (always | may_refuse).items():
        if answers is not None or way in always or rows == [PLAIN]:
            assert answers == pytest.approx(expected, abs=1e-5), way

    frame = pd.read_csv(io.StringIO(as_csv(rows)))
    guessed = by_mlflow(logged, frame)
    assert by_load(loaded, frame) == (guessed and pytest.approx(guessed, abs=1e-5))
    if guessed:
        # pandas empties a cell that says NA. Where the model has no such category, nothing shows that it did.
        emptied = [row | {name: "" for name in TRAINED if row[name] == "NA" and name != "region"} for row in rows]
        assert guessed == pytest.approx(expected if emptied == rows else by_predict(emptied), abs=1e-5)
    else:
        assert rows != [PLAIN]


def test_where_the_source_wrote_na_for_empty_plain_pandas_gets_predicts_answer(loaded):
    rows = [PLAIN | {"sex": cell} for cell in ("NA", "", "unseen")]
    expected = by_predict(rows)
    assert expected[0] == expected[1] != expected[2]
    assert by_load(loaded, pd.read_csv("new.csv")) == pytest.approx(expected, abs=1e-5)


def test_a_bad_row_changes_no_other_answer(folder):
    good = [PLAIN | {"amount": str(amount)} for amount in range(3)]
    expected = by_predict(good)
    assert by_predict([PLAIN | {"share": "25"}, good[0], PLAIN | {"paid": "2", "seen": "soon"}, *good[1:]]) is None
    answers = pd.read_csv("out.csv")["p_gull"]
    assert answers.isna().tolist() == [True, False, True, False, False]
    assert answers.dropna().tolist() == expected


def test_mlflow_and_the_server_give_predicts_columns(logged, client):
    rows = [PLAIN, PLAIN | {"amount": "5000"}]
    by_predict(rows)
    expected = pd.read_csv("out.csv").drop(columns="example")
    assert expected["unfamiliar"].tolist() == [False, True]
    assert logged.metadata.signature.outputs.input_names() == list(expected)
    served = client.post("/invocations", json={"dataframe_records": rows}).json()["predictions"]
    for answers in (logged.predict(pd.DataFrame(rows)), pd.DataFrame(served)):
        pd.testing.assert_frame_equal(answers, expected, atol=1e-5, rtol=0)


def test_the_model_tells_the_awkward_categories_apart(folder):
    """Or else the ways could agree while misreading them."""
    for name, known in TRAINED.items():
        answers = by_predict([PLAIN | {name: cell} for cell in [*known, "unseen"]])
        assert np.diff(sorted(answers)).min() > 1e-4, name


def test_the_servers_own_example_is_answered(client):
    described = client.get("/inputs").json()
    assert {column["name"]: column["type"] for column in described["inputs"]}.items() >= {"stay": "duration"}.items()
    assert client.post("/invocations", json=described["example"]).status_code == 200


def test_a_float32_category_survives_mlflows_signature(logged):
    rows = [PLAIN | {"grade": "1.10"}]
    frame = pd.DataFrame(rows).astype({"grade": "float32"})
    assert by_mlflow(logged, frame) == pytest.approx(by_predict(rows), abs=1e-5)


@pytest.mark.parametrize("index", [None, lambda frame: frame.index // 7, lambda frame: [frame["kind"], frame.index]])
def test_answers_land_on_their_own_rows_of_a_filtered_frame(logged, index):
    frame = pd.read_csv("rows.csv", dtype=str, keep_default_na=False)
    frame["expected"] = logged.predict(frame)["confidence"]
    frame = frame[frame["paid"] == "True"].iloc[::-1]
    frame = frame.set_index(index(frame)) if index else frame
    frame["confidence"] = logged.predict(frame)["confidence"]
    assert frame["confidence"].tolist() == pytest.approx(frame["expected"].tolist(), abs=1e-6)


def test_every_way_warns_of_a_changed_unit(logged, loaded, client, capsys, caplog):
    usual = PLAIN | {"stay": "26:30:00"}
    rows, warning = [usual | {"amount": "5000"}] * 30, 'In 30 of 30 rows, column "amount" is outside'
    by_predict(rows)
    assert f"warning: new.csv: {warning}" in capsys.readouterr().err
    with pytest.warns(UserWarning, match=warning):
        logged.predict(pd.DataFrame(rows))
    with pytest.warns(UserWarning, match=warning):
        loaded.predict(pd.DataFrame(rows))
    assert warning in client.post("/invocations", json={"dataframe_records": rows}).json()["warnings"][0]
    assert warning in caplog.text
    assert "warnings" not in client.post("/invocations", json={"dataframe_records": [usual] * 30}).json()
