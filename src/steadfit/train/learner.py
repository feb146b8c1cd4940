"""The one LightningModule, which trains any classifier, or a stack of small dense ones."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer

from steadfit.models.products import fast_products
from steadfit.train.batches import shard
from steadfit.train.plan import Stepped
from steadfit.train.stack import Stack
from steadfit.train.trainee import Trainee


class Learner(LightningModule):
    """A Lightning epoch here lasts from one validation to the next, and a Lightning step runs several batches.

    The loaders only count, since each trainee gathers its own examples.
    """

    def __init__(self, trainees: Sequence[Trainee]) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.trainees, self.plan = trainees, trainees[0].plan  # a stack's plans differ only in what their data decides
        self.classifiers = nn.ModuleList(trainee.classifier for trainee in trainees)
        networks = [trainee.classifier.network for trainee in trainees]
        self.stack = Stack(networks, [trainee.loss for trainee in trainees]) if self.plan.stacked else None
        weights = [self.stack.weights] if self.stack else [own for own in self.parameters() if own.requires_grad]
        self.optimizer = self.plan.optimizer(getattr(networks[0], "parameter_groups", weights.copy)())
        self.peak_rates = [group["lr"] * group.get("factor", 1) for group in self.optimizer.param_groups]
        extras = map(self.optimizer.defaults.get, ("momentum", "weight_decay", "maximize"))
        self.is_plain_sgd = type(self.optimizer) is torch.optim.SGD and not any(extras)
        _start_momentum(self.optimizer)
        self.spans: list[range] = []  # the steps of each burst, up to the next validation
        self.val_logits: dict[tuple[int, int], Tensor] = {}  # by trainee and batch

    @property
    def leader(self) -> Trainee:
        """One that has got furthest."""
        return max(self.trainees, key=lambda trainee: trainee.state.step)

    @property
    def has_stopped(self) -> bool:
        return all(trainee.state.stopped_by for trainee in self.trainees)

    def configure_optimizers(self) -> Optimizer:
        return self.optimizer

    def train_dataloader(self) -> range:
        step, every = self.leader.state.step, self.plan.validate_every
        self.spans = self.trainees[0].batches.spans(step, min(self.plan.steps, (step // every + 1) * every))
        return range(len(self.spans))

    def val_dataloader(self) -> range:
        return range(max(len(trainee.val_batches) for trainee in self.trainees))

    def training_step(self, burst: int) -> None:
        steps = self.spans[burst]
        if self.stack:
            bursts = [trainee.scaled(trainee.batches.burst(steps)) for trainee in self.trainees]
            seeds = [trainee.dropout_seed + steps.start for trainee in self.trainees]
            results = self.stack.train(bursts, seeds, lambda index: self._update(steps[index]))
        else:
            results = [self._train_by_autograd(steps)]
        for trainee, result in zip(self.trainees, results, strict=True):
            trainee.record_steps(steps.stop, result)

    def _update(self, step: int) -> None:
        factor = self.plan.schedule(step, self.plan.steps)
        for weights, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            weights["lr"] = peak * factor
        if self.stack and self.is_plain_sgd:
            self.stack.descend(self.peak_rates[0] * factor)
        else:
            self.optimizer.step()

    def _train_by_autograd(self, steps: range) -> Stepped:
        (trainee,), group, reseed = self.trainees, self.plan.group, _reseeder(self.device)
        burst, shares = shard(trainee.batches.burst(steps).to(self.device), group, trainee.loss)
        x, y, _, sizes = trainee.scaled(burst)
        network = trainee.classifier.network
        # Lightning's own autocast would span the whole burst, and keep stale bf16 copies of the weights.
        arithmetic = torch.autocast(self.device.type, torch.bfloat16) if self.plan.bf16 else fast_products(network)
        all_logits, losses = [], []
        for index, (inputs, labels) in enumerate(zip(x.split(sizes), y.split(sizes), strict=True)):
            reseed(trainee.dropout_seed + steps[index])
            for weights in self.optimizer.param_groups:
                for weight in weights["params"]:
                    weight.grad = None  # what zero_grad does, in a tenth of its time
            with arithmetic:
                logits = network(inputs).float()
            loss = trainee.loss(logits, labels)
            if shares is None:
                loss.backward()
            else:
                self.manual_backward(loss * shares[index])  # DDP averages the processes' gradients
            self._update(steps[index])
            all_logits.append(logits.detach())
            losses.append(loss.detach())
        # Only CUDA takes hold of the numbers before `to` returns. Another device may read them after they are freed.
        examples = torch.tensor(sizes, dtype=torch.float32).to(self.device, non_blocking=self.device.type == "cuda")
        loss = torch.stack(losses) @ examples
        correct = (torch.cat(all_logits).argmax(1) == y).sum()
        totals = torch.stack([loss, correct, loss.new_full((), len(y))])
        return Stepped(group.sum(totals), group.sum(losses[0] / group.size))

    def validation_step(self, batch: int) -> None:
        group = self.plan.group
        if batch % group.size == group.rank:  # each example is scored once, where DistributedSampler would pad
            with fast_products(self.trainees[0].classifier.network):
                for index, trainee in enumerate(self.trainees):
                    if batch < len(trainee.val_batches) and not trainee.state.stopped_by:
                        self.val_logits[index, batch] = trainee.val_logits(batch)

    def on_validation_epoch_end(self) -> None:
        own, self.val_logits = self.val_logits, {}
        if self.plan.group.size > 1:
            on_host = {key: part.cpu() for key, part in own.items()}
            own = {key: part for each in self.plan.group.gather(on_host) for key, part in each.items()}
        for index, trainee in enumerate(self.trainees):
            if not trainee.state.stopped_by:
                parts = [own[index, batch] for batch in range(len(trainee.val_batches))]
                trainee.record_validation(torch.cat(parts).to(self.device))
        self.trainer.should_stop = self.has_stopped


def _start_momentum(optimizer: Optimizer) -> None:
    """torch's fused SGD makes its buffers at the first step only, and fails on a weight whose gradient comes later."""
    for group in optimizer.param_groups if type(optimizer) is torch.optim.SGD else ():
        if group["momentum"] and not group["dampening"]:  # only then do zeros give the same first step
            for weight in group["params"]:
                optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)


def _reseeder(device: torch.device) -> Callable[[int], Any]:
    """`torch.manual_seed` seeds every kind of device, which takes longer than a small network's step."""
    if device.type == "cpu":
        return torch.default_generator.manual_seed
    return torch.get_device_module(device).manual_seed
