"""What a user can put into the training loop: callbacks, transforms, schedulers, and the usual tricks."""

import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from hypothesis import given
from hypothesis import strategies as st
from projects import DIGITS, IRIS, ONE_SPLIT, ROOT, mlflow_client, prepare, runs_named, write_params
from ruamel.yaml import YAML
from test_train import SMALL_CNN, configured, prepared
from torch.optim import lr_scheduler

import steadfit
from steadfit import paths
from steadfit.commands.check import check
from steadfit.commands.opening import _networks_of
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.models.trained.loader import read_manifest
from steadfit.networks import checkpoint
from steadfit.networks.augment import Augmentation
from steadfit.networks.monitor import Monitor
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train.stage import train

SMALL = {"model": {"hidden": [16]}, "epochs": 3, "batch_size": 200}  # six steps in an epoch
DIABETES = {"source": "conf/source/diabetes.yaml"} | ONE_SPLIT
TRICKS = {"ema": 0.9, "clip_gradients": 0.5, "accumulate": 2}
WITH_CUTOUT = TRICKS | {"augment": {"mixup": 0.4, "cutout": 3, "shift": 1}}


def mine(name, **arguments):
    return {"_target_": f"{__name__}.{name}", **arguments}


def lightnings(name, **arguments):
    return {"_target_": f"pytorch_lightning.callbacks.{name}", **arguments}


def scheduler(name, **arguments):
    return {"_target_": f"torch.optim.lr_scheduler.{name}", **arguments}


def finished(dataset=DIGITS, monitor=None, **entry):
    estimator, folds = prepared(dataset, **entry)
    loop = estimator.loop(folds[0], seed=0)
    return loop, loop.run(monitor or Monitor())


def assert_same_bits(weights, others):
    torch.testing.assert_close(weights, others, atol=0, rtol=0)


class Watcher(pl.Callback):
    def __init__(self):
        self.calls, self.rates, self.seen = Counter(), [], []

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        torch.rand(3)  # which must not change what training draws
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])
        self.seen.append((trainer.current_epoch, batch_idx, trainer.global_step))

    def on_before_zero_grad(self, trainer, module, optimizer):
        self.calls["zero"] += 1

    def on_after_backward(self, trainer, module):
        self.calls["backward"] += 1

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.calls["step"] += all(weight.grad is not None for weight in module.network.parameters())

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        assert len(batch[0]) == len(batch[1]) == len(outputs["logits"])
        self.log("step/count", float(trainer.global_step))

    def on_validation_batch_end(self, trainer, module, outputs, batch, batch_idx, dataloader_idx=0):
        right = (outputs["logits"].argmax(1) == batch[1]).float().mean()
        module.log("val_accuracy", right, batch_size=len(batch[1]))

    def on_validation_epoch_end(self, trainer, module):
        self.calls["validation"] += trainer.callback_metrics["val_loss"].item() > 0

    def on_train_epoch_end(self, trainer, module):
        self.calls["epoch"] += 1
        self.log("epochs <b>so far</b>", float(self.calls["epoch"]))

    def state_dict(self):
        return {"calls": dict(self.calls), "seen": self.seen}

    def load_state_dict(self, state):
        self.calls, self.seen = Counter(state["calls"]), state["seen"]


def test_each_hook_fires_for_each_batch_validation_and_epoch(workspace):
    loop, _ = finished(**SMALL, validate_every=4, callbacks=[mine("Watcher")])
    (watcher,) = loop.callbacks
    assert watcher.calls == {"zero": 18, "backward": 18, "step": 18, "validation": 5, "epoch": 3}
    assert watcher.seen == [(*divmod(step, 6), step) for step in range(18)]
    history = loop.state.history
    assert [point["logged"]["step/count"] for point in history] == [2.5, 6.5, 10.5, 14.5, 17.5]
    assert [point["logged"]["val_accuracy"] for point in history] == pytest.approx([p["val_accuracy"] for p in history])


