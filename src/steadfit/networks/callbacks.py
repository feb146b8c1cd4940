"""The user's Lightning callbacks: which cannot work here, their state in a checkpoint, and the values that they log."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

from pytorch_lightning import Callback, LightningModule, callbacks
from pytorch_lightning.loggers import Logger

from steadfit.errors import SettingError, suggest

# steadfit does the job of each of these itself, and the two would get in each other's way.
REPLACED: dict[type[Callback], str] = {
    callbacks.Checkpoint: "`keep_epoch` chooses the weights that are saved, and a stopped run resumes by itself",
    callbacks.WeightAveraging: "set `ema`, such as `ema: 0.99`",
    callbacks.StochasticWeightAveraging: "set `ema`, such as `ema: 0.99`",
    callbacks.GradientAccumulationScheduler: "set `accumulate`, such as `accumulate: 4`",
    callbacks.BatchSizeFinder: "set `batch_size`, and `accumulate` if a batch does not fit in memory",
    callbacks.LearningRateFinder: "`steadfit tune` searches for `optimizer.lr`",
    callbacks.Timer: "set `max_time`, such as `max_time: 10m`",
    callbacks.BaseFinetuning: "use `recipe: pretrained`, with `model: {freeze: true}` to train only the last layer",
    callbacks.ModelPruning: "give `model` smaller layers. A saved network has to match its settings",
    callbacks.BasePredictionWriter: "`evaluate` writes predictions.csv, and `steadfit predict` answers new data",
    callbacks.ProgressBar: "steadfit draws one bar for all of a run's fits, so leave it out",
}
HOOKS = [name for name in vars(Callback) if name.startswith("on_") or name in ("setup", "teardown")]


def refuse_replaced(kind: Any) -> None:
    if not (isinstance(kind, type) and issubclass(kind, Callback)):
        raise SettingError("must name a subclass of `pytorch_lightning.Callback`.")
    for replaced, way_out in REPLACED.items():
        if issubclass(kind, replaced):
            raise SettingError(f"is a {kind.__name__}, which cannot work here: {way_out}.")


def refuse_wrong_hooks(callback: Callback) -> None:
    """Lightning would pass over a hook with a name from Keras, and fail on wrong arguments only when it calls one."""
    for name, method in inspect.getmembers(callback, inspect.ismethod):
        if name in HOOKS:
            _, *arguments = inspect.signature(getattr(Callback, name)).parameters
            passed = [argument for argument in arguments if argument != "dataloader_idx"]
            try:
                inspect.signature(method).bind(*passed)
            except TypeError:
                raise SettingError(f"needs the arguments `{name}(self, {', '.join(passed)})`.") from None
        elif name.startswith("on_") and not method.__module__.startswith(("pytorch_lightning", "lightning_fabric")):
            way_out = suggest(name.replace("on_", "on_train_", name.startswith(("on_epoch", "on_batch"))), HOOKS)
            raise SettingError(f"has a method `{name}`, which Lightning never calls. {way_out}")


class CallbackStates:
    """Saves and restores the callbacks' states as a checkpoint of Lightning would."""

    def __init__(self, each: list[Callback], module: LightningModule) -> None:
        self.each, self.module = each, module
        self.saved: dict[str, Any] | None = None

    def state_dict(self) -> dict[str, Any]:
        if self.saved is not None:  # nothing has run since it was loaded
            return self.saved
        checkpoint: dict[str, Any] = {"callbacks": [callback.state_dict() for callback in self.each]}
        for callback in self.each:
            callback.on_save_checkpoint(self.module.trainer, self.module, checkpoint)
        return checkpoint

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.saved = state

    def restore(self) -> None:
        """Call it after the callbacks' `setup`, which may reset them."""
        saved, self.saved = self.saved, None
        if saved is None:
            return
        for callback, state in zip(self.each, saved["callbacks"], strict=True):
            callback.on_load_checkpoint(self.module.trainer, self.module, saved)
            if state:
                callback.load_state_dict(state)


class CurveLogger(Logger):
    """Takes what callbacks log. Each point of the learning curve gets the means since the point before."""

    name, version = "steadfit", 0

    def __init__(self) -> None:
        super().__init__()
        self.totals: dict[str, tuple[float, int]] = {}  # the sum and the count

    def log_hyperparams(self, *_: Any, **__: Any) -> None: ...

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        for name, value in metrics.items():
            if name != "epoch" and math.isfinite(value):  # Lightning adds the epoch to everything
                total, count = self.totals.get(name, (0.0, 0))
                self.totals[name] = total + float(value), count + 1

    def take_means(self) -> dict[str, float]:
        totals, self.totals = self.totals, {}
        return {name: total / count for name, (total, count) in sorted(totals.items())}

    def state_dict(self) -> dict[str, Any]:
        return self.totals

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.totals = state
