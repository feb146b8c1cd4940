"""Losses that torch lacks."""

from torch import Tensor, nn

from steadfit.tasks.classification.objective import as_probabilities


class SquaredError(nn.Module):
    """The squared distance between the softmax output and the one-hot label, as in early textbooks."""

    weight: Tensor | None

    def __init__(self, weight: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("weight", weight)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        wanted = as_probabilities(labels, logits.shape[1])
        errors = (logits.softmax(1) - wanted).square().sum(1)
        return errors.mean() if self.weight is None else (errors * (wanted @ self.weight)).mean()


class NumberLoss(nn.Module):
    """The loss that a `TargetTransform` names. Each is 0 for a perfect answer."""

    def __init__(self, kind: str = "squared") -> None:
        super().__init__()
        self.kind = kind

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.kind == "poisson":  # the deviance. Past e¹⁰ times the mean it is linear, so a wild output can recover.
            rate = outputs.clamp(max=10).exp() * (1 + (outputs - 10).relu())
            return 2 * (rate - targets * (outputs + 1) + targets.xlogy(targets)).mean()
        return (outputs - targets).abs().mean() if self.kind == "absolute" else (outputs - targets).square().mean()
