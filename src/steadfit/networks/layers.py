"""Layers that torch lacks, and faster forms of some that it has. Like the loop, they need nothing but torch."""

import math
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

PATCH = 2  # the side of the patches that are whitened
VARIANCE_FLOOR = 5e-4  # added to each variance, so that directions of pure noise are not blown up
LARGE_LAYER = 2**16  # weights. A smaller product gains less from oneDNN than it costs to hand it over.


class Whitening(nn.Conv2d):
    """A fixed first layer. Its filters are the patches' principal components, at unit variance and with both signs."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, 2 * channels * PATCH**2, PATCH, bias=False)
        self.requires_grad_(False)

    @torch.no_grad()
    def fit(self, images: Tensor) -> None:
        patches = nn.functional.unfold(images, PATCH).transpose(1, 2).flatten(0, 1)  # (patches, channels × 2 × 2)
        variances, directions = torch.linalg.eigh((patches.T @ patches / len(patches)).double())
        filters = (directions / (variances + VARIANCE_FLOOR).sqrt()).T
        self.weight.copy_(torch.cat([filters, -filters]).view(self.weight.shape))


class Flatten(nn.Flatten):
    """Hands its gradient back channels-last, since convolutions are several times slower on mixed layouts."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training and x.requires_grad:
            x.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
        return super().forward(x)


class Dropout(nn.Dropout):
    """On the CPU it draws 16 random bits for each value. torch draws 64, which takes as long as a linear layer."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu):
            return super().forward(x)
        words = torch.empty(math.ceil(x.numel() / 4), dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.int16)[: x.numel()]  # uniform from -2**15 to 2**15
        kept = draws.float().ge_(self.p * 2**16 - 2**15)
        return x * kept.div_(1 - self.p).view(x.shape).to(x.dtype)


@cache
def prefers_onednn() -> bool:
    """torch's default, Intel's MKL, leaves AVX-512 unused on AMD processors. There oneDNN takes half of its time."""
    processor = torch.cpu.get_capabilities()
    has_operator = hasattr(torch.ops.mkldnn, "_linear_pointwise")  # it is private, so a later torch may lack it
    return "AMD" in processor.get("cpu_name", "") and bool(processor.get("avx512_f")) and has_operator


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Returns `x @ weight.T + bias`. Autograd does not follow it."""
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


def fast_products(network: nn.Module) -> AbstractContextManager[Any]:
    """In this block, a built-in network's large linear layers use oneDNN where that is faster.

    A user's network is left alone, since it may recompute a layer in its backward pass, or need second derivatives.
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
        x, weight = context.saved_tensors
        needs_x, needs_weight, needs_bias = context.needs_input_grad
        rows = gradient.contiguous().flatten(0, -2)
        return (
            onednn_linear(rows, weight.T).view(x.shape) if needs_x else None,
            onednn_linear(rows.T, x.contiguous().flatten(0, -2).T) if needs_weight else None,
            rows.sum(0) if needs_bias else None,
        )
