"""Convolutions with pooling, then fully connected layers."""

from typing import Any

import torch
from torch import Tensor, nn

from steadfit.networks.layers import activation_layers, dense_layers, initialise
from steadfit.schema.network import CnnSettings, by_layer

SIDE = 2
FLOOR = 5e-4  # added to each variance, so that directions of pure noise are not blown up


class Flatten(nn.Flatten):
    """It hands its gradient back channels-last. The layers before it are several times slower on mixed layouts."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training and x.requires_grad:
            x.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
        return super().forward(x)


class Cnn(nn.Sequential):
    channels_last = True

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, **arguments: Any) -> None:
        shape = CnnSettings(**arguments)
        depth = len(shape.channels)
        activations = by_layer(shape.activation, depth + len(shape.hidden))
        channels, height, width = input_shape
        layers: list[nn.Module] = []
        if shape.whiten:
            layers += [whitening := Whitening(channels), *activation_layers(activations[0])]
            channels = whitening.out_channels
        for index, (kernel, padding, pool) in enumerate(shape.convolutions):
            filters = shape.channels[index]
            layers.append(nn.Conv2d(channels, filters, kernel, padding=padding, bias=not shape.batch_norm))
            # A rising activation commutes with the maximum, so pooling first gives the same for a quarter of the work.
            if pool > 1 and shape.pool_type == "max":
                layers.append(nn.MaxPool2d(pool))
            if shape.batch_norm:
                layers.append(nn.BatchNorm2d(filters))
            layers += activation_layers(activations[index])
            if pool > 1 and shape.pool_type == "average":
                layers.append(nn.AvgPool2d(pool))
            if dropout := by_layer(shape.conv_dropout, depth)[index]:
                layers.append(nn.Dropout(dropout))
            channels = filters
        height, width = shape.side_after_convolutions(height), shape.side_after_convolutions(width)
        if shape.global_pool:
            layers.append((nn.MaxPool2d if shape.pool_type == "max" else nn.AvgPool2d)((height, width)))
        features = channels if shape.global_pool else channels * height * width
        head = dense_layers(features, shape.hidden, num_classes, activations[depth:], shape.dropout, shape.batch_norm)
        super().__init__(*layers, Flatten(), *head[1:])
        initialise(self, shape.init)

    def prepare(self, sample: Tensor) -> None:
        if isinstance(self[0], Whitening):
            self[0].fit(sample)


class Whitening(nn.Conv2d):
    """Its filters are the principal components of 2×2 patches, at unit variance and with both signs."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, 2 * channels * SIDE**2, SIDE, bias=False)
        self.requires_grad_(False)

    @torch.no_grad()
    def fit(self, images: Tensor) -> None:
        patches = nn.functional.unfold(images, SIDE).transpose(1, 2).flatten(0, 1)  # (patches, channels × 2 × 2)
        variances, directions = torch.linalg.eigh((patches.T @ patches / len(patches)).double())
        filters = (directions / (variances + FLOOR).sqrt()).T
        self.weight.copy_(torch.cat([filters, -filters]).view(self.weight.shape))
