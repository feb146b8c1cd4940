"""Reads a run's learning curves, and says in one sentence what is wrong with them, if anything."""

import numpy as np

from steadfit.bundle.manifest import Manifest
from steadfit.report.wording import epochs_trained
from steadfit.schema.model import Point, mean_history

FEWEST_POINTS = 4
# Each test asks for a relative and an absolute change of the loss, so that wobbles near zero raise no alarm.
OVERFIT_RISE, SMALLEST_RISE = 0.15, 0.01
STILL_FALLING, SMALLEST_FALL = 0.05, 0.001
LAST_PART = 0.2  # of the steps


def diagnose(manifest: Manifest) -> str | None:
    if all(fit.kept_step == 0 for fit in manifest.fits):
        return (
            "Fine-tuning did not beat the probe that it started from, so the probe was kept. "
            "`recipe: probe` gives that model in less time."
        )
    # Only the validations that every fit reached: the mean would jump where one of them stopped.
    curve = mean_history(manifest.fits)[: min(len(fit.history) for fit in manifest.fits)]
    curve = [point for point in curve if point.step]  # a probe's loss is calibrated, unlike those that follow
    if len(curve) < FEWEST_POINTS or manifest.model.members:  # a blend's curve is only its network's
        return None
    if (epoch := _overfits_from(curve)) is not None:
        way_out = "`keep_epoch: best`, " if manifest.settings["keep_epoch"] == "last" else ""
        return (
            f"The model overfits: after about epoch {epoch:.3g} the validation loss rises while the training "
            f"loss keeps falling, so try {way_out}more dropout, augmentation or more data."
        )
    if all(fit.stopped_by == "budget" for fit in manifest.fits) and _still_falling(curve):
        return f"Training stopped while the validation loss was still falling, so {_longer(manifest)} may help."
    return None


def _overfits_from(curve: list[Point]) -> float | None:
    window = max(1, len(curve) // 5)
    epoch, train, val = (
        np.convolve([getattr(point, key) for point in curve], np.ones(window) / window, "valid")
        for key in ("epoch", "train_loss", "val_loss")
    )
    lowest = int(val.argmin())
    rose = val[-1] - val[lowest] > max(SMALLEST_RISE, OVERFIT_RISE * val[lowest])
    return epoch[lowest] if rose and train[-1] < train[lowest] else None


def _still_falling(curve: list[Point]) -> bool:
    """Whether a line through the last part of the curve falls by more than the curve wobbles, and to a new low.

    The line is fitted against the steps, since the last validation may follow soon after the one before.
    """
    done = np.array([point.step for point in curve]) / curve[-1].step
    loss = np.array([point.val_loss for point in curve])
    points = max(2, int(np.sum(done >= 1 - LAST_PART)))
    fall = -LAST_PART * np.polyfit(done[-points:], loss[-points:], 1)[0]
    largest_rise = np.diff(loss[-max(points, FEWEST_POINTS) :]).max()
    return bool(fall > max(SMALLEST_FALL, STILL_FALLING * loss[-1], 2 * largest_rise, 2 * (loss[-1] - loss.min())))


def _longer(manifest: Manifest) -> str:
    asked, trained = manifest.settings["epochs"], epochs_trained(manifest)
    if not asked:
        return "more `steps`"
    is_capped = trained < asked and manifest.settings.get("max_steps")
    return "a higher `max_steps`" if is_capped else f"more than {trained:g} `epochs`"
