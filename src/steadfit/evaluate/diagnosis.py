"""Reads a run's learning curves, and says in one sentence what is wrong with them, if anything."""

import numpy as np

from steadfit.bundle.manifest import Manifest
from steadfit.schema.model import mean_history

FEWEST_POINTS = 4
# Both tests ask for a relative and an absolute change of the loss, so that wobbles near zero raise no alarm.
OVERFIT_RISE, STILL_FALLING, SMALLEST_CHANGE = 0.15, 0.05, 0.01


def diagnose(manifest: Manifest) -> str | None:
    # Only the validations that every fit reached: the mean would jump where one of them stopped.
    curve = mean_history(manifest.fits)[: min(len(fit.history) for fit in manifest.fits)]
    if len(curve) < FEWEST_POINTS or manifest.model.members:  # a blend's curve is only its network's
        return None
    window = max(1, len(curve) // 5)
    epoch, train, val = (
        np.convolve([getattr(point, key) for point in curve], np.ones(window) / window, "valid")
        for key in ("epoch", "train_loss", "val_loss")
    )
    lowest = int(val.argmin())
    if _exceeds(val[-1], val[lowest], OVERFIT_RISE) and train[-1] < train[lowest]:
        way_out = "" if manifest.settings["keep_epoch"] == "best" else "`keep_epoch: best`, "
        return (
            f"The model overfits: after about epoch {epoch[lowest]:.3g} the validation loss rises while the training "
            f"loss keeps falling, so try {way_out}more dropout, augmentation or more data."
        )
    ran_out = all(fit.stopped_by == "budget" for fit in manifest.fits)
    if ran_out and lowest == len(val) - 1 and _exceeds(val[-1 - window], val[-1], STILL_FALLING):
        budget = "epochs" if manifest.settings["epochs"] else "steps"
        return f"Training stopped while the validation loss was still falling, so more `{budget}` may help."
    return None


def _exceeds(high: float, low: float, share: float) -> bool:
    return high - low > max(SMALLEST_CHANGE, share * low)
