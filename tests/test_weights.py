"""Examples that count unequally: in every fit, in what validation decides, and in every score and verdict."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import ONE_SPLIT, ROOT, long, prepare
from scipy.special import expit, log_softmax
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge
from test_split import audited

import steadfit
from steadfit.commands.score.score import score
from steadfit.errors import UserError
from steadfit.inputs.heads import KernelHead, NgramHead
from steadfit.metrics import Predictions
from steadfit.models.calibration import _steps
from steadfit.models.flat import Rows
from steadfit.models.logistic import Logistic, Sample, fit_labels, fit_logistic, fit_ridge
from steadfit.models.probe import fit_head
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train.stage import train
from steadfit.statistics.intervals import TestSet as Tested
from steadfit.targets import Targets
from steadfit.tasks.classification.calibration import choose_threshold, fit_scale
from steadfit.tasks.registry import find_metric
from steadfit.weighting import in_proportion, quantile

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.lognormal(0, 1, 120)
X = RANDOM.normal(size=(120, 3)).astype(np.float32)
CLASSES = (X[:, 0] + RANDOM.normal(size=120) > 0.5).astype(int)
LOG_PROBS = log_softmax(np.c_[np.zeros(120), X[:, 0].round(1)], axis=1)  # with ties
NUMBERS = np.exp(X[:, 0] + RANDOM.normal(size=120))
LABELS = (X + RANDOM.normal(size=X.shape) > 0.3).astype(np.uint8)
ANSWERS = {
    "classification": Predictions(CLASSES, LOG_PROBS, LOG_PROBS.argmax(1), weights=WEIGHTS),
    "regression": Predictions(NUMBERS, X, np.exp(X[:, 0], dtype=float), weights=WEIGHTS),
    "multilabel": Predictions(LABELS, X, X > 0, weights=WEIGHTS),
}
PREDICTED, CHANCES = LOG_PROBS.argmax(1), np.exp(LOG_PROBS[:, 1])
REFERENCES = [  # the task, the metric, scikit-learn's function, and what that takes beside the targets
    ("classification", "accuracy", metrics.accuracy_score, PREDICTED, {}),
    ("classification", "balanced_accuracy", metrics.balanced_accuracy_score, PREDICTED, {}),
    ("classification", "macro_f1", metrics.f1_score, PREDICTED, {"average": "macro"}),
    ("classification", "log_loss", metrics.log_loss, CHANCES, {}),
    ("classification", "roc_auc", metrics.roc_auc_score, CHANCES, {}),
    ("classification", "average_precision", metrics.average_precision_score, CHANCES, {}),
    ("regression", "rmse", metrics.root_mean_squared_error, np.exp(X[:, 0]), {}),
    ("regression", "mae", metrics.mean_absolute_error, np.exp(X[:, 0]), {}),
    ("regression", "rmsle", metrics.root_mean_squared_log_error, np.exp(X[:, 0]), {}),
    ("regression", "r2", metrics.r2_score, np.exp(X[:, 0]), {}),
    ("multilabel", "micro_f1", metrics.f1_score, X > 0, {"average": "micro"}),
    ("multilabel", "macro_f1", metrics.f1_score, X > 0, {"average": "macro"}),
    ("multilabel", "average_precision", metrics.average_precision_score, X, {}),
]


@pytest.mark.parametrize(("task", "name", "reference", "answers", "options"), REFERENCES)
def test_a_score_and_its_jackknife_follow_the_weights(task, name, reference, answers, options):
    metric, predictions = find_metric(name, task), ANSWERS[task]
    whole = metric.score(predictions)
    assert whole == pytest.approx(reference(predictions.targets, answers, sample_weight=WEIGHTS, **options), rel=1e-5)
    assert whole != pytest.approx(metric.score(predictions._replace(weights=None)), rel=1e-4)
    afresh = np.array([metric.score(predictions.take(np.arange(120) != row)) for row in range(120)])
    tolerance = 0.25 * np.ptp(afresh) if name == "average_precision" else 1e-9  # its changes are estimated
    np.testing.assert_allclose(metric.without(predictions, np.arange(120)), afresh, atol=tolerance)


def test_one_point_of_a_curve_follows_the_weights():
    precision, recall, _ = metrics.precision_recall_curve(CLASSES, CHANCES, sample_weight=WEIGHTS)
    found = find_metric("precision_at_recall_0.8").score(ANSWERS["classification"])
    assert found == pytest.approx(precision[recall >= 0.8].max())


def test_uneven_weights_widen_an_interval_and_their_scale_does_not():
    def width(weights):
        tested = Tested(find_metric("accuracy"), Targets.of("classes", CLASSES, weights=weights))
        interval = tested.interval(tested.score(PREDICTED[None]))
        return interval.high - interval.low

    assert width(np.full(120, 1e6)) == pytest.approx(width(None))
    assert width(WEIGHTS) == pytest.approx(width(WEIGHTS / 1e6))
    assert width(WEIGHTS) > 1.3 * width(None)


def test_the_linear_models_equal_scikit_learns():
    weights, deviation = WEIGHTS / WEIGHTS.mean(), X.std(0)
    scaled = (X - X.mean(0)) / deviation
    expected = LogisticRegression(tol=1e-8).fit(scaled, CLASSES, weights).decision_function(scaled)
    flat = Logistic(**fit_logistic(Rows(X, CLASSES, X, CLASSES, 2, weights=weights), 0, 1.0))
    np.testing.assert_allclose(np.diff(flat.outputs(X))[:, 0], expected, atol=0.01)
    head = fit_head(X, CLASSES, np.arange(120), 2, 0.5, WEIGHTS)  # two logits share the penalty of one
    np.testing.assert_allclose(np.diff(head.outputs(X))[:, 0], expected, atol=0.03)

    sample = Sample(X, CLASSES[:, None], weights)
    arrays = fit_labels(sample, sample, X.mean(0), deviation, 1.0, np.arange(3), np.empty((0, 1), int))
    np.testing.assert_allclose(Logistic(X.mean(0), deviation, **arrays).outputs(X)[:, 0], expected, atol=0.03)

    parts = [Sample(X[part], NUMBERS[part], weights[part]) for part in (slice(50), slice(50, None))]
    ridge = fit_ridge(parts, parts[0], X.mean(0), deviation, 0.5)
    np.testing.assert_allclose(
        ridge.outputs(X)[:, 0], Ridge(2).fit(scaled, NUMBERS, weights).predict(scaled), atol=1e-4
    )


@pytest.mark.parametrize("head", [NgramHead, KernelHead])
def test_the_head_of_a_text_sides_with_the_heavy_rows(head):
    is_red, is_heavy = np.arange(200) % 2 == 0, np.arange(200) < 60
    y = np.where(is_red == is_heavy, 1, -1).astype(np.float32)[:, None]
    x = np.array([f"a {'red' if red else 'blue'} thing {row % 3}" for row, red in enumerate(is_red)], object)
    if head is KernelHead:
        x = np.c_[is_red, ~is_red, np.arange(200) % 3].astype(np.float32)
    for weights, agrees in ((None, ~is_heavy), (np.where(is_heavy, 20.0, 1), is_heavy)):
        fitted, held_out = head.fit(x, y, np.arange(200), weights)
        for scores in (fitted.scores(x), held_out):
            assert np.array_equal(scores[:, 0] * y[:, 0] > 0, agrees)


def test_validation_sets_the_temperature_the_threshold_and_the_intervals_by_weight():
    random = np.random.default_rng(1)
    is_heavy, log_odds = np.arange(6000) % 2 == 0, random.normal(0, 2, 6000)
    weights = np.where(is_heavy, 100.0, 1)
    y = (random.random(6000) < expit(log_odds * np.where(is_heavy, 0.5, 2))).astype(int)
    logits = np.c_[np.zeros(6000), log_odds]
    assert fit_scale(logits, Targets.of("classes", y, weights=weights)) == pytest.approx(0.5, abs=0.06)

    cut, supported = choose_threshold("recall", 0.8, y == 1, log_odds, weights)
    assert supported and metrics.recall_score(y, log_odds > cut, sample_weight=weights) == pytest.approx(0.8, abs=0.005)

    errors = random.normal(size=6000) * np.where(is_heavy, 3, 1)
    _, low, high = _steps(errors, Targets.of("numbers", errors, weights=weights), 0.9)
    assert np.average((low <= errors) & (errors <= high), weights=weights) == pytest.approx(0.9, abs=0.005)


@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=30), st.integers(1, 90), st.floats(0, 0.999))
def test_each_example_is_drawn_as_often_as_its_weight_asks(weights, count, start):
    weights = np.array(weights)
    drawn = np.bincount(in_proportion(weights, count, start), minlength=len(weights))
    assert drawn.sum() == count and np.abs(drawn - count * weights / weights.sum()).max() < 1 + 1e-6


@given(st.lists(st.floats(-100, 100), min_size=1, max_size=30), st.floats(0, 1))
def test_with_equal_weights_a_quantile_is_numpys(values, share):
    found = quantile(np.array(values), share, np.full(len(values), 7.0))
    assert found == pytest.approx(np.quantile(values, share, method="weibull"), abs=1e-6)


def survey(count=400, seed=0):
    """Among the heavy third of the rows the answer follows `x`, and among the others it is the reverse."""
    random = np.random.default_rng(seed)
    x, is_heavy = random.normal(size=count).round(2), random.random(count) < 1 / 3
    answer = (x > 0) == is_heavy
    return pd.DataFrame({"x": x, "z": random.normal(size=count), "w": np.where(is_heavy, 40, 1), "y": answer * 1})


DATASET = {"source": "survey.csv", "target": "y", "weight": "w"} | ONE_SPLIT
MODELS = [(recipe, "classification") for recipe in ("logistic", "forest", "boosting", "dense")]
MODELS += [("logistic", "regression"), ("boosting", "multilabel"), long("blend", "classification")]
MODELS += [long(recipe, task) for recipe in ("forest", "dense", "blend") for task in ("regression", "multilabel")]


@pytest.mark.parametrize(("recipe", "task"), MODELS)
def test_every_model_sides_with_the_heavy_rows(untracked, recipe, task):
    rows = survey(900)
    rows.assign(other=(rows["z"] > 0) * 1).to_csv("survey.csv", index=False)
    dataset = DATASET | {"task": task} | ({"target": ["y", "other"]} if task == "multilabel" else {"ignore": "other"})
    prepare({"d": dataset}, {"run": {"dataset": "d", "recipe": recipe, "seeds": [0]}})
    train("run")
    new = survey(seed=1)
    answers = np.array(steadfit.load("run").predict(new[["x", "z"]]), float).reshape(len(new), -1)[:, 0]
    assert np.mean((answers > 0.5) == (new["x"] > 0)) > 0.75  # with no weights, it would be the reverse


def test_the_report_and_score_use_the_weights(untracked, capsys):
    survey().to_csv("survey.csv", index=False)
    prepare({"d": DATASET}, {"run": {"dataset": "d", "recipe": "logistic"}})
    train("run")
    evaluate("run")
    answers = pd.read_csv("reports/runs/run/predictions.csv").query("seed == 0")
    scores = json.loads(Path("reports/runs/run/metrics.json").read_text())["test"]
    for name in ("accuracy", "recall", "precision"):
        expected = getattr(metrics, f"{name}_score")(answers["label"], answers["predicted"], sample_weight=answers["w"])
        assert scores[name] == pytest.approx(expected)
    assert scores["accuracy"] > 0.8 > 0.5 > np.mean(answers["label"] == answers["predicted"])

    new = survey(seed=1)
    new.loc[0, "w"] = 0
    new.rename(columns={"w": "W"}).to_csv("new.csv", index=False, sep=";")
    new.drop(columns="w").to_csv("plain.csv", index=False)
    is_right = steadfit.load("run").predict(new) == new["y"]
    weighted = score("run", Path("new.csv"), Path("scored")).scores
    assert (weighted["examples"], weighted["accuracy"]) == (399, pytest.approx(np.average(is_right, weights=new["w"])))
    assert score("run", Path("plain.csv")).scores["accuracy"] == pytest.approx(is_right.mean())
    assert 'warning: The dataset is weighted by "w", and this data does not have that' in capsys.readouterr().out


@pytest.mark.parametrize(("cell", "problem"), [("-2", "is negative"), ("", "is empty"), ("many", "is not a number")])
def test_a_bad_weight_is_an_error_with_its_row(workspace, cell, problem):
    rows = survey().astype({"w": str})
    rows.loc[7, "w"] = cell
    rows.to_csv("survey.csv", index=False)
    with pytest.raises(UserError, match=f'row 9: "{cell}" in column "w" {problem}'):
        audited(**DATASET)


def test_a_row_needs_no_weight_without_a_target_and_counts_for_nothing_with_0(workspace):
    rows = survey().astype({"w": object, "y": object})
    rows.loc[3, ["w", "y"]] = None
    rows.loc[5, ["w", "y"]] = 0, 2  # the only one of its class
    rows.to_csv("survey.csv", index=False)
    store, findings = audited(**DATASET)
    assert store.weights.tolist() == rows["w"].drop([3, 5]).tolist() and store.info.classes == ["0", "1"]
    assert findings["zero_weights"].items == ["row 7"] and [*store.x] == ["x", "z"]


def test_an_input_that_is_named_like_a_weight_gets_a_warning(workspace):
    survey().rename(columns={"w": "Sample Weight", "z": "body_weight"}).to_csv("survey.csv", index=False)
    finding = audited(source="survey.csv", target="y")[1]["named_like_weights"]
    assert (finding.level, finding.items, finding.fix) == ("warning", ["Sample Weight"], 'weight: "Sample Weight"')


@pytest.mark.long
def test_false_verdicts_stay_rare_with_uneven_weights():
    script = "from weights import rates; print(*rates('accuracy', \"A survey's, log-normal\", 2000, 300))"
    false, held = map(float, subprocess.check_output([sys.executable, "-c", script], cwd=ROOT / "benchmarks").split())
    assert false <= 0.05 and held >= 0.93
