"""A model answers alike in the pipeline, in `predict`, as ONNX and as an MLflow model."""

import json
import os
import re
import shutil
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
import requests
from PIL import Image
from projects import (
    ONE_SPLIT,
    ROOT,
    Project,
    assert_export_answers_alike,
    contents,
    free_port,
    long,
    mlflow_client,
    prepare,
    runs_named,
    serving,
    standalone,
    training_alone,
)

from steadfit import errors, load, paths
from steadfit.commands.export.export import export
from steadfit.commands.predict import predict
from steadfit.commands.suggest import suggest
from steadfit.errors import UserError
from steadfit.inputs.table.kind import Tables
from steadfit.models.trained.loader import read_manifest
from steadfit.models.trained.predictor import Predictor
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train.stage import train

pytestmark = pytest.mark.slow

RUNS = {
    "cnn": {"dataset": "photos", "recipe": "cnn", "seeds": [0, 1], "epochs": 3, "batch_size": 8, "test_mirror": True},
    "dense": {"dataset": "photos", "recipe": "dense", "seeds": [0], "epochs": 1},
    "custom": {
        "dataset": "photos",
        "recipe": "dense",
        "seeds": [0],
        "epochs": 3,
        "model": {"_target_": "networks.example.Residual"},
    },
    "folds": {"dataset": "folded", "recipe": "dense", "seeds": [0, 1], "epochs": 3},
    "table": {"dataset": "birds", "recipe": "dense", "seeds": [0, 1], "epochs": 3},
}
DATASETS = {
    "photos": {"source": "photos", "image_size": [16, 20]} | ONE_SPLIT,
    "birds": {"source": "birds.csv", "target": "kind"} | ONE_SPLIT,
}
DATASETS["folded"] = DATASETS["birds"] | {"split": {"folds": 3}}


def write_photos(random):
    for index in range(40):
        colours = random.integers(0, 200, (4, 4, 4), np.uint8) + np.array([50 * (index % 2), 0, 0, 55], np.uint8)
        image = Image.fromarray(colours).resize((150 + index, 120), Image.BICUBIC)
        path = Path(f"photos/{['plain', 'rosé'][index % 2]}/{index}.{'jpg' if index % 3 else 'png'}")
        path.parent.mkdir(parents=True, exist_ok=True)
        exif = Image.Exif()
        exif[0x0112] = 6  # stored on its side
        image.convert("RGB").save(path, exif=exif) if index % 3 else image.save(path)


