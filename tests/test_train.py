import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from handmade import make_store
from hypothesis import given
from hypothesis import strategies as st
from projects import DIGITS, IRIS, ONE_SPLIT, long, mlflow_client, prepare, runs_named
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score, log_loss

from steadfit import machine, paths
from steadfit.commands.opening import _networks_of
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.machine import run_all
from steadfit.models import fit_store
from steadfit.models.trained.loader import open_weights, read_manifest
from steadfit.models.trained.predictor import Predictor
from steadfit.networks import hardware
from steadfit.networks.augment import Augmentation
from steadfit.networks.batches import Batches, Data
from steadfit.networks.monitor import Monitor
from steadfit.schema.run import RunSettings
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train import fitting
from steadfit.stages.train.stage import train
from steadfit.stages.train.training import Training

SMALL_CNN = {"recipe": "cnn", "model": {"channels": [4, 8], "hidden": [16]}}


def configured(dataset=DIGITS, **entry):
    entry = {"dataset": "d", "recipe": "dense", "seeds": [0], "accelerator": "cpu"} | entry
    if entry["accelerator"] is None:  # trees and linear models have no such setting
        del entry["accelerator"]
    prepare({"d": dataset}, {"a": entry})
    return RunSettings.read(paths.run_config("a"))


def prepared(dataset=DIGITS, **entry):
    return fitting.prepare(configured(dataset, **entry), Store(paths.PROCESSED / "d"))


def fitted(estimator, folds):
    loop = estimator.loop(folds[0], seed=0)
    return SimpleNamespace(weights=loop.run(Monitor()), state=loop.state)


def saved(seed):
    return open_weights(paths.MODELS / "a").of_fit(seed, 0)


