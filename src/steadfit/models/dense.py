"""A fully connected network. With no hidden layer it is softmax regression."""

import math
from typing import Any

from torch import nn

from steadfit.models.layers import dense_layers, initialise
from steadfit.schema.network import DenseSettings


class Dense(nn.Sequential):
    def __init__(self, input_shape: tuple[int, ...], num_classes: int, **arguments: Any) -> None:
        shape = DenseSettings(**arguments)
        width = math.prod(input_shape)
        super().__init__(
            *dense_layers(width, shape.hidden, num_classes, shape.activation, shape.dropout, shape.batch_norm)
        )
        initialise(self, shape.init)
