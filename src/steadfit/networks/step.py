"""One optimizer step: the loss, its gradients, and the update of the weights. In shapes, `n` counts the examples."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from steadfit.networks.layers import fast_products


class Step:
    def __init__(
        self, network: nn.Module, loss: nn.Module, optimizer: Optimizer, bf16_on: str | None, max_norm: float | None
    ) -> None:
        """`bf16_on` is the device, if it is to compute in bf16. `max_norm` is that of all gradients together."""
        self.network, self.loss, self.optimizer, self.max_norm = network, loss, optimizer, max_norm
        # Lightning's autocast would span many steps, and keep stale bf16 copies of the weights.
        self.arithmetic = torch.autocast(bf16_on, torch.bfloat16) if bf16_on else fast_products(network)

    def gradients(
        self, x: Tensor, y: Tensor, parts: int = 1, backward: Callable[[Tensor], Any] = Tensor.backward
    ) -> tuple[Tensor, Tensor]:
        """Leaves the batch's gradients on the weights. Returns the logits (n, outputs) and the mean loss.

        With several `parts`, only one part's activations are in memory at a time.
        """
        for group in self.optimizer.param_groups:
            for parameter in group["params"]:
                parameter.grad = None  # what zero_grad does, in a tenth of its time
        if parts == 1:
            logits, loss = self._forward(x, y)
            backward(loss)
            return logits.detach(), loss.detach()
        outputs, losses = [], []
        whole = loss_divisor(self.loss, y)
        for inputs, targets in zip(x.tensor_split(parts), y.tensor_split(parts), strict=True):
            logits, loss = self._forward(inputs, targets)
            loss = loss * (loss_divisor(self.loss, targets) / whole)
            backward(loss)
            outputs.append(logits.detach())
            losses.append(loss.detach())
        return torch.cat(outputs), torch.stack(losses).sum()

    def _forward(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        with self.arithmetic:
            logits = self.network(x).float()
        return logits, self.loss(logits, y)

    def update(self) -> None:
        if self.max_norm:
            nn.utils.clip_grad_norm_(self.network.parameters(), self.max_norm)
        self.optimizer.step()


def loss_divisor(loss: nn.Module, y: Tensor) -> Tensor | int:
    """Returns what the loss divides its sum by: the number of examples, or the sum of their classes' weights."""
    if isinstance(loss, nn.CrossEntropyLoss) and loss.weight is not None and not y.is_floating_point():
        return loss.weight[y].sum()
    return len(y)


class MovingAverage:
    """An exponential moving average of a network's weights and of batch norm's statistics.

    It is corrected as Adam's averages are, so the random initial weights have no part in it, however short the fit.
    """

    def __init__(self, network: nn.Module, decay: float) -> None:
        self.network, self.decay = network, decay
        self.names = [name for name, parameter in network.named_parameters() if parameter.requires_grad]
        self.names += [name for name, buffer in network.named_buffers() if buffer.is_floating_point()]
        self.current = self._tensors()
        self.averages = [tensor.clone() for tensor in self.current]

    def _tensors(self) -> list[Tensor]:
        tensors = dict(chain(self.network.named_parameters(), self.network.named_buffers()))
        return [tensors[name].detach() for name in self.names]

    def update(self, steps_taken: int) -> None:
        share = (1 - self.decay) / (1 - self.decay**steps_taken)  # of the newest weights
        torch._foreach_lerp_(self.averages, self.current, share)  # as torch's `get_ema_multi_avg_fn` does

    def swap(self) -> None:
        """Puts the averages into the network. A second call puts its trained weights back."""
        # The tensors are looked up anew, since Lightning moves the network to the CPU when it has finished.
        for current, average in zip(self._tensors(), self.averages, strict=True):
            held = current.clone()
            current.copy_(average)
            average.copy_(held)

    def state_dict(self) -> dict[str, Any]:
        return {"averages": self.averages}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for average, saved in zip(self.averages, state["averages"], strict=True):
            average.copy_(saved)