@given(st.integers(2, 300), st.integers(2, 70), st.integers(0, 9))
def test_an_epoch_shows_each_example_once_and_no_batch_is_tiny(examples, batch_size, epoch):
    rows = torch.arange(2 * examples)
    batches = Batches(Data(rows, rows, rows[1::2], rows[::2]), batch_size, Augmentation(), seed=0)
    bursts, step = [], epoch * batches.per_epoch
    while step < (epoch + 1) * batches.per_epoch:
        bursts.append(batches.burst(batches.span(step, 10**6)))
        step += len(bursts[-1].sizes)
    assert sorted(torch.cat([burst.x for burst in bursts]).tolist()) == rows[1::2].tolist()
    assert all(torch.equal(burst.x, burst.y) for burst in bursts)
    sizes = [size for burst in bursts for size in burst.sizes]
    assert 2 <= min(sizes) <= max(sizes) <= max(batch_size, 3)
    assert 2 * min(sizes) >= max(sizes) and len(sizes) <= -(-examples // batch_size)


@pytest.mark.parametrize(
    ("name", "plain_optimizer", "network"),
    [
        ("sgd", lambda weights: torch.optim.SGD(weights, 0.01), SMALL_CNN),
        ("adadelta", lambda weights: torch.optim.Adadelta(weights, 1.0), SMALL_CNN),
        ("adam", lambda weights: torch.optim.Adam(weights, 0.001), {"model": {"activation": "tanh"}}),
        (
            "sgd",
            lambda weights: torch.optim.SGD(weights, 0.01),
            {"model": {"hidden": [600, 64], "activation": "sigmoid"}},
        ),
        ("adamw", lambda weights: torch.optim.AdamW(weights, 0.008, weight_decay=0.1), SMALL_CNN),
    ],
)
def test_the_tuned_loop_gives_a_plain_loops_weights(workspace, name, plain_optimizer, network):
    network = network | {"model": network["model"] | {"dropout": 0}}
    estimator, folds = prepared(**network, optimizer=name, epochs=2, batch_size=100, keep_epoch="last")
    result = fitted(estimator, folds)

    torch.manual_seed(0)
    classifier = estimator.new_model(folds[0]).to(memory_format=torch.contiguous_format)
    classifier.channels_last = False
    optimizer = plain_optimizer(classifier.parameters())
    rate = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 0.5) / 4.8, (23.5 - step) / 19.2))
    x, y = (torch.tensor(array[folds[0].train_rows]) for array in (folds[0].x, folds[0].y))
    for epoch in range(2):
        total = correct = 0
        for rows in torch.tensor(np.random.default_rng([0, epoch]).permutation(len(x))).split(100):
            logits = classifier(x[rows])
            loss = torch.nn.functional.cross_entropy(logits, y[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            rate.step()
            total, correct = total + loss.item() * len(rows), correct + (logits.argmax(1) == y[rows]).sum().item()

    torch.testing.assert_close(result.weights, classifier.state_dict(), atol=2e-4, rtol=1e-3)
    point = result.state.history[-1]
    assert (point["train_loss"], point["train_accuracy"]) == pytest.approx((total / len(x), correct / len(x)), abs=1e-3)


def test_how_often_it_is_validated_does_not_change_the_model(workspace):
    entry = SMALL_CNN | {"steps": 45, "augment": {"shift": 1}, "keep_epoch": "last"}
    often = fitted(*prepared(**entry, validate_every=10))
    assert [point["step"] for point in often.state.history] == [10, 20, 30, 40, 45]
    torch.testing.assert_close(often.weights, fitted(*prepared(**entry)).weights, atol=0, rtol=0)


def test_the_saved_model_is_that_of_the_best_validation(untracked):
    configured(epochs=10, schedule={"warmup": 0.95}, optimizer={"lr": 0.1})  # a rate that grows until it does harm
    train("a")
    manifest = read_manifest(paths.MODELS / "a")
    result = manifest.fits[0]
    assert result.kept_step < result.history[-1].step
    assert result.kept.val_accuracy == max(point.val_accuracy for point in result.history)
    store = Store(paths.PROCESSED / "d")
    rows = store.rows("val")
    probabilities = Predictor(paths.MODELS / "a").values(store.x[rows])
    uncalibrated = softmax(np.log(probabilities) * result.temperature, axis=1)
    (point,) = (point for point in result.history if point.step == result.kept_step)
    assert log_loss(store.y[rows], uncalibrated) == pytest.approx(point.val_loss, rel=1e-4)
    assert log_loss(store.y[rows], probabilities) == pytest.approx(result.kept.val_loss, rel=1e-5)
    assert result.kept.val_loss < point.val_loss


def test_ctrl_c_inside_lightning_stays_a_ctrl_c(workspace):
    def interrupt(event):
        if event.step:
            raise KeyboardInterrupt

    try:
        with pytest.raises(KeyboardInterrupt):
            fitting.fit(*prepared(IRIS), 0, 0, Monitor(interrupt))
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # Lightning leaves it ignored


def test_patience_stops_after_that_many_validations_without_a_new_best(workspace):
    state = fitted(
        *prepared(epochs=99, schedule="constant", optimizer={"lr": 0.03}, early_stopping={"patience": 3})
    ).state
    assert (state.stopped_by, len(state.history)) == ("patience", state.best + 4)


def test_a_target_stops_at_the_first_validation_that_reaches_it(workspace):
    state = fitted(*prepared(epochs=99, early_stopping={"target": 0.9})).state
    assert state.stopped_by == "target"
    assert [point["val_accuracy"] >= 0.9 for point in state.history] == [False] * (len(state.history) - 1) + [True]


@pytest.mark.parametrize(
    "entry", [{"loss": "hinge"}, {"loss": "squared_error"}, {"recipe": "fast", "optimizer": "muon"}]
)
def test_other_losses_and_optimizers_learn(workspace, entry):
    assert fitted(*prepared(**entry, epochs=5)).state.history[-1]["val_accuracy"] > 0.9


def test_bf16_learns_and_saves_float32(workspace):
    result = fitted(*prepared(epochs=4, precision="bf16"))
    assert result.state.history[-1]["val_accuracy"] > 0.9
    assert {weight.dtype for weight in result.weights.values()} == {torch.float32}


@pytest.mark.parametrize(
    ("has_bf16", "multiplications", "expected"), [(1, 1e7, "bf16"), (0, 1e7, "float32"), (1, 9, "float32")]
)
def test_auto_precision_needs_the_instructions_and_enough_work(
    workspace, monkeypatch, has_bf16, multiplications, expected
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bf16})
    settings = configured(IRIS)
    assert (
        hardware.choose_hardware(settings, multiplications * settings.batch_size, 1, settings.precision).precision
        == expected
    )


@pytest.mark.parametrize(
    ("dataset", "entry"), [long(DIGITS, SMALL_CNN), (IRIS | {"split": {"folds": 3}}, {"model": {"hidden": [8]}})]
)
def test_a_seeds_model_is_the_same_whichever_seeds_train_beside_it(untracked, monkeypatch, dataset, entry):
    monkeypatch.setenv(fit_store.RETRAIN, "1")
    configured(dataset, **entry, epochs=1, seeds=[1])
    train("a")
    alone = saved(1)
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(machine, "cores", lambda: 2)
    configured(dataset, **entry, epochs=1, seeds=[0, 1, 2])
    train("a")
    np.testing.assert_equal(saved(1), alone)
    assert not any(np.array_equal(saved(0)[name], alone[name]) for name in alone if name.endswith(".weight"))


@pytest.mark.parametrize("optimizer", [{"name": "sgd", "lr": 1e6}, {"name": "adam", "lr": 100}])
def test_a_diverged_training_fails_and_is_not_recorded_as_finished(tracked, optimizer):
    configured(epochs=2, optimizer=optimizer)
    with pytest.raises(UserError, match=r"runs\.a diverged with seed 0: .* Lower optimizer\.lr"):
        train("a")
    assert not (paths.MODELS / "a/model.json").exists()
    assert [run.info.status for run in runs_named(mlflow_client(tracked), "a")] == ["FAILED"]


def test_a_divergence_from_huge_initial_weights_is_not_blamed_on_the_rate(untracked):
    configured(epochs=1, optimizer="sgd", model={"hidden": [64] * 8, "init": {"weights": "normal", "std": 1}})
    with pytest.raises(UserError, match="gradients explode from the start"):
        train("a")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"model": {"_target_": "nowhere.Network"}}, "nowhere.Network cannot be imported"),
        ({"optimizer": {"name": "sgd", "nesterov": True}}, "optimizer does not work as set: Nesterov"),
        ({"optimizer": "muon"}, "muon needs a network with convolutions"),
        ({"recipe": "cnn", "batch_size": 1}, "must be at least 2"),
        ({"recipe": "pretrained", "model": {"backbone": "resnet18.a1_ink"}}, 'Did you mean "resnet18.a1_in1k"'),
    ],
)
def test_what_cannot_work_is_refused_before_training(workspace, entry, message):
    with pytest.raises(UserError, match=message):
        prepared(**entry)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a CUDA device")
