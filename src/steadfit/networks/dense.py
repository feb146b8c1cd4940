"""A fully connected network. With no hidden layer it is softmax regression.

On a table it can clip and embed the numbers first, after RealMLP (Holzmüller, Grinsztajn and Steinwart), and be
an ensemble that shares its layers, after TabM (Gorishniy, Kotelnikov and Babenko).
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from steadfit.networks.layers import dense_layers, initialise
from steadfit.networks.torch_model import robust_scaling
from steadfit.schema.network import SCALE_RATE, DenseSettings

MAX_EMBEDDED = 256  # a table with more numbers gets no embeddings, which would take most of the time

WAVES = 12  # for each number
FREQUENCY = 0.3  # the deviation of the waves' first frequencies, in cycles for each interquartile range


class Dense(nn.Sequential):
    is_single_label = True  # whether its outputs go through a softmax

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, **arguments: Any) -> None:
        super().__init__()
        self.settings, self.num_classes = DenseSettings(**arguments), num_classes
        self.width = math.prod(input_shape)
        self.members = self.settings.members if self.settings.hidden else 1
        self._build(numbers=0)
        self.register_load_state_dict_pre_hook(_build_as_saved)

    def forward(self, x: Tensor) -> Tensor:
        logits = super().forward(x)
        if self.training or self.members == 1:
            return logits
        if not self.is_single_label:
            return logits.unflatten(0, (-1, self.members)).mean(1)
        return logits.log_softmax(1).unflatten(0, (-1, self.members)).logsumexp(1) - math.log(self.members)

    def prepare(self, x: Tensor) -> None:
        """Finds the numbers among a table's inputs: those with more than two values."""
        if not (self.settings.soft_clip or self.settings.embedding):
            return
        columns = ((x != x.amin(0)) & (x != x.amax(0))).any(0).nonzero().flatten()
        self._build(len(columns))
        if isinstance(layer := self[0], Numbers):
            layer.columns.copy_(columns)
            for index, column in enumerate(columns):
                layer.median[index], layer.spread[index] = map(float, robust_scaling(x[:, column].numpy()))

    def _build(self, numbers: int) -> None:
        shape = self.settings
        embedding = shape.embedding if shape.hidden and numbers <= MAX_EMBEDDED else 0
        self.weighs_inputs = not (numbers and embedding) and self.members == 1  # in its first linear layer
        width = self.width + numbers * embedding
        del self[:]
        if numbers:
            self.append(Numbers(numbers, shape.soft_clip, embedding))
        if self.members > 1:
            self.append(Members(self.members, width))
        self.extend(
            dense_layers(width, shape.hidden, self.num_classes, shape.activation, shape.dropout, shape.batch_norm)
        )
        initialise(self, shape.init)


def _build_as_saved(network: Dense, arrays: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """The sizes of the layers depend on how many inputs were numbers. Weights of the right size stay in place."""
    columns = arrays.get(f"{prefix}0.columns")
    if columns is not None and not isinstance(network[0], Numbers):
        network._build(len(columns))


class Numbers(nn.Module):
    """Clips a table's numbers softly, and appends an embedding of each: learned mixtures of learned cosine waves.

    Both work in interquartile ranges from the median, so they suit any `scaling`.
    """

    columns: Tensor
    median: Tensor
    spread: Tensor

    def __init__(self, count: int, soft_clip: float, embedding: int) -> None:
        super().__init__()
        self.soft_clip, self.embedding = soft_clip, embedding
        self.register_buffer("columns", torch.zeros(count, dtype=torch.int64))
        self.register_buffer("median", torch.zeros(count))
        self.register_buffer("spread", torch.ones(count))
        if embedding:
            self.frequency = nn.Parameter(torch.randn(count, WAVES, 1) * FREQUENCY)
            self.phase = nn.Parameter(torch.rand(count, WAVES, 1) * 2 * math.pi)
            self.mixture = nn.Parameter(torch.empty(count, embedding, WAVES).uniform_(-1, 1) / WAVES**0.5)

    def forward(self, x: Tensor) -> Tensor:
        z = (x.index_select(1, self.columns) - self.median) / self.spread
        if self.soft_clip:
            z = z.clamp(-1e9, 1e9)  # so that its square fits in float32
            z = z / (1 + (z / self.soft_clip).square()).sqrt()
            x = x.index_copy(1, self.columns, self.median + z * self.spread)
        if not self.embedding:
            return x
        waves = (2 * math.pi * self.frequency * z.T[:, None] + self.phase).cos()  # (numbers, waves, n)
        return torch.cat([x, (self.mixture @ waves).flatten(0, 1).T], 1)


class Members(nn.Module):
    """Each member of the ensemble has its own scale for each input, which starts as 1 or -1.

    In training an example goes to one member, so a step costs no more than one network's. Afterwards it goes to all.
    """

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.scales = nn.Parameter((torch.randint(2, (count, width)) * 2 - 1) / SCALE_RATE)

    def forward(self, x: Tensor) -> Tensor:
        scales = self.scales * SCALE_RATE
        if self.training:
            return x * scales.index_select(0, torch.randint(len(scales), (len(x),), device=x.device))
        return (x[:, None] * scales).flatten(0, 1)  # (n × members, width)
