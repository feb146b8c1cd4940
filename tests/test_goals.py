"""A run is judged by what it asked for, a threshold makes no verdict, and advice can be taken."""

import json
import re
import runpy
from contextlib import chdir
from pathlib import Path
from shutil import copytree

import numpy as np
import pandas as pd
import pytest
from handmade import make_comparison, make_run, make_store
from hypothesis import given
from hypothesis import strategies as st
from projects import ROOT, long, prepare, training_alone
from scipy.special import log_expit
from sklearn.metrics import precision_recall_curve
from test_decisions import EXAMPLES, SHARES, arrays, overlapping

from steadfit import paths
from steadfit.commands.score.score import score as score_new
from steadfit.commands.tune.study import tune
from steadfit.metrics import Predictions
from steadfit.metrics.goals import Goal, goal_of
from steadfit.models.trained.loader import read_manifest
from steadfit.stages.compare.stage import compare
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train.stage import train

DATASET = {"rows": 9000, "metric": "accuracy"}
GOOD, POOR = {"dataset": "d", "recipe": "logistic", "seeds": [0]}, {"ignore": ["fever"]}
RUNS = {
    "plain": GOOD,
    "recall": GOOD | {"threshold": {"recall": 0.8}},
    "cost": GOOD | {"threshold": {"cost": 20}},
    "poor-recall": GOOD | POOR | {"threshold": {"recall": 0.8}},
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    copytree(ROOT / "conf", (folder := tmp_path_factory.mktemp("goals")) / "conf")
    with chdir(folder), training_alone():
        prepare({"d": overlapping(**DATASET)}, RUNS)
        for run in RUNS:
            train(run)
            evaluate(run)
    return folder


@pytest.fixture
def project(trained, monkeypatch):
    monkeypatch.chdir(trained)


def compared(*runs, dataset="d", **baselines):
    make_comparison("accuracy", baselines, **{dataset: runs})
    compare()
    return json.loads(Path("reports/comparison.json").read_bytes())[dataset], Path("reports/summary.md").read_text()


@given(EXAMPLES, SHARES)
def test_a_goals_measure_is_a_point_of_scikit_learns_curve(examples, value):
    members, log_odds = arrays([*examples, (True, 0)])
    log_probs = np.stack([log_expit(-log_odds), log_expit(log_odds)], axis=1)
    precision, recall, _ = precision_recall_curve(members, log_probs[:, 1] - log_probs[:, 0])
    for kind, asked, other in (("recall", recall, precision), ("precision", precision, recall)):
        found = Goal(kind, value).metric.score(Predictions(members.astype(int), log_probs, log_probs.argmax(1)))
        assert found == pytest.approx(other[asked >= value - 1e-9].max())


def test_a_cost_counts_misses_and_false_alarms():
    log_probs = np.log([[0.9, 0.1], [0.7, 0.3], [0.7, 0.3], [0.9, 0.1]])  # a cost of 4 takes those over a fifth
    assert (
        Goal("cost", 4).metric.score(Predictions(np.array([1, 1, 0, 0]), log_probs, log_probs.argmax(1))) == (4 + 1) / 4
    )


@given(st.sampled_from(["recall", "precision", "cost"]), st.floats(1e-9, 1e9))
def test_a_measure_names_its_goal(kind, value):
    assert goal_of(Goal(kind, value).metric.name) == (kind, value)


@pytest.mark.parametrize("runs", [("plain", "recall"), ("recall", "plain")])
def test_a_threshold_alone_makes_no_verdict_and_the_run_that_asked_leads(project, runs):
    found, summary = compared(*runs, recall="plain")
    assert (found["metric"], found["leader"]) == ("precision_at_recall_0.8", "recall")
    for gap in (found["others"]["plain"], found["baselines"]["recall"]):
        assert (gap["difference"], gap["verdict"]) == (0, "unclear")
    assert found["scores"]["plain"]["recall"] < 0.4 < 0.7 < found["scores"]["recall"]["recall"]
    for text in (summary, Path("reports/index.html").read_text()):
        assert "give the same probabilities" in text
        assert all(f"{found['scores'][run][name]:.1%}" in text for run in runs for name in ("recall", "precision"))


def test_different_goals_meet_on_equal_terms_and_equal_goals_on_their_own(project):
    found, _ = compared(*RUNS)
    assert found["metric"] == "average_precision"
    verdicts = {run: gap["verdict"] for run, gap in found["others"].items()}
    assert verdicts == {"cost": "unclear", "plain": "unclear", "poor-recall": "worse"}
    gap = found["same_goal"]["poor-recall"]
    assert (gap["against"], gap["metric"], gap["verdict"]) == ("recall", "precision_at_recall_0.8", "worse")
    assert compared("cost", "plain")[0]["metric"] == "cost_per_example_at_20"


def test_a_leader_without_the_threshold_is_not_recommended_as_it_stands(project):
    found, summary = compared("poor-recall", "plain")
    assert found["leader"] == "plain"
    assert "Give plain `threshold: {recall: 0.8}` before you use it" in summary.replace("\\", "")


def test_score_gives_recall_and_precision_with_intervals_and_names_a_missed_goal(project, capsys):
    rows = pd.read_csv("d.csv")
    rows.assign(fever=rows["fever"] - 1.5).to_csv("new.csv", index=False)
    result = score_new("recall", Path("new.csv"))
    printed = capsys.readouterr().out
    for name in ("recall", "precision"):
        value, low, high = map(float, re.search(rf'{name} of "ill" +(\S+)% +(\S+) to (\S+)', printed).groups())
        assert low < value == round(100 * result.scores[name], 2) < high
    assert result.metric.name == "precision_at_recall_0.8" and "falls short of the goal of 80%" in printed


def test_tune_judges_by_the_goal(project, capsys):
    prepare({"d": overlapping(**DATASET)}, RUNS | {"recall": RUNS["recall"] | {"search": {"model.c": [1.0]}}})
    tune("recall", 1)
    reached = json.loads((paths.RUN_REPORTS / "recall" / paths.METRICS).read_text())["val"]["precision_at_recall_0.8"]
    assert f"validation precision at recall 0.8 {reached:.2%}" in capsys.readouterr().out
    assert read_manifest(paths.MODELS / "recall").fits[0].val_score == pytest.approx(reached)


@pytest.mark.slow
@pytest.mark.parametrize(
    "measure", ["precision_at_recall_0.8", long("recall_at_precision_0.8"), long("cost_per_example_at_4")]
)
def test_equal_runs_seldom_get_a_verdict_and_noise_is_called_chance(measure):
    false, passed = runpy.run_path(ROOT / "benchmarks/verdicts.py")["goal_rates"](measure, 200, 40)
    assert false <= 0.1 and passed <= 0.1


def test_chance_and_an_unfinished_training_are_named_in_the_verdict(workspace):
    make_store("data", [*"abcdefgh"], 300)
    flat = [0.9, 0.4, 0.3, 0.31, 0.3, 0.31]
    make_run("good", "data", val_loss=flat)
    make_run("brief", "data", noise=0.4, val_loss=[2.5, 2, 1.5, 1, 0.5], epochs=5)
    make_run("lost", "data", noise=300, val_loss=flat)
    make_run("far", "data", noise=2, val_loss=[0.28, 0.26, 0.24, 0.22, 0.2], epochs=5)  # too far behind to catch up
    for run in ("good", "brief", "lost", "far"):
        evaluate(run)
    found, summary = compared("good", "brief", "lost", "far", dataset="data")
    assert found["scores"]["far"]["still_improving"]
    assert {run for run, scores in found["scores"].items() if scores["at_chance"]} == {"lost"}
    assert "lost is no better than chance" in found["others"]["lost"]["advice"]
    assert summary.count("Still improving") == 1
    assert "by enough to change a verdict: brief (try \\`epochs: 10\\`)." in summary
    assert "lost is no better than chance" in compared("lost", dataset="data")[1]


def test_accuracy_that_hides_a_useful_model_leads_to_another_metric(untracked):
    prepare({"d": overlapping(rows=900, metric="accuracy")}, {"weak": GOOD})
    train("weak")
    evaluate("weak")
    assert "set `metric: balanced_accuracy` or a `threshold`" in compared("weak")[1].replace("\\", "")


def test_even_classes_do_not_lead_to_another_metric(workspace):
    store = make_store("data", ["a", "b"])
    np.save(store.folder / "y.npy", np.r_[store.y[:400], np.arange(200) % 2])  # only the test labels are noise
    make_run("lost", "data")
    evaluate("lost")
    assert json.loads((paths.RUN_REPORTS / "lost" / paths.METRICS).read_text())["val"]["roc_auc"] > 0.95
    summary = compared("lost", dataset="data")[1].replace("\\", "")
    assert "lost is no better than chance" in summary and "Try other inputs" in summary
    assert "balanced_accuracy" not in summary
