"""A fully connected network. With no hidden layer it is softmax regression.

On a table it can clip and embed the numbers first, after RealMLP (Holzmüller, Grinsztajn and Steinwart), and be
an ensemble that shares its layers, after TabM (Gorishniy, Kotelnikov and Babenko).
"""

import math
from typing import Any

from torch import Tensor, nn

from steadfit.models.dense_parts import Members, Numbers
from steadfit.models.layers import dense_layers, initialise
from steadfit.models.training.scaling import robust_scaling
from steadfit.schema.network import DenseSettings

MAX_EMBEDDED = 256  # a table with more numbers gets no embeddings, which would take most of the time


class Dense(nn.Sequential):
    exclusive = True  # whether its outputs go through a softmax

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, **arguments: Any) -> None:
        super().__init__()
        self.settings, self.num_classes = DenseSettings(**arguments), num_classes
        self.width = math.prod(input_shape)
        self.members = self.settings.members if self.settings.hidden else 1
        self._build(numbers=0)
        self.register_load_state_dict_pre_hook(_build_as_saved)

    def forward(self, x: Tensor) -> Tensor:
        logits = super().forward(x)
        if self.training or self.members == 1:
            return logits
        if not self.exclusive:
            return logits.unflatten(0, (-1, self.members)).mean(1)
        return logits.log_softmax(1).unflatten(0, (-1, self.members)).logsumexp(1) - math.log(self.members)

    def prepare(self, x: Tensor) -> None:
        """Finds the numbers among a table's inputs: those with more than two values."""
        if not (self.settings.soft_clip or self.settings.embedding):
            return
        columns = ((x != x.amin(0)) & (x != x.amax(0))).any(0).nonzero().flatten()
        self._build(len(columns))
        if isinstance(layer := self[0], Numbers):
            layer.columns.copy_(columns)
            for index, column in enumerate(columns):
                layer.median[index], layer.spread[index] = map(float, robust_scaling(x[:, column].numpy()))

    def _build(self, numbers: int) -> None:
        shape = self.settings
        embedding = shape.embedding if shape.hidden and numbers <= MAX_EMBEDDED else 0
        self.weighs_inputs = not (numbers and embedding) and self.members == 1  # in its first linear layer
        width = self.width + numbers * embedding
        del self[:]
        if numbers:
            self.append(Numbers(numbers, shape.soft_clip, embedding))
        if self.members > 1:
            self.append(Members(self.members, width))
        self.extend(
            dense_layers(width, shape.hidden, self.num_classes, shape.activation, shape.dropout, shape.batch_norm)
        )
        initialise(self, shape.init)


def _build_as_saved(network: Dense, arrays: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """The sizes of the layers depend on how many inputs were numbers. Weights of the right size stay in place."""
    columns = arrays.get(f"{prefix}0.columns")
    if columns is not None and not isinstance(network[0], Numbers):
        network._build(len(columns))
