"""Names what keeps a network from learning, from its curves and its layers, with one setting to try first.

Losses are taken as shares of the loss of guessing, so that one threshold serves every task.
`benchmarks/diagnosis.py` plants each trouble, and counts the hits and the false alarms.
"""

import math
from collections.abc import Callable
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from steadfit.models.trained.manifest import Manifest
from steadfit.report.curves import curve_of, more_training, still_improving
from steadfit.schema.inputs import is_image
from steadfit.schema.model import layer_curves
from steadfit.schema.run import as_line, flatten, learning_rates

LEARNT = 0.2  # a network whose training loss ends below this has learnt its examples
MEMORISED = 0.02
EXPLODED = 100  # a gradient's norm
VANISHED, VANISHED_SHARE = 1e-3, 0.01  # the first layer's gradient: its norm, or its share of the last layer's
MOST_UNITS = 0.9  # of a layer, that are dead or saturated
SMALL_UPDATE, GOOD_UPDATE = 1e-3, 3e-3  # the share by which a step changes the weights
FEW_STEPS, FEW_EPOCHS = 100, 3
TINY_LAYER, SMALL_LAYER = 4, 16  # units


class Diagnosis(NamedTuple):
    trouble: str
    evidence: str
    change: dict[str, Any]  # to try first, by dotted key. It is empty if only the user's code can be changed.
    is_serious: bool  # whether the network failed on its own training examples

    def __str__(self) -> str:
        advice = f" Try `{as_line(self.change)}` first." if self.change else ""
        return f"{self.trouble.capitalize()}: {self.evidence}.{advice}"


