"""Losses that torch lacks."""

from torch import Tensor, nn


class SquaredError(nn.Module):
    """The squared distance between the softmax output and the one-hot label, as in early textbooks."""

    weight: Tensor | None

    def __init__(self, weight: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("weight", weight)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        errors = (logits.softmax(1) - nn.functional.one_hot(labels, logits.shape[1])).square().sum(1)
        return errors.mean() if self.weight is None else (errors * self.weight[labels]).mean()
