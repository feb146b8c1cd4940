"""A run's curves: the hint above them, the words about their epochs, and a probe at their start."""

import base64
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from handmade import make_run, make_store

from steadfit.models.trained.loader import read_manifest
from steadfit.report.charts import validation_curves
from steadfit.report.curves import diagnose, still_improving
from steadfit.report.wording import changed_epochs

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


@pytest.mark.parametrize(
    ("val_loss", "words"),
    [
        ([0.9, 0.5, 0.3, 0.35, 0.4, 0.5, 0.6], "overfits: after about epoch 3 "),
        (FALLING, "still falling, so more than 5 `epochs`"),
        (MNIST_CNN, "still falling"),
        (MNIST_DENSE, "still falling"),
        ([*map(float, MAMMOGRAPHY.split())], None),  # it wobbles by more than it falls
        ([0.9, 0.4, 0.3, 0.29, 0.3, 0.29, 0.31], None),
        ([0.9, 0.4, 0.3, 0.36, 0.29], None),
        ([0.9, 0.1, 0.002, 0.003, 0.005], None),
        ([0.9, 0.1, 0.002, 0.0008, 0.0004], None),
        ([0.9, 0.5], "still falling"),
        ([0.9], None),
    ],
)
def test_diagnosis(trained, val_loss, words):
    sentence = diagnose(trained(val_loss))
    assert words in sentence if words else sentence is None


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
    assert "still falling, so more `steps`" in diagnose(manifest)


def test_a_probe_is_no_part_of_the_curve_that_is_judged(trained):
    assert "still falling" in diagnose(trained(FALLING, probe_loss=0.52))
    assert diagnose(trained(FALLING[:1], probe_loss=1)) is None
    assert "the probe was kept" in diagnose(trained(FALLING, probe_loss=0.2))


@pytest.mark.parametrize(
    ("settings", "words", "way_out"),
    [
        ({"epochs": 2, "min_steps": 45}, "`min_steps: 45` raised the epochs from 2 to 5", "more than 5 `epochs`"),
        ({"epochs": 9, "max_steps": 55}, "`max_steps: 55` lowered the epochs from 9 to 5", "a higher `max_steps`"),
        ({"epochs": 5, "min_steps": 20, "max_steps": 90}, None, "more than 5 `epochs`"),
    ],
)
def test_a_limit_on_the_steps_is_named_where_it_changed_the_epochs(trained, settings, words, way_out):
    manifest = trained(FALLING, **settings)
    assert words in changed_epochs(manifest) if words else changed_epochs(manifest) is None
    assert way_out in diagnose(manifest)


def test_a_logarithmic_axis_has_a_place_for_the_probe(trained):
    manifests = [trained(FALLING, probe_loss=0.2), trained([0.5] * 120)]
    chart = validation_curves([SimpleNamespace(manifest=manifest) for manifest in manifests])
    svg = base64.b64decode(chart.partition(",")[2]).decode()
    at = {int(text): float(x) for x, text in re.findall(r'<text[^>]* x="([\d.]+)"[^>]*>(\d+)<', svg)}
    assert at[0] < at[1] and at[100] - at[10] == pytest.approx(at[10] - at[1])
