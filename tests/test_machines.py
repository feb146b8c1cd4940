"""What differs on users' machines: GPUs, clusters, paths, proxies and consoles. Stand-ins play those parts."""

import io
import os
import platform
import runpy
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread, Timer
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from projects import DIGITS, IRIS, ROOT, contents, prepare
from tqdm import tqdm

from steadfit import paths
from steadfit.commands.project.init import init
from steadfit.data.audit import audit_copies
from steadfit.data.examples import Examples
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.machine import run_all
from steadfit.models.trained.predictor import Predictor
from steadfit.networks import hardware
from steadfit.networks.monitor import Monitor
from steadfit.networks.pretrained import Pretrained
from steadfit.networks.process_group import ProcessGroup
from steadfit.networks.torch_model import TorchModel
from steadfit.report.summary import code, escape
from steadfit.schema.run import RunSettings
from steadfit.stages.train import fitting
from steadfit.stages.train.launch import is_launched, launch
from steadfit.stages.train.stage import train
from steadfit.terminal import protect_output, visible
from steadfit.tracking import location
from steadfit.tracking.client import check_store, connect
from steadfit.tracking.sync import sync


def configured(**entry):
    entry = {"dataset": "d", "recipe": "dense", "seeds": [0], "epochs": 1, "accelerator": "cpu"} | entry
    prepare({"d": IRIS}, {"a": entry})
    return RunSettings.read(paths.run_config("a"))


@pytest.fixture
def card(workspace, monkeypatch):
    """One card that the driver lists, unless it is hidden, and on which CUDA does not start."""

    def fail():
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # as Lightning sets it, once it is imported
    monkeypatch.setattr(torch.cuda, "_raw_device_count_nvml", lambda: 1)
    monkeypatch.setattr(torch.cuda, "_lazy_init", fail)
    monkeypatch.setattr(torch.cuda.random, "_lazy_init", fail)
    if torch.cuda.is_initialized() or not torch.version.cuda:
        pytest.skip("needs a CUDA build of torch that has not started CUDA")
    assert torch.cuda.is_available()


@pytest.mark.slow
@pytest.mark.parametrize(("accelerator", "workers"), [("cpu", 1), ("cpu", 2), ("auto", 1)])
def test_an_unusable_card_does_not_stop_a_training(card, monkeypatch, capsys, accelerator, workers):
    tried = []
    monkeypatch.setattr(hardware, "GPU_STEP", 0)
    monkeypatch.setattr(hardware, "why_unusable", lambda *cards: tried.append(cards) or "The driver is too old")
    estimator, folds = fitting.prepare(
        configured(accelerator=accelerator, optimizer="adam"), Store(paths.PROCESSED / "d")
    )
    fits = run_all(
        lambda seed, send: fitting.fit(estimator, folds, seed, 0, Monitor(send))[0], [0, 1], workers, lambda event: None
    )
    assert [fit.kept_step for fit in fits] == [estimator.steps(0)] * 2
    assert estimator.hardware.device == "cpu"
    assert tried == ([(0,)] if accelerator == "auto" else [])
    assert capsys.readouterr().err.count("The driver is too old") == len(tried)


@pytest.mark.parametrize("accelerator", ["cuda", "gpu"])
def test_insisting_on_an_unusable_card_is_an_error(card, monkeypatch, accelerator):
    monkeypatch.setattr(hardware, "why_unusable", lambda *cards: "The driver is too old")
    with pytest.raises(UserError, match=r"cannot use this machine's GPU: The driver is too old\. Update"):
        hardware.choose_device(configured(accelerator=accelerator))


def test_a_usable_card_is_taken_and_stays_visible(card, monkeypatch):
    monkeypatch.setattr(hardware, "why_unusable", lambda *cards: None)
    assert hardware.choose_device(configured(accelerator="auto")) == "cuda"
    assert torch.cuda.is_available()


