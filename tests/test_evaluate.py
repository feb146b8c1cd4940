import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from handmade import HOSTILE, SETTINGS, held_out, make_run, make_store
from scipy.special import softmax
from sklearn import metrics as reference

from steadfit.errors import UserError
from steadfit.models.registry import model_spec
from steadfit.networks.building import build_network
from steadfit.networks.torch_model import TorchModel
from steadfit.report.files import MAX_CLASS_COLUMNS, as_text, write_answers
from steadfit.schema.processed import TargetSpec
from steadfit.schema.run import NetworkRun
from steadfit.stages.evaluate.stage import evaluate
from steadfit.tasks.registry import task_of

REPORT = Path("reports/runs/run")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("steadfit.models.trained.predictor.READ_AT_ONCE", 64)  # several chunks, the last one short


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_files_hold_the_models_true_scores_and_predictions():
    store = make_store("data", ["cat", "dog", "eel"], identifiers={"tag": "t{}"})
    weights = make_run("run", "data", seeds=[3, 7], noise=0.8)
    evaluate("run")
    metrics, seeds = (json.loads((REPORT / name).read_bytes()) for name in ("metrics.json", "seeds.json"))
    for split in ("val", "test"):
        x, labels = held_out(store, split)
        truth = np.array([softmax(x @ matrix.T, axis=1) for matrix in weights.values()])
        np.testing.assert_allclose(np.exp(np.load(REPORT / f"{split}_log_probabilities.npy")), truth, atol=1e-6)
        losses = [reference.log_loss(labels, seed) for seed in truth]
        assert [seeds["seeds"][seed][split]["loss"] for seed in ("3", "7")] == pytest.approx(losses)
        assert metrics[split]["loss"] == pytest.approx(np.mean(losses))
        assert metrics[split]["accuracy"] == pytest.approx(np.mean(truth.argmax(2) == labels))
        assert metrics["ensemble"][split]["loss"] == pytest.approx(reference.log_loss(labels, truth.mean(0)))
    assert (metrics["parameters"], repr(metrics["test"]["examples"])) == (12, "200")
    np.testing.assert_array_equal(np.load(REPORT / "predicted.npy"), truth.argmax(2))

    rows, names = read_rows(REPORT / "predictions.csv"), np.array(["cat", "dog", "eel"])
    assert list(rows[0]) == ["example", "seed", "label", "predicted", "confidence", "tag", "p_cat", "p_dog", "p_eel"]
    of_seed = [row for row in rows if row["seed"] == "7"]
    assert [(row["example"], row["tag"]) for row in of_seed] == [(f"row {i + 2}", f"t{i}") for i in range(400, 600)]
    assert [row["label"] for row in of_seed] == names[labels].tolist()
    assert [row["predicted"] for row in of_seed] == names[truth[1].argmax(1)].tolist()
    written = [[float(row[column]) for column in ("p_cat", "p_dog", "p_eel", "confidence")] for row in of_seed]
    np.testing.assert_allclose(written, np.c_[truth[1], truth[1].max(1)], atol=2e-6)
    assert [float(row["train_loss"]) for row in read_rows(REPORT / "curves.csv")[:2]] == [1, 0.5]


def test_a_rerun_writes_the_same_bytes():
    make_store("data", ["no", "yes"], side=4)
    make_run("run", "data", seeds=[0])
    versions = []
    for _ in range(2):
        evaluate("run")
        versions.append({path.name: path.read_bytes() for path in REPORT.iterdir()})
    assert versions[0] == versions[1]
    assert set(versions[0]) == {
        "metrics.json",
        "seeds.json",
        "predictions.csv",
        "importance.csv",
        "suspects.csv",
        "subgroups.csv",
        "grid.csv",
        "effects.csv",
        "predicted.npy",
        "val_log_probabilities.npy",
        "test_log_probabilities.npy",
        "curves.csv",
        "layers.csv",
        "index.html",
    }
    metrics = json.loads(versions[0]["metrics.json"])
    assert metrics["test"]["roc_auc"] > 0.95 and "ensemble" not in metrics


def test_a_model_of_other_data_is_refused():
    store = make_store("data", ["a", "b"])
    make_run("run", "data")
    store.write_description(store.info.model_copy(update={"hash": "changed"}), store.audit)
    with pytest.raises(UserError, match="another version of the dataset data"):
        evaluate("run")


@pytest.mark.filterwarnings("ignore:overflow")
def test_an_overflow_is_not_scored():
    make_store("data", ["a", "b"])
    make_run("run", "data", noise=3e38)
    with pytest.raises(UserError, match="not a finite number"):
        evaluate("run")
    assert not (REPORT / "metrics.json").exists()


@pytest.mark.parametrize("cell", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "-inf"])
def test_formulas_become_text(cell):
    assert as_text(cell) == "'" + cell


@pytest.mark.parametrize("cell", ["-1", "+1", "-0.5", "-1e-3", "a=b", HOSTILE, ""])
def test_other_cells_stay_as_they_are(cell):
    assert as_text(cell) == cell


def answer(classes, probabilities):
    """The columns for one example."""
    return task_of(TargetSpec(classes=classes)).columns(np.array([probabilities]), np.argmax([probabilities], axis=1))


def test_awkward_names_neither_clash_nor_run():
    path = Path("out.csv")
    known = {"example": ["=a,\nb.png"], "label": [HOSTILE]}
    carried = pd.DataFrame({"label": ["x"], "p_=1+1": ["y"], "=id": ["@z"]})
    write_answers(path, [(known, answer(["=1+1", HOSTILE], [0.75, 0.25]), carried)])
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    assert read_rows(path) == [
        {"example": "'=a,\nb.png", "label": HOSTILE, "predicted": "'=1+1", "confidence": "0.750000"}
        | {"source_label": "x", "source_p_=1+1": "y", "'=id": "'@z", "p_=1+1": "0.750000", f"p_{HOSTILE}": "0.250000"}
    ]


def test_class_columns_stop_at_their_limit():
    classes = [str(index) for index in range(MAX_CLASS_COLUMNS + 1)]
    write_answers(Path("out.csv"), [({"example": ["a"]}, answer(classes, np.eye(len(classes))[-1]), pd.DataFrame())])
    assert read_rows(Path("out.csv")) == [{"example": "a", "predicted": classes[-1], "confidence": "1.000000"}]


def test_dense_weights_line_up_with_the_pixels():
    settings = NetworkRun(**SETTINGS, dataset="data")
    model = build_network(model_spec(settings), (4, 5, 3), 2).eval()
    model.network[-1].weight.data = torch.arange(120.0).view(2, 60)
    image = np.zeros((1, 4, 5, 3), dtype=np.uint8)
    image[0, 1, 3, 2] = 1
    assert model.first_layer()[:, 1, 3, 2].tolist() == model(torch.tensor(image))[0].tolist()


@pytest.mark.parametrize(
    ("network", "shape"),
    [(torch.nn.Conv2d(3, 6, (2, 4)), (6, 2, 4, 3)), (torch.nn.Linear(7, 2), None), (torch.nn.Identity(), None)],
)
def test_weights_are_shown_only_where_they_touch_the_input(network, shape):
    weights = TorchModel(network, (8, 8, 3), mirror=False).first_layer()
    assert getattr(weights, "shape", None) == shape
