"""Convolutions with pooling, then fully connected layers."""

from typing import Any

from torch import nn

from steadfit.models.layers import activation_layers, dense_layers, initialise
from steadfit.schema.network import CnnSettings, by_layer


class Cnn(nn.Sequential):
    channels_last = True

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, **arguments: Any) -> None:
        shape = CnnSettings(**arguments)
        depth = len(shape.channels)
        activations = by_layer(shape.activation, depth + len(shape.hidden))
        channels, height, width = input_shape
        layers: list[nn.Module] = []
        for index, filters in enumerate(shape.channels):
            kernel = by_layer(shape.kernel_size, depth)[index]
            padding = by_layer(shape.padding, depth)[index]
            pool = by_layer(shape.pool, depth)[index]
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
        features = channels * shape.side_after_convolutions(height) * shape.side_after_convolutions(width)
        head = dense_layers(features, shape.hidden, num_classes, activations[depth:], shape.dropout, shape.batch_norm)
        super().__init__(*layers, *head)
        initialise(self, shape.init)