def test_an_absent_device_is_an_error(workspace):
    with pytest.raises(UserError, match="accelerator is `cuda`, but torch finds no such device"):
        prepared(IRIS, accelerator="cuda")


@pytest.mark.skipif(not (torch.cuda.is_available() or torch.backends.mps.is_available()), reason="needs a GPU")
def test_a_model_from_the_gpu_scores_alike_on_the_cpu(tracked):
    configured(recipe="cnn", epochs=5, accelerator="gpu", augment={"shift": 1})
    train("a")
    evaluate("a")
    assert json.loads(paths.times("a").read_text())["environment"]["device"] in ("cuda", "mps")
    on_cpu = json.loads(Path("reports/runs/a/metrics.json").read_text())["val"]["accuracy"]
    assert on_cpu == pytest.approx(read_manifest(paths.MODELS / "a").fits[0].kept.val_accuracy, abs=0.01)
    assert on_cpu > 0.9
    here, there = (Predictor(paths.MODELS / "a", examples=count) for count in (1, 10**9))
    x = Store(paths.PROCESSED / "d").x[:500]
    assert not there.folds[0].model.model.mean.is_cpu
    np.testing.assert_allclose(there.values(x), here.values(x), atol=1e-5)


@pytest.mark.parametrize("weights", ["auto", "none"])
def test_always_saying_no_cannot_win_on_imbalanced_data_and_probabilities_stay_frequencies(untracked, weights):
    random = np.random.default_rng(0)
    rare = np.arange(1500) % 15 == 0
    pd.DataFrame({"x": random.normal(rare * 1.2), "y": np.where(rare, "yes", "no")}).to_csv("rare.csv", index=False)
    configured({"source": "rare.csv", "target": "y"} | ONE_SPLIT, epochs=15, class_weights=weights)
    train("a")
    predictor = Predictor(paths.MODELS / "a")
    assert (predictor.manifest.metric, predictor.manifest.class_weighted) == ("balanced_accuracy", weights == "auto")
    new = np.arange(6000) % 15 == 0
    probabilities = predictor.values(pd.DataFrame({"x": random.normal(new * 1.2)}))
    assert probabilities[:, 1].mean() == pytest.approx(1 / 15, abs=0.025)
    decided, likeliest = predictor.task.choose(probabilities, predictor.decision), probabilities.argmax(1)
    assert balanced_accuracy_score(new, decided) > 0.65 > 0.55 > balanced_accuracy_score(new, likeliest)


