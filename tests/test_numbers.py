"""Regression: the metrics, the reading of a target, leaks, intervals, and each command on a trained model."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import ONE_SPLIT, ROOT, assert_export_answers_alike, long, prepare
from sklearn import metrics as reference
from sklearn.linear_model import Ridge

import steadfit
from steadfit import paths
from steadfit.commands.export.export import export
from steadfit.commands.predict import predict
from steadfit.commands.project.first_params import first_params
from steadfit.commands.score.score import score
from steadfit.commands.staleness import Project
from steadfit.commands.tune.study import tune
from steadfit.data.checks.leaks import formulas
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.inputs.table.encoding import held_out_effects
from steadfit.metrics import Predictions
from steadfit.models.logistic import Sample, fit_ridge
from steadfit.models.trained.loader import read_manifest
from steadfit.report.dataset_page import dataset_page
from steadfit.stages.compare.stage import compare
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train.stage import train
from steadfit.statistics import intervals
from steadfit.statistics.verdicts import is_at_chance
from steadfit.targets import Targets, number_ranges
from steadfit.tasks.interface import Constant
from steadfit.tasks.registry import find_metric
from steadfit.tasks.regression.task import near_range

REFERENCES = {
    "rmse": reference.root_mean_squared_error,
    "mae": reference.mean_absolute_error,
    "rmsle": reference.root_mean_squared_log_error,
    "r2": reference.r2_score,
}
QUICK = {"dense": {"steps": 150}, "boosting": {"model": {"rounds": 150, "lr": 0.15}}, "logistic": {}}


def houses(count, seed=0, noise=0.3):
    """The price is a product of effects. `mean` and `median` are the true ones for each house."""
    random = np.random.default_rng(seed)
    size, town = random.normal(size=count).round(3), random.integers(3, size=count)
    median = np.exp(10 + 0.7 * size + 0.3 * town)
    price = (median * random.lognormal(0, noise, count)).round()
    known = {"size": size, "town": np.array(["Ely", "Rye", "Wem"])[town], "price": price}
    return pd.DataFrame(known), median * np.exp(noise**2 / 2), median


def prepared(frame, runs=None, **entry):
    frame.to_csv("t.csv", index=False)
    runs = {
        name: {"dataset": "d", "seeds": [0]} | settings
        for name, settings in (runs or {"a": {"recipe": "logistic"}}).items()
    }
    prepare({"d": {"source": "t.csv", "target": "price"} | ONE_SPLIT | entry}, runs)
    store = Store(paths.PROCESSED / "d")
    return store, {finding.kind: finding for finding in store.audit.findings}


def trained(frame, recipe, run=None, **entry):
    prepared(frame, {"a": {"recipe": recipe} | QUICK[recipe] | (run or {})}, **entry)
    train("a")
    return steadfit.load("a")


@pytest.mark.parametrize("name", REFERENCES)
@given(seed=st.integers(0, 99), size=st.integers(6, 20))
def test_a_metric_and_its_jackknife_equal_scikit_learns(name, seed, size):
    (y, predicted), groups = np.random.default_rng(seed).lognormal(size=(2, size)), np.arange(size) // 2
    answers = Predictions(y, predicted, predicted)
    assert find_metric(name).score(answers) == pytest.approx(REFERENCES[name](y, predicted))
    without = [REFERENCES[name](y[groups != group], predicted[groups != group]) for group in np.unique(groups)]
    assert find_metric(name).without(answers, groups) == pytest.approx(without)


def test_ridge_equals_scikit_learns():
    x, y = np.random.default_rng(0).normal(size=(50, 4)), np.random.default_rng(1).normal(size=50)
    found = fit_ridge([Sample(x[:20], y[:20]), Sample(x[20:], y[20:])], Sample(x, y), x.mean(0), np.ones(4), 0.5)
    assert found.weights[0] == pytest.approx(Ridge(alpha=2).fit(x, y).coef_, rel=1e-4)


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=300))
def test_ranges_keep_the_order_of_the_targets(values):
    y = np.sort(values)
    steps = np.diff(number_ranges(y))
    assert number_ranges(y)[0] == 0 and {*steps} <= {0, 1} and not steps[np.diff(y) == 0].any()


@pytest.mark.parametrize(
    "write",
    ["${:,.2f}".format, lambda price: f"{price:,.1f}".translate(str.maketrans(",.", ".,"))],
    ids=["dollars", "decimal commas"],
)
def test_a_target_is_read_like_any_number(workspace, write):
    frame = houses(60)[0]
    store, found = prepared(frame.assign(price=frame.price.map(write).mask(frame.index == 0, "inf")))
    assert store.y.tolist() == frame.price[1:].tolist() and "with a number to predict" in dataset_page("d", store)
    assert "regression" in found["task"].message and "task: classification" in found["task"].message
    assert found["unparsed_targets"].items == ["row 2"] and "infinite" in found["unparsed_targets"].message


@pytest.mark.parametrize(
    ("entry", "task"),
    [({}, "classification"), *((entry, "regression") for entry in ({"task": "regression"}, {"metric": "mae"}))],
)
def test_a_few_whole_numbers_are_classes_unless_a_setting_says_otherwise(workspace, entry, task):
    store, found = prepared(houses(60)[0].assign(price=np.arange(60) % 5), **entry)
    assert store.info.task == task and task in found["task"].message


@pytest.mark.parametrize(
    ("entry", "run", "cause"),
    [
        ({"task": "regression", "metric": "accuracy"}, {}, "is for classes by `accuracy`, but for a number by `task`"),
        ({"task": "regression", "target": "town"}, {}, "is not a number, nor are most cells"),
        ({"task": "regression", "target": "one"}, {}, "is 1 in every example"),
        ({"target": "fee"}, {}, "is 5.5 in every example"),
        ({"metric": "rmsle", "target": "size"}, {}, "needs targets of 0 or more"),
        ({}, {"threshold": {"cost": 2}}, "needs two classes"),
        ({}, {"recipe": "dense", "loss": "hinge"}, "`hinge` is for classes"),
        ({"target": "town"}, {"coverage": 0.8}, "needs a number to predict"),
        ({}, {"coverage": 90}, "coverage"),
    ],
)
def test_what_does_not_fit_the_task_is_refused(untracked, entry, run, cause):
    with pytest.raises(UserError, match=cause):
        prepared(houses(60)[0].assign(one=1, fee=5.5), {"a": {"recipe": "logistic"} | run}, **entry)
        train("a")


def test_times_with_no_day_are_a_duration_to_predict(workspace):
    minutes = np.random.default_rng(0).integers(130, 330, 60)
    store, found = prepared(houses(60)[0].assign(price=[f"{total // 60}:{total % 60:02}:00" for total in minutes]))
    assert store.y * 24 * 60 == pytest.approx(minutes) and "in days" in found["task"].message


def test_init_offers_a_column_of_prices_and_no_identifier(tmp_path):
    frame = houses(60)[0].assign(id=np.arange(60), garden=np.arange(60) % 2)
    frame[["id", "price", "size", "garden", "town"]].to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(UserError) as error:
        first_params(tmp_path / "project", tmp_path / "t.csv", None, {})
    listed = [line.split(":")[0].strip() for line in str(error.value).splitlines() if line.startswith("  ")]
    assert listed == ["town", "price", "garden", "size"]


def test_a_new_model_is_up_to_date_until_its_settings_change(tracked):
    trained(frame := houses(100)[0], "logistic")
    assert Project().run_change("a") is None
    prepared(frame, {"a": {"recipe": "logistic", "coverage": 0.8}})
    assert Project().run_change("a") == "coverage has changed"


def test_the_report_blames_a_far_off_target_and_no_other(untracked):
    frame = houses(100)[0]
    trained(frame.assign(price=frame.price.mask(frame.index == 7, 1e12)), "logistic", split={"folds": 3})
    evaluate("a")
    compare()
    assert "first correct them or leave them out" in Path("reports/summary.md").read_text("utf-8")
    page = (paths.RUN_REPORTS / "a" / paths.PAGE).read_text("utf-8")
    assert re.findall(r'<span class="s\d+">&#34;(.*?)&#34;', page) == ["row 9"]  # of all that lie outside


def test_runs_that_differ_in_coverage_alone_are_one_model(untracked):
    prepared(houses(200)[0], {"a": {"recipe": "logistic"}, "b": {"recipe": "logistic", "coverage": 0.99}})
    for run in "ab":
        train(run)
        evaluate(run)
    compare()
    summary = Path("reports/summary.md").read_text("utf-8")
    assert "one model with different intervals" in summary and "predict the same numbers" in summary


def test_r2_and_rmse_agree_on_what_beats_chance():
    def at_chance(name, seed):
        random = np.random.default_rng(seed)
        y = (median := random.lognormal(size=300)) * random.lognormal(0, 0.5, 300)
        test_set, outputs = (
            intervals.TestSet(find_metric(name), Targets.of("numbers", y)),
            np.tile(median[None, :, None], 3),
        )
        constant = Constant(np.full(3, y.mean()), y.mean(), "")
        return is_at_chance(test_set, test_set.score(outputs[..., 0], outputs), constant, outputs)

    assert [at_chance("r2", seed) for seed in range(30)] == [at_chance("rmse", seed) for seed in range(30)]


def test_columns_that_give_the_target_away_are_named():
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.lognormal(size=(300, 30))).add_prefix("x")
    y = (x.x1 + x.x2 + 0.2 * x.x3).round(2).to_numpy()
    assert formulas(x, y) == [["x1", "x2", "x3"]]
    assert formulas(x, (x.x4 * x.x5).to_numpy()) == [["x4", "x5"]]
    assert formulas(x.assign(log=np.log(y), band=pd.qcut(y, 5)), y)[:2] == [["log"], ["band"]]
    assert formulas(x, y + random.normal(0, 0.5, 300)) == []


def test_the_audit_names_a_leak_and_a_far_off_target_beside_the_scores(workspace):
    frame = houses(200)[0]
    frame = frame.assign(tax=(frame.price * 0.02).round(2), price=frame.price.mask(frame.index == 7, 1e12))
    _, found = prepared(frame)
    assert (found["value_leakage"].fix, found["far_off_targets"].fix) == ('ignore: ["tax"]', 'exclude: ["row 9"]')
    assert near_range(houses(5000, noise=1)[0].price.to_numpy())[1] > houses(5000, noise=1)[0].price.max()


def test_a_rows_effect_does_not_stem_from_its_own_target():
    values, y = (
        pd.Series(np.arange(400) % 200).astype(str).astype("category"),
        np.random.default_rng(0).normal(size=400),
    )
    assert abs(np.corrcoef(held_out_effects(values, y, [*values.cat.categories]), y)[0, 1]) < 0.2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "metric"), [("dense", "rmse"), ("boosting", "mae"), long("dense", "mae"), long("boosting", "rmse")]
)
def test_the_prediction_is_what_the_metric_asks_for_and_its_interval_holds(untracked, recipe, metric):
    model, (new, mean, median) = trained(houses(3000, noise=0.8)[0], recipe, metric=metric), houses(4000, 1, 0.8)
    answers = model.predict_interval(new)
    assert answers.predicted.sum() == pytest.approx((mean if metric == "rmse" else median).sum(), rel=0.12)
    inside, fifth = new.price.between(answers.low, answers.high), pd.qcut(answers.predicted.rank(method="first"), 5)
    assert 0.86 < inside.mean() < 0.94 and inside.groupby(fifth).mean().min() > 0.8 and answers.low.min() > 0
    widths = (answers.high - answers.low).groupby(fifth).mean()
    assert widths.iloc[-1] > 3 * widths.iloc[0]


@pytest.mark.slow
def test_one_huge_target_spoils_no_prediction(untracked):
    frame, (new, mean, _) = houses(400)[0], houses(200, 1)
    model = trained(frame.assign(price=frame.price.mask(frame.index == 0, 1e15)), "boosting", split={"folds": 3})
    assert np.median(np.abs(np.log(model.predict(new) / mean))) < 0.25


@pytest.mark.slow
def test_intervals_hold_where_targets_pile_up_at_a_bound(untracked):
    def capped(count, seed):
        random = np.random.default_rng(seed)
        x = random.uniform(-3, 3, (count, 2)).round(3)
        return pd.DataFrame(
            {"a": x[:, 0], "b": x[:, 1], "price": (x[:, 0] + random.normal(0, 0.5, count)).clip(0, 2.1)}
        )

    prepared(capped(600, 0), {"a": {"recipe": "forest", "model": {"trees": 30}}})
    train("a")
    answers = steadfit.load("a").predict_interval(new := capped(2000, 1))
    inside = new.price.between(answers.low, answers.high)
    assert inside[new.a > 2.5].mean() > 0.85 and inside[new.a < -1].mean() > 0.85


@pytest.mark.slow
def test_hundreds_of_categories_are_told_apart_also_in_onnx(untracked):
    random = np.random.default_rng(0)
    job, pay = random.integers(400, size=4000), random.normal(50, 10, 400)
    frame = pd.DataFrame(
        {"job": [f"trade {chr(97 + code % 20)}{chr(97 + code // 20)}" for code in job], "age": job % 7}
    )
    model = trained(
        frame.assign(price=(pay[job] + random.normal(size=4000)).round(2)), "boosting", types={"job": "category"}
    )
    assert reference.root_mean_squared_error(pay[job], model.predict(frame)) < 3
    export("a", Path("out"))  # which checks the graph against the model


@pytest.mark.slow
def test_a_number_goes_through_every_command(tracked, capsys):
    frame, new = houses(300)[0], houses(100, 1)[0]
    runs = {"a": {"recipe": "dense", "steps": 200, "coverage": 0.8}, "b": {"recipe": "logistic", "ignore": ["size"]}}
    prepared(frame.assign(price=frame.price.map("${:,.0f}".format)), runs, metric="mae")
    for run in runs:
        train(run)
        evaluate(run)
    compare()
    assert "b is worse than a by " in (summary := Path("reports/summary.md").read_text()) and " \\$ (95%" in summary
    assert "Always answering the mean" in summary and "where 80% was asked for" in capsys.readouterr().out
    folder = paths.RUN_REPORTS / "a"
    answers, saved = pd.read_csv(folder / "predictions.csv"), json.loads((folder / "metrics.json").read_text())["test"]
    assert saved["rmse"] == pytest.approx(reference.root_mean_squared_error(answers.label, answers.predicted))
    assert saved["coverage"] == answers.label.between(answers.low, answers.high).mean()
    suspects = pd.read_csv(folder / "suspects.csv")
    assert len(suspects) and not suspects.label.between(suspects.low, suspects.high).any()
    assert pd.read_csv(folder / "importance.csv")["column"].tolist() == ["size", "town"]
    assert read_manifest(paths.MODELS / "a").settings["loss"]["name"] == "by_metric"

    new.assign(size=new["size"].astype(str).mask(new.index == 0, "big")).to_csv("new.csv", index=False)
    predict("a", [Path("new.csv")], Path("answers.csv"), None, "utf-8")
    found = pd.read_csv("answers.csv")
    assert [*found] == ["example", "predicted", "low", "high", "unfamiliar"] and found.predicted.isna().sum() == 1
    result = score("a", Path("new.csv"), Path("scored"))
    assert result.scores["mae"] == pytest.approx((found.predicted - new.price).abs().mean())
    assert result.agreement.verdict == "agrees"
    new.assign(price=new.price * 3).to_csv("dearer.csv", index=False)
    assert score("a", Path("dearer.csv")).agreement.verdict == "worse" and "too narrow" in capsys.readouterr().out
    with pytest.raises(UserError, match="is for classes"):
        predict("a", [Path("new.csv")], None, None, "utf-8", min_confidence=0.5)

    assert_export_answers_alike("a", "new.csv", tolerance=0)
    tune("b", 2)
    assert "validation MAE" in capsys.readouterr().out


def test_an_npz_file_may_hold_numbers(workspace):
    y = np.random.default_rng(0).normal(size=40)
    np.savez("x.npz", x=np.random.default_rng(1).integers(256, size=(40, 8, 8), dtype=np.uint8), y=y)
    prepare({"d": {"source": "x.npz"}}, {"a": {"dataset": "d", "recipe": "cnn"}})
    assert Store(paths.PROCESSED / "d").y.tolist() == y.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["normal", "very skewed"])
def test_equal_runs_seldom_get_a_verdict(kind):
    assert number_rates("rmse", kind, 1000, 200)[0] <= 0.06


@pytest.mark.slow
@pytest.mark.parametrize(("metric", "examples"), [("rmse", 100), long("rmse", 250), ("r2", 200)])
def test_a_small_test_allows_for_a_dear_house_that_it_lacks(metric, examples):
    false, covered = number_rates(metric, "one dear house in 200", examples, 400)
    assert false <= 0.05 and covered >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize(("examples", "gap"), [(30, 2), (100, 0.6), (1000, 0.1)])
def test_a_real_gap_in_rmse_is_still_found(examples, gap):
    assert number_rates("rmse", "normal", examples, 100, gap)[0] >= 0.9


def number_rates(*arguments):
    return runpy.run_path(ROOT / "benchmarks/verdicts.py")["number_rates"](*arguments)
