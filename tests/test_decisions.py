"""Probabilities mean frequencies, and the predicted class follows the metric or the run's `threshold`."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from handmade import make_store, spoil_test_rows
from hypothesis import given
from hypothesis import strategies as st
from projects import IRIS, prepare, write_params
from scipy.special import expit, log_softmax, softmax

from steadfit import paths
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.metrics import Predictions
from steadfit.models.interface import Context
from steadfit.models.registry import KINDS, load_model, model_spec
from steadfit.models.trained.predictor import FoldModel
from steadfit.models.trained.weights import DECISION
from steadfit.networks.monitor import Monitor
from steadfit.stages.configure.datasets import DatasetFacts
from steadfit.stages.configure.runs import resolve_run
from steadfit.stages.configure.stage import resolve
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train import fitting
from steadfit.stages.train.stage import train
from steadfit.targets import Targets
from steadfit.tasks.classification.calibration import MIN_POSITIVES, choose_threshold, fit_scale, fit_shift, fit_weights
from steadfit.tasks.registry import find_metric

# Whether each example is a positive, and its log-odds. Many are tied, and some are nearly so.
EXAMPLES = st.lists(
    st.tuples(st.booleans(), st.integers(-6, 6) | st.integers(-6, 6).map(lambda value: value / 1000)),
    min_size=1,
    max_size=80,
).flatmap(lambda pairs: st.sampled_from([0, 8]).map(lambda lead: [(yes, odds + lead * yes) for yes, odds in pairs]))
SHARES = st.floats(0.01, 0.99)


def arrays(examples):
    members, log_odds = zip(*examples, strict=True)
    return np.array(members), np.array(log_odds, float)


@given(EXAMPLES, SHARES)
def test_a_recall_is_met_and_no_threshold_finds_more_without_another_false_alarm(examples, goal):
    members, log_odds = arrays(examples)
    cut, supported = choose_threshold("recall", goal, members, log_odds)
    taken, positives = log_odds > cut, members.sum()
    assert supported == (positives >= MIN_POSITIVES and positives / (positives + 1) >= goal - 1e-9)
    if positives:
        assert cut not in log_odds and taken[members].mean() >= goal - 1e-9
        for other in (log_odds >= level for level in log_odds):
            alarms, more_alarms = (flagged[~members].sum() for flagged in (taken, other))
            assert other[members].sum() <= taken[members].sum() or more_alarms > alarms
            assert more_alarms >= alarms or other[members].sum() < goal * (positives + 1)


@given(EXAMPLES, SHARES)
def test_a_supported_precision_is_met_by_enough_positives(examples, goal):
    members, log_odds = arrays(examples)
    cut, supported = choose_threshold("precision", goal, members, log_odds)
    taken = log_odds > cut
    if supported:
        assert members[taken].mean() >= goal and members[taken].sum() >= MIN_POSITIVES
    if members.sum() >= MIN_POSITIVES and log_odds[members].min() > log_odds[~members].max(initial=-np.inf):
        assert supported and list(taken) == list(members)


@given(EXAMPLES, SHARES, SHARES, st.sampled_from(["recall", "precision"]), st.randoms())
def test_a_threshold_moves_with_its_goal_and_not_with_the_order_of_examples(examples, one, other, goal, random):
    (low, _), (high, supported) = (choose_threshold(goal, value, *arrays(examples)) for value in sorted((one, other)))
    assert high <= low if goal == "recall" else high >= low or not supported
    assert choose_threshold(goal, min(one, other), *arrays(random.sample(examples, len(examples))))[0] == low


@pytest.mark.parametrize(
    ("goal", "lowest_positive", "probability"),
    [("recall", 6, 0.5), ("precision", 6, 0.8), ("recall", -2, expit(-2.01)), ("precision", -2, expit(-2.01))],
)
def test_a_threshold_enters_a_wide_gap_only_as_far_as_positives_are_likely(goal, lowest_positive, probability):
    log_odds = np.r_[lowest_positive + np.arange(20.0), -10 - np.arange(20)]
    assert expit(choose_threshold(goal, 0.8, np.arange(40) < 20, log_odds)[0]) == pytest.approx(probability)


@given(st.floats(0.01, 1000), st.floats(-10, 10))
def test_a_cost_gives_the_answer_that_is_expected_to_cost_less(cost, log_odds):
    cut, _ = choose_threshold("cost", cost, np.array([True]), np.array([0.0]))
    of_a_miss, of_an_alarm = cost * expit(log_odds), expit(-log_odds)
    assert math.isclose(of_a_miss, of_an_alarm) or (log_odds > cut) == (of_a_miss > of_an_alarm)


@pytest.mark.parametrize("goal", ["recall", "precision"])
def test_a_goal_is_met_on_new_examples_on_average(goal):
    random, reached = np.random.default_rng(0), []
    members = np.arange(20_000) % 5 == 0
    new = random.normal(2.0 * members)
    for _ in range(300):
        cut, _ = choose_threshold(goal, 0.7, members[:200], random.normal(2.0 * members[:200]))
        reached.append((new[members] > cut).mean() if goal == "recall" else members[new > cut].mean())
    assert 0.67 < np.mean(reached) < 0.75


@pytest.mark.parametrize("temperature", [0.4, 1, 3])
def test_the_temperature_that_made_the_labels_is_found(temperature):
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (4000, 3))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    assert 1 / fit_scale(logits * temperature, Targets.of("classes", labels)) == pytest.approx(temperature, rel=0.06)


@pytest.mark.parametrize("effect", [0.3, 1])
def test_class_weights_are_undone_as_far_as_they_took_effect(effect):
    random, logit_correction = np.random.default_rng(0), np.log([1, 0.1, 0.05])
    logits = random.normal(0, 2, (4000, 3)) + logit_correction
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    shift = fit_shift(2 * (logits - effect * logit_correction), Targets.of("classes", labels), 2 * logit_correction)
    assert shift == pytest.approx(2 * effect * logit_correction, abs=0.3)


def test_a_blend_gives_the_most_weight_to_its_best_member():
    random, kinds = np.random.default_rng(0), ["network", "boosting", "forest", "logistic"]
    logits = random.normal(0, 2, (4, 500, 3))
    for best in range(4):
        labels = (logits[best] + random.gumbel(size=(500, 3))).argmax(1)
        weights = fit_weights(
            [KINDS[kind].shares for kind in kinds], log_softmax(logits, axis=2), Targets.of("classes", labels)
        )
        assert weights.argmax() == best and weights.sum() == pytest.approx(1)


def settings_of(store, metric="auto", **entry):
    dataset = DatasetFacts(metric, is_table=store.info.input.kind == "table")
    return resolve_run({"dataset": "d", "seeds": [0]} | entry, {"d": dataset})[0]


def fitted(store, **entry):
    return fitting.fit(*fitting.prepare(settings_of(store, **entry), store), 0, 0, Monitor())


def answers(store, metric="auto", **entry):
    """The labels of the test examples, their probabilities and their predicted classes."""
    estimator, folds = fitting.prepare(settings := settings_of(store, metric, **entry), store)
    arrays = fitting.fit(estimator, folds, 0, 0, Monitor())[1].arrays
    offsets, rows, spec = arrays.pop(DECISION), store.rows("test", 0), folds.inputs[0]
    loaded = load_model(model_spec(settings), arrays, Context(folds.task, spec.shape))
    log_probs = FoldModel(spec, loaded, offsets, folds.task).outputs(store.x.take(rows, axis=0))
    return store.y[rows], softmax(log_probs, axis=1), (log_probs + offsets).argmax(1)


def class_score(metric, labels, predicted):
    return find_metric(metric).score(Predictions(labels, None, predicted))


def overlapping(name="d", rows=3000, **settings):
    """A table in which one row in fifteen is ill, and the classes are far from separable."""
    random = np.random.default_rng(0)
    ill = np.arange(rows) % 15 == 0
    columns = {"fever": random.normal(1.5 * ill), "pulse": random.normal(0.5 * ill)}
    pd.DataFrame(columns | {"state": np.where(ill, "ill", "well")}).sample(frac=1, random_state=0).to_csv(
        f"{name}.csv", index=False
    )
    return {"source": f"{name}.csv", "target": "state", "split": {"test": 0.3, "val": 0.2}} | settings


@pytest.fixture
def table(workspace):
    prepare({"d": overlapping()}, {"a": {"dataset": "d", "recipe": "logistic"}})
    return Store(paths.PROCESSED / "d")


@pytest.mark.slow
def test_class_weights_do_not_inflate_a_tables_probabilities(table):
    network = {"epochs": 4, "model": {"hidden": [16], "members": 2}, "optimizer": {"lr": 0.02}}
    labels, probabilities, predicted = answers(table, recipe="dense", class_weights="balanced", **network)
    assert probabilities[:, 0].mean() == pytest.approx(np.mean(labels == 0), abs=0.015)
    assert class_score("balanced_accuracy", labels, predicted) > 0.7


@pytest.mark.slow
def test_class_weights_do_not_inflate_an_image_networks_probabilities(workspace):
    store = make_store("d", ["common", "rare", "rarer"], 1000, shares=[0.85, 0.1, 0.05], side=4)
    network = {"epochs": 5, "model": {"hidden": [16]}, "optimizer": {"lr": 0.02}}
    labels, probabilities, predicted = answers(store, recipe="dense", class_weights="balanced", **network)
    assert probabilities.mean(0) == pytest.approx(np.bincount(labels) / len(labels), abs=0.02)
    assert class_score("balanced_accuracy", labels, predicted) > 0.8


def test_the_predicted_class_follows_the_metric_and_the_probabilities_do_not(table):
    metrics = ("accuracy", "macro_f1", "balanced_accuracy")
    by_metric = {metric: answers(table, metric, recipe="logistic") for metric in (*metrics, "log_loss")}
    labels, probabilities, plain = by_metric["log_loss"]
    assert list(plain) == list(by_metric["accuracy"][2]) == list(probabilities.argmax(1))
    shares = np.array(table.info.counts["train"])
    assert list(by_metric["balanced_accuracy"][2]) == list((probabilities / shares).argmax(1))
    for metric in metrics:
        np.testing.assert_array_equal(by_metric[metric][1], probabilities)
    for metric in metrics[1:]:
        assert class_score(metric, labels, by_metric[metric][2]) > class_score(metric, labels, plain)


def test_test_rows_choose_no_temperature_round_or_threshold(table):
    entry = {"recipe": "boosting", "model": {"lr": 0.3, "patience": 3}, "threshold": {"recall": 0.8}}
    record, before = fitted(table, **entry)
    spoil_test_rows(table)
    new_record, after = fitted(Store(table.folder), **entry)
    assert new_record == record
    np.testing.assert_equal(after.arrays, before.arrays)


def test_the_report_gives_the_figures_at_the_threshold_and_says_what_validation_cannot_support(untracked, capsys):
    entry = {"recipe": "logistic", "seeds": [0], "threshold": {"recall": 0.9}}
    runs = {"many": entry | {"dataset": "d"}, "few": entry | {"dataset": "few"}}
    runs["beyond"] = runs["many"] | {"threshold": {"precision": 0.99}}
    prepare({"d": overlapping(), "few": overlapping("few", 300)}, runs)
    said = {}
    for run in runs:
        train(run)
        capsys.readouterr()
        evaluate(run)
        said[run] = capsys.readouterr().out.splitlines()[-1]
        page = (paths.RUN_REPORTS / run / paths.PAGE).read_text(encoding="utf-8")
        assert said[run] in page and "Other thresholds" in page
        assert ("validation cannot support its threshold" in page) == (run != "many")
    assert "Validation, with 4 positives, cannot support recall 0.9." in said["few"]
    assert "Validation, with 40 positives, cannot support precision 0.99." in said["beyond"]
    assert "cannot support" not in said["many"]

    tested = pd.read_csv(paths.RUN_REPORTS / "many" / paths.PREDICTIONS)
    ill, taken = tested["label"] == "ill", tested["predicted"] == "ill"
    scores = json.loads((paths.RUN_REPORTS / "many" / paths.METRICS).read_text())["test"]
    for name, share in {"recall": taken[ill].mean(), "precision": ill[taken].mean()}.items():
        value, low, high = map(float, re.search(rf"{name} is (\S+)% \((\S+) to (\S+)\)", said["many"]).groups())
        assert low < value == round(100 * share, 1) < high and scores[name] == pytest.approx(share)
    cut = float(re.search(r"“ill” from a probability of (\S+)%, chosen for recall 0.9", said["many"])[1]) / 100
    assert tested["p_ill"][~taken].max() - 5e-4 < cut < tested["p_ill"][taken].min() + 5e-4
    assert scores["recall"] > 0.8


def test_a_threshold_needs_two_classes(workspace):
    prepare({"d": IRIS}, {"a": {"dataset": "d", "recipe": "forest", "threshold": {"recall": 0.9}}})
    with pytest.raises(UserError, match=r"runs\.a\.threshold needs two classes, and the dataset has 3"):
        train("a")


ONE_GOAL = "threshold needs one goal, with any share below 1: {recall: 0.9}, {precision: 0.8} or {cost: 10}"
WRONG = [
    *(({"threshold": goal}, ONE_GOAL) for goal in (0.5, {}, {"recal": 0.9}, {"recall": 90}, {"precision": 1.0})),
    ({"threshold": {"recall": 0.9, "cost": 2}}, ONE_GOAL),
    ({"threshold": {"recall": -0.1}}, "threshold.recall should be greater than 0, not -0.1."),
    ({"threshold": {"cost": 0}}, "threshold.cost should be greater than 0, not 0."),
    ({"threshold": {"cost": True}}, "threshold.cost should be a valid number, not True."),
    ({"threshold": {"cost": math.inf}}, "threshold.cost should be a finite number, not inf."),
    ({"threshold": {"cost": 2}, "search": {"threshold.cost": [1, 5]}}, "search.threshold.cost is not a setting."),
]


def test_a_wrong_threshold_is_named(workspace):
    for changes, message in WRONG:
        write_params(Path(), {"d": IRIS}, {"a": {"dataset": "d", "recipe": "logistic"} | changes})
        with pytest.raises(UserError, match=re.escape(f"params.yaml: runs.a.{message}")):
            resolve()
