"""Which examples each step sees. That depends on the seed and the step alone, so training can resume anywhere."""

from functools import lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from steadfit.networks.augment import Augmentation
from steadfit.networks.process_group import ProcessGroup
from steadfit.networks.step import loss_divisor
from steadfit.weighting import Weights, in_proportion, weights_of

BURST_VALUES = 2**22  # input numbers that are gathered and resized at once
BURST_STEPS = 64


class Data(NamedTuple):
    """The whole dataset, and the rows of it that one fit may use."""

    x: Tensor
    y: Tensor
    train_rows: Tensor
    val_rows: Tensor
    weights: Weights = None  # how much each example counts

    def placed(self, device: str) -> "Data":
        """Moves it to a CUDA card if it takes under half of the free memory. Otherwise each burst is copied there."""
        tensors = self[:4]
        fits = device == "cuda" and sum(tensor.nbytes for tensor in tensors) < torch.cuda.mem_get_info()[0] / 2
        return Data._make([*(tensor.to(device) for tensor in tensors), self.weights]) if fits else self

    def weights_of(self, rows: Tensor) -> Weights:
        return weights_of(self.weights, rows.cpu().numpy())


class Burst(NamedTuple):
    """The batches of several steps. Gathering them together, in one Lightning step, costs far less."""

    x: Tensor
    y: Tensor
    draws: Tensor | None  # for the augmentation
    sizes: list[int]  # of the batches

    def to(self, device: torch.device) -> "Burst":
        draws = None if self.draws is None else self.draws.to(device)
        return Burst(self.x.to(device), self.y.to(device), draws, self.sizes)


def batch_sizes(examples: int, batch_size: int) -> list[int]:
    """Returns one epoch's sizes. A tiny last batch would count as much as a full one, so then all are made even."""
    full, rest = divmod(examples, batch_size)
    if not rest:
        return [batch_size] * full
    if rest > 1 and 2 * rest >= batch_size:
        return [batch_size] * full + [rest]
    steps = max(1, min(full + 1, examples // 2))  # batch norm needs two examples
    size, larger = divmod(examples, steps)
    return [size + 1] * larger + [size] * (steps - larger)


class Batches:
    def __init__(
        self, data: Data, batch_size: int, augmentation: Augmentation, seed: int, seen_values: int = 0
    ) -> None:
        """`seen_values` is how many numbers an example has once it is resized."""
        self.x, self.y, self.rows = data.x, data.y, data.train_rows
        self.weights = data.weights_of(self.rows)
        self.sizes = batch_sizes(len(self.rows), batch_size)
        self.starts = [0, *accumulate(self.sizes)]
        self.augmentation = augmentation
        self.seed = seed
        self.per_epoch = len(self.sizes)
        batch_values = batch_size * max(self.x[0].numel(), seen_values)
        self.burst_steps = min(BURST_STEPS, max(1, BURST_VALUES // batch_values))
        self._shuffled = lru_cache(maxsize=1)(self._shuffle)

    def _shuffle(self, epoch: int) -> tuple[Tensor, Tensor | None]:
        random = np.random.default_rng([self.seed, epoch])
        order = random.permutation(len(self.rows))
        changes = self.augmentation.draw(self.seed, epoch, len(order))[order] if self.augmentation else None
        if self.weights is not None:  # An example comes as often as its weight asks, which suits any loss.
            order = random.permutation(order[in_proportion(self.weights[order], len(order), random.random())])
        on_device = partial(torch.as_tensor, device=self.x.device)
        return self.rows[on_device(order)], None if changes is None else on_device(changes)

    def span(self, start: int, stop: int) -> range:
        """Returns the steps of the burst that begins at `start`. It ends by `stop`, and by the end of the epoch."""
        return range(start, min(stop, start + self.burst_steps, (start // self.per_epoch + 1) * self.per_epoch))

    def burst(self, steps: range) -> Burst:
        epoch, first = divmod(steps.start, self.per_epoch)
        order, draws = self._shuffled(epoch)
        last = first + len(steps)
        part = slice(self.starts[first], self.starts[last])
        rows = order[part]
        x, y = self.x.index_select(0, rows), self.y.index_select(0, rows)
        return Burst(x, y, None if draws is None else draws[part], self.sizes[first:last])


def shard(burst: Burst, group: ProcessGroup, loss: nn.Module) -> tuple[Burst, list[Tensor | float]]:
    """Returns this process's part of each batch, and a factor for each loss that makes DDP's mean gradient right."""
    if group.size == 1:
        return burst, [1.0] * len(burst.sizes)
    batches = torch.arange(len(burst.y), device=burst.y.device).split(burst.sizes)
    # All processes take the whole of a batch that cannot give two examples to each, as batch norm needs.
    parts = [rows if len(rows) < 2 * group.size else rows.tensor_split(group.size)[group.rank] for rows in batches]
    scales = [
        loss_divisor(loss, burst.y[part]) / loss_divisor(loss, burst.y[rows]) * (1 if part is rows else group.size)
        for part, rows in zip(parts, batches, strict=True)
    ]
    taken = torch.cat(parts)
    draws = None if burst.draws is None else burst.draws[taken]
    return Burst(burst.x[taken], burst.y[taken], draws, [len(part) for part in parts]), scales
