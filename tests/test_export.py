"""An export holds only what it needs, answers through ONNX Runtime alone, and can have eight-bit weights."""

import contextlib
import json
import re
import shutil
import sys
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from unittest import mock
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
import torch
from playwright.sync_api import sync_playwright
from projects import DIGITS, ROOT, Project, assert_export_answers_alike, prepare, standalone, training_alone
from test_pages import BROWSER, QUIET

from steadfit import paths
from steadfit.commands.export.export import export
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.graph import Graph
from steadfit.models.trained.predictor import Predictor
from steadfit.networks.building import build_network
from steadfit.networks.without_torch import DenseArrays, open_session
from steadfit.schema.model import DENSE, ModelSpec
from steadfit.stages.train.stage import train

pytestmark = pytest.mark.slow

FOR_BROWSERS = Path(sys.prefix, "onnxruntime-web/dist")
ODD_NAME = 'size "é" `x` </script>'
BLEND = {"dataset": "t", "recipe": "blend", "seeds": [0], "steps": 30, "blend": {"forest": {"trees": 5}}}
CNN = {"dataset": "i", "recipe": "cnn", "seeds": [0], "steps": 150, "model": {"channels": [16, 32], "hidden": [256]}}


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """A blend of a table, and a CNN with and without --int8. Gives the folder, and what that option printed."""
    folder = tmp_path_factory.mktemp("exports")
    shutil.copytree(ROOT / "conf", folder / "conf")
    random = np.random.default_rng(0)
    frame = pd.DataFrame({ODD_NAME: random.normal(size=200).round(2), "colour": random.choice(["red", "blue"], 200)})
    frame["y"] = np.where(frame[ODD_NAME] + (frame.colour == "red") + random.normal(0, 0.5, 200) > 0.5, "yes", "no")
    frame.to_csv(folder / "table.csv", index=False)
    with contextlib.chdir(folder), training_alone():
        table = {"source": "table.csv", "target": "y", "split": {"folds": 2}}
        prepare({"t": table, "i": DIGITS}, {"blend": BLEND, "cnn": CNN | {"accelerator": "cpu"}})
        for run in ("blend", "cnn"):
            train(run)
            export(run, Path(run))
        with mock.patch("builtins.print") as printed:
            export("cnn", Path("int8"), int8=True)
    return folder, "\n".join(call.args[0] for call in printed.call_args_list)


@pytest.fixture
def folder(exports, monkeypatch):
    monkeypatch.chdir(exports[0])
    return exports[0]


def snippet(name, language):
    return re.search(rf"(?s)```{language}\n(.*?)```", Path(name, "model-card.md").read_text(encoding="utf-8"))[1]


def expected(name):
    """steadfit's answer for the card's example."""
    predictor = Predictor(Path(name))
    if name != "blend":
        return predictor.values(np.zeros((1, 8, 8, 1), np.uint8))[0]
    return predictor.values(pd.DataFrame({ODD_NAME: [predictor.manifest.columns[0].fill], "colour": ["red"]}))[0]


@pytest.mark.parametrize("name", ["blend", "cnn", "int8"])
def test_the_cards_python_answers_as_steadfit_does(folder, name):
    answers = []
    with contextlib.chdir(name):
        exec(snippet(".", "python"), {"print": answers.append})
    assert answers[0][0] == pytest.approx(expected(name), abs=1e-4)


@pytest.mark.skipif(not (BROWSER and FOR_BROWSERS.exists()), reason="needs Chromium, and `make .venv/onnxruntime-web`")
def test_the_cards_javascript_answers_as_steadfit_does(folder):
    Path("dist").symlink_to(FOR_BROWSERS)
    server = ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler)
    Thread(target=server.serve_forever, daemon=True).start()
    with server, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER, args=QUIET).new_page()
        for name in ("blend", "int8"):
            code = f"try {{ {snippet(name, 'js')} }} catch (error) {{ console.log(String(error)) }}"
            scripts = '<meta charset="utf-8"><script src="/dist/ort.wasm.min.js"></script>'
            scripts += f'<script type="module">{code}</script>'
            Path(name, "page.html").write_text(scripts, encoding="utf-8")
            with page.expect_console_message(lambda message: message.type == "log", timeout=120_000) as logged:
                page.goto(f"http://127.0.0.1:{server.server_port}/{name}/page.html")
            assert logged.value.args[0].json_value() == pytest.approx(expected(name).tolist(), abs=0.01)
        server.shutdown()


def test_a_tables_export_has_no_training_code_and_no_reader_of_images(folder):
    names = ZipFile("blend/steadfit.zip").namelist()
    assert not [name for name in names if re.search("stages/train|tracking/|networks/loop|read/images|checks/", name)]
    assert not re.search("pillow|pyreadstat|arff|onnx|scipy", Path("blend/requirements.txt").read_text())
    frame = pd.read_csv("table.csv")
    frame.to_parquet("rows.parquet"), frame.to_json("rows.json", orient="records"), frame.to_excel("rows.xlsx")
    for name in ("rows.parquet", "rows.xlsx"):
        assert "Wrote 400" in Project(Path()).run(
            *standalone(Path("blend"), "predict.py", name, "rows.json", "--out", "a.csv")
        )
    Path("rows.sav").write_bytes(b"$FL2")
    assert "pip install pyreadstat" in Project(Path()).run(
        *standalone(Path("blend"), "predict.py", "rows.sav"), fails=True
    )


