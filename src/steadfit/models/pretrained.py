"""A published backbone with a new last layer, to be fine-tuned from where its probe stands."""

import math
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from steadfit.models.backbone import Backbone
from steadfit.models.logistic import Logistic
from steadfit.schema.network import PretrainedSettings

SMALLEST_SIZE = 0.01  # so that weights which start near zero still move


class Pretrained(nn.Module):
    channels_last = True
    mean: Tensor
    deviation: Tensor

    def __init__(self, input_shape: tuple[int, int, int], num_classes: int, **arguments: Any) -> None:
        super().__init__()
        settings = PretrainedSettings(**arguments)
        self.backbone = Backbone(settings.backbone, input_shape[1:]).eval().requires_grad_(not settings.freeze)
        self.seen_shape, width = self.backbone.seen_shape, self.backbone.width
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))
        self.dropout, self.head = nn.Dropout(settings.dropout), nn.Linear(width, num_classes)

    def prepare(self, sample: Tensor) -> None:
        self.backbone.load_published()

    @torch.no_grad()
    def start_from(self, probe: Logistic, shift: np.ndarray | float) -> None:
        """Afterwards the logits are the probe's, plus `shift`."""
        values = (probe.mean, probe.deviation, probe.weights, probe.bias + shift)
        for own, value in zip((self.mean, self.deviation, self.head.weight, self.head.bias), values, strict=True):
            own.copy_(torch.tensor(value))

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Each layer's learning rate is in proportion to its weights, whose size differs tenfold between backbones."""
        by_power: dict[int, list[nn.Parameter]] = {}
        for weight in self.parameters():
            if weight.requires_grad:
                size = max(weight.detach().square().mean().sqrt().item(), SMALLEST_SIZE)
                by_power.setdefault(round(math.log2(size)), []).append(weight)
        return [{"params": weights, "factor": 2.0**power} for power, weights in sorted(by_power.items())]

    def unstandardised(self, features: Tensor) -> Tensor:
        """What the training images have in common is what tells them from images of other things."""
        return features * self.deviation + self.mean

    def train(self, mode: bool = True) -> Self:
        """The backbone keeps batch norm's published statistics. Those of a few new images would undo the probe."""
        super().train(mode)
        self.backbone.eval()
        return self

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.dropout((self.backbone(x).float() - self.mean) / self.deviation))