class Signs:
    """What a training shows, as means over its fits."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest, self.settings = manifest, flatten(manifest.settings)
        self.curve = curve_of(manifest)
        self.steps, self.epochs = self.curve[-1].step, self.curve[-1].epoch
        guessing = np.mean([fit.guessing_loss or self.curve[0].train_loss for fit in manifest.described_fits()]) or 1
        self.train = np.array([point.train_loss for point in self.curve]) / guessing
        self.val = np.array([point.val_loss for point in self.curve]) / guessing
        accuracy = self.curve[-1].train_accuracy or 0
        if self.settings.get("augment.mixup") or manifest.settings.get("transform"):
            # Blended examples are harder than the real ones, which it knows at least as well as the validation's.
            self.train, accuracy = np.minimum(self.train, self.val), max(accuracy, self.curve[-1].val_accuracy or 0)
        is_accurate = accuracy > 0.95 and self.train[-1] < 0.5  # label smoothing keeps the loss high even so
        self.has_learnt = bool(self.train[-1] < LEARNT or is_accurate)

        self.layers: list[str] = []
        self.figures: dict[str, np.ndarray] = {}
        if curves := layer_curves(manifest.described_fits()):
            is_trained = np.isfinite(curves.figures["gradient_norm"]).all(0)  # a callback may freeze a layer
            self.layers = [*compress(curves.layers, is_trained)]
            self.figures = {name: np.nan_to_num(values[:, is_trained]) for name, values in curves.figures.items()}

    def found(self, trouble: str, evidence: str, *changes: dict[str, Any]) -> Diagnosis:
        """Advises the first of these changes that the run has the settings for, and has not made already."""

        def is_possible(change: dict[str, Any]) -> bool:
            lacks = any(key.startswith("model.") and key not in self.settings for key in change)
            return not lacks and any(self.settings.get(key) != value for key, value in change.items())

        return Diagnosis(trouble, evidence, next(filter(is_possible, changes), {}), not self.has_learnt)

    def rate_times(self, factor: float) -> dict[str, float]:
        return {key: float(f"{rate * factor:.1g}") for key, rate in learning_rates(self.manifest.settings).items()}

    def train_at(self, share: float) -> float:
        """Returns the training loss after this share of the steps."""
        return float(np.interp(share * self.steps, [point.step for point in self.curve], self.train))


def diagnose(manifest: Manifest) -> Diagnosis | None:
    if not (manifest.layers and curve_of(manifest)):
        return None
    signs = Signs(manifest)
    # A published backbone has sound layers, and is meant to take small steps.
    if "model.backbone" in signs.settings:
        return _overfitting(signs)
    checks: list[Callable[[Signs], Diagnosis | None]] = [_overfitting, _short_training]
    if signs.layers and not signs.has_learnt:  # a cause comes before what follows from it
        causes = [_dead_from_the_start, _exploding, _vanishing, _too_few_steps, _rate_too_low, _tiny_layer]
        checks = [*causes, _rate_too_high, _dead_at_the_end, *checks, _small_layer]
    return next(filter(None, (check(signs) for check in checks)), None)


def _dead_from_the_start(signs: Signs) -> Diagnosis | None:
    dead = signs.figures["dead"][0]
    if dead.max() < MOST_UNITS:
        return None
    evidence = f"from the first step, {dead.max():.0%} of the units of {signs.layers[dead.argmax()]} pass nothing on"
    start = {"model.init.bias": 0} if signs.settings.get("model.init.bias", 0) < 0 else {"model.init.weights": "torch"}
    return signs.found("dead units", evidence, start, {"model.activation": "leaky_relu"})


def _dead_at_the_end(signs: Signs) -> Diagnosis | None:
    dead = signs.figures["dead"][-1]
    if dead.max() < MOST_UNITS:
        return None
    evidence = f"by the end, {dead.max():.0%} of the units of {signs.layers[dead.argmax()]} pass nothing on"
    return signs.found("dead units", evidence, {"model.activation": "leaky_relu"}, signs.rate_times(0.1))


def _exploding(signs: Signs) -> Diagnosis | None:
    largest = signs.figures["gradient_norm"][0].max()
    if largest < EXPLODED:
        return None
    evidence = f"a layer's gradient starts with a norm of {largest:,.0f}, where about 1 is usual"
    changes: list[dict[str, Any]] = [{"scaling": "standard"}] if signs.settings["scaling"] == "none" else []
    if "normal" in signs.settings.get("model.init.weights", ""):
        changes.append({"model.init.weights": "glorot_uniform"})
    return signs.found("exploding gradients", evidence, *changes, {"model.batch_norm": True}, {"clip_gradients": 1})


def _vanishing(signs: Signs) -> Diagnosis | None:
    by_step = signs.figures["gradient_norm"]
    norms = by_step[0] if by_step[0, 0] else by_step[:2].max(0)  # a last layer of zeros passes none back at first
    first, last = norms[0], norms[-1]
    if first > max(VANISHED, VANISHED_SHARE * last):
        return None
    evidence = f"the first layer's gradient starts with a norm of {first:.1g}, and the last one's with {last:.1g}"
    changes: list[dict[str, Any]] = [{"model.batch_norm": True}, {"model.shortcuts": True}]
    return signs.found("vanishing gradients", evidence, *changes, {"model.activation": "relu"})


def _rate_too_low(signs: Signs) -> Diagnosis | None:
    update = np.median(signs.figures["update_size"][1:], axis=1).max(initial=0)  # Adam's first step is its largest
    is_unfinished = signs.train[-1] > 0.9 or signs.train_at(0.5) - signs.train[-1] > 0.01
    if not (0 < update < SMALL_UPDATE and is_unfinished and signs.val[-1] <= 1.01 * signs.val.min()):
        return None
    evidence = f"a step changes the weights by {100 * update:.1g}% at most, and the training loss is still high"
    return signs.found("learning rate too low", evidence, signs.rate_times(min(100, GOOD_UPDATE / update)))


def _rate_too_high(signs: Signs) -> Diagnosis | None:
    norms = signs.figures["weight_norm"]
    has_grown = (norms[-1] > 2 * norms[0]).any()
    dead, saturated = (signs.figures[name][-1].max() for name in ("dead", "saturated"))
    lowest = np.minimum.accumulate(signs.train)
    if has_grown and max(dead, saturated) >= MOST_UNITS:
        state = "dead" if dead > saturated else "saturated"
        evidence = f"large steps have left {max(dead, saturated):.0%} of a layer's units {state}"
    elif (signs.train > 1.3 * lowest + 0.1).any():
        evidence = "the training loss rose again after it had fallen"
    elif signs.train[0] > 3 and signs.steps >= FEW_STEPS:
        evidence = f"the first steps threw the loss up to {signs.train[0]:.0f} times that of guessing"
    else:
        return None
    return signs.found("learning rate too high", evidence, signs.rate_times(0.1))


def _too_few_steps(signs: Signs) -> Diagnosis | None:
    if signs.steps >= FEW_STEPS or any(fit.stopped_by != "budget" for fit in signs.manifest.described_fits()):
        return None
    evidence = f"training ended after {signs.steps} steps, with its loss still high"
    return signs.found("too few epochs", evidence, more_training(signs.manifest, 4 * FEW_STEPS / signs.steps))


def _short_training(signs: Signs) -> Diagnosis | None:
    """Most runs would gain a little from more epochs. This one was cut off while it was gaining fast."""
    if any(fit.stopped_by != "budget" for fit in signs.manifest.described_fits()):
        return None
    late = np.interp(0.75 * signs.steps, [point.step for point in signs.curve], signs.val)
    is_falling_fast = not signs.has_learnt and still_improving(signs.manifest) and signs.val[-1] < 0.9 * late
    # The training loss is a mean since the last validation, so it lags behind while the network improves.
    lags = signs.epochs <= FEW_EPOCHS and signs.val[-1] < 0.85 * signs.train[-1]
    if not (is_falling_fast or lags):
        return None
    evidence = "training ended while the loss was still falling fast"
    return signs.found("too few epochs", evidence, more_training(signs.manifest, 3))


def _tiny_layer(signs: Signs) -> Diagnosis | None:
    return _too_small(signs, TINY_LAYER)


def _small_layer(signs: Signs) -> Diagnosis | None:
    """A few columns need only a few units."""
    return _too_small(signs, min(SMALL_LAYER, math.prod(signs.manifest.inputs[0].shape) // 4))


def _too_small(signs: Signs, most_units: int) -> Diagnosis | None:
    """Noisy data leaves a high loss too, so this needs a narrow layer. A network with no hidden layer is a choice."""
    hidden = [layer for layer in signs.manifest.layers if layer.kind.startswith(("Linear", "Conv"))][:-1]
    units = min((layer.output[-1] for layer in hidden if layer.kind == "Linear"), default=math.inf)
    filters = min((layer.output[0] for layer in hidden if layer.kind != "Linear"), default=math.inf)
    if (units > most_units and filters > TINY_LAYER) or signs.val[-1] - signs.train[-1] > 0.25:
        return None
    noun, size = ("filter", filters) if filters <= TINY_LAYER else ("unit", units)
    evidence = f"it fits not even its training examples, and a layer has only {size} {noun}{'' if size == 1 else 's'}"
    wider = {}
    for key, least in (("model.channels", 16), ("model.hidden", 64)):
        widths = signs.settings.get(key) or [least]
        if min(widths) < least:
            wider[key] = [max(least, width) for width in widths]
    return signs.found("network too small", evidence, wider)


def _overfitting(signs: Signs) -> Diagnosis | None:
    """Most networks end a little past their best, which does no harm while the best epoch is the one that is kept."""
    if len(signs.curve) < 4:
        return None
    window = max(1, len(signs.curve) // 10)
    train, val = (np.convolve(loss, np.ones(window) / window, "valid") for loss in (signs.train, signs.val))
    best = int(val.argmin())
    keeps_last = signs.settings["keep_epoch"] == "last"
    has_risen = val[-1] > (1.15 if keeps_last else 2) * val[best] + 0.01 and train[-1] < train[best]
    has_memorised = signs.train_at(1 / 3) < MEMORISED and val[-1] > max(5 * MEMORISED, 0.97 * val[len(val) // 3])
    if not (has_risen or has_memorised):
        return None
    epoch = signs.curve[(best if has_risen else min(best, len(val) // 3)) + window // 2].epoch
    evidence = f"after about epoch {epoch:.3g}, only the training loss falls, and the validation loss no longer does"
    changes: list[dict[str, Any]] = []
    shape = signs.manifest.inputs[0].shape
    if is_image(shape) and min(shape[:2]) >= 16 and not signs.settings["augment.shift"]:
        changes.append({"augment.shift": round(min(signs.manifest.model.image_size or shape[:2]) / 16) or 1})
    if np.max(signs.settings.get("model.dropout", 1)) < 0.3 and signs.settings.get("model.hidden"):
        changes.append({"model.dropout": 0.5})
    if not signs.settings.get("augment.mixup") and signs.settings["loss.name"] != "hinge":
        changes.append({"augment.mixup": 0.4})
    return signs.found("overfitting", evidence, *changes, {"keep_epoch": "best"})._replace(is_serious=False)
