"""What a network minimises for several labels."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from steadfit.errors import UserError
from steadfit.imports import scipy
from steadfit.metrics import Metric
from steadfit.schema.run import NetworkRun
from steadfit.tasks.interface import Objective, TargetTransform
from steadfit.weighting import Weights


class LabelLoss(nn.Module):
    """Binary cross-entropy, with label smoothing towards the labels' shares.

    The network's outputs count from each label's share, so that it need not first learn that most labels are rare.
    """

    shares: Tensor
    start: Tensor
    positive_weight: Tensor | None

    def __init__(self, shares: np.ndarray, smoothing: float, balanced: bool) -> None:
        super().__init__()
        self.smoothing = smoothing
        self.register_buffer("shares", torch.tensor(shares, dtype=torch.float32))
        self.register_buffer("start", torch.zeros_like(self.shares) if balanced else self.shares.logit())
        self.register_buffer("positive_weight", (1 - self.shares) / self.shares if balanced else None)

    def forward(self, logits: Tensor, y: Tensor) -> Tensor:
        smoothed = y.lerp(self.shares, self.smoothing) if self.smoothing else y
        return nn.functional.binary_cross_entropy_with_logits(
            logits + self.start, smoothed, pos_weight=self.positive_weight
        )


def label_objective(
    new_loss: Callable[..., nn.Module],
    settings: NetworkRun,
    metric: Metric,
    shares: np.ndarray,
    score: Callable[[np.ndarray, np.ndarray, Weights], float],
) -> Objective:
    """A user's own loss gets the logits and the targets as floats, both (n, labels)."""
    name = settings.loss.name
    if name in ("hinge", "squared_error"):
        raise UserError(f"`{name}` is for one class for each example. Remove it.")
    balanced = settings.class_weights == "balanced"
    if name != "cross_entropy":
        return Objective(new_loss(), None, metric, score, target_transform=TargetTransform("labels"))
    loss = LabelLoss(shares, settings.loss.label_smoothing or 0, balanced)
    start = scipy.special.logit(shares)
    return Objective(
        loss, None, metric, lambda raw, *rest: score(raw + start, *rest), start, TargetTransform("labels"), balanced
    )
