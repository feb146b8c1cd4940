"""A sentence encoder is whole or refused, is used as its files say, and never costs a run its workers."""

import hashlib
import json
import os
import shutil
import sys
from contextlib import chdir
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import urlparse

import numpy as np
import pytest
import torch
from projects import ONE_SPLIT, Project, mlflow_client, prepare, runs_named
from safetensors.torch import load_file, save_file
from test_text import QUICK_BLEND, save_tiny_encoder, tickets
from transformers import AutoModel, AutoTokenizer

from steadfit import paths
from steadfit.commands.staleness import warn_if_older
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.models.folds import Folds
from steadfit.models.trained.loader import read_manifest
from steadfit.networks.encoder import Encoder
from steadfit.networks.encoder_files import published_encoder
from steadfit.networks.without_torch import ONNX, OnnxEncoder
from steadfit.schema.run import RunSettings
from steadfit.stages.configure.stage import configure
from steadfit.stages.train.stage import train

TEXTS = np.array(["refund please", "my login is locked again today", "why"], object)
NAME, COMMIT = "tests/tiny", "c0ffee" + "0" * 34
TABLE = {"d": {"source": "t.csv", "target": "y"} | ONE_SPLIT}


@pytest.fixture
def folder(workspace):
    return save_tiny_encoder(Path("tiny"))


def described(folder, pooling, **prompts):
    """With the files that sentence-transformers saves."""
    parts = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    parts.append({"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"})
    (folder / "1_Pooling").mkdir()
    (folder / "modules.json").write_text(json.dumps(parts))
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))


def features(name):
    return Encoder(published_encoder(str(name))[0]).outputs(TEXTS)


def last_layers(folder, prefix=""):
    """By transformers itself, for each text alone."""
    tokenizer, network = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    with torch.no_grad():
        return [network(**tokenizer(prefix + text, return_tensors="pt"))[0][0].numpy() for text in TEXTS]


POOLINGS = {
    "mean": lambda x: x.mean(0),
    "cls": lambda x: x[0],
    "lasttoken": lambda x: x[-1],
    "max": lambda x: x.max(0),
    "weightedmean": lambda x: np.average(x, 0, np.arange(1, len(x) + 1)),
    "mean_sqrt_len_tokens": lambda x: x.sum(0) / np.sqrt(len(x)),
}


@pytest.mark.parametrize(
    ("pooling", "modes"),
    [
        *(({"pooling_mode": mode}, [mode]) for mode in POOLINGS),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, ["cls"]),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}, ["max", "mean"]),
    ],
)
def test_it_pools_as_its_files_say(folder, pooling, modes):
    described(folder, pooling)
    expected = [np.concatenate([POOLINGS[mode](x) for mode in modes]) for x in last_layers(folder)]
    np.testing.assert_allclose(features(folder), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("prompts", "prefix"),
    [
        ({"prompts": {"a": "urgent ", "b": "odd "}, "default_prompt_name": "b"}, "odd "),
        ({"prompts": {"query": "urgent ", "Classification": "help "}}, "help "),
        ({"prompts": {"query": "urgent ", "passage": "odd "}}, "urgent "),
        ({"prompts": {"query": "urgent ", "document": ""}}, ""),
    ],
)
def test_a_text_gets_the_prefix_that_the_encoder_expects(folder, prompts, prefix):
    described(folder, {}, **prompts)
    np.testing.assert_allclose(features(folder), [x.mean(0) for x in last_layers(folder, prefix)], atol=1e-5)


@pytest.mark.slow
def test_the_graph_pools_alike_and_can_leave_the_prefix_out(folder):
    described(folder, {"pooling_mode": [*POOLINGS], "include_prompt": False}, prompts={"query": "very urgent "})
    encoder = Encoder(arrays := published_encoder("tiny")[0])
    graph = OnnxEncoder(arrays | {ONNX: np.frombuffer(encoder.as_onnx().SerializeToString(), np.uint8)})
    np.testing.assert_allclose(graph.outputs(TEXTS), encoder.outputs(TEXTS), atol=1e-4)
    expected = [x[3:].mean(0) for x in last_layers(folder, "very urgent ")]
    np.testing.assert_allclose(encoder.outputs(TEXTS)[:, :32], expected, atol=1e-5)


def without_tokenizer(folder):
    for path in (*folder.glob("tokenizer*"), *folder.glob("vocab*")):
        path.unlink()


def under_another_prefix(folder):
    weights = load_file(folder / "model.safetensors")
    save_file({f"0.auto_model.{name}": weights[name].clone() for name in weights}, folder / "model.safetensors")


def only_pickled(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (without_tokenizer, "Its tokenizer has 5 tokens"),
        (under_another_prefix, 'lacks 21 of the weights, such as "embeddings.*and has "0.auto_model'),
        (only_pickled, "model.safetensors"),
        (lambda folder: described(folder, {"pooling_mode": "median"}), 'It pools by "median"'),
    ],
)
def test_a_broken_one_is_refused(folder, damage, cause):
    damage(folder)
    with pytest.raises(UserError, match=f"could not be loaded from tiny.*{cause}"):
        published_encoder("tiny")


