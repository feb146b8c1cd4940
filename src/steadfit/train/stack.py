"""Trains one dense network, or several of one shape at once, without autograd. Their weights lie in one tensor.

A small network's step takes as long as its operations take to start, so five networks cost little more than one.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from steadfit.models.dense_parts import Numbers
from steadfit.models.losses import SmoothedCrossEntropy
from steadfit.train.backprop import KINDS, Layer, Noise, Stacked, stacked_layer
from steadfit.train.batches import Burst
from steadfit.train.plan import Stepped

# These treat each weight by itself, so it makes no difference to them how the weights are packed.
OPTIMIZERS = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW, torch.optim.Adadelta)


def can_stack(layers: nn.Module, loss: nn.Module, optimizer: torch.optim.Optimizer) -> bool:
    is_plain = type(loss) is nn.CrossEntropyLoss and loss.reduction == "mean" and loss.ignore_index < 0
    has_loss = is_plain or type(loss) is SmoothedCrossEntropy
    return has_loss and type(optimizer) in OPTIMIZERS and {*map(type, layers.children())} <= KINDS


class Stack:
    def __init__(self, networks: Sequence[nn.Module], losses: Sequence[Any]) -> None:
        """Each network is a chain of layers. Its weights become views of the stack's, so it stays up to date."""
        self.weights = nn.Parameter(
            torch.empty(sum(own.numel() for network in networks for own in network.parameters()))
        )
        self.weights.grad = self.gradients = torch.zeros_like(self.weights)
        self.noise, self.packed = Noise(len(networks)), 0
        self.layers: list[Layer] = []
        by_depth = list(zip(*(network.children() for network in networks), strict=True))
        for alike in by_depth:
            is_first = self.packed == 0
            if layer := stacked_layer(alike[0], *self._pack(alike), self.noise, is_first):
                self.layers.append(layer)
        self.first_layers, self.loss = by_depth[0], _CrossEntropy(losses, classes=len(by_depth[-1][0].weight))

    def _pack(self, layers: Sequence[nn.Module]) -> tuple[Stacked, Stacked]:
        """Moves these layers' weights to the next free part of the stack's. Gives them there, and their gradients."""
        weights, gradients = {}, {}
        for name, weight in layers[0].named_parameters():
            shape, part = (len(layers), *weight.shape), slice(self.packed, self.packed + len(layers) * weight.numel())
            weights[name], gradients[name] = self.weights.data[part].view(shape), self.gradients[part].view(shape)
            for layer, place in zip(layers, weights[name], strict=True):
                layer.get_parameter(name).data = place.copy_(layer.get_parameter(name).data)
            self.packed = part.stop
        return weights, gradients

    @torch.inference_mode()
    def train(self, bursts: Sequence[Burst], seeds: Sequence[int], update: Callable[[int], Any]) -> list[Stepped]:
        """A step for each batch of the scaled bursts, which are by network, as are the seeds of their first steps.

        `update` is told a batch's index once its gradients are known.
        """
        sizes, rows, batch, real = _padding(tuple(tuple(burst.sizes) for burst in bursts))
        xs, ys = [*map(_first_inputs, self.first_layers, bursts)], [burst.y for burst in bursts]
        if rows is not None:
            xs, ys = ([own[part] for own, part in zip(parts, rows, strict=True)] for parts in (xs, ys))
        inputs, y = torch.stack(xs) if len(xs) > 1 else xs[0][None], torch.stack(ys)
        targets = self.loss.targets(y, batch, real)
        all_log_probs = []
        parts = (own.split(sizes, 1) for own in (inputs, targets, targets.sum(2, keepdim=True)))
        for index, (x, target, mass) in enumerate(zip(*parts, strict=True)):
            self.noise.start_step([seed + index for seed in seeds], [burst.sizes[index] for burst in bursts])
            for layer in self.layers:
                x = layer.forward(x)
            all_log_probs.append(log_probs := x.log_softmax(2))
            slope = log_probs.exp().mul_(mass).sub_(target)
            for layer in reversed(self.layers):
                slope = layer.backward(slope)
            update(index)

        log_probs = torch.cat(all_log_probs, 1)
        losses = _by_batch(-(targets * log_probs).sum(2), batch)
        examples, correct = _by_batch(real, batch), (real * (log_probs.argmax(2) == y)).sum(1)
        totals = torch.stack([(losses * examples).sum(1), correct, examples.sum(1)], 1)
        return [*map(Stepped, totals, losses[:, 0])]

    def descend(self, rate: float) -> None:
        """A step of plain SGD, in a fifth of the time that torch's optimizer takes to get ready for it."""
        self.weights.data.sub_(self.gradients, alpha=rate)


class _CrossEntropy:
    """Each form of it is the sum of the negative log-probabilities times some targets."""

    def __init__(self, losses: Sequence[Any], classes: int) -> None:
        self.is_smoothed = isinstance(losses[0], SmoothedCrossEntropy)
        self.smoothing = losses[0].smoothing if self.is_smoothed else losses[0].label_smoothing
        even, weights = torch.ones(classes), [(loss.plain if self.is_smoothed else loss).weight for loss in losses]
        self.weights = torch.stack([even if weight is None else weight for weight in weights])
        self.shares = torch.stack([loss.shares if self.is_smoothed else even / classes for loss in losses])

    def targets(self, y: Tensor, batch: Tensor, real: Tensor) -> Tensor:
        certain = nn.functional.one_hot(y, self.weights.shape[1]).float()
        # For plain labels, torch divides a batch's loss by their weights and not by their number.
        total = _by_batch(real if self.is_smoothed else real * self.weights.gather(1, y), batch)[:, batch]
        return certain.lerp_(self.shares[:, None], self.smoothing) * self.weights[:, None] * (real / total)[..., None]


def _first_inputs(layer: nn.Module, burst: Burst) -> Tensor:
    """Clipping learns nothing, so it is done for the whole burst."""
    if not isinstance(layer, Numbers):
        return burst.x.flatten(1)
    return torch.cat(layer.clip(burst.x), 1) if layer.embedding else layer.clip(burst.x)[0]


def _by_batch(values: Tensor, batch: Tensor) -> Tensor:
    return values.new_zeros(len(values), int(batch[-1]) + 1).index_add_(1, batch, values)


@lru_cache(maxsize=16)
def _padding(by_network: tuple[tuple[int, ...], ...]) -> tuple[list[int], Tensor | None, Tensor, Tensor]:
    """Folds differ by a few examples, so a shorter batch repeats its last one, which then counts for nothing.

    Gives the batches' sizes; each network's rows, if any is padded; each place's batch; and 1 where a place is real.
    """
    own = torch.tensor(by_network)
    sizes = own.amax(0)
    batch = torch.repeat_interleave(sizes)
    place = torch.arange(len(batch)) - (sizes.cumsum(0) - sizes)[batch]
    real = place < own[:, batch]
    return sizes.tolist(), None if real.all() else real.cumsum(1) - 1, batch, real.float()