@pytest.mark.parametrize("more", [{}, WITH_CUTOUT | {"validate_every": 4}, {"augment": {"colour": 0.3, "rotate": 9}}])
def test_a_callback_that_only_watches_changes_no_bit(workspace, more):
    entry = SMALL | SMALL_CNN | more
    plain, weights = finished(**entry)
    watched, others = finished(**entry, callbacks=[mine("Watcher"), lightnings("LearningRateMonitor")])
    assert_same_bits(weights, others)
    assert plain.state.layer_samples == watched.state.layer_samples
    assert "lr-AdamW" in watched.state.history[0]["logged"]
    assert plain.state.history == [{k: v for k, v in p.items() if k != "logged"} for p in watched.state.history]


def test_measuring_the_layers_changes_no_bit(workspace, monkeypatch):
    _, weights = finished(**SMALL | SMALL_CNN)
    monkeypatch.setattr("steadfit.networks.loop.sampled_steps", lambda steps: set())
    assert_same_bits(weights, finished(**SMALL | SMALL_CNN)[1])


class Stopper(pl.Callback):
    def __init__(self, step=None, epoch=None):
        self.step, self.epoch = step, epoch

    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop |= trainer.global_step == self.step

    def on_train_epoch_end(self, trainer, module):
        trainer.should_stop |= trainer.current_epoch == self.epoch


@pytest.mark.parametrize(
    ("callback", "validations"),
    [
        (mine("Stopper", step=7), [4, 7]),
        (mine("Stopper", epoch=0), [4, 6]),
        (lightnings("EarlyStopping", monitor="val_loss", min_delta=9, patience=2), [4, 8, 12]),
    ],
)
def test_should_stop_stops_and_the_last_weights_are_validated(workspace, callback, validations):
    entry = SMALL | {"validate_every": 4, "schedule": "constant", "keep_epoch": "last", "ema": 0.5}
    loop, weights = finished(**entry, callbacks=[callback])
    assert ([point["step"] for point in loop.state.history], loop.state.stopped_by) == (validations, "callback")
    shorter, others = finished(**entry | {"epochs": None, "steps": validations[-1]})
    assert_same_bits(weights, others)
    assert loop.state.history[-1]["val_loss"] == shorter.state.history[-1]["val_loss"]


class Halver(pl.Callback):
    def on_train_epoch_end(self, trainer, module):
        trainer.optimizers[0].param_groups[0]["lr"] /= 2


def test_a_rate_that_a_callback_sets_holds(workspace):
    loop, _ = finished(**SMALL, schedule="constant", callbacks=[mine("Halver"), mine("Watcher")])
    assert loop.callbacks[1].rates == pytest.approx(np.repeat([1, 0.5, 0.25], 6) * 0.003)


class WarmUp(pl.Callback):
    def on_train_epoch_start(self, trainer, module):
        trainer.optimizers[0].param_groups[0]["lr"] = 0.001 * trainer.current_epoch


def test_a_rate_that_a_callback_starts_at_zero_can_rise(workspace):
    loop, _ = finished(**SMALL, schedule="constant", callbacks=[mine("WarmUp"), mine("Watcher")])
    assert loop.callbacks[1].rates == pytest.approx(np.repeat([0, 0.001, 0.002], 6))


def noisy(x, y, size):
    return x + size * torch.randn_like(x) + np.random.normal(), y


class Relabel(torch.nn.Module):
    def forward(self, x, y):
        return x, (y + 1) % 10


def test_a_transform_changes_the_targets_of_training_and_not_those_of_validation(workspace):
    loop, _ = finished(epochs=3, transform=mine("Relabel"))
    assert loop.state.history[-1]["train_accuracy"] > 0.9 > 0.05 > loop.state.history[-1]["val_accuracy"]


def test_torchvisions_transforms_work_inside_each_other(workspace):
    v2 = "torchvision.transforms.v2"
    choices = [{"_target_": f"{v2}.{name}", "num_classes": 10} for name in ("CutMix", "MixUp")]
    loop, _ = finished(epochs=3, transform={"_target_": f"{v2}.RandomChoice", "transforms": choices})
    assert loop.state.history[-1]["val_accuracy"] > 0.85


