"""Matrix products in float32 on the CPU, by the faster of the two libraries that come with torch.

torch's default, Intel's MKL, leaves AVX-512 unused on AMD processors. There oneDNN takes half of its time.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

LARGE_LAYER = 2**16  # weights. A smaller product gains less than it costs to hand it over.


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
