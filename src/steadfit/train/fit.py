"""Fits one seed with Lightning."""

import logging
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytorch_lightning import Callback, Trainer
from torch import Tensor

from steadfit.train.learner import Learner
from steadfit.train.plan import Data, Diverged, Plan, State
from steadfit.train.checkpoint import Checkpoint

RUNAWAY = 100  # a loss that ends this many times above where it began has diverged, even if it is still a number


class FitEvent(NamedTuple):
    """What a fit tells its logger."""

    seed: int
    step: int
    seconds: float
    points: list[dict[str, float]]  # validations not yet told
    remark: str | None = None


class Fitted(NamedTuple):
    state: State
    kept_step: int
    weights: dict[str, Tensor]


def fit(plan: Plan, data: Data, seed: int, log: Callable[[FitEvent], None], resume: Checkpoint | None = None) -> Fitted:
    learner = Learner(plan, data, seed)
    remark = resume.restore(learner) if resume else None
    state = learner.state
    log(FitEvent(seed, state.step, state.seconds, list(state.history), remark))
    if (periods := len(plan.validations) - len(state.history)) and not state.stopped_by:
        _run_trainer(learner, periods, _Watch(seed, log, resume))

    assert state.first_loss is not None
    first, last = state.first_loss.item(), state.history[-1]["train_loss"]
    if last > RUNAWAY * max(first, 1):
        raise Diverged(f"the loss grew from {first:.3g} to {last:.3g}")
    if resume:
        resume.save(learner)
    if plan.keep_best:
        return Fitted(state, int(state.history[state.best]["step"]), state.best_weights)
    return Fitted(state, state.step, learner.weights())


def _run_trainer(learner: Learner, periods: int, watch: Callback) -> None:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning")  # advice on loaders that are not in use
        Trainer(
            accelerator=learner.plan.device,
            max_epochs=periods,
            reload_dataloaders_every_n_epochs=1,
            callbacks=[watch],
            barebones=True,
            **learner.plan.team.trainer_arguments(),
        ).fit(learner)


@dataclass
class _Watch(Callback):
    """Keeps the time, tells the logger, and saves resume points."""

    seed: int
    log_news: Callable[[FitEvent], None]
    resume: Checkpoint | None
    started: float = 0.0

    def on_train_start(self, trainer: Trainer, learner: Any) -> None:
        self.started = time.perf_counter() - learner.state.seconds

    def on_train_batch_end(self, trainer: Trainer, learner: Any, *_: Any) -> None:
        if not trainer.is_last_batch:  # else a validation is owed, and a resumed fit would not know
            self._tell(learner, [])

    def on_validation_end(self, trainer: Trainer, learner: Any) -> None:
        self._tell(learner, learner.state.history[-1:])

    def _tell(self, learner: Learner, points: list[dict[str, float]]) -> None:
        state = learner.state
        state.seconds = time.perf_counter() - self.started
        self.log_news(FitEvent(self.seed, state.step, state.seconds, points))
        if self.resume:
            self.resume.save_if_due(learner)
