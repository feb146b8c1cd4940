"""A column that names people is the group and never an input, and nothing that is shared holds its cells."""

import json
from contextlib import chdir
from pathlib import Path
from shutil import copy, copytree

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from faker import Faker
from image_samples import listed
from projects import ROOT, prepare
from test_table_audit import NOISE, N, Y, examples_of, finding, fit, with_column

import steadfit
from steadfit.commands.export.export import export
from steadfit.commands.predict import predict
from steadfit.commands.score.score import score
from steadfit.stages.compare.stage import compare
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train.stage import train
from steadfit.tracking.sync import sync

NOTES = ["ask Dr Weiss 555-0142", "her sister picks up", "write to the.nurse@example.org"]
PLANS = ["Month-to-month", "One Year", "Straße", "Café crème", "7", "a.b (c)"]
SPELLINGS = ["MONTH-TO-MONTH", " one  year\xa0", "STRASSE", "Cafe\u0301 cre\u0300me", "007", "７", "7.0", "#N/A", ""]


def fake(kind, count=40, locale="en_US"):
    faker = Faker(locale)
    faker.seed_instance(0)
    return [getattr(faker.unique, kind)() for _ in range(count)]


NAMES = [f"{first} {last}" for first, last in zip(fake("first_name"), fake("last_name"), strict=True)]


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("x", NAMES),
        ("x", [name.upper() for name in NAMES]),
        ("x", [", ".join(name.split()[::-1]) for name in NAMES]),
        ("x", [f"Dr {name.split()[1]}" for name in NAMES]),
        ("x", fake("first_name")),
        ("x", fake("email")),
        ("x", fake("phone_number")),
        ("x", [f"{7 * n + 1} {name.split()[1]} Street" for n, name in enumerate(NAMES)]),
        *(("x", fake("name", locale=locale)) for locale in ("de_DE", "ru_RU", "zh_CN")),
        ("Patient", fake("word")),
        ("last_name", fake("word")),
        ("store manager", NAMES),
        ("Home Address", fake("street_address")),
        ("Name of patient", fake("word")),
        ("x", [f"{name} ({number})" for number, name in enumerate(NAMES)]),
        ("Phone number", [5550100000 + 7919 * n for n in range(40)]),
    ],
    ids=range(18),
)
def test_people_are_the_group_whatever_the_header(header, values):
    examples = with_column(header, np.repeat(values, N // 40))
    encoded, _ = fit(examples)
    assert encoded.input.column_names == list(encoded.cells) == ["noise"]
    assert pd.factorize(np.array(listed(examples, "group")))[0].tolist() == [row // 5 for row in range(N)]
    assert finding(examples, "people").items == [header]


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("x", ["New York", "Los Angeles", "San Diego", "San Jose", "Las Vegas"]),
        ("x", ["Toyota Corolla", "Ford Focus", "Honda Civic", "Ford Fiesta", "Opel Astra"]),
        ("x", ["Rose", "Lily", "Iris", "Daisy", "Violet"]),
        ("x", ["100-1000", "500-1999", "2000-2999", "3000-9999", "10000-20000"]),
        ("x", [f"{n}0000 - {n}9999" for n in range(1, 21)]),
        ("x", [f"Ward {letter}" for letter in "ABCDE"]),
        ("x", ["2 wheel drive", "4 wheel drive"]),
        ("subject", fake("word")),
        ("mobile", fake("word")),
        ("x", fake("job")),
        ("x", fake("country")),
        ("county", fake("last_name")),
        ("product name", fake("word")),
        ("customer", ["new", "returning", "lapsed", "trade", "staff"]),
    ],
    ids=range(14),
)
def test_other_categories_stay_inputs(header, values):
    examples = with_column(header, np.repeat(values, N // len(values)))
    assert fit(examples)[0].input.column_names == ["noise", header] and listed(examples, "group") is None


def test_keep_makes_people_an_input_and_no_groups_does_not():
    names = np.repeat(NAMES, N // 40)
    assert fit(with_column("x", names, keep=["x"]))[0].input.columns[1].categories == sorted(NAMES)
    assert fit(with_column("x", names, group=False))[0].input.column_names == ["noise"]


def test_types_overrules_the_guess():
    examples = with_column("x", np.repeat(NAMES, N // 40), types={"x": "category"})
    assert fit(examples)[0].input.column_names == ["noise", "x"] and listed(examples, "group") is None


@pytest.mark.parametrize(
    ("header", "other", "count"), [("who", "nurse", 25), ("who", "device_id", 30), ("patient", "nurse", 50)]
)
def test_the_group_is_those_whom_the_rows_are_about(header, other, count):
    values = np.random.default_rng(0).choice(fake("name", count, "de_DE") if other == "nurse" else count, N)
    examples = examples_of(**{"noise": NOISE, header: np.repeat(NAMES, N // 40), other: values, "y": Y})
    assert finding(examples, "groups").items == [header]


def test_a_note_in_the_target_an_identifier_or_two_categories_is_not_stored():
    note = "ask Anna Weiss about the test"
    columns = {"id": [f"P{n:03}" for n in range(N)], "plan": ["a", "b"] * (N // 2), "y": list(Y)}
    for name, rows in {"id": [0], "plan": [1, 2], "y": [3]}.items():
        for row in rows:
            columns[name][row] = note
    examples = examples_of(noise=NOISE, **columns)
    encoded, _ = fit(examples)
    assert set(listed(examples, "target")) == {"stay", "leave"} and finding(examples, "notes_as_classes").items == [
        "row 4"
    ]
    assert "Weiss" not in encoded.cells.to_csv() + encoded.input.model_dump_json()


@pytest.fixture(scope="module")
def clinic(tmp_path_factory, empty_store):
    """Six visits of each person, whose result is pure noise."""
    folder, random = tmp_path_factory.mktemp("clinic"), np.random.default_rng(0)
    person = random.permutation(np.arange(240) // 6)
    rows = pd.DataFrame(
        {
            "seen by": random.choice(fake("name", 6, "de_DE"), 240),
            "who": np.array(NAMES)[person],
            "contact": np.array(fake("email"))[person],
            "login": np.array([f"zq{'xkvw'[n % 4]}{chr(97 + n // 4)}q" for n in range(40)])[person],
            "weight": random.normal(70, 10, 240).round(1).astype(str),
            "plan": random.choice([*PLANS, *SPELLINGS[:6]], 240),
            "result": random.permutation(["no", "yes"] * 20)[person],
        }
    )
    rows.loc[0, "weight"], rows.loc[person == 3, "plan"] = NOTES[:2]
    rows.loc[np.flatnonzero(person != 3)[:4], "plan"] = NOTES[2]
    source = tmp_path_factory.mktemp("source") / "visits.csv"
    rows.to_csv(source, index=False)
    copytree(ROOT / "conf", folder / "conf")
    copy(empty_store, folder)
    with chdir(folder):
        run = {"dataset": "d", "recipe": "logistic", "seeds": [0], "threshold": {"cost": 3}}
        prepare({"d": {"source": str(source), "target": "result"}}, {"a": run})
        train("a")
        evaluate("a")
        compare()
        sync()
        export("a", Path("exported"))
    return folder, source, rows


def test_labels_that_are_noise_score_chance_and_no_person_is_in_two_folds(clinic):
    folder, _, rows = clinic
    assert json.loads((folder / "reports/comparison.json").read_bytes())["d"]["scores"]["a"]["at_chance"]
    tested = pd.read_csv(folder / "reports/runs/a/predictions.csv")
    assert set(tested["fold"].groupby(rows["who"]).nunique()) == {1}


def test_no_file_of_the_project_holds_a_name_an_address_or_a_note(clinic):
    folder, _, rows = clinic
    private = {*NOTES, *rows[["seen by", "who", "contact", "login"]].to_numpy().ravel()}
    files = [path for path in folder.rglob("*") if path.is_file() and "code" not in path.parts]
    assert {"model.onnx", "MLmodel", "cells.parquet", "index.html", "mlflow.db"} <= {path.name for path in files}
    for path in files:
        content = pd.read_parquet(path).to_csv().encode() if path.suffix == ".parquet" else path.read_bytes()
        assert not [text for text in private if text.lower().encode() in content.lower()], path


def test_the_model_still_reads_and_recognises_its_own_source(clinic, tmp_path):
    folder, source, rows = clinic
    predict(str(folder / "models/a"), [source], tmp_path / "answers.csv", None, "utf-8")
    answers = pd.read_csv(tmp_path / "answers.csv")
    assert answers["predicted"].notna().all() and answers["who"].tolist() == rows["who"].tolist()
    assert len(score(str(folder / "models/a"), source, tmp_path / "scored").seen.names) == len(rows)
    page = (tmp_path / "scored/index.html").read_text("utf-8")
    assert not [text for text in [*NAMES, *NOTES] if text in page]


def test_the_graph_takes_every_spelling_and_the_card_lists_the_values_and_the_threshold(clinic):
    folder, _, _ = clinic
    rows = pd.DataFrame({"plan": [*PLANS, *SPELLINGS, "aXb (c)", "70"], "weight": 70.0})
    expected = steadfit.load(folder / "models/a").predict_proba(rows).to_numpy()
    assert len(np.unique(expected[:, 0].round(5))) == len(PLANS) + 2  # and 007, and none of them
    feed = {"plan": rows["plan"].to_numpy(object), "weight": rows["weight"].to_numpy()}
    found = onnxruntime.InferenceSession(folder / "exported/model.onnx").run(["probabilities"], feed)[0]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    card = (folder / "exported/model-card.md").read_text("utf-8").lower()
    assert "month-to-month · one year" in card and "probability is above 0.25," in card
    assert "what the model holds" in card