def test_predict_and_score_take_an_exports_folder_which_holds_its_weights_once(folder, command, tmp_path):
    assert Path("cnn/weights.safetensors").stat().st_size < Path("cnn/model.onnx").stat().st_size / 2
    store = Store(paths.PROCESSED / "i")
    rows = store.held_out("test")[0]
    pixels = pd.DataFrame(store.x[rows].reshape(len(rows), -1)).add_prefix("pixel")
    pixels.assign(label=store.y[rows]).to_csv("digits.csv", index=False)
    scores = {}
    for model in ("models/cnn", "./cnn", "int8"):
        command("score", model, "digits.csv", "--target", "label", "--out", tmp_path / str(len(scores)))
        scores[model] = json.loads((tmp_path / str(len(scores)) / "metrics.json").read_bytes())["log_loss"]
    assert scores["./cnn"] == pytest.approx(scores["models/cnn"], abs=1e-4)
    assert scores["int8"] == pytest.approx(scores["./cnn"], abs=0.02) and scores["int8"] != scores["./cnn"]
    assert_export_answers_alike("cnn", "digits.csv", 1e-4)

    copy = shutil.copytree("cnn", tmp_path / "copy")
    shutil.copy("int8/model.onnx", copy)
    with pytest.raises(UserError, match="damaged"):
        Predictor(copy)


def test_int8_is_far_smaller_and_says_what_was_lost(exports, folder):
    sizes = [Path(name, "model.onnx").stat().st_size / 1e6 for name in ("int8", "cnn")]
    assert sizes[0] < 0.4 * sizes[1]
    store = Store(paths.PROCESSED / "i")
    y = store.y[store.held_out("test")[0]]
    scores = [np.mean(Predictor(Path(name)).held_out(store, "test").argmax(1) == y) for name in ("int8", "cnn")]
    for text in (exports[1], Path("int8/model-card.md").read_text(encoding="utf-8")):
        assert "It is unclear whether int8 differs from the original" in text
        assert f"{scores[0]:.2%} and {scores[1]:.2%}" in text
        assert [*map(float, re.search(r"([\d.]+) MB, against ([\d.]+)\.", text).groups())] == pytest.approx(
            sizes, rel=0.1
        )


def test_int8_needs_a_network_and_the_test_examples(folder, tmp_path):
    prepare({"t": {"source": "table.csv", "target": "y"}}, {"trees": {"dataset": "t", "recipe": "logistic"}})
    with training_alone():
        train("trees")
    with pytest.raises(UserError, match="this model has none"):
        export("trees", tmp_path / "out", int8=True)
    with contextlib.chdir(tmp_path), pytest.raises(UserError, match="lacks them"):
        export(str(folder / "models/cnn"), Path("out"), int8=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("shape", "changes", "options"),
    [
        ((5,), {"activation": ["silu", "elu"], "soft_clip": 3, "embedding": 4, "members": 3}, {}),
        ((5,), {"activation": ["leaky_relu", "linear"], "embedding": 2, "members": 2}, {"is_single_label": False}),
        ((4, 6, 3), {"activation": ["tanh", "sigmoid"], "batch_norm": True}, {"mirror": True}),
        ((5,), {"hidden": [], "soft_clip": 2}, {}),
    ],
)
def test_a_dense_networks_graph_gives_torchs_outputs(shape, changes, options):
    arguments = {"hidden": [7, 6], "activation": "relu", "dropout": 0.0, "batch_norm": False}
    arguments |= {"init": {"weights": "torch", "std": 0.1, "bias": 0}} | changes
    spec = ModelSpec(**{"target": DENSE, "arguments": arguments, "mirror": False, "code_hash": None} | options)
    torch.manual_seed(0)
    x = torch.randint(256, (9, *shape), dtype=torch.uint8) if len(shape) == 3 else 3 * torch.randn(9, *shape)
    model = build_network(spec, shape, 4)
    model.deviation.fill_(2)
    model.network.prepare(model.scale(x))
    model(x)  # which moves batch norm's statistics
    arrays = {name: tensor.numpy() for name, tensor in model.weights().items()}
    graph = Graph()
    graph.input("x", x.numpy().dtype.type, *shape)
    graph.add(
        "Identity", DenseArrays(spec, shape, 4, arrays).add_to(graph, "x"), output=graph.output("y", np.float32, 4)
    )
    (found,) = open_session(graph.model().SerializeToString()).run(None, {"x": x.numpy()})
    assert found == pytest.approx(model.eval().outputs(x.numpy()), abs=1e-4)