class Interrupted(Exception):
    pass


@pytest.mark.parametrize(
    "more",
    [
        WITH_CUTOUT | {"transform": mine("noisy", size=0.1), "keep_epoch": "last"},
        {"schedule": scheduler("OneCycleLR")},
        {"schedule": scheduler("ReduceLROnPlateau", patience=0, threshold=0.9), "validate_every": 3},
        {"callbacks": [mine("Watcher"), mine("Halver")], "validate_every": 4, "ema": 0.9},
    ],
)
def test_a_fit_resumes_to_the_same_bits(workspace, monkeypatch, more):
    def interrupt(event):
        if event.step >= 12:
            raise Interrupted

    entry = SMALL | SMALL_CNN | more
    whole, weights = finished(**entry)
    monkeypatch.setattr(checkpoint.Checkpoint, "save_if_due", checkpoint.Checkpoint.save)
    with pytest.raises(Interrupted):
        finished(monitor=Monitor(interrupt, Path("saved.pt")), **entry)
    events = []
    resumed, others = finished(monitor=Monitor(events.append, Path("saved.pt")), **entry)
    assert events[0].message.startswith("goes on from step")
    assert_same_bits(weights, others)
    assert (resumed.state.history, resumed.state.layer_samples) == (whole.state.history, whole.state.layer_samples)
    assert [each.state_dict() for each in resumed.callbacks] == [each.state_dict() for each in whole.callbacks]


class Remembering(pl.Callback):
    """Its state is plain while `check` looks at it."""

    def __init__(self, plain):
        self.plain, self.state = plain, {}

    def on_train_epoch_end(self, trainer, module):
        self.state = {"best": np.float64(0.5), "all": np.arange(3)} if self.plain else {"best": Path("a")}

    def state_dict(self):
        return self.state


@pytest.mark.parametrize(("plain", "message"), [(True, "has finished"), (False, "starts over, since a `state_dict`")])
def test_a_state_with_numpys_values_resumes_and_any_other_starts_over(workspace, plain, message):
    events = []
    for _ in range(2):
        finished(
            monitor=Monitor(events.append, Path("saved.pt")), **SMALL, callbacks=[mine("Remembering", plain=plain)]
        )
    assert next(event.message for event in events if event.message).startswith(message)


def test_a_cycle_may_rise_for_a_single_step(workspace):
    loop, _ = finished(steps=4, schedule=scheduler("OneCycleLR", pct_start=0.25))
    assert loop.state.step == 4


WARM_UP_AND_FALL = [scheduler("LinearLR", total_iters=4), scheduler("ExponentialLR", gamma=0.9)]


@pytest.mark.parametrize(
    ("schedule", "plain", "every"),
    [
        (scheduler("StepLR", step_size=2), lambda optimizer: lr_scheduler.StepLR(optimizer, 2), 6),
        (scheduler("StepLR", step_size=2, interval="step"), lambda optimizer: lr_scheduler.StepLR(optimizer, 2), 1),
        (scheduler("CosineAnnealingLR"), lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 3), 6),
        (scheduler("OneCycleLR", max_lr=0.1), lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, 18), 1),
        (
            scheduler("SequentialLR", schedulers=WARM_UP_AND_FALL, milestones=[4], interval="step"),
            lambda optimizer: lr_scheduler.SequentialLR(
                optimizer,
                [lr_scheduler.LinearLR(optimizer, total_iters=4), lr_scheduler.ExponentialLR(optimizer, 0.9)],
                [4],
            ),
            1,
        ),
    ],
)
def test_a_scheduler_of_torch_is_stepped_as_in_a_plain_loop(workspace, schedule, plain, every):
    optimizer = torch.optim.AdamW([torch.zeros(1, requires_grad=True)], 0.003)
    rate, expected = plain(optimizer), []
    for step in range(1, 19):
        expected.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        if step % every == 0:
            rate.step()
    loop, _ = finished(**SMALL, schedule=schedule, callbacks=[mine("Watcher")])
    assert loop.callbacks[0].rates == pytest.approx(expected)


