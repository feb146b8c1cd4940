"""The pieces that the dense and the convolutional network share."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from steadfit.schema.network import Activation, Init, by_layer

ACTIVATIONS: dict[Activation, type[nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "elu": nn.ELU,
    "leaky_relu": nn.LeakyReLU,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
}

LARGE_LAYER = 2**16  # weights. A smaller product gains less than it costs to hand it over.


def activation_layers(activation: Activation) -> list[nn.Module]:
    return [] if activation == "linear" else [ACTIVATIONS[activation]()]


def dense_layers(
    width: int,
    hidden: list[int],
    num_classes: int,
    activations: list[Activation],
    dropouts: list[float],
    batch_norm: bool,
) -> list[nn.Module]:
    """Flatten; then linear, batch norm, activation and dropout for each hidden layer; then the logits."""
    layers: list[nn.Module] = [nn.Flatten()]
    depth = len(hidden)
    for size, activation, dropout in zip(hidden, by_layer(activations, depth), by_layer(dropouts, depth), strict=True):
        layers.append(nn.Linear(width, size, bias=not batch_norm))
        if batch_norm:
            layers.append(nn.BatchNorm1d(size))
        layers += activation_layers(activation)
        if dropout:
            layers.append(Dropout(dropout))
        width = size
    return [*layers, nn.Linear(width, num_classes)]


@torch.no_grad()
def initialise(network: nn.Module, init: Init) -> None:
    if init.weights == "torch":
        return
    for layer in network.modules():
        if not isinstance(layer, nn.Linear | nn.Conv2d):
            continue
        match init.weights:
            case "glorot_uniform":
                nn.init.xavier_uniform_(layer.weight)
            case "he_normal":
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            case "normal":
                layer.weight.normal_(std=init.std)
            case "truncated_normal":
                nn.init.trunc_normal_(layer.weight, std=init.std, a=-2 * init.std, b=2 * init.std)
            case "zeros":
                layer.weight.zero_()
        if layer.bias is not None:
            layer.bias.fill_(init.bias)


class Dropout(nn.Dropout):
    """On the CPU it spends 16 random bits on a value. torch's own spends 64, and takes as long as a linear layer."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu):
            return super().forward(x)
        words = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        kept = words.view(torch.int16)[: x.numel()].float().ge_(self.p * 2**16 - 2**15)
        return x * kept.div_(1 - self.p).view(x.shape).to(x.dtype)


@cache
def prefers_onednn() -> bool:
    processor = torch.cpu.get_capabilities()
    has_operator = hasattr(torch.ops.mkldnn, "_linear_pointwise")  # it is private, so a later torch may lack it
    return "AMD" in processor.get("cpu_name", "") and bool(processor.get("avx512_f")) and has_operator


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`. Autograd does not follow it."""
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


def fast_products(network: nn.Module) -> AbstractContextManager[Any]:
    """In this block, a built-in network's large linear layers use the faster library.

    A user's own keeps torch's: it may recompute a layer in its backward pass, or need second derivatives.
    """
    is_built_in = type(network).__module__.startswith("steadfit.")
    gains = is_built_in and prefers_onednn() and any(_is_large(weight) for weight in network.parameters())
    return _OneDnnMode() if gains else nullcontext()


def _is_large(weight: Tensor) -> bool:
    return weight.ndim == 2 and weight.numel() >= LARGE_LAYER and weight.is_cpu


class _OneDnnMode(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not nn.functional.linear or kwargs or len(args) != 3 or not _suits(*args):
            return function(*args, **kwargs or {})
        return _Linear.apply(*args)


def _suits(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    if not _is_large(weight):
        return False
    is_plain = x.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    has_plain_bias = bias is None or (bias.shape == weight.shape[:1] and bias.is_contiguous())
    return is_plain and has_plain_bias and x.ndim > 1 and x.numel() > 0


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        return onednn_linear(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (of_x, of_weight, of_bias) = context.saved_tensors, context.needs_input_grad
        rows = gradient.contiguous().flatten(0, -2)
        return (
            onednn_linear(rows, weight.T).view(x.shape) if of_x else None,
            onednn_linear(rows.T, x.contiguous().flatten(0, -2).T) if of_weight else None,
            rows.sum(0) if of_bias else None,
        )
