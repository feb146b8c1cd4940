"""Sets the optimizer's learning rates as training goes on, from a function of the step or from a scheduler of torch."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import CosineAnnealingLR, CyclicLR, LRScheduler, OneCycleLR, ReduceLROnPlateau

INTERVALS = ("step", "epoch")


class LearningRate:
    """The loop calls each of these methods at its moment."""

    def before_step(self, step: int) -> None: ...

    def after_step(self, steps_taken: int) -> None: ...

    def after_validation(self, loss: float, score: float) -> None:
        """A higher `score` is better."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


def learning_rate(schedule: Callable[..., Any], optimizer: Optimizer, steps: int, per_epoch: int) -> LearningRate:
    """`schedule` is a function from `schedules.py` or like them, or a scheduler's class with its settings bound."""
    for group in optimizer.param_groups:
        group["lr"] *= group.get("factor", 1)
    if isinstance(schedule, partial) and _is_scheduler(schedule.func):
        return FromScheduler(schedule, optimizer, steps, per_epoch)
    return FromFunction(schedule, optimizer, steps)


def _is_scheduler(target: Any) -> bool:
    return isinstance(target, type) and issubclass(target, LRScheduler)


class FromFunction(LearningRate):
    """Its state is kept in the optimizer's groups, and so is saved with them."""

    def __init__(self, factor: Callable[[int, int], float], optimizer: Optimizer, steps: int) -> None:
        self.factor, self.optimizer, self.steps = factor, optimizer, steps
        for group in optimizer.param_groups:
            group["peak_lr"], group["scheduled_factor"] = group["lr"], 1.0

    def before_step(self, step: int) -> None:
        factor = self.factor(step, self.steps)
        for group in self.optimizer.param_groups:
            if group["lr"] != group["peak_lr"] * group["scheduled_factor"]:  # a callback has changed the rate
                group["peak_lr"] = group["lr"] / (group["scheduled_factor"] or 1)
            group["lr"], group["scheduled_factor"] = group["peak_lr"] * factor, factor


class FromScheduler(LearningRate):
    """Steps a scheduler as torch's docs say: the cyclic ones each batch, a plateau each validation, others each epoch.

    The setting `interval` overrides the first and the last, as it does in Lightning.
    """

    def __init__(self, schedule: partial[Any], optimizer: Optimizer, steps: int, per_epoch: int) -> None:
        kind, given = schedule.func, dict(schedule.keywords)
        assert isinstance(kind, type)
        interval = given.pop("interval", "step" if issubclass(kind, OneCycleLR | CyclicLR) else "epoch")
        if interval not in INTERVALS:
            raise ValueError(f"`interval` is `step` or `epoch`, and not {interval!r}")
        self.every = 1 if interval == "step" else per_epoch
        length = math.ceil(steps / self.every)

        known: dict[str, Any] = {}  # arguments that the run decides, unless they are given
        if issubclass(kind, OneCycleLR):
            known["max_lr"] = [group["lr"] for group in optimizer.param_groups]
            if "epochs" not in given:
                divides_by_zero = length * given.get("pct_start", 0.3) == 1  # torch does, with a rise of one step
                known["total_steps"] = length + 1 if divides_by_zero else length
            else:
                known["steps_per_epoch"] = per_epoch // self.every
        if issubclass(kind, CosineAnnealingLR):
            known["T_max"] = length
        if "schedulers" in given and "schedulers" in inspect.signature(kind).parameters:  # as in SequentialLR
            given["schedulers"] = [inner(optimizer=optimizer) for inner in given["schedulers"]]
        self.scheduler = kind(optimizer=optimizer, **known | given)
        if isinstance(self.scheduler, OneCycleLR) and self.scheduler.total_steps < length:
            raise ValueError(
                f"the cycle has {self.scheduler.total_steps:,} steps, and training takes {length:,}. "
                "Leave out `total_steps`, `epochs` and `steps_per_epoch`, and it spans the training"
            )

    def after_step(self, steps_taken: int) -> None:
        if steps_taken % self.every == 0 and not isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step()

    def after_validation(self, loss: float, score: float) -> None:
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(loss if self.scheduler.mode == "min" else score)

    def state_dict(self) -> dict[str, Any]:
        return self.scheduler.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.scheduler.load_state_dict(state)
