"""A network of your own. Name it in a run with `model: {_target_: networks.example.Residual, width: 64}`."""

import math

from torch import Tensor, nn


class Residual(nn.Module):
    """steadfit passes `input_shape`, which is (channels, height, width) or (features,), and `num_classes`."""

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, width: int = 64) -> None:
        super().__init__()
        self.first = nn.Linear(math.prod(input_shape), width)
        self.block = nn.Sequential(nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        self.last = nn.Linear(width, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        """From a batch of scaled inputs to logits."""
        hidden = self.first(x.flatten(1))
        return self.last(hidden + self.block(hidden))
