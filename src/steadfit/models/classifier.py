"""A network together with the scaling of its inputs, so that the two cannot be parted."""

import math
import pkgutil
from collections.abc import Callable
from typing import Any

import torch
from hydra.utils import instantiate
from torch import Tensor, nn

from steadfit.errors import UserError
from steadfit.own_code import is_own, own_folder
from steadfit.schema.run import Component, RunSettings


class Classifier(nn.Module):
    """Takes inputs as they are stored, (n, height, width, channels) in 0–255 or (n, features), and gives logits."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, network: nn.Module, shape: tuple[int, ...], mirror: bool) -> None:
        super().__init__()
        self.network = network
        self.mirror = mirror
        # Convolutions are faster on channels-last memory, but a network that calls `view` fails on it.
        self.channels_last = getattr(network, "channels_last", False)
        if self.channels_last:
            network.to(memory_format=torch.channels_last)
        self.register_buffer("mean", torch.zeros(shape[-1]))
        self.register_buffer("deviation", torch.ones(shape[-1]))

    def scale(self, x: Tensor) -> Tensor:
        if x.ndim == 2:
            return (x - self.mean) / self.deviation
        # Repeated along a whole row of pixels, which vectorises where three channels do not.
        mean, deviation = (values.repeat(x.shape[2], 1) for values in (self.mean, self.deviation))
        x = (
            x.to(torch.float32, copy=True).sub_(mean).div_(deviation).permute(0, 3, 1, 2)
        )  # (n, channels, height, width)
        return x if self.channels_last else x.contiguous()

    def forward(self, x: Tensor) -> Tensor:
        x = self.scale(x)
        return (self.network(x) + self.network(x.flip(3))) / 2 if self.mirror else self.network(x)


def build_classifier(settings: RunSettings, shape: tuple[int, ...], num_classes: int) -> Classifier:
    input_shape = (shape[2], shape[0], shape[1]) if len(shape) == 3 else shape
    kind = _locate(settings.model)
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):  # a saved model must not call just anything
        raise UserError(f"{settings.model.target} is not a subclass of torch.nn.Module.")
    network = partial_of(settings.model)(input_shape=input_shape, num_classes=num_classes)
    return Classifier(network, shape, settings.test_mirror)


def partial_of(component: Component) -> Callable[..., Any]:
    """The component's `_target_` with its settings bound. The caller adds what comes from the data."""
    _locate(component)  # for its clearer message
    block = {**component.arguments, "_target_": component.target}
    return instantiate(block, _partial_=True, _convert_="all", _recursive_=False)


def _locate(component: Component) -> Any:
    if is_own(component.target):
        own_folder()
    try:
        return pkgutil.resolve_name(component.target)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"The `_target_` {component.target} cannot be imported: {error}") from None


def inference_batch_size(shape: tuple[int, ...]) -> int:
    """Few enough examples for their activations to stay in the processor's cache."""
    return max(8, min(4096, 2**18 // math.prod(shape)))
