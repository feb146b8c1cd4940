"""Speed never changes the answer: each fast path against the plain torch that it replaces."""

import json
import runpy
import subprocess
import sys
from contextlib import chdir, nullcontext
from itertools import count, islice
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from projects import DIGITS, ROOT, long, prepare
from torch import nn

from steadfit import paths
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.models.registry import model_spec
from steadfit.networks import layers, without_torch
from steadfit.networks.augment import Augmentation
from steadfit.networks.batches import batch_sizes
from steadfit.networks.building import build_network
from steadfit.networks.dense import ACTIVATIONS
from steadfit.networks.layers import Dropout
from steadfit.networks.monitor import Monitor
from steadfit.networks.torch_model import TorchModel
from steadfit.networks.without_torch import DenseArrays
from steadfit.schema.model import ModelSpec
from steadfit.schema.network import DENSE
from steadfit.schema.run import RunSettings
from steadfit.stages.configure.datasets import DatasetFacts
from steadfit.stages.configure.runs import resolve_run
from steadfit.stages.train import fitting
from steadfit.stages.train.stage import train

TABLE = {"source": "table.csv", "target": "y", "split": {"folds": 3}}
IMAGES = DIGITS | {"split": {"folds": 2}}
SGD = {"name": "sgd", "lr": 0.1, "momentum": 0.9}  # Adam would hide a gradient that is wrong by a factor
RUN = {"dataset": "d", "recipe": "dense", "seeds": [0], "accelerator": "cpu", "steps": 12, "optimizer": SGD}


@pytest.fixture
def table(workspace):
    """101 rows, so that the folds' batches differ in size."""
    random, y = np.random.default_rng(0), np.arange(101) % 5 // 2
    columns = {"a": random.normal(y), "b": random.exponential(1 + y), "c": random.choice([*"xyz"], 101), "y": y}
    pd.DataFrame(columns).to_csv("table.csv", index=False)


@pytest.fixture
def with_onednn(monkeypatch):
    """On any processor."""
    if not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        pytest.skip("this build of torch has no oneDNN")
    monkeypatch.setattr(layers, "prefers_onednn", lambda: True)


def prepared(dataset, **entry):
    prepare({"d": dataset}, {"a": RUN | {"batch_size": 16, "model": {"hidden": [9, 7]}} | entry})
    return fitting.prepare(RunSettings.read(paths.run_config("a")), Store(paths.PROCESSED / "d"))


def plain_loss(run, counts):
    """A table's labels are smoothed towards the classes' shares, and those of images as torch does it."""
    shares, smoothing = counts / counts.sum(), run.loss.label_smoothing
    weighted = shares.max() > 0.8 if run.class_weights == "auto" else run.class_weights == "balanced"
    weight = 1 / (len(shares) * shares) if weighted else None
    if run.on_table and smoothing:
        soft = (1 - smoothing) * torch.eye(len(shares)) + smoothing * shares
        return lambda logits, y: nn.functional.cross_entropy(logits, soft[y], weight)
    return nn.CrossEntropyLoss(weight, label_smoothing=smoothing)