def test_a_plateau_is_judged_at_each_validation(workspace):
    schedule = scheduler("ReduceLROnPlateau", patience=0, threshold=0.99, factor=0.5)
    loop, _ = finished(**SMALL, validate_every=3, schedule=schedule, callbacks=[mine("Watcher")])
    assert loop.callbacks[0].rates == pytest.approx(0.003 * np.repeat([1, 1, 1 / 2, 1 / 4, 1 / 8, 1 / 16], 3))


class Snapshots(pl.Callback):
    def __init__(self):
        self.weights = []

    def on_train_start(self, trainer, module):
        self.weights.append(torch.nn.utils.parameters_to_vector(module.network.parameters()).detach())

    def on_train_batch_end(self, trainer, module, *_):
        self.on_train_start(trainer, module)


def test_ema_saves_the_weighted_mean_of_the_steps_and_leaves_training_alone(workspace):
    entry = SMALL | {"keep_epoch": "last", "callbacks": [mine("Snapshots")]}
    plain, _ = finished(**entry)
    _, weights = finished(**entry, ema=0.8)
    shares = 0.8 ** torch.arange(17, -1, -1)
    expected = shares @ torch.stack(plain.callbacks[0].weights[1:]) / shares.sum()
    saved = torch.cat([tensor.flatten() for name, tensor in weights.items() if name.startswith("network")])
    torch.testing.assert_close(saved, expected)


def test_clipping_bounds_each_step(workspace):
    entry = {"optimizer": {"name": "sgd", "lr": 1.0}, "schedule": "constant", "callbacks": [mine("Snapshots")]}
    loop, _ = finished(**SMALL | entry, clip_gradients=0.01)
    assert torch.stack(loop.callbacks[0].weights).diff(dim=0).norm(dim=1).tolist() == pytest.approx([0.01] * 18, 1e-3)
    assert min(loop.state.layer_samples[0]["gradient_norm"]) > 0.01


@pytest.mark.parametrize("weights", ["none", "balanced"])
def test_a_batch_in_parts_gives_the_gradient_of_the_whole(workspace, weights):
    entry = SMALL | {"model": {"dropout": 0}, "optimizer": {"name": "sgd", "lr": 0.5}, "class_weights": weights}
    whole, expected = finished(**entry)
    in_parts, found = finished(**entry, accumulate=7)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
    assert in_parts.state.history[-1] == pytest.approx(whole.state.history[-1], rel=1e-4)


@pytest.mark.parametrize("task", ["classes", "numbers", "labels"])
def test_the_tricks_learn_every_task_on_a_table(workspace, task):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 4)), columns=[*"abcd"])
    table.assign(p=table.a + table.b > 0, q=table.c > table.d).to_csv("labels.csv", index=False)
    labels = {"source": "labels.csv", "target": ["p", "q"]} | ONE_SPLIT
    dataset = {"classes": IRIS, "numbers": DIABETES, "labels": labels}[task]
    estimator, folds = prepared(dataset, steps=80, validate_every=80, augment={"mixup": 0.4}, **TRICKS)
    record = estimator.fit(folds[0], 0, Monitor()).record
    assert record["history"][-1]["val_loss"] < 0.75 * record["guessing_loss"]


@given(st.integers(1, 7), st.integers(0, 99))
def test_cutout_covers_one_square_with_the_mean_colour(side, seed):
    x = torch.arange(5 * 8 * 9 * 2).view(5, 8, 9, 2).float().square()
    cutout = Augmentation(cutout=side)
    covered = cutout.apply(x, torch.tensor(cutout.draw(seed, 0, 5)))
    for before, after in zip(x, covered, strict=True):
        changed = (before != after).any(2)
        rows, columns = changed.any(1).sum(), changed.any(0).sum()
        assert side / 2 <= min(rows, columns) <= max(rows, columns) <= side and changed.sum() == rows * columns
        assert (after[changed] - before.mean((0, 1))).abs().max() <= 0.6


