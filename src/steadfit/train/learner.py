"""The one LightningModule, which trains any classifier."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor
from torch.optim import Optimizer

from steadfit.decisions import offsets_for_metric
from steadfit.metrics import direction, merit, score
from steadfit.train.batches import Batches, Burst, TrainingLoader, ValidationLoader, shard
from steadfit.train.plan import Data, Diverged, Plan, State


class Learner(LightningModule):
    """A Lightning epoch here lasts from one validation to the next, and a Lightning step runs several batches."""

    def __init__(self, plan: Plan, data: Data, seed: int) -> None:
        super().__init__()
        self.automatic_optimization = False
        torch.manual_seed(seed)
        self.classifier = plan.classifier().to(plan.device).train()  # Lightning leaves the mode as it finds it
        self.loss = plan.loss
        weights = [weight for weight in self.classifier.parameters() if weight.requires_grad]
        self.optimizer = plan.optimizer(getattr(self.classifier.network, "parameter_groups", weights.copy)())
        self.peak_rates = [group["lr"] * group.get("factor", 1) for group in self.optimizer.param_groups]
        self.plan, self.data, self.state = plan, data, State()
        self.batches = Batches(data, plan.batch_size, plan.augmentation, seed)
        self.dropout_seed = int(np.random.SeedSequence([seed, plan.group.rank]).generate_state(1)[0])
        self.val_logits: dict[int, Tensor] = {}  # by batch

    def configure_optimizers(self) -> Optimizer:
        return self.optimizer

    def train_dataloader(self) -> TrainingLoader:
        step, every = self.state.step, self.plan.validate_every
        return TrainingLoader(self.batches, self.batches.spans(step, min(self.plan.steps, (step // every + 1) * every)))

    def val_dataloader(self) -> ValidationLoader:
        return ValidationLoader(self.data, self.plan.val_batch_size)

    def training_step(self, burst: Burst) -> None:
        plan, state, network, loss_of = self.plan, self.state, self.classifier.network, self.loss
        burst, shares = shard(burst, plan.group, loss_of)
        x = burst.x if burst.draws is None else plan.augmentation.apply(burst.x, burst.draws)
        x = self.classifier.scale(x)
        # Lightning's own autocast would span the whole burst, and keep stale bf16 copies of the weights.
        autocast = torch.autocast(self.device.type, torch.bfloat16) if plan.bf16 else nullcontext()
        reseed = _reseeder(self.device)
        all_logits, losses = [], []
        for index, (inputs, labels) in enumerate(zip(x.split(burst.sizes), burst.y.split(burst.sizes), strict=True)):
            reseed(self.dropout_seed + state.step)
            factor = plan.schedule(state.step, plan.steps)
            for weights, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
                weights["lr"] = peak * factor
                for weight in weights["params"]:
                    weight.grad = None  # what zero_grad does, in a tenth of its time
            with autocast:
                logits = network(inputs).float()
            loss = loss_of(logits, labels)
            if shares is None:
                loss.backward()
            else:
                self.manual_backward(loss * shares[index])  # DDP averages the processes' gradients
            self.optimizer.step()
            state.step += 1
            all_logits.append(logits.detach())
            losses.append(loss.detach())
        self._add_to_totals(torch.cat(all_logits), burst.y, losses, burst.sizes)

    def _add_to_totals(self, logits: Tensor, labels: Tensor, losses: list[Tensor], sizes: list[int]) -> None:
        """The totals stay on the device: reading them would make the processor wait for a GPU."""
        loss = torch.stack(losses) @ torch.tensor(sizes, dtype=torch.float32).to(self.device, non_blocking=True)
        totals = torch.stack([loss, (logits.argmax(1) == labels).sum(), loss.new_full((), len(labels))])
        totals = self.plan.group.sum(totals)
        self.state.totals = totals if self.state.totals is None else self.state.totals.to(self.device) + totals
        if self.state.first_loss is None:
            self.state.first_loss = self.plan.group.sum(losses[0].clone()) / self.plan.group.size

    def validation_step(self, x: Tensor, index: int) -> None:
        group = self.plan.group
        if index % group.size == group.rank:  # each example is scored once, where DistributedSampler would pad
            self.val_logits[index] = self.classifier(x).cpu()

    def on_validation_epoch_end(self) -> None:
        plan, state = self.plan, self.state
        assert state.totals is not None
        by_batch = {index: part for own in self.plan.group.gather(self.val_logits) for index, part in own.items()}
        logits = torch.cat([by_batch[index] for index in sorted(by_batch)]).to(self.device)
        labels = self.data.y[self.data.val_rows].to(self.device)
        loss, correct, examples = state.totals.tolist()
        state.totals, self.val_logits = None, {}
        actual, logs = (
            labels.cpu().numpy(),
            (logits.cpu().double() + torch.tensor(plan.unweighting)).log_softmax(1).numpy(),
        )
        if not math.isfinite(loss + logs.sum()):
            raise Diverged(f"the loss is no longer a number at step {state.step:,}")
        predicted = (logs + offsets_for_metric(plan.metric, plan.counts, actual, logs)).argmax(1)
        point = {
            "step": state.step,
            "epoch": state.step / self.batches.per_epoch,
            "train_loss": loss / examples,
            "train_accuracy": correct / examples,
            "val_loss": self.loss(logits, labels).item(),
            "val_accuracy": float(np.mean(actual == logits.argmax(1).cpu().numpy())),  # as in training
            "val_score": score(plan.metric, actual, logs, plan.positive, predicted),
        }
        state.history.append(point)
        self._keep_or_stop(point)

    def _keep_or_stop(self, point: dict[str, float]) -> None:
        plan, state = self.plan, self.state
        best, latest = state.history[state.best], len(state.history) - 1
        old, new = (
            -own["val_loss"] if plan.keep == "loss" else merit(plan.metric, own["val_score"], own["val_loss"])
            for own in (best, point)
        )
        if new > old:
            state.best = latest
        if plan.keep != "last" and state.best == latest:
            state.best_weights = self.weights()
        if plan.target is not None and direction(plan.metric) * (point["val_score"] - plan.target) >= 0:
            state.stopped_by = "target"
        elif plan.patience is not None and latest - state.best >= plan.patience:
            state.stopped_by = "patience"
        self.trainer.should_stop = state.stopped_by is not None

    def weights(self) -> dict[str, Tensor]:
        plain = {"memory_format": torch.contiguous_format, "copy": True}
        return {name: tensor.to("cpu", **plain) for name, tensor in self.classifier.state_dict().items()}


def _reseeder(device: torch.device) -> Callable[[int], Any]:
    """`torch.manual_seed` seeds every kind of device, which takes longer than a small network's step."""
    if device.type == "cpu":
        return torch.default_generator.manual_seed
    return torch.get_device_module(device).manual_seed