@pytest.fixture
def hub(folder, monkeypatch):
    """Hugging Face on loopback, with that folder as its one model. Gives the paths that it was asked for."""
    from huggingface_hub import constants

    def files():
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(path := urlparse(self.path).path)
            if "/tree/" in path:
                listed = [
                    {"type": "file", "path": name, "size": len(x), "oid": "0" * 40} for name, x in files().items()
                ]
                body = json.dumps(listed).encode()
            elif path.startswith("/api/"):
                body = json.dumps({"id": NAME, "sha": COMMIT}).encode()
            elif (body := files().get(path.split("/", 5)[-1])) is None:
                return self.send_error(404)
            self.send_response(200)
            for header in {"ETag": hashlib.sha1(body).hexdigest(), "X-Repo-Commit": COMMIT}.items():
                self.send_header(*header)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    asked = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("hub").absolute()))
        yield asked
        server.shutdown()


@pytest.mark.parametrize("has_file_list", [True, False])
def test_a_download_that_was_cut_short_is_completed_or_refused(folder, hub, monkeypatch, has_file_list):
    assert published_encoder(NAME)[1] == COMMIT
    hub.clear()
    np.testing.assert_array_equal(features(NAME), features(folder))
    assert not hub

    without_tokenizer(Path("hub/models--tests--tiny/snapshots", COMMIT))
    if not has_file_list:  # as transformers leaves its cache
        shutil.rmtree("hub/models--tests--tiny/trees")
    with monkeypatch.context() as offline, pytest.raises(UserError, match="could not be loaded"):
        offline.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        published_encoder(NAME)
    np.testing.assert_array_equal(features(NAME), features(folder))


def test_nobody_is_asked_to_convert_pickled_weights(folder, hub):
    only_pickled(folder)
    with pytest.raises(UserError, match=r"model\.safetensors"):
        published_encoder(NAME)
    assert hub and not [path for path in hub if "discussions" in path or "commits" in path or path.endswith(".bin")]


def test_an_edit_to_its_folder_is_seen_by_dvc_and_said_by_the_commands(tmp_path, empty_store, capsys):
    runs = {name: {"dataset": "d", "recipe": "logistic", "seeds": [0]} for name in "ab"}
    runs["a"]["encoder"] = "tiny"
    project = Project.create(tmp_path, TABLE, runs)
    shutil.copy(empty_store, tmp_path)
    with chdir(tmp_path):
        save_tiny_encoder(Path("tiny"))
        tickets(100).to_csv("t.csv", index=False)
        prepare(TABLE, runs)
        for run in runs:
            train(run)
        with project.dvc() as repo:
            for run in runs:
                repo.commit(f"train@{run}", force=True)
        revision = read_manifest(paths.MODELS / "a").encoder_revision
        assert runs_named(mlflow_client(tmp_path), "a")[0].data.tags["encoder_revision"] == revision
        configure()
        assert not {"train@a", "train@b"} & {*project.stale()}
        described(Path("tiny"), {"pooling_mode": "cls"})
        assert {"train@a", "train@b"} & {*project.stale()} == {"train@a"}
        warn_if_older("a")
        assert "the encoder's folder tiny has changed" in capsys.readouterr().err
        shutil.rmtree("tiny")  # as in a colleague's clone
        configure()
        assert {"train@a", "train@b"} & {*project.stale()} == {"train@a"}


# It stands in for a card and its driver, in every process. As with CUDA, a fork of one that has started it is spoilt.
DRIVER = """
import os, torch, steadfit.networks.hardware as hardware
started = []
def start():
    assert started in ([], [os.getpid()]), "Cannot re-initialize CUDA in forked subprocess"
    started[:] = [os.getpid()]
def is_available():
    if os.environ.get("CUDA_VISIBLE_DEVICES") != "-1" or started:
        start()
    return False
def to(module, *arguments, to=torch.nn.Module.to, **options):
    if arguments != ("cuda",):
        return to(module, *arguments, **options)
    start()
    open("on-the-card", "w").close()
    return module
torch.cuda.device_count = lambda: int(os.environ.get("CUDA_VISIBLE_DEVICES") != "-1")
torch.cuda.is_available, torch.nn.Module.to, hardware.why_unusable = is_available, to, lambda *cards: None
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks workers")
@pytest.mark.parametrize("accelerator", ["auto", "cpu"])
@pytest.mark.long
def test_the_encoder_takes_a_card_only_if_it_may_and_the_fits_can_still_be_forked(tracked, folder, accelerator):
    tickets(120).assign(age=np.arange(120) % 17).to_csv("t.csv", index=False)
    run = QUICK_BLEND | {"dataset": "d", "seeds": [0, 1], "steps": 5, "encoder": "tiny", "accelerator": accelerator}
    prepare(TABLE, {"a": run})
    (driver := tracked / "driver").mkdir()
    (driver / "sitecustomize.py").write_text(DRIVER)
    path = os.pathsep.join([str(driver), os.environ.get("PYTHONPATH", "")])
    machine = {"PYTHONPATH": path, "OMP_NUM_THREADS": "2", "CUDA_VISIBLE_DEVICES": "0"}
    assert "Seed 1" in Project(tracked).run("steadfit", "train", "a", **machine)
    assert Path("on-the-card").exists() == (accelerator == "auto")


def test_with_accelerator_cpu_no_card_is_looked_for(tracked, folder, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: pytest.fail("a card was looked for"))
    tickets(100).to_csv("t.csv", index=False)
    prepare(TABLE, {"a": {"dataset": "d", "recipe": "blend", "encoder": "tiny", "accelerator": "cpu"}})
    store, settings = Store(paths.PROCESSED / "d"), RunSettings.read(paths.run_config("a"))
    assert Folds(store, settings).frozen.encoder.network.layers.device.type == "cpu"
