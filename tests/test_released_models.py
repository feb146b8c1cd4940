"""The models that earlier releases saved give the answers that those releases gave. See the scripts in fixtures/."""

import base64
import json
import pkgutil
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests
from PIL import Image
from projects import IRIS, RELEASES, ROOT, Project, contents, free_port, serving, write_params, write_released_project

import steadfit
from steadfit.models.trained.loader import read_manifest
from steadfit.stages.evaluate.stage import evaluate

FIXTURES = ROOT / "tests/fixtures"
MODELS = {  # by format
    1: {"iris": "dense", "orders": "dense", "digits": "CNN", "pretrained": "fine-tuned"},
    2: {
        "iris": "blend",
        "orders": "blend with a threshold",
        "digits": "CNN",
        "probe": "probe",
        "pretrained": "fine-tuned",
    },
    3: {"digits": "CNN", "houses": "a number", "trees": "several labels", "tickets": "text with an encoder"},
}
# Exporting and serving take seconds, so `make test` tries them on one or two models of each release.
QUICK = {"export": [(1, "orders"), (2, "orders"), (3, "tickets")], "serve": [(2, "orders"), (3, "houses")]}


@pytest.fixture
def not_yet_upgraded(tmp_path, monkeypatch):
    """Makes the current folder a release's project, in which the run `old` is one of its models."""

    def make(number, name):
        saved = FIXTURES / f"format-{number}" / name
        write_released_project(tmp_path, number)
        write_params(tmp_path, {"iris": IRIS}, {"old": {"dataset": "iris", "recipe": "dense"}})
        shutil.copytree(saved, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("model*", "answers.csv"))
        if (saved / "model").is_dir():
            shutil.copytree(saved / "model", tmp_path / "models/old")
        else:
            shutil.unpack_archive(saved / "model.zip", tmp_path / "models/old")
        monkeypatch.chdir(tmp_path)
        return saved

    return make


def read_answers(path):
    answers = pd.read_csv(path, dtype={"predicted": str})
    return answers.astype({"predicted": float}) if "low" in answers else answers


def images():
    return sorted(Path("images").glob("*"))


def rows():
    return pd.read_csv("rows.csv", dtype=str, keep_default_na=False)


# The four ways of answering. Each returns a frame with some or all of the columns that `steadfit predict` writes.


def predict(inputs, command):
    command("predict", "old", inputs, "--out", "answers.csv")
    return read_answers("answers.csv")


def load(inputs, command):
    model = steadfit.load("old")
    if not hasattr(model, "classes_"):
        return model.predict_interval(inputs).reset_index(drop=True)
    predicted = model.predict(inputs)
    names = (
        predicted.astype(str) if predicted.ndim == 1 else [";".join(model.classes_[row]) for row in predicted.values]
    )
    return model.predict_proba(inputs).add_prefix("p_").assign(predicted=names).reset_index(drop=True)


def export(inputs, command):
    import onnxruntime

    command("export", "old", "--out", "exported")
    if json.loads(Path("models/old/model.json").read_bytes())["format"] >= 3:  # its exports answer by themselves
        command("predict", "exported", inputs, "--out", "answers.csv")
        return read_answers("answers.csv")
    graph = onnxruntime.InferenceSession("exported/model.onnx")
    probabilities, chosen = graph.run(None, {wanted.name: graph_input(wanted) for wanted in graph.get_inputs()})
    classes = json.loads(Path("exported/classes.json").read_bytes())
    answers = pd.DataFrame(probabilities, columns=classes).add_prefix("p_")
    return answers.assign(predicted=[classes[index] for index in chosen])