def test_a_shift_may_be_a_share_of_the_side(workspace):
    assert finished(**SMALL, augment={"shift": 0.3})[0].settings.augmentation.shift == 2


class FromKeras(pl.Callback):
    def on_epoch_end(self, epoch, logs): ...


class WithoutBatch(pl.Callback):
    def on_train_batch_end(self, trainer, module): ...


class WithObject(pl.Callback):
    def state_dict(self):
        return {"file": Path("losses.csv")}


def inputs_alone(x, y):
    return x


def by_epoch(epoch):
    return 1


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"callbacks": [lightnings("ModelCheckpoint")]}, r"callbacks\.0 is a ModelCheckpoint.*`keep_epoch`"),
        ({"callbacks": [mine("Watcher"), lightnings("StochasticWeightAveraging")]}, r"callbacks\.1 .* set `ema`"),
        ({"callbacks": [lightnings("Timer")]}, "set `max_time`"),
        ({"callbacks": [lightnings("EarlyStopping")]}, "does not work as set.*'monitor'"),
        ({"callbacks": [mine("Relabel")]}, "must name a subclass of"),
        ({"callbacks": [mine("FromKeras")]}, 'never calls. Did you mean "on_train_epoch_end"'),
        ({"callbacks": [mine("WithoutBatch")]}, r"\(self, trainer, pl_module, outputs, batch, batch_idx\)"),
        ({"callbacks": [mine("WithObject")]}, "could not resume"),
        ({"callbacks": mine("Watcher")}, r"callbacks should be a list, such as \[\{_target_"),
        ({"callbacks": ["Watcher"]}, r"callbacks\.0 needs the path of a class"),
        ({"transform": mine("inputs_alone")}, "transform does not work as set: it has to return two tensors"),
        ({"schedule": scheduler("StepLR")}, "schedule does not work as set.*step_size"),
        ({"schedule": mine("by_epoch")}, "schedule does not work as set"),
        ({"optimizer": {"_target_": "torch.optim.LBFGS", "lr": 1}}, "optimizer does not work as set.*closure"),
        ({"loss": {"_target_": "torch.nn.CrossEntropyLoss", "reduction": "none"}}, "not a setting"),
        ({"loss": {"_target_": "torch.nn.NLLLoss", "reduction": "none"}}, "loss has to return one number"),
        ({"loss": "hinge", "augment": {"mixup": 0.2}}, "`loss: hinge` cannot take"),
        ({"accumulate": 40}, "cannot take a batch of 64 in 40 parts"),
        ({"ema": 1}, "ema should be less than 1"),
        ({"augment": {"cutout": 8}}, "cutout must be less than the image's side"),
        ({"max_time": "1m", "schedule": scheduler("CosineAnnealingLR", T_max=9)}, "before `schedule.T_max`"),
        ({"max_time": 90}, "max_time should be a time with its unit"),
    ],
)
def test_check_refuses_what_cannot_work(workspace, entry, message):
    configured()
    write_params(workspace, {"d": DIGITS}, {"a": {"dataset": "d", "recipe": "dense"} | entry})
    with pytest.raises(UserError, match=message):
        check()


def test_check_passes_what_works_for_some_task_before_the_data_is_read_and_writes_nothing(workspace):
    parts = {"schedule": scheduler("OneCycleLR", total_steps=900), "callbacks": [mine("Watcher")]}
    parts |= {"loss": {"_target_": "torch.nn.BCEWithLogitsLoss"}, "transform": mine("noisy", size=1)}
    write_params(workspace, {"d": IRIS}, {"a": {"dataset": "d", "recipe": "dense"} | parts})
    check()
    assert {path.name for path in workspace.iterdir()} == {"conf", "params.yaml"}


def test_a_cycle_that_would_end_too_soon_is_refused_before_training(workspace):
    with pytest.raises(UserError, match="the cycle has 9 steps, and training takes 18"):
        prepared(**SMALL, schedule=scheduler("OneCycleLR", total_steps=9))


