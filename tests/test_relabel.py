"""`relabel` gives examples their right targets, and the report keeps that from flattering a score."""

import html
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from projects import prepare
from ruamel.yaml import YAML
from test_exclude import arrays, folder
from test_image_tables import stored

from steadfit.errors import UserError
from steadfit.stages.compare.stage import compare
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train.stage import train

pytestmark = pytest.mark.usefixtures("workspace")
WRONG = [3, 50, 101, 160]


def table(**columns):
    """Two classes that are far apart, but for the labels in `WRONG`."""
    random = np.random.default_rng(0)
    is_large = np.arange(200) % 2 == 0
    size = random.normal(6 * is_large).round(3)
    kind = np.where(is_large ^ np.isin(range(200), WRONG), "large", "small")
    rows = {"part_id": [f"P{row:03}" for row in range(200)], "size": size, "noise": random.normal(size=200), "y": kind}
    pd.DataFrame(rows | columns).to_csv("parts.csv", index=False)
    return {"source": "parts.csv", "target": "y"}


@pytest.mark.parametrize("source", [table, folder, arrays])
def test_only_that_target_changes_and_no_example_moves(source):
    dataset = source()
    before, _ = stored(**dataset)
    names, folds, y, classes = before.examples["example"], before.folds, before.y, before.info.classes
    row = before.rows("test")[0]
    other = (y[row] + 1) % len(classes)
    after, findings = stored(**dataset, relabel={names[row]: classes[other].upper()})
    assert np.array_equal(after.folds, folds) and after.info.classes == classes
    assert np.array_equal(after.y, np.where(np.arange(len(y)) == row, other, y))
    assert "changes 1 of the targets, 1 of them in the test" in findings["relabelled"].message
    assert findings["relabelled"].items == [f"{names[row]}: {classes[y[row]]} → {classes[other]}"]


def test_a_number_or_a_list_of_labels_is_found_by_its_identifier():
    prices = [f"${1000 + 37 * row:,}" for row in range(200)]
    store, _ = stored(**table(y=prices), relabel={"P007": 1250.5, "P009": "$2,500"}, exclude=["row 2"])
    assert store.y[[5, 6, 7, 8]].tolist() == [1222, 1250.5, 1296, 2500]
    tags = ["a;b", "b", "c", "a"] * 50
    store, _ = stored(**table(y=tags), task="multilabel", relabel={"P000": ["C", "a"], "P001": [], "P002": "b;c"})
    assert store.y[:4].tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 1], [1, 0, 0]]


def test_a_mistyped_class_goes_with_its_last_example():
    store, _ = stored(**table(y=[*[1, 2] * 99, 1, 22]), task="classification", relabel={"P199": 2})
    assert (store.info.classes, store.info.class_values, store.y[-1]) == (["1", "2"], [1, 2], 1)


@pytest.mark.parametrize(
    ("columns", "relabel", "message"),
    [
        ({}, {"P999": "large"}, 'names "P999", which is no example'),
        ({}, {"P001": "larg"}, 'the class "larg", which no example has. Did you mean "large"'),
        ({}, {"P001": "large", "row 3": "small"}, "names one example twice"),
        ({}, {"P001": None}, 'needs a class, a number or a list of labels for "P001"'),
        ({}, ["P001"], "should give each example its right target"),
        ({"part_id": [f"P{row // 2:03}" for row in range(200)]}, {"P001": "large"}, 'fits "row 4", "row 5"'),
        ({"y": np.arange(200) / 7}, {"P001": "RIGHT_VALUE"}, "Write the right number there"),
    ],
)
def test_a_wrong_entry_is_named(columns, relabel, message):
    with pytest.raises(UserError, match=message):
        stored(**table(**columns), relabel=relabel)


def reproduce(dataset):
    shutil.rmtree("data", ignore_errors=True)
    prepare({"parts": dataset}, {"run": {"dataset": "parts", "recipe": "logistic"}})
    train("run")
    evaluate("run")
    compare()
    return pd.read_csv("reports/runs/run/predictions.csv").query("seed == 0").set_index("part_id")


def test_the_pages_ticks_mend_the_labels_and_the_report_compares_on_the_others(untracked):
    dataset = table()
    source = Path("parts.csv").read_bytes()
    before = reproduce(dataset)
    suspects = pd.read_csv("reports/runs/run/suspects.csv")
    marked = suspects[suspects["may_be_wrong"]]
    assert sorted(marked["part_id"]) == [f"P{row:03}" for row in WRONG]
    assert marked["size"].tolist() == pd.read_csv("parts.csv", index_col=0)["size"][marked["part_id"]].tolist()
    page = Path("reports/runs/run/index.html").read_text("utf-8")
    assert "Check 4 labels that may be wrong" in page and "4 of the 4 that suspects.csv marks" in page

    line = html.unescape(re.sub("</?span.*?>", "", re.search(r'<code class="paste">(relabel.*?)</code>', page)[1]))
    after = reproduce(dataset | YAML(typ="safe").load(line))
    assert (after["label"] == np.where(np.arange(200) % 2, "small", "large")).all()
    assert Path("parts.csv").read_bytes() == source
    now, then = ((side["label"] == side["predicted"]).drop(marked["part_id"]).mean() for side in (after, before))
    expected = f"196 test examples that nobody relabelled, run scores {now:.2%} accuracy, against {then:.2%} before."
    for _ in range(2):  # a second comparison of the same models says the same
        for report in ("index.html", "summary.md"):
            text = Path("reports", report).read_text("utf-8")
            assert expected in text and "changes 4 of the targets, 4 of them in the test" in text
        compare()
    assert "Settle the warning" not in Path("reports/runs/run/index.html").read_text("utf-8")

    shutil.rmtree("build/last-answers")  # as in a fresh clone
    compare()
    assert f"run scores {now:.2%} accuracy.\n" in Path("reports/summary.md").read_text("utf-8")
