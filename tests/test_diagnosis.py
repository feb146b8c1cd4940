"""Why a network does not learn: the layers' figures, the diagnosis, and the words about a run's epochs."""

import base64
import re
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from handmade import compared, make_run, make_store
from hypothesis import given
from hypothesis import strategies as st
from projects import IRIS, ONE_SPLIT, long
from test_train import configured
from torch import nn

from steadfit.models.trained.loader import read_manifest
from steadfit.networks.layer_watch import LayerWatch, sampled_steps
from steadfit.report.comparison_charts import validation_curves
from steadfit.report.curves import more_training, still_improving
from steadfit.report.diagnosis import diagnose
from steadfit.report.wording import changed_epochs, kept_the_probe
from steadfit.schema.run import with_values
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train.stage import train

# Validation losses of real runs, all with a one-cycle schedule.
MNIST_CNN = [0.0521, 0.0332, 0.0257, 0.0223]
MNIST_DENSE = [0.1558, 0.1252, 0.1094, 0.0897, 0.0814, 0.0765, 0.0706, 0.0646, 0.0622, 0.0609]
DIGITS_LINEAR = """2.9949 2.6129 2.1737 1.75 1.363 1.0488 0.8398 0.7104 0.625 0.5643 0.5188 0.4843 0.456 0.4329 0.414
    0.3986 0.3855 0.3738 0.3643 0.3557 0.3487 0.3429 0.3375 0.333 0.3296 0.3267 0.3246 0.323 0.322 0.3217"""
MAMMOGRAPHY = """0.6148 0.3392 0.3297 0.2887 0.2654 0.2786 0.2711 0.2338 0.2562 0.3432 0.3125 0.2957 0.2577 0.3343
    0.2498 0.2651 0.2161 0.2583 0.2157 0.2897 0.235 0.2342 0.2596 0.2027 0.3295 0.2042 0.2553 0.3134 0.2123 0.215
    0.2228 0.3082 0.1953 0.2089 0.2388 0.2161 0.2195 0.2091 0.1963 0.2157 0.2027 0.1949 0.2184 0.2306 0.2052 0.1937
    0.1857 0.1927 0.1958 0.1939"""
FALLING = [0.9, 0.8, 0.7, 0.6, 0.5]


@pytest.fixture
def trained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_store("data", ["a", "b"], 10)

    def trained(val_loss, **settings):
        make_run("run", "data", seeds=[0], val_loss=val_loss, **{"epochs": len(val_loss)} | settings)
        return read_manifest(Path("models/run"))

    return trained


DEEP = {"model.hidden": [32] * 6}
MEMORISING = {"train_share": 0.1, "model.dropout": 0, "model.hidden": [128], "schedule": "constant", "epochs": 150}
PLANTED = {
    "vanishing gradients": DEEP | {"model.activation": "sigmoid"},
    "exploding gradients": DEEP | {"model.init.weights": "normal", "model.init.std": 1},
    "dead units": {"model.init.bias": -3},
    "learning rate too high": {"optimizer.lr": 0.15, "schedule": "constant"},
    "learning rate too low": {"optimizer.lr": 1e-5},
    "network too small": {"model.hidden": [2], "optimizer.lr": 0.01},
    "too few epochs": {"epochs": 1},
    "overfitting": MEMORISING | {"validate_every": 10, "keep_epoch": "last"},
}


def really_trained(values, **entry):
    configured(**with_values(entry or {"epochs": 7}, values))
    train("a")
    return read_manifest(Path("models/a"))


@pytest.mark.parametrize("trouble", PLANTED)
def test_a_planted_trouble_is_named_and_its_advice_helps(untracked, trouble):
    before = really_trained(PLANTED[trouble])
    diagnosis = diagnose(before)
    assert diagnosis.trouble == trouble
    assert really_trained(PLANTED[trouble] | diagnosis.change).kept(0).val_loss < before.kept(0).val_loss


@pytest.mark.parametrize("recipe", ["dense", long("cnn"), long("fast"), long("resnet")])
def test_a_healthy_recipe_gets_no_diagnosis(untracked, recipe):
    assert diagnose(really_trained({}, recipe=recipe)) is None


class FreezeFirstLayer(pl.Callback):
    def on_train_start(self, trainer, module):
        next(module.network.parameters()).requires_grad_(False)


def test_a_frozen_layer_has_no_vanishing_gradient(untracked):
    manifest = really_trained({"callbacks": [{"_target_": f"{__name__}.FreezeFirstLayer"}], "epochs": 1})
    assert diagnose(manifest).trouble == "too few epochs"
    evaluate("a")


def test_the_high_training_loss_of_mixup_is_no_sign_of_a_small_network(untracked):
    configured(IRIS, model={"hidden": [16]}, augment={"mixup": 0.4}, epochs=60, batch_size=16, optimizer={"lr": 0.01})
    train("a")
    assert diagnose(read_manifest(Path("models/a"))) is None


def test_the_high_loss_of_a_noisy_table_is_no_sign_of_a_small_network(untracked):
    configured({"source": "conf/source/diabetes.yaml"} | ONE_SPLIT, model={"hidden": [16]}, steps=400)
    train("a")
    assert diagnose(read_manifest(Path("models/a"))) is None


def test_the_advice_names_the_rate_of_a_scheduler_that_sets_one(untracked):
    cycle = {"_target_": "torch.optim.lr_scheduler.OneCycleLR", "max_lr": 1e-5}
    assert [*diagnose(really_trained({"schedule": cycle})).change] == ["schedule.max_lr"]


