"""The training loop: one LightningModule, which trains any network and keeps its best weights.

A small network's step takes less time than Lightning spends around it. So one Lightning step here runs a *burst* of up
to 64 optimizer steps. A run with callbacks gets Lightning as they expect it instead: one batch in each step, and one
pass over the examples in each epoch. Both ways give the same weights. Start reading at `_train_on`.
"""

import logging
import math
import random
import time
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor, nn
from torch.optim import Optimizer

from steadfit.errors import SettingError
from steadfit.networks.augment import mixup
from steadfit.networks.batches import Batches, Data, shard
from steadfit.networks.callbacks import CallbackStates, CurveLogger
from steadfit.networks.checkpoint import Checkpoint, State
from steadfit.networks.layer_watch import LayerWatch, sampled_steps
from steadfit.networks.layers import fast_products
from steadfit.networks.learning_curve import LearningCurve
from steadfit.networks.learning_rate import learning_rate
from steadfit.networks.loop_settings import LoopSettings
from steadfit.networks.monitor import FitEvent, Monitor
from steadfit.networks.process_group import ProcessGroup
from steadfit.networks.step import MovingAverage, Step
from steadfit.networks.torch_model import TorchModel
from steadfit.tasks.interface import Objective

NEVER = 2**62  # batches until Lightning validates


