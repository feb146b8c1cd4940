"""Fits a network, or a stack of them, with Lightning."""

import logging
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytorch_lightning import Callback, Trainer
from torch import Tensor

from steadfit.train.checkpoint import Checkpoint
from steadfit.train.learner import Learner
from steadfit.train.plan import Diverged, State
from steadfit.train.trainee import Trainee

MAX_LOSS_GROWTH = 100  # a finite loss has diverged if it grows this many times, and ends above its start


class FitEvent(NamedTuple):
    """What a fit tells its logger."""

    step: int
    seconds: float
    points: list[dict[str, float]]  # validations since the last event
    message: str | None = None


class Fitted(NamedTuple):
    state: State
    kept_step: int
    weights: dict[str, Tensor]


def fit(
    trainees: Sequence[Trainee], log: Callable[[FitEvent], None], checkpoint: Checkpoint | None = None
) -> list[Fitted]:
    """More than one trainee is a stack: networks of one shape, with as many steps in an epoch."""
    learner = Learner(trainees)
    message = checkpoint.restore(learner) if checkpoint else None
    state = learner.leader.state
    log(FitEvent(state.step, state.seconds, list(state.history), message))
    if (periods := len(learner.plan.validations) - len(state.history)) and not learner.has_stopped:
        _run_trainer(learner, periods, _Monitor(log, checkpoint))
    results = [*map(_result, trainees)]
    if checkpoint:
        checkpoint.save(learner)
    return results


def _result(trainee: Trainee) -> Fitted:
    state = trainee.state
    assert state.first_loss is not None
    first, losses = state.first_loss.item(), [point["train_loss"] for point in state.history]
    if max(losses) > MAX_LOSS_GROWTH * max(first, 1) and losses[-1] > first:
        raise Diverged(f"the loss grew from {first:.3g} to {max(losses):.3g}")
    kept_step = state.step if trainee.plan.keep == "last" else int(state.history[state.best]["step"])
    return Fitted(state, kept_step, state.best_weights or trainee.weights())


def _run_trainer(learner: Learner, periods: int, monitor: Callback) -> None:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning")  # advice on loaders that are not in use
        trainer = Trainer(
            accelerator=learner.plan.device,
            max_epochs=periods,
            reload_dataloaders_every_n_epochs=1,
            callbacks=[monitor],
            barebones=True,
            **learner.plan.group.trainer_arguments(),
        )
        try:
            trainer.fit(learner)
        except SystemExit as stop:  # which is also how Lightning answers Ctrl-C
            raise stop.__context__ if isinstance(stop.__context__, KeyboardInterrupt) else stop from None


@dataclass
class _Monitor(Callback):
    """Keeps the time, tells the logger, and saves checkpoints."""

    log_event: Callable[[FitEvent], None]
    checkpoint: Checkpoint | None
    started: float = 0.0

    def on_train_start(self, trainer: Trainer, learner: Any) -> None:
        self.started = time.perf_counter() - learner.leader.state.seconds

    def on_train_batch_end(self, trainer: Trainer, learner: Any, *_: Any) -> None:
        if not trainer.is_last_batch:  # a checkpoint after the last batch would skip the validation that follows
            self._report(learner, [])

    def on_validation_end(self, trainer: Trainer, learner: Any) -> None:
        self._report(learner, learner.leader.state.history[-1:])

    def _report(self, learner: Learner, points: list[dict[str, float]]) -> None:
        seconds = time.perf_counter() - self.started
        for trainee in learner.trainees:
            trainee.state.seconds = seconds
        self.log_event(FitEvent(learner.leader.state.step, seconds, points))
        if self.checkpoint:
            self.checkpoint.save_if_due(learner)