def test_the_page_of_a_broken_network_gives_one_step_and_does_not_say_to_use_it(untracked, capsys):
    really_trained(PLANTED["vanishing gradients"] | {"epochs": 15})
    evaluate("a")
    assert "Try `model: {batch_norm: true}` first." in capsys.readouterr().out
    steps = re.search(r'(?s)id="next".*?</section>', Path("reports/runs/a/index.html").read_text(encoding="utf-8"))[0]
    assert steps.count("<li>") == 1 and "Vanishing gradients" in steps and "predict" not in steps


class Functional(nn.Module):
    """Its layers are declared in another order than they are used, and it calls its activations itself."""

    def __init__(self):
        super().__init__()
        self.last, self.middle, self.first = nn.Linear(4, 2), nn.Linear(4, 4), nn.Linear(3, 4)
        self.first.bias.data = torch.tensor([-99.0, 9, 9, 9])
        self.middle.bias.data = torch.tensor([-99.0, 99, 0, 0])
        nn.init.normal_(self.middle.weight, std=0.001)

    def forward(self, x):
        return self.last(torch.tanh(self.middle(self.first(x).relu_())))


def test_the_layers_figures_are_those_worked_out_by_hand():
    network = Functional()
    watch = LayerWatch(network)
    with watch:
        network(torch.randn(50, 3)).square().sum().backward()
    weights = [network.first.weight, network.middle.weight, network.last.weight]
    gradients = [weight.grad.norm().item() for weight in weights]
    sample = watch.around(torch.optim.SGD(network.parameters(), 0.01).step)
    assert sample["layers"] == ["first", "middle", "last"]
    assert (sample["dead"], sample["saturated"]) == ([0.25, None, None], [None, 0.5, None])
    assert sample["gradient_norm"] == pytest.approx(gradients, rel=0.01)
    updates = [0.01 * gradient / weight.norm().item() for gradient, weight in zip(gradients, weights, strict=True)]
    assert sample["update_size"] == pytest.approx(updates, rel=0.01)


@given(st.integers(1, 10**6), st.integers(0, 10**6))
def test_a_longer_fit_needs_no_sample_that_a_shorter_one_skipped(steps, more):
    assert {step for step in sampled_steps(steps + more) if step <= steps} <= sampled_steps(steps)
    assert len(sampled_steps(steps)) <= 26


@pytest.mark.parametrize(("keep", "is_named"), [("last", True), ("best", False)])
def test_a_slight_rise_of_the_validation_loss_matters_only_if_the_last_epoch_is_kept(trained, keep, is_named):
    diagnosis = diagnose(trained([0.9, 0.5, 0.3, 0.35, 0.4, 0.45, 0.5], keep_epoch=keep))
    assert str(diagnosis).startswith("Overfitting: after about epoch 3,") == is_named


@pytest.mark.parametrize(
    ("val_loss", "improving"),
    [
        ([0.9, 0.5, 0.3, 0.35, 0.4, 0.5, 0.6], False),
        (FALLING, True),
        (MNIST_CNN, True),
        (MNIST_DENSE, True),
        ([*map(float, MAMMOGRAPHY.split())], False),  # it wobbles by more than it falls
        ([0.9, 0.4, 0.3, 0.29, 0.3, 0.29, 0.31], False),
        ([0.9, 0.4, 0.3, 0.36, 0.29], False),
        ([0.9, 0.1, 0.002, 0.0008, 0.0004], False),
        ([0.9, 0.5], True),
        ([0.9], False),
    ],
)
def test_still_improving(trained, val_loss, improving):
    assert still_improving(trained(val_loss)) == improving


@pytest.mark.parametrize(("train_loss", "improving"), [(0.3, True), (0.01, False)])
def test_a_schedule_that_flattens_the_end_hides_no_fall_unless_the_examples_are_learnt(trained, train_loss, improving):
    manifest = trained([*map(float, DIGITS_LINEAR.split())])
    history = manifest.fits[0].history
    history[-1] = history[-1].model_copy(update={"train_loss": train_loss})
    assert still_improving(manifest) == improving


def test_a_last_validation_soon_after_the_one_before_hides_no_fall(trained):
    manifest = trained([*FALLING, 0.49], epochs=None, steps=51)
    history = manifest.fits[0].history
    history[-1] = history[-1].model_copy(update={"step": 51, "epoch": 5.1})
    assert still_improving(manifest) and more_training(manifest, 2) == {"steps": 102}


def test_a_probe_is_no_part_of_the_curve_that_is_judged(trained):
    assert still_improving(trained(FALLING, probe_loss=0.52))
    assert not still_improving(trained(FALLING[:1], probe_loss=1))
    assert "the probe was kept" in kept_the_probe(trained(FALLING, probe_loss=0.2))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"epochs": 2, "min_steps": 45}, "`min_steps: 45` raised the epochs from 2 to 5"),
        ({"epochs": 9, "max_steps": 55}, "`max_steps: 55` lowered the epochs from 9 to 5"),
        ({"epochs": 5, "min_steps": 20, "max_steps": 90}, None),
    ],
)
def test_a_limit_on_the_steps_is_named_where_it_changed_the_epochs(trained, settings, words):
    manifest = trained(FALLING, **settings)
    assert words in changed_epochs(manifest) if words else changed_epochs(manifest) is None
    assert more_training(manifest, 2) == {"epochs": 10}


def test_a_logarithmic_axis_has_a_place_for_the_probe(trained):
    manifests = [trained(FALLING, probe_loss=0.2), trained([0.5] * 120)]
    chart = validation_curves(compared(manifests, 0.9)).url
    svg = base64.b64decode(chart.partition(",")[2]).decode()
    at = {int(text): float(x) for x, text in re.findall(r'<text[^>]* x="([\d.]+)"[^>]*>(\d+)<', svg)}
    assert at[0] < at[1] and at[100] - at[10] == pytest.approx(at[10] - at[1])
