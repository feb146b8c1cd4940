"""The layers of a dense network with their derivatives written out, which spares a small network autograd's cost.

Each works on a stack of networks of one shape, so activations are (networks, examples, width). `backward` takes the
loss's slope in the layer's output, fills in the gradients of its weights, and gives the slope in its input.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from steadfit.models import dense_parts
from steadfit.models.constants import SCALE_RATE
from steadfit.models.products import LARGE_LAYER, onednn_linear, prefers_onednn

aten = torch.ops.aten

# From the slope in an activation's output, its input and its output, to the slope in its input.
DERIVATIVES: dict[type[nn.Module], Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    nn.ReLU: lambda slope, x, y: aten.threshold_backward.default(slope, y, 0),
    nn.GELU: lambda slope, x, y: aten.gelu_backward.default(slope, x),
    nn.SiLU: lambda slope, x, y: aten.silu_backward.default(slope, x),
    nn.ELU: lambda slope, x, y: aten.elu_backward.default(slope, 1, 1, 1, True, y),
    nn.LeakyReLU: lambda slope, x, y: aten.leaky_relu_backward.default(slope, x, 0.01, False),
    nn.Sigmoid: lambda slope, x, y: aten.sigmoid_backward.default(slope, y),
    nn.Tanh: lambda slope, x, y: aten.tanh_backward.default(slope, y),
}
KINDS = {nn.Flatten, nn.Linear, dense_parts.Dropout, dense_parts.Members, dense_parts.Numbers, *DERIVATIVES}

Stacked = dict[str, Tensor]  # a layer's weights, or their gradients, by name. The first axis is the network.


class Layer(Protocol):
    def forward(self, x: Tensor) -> Tensor: ...

    def backward(self, slope: Tensor) -> Any: ...


class Noise:
    """Each network draws what it would draw alone, so that it does not depend on the others of its stack."""

    def __init__(self, networks: int) -> None:
        self.generators = [torch.Generator() for _ in range(networks)]
        self.examples: list[int] = []  # in each network's batch

    def start_step(self, seeds: list[int], examples: list[int]) -> None:
        self.examples = examples
        for generator, seed in zip(self.generators, seeds, strict=True):
            generator.manual_seed(seed)

    def integers(self, counts: list[int], low: int, high: int | None) -> Tensor:
        """A row for each network, which ends in zeros if it is short."""
        rows = torch.zeros(len(counts), longest := max(counts), dtype=torch.int64)
        for row, count, generator in zip(rows.unbind(), counts, self.generators, strict=True):
            (row if count == longest else row[:count]).random_(low, high, generator=generator)
        return rows


def stacked_layer(layer: nn.Module, weights: Stacked, gradients: Stacked, noise: Noise, is_first: bool) -> Layer | None:
    """None for one that has nothing to do in a step. `is_first` is for the first layer with weights."""
    match layer:
        case nn.Linear():
            is_large = len(weights["weight"]) == 1 and layer.weight.numel() >= LARGE_LAYER
            return (LargeLinear if is_large and prefers_onednn() else Linear)(weights, gradients, is_first)
        case dense_parts.Dropout():
            return Dropout(layer, noise)
        case dense_parts.Members():
            return Members(weights, gradients, noise)
        case dense_parts.Numbers():
            return Embedding(weights, gradients) if layer.embedding else None
    return None if isinstance(layer, nn.Flatten) else Activation(layer)


class Linear:
    def __init__(self, weights: Stacked, gradients: Stacked, is_first: bool) -> None:
        self.weight, self.transposed, self.bias = weights["weight"], weights["weight"].mT, weights["bias"][:, None]
        self.of_weight, self.of_bias, self.is_first = gradients["weight"], gradients["bias"], is_first

    def forward(self, x: Tensor) -> Tensor:
        self.x = x
        return torch.baddbmm(self.bias, x, self.transposed)

    def backward(self, slope: Tensor) -> Tensor | None:
        torch.bmm(slope.mT, self.x, out=self.of_weight)
        torch.sum(slope, 1, out=self.of_bias)
        return None if self.is_first else torch.bmm(slope, self.weight)


class LargeLinear(Linear):
    """Of a single network."""

    def forward(self, x: Tensor) -> Tensor:
        self.x = x
        return onednn_linear(x, self.weight[0], self.bias[0, 0])

    def backward(self, slope: Tensor) -> Tensor | None:
        self.of_weight.copy_(onednn_linear(slope[0].T, self.x[0].T))
        torch.sum(slope, 1, out=self.of_bias)
        return None if self.is_first else onednn_linear(slope, self.transposed[0])


class Activation:
    def __init__(self, layer: nn.Module) -> None:
        self.function, self.derivative = layer.forward, DERIVATIVES[type(layer)]

    def forward(self, x: Tensor) -> Tensor:
        self.x, self.y = x, self.function(x)
        return self.y

    def backward(self, slope: Tensor) -> Tensor:
        return self.derivative(slope, self.x, self.y)


class Dropout:
    def __init__(self, layer: dense_parts.Dropout, noise: Noise) -> None:
        self.layer, self.noise = layer, noise

    def forward(self, x: Tensor) -> Tensor:
        _, examples, width = x.shape
        words = self.noise.integers(
            [self.layer.words(own * width) for own in self.noise.examples], *dense_parts.ANY_INT64
        )
        self.factors = self.layer.factors(words, examples * width).view(x.shape)
        return x * self.factors

    def backward(self, slope: Tensor) -> Tensor:
        return slope.mul_(self.factors)


class Members:
    def __init__(self, weights: Stacked, gradients: Stacked, noise: Noise) -> None:
        self.noise = noise
        self.scales, self.of_scales = weights["scales"], gradients["scales"]  # (networks, members, width)
        self.choices = torch.eye(self.scales.shape[1]) * SCALE_RATE

    def forward(self, x: Tensor) -> Tensor:
        members = self.noise.integers(self.noise.examples, 0, len(self.choices))
        self.x, self.chosen = x, torch.embedding(self.choices, members)
        self.factors = torch.bmm(self.chosen, self.scales)
        return x * self.factors

    def backward(self, slope: Tensor) -> Tensor:
        torch.bmm(self.chosen.mT, slope * self.x, out=self.of_scales)
        return slope.mul_(self.factors)


class Embedding:
    """What `Numbers` does once it has clipped them. Its input is the two results of `Numbers.clip`, side by side."""

    def __init__(self, weights: Stacked, gradients: Stacked) -> None:
        names, self.numbers = ("frequency", "phase", "mixture"), weights["phase"].shape[1]
        # Each number of each network is one matrix of a batch.
        self.frequency, self.phase, self.mixture = (weights[name].flatten(0, 1) for name in names)
        self.of_frequency, self.of_phase, self.of_mixture = (gradients[name].flatten(0, 1) for name in names)

    def forward(self, x: Tensor) -> Tensor:
        networks, examples, width = x.shape
        self.width = width - self.numbers
        self.turns = (x[..., self.width :] * (2 * math.pi)).mT.reshape(-1, 1, examples).contiguous()
        self.angles = torch.addcmul(self.phase, self.frequency, self.turns)
        self.waves = self.angles.cos()
        return torch.cat([x[..., : self.width], torch.bmm(self.mixture, self.waves).view(networks, -1, examples).mT], 2)

    def backward(self, slope: Tensor) -> None:
        slope = slope[..., self.width :].mT.contiguous().view(len(self.mixture), -1, slope.shape[1])
        torch.bmm(slope, self.waves.mT, out=self.of_mixture)
        slope = torch.bmm(self.mixture.mT, slope).mul_(self.angles.sin_().neg_())
        torch.sum(slope, 2, keepdim=True, out=self.of_phase)
        torch.sum(slope.mul_(self.turns), 2, keepdim=True, out=self.of_frequency)
