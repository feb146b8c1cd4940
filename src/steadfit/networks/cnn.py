"""Convolutions with pooling, then fully connected layers. In shapes, `n` counts the examples."""

from typing import Any, cast

from torch import Tensor, nn

from steadfit.networks.dense import activation_layers, dense_layers, initialise
from steadfit.networks.layers import Flatten, Whitening
from steadfit.schema.network import CnnSettings, by_layer


class Cnn(nn.Sequential):
    channels_last = True  # asks `TorchModel` for the memory layout in which convolutions are fastest

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, **arguments: Any) -> None:
        settings = CnnSettings(**arguments)
        depth = len(settings.channels)
        activations = by_layer(settings.activation, depth + len(settings.hidden))
        dropouts = by_layer(settings.conv_dropout, depth)
        channels, height, width = input_shape
        layers: list[nn.Module] = []

        if settings.whiten:
            whitening = Whitening(channels)  # -> (n, 8 × channels, height - 1, width - 1)
            layers += [whitening, *activation_layers(activations[0])]
            channels = whitening.out_channels

        # Each block gives (n, filters, height // pool, width // pool), where the padding is `same`.
        for index, (kernel, padding, pool) in enumerate(settings.convolutions):
            filters = settings.channels[index]
            layers.append(nn.Conv2d(channels, filters, kernel, padding=padding, bias=not settings.batch_norm))
            # A rising activation commutes with the maximum, so pooling first gives the same for a quarter of the work.
            if pool > 1 and settings.pool_type == "max":
                layers.append(nn.MaxPool2d(pool))
            if settings.batch_norm:
                norm = nn.BatchNorm2d(filters, momentum=settings.batch_norm_momentum)
                norm.weight.requires_grad_(settings.batch_norm_scale)
                layers.append(norm)
            layers += activation_layers(activations[index])
            if pool > 1 and settings.pool_type == "average":
                layers.append(nn.AvgPool2d(pool))
            if dropouts[index]:
                layers.append(nn.Dropout(dropouts[index]))
            channels = filters

        height = settings.side_after_convolutions(height)
        width = settings.side_after_convolutions(width)
        if settings.global_pool:
            pooling = nn.MaxPool2d if settings.pool_type == "max" else nn.AvgPool2d
            layers.append(pooling((height, width)))  # -> (n, channels, 1, 1)
            height = width = 1

        layers.append(Flatten())  # -> (n, channels × height × width)
        layers += dense_layers(channels * height * width, num_classes, settings, activations[depth:])  # -> (n, classes)
        super().__init__(*layers)
        initialise(self, settings.init)
        if settings.small_output:
            output = cast(nn.Linear, self[-1])
            output.register_parameter("bias", None)
            nn.init.uniform_(output.weight, -(3**0.5) / output.in_features, 3**0.5 / output.in_features)

    def prepare(self, sample: Tensor) -> None:
        """Training calls this first, with a sample of the scaled training images."""
        if isinstance(self[0], Whitening):
            self[0].fit(sample)
