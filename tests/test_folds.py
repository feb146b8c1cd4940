"""Cross-validation, from training to the model that ships."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from handmade import spoil_test_rows
from projects import DIGITS, long, prepare

from steadfit import paths
from steadfit.commands.export.export import export
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.models.trained.loader import open_weights, read_manifest
from steadfit.models.trained.predictor import Predictor
from steadfit.schema.run import RunSettings
from steadfit.stages.compare.stage import compare
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train import fitting
from steadfit.stages.train.stage import train

RUN = {"dataset": "d", "recipe": "dense", "seeds": [0, 1], "epochs": 2, "model": {"hidden": [8]}, "accelerator": "cpu"}
TABLE = {"source": "table.csv", "target": "y"}
MODEL = paths.MODELS / "a"


@pytest.fixture
def table(untracked):
    random, y = np.random.default_rng(0), np.arange(90) % 2
    size = np.where(random.random(90) < 0.1, np.nan, random.normal(y))
    colour = [*"abcdefg", *random.choice(["red", "blue"], 83)]  # so that the folds know different colours
    pd.DataFrame({"size": size, "colour": colour, "y": y}).to_csv("table.csv", index=False)


def trained(dataset):
    prepare({"d": dataset | {"split": {"folds": 3}}}, {"a": RUN})
    train("a")
    return Store(paths.PROCESSED / "d")


@pytest.mark.parametrize("dataset", [TABLE, DIGITS], ids=["table", "images"])
def test_nothing_in_a_fold_is_fitted_on_its_test_examples(table, dataset):
    def of_fold(fold):
        manifest = read_manifest(MODEL)
        return manifest.inputs[fold], manifest.fits[fold], open_weights(MODEL).of_fit(0, fold)

    store = trained(dataset)
    before = [of_fold(0), of_fold(1)]
    spoil_test_rows(store, fold=1)
    train("a")
    np.testing.assert_equal(of_fold(1), before[1])
    assert of_fold(0)[1] != before[0][1]


def test_a_folds_test_labels_have_no_say_in_whether_its_classes_are_weighted(table):
    def weighted():
        estimator, _ = fitting.prepare(RunSettings.read(paths.run_config("a")), Store(store.folder))
        objectives = [estimator.objective(fold) for fold in range(3)]
        has_weights = [objective.loss.weight is not None for objective in objectives]
        assert [
            objective.logit_correction is not None and objective.logit_correction.any() for objective in objectives
        ] == has_weights
        return has_weights, estimator.class_weighted

    entry = RUN | {"class_weights": "auto", "loss": {"label_smoothing": 0}}
    prepare({"d": TABLE | {"split": {"folds": 3}}}, {"a": entry})
    store = Store(paths.PROCESSED / "d")
    assert weighted() == ([False] * 3, False)
    y = np.zeros_like(store.y)
    y[store.rows("test", 1)] = 1  # the other folds train on these
    y[store.rows("train", 1)[0]] = 1
    np.save(store.folder / "y.npy", y)
    assert weighted() == ([False, True, False], True)


def test_each_example_is_answered_by_the_fold_that_held_it_out_and_the_model_is_their_mean(table):
    store = trained(TABLE)
    evaluate("a")
    predictor = Predictor(MODEL)
    assert len({fold.input.shape for fold in predictor.folds}) > 1
    by_fold = np.exp([fold.outputs(store.x) for fold in predictor.folds])
    np.testing.assert_allclose(predictor.values(store.x), by_fold.mean(0))

    rows = pd.read_csv("reports/runs/a/predictions.csv").query(f"seed == {predictor.manifest.best_seed}")
    assert rows["example"].tolist() == store.examples["example"].tolist()
    assert all(row in store.rows("test", fold) for row, fold in enumerate(rows["fold"]))
    np.testing.assert_allclose(rows[["p_0", "p_1"]], by_fold[rows["fold"], np.arange(90)], atol=2e-6)
    assert json.loads((paths.RUN_REPORTS / "a/metrics.json").read_bytes())["test"]["examples"] == 90


@pytest.mark.parametrize("recipe", [long("forest"), "blend"])
def test_a_second_fit_learns_from_validation_but_neither_scores_it_nor_sees_the_test(untracked, recipe):
    """The labels are noise, so a model gets right just what it has learnt by heart."""
    random = np.random.default_rng(0)
    pd.DataFrame(random.normal(size=(400, 4))).add_prefix("x").assign(y=np.arange(400) % 2).to_csv("table.csv")
    trees = {"trees": 30, "min_leaf": 1}
    entry = {"model": trees} if recipe == "forest" else {"epochs": 1, "blend": {"forest": trees, "boosting": None}}
    prepare({"d": TABLE | {"split": {"folds": 3}}}, {"a": {"dataset": "d", "recipe": recipe, "seeds": [0]} | entry})
    train("a")
    evaluate("a")
    store, model = Store(paths.PROCESSED / "d"), Predictor(MODEL).folds[0]
    rows = store.rows("val", 0)

    def forest_is_right(predictor):
        forest = predictor.model if recipe == "forest" else predictor.model.model.members[-1]
        forest = getattr(forest, "model", forest)  # without its calibration
        return np.mean(forest.outputs(predictor.encode(store.x.take(rows, axis=0))).argmax(1) == store.y[rows])

    assert forest_is_right(model.for_split("val")) < 0.7 < 0.95 < forest_is_right(model)
    scores = json.loads((paths.RUN_REPORTS / "a/metrics.json").read_bytes())
    assert scores["val"]["accuracy"] < 0.62 and scores["test"]["accuracy"] < 0.58
    before = open_weights(MODEL).of_fit(0, 1)
    spoil_test_rows(store, fold=1)
    train("a")
    np.testing.assert_equal(open_weights(MODEL).of_fit(0, 1), before)


def test_a_second_fit_of_half_the_examples_has_half_as_many(table):
    def second_fit(**entry):
        prepare({"d": TABLE}, {"a": {"dataset": "d", "recipe": "logistic"} | entry})
        _, folds = fitting.prepare(RunSettings.read(paths.run_config("a")), Store(paths.PROCESSED / "d"))
        assert folds.refits
        return len(folds.with_validation(folds[0]).train_rows)

    assert (second_fit(), second_fit(train_share=0.5)) == (72, pytest.approx(36, abs=2))


@pytest.mark.parametrize("metric", ["balanced_accuracy", long("roc_auc")])
def test_labels_that_are_pure_noise_score_as_chance_with_every_choice_switched_on(untracked, metric):
    """The epoch, the seed, the leader and the columns that leak are all chosen here, among many chances to be lucky."""
    random = np.random.default_rng(0)
    x = np.where(random.random((300, 30)) < 0.1, np.nan, random.normal(size=(300, 30)))
    rows = pd.DataFrame(x).add_prefix("x").assign(kind=random.choice([*"abcdefghij"], 300), y=random.random(300) < 0.3)
    pd.concat([rows, rows[:100]]).to_csv("table.csv", index=False)  # copies would leak if a split parted them
    entry = RUN | {"epochs": 12, "model": {"hidden": [64]}, "optimizer": {"lr": 0.03}, "class_weights": "balanced"}
    entry |= {"early_stopping": {"patience": 6}, "validate_every": 4, "keep_epoch": "best", "batch_size": 64}
    runs = {"a": entry, "b": entry | {"ignore": ["x0", "kind"], "baseline": "a"}}
    prepare({"d": TABLE | {"metric": metric}}, runs)
    for run in runs:
        train(run)
        evaluate(run)
    compare()
    found = json.loads((paths.REPORTS / "comparison.json").read_bytes())["d"]
    for scores in found["scores"].values():
        assert scores["low"] < 0.5 < scores["high"] and abs(scores["test"] - 0.5) < 0.06
        assert scores["val"] > scores["test"] + 0.03  # the choices did find luck, on validation alone
    assert found["baselines"]["b"]["verdict"] == "unclear"


def test_ignoring_a_column_in_one_run_gets_a_paired_verdict(untracked):
    random, y = np.random.default_rng(0), np.arange(200) % 2
    pd.DataFrame({"Size": random.normal(2 * y), "noise": random.normal(size=200), "y": y}).to_csv(
        "table.csv", index=False
    )
    entry = RUN | {"epochs": 10, "batch_size": 16, "optimizer": {"lr": 0.03}}
    runs = {"a": entry, "blind": entry | {"ignore": "size", "baseline": "a"}, "typo": entry | {"ignore": ["sizes"]}}
    prepare({"d": TABLE | {"split": {"folds": 2}}}, runs)
    with pytest.raises(
        UserError, match=r'runs\.typo\.ignore names "sizes", which is not an input\. Did you mean "Size"'
    ):
        train("typo")
    prepare({"d": TABLE | {"split": {"folds": 2}}}, {run: runs[run] for run in ("a", "blind")})
    for run in ("a", "blind"):
        train(run)
        evaluate(run)
    compare()
    assert [column.name for column in read_manifest(paths.MODELS / "blind").columns] == ["noise"]
    assert json.loads((paths.REPORTS / "comparison.json").read_bytes())["d"]["baselines"]["blind"]["verdict"] == "worse"


def test_a_runs_image_size_is_inside_its_model_and_its_export(untracked):
    prepare({"d": DIGITS}, {"a": RUN | {"image_size": [3, 5], "seeds": [0]}})
    train("a")
    evaluate("a")
    assert read_manifest(MODEL).parameters == (3 * 5 + 1) * 8 + (8 + 1) * 10
    export("a", Path("out"))  # which refuses a graph that answers otherwise
    assert onnxruntime.InferenceSession("out/model.onnx").get_inputs()[0].shape == ["batch", 8, 8, 1]
