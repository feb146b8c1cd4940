"""The training loop: one LightningModule, which trains any network and keeps its best weights.

A small network's step takes less time than Lightning spends around it. So one Lightning step here runs a *burst* of up
to 64 optimizer steps, and one Lightning epoch lasts from a validation to the next. Start reading at `training_step`.
"""

import logging
import math
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn
from torch.optim import Optimizer

from steadfit.networks.augment import Augmentation
from steadfit.networks.batches import Batches, Data, shard
from steadfit.networks.checkpoint import Checkpoint, State
from steadfit.networks.layers import fast_products
from steadfit.networks.monitor import Diverged, FitEvent, Monitor
from steadfit.networks.process_group import ProcessGroup
from steadfit.networks.torch_model import TorchModel
from steadfit.tasks.interface import Objective

MAX_LOSS_GROWTH = 100  # a finite loss has diverged if it grows this many times, and ends above its start


@dataclass(frozen=True)
class LoopSettings:
    optimizer: Callable[[Iterable[nn.Parameter]], Optimizer]
    schedule: Callable[[int, int], float]  # the learning rate's factor at a step, given the number of steps
    batch_size: int
    steps: int
    validate_every: int
    augmentation: Augmentation = field(default_factory=Augmentation)
    keep: Literal["best", "loss", "last"] = "best"  # the weights with the best score, the lowest loss, or the last
    patience: int | None = None  # validations without a new best, after which training stops
    target: float | None = None  # a validation score at which training stops
    device: str = "cpu"
    bf16: bool = False
    group: ProcessGroup = field(default_factory=ProcessGroup)

    @property
    def validations(self) -> list[int]:
        """The steps after which the model is validated."""
        return [*range(self.validate_every, self.steps, self.validate_every), self.steps]