@pytest.mark.parametrize(
    ("accelerator", "multiplications", "expected"), [("auto", 1e3, "cpu"), ("auto", 1e6, "mps"), ("gpu", 1e3, "mps")]
)
def test_a_small_network_stays_on_the_cpu_unless_a_gpu_is_asked_for(
    workspace, monkeypatch, accelerator, multiplications, expected
):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    settings = configured(accelerator=accelerator)
    assert hardware.choose_hardware(settings, multiplications * settings.batch_size, 1).device == expected


@pytest.mark.parametrize(
    ("accelerator", "examples", "trial", "expected"),
    [
        ("auto", 10**9, None, "cuda"),
        ("auto", 10, None, "cpu"),
        ("cpu", 10**9, None, "cpu"),
        ("auto", 10**9, "old", "cpu"),
    ],
)
def test_many_answers_come_from_a_usable_card_in_exact_float32(
    untracked, monkeypatch, accelerator, examples, trial, expected
):
    entry = {"dataset": "d", "recipe": "cnn", "model": {"channels": [4]}, "steps": 1, "seeds": [0]}
    prepare({"d": DIGITS}, {"a": entry | {"accelerator": accelerator}})
    train("a")
    devices = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(hardware, "why_unusable", lambda *cards: trial)
    monkeypatch.setattr(TorchModel, "to", lambda self, device: devices.append(device) or self)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    Predictor(paths.MODELS / "a", examples=examples)
    assert devices == [expected]
    assert torch.backends.cudnn.allow_tf32 == (expected != "cuda")


