"""Batches that fit a GPU, and a card that stays in reach. Stand-ins play the GPU."""

import os
import sys

import numpy as np
import optuna
import pytest
import torch
from projects import DIGITS, IRIS, prepare
from torch import nn

from steadfit import machine, paths
from steadfit.commands.tune.search import prepare_trial, run_trial
from steadfit.data.store import Store
from steadfit.networks import hardware
from steadfit.networks.cnn import Cnn
from steadfit.networks.monitor import Monitor
from steadfit.networks.pretrained import Pretrained
from steadfit.networks.timm_classifier import TimmClassifier
from steadfit.networks.torch_model import TorchModel
from steadfit.schema.run import RunSettings
from steadfit.stages.train import fitting


def configured(dataset, **entry):
    prepare({"d": dataset}, {"a": {"dataset": "d", "recipe": "dense", "steps": 2} | entry})
    return RunSettings.read(paths.run_config("a")), Store(paths.PROCESSED / "d")


@pytest.mark.parametrize(
    ("kind", "name", "on_gpu"),
    [
        (Pretrained, "test_resnet", 2**22 // (3 * 112 * 112)),
        (Pretrained, "levit_128s", 2**22 // (3 * 224 * 224)),
        (TimmClassifier, "test_resnet", 2**22 // (3 * 112 * 112)),
        (TimmClassifier, "test_vit", 2**22 // (3 * 160 * 160)),
    ],
)
def test_a_batch_is_sized_by_the_image_that_the_backbone_sees(kind, name, on_gpu):
    pytest.importorskip("timm")
    network = kind((1, 112, 112), 2, backbone=name, freeze=False, dropout=0)
    assert TorchModel(network, (28, 28, 1), mirror=False, size=(112, 112)).batch_size("cuda") == on_gpu


@pytest.mark.parametrize(
    ("shape", "size", "on_cpu", "on_gpu"),
    [((30,), None, 4096, 4096), ((256, 256, 1), (8, 8), 8, 64), ((28, 28, 3), (1024, 1024), 1, 1)],
)
def test_no_batch_holds_more_than_a_gpus_share_as_stored_or_as_seen(shape, size, on_cpu, on_gpu):
    model = TorchModel(nn.Identity(), shape, mirror=False, size=size)
    assert (model.batch_size("cpu"), model.batch_size("cuda")) == (on_cpu, on_gpu)


def test_every_kind_of_batch_is_sized_by_the_enlarged_image(workspace, monkeypatch):
    samples, batches = [], []
    monkeypatch.setattr(Cnn, "prepare", lambda self, sample: samples.append(len(sample)))
    model = {"channels": [1], "hidden": [], "global_pool": True}
    estimator, folds = fitting.prepare(
        *configured(DIGITS, recipe="cnn", model=model, image_size=128, batch_size=32, accelerator="cpu")
    )
    loop = estimator.loop(folds[0], seed=0)
    assert max(samples) < 2 * 2**21 // 128**2
    assert len(loop.val_batches[0]) == 2**18 // 128**2 == 16
    assert len(loop.batches.burst(loop.batches.span(0, 30)).y) == 2**22 // 128**2
    loop.model.network.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    for answer in (loop.model.outputs, loop.model.outputs_and_features):
        answer(np.asarray(folds.store.x[:20]))
    assert batches == [16, 4] * 2


def test_no_copy_is_left_unfinished_off_cuda(workspace, monkeypatch):
    estimator, folds = fitting.prepare(*configured(IRIS, model={"batch_norm": True}, accelerator="cpu"))
    unfinished, to = [], torch.Tensor.to

    def watched(self, *arguments, **options):
        unfinished.append(options.get("non_blocking"))
        return to(self, *arguments, **options)

    monkeypatch.setattr(torch.Tensor, "to", watched)
    fitting.fit(estimator, folds, 0, 0, Monitor())
    assert unfinished and not any(unfinished)


@pytest.fixture
def card(workspace, monkeypatch):
    """A usable card beside two cores. The driver reads the variable once, so a card that was hidden stays so."""
    seen = set()

    def count():
        seen.add(os.environ["CUDA_VISIBLE_DEVICES"])
        return int("-1" not in seen)

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(torch.cuda, "device_count", count)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # or Adam would start CUDA
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(machine, "cores", lambda: 2)
    monkeypatch.setattr(hardware, "has_bf16", lambda device: False)
    monkeypatch.setattr(hardware, "why_unusable", lambda *cards: None)


def test_a_small_trial_leaves_the_card_to_a_large_one(card):
    settings, store = configured(IRIS)
    assert prepare_trial(settings, store)[0].hardware.device == "cpu"
    run_trial(optuna.create_study().ask(), *prepare_trial(settings, store), 0, 0, [])
    assert prepare_trial(*configured(IRIS, model={"hidden": [1024, 1024]}, batch_size=16))[0].hardware.device == "cuda"


def test_a_small_trial_is_kept_from_an_unusable_card(card, monkeypatch):
    monkeypatch.setattr(hardware, "why_unusable", lambda *cards: "The driver is too old")
    assert prepare_trial(*configured(IRIS))[0].hardware.device == "cpu"
    assert torch.cuda.device_count() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks workers")
def test_forked_workers_are_kept_from_a_card_without_trying_it(card, monkeypatch):
    monkeypatch.setattr(hardware, "why_unusable", lambda *cards: pytest.fail("the card was tried"))
    chosen = fitting.prepare(*configured(IRIS))[0].hardware
    assert (chosen.device, chosen.workers, torch.cuda.device_count()) == ("cpu", 2, 0)