class Loop(LightningModule):
    def __init__(
        self, new_model: Callable[[], TorchModel], objective: Objective, data: Data, settings: LoopSettings, seed: int
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.objective, self.data, self.settings = objective, data, settings
        self.state = State()
        self.dropout_seed = int(np.random.SeedSequence([seed, settings.group.rank]).generate_state(1)[0])

        torch.manual_seed(seed)  # for the initial weights
        self.model = new_model().to(settings.device).train()  # Lightning leaves the mode as it finds it
        objective.loss.to(settings.device)

        parameter_groups = getattr(self.model.network, "parameter_groups", None)  # each may have a `factor` for its lr
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        self.optimizer = settings.optimizer(parameter_groups() if parameter_groups else trainable)
        self.peak_rates = [group["lr"] * group.get("factor", 1) for group in self.optimizer.param_groups]
        _start_momentum(self.optimizer)

        self.batches = Batches(data, settings.batch_size, settings.augmentation, seed, self.model.seen_values)
        self.spans: list[range] = []  # the steps of each burst, up to the next validation
        self.val_batches = data.val_rows.split(self.model.batch_size(settings.device))
        self.val_outputs: dict[int, Tensor] = {}  # by the number of the batch

    def run(self, monitor: Monitor) -> dict[str, Tensor]:
        """Trains to the end, from a checkpoint if one fits. Returns the weights to keep."""
        checkpoint = Checkpoint(monitor, self.model, self.optimizer, self.settings.group)
        self.state, message = checkpoint.restore(self.settings.validations)
        state = self.state
        monitor.log(FitEvent(state.step, state.seconds, list(state.history), message))
        remaining = len(self.settings.validations) - len(state.history)
        if remaining and not state.stopped_by:
            self._fit(remaining, _Reporter(monitor, checkpoint))
        assert state.first_loss is not None
        first = state.first_loss.item()
        losses = [point["train_loss"] for point in state.history]
        if max(losses) > MAX_LOSS_GROWTH * max(first, 1) and losses[-1] > first:
            raise Diverged(f"the loss grew from {first:.3g} to {max(losses):.3g}")
        checkpoint.save(state)
        return state.best_weights or self.model.weights()

    @property
    def kept_step(self) -> int:
        return self.state.step if self.settings.keep == "last" else int(self.state.history[self.state.best]["step"])

    def _fit(self, validations: int, reporter: Callback) -> None:
        for name in ("pytorch_lightning", "lightning_fabric"):
            logging.getLogger(name).setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning")  # advice on loaders that are not in use
            trainer = Trainer(
                accelerator=self.settings.device,
                max_epochs=validations,
                reload_dataloaders_every_n_epochs=1,
                callbacks=[reporter],
                barebones=True,
                **self.settings.group.trainer_arguments(),
            )
            try:
                trainer.fit(self)
            except SystemExit as stop:  # which is also how Lightning answers Ctrl-C
                if isinstance(stop.__context__, KeyboardInterrupt):
                    raise stop.__context__ from None
                raise

    def configure_optimizers(self) -> Optimizer:
        return self.optimizer

    def train_dataloader(self) -> range:
        """Both loaders yield only numbers, since `Batches` gathers the examples far faster than a DataLoader."""
        every = self.settings.validate_every
        next_validation = min(self.settings.steps, (self.state.step // every + 1) * every)
        self.spans = self.batches.spans(self.state.step, next_validation)
        return range(len(self.spans))

    def val_dataloader(self) -> range:
        return range(len(self.val_batches))

    def training_step(self, span: int) -> None:
        settings, steps = self.settings, self.spans[span]
        network, loss_function = self.model.network, self.objective.loss

        # The whole burst is gathered, augmented and scaled at once. With several processes, each takes a part.
        burst = self.batches.burst(steps).to(self.device)
        (x, y, draws, sizes), loss_scales = shard(burst, settings.group, loss_function)
        if draws is not None:
            x = settings.augmentation.apply(x, draws)  # (n, height, width, channels)
        x = self.model.scale(x)  # (n, channels, height, width), or (n, features) for a table

        # Lightning's autocast would span the whole burst, and keep stale bf16 copies of the weights.
        arithmetic = torch.autocast(self.device.type, torch.bfloat16) if settings.bf16 else fast_products(network)
        reseed = _reseeder(self.device)
        outputs, losses = [], []
        for index, (inputs, targets) in enumerate(zip(x.split(sizes), y.split(sizes), strict=True)):
            reseed(self.dropout_seed + steps[index])  # so that a resumed fit drops the same units
            self._start_step(steps[index])
            with arithmetic:
                logits = network(inputs).float()  # (batch, classes)
            loss = loss_function(logits, targets)
            if loss_scales is None:
                loss.backward()
            else:
                self.manual_backward(loss * loss_scales[index])  # DDP averages the processes' gradients
            self.optimizer.step()
            outputs.append(logits.detach())
            losses.append(loss.detach())

        self._add_to_totals(torch.stack(losses), sizes, torch.cat(outputs), y)
        self.state.step = steps.stop

    def _start_step(self, step: int) -> None:
        """Sets this step's learning rates, and clears the gradients."""
        factor = self.settings.schedule(step, self.settings.steps)
        for group, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            group["lr"] = peak * factor
            for parameter in group["params"]:
                parameter.grad = None  # what zero_grad does, in a tenth of its time

    def _add_to_totals(self, losses: Tensor, sizes: list[int], logits: Tensor, targets: Tensor) -> None:
        """The totals stay on the device, since reading them would make the processor wait for a GPU."""
        state, group = self.state, self.settings.group
        # Only CUDA takes hold of the numbers before `to` returns. Another device may read them after they are freed.
        examples = torch.tensor(sizes, dtype=torch.float32).to(self.device, non_blocking=self.device.type == "cuda")
        loss = losses @ examples  # the sum over all examples, since each batch's loss is a mean
        hits = self.objective.hits(logits, targets) if self.objective.hits else loss.new_zeros(1)
        totals = group.sum(torch.stack([loss, hits.sum(), loss.new_full((), len(targets))]))
        state.totals = totals if state.totals is None else state.totals.to(totals) + totals
        if state.first_loss is None:
            state.first_loss = group.sum(losses[0] / group.size)

    def validation_step(self, batch: int) -> None:
        group = self.settings.group
        if batch % group.size == group.rank:  # each example is scored once, where DistributedSampler would pad
            with fast_products(self.model.network):
                x = self.data.x.index_select(0, self.val_batches[batch])
                self.val_outputs[batch] = self.model(x.to(self.device)).cpu()

    def on_validation_epoch_end(self) -> None:
        """Adds a point to the learning curve."""
        objective, state = self.objective, self.state
        by_batch: dict[int, Tensor] = {}
        for of_process in self.settings.group.gather(self.val_outputs):
            by_batch |= of_process
        outputs = torch.cat([by_batch[batch] for batch in sorted(by_batch)])  # (validation examples, classes)
        targets = self.data.y[self.data.val_rows].cpu()
        assert state.totals is not None
        loss, hits, examples = state.totals.tolist()
        self.val_outputs = {}
        state.totals = None
        if not (math.isfinite(loss) and outputs.isfinite().all()):
            raise Diverged(f"the loss is no longer a number at step {state.step:,}")
        point = {
            "step": state.step,
            "epoch": state.step / self.batches.per_epoch,
            "train_loss": loss / examples,
            "val_loss": objective.loss(outputs.to(self.device), targets.to(self.device)).item(),
            "val_score": objective.score(outputs.numpy(), targets.numpy()),
        }
        if objective.hits:
            right = objective.hits(outputs, targets).double().mean().item()
            point |= {"train_accuracy": hits / examples, "val_accuracy": right}
        state.history.append(point)
        self._keep_or_stop(point)
        self.trainer.should_stop = bool(state.stopped_by)

    def _keep_or_stop(self, point: dict[str, float]) -> None:
        settings, state, metric = self.settings, self.state, self.objective.metric

        def merit(point: dict[str, float]) -> Any:
            if settings.keep == "loss":
                return -point["val_loss"]
            return metric.merit(point["val_score"], point["val_loss"])

        latest = len(state.history) - 1
        if merit(point) > merit(state.history[state.best]):
            state.best = latest
        if settings.target is not None and metric.direction * (point["val_score"] - settings.target) >= 0:
            state.stopped_by = "target"
        elif settings.patience is not None and latest - state.best >= settings.patience:
            state.stopped_by = "patience"
        if settings.keep != "last" and state.best == latest:
            state.best_weights = self.model.weights()


@dataclass
class _Reporter(Callback):
    """Keeps the time, tells the monitor, and saves checkpoints."""

    monitor: Monitor
    checkpoint: Checkpoint
    started: float = 0.0

    def on_train_start(self, trainer: Trainer, loop: Any) -> None:
        self.started = time.perf_counter() - loop.state.seconds

    def on_train_batch_end(self, trainer: Trainer, loop: Any, *_: Any) -> None:
        if not trainer.is_last_batch:  # a checkpoint after the last batch would skip the validation that follows
            self._report(loop.state, [])

    def on_validation_end(self, trainer: Trainer, loop: Any) -> None:
        self._report(loop.state, loop.state.history[-1:])

    def _report(self, state: State, points: list[dict[str, float]]) -> None:
        state.seconds = time.perf_counter() - self.started
        self.monitor.log(FitEvent(state.step, state.seconds, points))
        self.checkpoint.save_if_due(state)


def _start_momentum(optimizer: Optimizer) -> None:
    """torch's fused SGD makes its buffers at the first step only, and fails on a weight whose gradient comes later."""
    if type(optimizer) is not torch.optim.SGD:
        return
    for group in optimizer.param_groups:
        if group["momentum"] and not group["dampening"]:  # only then do zeros give the same first step
            for weight in group["params"]:
                optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)


def _reseeder(device: torch.device) -> Callable[[int], Any]:
    """Returns a function that seeds only this device. `torch.manual_seed` takes longer than a small network's step."""
    if device.type == "cpu":
        return torch.default_generator.manual_seed
    return torch.get_device_module(device).manual_seed