@pytest.mark.slow
def test_the_trial_of_a_card_gives_torchs_own_reason(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    cause = hardware.why_unusable.__wrapped__(0)
    assert "NVIDIA" in cause or "CUDA" in cause
    assert "\n" not in cause


STEP = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
SHELLS = {
    "srun --pty": STEP | {"SLURM_PTY_PORT": "4000"},
    "srun -n 2 --pty": STEP | {"SLURM_PTY_PORT": "4000", "SLURM_NTASKS": "2"},
    "salloc on a node": STEP | {"SLURM_STEP_ID": "4294967290"},
    "salloc": {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "2"},
}


@pytest.mark.parametrize("shell", SHELLS)
def test_an_interactive_slurm_shell_starts_its_own_processes(monkeypatch, shell):
    monkeypatch.setattr(os, "environ", os.environ | SHELLS[shell])
    assert is_launched(ProcessGroup())
    assert not is_launched(ProcessGroup(nodes=2))

    started = {}
    process = nullcontext(SimpleNamespace(wait=int, terminate=int))
    monkeypatch.setattr(subprocess, "Popen", lambda command, env: started.update(command=command, env=env) or process)
    launch(ProcessGroup(nodes=2))
    assert ("--overlap" in started["command"]) == (shell != "salloc")
    task = STEP | {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "1", "SLURM_PROCID": "1"}
    monkeypatch.setattr(os, "environ", started["env"] | task)
    assert is_launched(ProcessGroup(nodes=2))


def test_a_second_task_from_an_interactive_shell_does_not_train_over_the_first(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ | SHELLS["srun -n 2 --pty"] | {"SLURM_PROCID": "1"})
    with pytest.raises(UserError, match="leave out `srun`"):
        is_launched(ProcessGroup(devices=2))


@pytest.mark.parametrize("name", ["my%20work", "what? #1 Łódź 100%"])
def test_a_store_works_after_a_move_to_a_path_that_looks_like_an_address(tmp_path, empty_store, monkeypatch, name):
    from mlflow.utils.file_utils import local_file_uri_to_path

    (first := tmp_path / "first%3F").mkdir()
    monkeypatch.chdir(first)
    shutil.copy(empty_store, first)
    with connect() as tracker:
        run = tracker.start(tracker.experiment("d"), "a", {}, {})
        tracker.log_settings(run, {"epochs": 3})
    monkeypatch.chdir(first.rename(tmp_path / name))
    with connect() as tracker:
        moved = local_file_uri_to_path(tracker.client.get_run(run.id).info.artifact_uri)
        new = tracker.start(tracker.experiment("d"), "b", {}, {})
        tracker.log_file(new, ROOT / "LICENSE", "report")
    assert Path(moved, "config.yaml").read_text() == "epochs: 3\n"
    assert Path("mlruns/d", new.id, "artifacts/report/LICENSE").exists()
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_locked_store_is_named_and_a_brief_lock_is_waited_for(tracked, monkeypatch):
    configured()
    with closing(sqlite3.connect("mlflow.db", check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        with monkeypatch.context() as patch, pytest.raises(UserError, match=r"mlflow\.db is locked by") as error:
            patch.setattr(location, "LOCK_SECONDS", 0.01)
            train("a")
        assert "server" not in str(error.value)
        assert not (paths.MODELS / "a").exists()
        Timer(0.2, other.rollback).start()
        check_store()
        assert not other.in_transaction


def test_a_damaged_store_costs_no_model_and_sync_rebuilds_it(tracked, empty_store):
    configured()
    train("a")
    model, whole = contents(paths.MODELS), Path("mlflow.db").read_bytes()
    for damaged in (b"not a database" * 100, whole[: len(whole) // 2], whole[:-4096] + b"\xff" * 4096):
        Path("mlflow.db").write_bytes(damaged)
        with pytest.raises(UserError, match=r"mlflow\.db is damaged: .*`steadfit sync`"):
            train("a")
        assert (contents(paths.MODELS), Path("mlflow.db").read_bytes()) == (model, damaged)
    shutil.copy(empty_store, tracked)
    sync()
    with connect() as tracker:
        assert [run.status for run in tracker.find(tracker.experiment("d"), {"steadfit.seed": "0"})] == ["FINISHED"]


def test_the_runs_of_a_deleted_experiment_stay_deleted(tracked):
    with connect() as tracker:
        tracker.start(tracker.experiment("d"), "old", {}, {})
        tracker.client.delete_experiment(tracker.experiment("d"))
        new = tracker.start(tracker.experiment("d"), "new", {}, {})
        assert [run.id for run in tracker.find(tracker.experiment("d"), {})] == [new.id]


class RefusingProxy(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_error(407)

    def log_message(self, *_):
        pass


@pytest.mark.slow
def test_behind_a_failing_proxy_cached_weights_load_and_others_give_a_clear_error(tmp_path, monkeypatch):
    timm, hub = pytest.importorskip("timm"), pytest.importorskip("huggingface_hub")
    from safetensors.torch import save_file

    name = "test_resnet.r160_in1k"
    network = Pretrained((3, 32, 32), 2, backbone=name, freeze=False, dropout=0)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", False)
    with ThreadingHTTPServer(("127.0.0.1", 0), RefusingProxy) as proxy:
        Thread(target=proxy.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("https_proxy", f"http://me:secret@127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("no_proxy", "")
        hub.close_session()
        try:
            with pytest.raises(UserError, match=r"could not be downloaded.*ProxyError: 407"):
                network.prepare(None)
            cached = tmp_path / f"models--timm--{name}"
            for folder in ("refs", "snapshots/abc"):
                (cached / folder).mkdir(parents=True)
            (cached / "refs/main").write_text("abc")
            save_file(weights := timm.create_model(name).state_dict(), cached / "snapshots/abc/model.safetensors")
            network.prepare(None)
        finally:
            proxy.shutdown()
            hub.close_session()
    assert torch.equal(network.backbone.layers.state_dict()["conv1.0.weight"], weights["conv1.0.weight"])


@pytest.mark.slow
def test_a_clone_with_windows_line_ends_has_the_same_bytes(tmp_path):
    init(project := tmp_path / "project", None)
    (project / "rows.csv").write_bytes(b"a,b\r\n1,2\r\n")
    git = ["git", "-c", "core.autocrlf=true", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for command in (
        ["add", "-A"],
        ["add", "-f", "rows.csv"],
        ["commit", "-qm", "Start"],
        ["clone", "-q", ".", "../clone"],
    ):
        subprocess.run([*git, *command], cwd=project, check=True)
    for folder in (project, tmp_path / "clone"):
        shutil.rmtree(folder / ".git")
    assert contents(tmp_path / "clone") == contents(project)


def console(monkeypatch, encoding):
    """A function that gives the bytes printed so far."""
    stream = io.TextIOWrapper(io.BytesIO(), encoding, newline="", write_through=True)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, stream)
    protect_output()
    return stream.buffer.getvalue


def test_any_name_can_be_printed_and_none_commands_the_terminal(monkeypatch):
    printed = console(monkeypatch, "cp1252")
    print("Łódź \udcff")
    print("a\x1b]0;title\x07\x1b[2J\r\x9b\u202e", file=sys.stderr)
    assert printed().decode("cp1252") == "\\u0141ód\\u017a \\udcff\na\\x1b]0;title\\x07\\x1b[2J\\r\\x9b\\u202e\n"


def test_progress_bars_still_redraw_their_lines(monkeypatch):
    printed = console(monkeypatch, "utf-8")
    with tqdm(total=2, position=0), tqdm(total=2, position=1, colour="green") as inner:
        inner.write("a\x1b[2J")
    assert b"\x1b[A" in printed()
    assert b"\x1b[32m" in printed()
    assert printed().count(b"\\") == printed().count(b"a\\x1b[2J") == 1


@given(st.text(st.characters(max_codepoint=0xA0) | st.characters()))
def test_no_control_character_reaches_the_markdown(text):
    for shown in (escape(text), code(text)):
        assert not any(character != "\t" and (character < " " or "\x7f" <= character <= "\x9f") for character in shown)
    assert visible(text) == text or not text.isprintable()


@pytest.mark.parametrize(
    ("python", "system", "machine", "release", "refusal"),
    [
        ((3, 11), "Linux", "x86_64", "2.28", None),
        ((3, 14), "Linux", "aarch64", "2.39", None),
        ((3, 12), "Darwin", "arm64", "14.0", None),
        ((3, 12), "Windows", "AMD64", "", None),
        ((3, 10), "Linux", "x86_64", "2.39", "not 3.10"),
        ((3, 15), "Linux", "x86_64", "2.39", "not 3.15"),
        ((3, 12), "Linux", "x86_64", "2.17", "glibc 2.17"),
        ((3, 12), "Linux", "x86_64", "", "without glibc"),
        ((3, 12), "Darwin", "arm64", "13.6.1", "macOS 13.6.1"),
        ((3, 12), "Darwin", "x86_64", "15.1", "macOS 15.1, x86_64"),
        ((3, 12), "Windows", "ARM64", "", "Windows, ARM64"),
    ],
)
def test_make_refuses_a_machine_without_wheels(monkeypatch, python, system, machine, release, refusal):
    problem = runpy.run_path(str(ROOT / "scripts/check_platform.py"))["problem"]
    with monkeypatch.context() as patch:
        patch.setattr(platform, "system", lambda: system)
        patch.setattr(platform, "machine", lambda: machine)
        patch.setattr(platform, "mac_ver", lambda: (release,))
        patch.setattr(platform, "libc_ver", lambda: ("glibc" if release else "", release))
        patch.setattr(sys, "version_info", python)
        found = problem()
    assert found is None if refusal is None else refusal in found


def test_the_audit_claims_only_what_it_checked():
    examples = Examples(pd.DataFrame({"name": [*"abc"], "target": [*"xxy"], "copies": [0, 0, 2]}), None)
    (together,) = audit_copies(examples, np.array([[0, 0, 2]]))
    assert "Each of these sets stays in one split. Other copies may be in two splits" in together.message
    (apart,) = audit_copies(examples, np.array([[0, 0, 2], [0, 2, 1]]))
    assert "stays in one split" not in apart.message