class Loop(LightningModule):
    """A callback gets this as `pl_module`. It may use `network`, `seed` and `log`, and call it on scaled inputs."""

    def __init__(
        self, new_model: Callable[[], TorchModel], objective: Objective, data: Data, settings: LoopSettings, seed: int
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.objective, self.data, self.settings, self.seed = objective, data, settings, seed
        self.state = State()
        self.dropout_seed, self.transform_seed = map(
            int, np.random.SeedSequence([seed, settings.group.rank]).generate_state(2)
        )
        self.reseed = _reseeder(settings.device)

        torch.manual_seed(seed)  # for the initial weights
        self.model = new_model().to(settings.device).train()  # Lightning leaves the mode as it finds it
        objective.loss.to(settings.device)
        self.batches = Batches(data, settings.batch_size, settings.augmentation, seed, self.model.seen_values)
        self.val_batches = data.val_rows.split(self.model.batch_size(settings.device))

        parameter_groups = getattr(self.network, "parameter_groups", None)  # each may have a `factor` for its lr
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        self.optimizer = settings.optimizer(parameter_groups() if parameter_groups else trainable)
        self.rate = learning_rate(settings.schedule, self.optimizer, settings.steps, self.batches.per_epoch)
        _start_momentum(self.optimizer)
        bf16_on = settings.device if settings.bf16 else None
        self.step = Step(self.network, objective.loss, self.optimizer, bf16_on, settings.clip_gradients)
        self.average = MovingAverage(self.network, settings.ema) if settings.ema else None
        self.layer_watch = LayerWatch(self.network)
        self.sampled_steps = sampled_steps(settings.steps) if settings.watch_layers else set()

        # In a tuple, a transform that is a torch module does not become a part of this one.
        self.transforms = (*filter(None, [settings.new_transform()]),)
        self.callbacks = settings.new_callbacks()
        self.callback_states = CallbackStates(self.callbacks, self)
        self.curve_logger = CurveLogger()

        self.waiting = deque[tuple[Tensor, Tensor, Any, int]]()  # the burst's batches, with loss factors and parts
        self.loss_factor: Any = 1.0
        self.parts = 1

    @property
    def network(self) -> nn.Module:
        return self.model.network

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x)

    # Running a fit

    def run(self, monitor: Monitor) -> dict[str, Tensor]:
        """Trains to the end, from a checkpoint if one fits. Returns the weights to keep."""
        parts = {"weights": self.model, "optimizer": self.optimizer, "schedule": self.rate}
        parts |= {"callbacks": self.callback_states, "logged": self.curve_logger}
        self.monitor = monitor
        self.checkpoint = Checkpoint(monitor, parts | ({"ema": self.average} if self.average else {}), self.group)
        self.state, message = self.checkpoint.restore(self.settings.validations, self.sampled_steps)
        state = self.state
        self.curve = LearningCurve(state, self.objective, self.settings, self.batches.per_epoch)
        monitor.log(FitEvent(state.step, state.seconds, list(state.history), message))
        self.reported = len(state.history)
        if state.step < self.settings.steps and not state.stopped_by:
            self._fit()
        self.curve.refuse_divergence()
        self.checkpoint.save(state)
        if self.average:
            self.average.swap()
        return state.best_weights or self.model.weights()

    @property
    def group(self) -> ProcessGroup:
        return self.settings.group

    @property
    def kept_step(self) -> int:
        return self.state.step if self.settings.keep == "last" else int(self.state.history[self.state.best]["step"])

    def _fit(self) -> None:
        for name in ("pytorch_lightning", "lightning_fabric"):
            logging.getLogger(name).setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning")  # advice on loaders that are not in use
            trainer = self._new_trainer()
            self.started = time.perf_counter() - self.state.seconds
            try:
                trainer.fit(self)
            except SystemExit as stop:  # which is also how Lightning answers Ctrl-C
                if isinstance(stop.__context__, KeyboardInterrupt):
                    raise stop.__context__ from None
                raise
        state = self.state
        if not state.step:
            raise SettingError("stopped the training before its first step.", "callbacks")
        if state.step < self.settings.steps and not state.stopped_by:
            state.stopped_by = "callback"
        if state.step not in (point["step"] for point in state.history[-1:]):  # as after a stop at an epoch's end
            self._validate_without_lightning()
        self._report(may_save=False)

    def _new_trainer(self) -> Trainer:
        steps, per_epoch = self.settings.steps, self.batches.per_epoch
        options: dict[str, Any] = {"barebones": True, "max_epochs": 1}
        if self.callbacks:
            options = {"callbacks": list(self.callbacks), "logger": self.curve_logger, "log_every_n_steps": 1}
            options |= {"max_epochs": math.ceil(steps / per_epoch), "reload_dataloaders_every_n_epochs": 1}
            options |= {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = Trainer(
            accelerator=self.settings.device,
            max_steps=steps,
            num_sanity_val_steps=0,
            check_val_every_n_epoch=None,  # `training_step` says when
            val_check_interval=self.settings.validate_every,
            **options,
            **self.group.trainer_arguments(),
        )
        if self.callbacks:
            epochs: Any = trainer.fit_loop.epoch_progress.current
            epochs.processed = epochs.completed = self.state.step // per_epoch
        _set_global_step(trainer, self.state.step)
        return trainer

    def setup(self, stage: str) -> None:
        self.callback_states.restore()

    def configure_optimizers(self) -> Optimizer:
        return self.optimizer

    def _report(self, may_save: bool) -> None:
        """Tells the monitor what has happened since the last call. By now, callbacks have logged for the last point."""
        state = self.state
        points, self.reported = state.history[self.reported :], len(state.history)
        if points and self.curve_logger.totals:
            points[-1]["logged"] = self.curve_logger.take_means()
        state.seconds = time.perf_counter() - self.started
        self.monitor.log(FitEvent(state.step, state.seconds, points))
        if may_save:
            self.checkpoint.save_if_due(state)

    # Training

    def train_dataloader(self) -> range:
        """Both loaders yield only numbers, since `Batches` gathers the examples far faster than a DataLoader."""
        remaining = self.settings.steps - self.state.step
        if not self.callbacks:
            return range(remaining)  # there are fewer bursts, and `max_steps` ends the loop
        if self.state.step:
            self._report(may_save=True)  # only between epochs, so that no hook fires twice after a resume
        return range(min(remaining, self.batches.per_epoch))

    def on_before_batch_transfer(self, number: int, dataloader_idx: int) -> Any:
        """For callbacks, turns a loader's number into the scaled inputs and the targets."""
        if not self.callbacks:
            return number
        return list(self._next_batch() if self.trainer.training else self._val_batch(number))

    def training_step(self, batch: Any) -> dict[str, Tensor] | None:
        due = self.settings.next_validation(self.state.step)
        outputs = None
        if self.callbacks:
            logits, loss = self._train_on(*batch)
            outputs = {"loss": loss, "logits": logits}
        else:
            self._train_on(*self._next_batch())
            while self.waiting:
                self._train_on(*self._next_batch())
        if not self.waiting:
            self.curve.add_up_steps()
        _set_global_step(self.trainer, self.state.step)
        self.trainer.val_check_batch = 1 if self.state.step == due else NEVER
        return outputs

    def _next_batch(self) -> tuple[Tensor, Tensor]:
        """Returns the next step's inputs and targets, and sets its learning rate."""
        step = self.state.step
        if not self.waiting:
            if step:
                self._report(may_save=not self.callbacks)
            self._gather_burst()
        x, y, self.loss_factor, self.parts = self.waiting.popleft()
        self.rate.before_step(step)
        seed = (self.transform_seed + step) % 2**32
        for transform in self.transforms:
            for reseed in (self.reseed, torch.default_generator.manual_seed, np.random.seed, random.seed):
                reseed(seed)
            x, y = transform(x, y)
        if self.settings.mixup:
            x, y = mixup(x, self.objective.as_floats(y), self.settings.mixup, seed)
        return x, y

    def _gather_burst(self) -> None:
        """Gathers, augments and scales several steps' batches at once. With several processes, each takes a part."""
        settings, step = self.settings, self.state.step
        burst = self.batches.burst(self.batches.span(step, settings.next_validation(step))).to(self.device)
        # All processes take a batch in as many parts, each with the two examples that batch norm needs.
        parts = [max(1, min(settings.accumulate, size // (2 * self.group.size))) for size in burst.sizes]
        (x, y, draws, sizes), loss_factors = shard(burst, self.group, self.objective.loss)
        if draws is not None:
            x = settings.augmentation.apply(x, draws)  # (n, height, width, channels)
        x = self.model.scale(x)  # (n, channels, height, width), or (n, features) for a table
        self.waiting.extend(zip(x.split(sizes), y.split(sizes), loss_factors, parts, strict=True))

    def _train_on(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Takes one optimizer step. Returns the logits and the loss."""
        state, optimizer = self.state, self.optimizer
        is_sampled = state.step + 1 in self.sampled_steps
        for callback in self.callbacks:
            callback.on_before_zero_grad(self.trainer, self, optimizer)
        self.reseed(self.dropout_seed + state.step)  # so that a resumed fit drops the same units
        with self.layer_watch if is_sampled else nullcontext():
            logits, loss = self.step.gradients(x, y, self.parts, self._backward)
        for callback in self.callbacks:
            callback.on_before_optimizer_step(self.trainer, self, optimizer)
        state.step += 1
        if is_sampled:
            rate = max(float(group["lr"]) for group in optimizer.param_groups)
            sample = self.layer_watch.around(self.step.update)
            state.layer_samples.append(sample | {"step": state.step, "learning_rate": rate})
        else:
            self.step.update()
        if self.average:
            self.average.update(state.step)
        self.rate.after_step(state.step)
        self.curve.steps.append((logits, y, loss))
        return logits, loss

    def _backward(self, loss: Tensor) -> None:
        if self.group.size > 1:
            self.manual_backward(loss * self.loss_factor)  # DDP averages the processes' gradients
        elif self.callbacks:
            self.manual_backward(loss)  # which calls their hooks
        else:
            loss.backward()

    # Validation

    def val_dataloader(self) -> range:
        return range(len(self.val_batches))

    def on_validation_model_eval(self) -> None:
        super().on_validation_model_eval()
        if self.average:
            self.average.swap()

    def on_validation_end(self) -> None:
        if self.average:
            self.average.swap()
        self.trainer.should_stop |= bool(self.state.stopped_by)

    def _val_batch(self, number: int) -> tuple[Tensor, Tensor]:
        rows = self.val_batches[number]
        x, y = (tensor.index_select(0, rows).to(self.device) for tensor in (self.data.x, self.data.y))
        return self.model.scale(x), y

    def validation_step(self, batch: Any, number: int) -> dict[str, Tensor] | None:
        outputs = None
        if self.callbacks:
            logits = self._answer(batch[0], number)
            outputs = {"loss": self.objective.loss(logits, batch[1]), "logits": logits}
        elif number % self.group.size == self.group.rank:  # each example once, where DistributedSampler would pad
            self._answer(self._val_batch(number)[0], number)
        if number == len(self.val_batches) - 1:  # here, so that callbacks have the figures when the epoch ends
            point = self._add_point()
            figures = {name: torch.tensor(value) for name, value in point.items() if name not in ("step", "epoch")}
            self.trainer.callback_metrics.update(figures)
        return outputs

    def _answer(self, x: Tensor, number: int) -> Tensor:
        with fast_products(self.network):
            logits = self.model.logits(x)
        self.curve.val_outputs[number] = logits.cpu()
        return logits

    @torch.no_grad()
    def _validate_without_lightning(self) -> None:
        self.to(self.settings.device).on_validation_model_eval()
        for number in range(len(self.val_batches)):
            self._answer(self._val_batch(number)[0], number)
        self._add_point()
        self.on_validation_end()

    def _add_point(self) -> dict[str, Any]:
        state = self.state
        point = self.curve.add_point(self.data.y[self.data.val_rows].cpu(), self.data.weights_of(self.data.val_rows))
        self.rate.after_validation(point["val_loss"], self.objective.metric.direction * point["val_score"])
        if self.settings.keep != "last" and state.history[state.best] is point:
            state.best_weights = self.model.weights()
        return point


def _set_global_step(trainer: Trainer, step: int) -> None:
    """Lightning counts only the steps that go through its wrapper of the optimizer, which is slow."""
    trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.total.completed = step


def _start_momentum(optimizer: Optimizer) -> None:
    """torch's fused SGD makes its buffers at the first step only, and fails on a weight whose gradient comes later."""
    if type(optimizer) is not torch.optim.SGD:
        return
    for group in optimizer.param_groups:
        if group["momentum"] and not group["dampening"]:  # only then do zeros give the same first step
            for weight in group["params"]:
                optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)


def _reseeder(device: str) -> Callable[[int], Any]:
    """Returns a function that seeds only this device. `torch.manual_seed` takes longer than a small network's step."""
    if device == "cpu":
        return torch.default_generator.manual_seed
    return torch.get_device_module(device).manual_seed
