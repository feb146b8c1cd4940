"""Knowing when not to answer: a table's unfamiliar rows, and what `predict` makes of them and of low confidence."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from handmade import make_run, make_store
from hypothesis import given
from hypothesis import strategies as st
from projects import ROOT

from steadfit.commands.predict import predict
from steadfit.errors import UserError
from steadfit.inputs.image import kind as familiar
from steadfit.inputs.registry import input_kind
from steadfit.inputs.table.encoding import fit_encoding
from steadfit.inputs.table.usual import unfamiliar_rows
from steadfit.models.trained.loader import read_manifest
from steadfit.models.trained.manifest import MANIFEST
from steadfit.schema.inputs import StoredTable, TableInput
from steadfit.targets import Targets
from steadfit.tasks.registry import stored_targets

KINDS = {"mass": "number", "seen": "date", "island": "category", "ship": "category", "ringed": "boolean"}
TRAINING = pd.DataFrame(
    {
        "mass": np.linspace(2700, 6300, 100),
        "seen": np.linspace(19_000, 19_400, 100),
        "island": pd.Categorical(["Dream", "Biscoe"] * 50),
        "ship": pd.Categorical(["Beagle"] * 90 + list("abcdefghij")),
        "ringed": np.arange(100.0) % 2,
    }
)
PLAIN = {"mass": 4000.0, "seen": 19_100.0, "island": "Dream", "ship": "Beagle", "ringed": 1.0}
OUT = Path("out.csv")


def fitted(frame):
    table = StoredTable(columns=[{"name": name, "kind": KINDS[name]} for name in frame])
    spec = fit_encoding(table, frame, Targets.of("classes", np.zeros(len(frame), int)))
    return TableInput.model_validate_json(spec.model_dump_json())


def flagged(change, *trainings):
    row = pd.DataFrame([PLAIN | change]).astype({"island": "category", "ship": "category"})
    return unfamiliar_rows(row, [*map(fitted, trainings or [TRAINING])]).item()


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, False),
        ({"mass": 4.0}, True),
        ({"mass": 8099.0}, False),
        ({"mass": 8101.0}, True),
        ({"seen": 30_000.0}, False),
        ({"seen": 0.0}, True),
        ({"island": "Atlantis"}, True),
        ({"island": "DREAM"}, False),
        ({"ship": "Endurance"}, False),
        ({"mass": np.nan, "island": ""}, False),
        ({"mass": np.nan, "island": "", "ringed": np.nan}, True),
    ],
)
def test_only_a_row_far_outside_training_is_unfamiliar(change, expected):
    assert flagged(change) is expected


def test_a_few_rows_do_not_close_a_set_of_categories():
    assert not flagged({"island": "Atlantis"}, TRAINING[::9])


def test_empty_cells_are_familiar_where_training_had_them():
    sparse = TRAINING.copy()
    sparse.loc[:20, ["mass", "seen", "ringed"]] = np.nan
    assert not flagged({"mass": np.nan, "island": "", "ringed": np.nan}, sparse)


def test_most_folds_must_agree():
    wide = TRAINING.assign(mass=np.linspace(0, 9000, 100))
    assert flagged({"mass": 4.0}, TRAINING, TRAINING, wide)
    assert not flagged({"mass": 4.0}, TRAINING, wide, wide)


@given(st.lists(st.floats(-1e300, 1e300), min_size=2, max_size=20, unique=True))
def test_a_number_seen_in_training_is_familiar(values):
    frame = pd.DataFrame({"mass": values})
    assert not unfamiliar_rows(frame, [fitted(frame)]).any()


@pytest.fixture
def model(tmp_path, monkeypatch):
    """The rows of new.csv are sure, unsure, and far off."""
    monkeypatch.chdir(tmp_path)
    store = make_store("data", ["a", "b"], 50, identifiers={"unfamiliar": "n{}"})
    make_run("run", "data", seeds=[0])
    folder, stored, rows = Path("models/run"), store.info.input, store.rows("train")
    spec = input_kind(stored).fit(stored, store.x, rows, stored_targets(store, rows), [])
    read_manifest(folder).model_copy(update={"inputs": [spec]}).write(folder / MANIFEST)
    Path("new.csv").write_text("unfamiliar,sign of a,sign of b\nx,3,0\ny,1,1.2\nz,0,500\n")


def answers(run="run", path="new.csv", min_confidence=None):
    predict(run, [Path(path)], OUT, None, "utf-8", min_confidence)
    return pd.read_csv(OUT, dtype=str, keep_default_na=False)


def test_predict_flags_rows_and_leaves_unsure_answers_empty(model, capsys):
    every = answers()
    assert list(every) == ["example", "predicted", "confidence", "source_unfamiliar", "p_a", "p_b", "unfamiliar"]
    assert every["unfamiliar"].tolist() == ["false", "false", "true"]
    assert every["predicted"].tolist() == ["a", "b", "b"]
    assert "Left empty" not in capsys.readouterr().out
    pd.testing.assert_frame_equal(answers(min_confidence=0.9), every.assign(predicted=["a", "", "b"]))
    assert capsys.readouterr().out.splitlines()[1:] == [
        "Left empty, with a confidence below 0.9: 1 of 3",
        "Flagged unfamiliar, as far from the training examples: 1 of 3",
    ]


def test_the_printed_table_does_the_same_and_keeps_the_counts_apart(model, capsys):
    predict("run", [Path("new.csv")], None, None, "utf-8", 0.9)
    output = capsys.readouterr()
    rows = [line.split()[2:] for line in output.out.splitlines()[2:]]
    assert [(row[:-5], row[-1]) for row in rows] == [(["a"], "false"), ([], "false"), (["b"], "true")]
    assert output.err.count("1 of 3") == 2


@pytest.mark.parametrize("value", [90, -0.1, float("nan")])
def test_min_confidence_is_a_probability(model, value):
    with pytest.raises(UserError, match="from 0 to 1"):
        answers(min_confidence=value)
    assert not OUT.exists()


@pytest.mark.parametrize(("name", "inputs"), [("iris", "rows.csv"), ("digits", "images")])
def test_a_model_from_the_first_release_cannot_tell(model, capsys, name, inputs):
    saved = ROOT / "tests/fixtures/format-1" / name
    assert set(answers(str(saved / "model"), saved / inputs)["unfamiliar"]) == {""}
    assert "unfamiliar" not in capsys.readouterr().out


@pytest.mark.parametrize("sizes", [(20, 1), (2, 2)])
def test_no_centre_is_a_single_image(sizes):
    x = np.random.default_rng(0).integers(256, size=(sum(sizes), 4, 4, 1), dtype=np.uint8)
    rows, pixels = np.arange(len(x)), lambda images: images.reshape(len(images), -1) - 128.0
    centres = familiar.fit_familiar(x, pixels, np.repeat([0, 1], sizes), rows, rows).centres
    assert familiar.distances(familiar.directions(pixels(x)), centres).min() > 0.1