def plain_training(estimator, fold, seed, dropout_seed, validations):
    """For each of the steps in `validations`: the point of the curve, and the weights."""
    run, x, y = estimator.settings, torch.tensor(fold.x), torch.tensor(fold.y)
    train_rows, val_rows = torch.tensor(fold.train_rows), torch.tensor(fold.val_rows)
    loss_of, augmentation = plain_loss(run, y[train_rows].bincount()), Augmentation(**run.augment.model_dump())

    def batches():
        for epoch in count():
            order = torch.tensor(np.random.default_rng([seed, epoch]).permutation(len(train_rows)))
            draws = torch.tensor(augmentation.draw(seed, epoch, len(order)))
            for batch in order.split(batch_sizes(len(order), run.batch_size)):
                inputs = x[train_rows[batch]]
                yield augmentation.apply(inputs, draws[batch]) if augmentation else inputs, y[train_rows[batch]]

    torch.manual_seed(seed)
    model, steps, found, losses = estimator.new_model(fold), estimator.steps(fold.number), {}, []
    optimizer = estimator.parts.optimizer(list(model.parameters()))
    rate = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: estimator.parts.schedule(step, steps))
    for step, (inputs, labels) in enumerate(islice(batches(), validations[-1]), 1):
        torch.manual_seed(dropout_seed + step - 1)
        loss = loss_of(model.train()(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        rate.step()
        losses += [loss.item()] * len(labels)
        if step in validations:
            logits = model.eval()(x[val_rows])
            point = {"step": step, "train_loss": np.mean(losses), "val_loss": loss_of(logits, y[val_rows]).item()}
            point["val_accuracy"] = (logits.argmax(1) == y[val_rows]).double().mean().item()
            found[step], losses = (point, model.weights()), []
    return found


def checked_against_plain_torch(estimator, folds, number):
    """Gives the finished loop."""
    loop = estimator.loop(folds[number], seed=number)
    weights, history = loop.run(Monitor()), loop.state.history
    plain = plain_training(estimator, folds[number], number, loop.dropout_seed, [point["step"] for point in history])
    torch.testing.assert_close(weights, plain[loop.kept_step][1], atol=2e-5, rtol=1e-4)
    for ours, (point, _) in zip(history, plain.values(), strict=True):
        assert {key: ours[key] for key in point} == pytest.approx(point, rel=1e-4)
    return loop


@pytest.mark.parametrize(
    "entry",
    [
        {},
        {"model": {"hidden": [6] * 8, "activation": [*ACTIVATIONS, "linear"], "init": {"weights": "he_normal"}}},
        {"class_weights": "balanced", "optimizer": "adamw", "model": {"hidden": [9], "members": 1}},
        {"class_weights": "balanced", "loss": {"label_smoothing": 0}, "model": {"hidden": [9], "embedding": 0}},
        long({"optimizer": SGD | {"momentum": 0}}),
        {"optimizer": SGD | {"momentum": 0, "weight_decay": 0.1}},
        {"optimizer": "adadelta", "model": {"hidden": []}},
    ],
    ids=["default", "activations", "smoothed weights", "plain weights", "plain SGD", "decay", "no hidden layer"],
)
def test_each_fold_gets_the_weights_that_plain_torch_gives_it(table, entry):
    estimator, folds = prepared(TABLE, **entry)
    assert len({len(folds[number].train_rows) for number in range(3)}) > 1
    for number in range(3):
        assert checked_against_plain_torch(estimator, folds, number).state.step == 12


@pytest.mark.parametrize("smoothing", [long(0), 0.2])
def test_a_run_may_weight_the_classes_of_some_folds_only(table, smoothing):
    pd.read_csv("table.csv").assign(y=np.arange(101) < 20).to_csv("table.csv", index=False)  # 80.2% are of one class
    estimator, folds = prepared(TABLE, class_weights="auto", loss={"label_smoothing": smoothing})
    labels = [folds[number].y[folds[number].train_rows] for number in range(3)]
    dominated = [np.bincount(y).max() > 0.8 * len(y) for y in labels]
    loops = [checked_against_plain_torch(estimator, folds, number) for number in range(3)]
    assert [loop.objective.logit_correction is not None for loop in loops] == dominated
    assert set(dominated) == {False, True}


def test_images_get_plain_torchs_weights_with_weighted_smoothing_and_augmentation(workspace):
    entry = {"class_weights": "balanced", "loss": {"label_smoothing": 0.2}, "augment": {"shift": 1}, "batch_size": 100}
    estimator, folds = prepared(IMAGES, **entry)
    for number in range(2):
        assert checked_against_plain_torch(estimator, folds, number).state.step == 12


@pytest.mark.parametrize("keep", ["best", long("last")])
def test_each_fold_stops_by_itself(table, keep):
    estimator, folds = prepared(TABLE, steps=90, validate_every=2, early_stopping={"patience": 2}, keep_epoch=keep)
    loops = [checked_against_plain_torch(estimator, folds, number) for number in range(3)]
    assert len({loop.state.step for loop in loops}) > 1
    for loop in loops:
        merits = [(point["val_accuracy"], -point["val_loss"]) for point in loop.state.history]
        waits = [latest - merits.index(max(merits[: latest + 1])) for latest in range(len(merits))]
        assert (loop.state.stopped_by, waits.index(2)) == ("patience", len(waits) - 1)
        assert loop.kept_step == loop.state.step - (4 if keep == "best" else 0)


def test_large_layers_get_the_same_weights_from_onednn(workspace, with_onednn):
    estimator, folds = prepared(IMAGES, model={"hidden": [1100, 64], "activation": "tanh"})
    loop = checked_against_plain_torch(estimator, folds, 0)
    assert not isinstance(layers.fast_products(loop.model.network), nullcontext)


@pytest.mark.parametrize(("shape", "bias"), [((5, 256), True), ((2, 3, 256), False), ((1, 256), True)])
def test_onednn_gives_torchs_outputs_and_gradients(with_onednn, shape, bias):
    torch.manual_seed(0)
    layer, x = nn.Linear(256, 300, bias), torch.randn(*shape, 2)[..., 0].requires_grad_()  # with gaps in memory

    def results():
        y = layer(x)
        return y, torch.autograd.grad(y.transpose(0, -1).sin().sum(), [x, *layer.parameters()])

    assert isinstance(layers.fast_products(layer), nullcontext)  # since it is no network of steadfit's
    with layers.fast_products(TorchModel(layer, (256,), mirror=False)), torch.profiler.profile() as profile:
        fast = results()
    assert [event.count for event in profile.key_averages() if "linear_pointwise" in event.key] == [3]
    torch.testing.assert_close(fast, results())


@pytest.mark.parametrize("share", [0.01, 0.15, 0.5, 0.9])
def test_dropout_drops_its_share_at_every_place_and_keeps_the_mean(share):
    torch.manual_seed(0)
    kept = Dropout(share)(torch.ones(100_001, 7))
    assert kept.unique().tolist() == pytest.approx([0, 1 / (1 - share)])
    dropped = (kept == 0).float()
    assert dropped.mean(0).tolist() == pytest.approx([share] * 7, abs=5 * (share * (1 - share) / len(kept)) ** 0.5)
    assert (dropped.T.corrcoef() - torch.eye(7)).abs().max() < 0.015
    assert Dropout(share).eval()(kept) is kept


@settings(max_examples=40)
@given(st.data(), st.booleans(), st.lists(st.sampled_from([*without_torch.ACTIVATIONS]), max_size=3), st.booleans())
def test_numpy_gives_a_dense_networks_answers(data, is_table, activations, batch_norm):
    arguments = {"hidden": [5] * len(activations), "activation": activations or "relu", "batch_norm": batch_norm}
    arguments |= {"dropout": 0.2, "init": {"weights": "torch", "std": 1, "bias": 0}}
    choices = {"soft_clip": [0.0, 3.0], "embedding": [0, 2], "members": [1, 3]} if is_table else {}
    arguments |= {key: data.draw(st.sampled_from(values)) for key, values in choices.items()}
    mirror, random = not is_table and data.draw(st.booleans()), np.random.default_rng(0)
    spec = ModelSpec(target=DENSE, arguments=arguments, mirror=mirror, code_hash=None)
    x = random.integers(0, 256, (40, 3, 4, 3), np.uint8)
    x = np.c_[random.normal(size=(40, 3)) * 5, np.arange(40) % 2].astype(np.float32) if is_table else x
    torch.manual_seed(0)
    model = build_network(spec, x.shape[1:], 3)
    model.mean.uniform_()
    model.deviation.uniform_(1, 2).mul_(1 if is_table else 100)
    model.network.prepare(model.scale(torch.tensor(x)))
    model(torch.tensor(x))  # which moves batch norm's averages
    ours = DenseArrays(spec, x.shape[1:], 3, {name: value.numpy() for name, value in model.eval().state_dict().items()})
    np.testing.assert_allclose(ours.outputs(x), model.outputs(x), atol=1e-5, rtol=1e-5)
    np.testing.assert_equal(ours.first_layer(), model.first_layer())
    if not is_table:
        np.testing.assert_allclose(ours.outputs_and_features(x)[1], model.outputs_and_features(x)[1], atol=1e-5)


@pytest.mark.parametrize(
    ("edit", "error"),
    [
        ({"activation": "swish"}, UserError),
        *((edit, RuntimeError) for edit in ({"hidden": [3]}, {"members": 2}, {"batch_norm": True})),
    ],
)
def test_numpy_refuses_a_description_that_does_not_suit_the_weights(table, edit, error):
    estimator, folds = prepared(TABLE)
    model, spec = estimator.new_model(folds[0]), estimator.spec
    arrays = {name: value.numpy() for name, value in model.state_dict().items()}
    DenseArrays(spec, model.shape, 3, arrays)
    with pytest.raises(error):
        DenseArrays(spec.model_copy(update={"arguments": spec.arguments | edit}), model.shape, 3, arrays)


def imported(script):
    """The top-level packages that the script loads."""
    script += "; import sys, json; print(json.dumps([name for name in sys.modules if '.' not in name]))"
    return set(json.loads(subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1]))


def test_a_blend_is_evaluated_and_predicts_without_torch(table, monkeypatch):
    monkeypatch.setattr("steadfit.stages.train.stage.LiveRecord", lambda *_: nullcontext(Mock()))
    prepared(TABLE, recipe="blend", blend={"forest": {"trees": 4}, "boosting": {"rounds": 3}})
    train("a")
    script = "import sys; from steadfit.commands.cli import main; main(['predict', 'a', 'table.csv'])"
    script += "; assert 'matplotlib' not in sys.modules; main(['evaluate', 'a'])"
    assert not {"torch", "sklearn", "mlflow"} & imported(script)


@pytest.mark.parametrize("recipe", ["mnist-sigmoid-100", "mnist-cnn-20-40", "cifar10-best"])
def test_the_gpu_benchmark_has_the_recipes_layers(monkeypatch, recipe):
    monkeypatch.setattr(sys, "path", [*sys.path])
    theirs = runpy.run_path(str(ROOT / "benchmarks/gpu.py"))[recipe.replace("-", "_")]()
    with chdir(ROOT):
        spec = model_spec(resolve_run({"dataset": "d", "recipe": recipe}, {"d": DatasetFacts()})[0])
    ours = build_network(spec, (32, 32, 3) if "cifar" in recipe else (28, 28, 1), 10).network
    assert [repr(layer).replace(", padding=valid", "") for layer in ours] == [*map(repr, theirs)]


@pytest.mark.slow
@pytest.mark.long
def test_the_gpu_benchmark_needs_only_torch_and_lightning(tmp_path):
    for split in ("train", "test"):
        for label in range(10):
            folder = tmp_path / split / str(label)
            folder.mkdir(parents=True)
            for index, pixels in enumerate(np.random.default_rng(label).integers(0, 256, (2, 32, 32, 3), np.uint8)):
                Image.fromarray(pixels).save(folder / f"{index}.png")
    absent = dict.fromkeys(["dvc", "hydra", "mlflow", "pandas", "pydantic", "ruamel", "sklearn", "joblib"])
    script = f"import runpy, sys; sys.modules |= {absent}; runpy.run_path('benchmarks/gpu.py', run_name='__main__')"
    sizes = ["--examples", "500", "--epochs", "1", "--repeats", "1", "--budgets", "1", "--cifar10", tmp_path]
    output = subprocess.check_output([sys.executable, "-c", script, *sizes], cwd=ROOT, text=True)
    assert output.count("of the bare loop's") == 2
    assert "Time to 94%: not reached" in output
