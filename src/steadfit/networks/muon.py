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
        others = {"params": [weight for weight in weights if weight.ndim != 4], "lr": adam_lr}
        super().__init__([_filters(weights, lr, momentum), others], weight_decay=0, fused=True)

    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        _move_filters(self)
        super().step(closure)


class MuonSgd(torch.optim.SGD):
    """As `Muon`, but the other weights follow SGD with Nesterov's momentum: the biases, and the linear layers.

    `decay` is the share of those weights that a step at the full rate takes away, before momentum.
    """

    def __init__(
        self,
        params: Iterable[nn.Parameter],
        lr: float,
        momentum: float,
        bias_lr: float,
        linear_lr: float,
        sgd_momentum: float,
        decay: float,
    ) -> None:
        weights = list(params)
        biases = [weight for weight in weights if weight.ndim < 2]
        linear = [weight for weight in weights if weight.ndim >= 2 and weight.ndim != 4]
        groups = [
            {"params": group, "lr": rate, "weight_decay": decay / rate}
            for group, rate in ((biases, bias_lr), (linear, linear_lr))
        ]
        super().__init__([_filters(weights, lr, momentum), *groups], momentum=sgd_momentum, nesterov=True)

    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        _move_filters(self)
        super().step(closure)


def _filters(weights: list[nn.Parameter], lr: float, momentum: float) -> dict[str, Any]:
    filters = [weight for weight in weights if weight.ndim == 4]
    if not filters:
        raise ValueError("muon needs a network with convolutions")
    return {"params": filters, "lr": lr, "momentum": momentum}


@torch.no_grad()
def _move_filters(optimizer: torch.optim.Optimizer) -> None:
    """Steps the optimizer's first group, and then drops its gradients, so that the rest of the step passes it over."""
    group = optimizer.param_groups[0]
    for weight in group["params"]:
        if weight.grad is None:
            continue
        state = optimizer.state[weight]
        if not state:
            state.update(velocity=torch.zeros_like(weight), step=torch.zeros(()))
        velocity = state["velocity"].mul_(group["momentum"]).add_(weight.grad)
        direction = orthogonalise(weight.grad.add(velocity, alpha=group["momentum"]).flatten(1))
        weight.mul_(len(weight) ** 0.5 / weight.norm()).sub_(direction.reshape(weight.shape), alpha=group["lr"])
        weight.grad = None


def orthogonalise(matrix: Tensor) -> Tensor:
    """Three Newton–Schulz steps, which push every singular value towards one and keep the singular vectors."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(3):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix
