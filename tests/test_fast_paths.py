"""Speed never changes the answer: each fast path against the plain torch that it replaces."""

import json
import runpy
import subprocess
import sys
from contextlib import chdir, nullcontext
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from projects import DIGITS, ROOT, prepare
from torch import nn

from steadfit import paths
from steadfit.configure.runs import resolve_run
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.models import products
from steadfit.models.classifier import Classifier
from steadfit.models.dense_arrays import DenseArrays
from steadfit.models.dense_parts import Dropout
from steadfit.models.layers import ACTIVATIONS
from steadfit.models.network import build_classifier
from steadfit.schema.model import ModelSpec
from steadfit.schema.network import DENSE
from steadfit.schema.run import RunSettings
from steadfit.train import backprop
from steadfit.train.fit import fit
from steadfit.train.job import Job
from steadfit.train.stage import train
from steadfit.train.trainee import Trainee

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
    for module in (products, backprop):
        monkeypatch.setattr(module, "prefers_onednn", lambda: True)


def job_of(dataset, **entry):
    prepare({"d": dataset}, {"a": RUN | {"batch_size": 16, "model": {"hidden": [9, 7]}} | entry})
    return Job(RunSettings.read(paths.run_config("a")), Store(paths.PROCESSED / "d"))


def assert_stack_matches_autograd(job, folds):
    assert job.network.stacked
    together = fit([job.network.trainee(fold, seed=fold) for fold in folds], lambda event: None)
    for fold, ours in zip(folds, together, strict=True):
        plan = replace(job.network.plan(fold), stacked=False)
        (plain,) = fit([Trainee(plan, job.network.data(fold), seed=fold)], lambda event: None)
        torch.testing.assert_close(ours.weights, plain.weights, atol=2e-5, rtol=1e-4)
        assert ours.state.history == [pytest.approx(point, rel=1e-4) for point in plain.state.history]
        assert (ours.kept_step, ours.state.stopped_by) == (plain.kept_step, plain.state.stopped_by)
        assert ours.state.first_loss.item() == pytest.approx(plain.state.first_loss.item(), rel=1e-5)
    return together


@pytest.mark.parametrize(
    "entry",
    [
        {},
        {"model": {"hidden": [6] * 8, "activation": [*ACTIVATIONS, "linear"], "init": {"weights": "he_normal"}}},
        {"class_weights": "balanced", "optimizer": "adamw", "model": {"hidden": [9], "members": 1}},
        {"class_weights": "balanced", "loss": {"label_smoothing": 0}, "model": {"hidden": [9], "embedding": 0}},
        {"optimizer": SGD | {"momentum": 0}},
        {"optimizer": SGD | {"momentum": 0, "weight_decay": 0.1}},
        {"optimizer": "adadelta", "model": {"hidden": []}},
    ],
    ids=["default", "activations", "smoothed weights", "plain weights", "plain SGD", "decay", "no hidden layer"],
)
def test_each_fold_of_a_stack_gets_the_weights_that_autograd_gives_it_alone(table, entry):
    job = job_of(TABLE, **entry)
    assert job.stacks() == [(0, 1, 2)]
    assert len({len(job.fold(fold).train_rows) for fold in range(3)}) > 1
    assert_stack_matches_autograd(job, range(3))


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_a_stack_may_weight_the_classes_of_some_folds_only(table, smoothing):
    pd.read_csv("table.csv").assign(y=np.arange(101) < 20).to_csv("table.csv", index=False)  # 80.2% are of one class
    job = job_of(TABLE, class_weights="auto", loss={"label_smoothing": smoothing})
    dominated = [job.fold(fold).counts.max() > 0.8 * job.fold(fold).counts.sum() for fold in range(3)]
    assert [job.network.unweighting(fold).any() for fold in range(3)] == dominated
    assert set(dominated) == {False, True} and job.stacks() == [(0, 1, 2)]
    assert_stack_matches_autograd(job, range(3))


def test_a_stack_of_images_does_too_with_weighted_smoothing_and_augmentation(workspace):
    job = job_of(IMAGES, class_weights="balanced", loss={"label_smoothing": 0.2}, augment={"shift": 1}, batch_size=100)
    assert_stack_matches_autograd(job, range(2))


@pytest.mark.parametrize("keep", ["best", "last"])
def test_each_fold_of_a_stack_stops_by_itself(table, keep):
    job = job_of(TABLE, steps=90, validate_every=2, early_stopping={"patience": 2}, keep_epoch=keep)
    assert len({own.state.step for own in assert_stack_matches_autograd(job, range(3))}) > 1


def test_folds_of_other_shapes_and_large_networks_train_apart(table):
    frame = pd.read_csv("table.csv")
    frame.loc[:1, "c"] = "rare"
    frame.assign(d=np.arange(101) % 2 + (np.arange(101) == 7)).to_csv(
        "table.csv", index=False
    )  # a number in some folds
    stacks = job_of(TABLE).stacks()
    assert len(stacks) > 1 and sorted(sum(stacks, ())) == [0, 1, 2]
    assert job_of(TABLE, model={"hidden": [600, 600]}).stacks() == [(0,), (1,), (2,)]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, fits do not run side by side")
@pytest.mark.parametrize(("cores", "expected"), [(2, [(0, 1, 2)]), (8, [(0, 1), (2,)]), (16, [(0,), (1,), (2,)])])
def test_only_folds_that_would_wait_for_a_core_are_stacked_whatever_the_seeds(table, monkeypatch, cores, expected):
    monkeypatch.setattr("steadfit.models.training.hardware.cores", lambda: cores)
    assert job_of(TABLE).stacks() == job_of(TABLE, seeds=[*range(20)]).stacks() == expected


@pytest.mark.parametrize("entry", [{"loss": "hinge"}, {"model": {"batch_norm": True}}, {"precision": "bf16"}])
def test_autograd_takes_what_has_no_written_derivative(table, entry):
    job = job_of(TABLE, **entry)
    assert (job.network.stacked, job.stacks()) == (False, [(0,), (1,), (2,)])


def test_large_layers_get_the_same_weights_from_onednn(workspace, with_onednn):
    assert_stack_matches_autograd(job_of(IMAGES, model={"hidden": [600, 64], "activation": "tanh"}), [0])


@pytest.mark.parametrize(("shape", "bias"), [((5, 256), True), ((2, 3, 256), False), ((1, 256), True)])
def test_onednn_gives_torchs_own_outputs_and_gradients(with_onednn, shape, bias):
    torch.manual_seed(0)
    layer, x = nn.Linear(256, 200, bias), torch.randn(*shape, 2)[..., 0].requires_grad_()  # with gaps in memory

    def results():
        y = layer(x)
        return y, torch.autograd.grad(y.transpose(0, -1).sin().sum(), [x, *layer.parameters()])

    assert isinstance(products.fast_products(layer), nullcontext)  # since it is no network of steadfit's
    with products.fast_products(Classifier(layer, (256,), mirror=False)), torch.profiler.profile() as profile:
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
@given(st.data(), st.booleans(), st.lists(st.sampled_from([*ACTIVATIONS, "linear"]), max_size=3), st.booleans())
def test_numpy_gives_a_dense_networks_own_answers(data, is_table, activations, batch_norm):
    arguments = {"hidden": [5] * len(activations), "activation": activations or "relu", "batch_norm": batch_norm}
    arguments |= {"dropout": 0.2, "init": {"weights": "torch", "std": 1, "bias": 0}}
    choices = {"soft_clip": [0.0, 3.0], "embedding": [0, 2], "members": [1, 3]} if is_table else {}
    arguments |= {key: data.draw(st.sampled_from(values)) for key, values in choices.items()}
    mirror, random = not is_table and data.draw(st.booleans()), np.random.default_rng(0)
    spec = ModelSpec(target=DENSE, arguments=arguments, mirror=mirror, code_hash=None)
    x = random.integers(0, 256, (40, 3, 4, 3), np.uint8)
    x = np.c_[random.normal(size=(40, 3)) * 5, np.arange(40) % 2].astype(np.float32) if is_table else x
    torch.manual_seed(0)
    classifier = build_classifier(spec, x.shape[1:], 3)
    classifier.mean.uniform_()
    classifier.deviation.uniform_(1, 2).mul_(1 if is_table else 100)
    classifier.network.prepare(classifier.scale(torch.tensor(x)))
    classifier(torch.tensor(x))  # which moves batch norm's averages
    ours = DenseArrays(
        spec, x.shape[1:], 3, {name: own.numpy() for name, own in classifier.eval().state_dict().items()}
    )
    np.testing.assert_allclose(ours.logits(x), classifier.logits(x), atol=1e-5, rtol=1e-5)
    np.testing.assert_equal(ours.first_layer(), classifier.first_layer())
    if not is_table:
        np.testing.assert_allclose(ours.logits_and_features(x)[1], classifier.logits_and_features(x)[1], atol=1e-5)


@pytest.mark.parametrize(
    ("edit", "error"),
    [
        ({"activation": "swish"}, UserError),
        *((own, RuntimeError) for own in ({"hidden": [3]}, {"members": 2}, {"batch_norm": True})),
    ],
)
def test_numpy_refuses_a_description_that_does_not_suit_the_weights(table, edit, error):
    job = job_of(TABLE)
    classifier = job.network.plan(0).classifier()
    arrays = {name: own.numpy() for name, own in classifier.state_dict().items()}
    DenseArrays(job.spec, classifier.shape, 3, arrays)
    with pytest.raises(error):
        DenseArrays(job.spec.model_copy(update={"arguments": job.spec.arguments | edit}), classifier.shape, 3, arrays)


def imported(script):
    """The top-level packages that the script loads."""
    script += "; import sys, json; print(json.dumps([name for name in sys.modules if '.' not in name]))"
    return set(json.loads(subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1]))


def test_a_blend_is_evaluated_and_predicts_without_torch(table, tracked):
    job_of(TABLE, recipe="blend", blend={"forest": {"trees": 4}, "boosting": {"rounds": 3}})
    train("a")
    command = "import sys; from steadfit.cli import main; sys.argv[1:] = {}; main()".format
    assert not {"torch", "sklearn", "mlflow", "matplotlib"} & imported(command(["predict", "a", "table.csv"]))
    assert not {"torch", "sklearn", "mlflow"} & imported(command(["evaluate", "a"]))


@pytest.mark.parametrize("recipe", ["mnist-sigmoid-100", "mnist-cnn-20-40", "cifar10-best"])
def test_the_gpu_benchmark_has_the_recipes_layers(monkeypatch, recipe):
    monkeypatch.setattr(sys, "path", [*sys.path])
    theirs = runpy.run_path(str(ROOT / "benchmarks/gpu.py"))[recipe.replace("-", "_")]()
    with chdir(ROOT):
        spec = resolve_run({"dataset": "d", "recipe": recipe}, {"d": "auto"}, [])[0].model_spec
    ours = build_classifier(spec, (32, 32, 3) if "cifar" in recipe else (28, 28, 1), 10).network
    assert [repr(layer).replace(", padding=valid", "") for layer in ours] == [*map(repr, theirs)]


@pytest.mark.slow
@pytest.mark.long
def test_the_gpu_benchmark_needs_only_torch_and_lightning(tmp_path):
    for split in ("train", "test"):
        for label in range(10):
            (folder := tmp_path / split / str(label)).mkdir(parents=True)
            for index, pixels in enumerate(np.random.default_rng(label).integers(0, 256, (2, 32, 32, 3), np.uint8)):
                Image.fromarray(pixels).save(folder / f"{index}.png")
    absent = dict.fromkeys(["dvc", "hydra", "mlflow", "pandas", "pydantic", "ruamel", "sklearn", "joblib"])
    script = f"import runpy, sys; sys.modules |= {absent}; runpy.run_path('benchmarks/gpu.py', run_name='__main__')"
    sizes = ["--examples", "500", "--epochs", "1", "--repeats", "1", "--budgets", "1", "--cifar10", tmp_path]
    output = subprocess.check_output([sys.executable, "-c", script, *sizes], cwd=ROOT, text=True)
    assert output.count("of the bare loop's") == 2
    assert "Time to 94%: not reached" in output
