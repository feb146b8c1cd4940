"""The labels that may be wrong, and what leaving unsure answers empty would gain."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from handmade import HOSTILE, held_out, make_run, make_store
from hypothesis import example, given
from hypothesis import strategies as st
from ruamel.yaml import YAML
from scipy.special import softmax

from steadfit.data.store import Store
from steadfit.errors import setting_line
from steadfit.models.trained.predictor import Predictor
from steadfit.report.wording import coverage
from steadfit.stages.evaluate.sections import abstention
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.evaluate.suspects import find_suspects

REPORT = Path("reports/runs/run")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_yaml(text):
    return YAML(typ="safe", pure=True).load(text)


def test_the_file_and_the_page_rank_held_out_examples_by_the_mean_probability_of_their_label():
    store = make_store("data", ["=1+1", HOSTILE, "eel"])
    names = np.array([f'={index}, "a": #b' for index in range(600)])
    store.examples.assign(example=names).to_parquet(store.folder / "examples.parquet")
    weights = make_run("run", "data", noise=0.8)
    evaluate("run")

    mean = np.mean([softmax(store.x.to_numpy() @ matrix.T, axis=1) for matrix in weights.values()], axis=0)
    rows = [
        row for row in np.argsort(mean[np.arange(600), store.y]) if row >= 200 and mean[row].argmax() != store.y[row]
    ]
    written, classes = pd.read_csv(REPORT / "suspects.csv"), np.array(["'=1+1", HOSTILE, "eel"])
    assert list(written)[:5] == ["example", "label", "predicted", "confidence", "may_be_wrong"] and len(rows) > 12
    assert written["example"].tolist() == [f"'{name}" for name in names[rows]]
    assert written["label"].tolist() == classes[store.y[rows]].tolist()
    assert written["predicted"].tolist() == classes[mean[rows].argmax(1)].tolist()
    np.testing.assert_allclose(written["confidence"], mean[rows].max(1), atol=2e-6)

    page = (REPORT / "index.html").read_text("utf-8")
    line = html.unescape(re.sub("</?span.*?>", "", re.search(r'<code class="paste">(exclude.*?)</code>', page)[1]))
    offered, unlikely = read_yaml(line)["exclude"], names[rows][mean[rows, store.y[rows]] < 0.2].tolist()
    assert offered and offered == [name for name in unlikely if name in offered]
    assert "The 400 validation and test examples were checked, and the 200 training examples could not be" in page


def answers_of(labels, of_label):
    """Log-probabilities of two classes, for one seed."""
    return np.log(np.where(np.eye(2, dtype=bool)[labels], np.c_[of_label], 1 - np.c_[of_label]))[None]


def test_training_answers_join_the_ranking():
    store = make_store("data", ["a", "b"], 2)
    log_probs = {"val": answers_of(store.y[2:4], [0.3, 0.9]), "test": answers_of(store.y[4:], [0.8, 0.1])}
    first, second = store.y[:2]
    training = [[1 - first, 0.8, 0.2], [second, 0.7, 0.7]]
    found = find_suspects(store, log_probs, np.array(training, np.float32))
    assert found.ranked["row"].tolist() == [5, 0, 2]
    assert found.ranked["of_label"].tolist() == pytest.approx([0.1, 0.2, 0.3])
    assert coverage(found, None).startswith("All 6 examples")


def test_under_folds_each_example_counts_once_by_its_test_answer():
    folder = make_store("data", ["a", "b"], 2).folder
    np.save(folder / "folds.npy", np.array([np.roll([0, 0, 1, 1, 2, 2], 2 * fold) for fold in range(3)], np.int8))
    store = Store(folder)
    log_probs = {"val": answers_of(store.y, [0.01] * 6), "test": answers_of(store.y, [0.9, 0.4, 0.9, 0.2, 0.9, 0.6])}
    found = find_suspects(store, log_probs, None)
    assert (found.ranked["row"].tolist(), found.covered, found.uncovered) == ([3, 1], 6, 0)


def test_with_no_suspect_the_file_has_only_its_header():
    store = make_store("data", ["a", "b"], 10)
    np.save(store.folder / "x.npy", 9 * np.eye(2)[store.y])
    make_run("run", "data", seeds=[0])
    evaluate("run")
    columns = ["example", "label", "predicted", "confidence", "may_be_wrong", "sign of a", "sign of b"]
    assert (REPORT / "suspects.csv").read_text("utf-8-sig") == f"{','.join(columns)}\n"
    assert "exclude: [" not in (REPORT / "index.html").read_text("utf-8")


@given(st.lists(st.text(), min_size=1, max_size=4))
@example(["007", "null", "a, b]", "it's #1: \\", "猫 😀\x85\u2028", "a b " * 50])
def test_the_line_to_paste_reads_back_as_the_names(names):
    line = setting_line("exclude", names)
    assert len(line.splitlines()) == 1 and read_yaml(line) == {"exclude": names}


@pytest.mark.parametrize("offsets", [(0, 0), (0, 2)])
def test_accuracy_by_confidence_is_that_of_the_models_answers(offsets):
    store = make_store("data", ["a", "b"])
    weights = make_run("run", "data", seeds=[0])[0]
    predictor = Predictor(Path("models/run"))
    predictor.folds[0].decision[:] = predictor.decision[:] = offsets
    x, labels = held_out(store, "val")
    probabilities = softmax(x @ weights.T, axis=1)
    predicted = predictor.task.choose(probabilities, predictor.decision)
    answered = probabilities[np.arange(200), predicted] >= 0.8
    found = abstention(store, "val", np.log(probabilities), predictor)
    right = predicted == labels
    recall = (right & answered)[labels == 1].mean()  # an empty answer finds nothing
    assert found.levels[0.8] == pytest.approx((answered.mean(), right[answered].mean(), recall))
    assert found.levels[0] == tuple(found.curve[-1]) == (1, right.mean(), right[labels == 1].mean())
    assert found.curve[0, 0] == pytest.approx(0.05, abs=0.006)