def graph_input(wanted):
    """Returns one input of the ONNX graph, made as the releases' model cards described."""
    if wanted.name == "image":
        height, width, channels = wanted.shape[1:]
        resized = [Image.open(path).resize((width, height), Image.Resampling.BILINEAR) for path in images()]
        return np.stack(resized).reshape(-1, height, width, channels)
    cells = rows()[wanted.name]
    if wanted.name == "region":
        return cells.to_numpy(object)
    if wanted.name == "placed":
        return (np.array(cells.tolist(), "datetime64[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    return (cells == "yes" if wanted.name == "gift" else pd.to_numeric(cells, errors="coerce")).to_numpy(np.float64)


def serve(inputs, command):
    if inputs == "images":
        records = [{"image": base64.b64encode(path.read_bytes()).decode()} for path in images()]
    else:
        records = [{key: cell or None for key, cell in row.items()} for row in rows().to_dict("records")]
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    server = Project(Path()).start(sys.executable, ROOT / "src", "serve", "old", "--port", str(port))
    with serving(server, f"{address}/ping"):
        response = requests.post(f"{address}/invocations", json={"dataframe_records": records}, timeout=60)
    assert response.ok, response.text
    return pd.DataFrame(response.json()["predictions"])


def case(number, name, way):
    marks = []
    if way in (export, serve):
        marks = pytest.mark.slow if (number, name) in QUICK[way.__name__] else pytest.mark.long
    title = f"{RELEASES[number].version}-{name}-{MODELS[number][name]}-{way.__name__}"
    return pytest.param(number, name, way, id=title, marks=marks)


@pytest.mark.parametrize(
    ("number", "name", "way"),
    [case(number, name, way) for number in MODELS for name in MODELS[number] for way in (predict, load, export, serve)],
)
def test_a_released_model_gives_its_old_answers(number, name, way, not_yet_upgraded, command):
    expected = read_answers(not_yet_upgraded(number, name) / "answers.csv")
    before = contents(Path("models"))
    answers = way("images" if images() else "rows.csv", command)
    assert contents(Path("models")) == before

    if number == 1 and "unfamiliar" in answers:  # it saved nothing to tell that by
        assert answers.pop("unfamiliar").isna().all()
    if way is load or (way is export and number < 3):
        expected = expected[[*expected.filter(regex="^p_"), *expected.filter(["predicted", "low", "high"])]]
    elif way is serve:
        del expected["example"]
    pd.testing.assert_frame_equal(answers, expected, check_dtype=False, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("name", ["digits", "houses", "trees", "tickets"])
def test_a_released_models_settings_name_todays_modules(name, not_yet_upgraded):
    not_yet_upgraded(3, name)
    targets = re.findall(r'"(steadfit\.[\w.]+)"', read_manifest(Path("models/old")).model_dump_json())
    assert targets and all(callable(pkgutil.resolve_name(target)) for target in targets)


@pytest.mark.parametrize(
    ("hidden", "reason"), [(12, "digits has yet to be processed"), (13, "model.hidden has changed")]
)
def test_the_move_of_its_network_does_not_make_a_model_older(hidden, reason, not_yet_upgraded, command):
    """The settings are compared first, so a warning about the data means that they are equal."""
    not_yet_upgraded(3, "digits")
    run = {"dataset": "digits", "recipe": "cnn", "model": {"channels": [4, 8], "hidden": [hidden]}}
    run |= {"seeds": [0, 1], "epochs": 4, "batch_size": 16}
    run |= {"augment": {"shift": 0}, "optimizer": {"lr": 0.02, "weight_decay": 0.01}}  # as that release's recipe had
    write_params(Path(), {"digits": {"source": "conf/source/digits.yaml"}}, {"old": run})
    command("upgrade")
    assert reason in command("predict", "old", "images")


@pytest.mark.parametrize("number", [1, 2])
def test_a_released_model_is_said_to_be_older_than_its_project_and_to_hold_unscreened_text(
    number, not_yet_upgraded, command
):
    not_yet_upgraded(number, "orders")
    assert "older than the project" in command("export", "old", "--out", "exported")
    assert "may hold names, addresses or notes" in Path("exported/model-card.md").read_text("utf-8")


def test_the_addresses_that_a_released_text_model_holds_or_reads_are_not_shown(not_yet_upgraded, command):
    not_yet_upgraded(3, "tickets")
    assert "kim@example.org" in Path("models/old/model.json").read_text("utf-8")
    rows().assign(team=["access", "billing"] * 2 + ["access"]).to_csv("new.csv", index=False)
    printed = command("explain", "old", "new.csv", "--out", "why") + command(
        "score", "old", "new.csv", "--out", "score"
    )
    command("export", "old", "--out", "exported")
    card = Path("exported/model-card.md").read_text("utf-8")
    shown = b"".join([*contents(Path("why")).values(), *contents(Path("score")).values()]).decode() + printed + card
    assert "Train it again before you share it" in card and "[email]" in shown
    assert "kim@" not in shown and "7946" not in shown


def test_a_released_text_model_can_be_evaluated_on_the_data_that_the_release_processed(workspace):
    shutil.unpack_archive(FIXTURES / "format-3/tickets/model.zip", "models/tickets")
    shutil.copytree(FIXTURES / "format-3/tickets/processed", "data/processed/tickets")
    evaluate("tickets")
    tested = pd.read_csv("reports/runs/tickets/predictions.csv")
    assert len(tested) == 240 and (tested["label"] == tested["predicted"]).mean() > 0.9


def test_a_released_model_can_be_evaluated_on_the_data_that_the_release_processed(workspace):
    shutil.copytree(FIXTURES / "format-2/orders/model", "models/orders")
    shutil.copytree(FIXTURES / "format-2/orders/processed", "data/processed/orders")
    evaluate("orders")
    tested = pd.read_csv("reports/runs/orders/predictions.csv")
    assert len(tested) == 400 and (tested["label"] == tested["predicted"]).mean() > 0.6
