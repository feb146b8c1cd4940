"""What release 0.2.0 stored still opens, and gives the answers that it gave then."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from projects import ROOT

import steadfit
from steadfit import paths
from steadfit.bundle.served import Served
from steadfit.deploy.export import export
from steadfit.deploy.predict import predict
from steadfit.evaluate.stage import evaluate
from steadfit.tracking.model import save_mlflow_model

FIXTURES = ROOT / "tests/fixtures/format-2"


def expected(name):
    return pd.read_csv(FIXTURES / name / "answers.csv").filter(regex="^p_").to_numpy()


@pytest.mark.parametrize(("name", "inputs"), [("digits", "images"), ("iris", "rows.csv"), ("orders", "rows.csv")])
def test_predict_and_load_give_the_same_answers(name, inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(FIXTURES / name)
    predict("model", [Path(inputs)], tmp_path / "answers.csv", None, "utf-8")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "answers.csv"), pd.read_csv("answers.csv"), atol=1e-5)
    np.testing.assert_allclose(steadfit.load("model").predict_proba(inputs), expected(name), atol=1e-5)


@pytest.mark.slow
def test_an_export_gives_the_same_answers(tmp_path):
    export(str(FIXTURES / "iris/model"), tmp_path)
    feed = {name: values.to_numpy() for name, values in pd.read_csv(FIXTURES / "iris/rows.csv").items()}
    found = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["probabilities"], feed)[0]
    np.testing.assert_allclose(found, expected("iris"), atol=1e-5)
    assert "may hold names, addresses or notes" in (tmp_path / "model-card.md").read_text("utf-8")


@pytest.mark.slow
def test_a_copy_for_mlflow_gives_the_same_answers(tmp_path):
    save_mlflow_model(FIXTURES / "orders/model", tmp_path / "logged")
    rows = pd.read_csv(FIXTURES / "orders/rows.csv", dtype=str, keep_default_na=False)
    answers = Served(tmp_path / "logged/data/bundle").predict(rows)
    np.testing.assert_allclose(answers.filter(regex="^p_"), expected("orders"), atol=1e-5)


def test_its_processed_data_and_model_can_be_evaluated(workspace):
    shutil.copytree(FIXTURES / "orders/model", paths.MODELS / "orders")
    shutil.copytree(FIXTURES / "orders/processed", paths.PROCESSED / "orders")
    evaluate("orders")
    tested = pd.read_csv(paths.RUN_REPORTS / "orders" / paths.PREDICTIONS)
    assert len(tested) == 400 and (tested["label"] == tested["predicted"]).mean() > 0.6
