"""A residual network for small images, after He, Zhang, Ren and Sun. In shapes, `n` counts the examples."""

from typing import Any

from torch import Tensor, nn

from steadfit.networks.dense import activation_layers
from steadfit.networks.layers import Flatten
from steadfit.schema.network import ResNetSettings, by_layer


class ResNet(nn.Sequential):
    channels_last = True  # asks `TorchModel` for the memory layout in which convolutions are fastest

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, **arguments: Any) -> None:
        super().__init__()
        settings = ResNetSettings(**arguments)
        width = settings.channels[0]
        stem = [*_convolution(input_shape[0], width, 3, 1, settings), *activation_layers(settings.activation)]
        self.add_module("stem", nn.Sequential(*stem))

        # Each stage after the first halves the height and the width.
        stages = zip(settings.channels, by_layer(settings.blocks, len(settings.channels)), strict=True)
        for stage, (filters, blocks) in enumerate(stages, 1):
            for block in range(1, blocks + 1):
                stride = 2 if stage > 1 and block == 1 else 1
                self.add_module(f"block{stage}-{block}", Block(width, filters, stride, settings))
                width = filters

        self.add_module("pool", nn.AdaptiveAvgPool2d(1))  # -> (n, channels, 1, 1)
        self.add_module("flatten", Flatten())
        self.add_module("output", nn.Linear(width, num_classes))  # -> (n, classes)


class Block(nn.Module):
    """Adds two convolutions' result to its input, so the gradient has a short way back to every layer."""

    def __init__(self, width: int, filters: int, stride: int, settings: ResNetSettings) -> None:
        super().__init__()
        self.first = nn.Sequential(
            *_convolution(width, filters, 3, stride, settings), *activation_layers(settings.activation)
        )
        self.second = nn.Sequential(*_convolution(filters, filters, 3, 1, settings))
        self.shortcut: nn.Module | None = nn.Identity() if settings.shortcuts else None
        if settings.shortcuts and (width, stride) != (filters, 1):
            # The same as one 1×1 convolution with a stride, on which torch 2.14 crashes with under eight channels.
            self.shortcut = nn.Sequential(nn.AvgPool2d(1, stride), *_convolution(width, filters, 1, 1, settings))
        self.activation = nn.Sequential(*activation_layers(settings.activation))

    def forward(self, x: Tensor) -> Tensor:
        skipped = 0 if self.shortcut is None else self.shortcut(x)
        return self.activation(self.second(self.first(x)) + skipped)


def _convolution(width: int, filters: int, kernel: int, stride: int, settings: ResNetSettings) -> list[nn.Module]:
    convolution = nn.Conv2d(width, filters, kernel, stride, kernel // 2, bias=not settings.batch_norm)
    return [convolution, nn.BatchNorm2d(filters)] if settings.batch_norm else [convolution]
