"""Reads a run's learning curves: whether they had levelled off, and what a longer training might add."""

import math
from typing import Any

import numpy as np

from steadfit.models.trained.manifest import Manifest
from steadfit.schema.model import Point, mean_history
from steadfit.schema.run import seconds_in
from steadfit.tasks.registry import find_metric

# A fall of the loss has to be both relative and absolute, so that wobbles near zero do not count.
STILL_FALLING, SMALLEST_FALL = 0.02, 0.005


def still_improving(manifest: Manifest) -> bool:
    """Whether the budget ended a steady fall of the validation loss.

    The whole second half counts, since a schedule that ends at zero flattens the end of any curve. The further the
    training loss has run ahead, the more of the fall is due to that schedule, and the less a longer run gains.
    """
    curve = curve_of(manifest)
    if len(curve) < 2 or any(fit.stopped_by != "budget" for fit in manifest.described_fits()):
        return False
    late = [point for point in curve[:-2] if 2 * point.step >= curve[-1].step] + curve[-2:]
    loss = np.array([point.val_loss for point in late])
    ahead = max(0, loss[-1] - curve[-1].train_loss)
    is_lowest = loss[-1] <= 1.01 * min(point.val_loss for point in curve)
    least = max(SMALLEST_FALL, STILL_FALLING * loss[-1] + ahead / 3, 2 * np.diff(loss).max())
    return bool(is_lowest and loss[0] - loss[-1] > least)


def epochs_trained(manifest: Manifest) -> float:
    """Returns the epochs of the fit that went furthest."""
    return round(max(fit.history[-1].epoch for fit in manifest.described_fits()), 2)


def curve_of(manifest: Manifest) -> list[Point]:
    if manifest.model.members:  # a blend's curve is only its network's
        return []
    # Only the validations that every fit reached: the mean would jump where one of them stopped.
    curve = mean_history(manifest.described_fits())[: min(len(fit.history) for fit in manifest.described_fits())]
    return [point for point in curve if point.step]  # a probe's loss is calibrated, unlike those that follow


def late_gain(manifest: Manifest) -> float:
    """Returns what the second half of training added to the validation score. Twice the epochs seldom add more."""
    curve = curve_of(manifest)
    direction = find_metric(manifest.metric, manifest.task).direction
    first_half = [point for point in curve if 2 * point.step <= curve[-1].step] or curve[:1]
    best, best_at_half = (max(direction * point.val_score for point in points) for points in (curve, first_half))
    return best - best_at_half


def more_training(manifest: Manifest, times: float) -> dict[str, Any]:
    """Returns the setting that would train the run for so many times as long."""
    if manifest.budget:
        return {"max_time": f"{math.ceil(times * seconds_in(manifest.settings['max_time']))}s"}
    if manifest.settings["steps"]:
        return {"steps": math.ceil(times * manifest.settings["steps"])}
    return {"epochs": math.ceil(times * epochs_trained(manifest))}
