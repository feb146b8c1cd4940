"""Cross-validation, from training to the model that ships."""

import json

import numpy as np
import pandas as pd
import pytest
from handmade import spoil_test_rows
from projects import DIGITS, prepare

from steadfit import paths
from steadfit.bundle.manifest import read_manifest
from steadfit.bundle.predictor import Predictor
from steadfit.bundle.weights import read_weights
from steadfit.data.store import Store
from steadfit.evaluate.stage import evaluate
from steadfit.train.stage import train

RUN = {"dataset": "d", "recipe": "dense", "seeds": [0, 1], "epochs": 2, "model": {"hidden": [8]}, "accelerator": "cpu"}
TABLE = {"source": "table.csv", "target": "y"}
MODEL = paths.MODELS / "a"


@pytest.fixture
def table(tracked):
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
        return manifest.inputs[fold], manifest.fits[fold], read_weights(MODEL, manifest, 0, fold)

    store = trained(dataset)
    before = [of_fold(0), of_fold(1)]
    spoil_test_rows(store, fold=1)
    train("a")
    np.testing.assert_equal(of_fold(1), before[1])
    assert of_fold(0)[1] != before[0][1]


def test_each_example_is_answered_by_the_fold_that_held_it_out_and_the_model_is_their_mean(table):
    store = trained(TABLE)
    evaluate("a")
    predictor = Predictor(MODEL)
    assert len({fold.input.shape for fold in predictor.folds}) > 1
    by_fold = np.exp([fold.log_probabilities(store.x) for fold in predictor.folds])
    np.testing.assert_allclose(predictor.probabilities(store.x), by_fold.mean(0))

    rows = pd.read_csv("reports/runs/a/predictions.csv").query(f"seed == {predictor.manifest.best_seed}")
    assert rows["example"].tolist() == store.examples["example"].tolist()
    assert all(row in store.rows("test", fold) for row, fold in enumerate(rows["fold"]))
    np.testing.assert_allclose(rows[["p_0", "p_1"]], by_fold[rows["fold"], np.arange(90)], atol=2e-6)
    assert json.loads((paths.RUN_REPORTS / "a/metrics.json").read_bytes())["test"]["examples"] == 90
