"""Reads a run's learning curves, and says in one sentence what is wrong with them, if anything."""

import numpy as np

from steadfit.models.trained.manifest import Manifest
from steadfit.schema.model import Point, mean_history

FEWEST_POINTS = 4
# Each test asks for a relative and an absolute change of the loss, so that wobbles near zero raise no alarm.
OVERFIT_RISE, SMALLEST_RISE = 0.15, 0.01
STILL_FALLING, SMALLEST_FALL = 0.02, 0.005


def diagnose(manifest: Manifest) -> str | None:
    if all(fit.kept_step == 0 for fit in manifest.fits):
        return (
            "Fine-tuning did not beat the probe that it started from, so the probe was kept. "
            "`recipe: probe` gives that model in less time."
        )
    if still_improving(manifest):
        return f"Training stopped while the validation loss was still falling, so {longer(manifest)} may help."
    epoch = _overfits_from(_curve(manifest))
    if epoch is not None:
        way_out = "`keep_epoch: best`, " if manifest.settings["keep_epoch"] == "last" else ""
        return (
            f"The model overfits: after about epoch {epoch:.3g} the validation loss rises while the training "
            f"loss keeps falling, so try {way_out}more dropout, augmentation or more data."
        )
    return None


def still_improving(manifest: Manifest) -> bool:
    """Whether the budget ended a steady fall of the validation loss.

    The whole second half counts, since a schedule that ends at zero flattens the end of any curve. The further the
    training loss has run ahead, the more of the fall is due to that schedule, and the less a longer run gains.
    """
    curve = _curve(manifest)
    if len(curve) < 2 or any(fit.stopped_by != "budget" for fit in manifest.fits):
        return False
    late = [point for point in curve[:-2] if 2 * point.step >= curve[-1].step] + curve[-2:]
    loss = np.array([point.val_loss for point in late])
    ahead = max(0, loss[-1] - curve[-1].train_loss)
    is_lowest = loss[-1] <= 1.01 * min(point.val_loss for point in curve)
    least = max(SMALLEST_FALL, STILL_FALLING * loss[-1] + ahead / 3, 2 * np.diff(loss).max())
    return bool(is_lowest and loss[0] - loss[-1] > least)


def epochs_trained(manifest: Manifest) -> float:
    """Returns the epochs of the fit that went furthest."""
    return round(max(fit.history[-1].epoch for fit in manifest.fits), 2)


def _curve(manifest: Manifest) -> list[Point]:
    if manifest.model.members:  # a blend's curve is only its network's
        return []
    # Only the validations that every fit reached: the mean would jump where one of them stopped.
    curve = mean_history(manifest.fits)[: min(len(fit.history) for fit in manifest.fits)]
    return [point for point in curve if point.step]  # a probe's loss is calibrated, unlike those that follow


def _overfits_from(curve: list[Point]) -> float | None:
    """Returns the epoch after which the smoothed validation loss rises while the training loss falls, if any."""
    if len(curve) < FEWEST_POINTS:
        return None
    window = max(1, len(curve) // 5)
    epoch, train, val = (
        np.convolve([getattr(point, key) for point in curve], np.ones(window) / window, "valid")
        for key in ("epoch", "train_loss", "val_loss")
    )
    lowest = int(val.argmin())
    rose = val[-1] - val[lowest] > max(SMALLEST_RISE, OVERFIT_RISE * val[lowest])
    return epoch[lowest] if rose and train[-1] < train[lowest] else None


def longer(manifest: Manifest) -> str:
    """Names the setting that would make the run train for longer."""
    asked = manifest.settings["epochs"]
    trained = epochs_trained(manifest)
    if not asked:
        return "more `steps`"
    is_capped = trained < asked and manifest.settings.get("max_steps")
    return "a higher `max_steps`" if is_capped else f"more than {trained:g} `epochs`"
