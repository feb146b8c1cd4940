"""The confusion matrix, the examples behind its cells, and the size of a page that shows them."""

from pathlib import Path

import numpy as np
import pytest
from handmade import make_run, make_store
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from steadfit.data.store import Store
from steadfit.inputs.interface import Preview
from steadfit.metrics import Predictions
from steadfit.report import pictures
from steadfit.report.answers import LISTED, describe_classes
from steadfit.report.cards import CardMaker
from steadfit.report.dataset_page import dataset_page
from steadfit.stages.evaluate.stage import evaluate

BUDGET = 1_500_000
# Noise compresses worse than any photo.
NOISE = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)


def describe(labels, predicted, classes, example=lambda index: Preview(str(index))):
    """Later examples are answered more surely."""
    log_probs = np.full((len(labels), classes), -9.0)
    log_probs[np.arange(len(labels)), predicted] = -1 / np.arange(1, len(labels) + 1)
    predictions = Predictions(np.array(labels), log_probs, np.array(predicted))
    return describe_classes([f"c{i}" for i in range(classes)], predictions, CardMaker(example))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=40))
def test_the_counts_and_scores_are_scikit_learns_and_each_cell_holds_its_own_examples(pairs):
    labels, predicted = zip(*pairs, strict=True)
    answers = describe(labels, predicted, 4)
    assert (answers.counts == metrics.confusion_matrix(labels, predicted, labels=range(4))).all()
    expected = metrics.precision_recall_fscore_support(labels, predicted, labels=range(4), zero_division=np.nan)
    np.testing.assert_allclose([row[1:] for row in answers.by_class], np.transpose(expected))
    assert set(answers.cells) == set(pairs)
    surest = list(reversed(list(enumerate(pairs))))
    for key, cell in answers.cells.items():
        members, shown = [str(index) for index, pair in surest if pair == key], [card.name for card in cell.cards]
        assert shown == members if key[0] != key[1] else (shown[0], shown[-1]) == (members[0], members[-1])
    assert [card.name for card in answers.mistakes] == [str(i) for i, pair in surest if pair[0] != pair[1]][:8]


def test_the_largest_confusion_gets_the_most_photos_and_the_rest_are_named(monkeypatch):
    monkeypatch.setattr(pictures, "example_picture", lambda pixels: "x" * 20_000)
    pairs = [(3, 0)] + [(1, 2)] * 10 + [(2, 1)] * 40
    answers = describe(*zip(*pairs, strict=True), 4, lambda index: Preview(str(index), NOISE))
    assert list(answers.cells) == [(2, 1), (1, 2), (3, 0)]
    large, middling, small = answers.cells.values()
    assert large.size > len(large.cards) > len(middling.cards) > len(small.cards) == 1
    assert [card.name for card in large.cards] + large.names == [str(index) for index in range(50, 10, -1)]


def test_with_many_classes_the_commonest_confusions_are_listed_and_the_rest_counted():
    pairs = [(label, (label + 1) % 500) for label in range(500)] + [(499, 0)]
    answers = describe(*zip(*pairs, strict=True), 500)
    assert next(iter(answers.cells)) == (499, 0) and (len(answers.cells), answers.unlisted) == (LISTED, 500 - LISTED)


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "side"), [(20, 5), (1000, 32)])
def test_pages_of_photos_stay_within_the_budget(tmp_path, monkeypatch, classes, side):
    monkeypatch.chdir(tmp_path)
    store = make_store("data", [f"species number {index}" for index in range(classes)], 600, side=side)
    make_run("run", "data", seeds=[0], noise=3)
    name = "validation/a-folder/0a1b2c3d-0a1b-2c3d-4e5f-0a1b2c3d4e5f-{}.jpg"
    with monkeypatch.context() as patch:
        patch.setattr(Store, "preview", lambda store, row: Preview(name.format(row), NOISE))
        evaluate("run")
    assert BUDGET / 2 < Path("reports/runs/run/index.html").stat().st_size < BUDGET
    (store := Store(store.folder)).__dict__["x"] = np.broadcast_to(NOISE, (1800, *NOISE.shape))
    assert BUDGET / 3 < len(dataset_page("data", store)) < BUDGET


@pytest.mark.slow
def test_a_column_in_the_runs_own_ignore_is_marked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_store("data", ["a", "b"], 20)
    make_run("run", "data", seeds=[0], ignore=["sign of b"])
    evaluate("run")
    page = Path("reports/runs/run/index.html").read_text("utf-8")
    assert "This run leaves out “sign of b”" in page
    assert '<dt>sign of b <small class="left-out">' in page and "<dt>sign of a</dt>" in page