def test_an_edit_to_a_callback_changes_the_runs_settings(workspace):
    Path("networks").mkdir()
    Path("networks/__init__.py").touch()
    hashes = []
    for code in ("pass", "name = 1"):
        Path("networks/watching.py").write_text(f"import pytorch_lightning as pl\nclass W(pl.Callback): {code}\n")
        with _networks_of(workspace):
            hashes.append(configured(callbacks=[{"_target_": "networks.watching.W"}]).user_code["callbacks.0"])
    assert hashes[0] != hashes[1]


def test_logged_values_and_layers_reach_the_files_the_page_and_mlflow(tracked):
    configured(**SMALL, callbacks=[mine("Watcher")])
    train("a")
    evaluate("a")
    curves = pd.read_csv("reports/runs/a/curves.csv")
    assert curves["epochs <b>so far</b>"].tolist() == [1, 2, 3]
    assert curves["logged_val_accuracy"].tolist() == pytest.approx(curves["val_accuracy"].tolist())
    layers = pd.read_csv("reports/runs/a/layers.csv")
    assert [*layers.columns[:4]] == ["step", "layer", "gradient_norm", "weight_norm"]
    assert layers[["step", "layer"]].to_numpy().tolist() == [[s, f"linear-{n}"] for s in (1, 18) for n in (1, 2)]
    page = Path("reports/runs/a/index.html").read_text(encoding="utf-8")
    assert "Chart: epochs &lt;b&gt;so far" in page and "Chart: Gradient norm" in page
    client = mlflow_client(tracked)
    (run,) = runs_named(client, "a")
    history = client.get_metric_history(run.info.run_id, "step/count")
    assert sorted((point.step, point.value) for point in history) == [(6, 3.5), (12, 9.5), (18, 15.5)]
    assert run.data.metrics["weight_norm/linear-2"] == layers["weight_norm"].iloc[-1]


@pytest.mark.parametrize(
    ("dataset", "entry"),
    [(DIGITS, {"recipe": "resnet", "model": {"channels": [4, 8]}}), (IRIS | {"split": {"folds": 2}}, {})],
)
def test_a_loaded_model_gives_its_torch_module_and_the_inputs_for_it(untracked, dataset, entry):
    configured(dataset, **entry, steps=30)
    train("a")
    model, store = steadfit.load("a"), Store(paths.PROCESSED / "d")
    examples = np.array(store.x[:20]) if dataset is DIGITS else store.cells[:20]
    fits = json.loads(Path("models/a/model.json").read_text())["fits"]
    with torch.no_grad():
        logits = [model.network(fold)(model.network_inputs(examples, fold)) for fold in range(len(fits))]
    by_fold = [(each / fit["temperature"]).softmax(1) for each, fit in zip(logits, fits, strict=True)]
    np.testing.assert_allclose(np.mean(by_fold, axis=0), model.predict_proba(examples), atol=1e-4)
    with pytest.raises(UserError, match="`fold` must be from 0 to"):
        model.network(fold=2)


def test_the_guides_runs_train(untracked):
    guide = (ROOT / "docs/networks.md").read_text(encoding="utf-8")
    Path("networks").mkdir()
    Path("networks/__init__.py").touch()
    Path("networks/mine.py").write_text(re.search(r"(?s)```python\n(.*?)```", guide)[1])
    blocks = [YAML(typ="safe").load(block)["runs"] for block in re.findall(r"(?s)```yaml\n(.*?)```", guide)]
    runs = {name: entry | {"epochs": 1, "seeds": [0]} for block in blocks for name, entry in block.items()}
    del runs["lunch"]["max_time"]
    with _networks_of(untracked):
        prepare({"digits": DIGITS}, runs)
        check()
        for name in ("tricks", "watched", "noisy", "cutmix"):
            train(name)
    assert 0.1 < read_manifest(paths.MODELS / "watched").fits[0].history[0].logged["confidence"] < 1