def write_birds(random):
    kind = np.arange(200) % 2
    columns = {
        "ring id": [f"R{index:04}" for index in range(200)],
        "mass (g)": np.where(random.random(200) < 0.1, np.nan, random.normal(3000 + 300 * kind, 300).round(1)),
        "island": random.choice(["Dream", "North Point", ""], 200),
        "ringed": random.random(200) < 0.5,
        "seen": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 1500, 200), "D"),
        "kind": np.array(["gull", "tern"])[kind],
    }
    pd.DataFrame(columns).to_csv("birds.csv", index=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, empty_store):
    folder = tmp_path_factory.mktemp("use")
    for name in ("conf", "networks"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(empty_store, folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        write_photos(np.random.default_rng(0))
        write_birds(np.random.default_rng(0))
        prepare(DATASETS, RUNS)
        train("table")
        with training_alone():
            for run in ("cnn", "dense", "custom", "folds"):
                train(run)
        for run in ("cnn", "table", "folds"):
            evaluate(run)
        yield folder


def predicted(run, *paths):
    predict(run, [*map(Path, paths)], Path("out.csv"), None, "utf-8")
    return pd.read_csv("out.csv", index_col="example", keep_default_na=False)


def assert_agrees_with_the_pipeline(run, answers):
    measured = pd.read_csv(paths.RUN_REPORTS / run / "predictions.csv", index_col="example")
    measured = measured[measured["seed"] == read_manifest(paths.MODELS / run).best_seed].drop(columns=["seed", "label"])
    assert len(measured) >= 8
    pd.testing.assert_frame_equal(answers.loc[measured.index].drop(columns="unfamiliar"), measured, atol=1e-4, rtol=0)


def test_images_get_the_pipelines_answers_from_the_models_folder_alone(folder, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        shutil.copytree("models/cnn", tmp_path / "models/cnn")
        shutil.copytree("photos", tmp_path / "photos")
        patch.chdir(tmp_path)
        Path("photos/broken.jpg").write_bytes(Path("photos/rosé/1.jpg").read_bytes()[:700])
        Path("photos/.DS_Store").touch()
        answers = predicted("cnn", "photos").rename(lambda name: name.removeprefix("photos/"))
    assert len(answers) == 40
    assert re.findall(r"left out (\S+):", capsys.readouterr().err) == ["photos/broken.jpg"]
    assert_agrees_with_the_pipeline("cnn", answers)


@pytest.mark.parametrize("run", ["table", "folds"])
def test_suggest_picks_among_the_rows_that_a_tables_network_is_least_sure_of(folder, tmp_path, run):
    birds = pd.read_csv("birds.csv").drop(columns="kind")
    birds.assign(**{"mass (g)": np.linspace(2700.01, 3600.01, len(birds))}).to_csv(tmp_path / "pool.csv", index=False)
    suggest(run, tmp_path / "pool.csv", 4, tmp_path / "picks.csv", None, "utf-8")
    picks = pd.read_csv(tmp_path / "picks.csv", index_col="example")
    least_sure = predicted(run, tmp_path / "pool.csv").query("not unfamiliar")["confidence"].nsmallest(20, "all")
    assert len({*picks.index}) == 4 and {*picks.index} <= {*least_sure.index}


def test_rows_get_the_pipelines_answers_whatever_the_columns_order(folder):
    birds = pd.read_csv("birds.csv")
    birds.assign(extra=1).iloc[:, ::-1].drop(columns="kind").to_csv("new.csv", index=False, sep=";", decimal=",")
    answers = predicted("table", "new.csv")
    assert list(answers) == ["predicted", "confidence", "ring id", "p_gull", "p_tern", "unfamiliar"]
    assert_agrees_with_the_pipeline("table", answers)


def test_an_unseen_category_works_and_a_missing_column_is_named(folder, capsys):
    birds = pd.read_csv("birds.csv").head(2).assign(island="Atlantis").drop(columns="ring id")
    birds.to_csv("new.csv", index=False)
    Path("cut.xlsx").write_bytes(b"PK")
    predict("table", [Path("cut.xlsx"), Path("new.csv")], None, None, "utf-8")
    output = capsys.readouterr()
    assert re.search(r"new\.csv, row 3\s+(gull|tern)\s+[01]\.\d{3}", output.out)
    assert "left out cut.xlsx" in output.err
    birds.drop(columns="seen").to_csv("new.csv", index=False)
    with pytest.raises(UserError, match='lacks the column "seen"'):
        predicted("table", "new.csv")


@pytest.mark.parametrize(
    ("run", "path", "out", "message"),
    [
        ("tabel", "birds.csv", "out.csv", 'Did you mean "table"'),
        ("table", "gone.csv", "out.csv", "gone.csv does not exist"),
        ("table", "photos", "out.csv", "This model reads tables"),
        ("cnn", "birds.csv", "out.csv", "is no table of images"),
        ("cnn", "conf", "out.csv", "nothing that cnn can read"),
        ("cnn", "photos", "birds.csv", "which holds your data"),
    ],
)
def test_predict_refuses_clearly(folder, run, path, out, message):
    with pytest.raises(UserError, match=message):
        predict(run, [Path(path)], Path(out), None, "utf-8")


def test_a_models_description_cannot_name_a_function(folder, tmp_path):
    shutil.copytree("models/dense", tmp_path / "model")
    manifest = json.loads((tmp_path / "model/model.json").read_bytes())
    manifest["model"] |= {"target": "builtins.print", "arguments": {}}
    (tmp_path / "model/model.json").write_text(json.dumps(manifest))
    with pytest.raises(UserError, match=r"not a subclass of torch\.nn\.Module"):
        predicted(str(tmp_path / "model"), "photos")


def test_a_model_from_a_newer_release_or_with_cut_weights_is_refused(folder, tmp_path):
    model = shutil.copytree("models/dense", tmp_path / "model")
    (model / "weights.safetensors").write_bytes((model / "weights.safetensors").read_bytes()[:999])
    with pytest.raises(UserError, match="is damaged"):
        predicted(str(model), "photos")
    (model / "model.json").write_bytes((model / "model.json").read_bytes().replace(b'"format": 4', b'"format": 5'))
    with pytest.raises(UserError, match="from a newer steadfit"):
        predicted(str(model), "photos")


def test_an_edit_to_a_users_network_changes_only_its_runs_settings(folder):
    from steadfit.stages.configure.stage import resolve

    before, source = resolve(), Path("networks/example.py").read_text()
    try:
        Path("networks/example.py").write_text(source.replace("hidden + self", "hidden - self"))
        assert [path for path, settings in resolve().items() if settings != before[path]] == [
            paths.run_config("custom")
        ]
        with pytest.raises(UserError, match="has changed since"):
            predicted("custom", "photos")
    finally:
        Path("networks/example.py").write_text(source)


@pytest.mark.parametrize("run", ["cnn", "custom"])
def test_load_gives_predicts_answers_for_photos_from_any_folder(folder, tmp_path, monkeypatch, run):
    expected = predicted(run, "photos")
    files = [folder / name for name in expected.index]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", path := [entry for entry in sys.path if entry not in (str(folder), str(ROOT))])
    monkeypatch.setitem(sys.modules, "networks", callers_module := ModuleType("networks"))
    before = path[:]
    model = load(folder / "models" / run)
    assert (sys.path, sys.modules["networks"]) == (before, callers_module)
    assert model.predict(files).tolist() == expected["predicted"].tolist()
    opened = [Image.open(file) for file in files]
    np.testing.assert_allclose(model.predict_proba(opened)["plain"], expected["p_plain"], atol=1e-5)
    decoded = [image.copy() for image in opened]  # a JPEG's full size gives slightly other pixels
    np.testing.assert_allclose(model.predict_proba(decoded)["plain"], expected["p_plain"], atol=0.02)


@pytest.mark.parametrize("run", [long("cnn"), "custom"])
def test_the_export_of_an_image_model_runs_by_itself(folder, run):
    out = assert_export_answers_alike(run, "photos")
    assert not [name for name, content in contents(out).items() if os.fsencode(ROOT) in content]


def test_the_export_of_a_table_model_predicts_and_serves_by_itself(folder):
    pd.read_csv("birds.csv").to_excel("birds.xlsx", index=False)
    out, port = assert_export_answers_alike("folds", "birds.xlsx", tolerance=0), free_port()
    assert "| Test accuracy |" in (out / "model-card.md").read_text(encoding="utf-8")
    assert len(Predictor(out).seen) and not any(column.usual.typical for column in read_manifest(out).columns)
    copied = re.search(r"COPY --chown=nobody (.*) \./", (out / "Dockerfile").read_text())[1].split()
    for name in contents(out).keys() - {*copied, "requirements.txt"}:
        (out / name).unlink()
    address, body = f"http://127.0.0.1:{port}", Path("birds.csv").read_bytes()
    with serving(Project(folder).start(*standalone(out, "serve.py", "--port", port)), f"{address}/ping"):
        found = requests.post(f"{address}/invocations", body, headers={"Content-Type": "text/csv"}, timeout=60).json()
        described = requests.get(f"{address}/inputs", timeout=60).json()
        (answer,) = requests.post(f"{address}/invocations", json=described["example"], timeout=60).json()["predictions"]
    assert [row["p_gull"] for row in found["predictions"]] == load("folds").predict_proba("birds.csv")["gull"].tolist()
    assert {"name": "island", "type": "category", "values": ["Dream", "North Point"]} in described["inputs"]
    assert [*answer] == described["outputs"]


def test_an_export_that_fails_its_check_writes_nothing(folder, tmp_path, monkeypatch):
    encode = Tables.encode_each
    monkeypatch.setattr(Tables, "encode_each", lambda *arguments: (encoded + 1 for encoded in encode(*arguments)))
    with pytest.raises(UserError, match="differs from steadfit"):
        export("table", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_missing_extra_names_its_install_command(folder, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r'pip install "steadfit\[export\] @ '):
        errors.require_extra("export")


def test_the_logged_model_registers_and_loads_by_its_alias(folder, monkeypatch):
    import mlflow

    client = mlflow_client(folder)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    monkeypatch.setattr(sys, "path", list(sys.path))
    version = mlflow.register_model(f"runs:/{runs_named(client, 'table')[0].info.run_id}/model", "birds").version
    client.set_registered_model_alias("birds", "champion", version)
    model = mlflow.pyfunc.load_model("models:/birds@champion")
    assert model.metadata.signature.inputs.input_names() == ["mass (g)", "island", "ringed", "seen"]
    answers, expected = model.predict(pd.read_csv("birds.csv")), predicted("table", "birds.csv")
    assert answers["predicted"].tolist() == expected["predicted"].tolist()
    assert answers["confidence"].tolist() == pytest.approx(expected["confidence"].tolist(), abs=1e-4)
