"""Muon for convolutions, after Keller Jordan's cifar10-airbench. The Muon in torch takes matrices only."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn


class Muon(torch.optim.AdamW):
    """Moves each bank of filters along its orthogonalised gradient, and all other weights as Adam does.

    The filters are kept at unit length on average, so `lr` is the size of a step relative to them. That suits
    convolutions that batch norm follows, where the length has no effect.
    """

    def __init__(self, params: Iterable[nn.Parameter], lr: float, momentum: float, adam_lr: float) -> None:
        weights = list(params)
        filters = {"params": [weight for weight in weights if weight.ndim == 4], "lr": lr, "momentum": momentum}
        others = {"params": [weight for weight in weights if weight.ndim != 4], "lr": adam_lr}
        if not filters["params"]:
            raise ValueError("muon needs a network with convolutions")
        super().__init__([filters, others], weight_decay=0, fused=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        for weight in group["params"]:
            if weight.grad is None:
                continue
            state = self.state[weight]
            if not state:
                state.update(velocity=torch.zeros_like(weight), step=torch.zeros(()))
            velocity = state["velocity"].mul_(group["momentum"]).add_(weight.grad)
            direction = orthogonalise(weight.grad.add(velocity, alpha=group["momentum"]).flatten(1))
            weight.mul_(len(weight) ** 0.5 / weight.norm()).sub_(direction.reshape(weight.shape), alpha=group["lr"])
            weight.grad = None  # so that Adam skips it
        super().step(closure)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Three Newton–Schulz steps, which push every singular value towards one and keep the singular vectors."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(3):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix
