"""The layers of a dense network that torch lacks."""

import math

import torch
from torch import Tensor, nn

from steadfit.schema.network import SCALE_RATE

WAVES = 12  # for each number
FREQUENCY = 0.3  # the deviation of the waves' first frequencies, in cycles for each interquartile range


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