@pytest.mark.parametrize(
    ("file", "target", "budget"),
    [
        ("penguins_raw.csv", "Species", {"steps": 30, "validate_every": 15}),
        long("penguins_raw.csv", "Species", {}),
        long("penguins.csv", "species", {}),
    ],
)
def test_the_penguins_need_only_a_source_and_a_target(untracked, test_data, file, target, budget):
    configured({"source": str(test_data / "tables" / file), "target": target}, **budget)
    train("a")
    evaluate("a")
    assert json.loads(Path("reports/runs/a/metrics.json").read_text())["test"]["accuracy"] >= 0.95


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
def test_an_array_larger_than_memory_opens(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = make_store("d", ["a", "b"], 10, side=32).folder
    count = 2 * (psutil.virtual_memory().total + psutil.swap_memory().total) // 1024
    np.lib.format.open_memmap(folder / "x.npy", "w+", np.uint8, (count, 32, 32, 1))[-1] = 7
    assert Store(folder).x[-1].min() == 7
    (folder / "x.npy").unlink()


@pytest.mark.long
def test_the_fit_needs_only_torch_and_lightning():
    script = (
        "import sys, steadfit.networks.loop, steadfit.tasks.classification.objective; "
        "print({'dvc', 'hydra', 'mlflow', 'pydantic', 'ruamel'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_worker_that_is_killed_ends_the_training():
    with pytest.raises(OSError, match="Is memory short"):
        list(run_all(lambda task, send: os._exit(9) if task else time.sleep(600), [0, 1], 2, print))


def test_a_network_may_import_a_module_by_an_earlier_path_and_be_named_with_a_colon(workspace):
    Path("networks").mkdir()
    Path("networks/__init__.py").touch()
    code = "from steadfit.models.dense import Dense\nclass Mine(Dense):\n    def __init__(self, **given):\n"
    code += "        super().__init__(**given, hidden=7, activation='relu', dropout=0, batch_norm=False,\n"
    code += "                         init={'weights': 'torch', 'std': 1, 'bias': 0})\n"
    Path("networks/earlier.py").write_text(code)
    entry = {"model": {"_target_": "networks.earlier:Mine"}}
    with _networks_of(workspace):
        assert prepared(**entry)[0].parameters == 65 * 7 + 8 * 10
        before = configured(**entry).user_code
        Path("networks/earlier.py").write_text(code.replace("7", "9"))
        assert configured(**entry).user_code != before


def test_a_metric_for_another_task_than_the_source_gives_is_refused(workspace):
    with pytest.raises(UserError, match="is for regression, but the source gives classes"):
        configured(DIGITS | {"metric": "mae"})


def test_folds_with_a_falling_schedule_do_not_go_on_from_a_shorter_training(workspace):
    settings = configured(IRIS | {"split": {"folds": 2}}, schedule="constant", by_fold=[{}, {"schedule": "cosine"}])
    assert not Training(settings, *fitting.prepare(settings, Store(paths.PROCESSED / "d"))).has_constant_schedule
