"""A fully connected network. With no hidden layer it is softmax regression.

On a table it can first clip and embed the numbers, after RealMLP (Holzmüller, Grinsztajn and Steinwart), and be
an ensemble that shares its layers, after TabM (Gorishniy, Kotelnikov and Babenko). In shapes, `n` counts the examples.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from steadfit.networks.layers import Dropout
from steadfit.networks.torch_model import robust_scaling
from steadfit.schema.network import SCALE_RATE, Activation, DenseSettings, FromScratchSettings, Init, by_layer

ACTIVATIONS: dict[Activation, type[nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "elu": nn.ELU,
    "leaky_relu": nn.LeakyReLU,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
}
MAX_EMBEDDED = 256  # a table with more numbers gets no embeddings, which would take most of the time
WAVES = 12  # in the embedding of each number
FREQUENCY = 0.3  # the deviation of the waves' initial frequencies, in cycles for each interquartile range


class Dense(nn.Sequential):
    is_single_label = True  # whether its outputs go through a softmax

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, **arguments: Any) -> None:
        super().__init__()
        self.settings = DenseSettings(**arguments)
        self.num_inputs = math.prod(input_shape)
        self.num_classes = num_classes
        self.members = self.settings.members if self.settings.hidden else 1
        self._build(numbers=0)  # only the data tells how many inputs are numbers, so `prepare` may build it again
        self.register_load_state_dict_pre_hook(_build_as_saved)

    def _build(self, numbers: int) -> None:
        settings = self.settings
        embedding = settings.embedding if settings.hidden and numbers <= MAX_EMBEDDED else 0
        width = self.num_inputs + numbers * embedding
        del self[:]
        if numbers:
            self.append(Numbers(numbers, settings.soft_clip, embedding))  # -> (n, width)
        if self.members > 1:
            self.append(Members(self.members, width))
        self.append(nn.Flatten())  # an image becomes one row of pixels
        self.extend(dense_layers(width, self.num_classes, settings, settings.activation))  # -> (n, classes)
        initialise(self, settings.init)
        self.weighs_inputs = width == self.num_inputs and self.members == 1  # if so, the report draws those weights

    def forward(self, x: Tensor) -> Tensor:
        logits = super().forward(x)
        if self.training or self.members == 1:
            return logits  # (n, classes)
        by_example = (-1, self.members)  # (n × members, classes) -> (n, members, classes)
        if not self.is_single_label:
            return logits.unflatten(0, by_example).mean(1)
        log_probabilities = logits.log_softmax(1).unflatten(0, by_example)
        return log_probabilities.logsumexp(1) - math.log(self.members)  # the log of the members' mean probability

    def prepare(self, x: Tensor) -> None:
        """Takes a sample of the training rows, and sets up `Numbers` for the columns with more than two values."""
        if not (self.settings.soft_clip or self.settings.embedding):
            return
        is_between = (x != x.amin(0)) & (x != x.amax(0))  # (n, inputs)
        columns = is_between.any(0).nonzero().flatten()
        self._build(len(columns))
        if isinstance(self[0], Numbers):
            self[0].fit(x, columns)


def _build_as_saved(network: Dense, arrays: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Before weights are loaded into a network that was not prepared, this gives its layers their saved sizes."""
    columns = arrays.get(f"{prefix}0.columns")
    if columns is not None and not isinstance(network[0], Numbers):
        network._build(len(columns))


def dense_layers(
    width: int, num_classes: int, settings: FromScratchSettings, activations: list[Activation]
) -> list[nn.Module]:
    """Returns the hidden layers and the last one: (n, width) -> (n, classes). The CNN ends in these too."""
    depth = len(settings.hidden)
    activations = by_layer(activations, depth)
    dropouts = by_layer(settings.dropout, depth)
    layers: list[nn.Module] = []
    for size, activation, dropout in zip(settings.hidden, activations, dropouts, strict=True):
        layers.append(nn.Linear(width, size, bias=not settings.batch_norm))  # batch norm would cancel a bias
        if settings.batch_norm:
            layers.append(nn.BatchNorm1d(size))
        layers += activation_layers(activation)
        if dropout:
            layers.append(Dropout(dropout))
        width = size
    return [*layers, nn.Linear(width, num_classes)]


def activation_layers(activation: Activation) -> list[nn.Module]:
    return [] if activation == "linear" else [ACTIVATIONS[activation]()]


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
            case "dirac" if isinstance(layer, nn.Conv2d):
                # The first filters pass their input on. The rest stay random.
                nn.init.dirac_(layer.weight[: layer.in_channels])
        if layer.bias is not None:
            layer.bias.fill_(init.bias)


class Numbers(nn.Module):
    """Clips a table's numbers softly, and appends an embedding of each: learned mixtures of learned cosine waves.

    Both work in interquartile ranges from the median, so they suit any `scaling`.
    """

    columns: Tensor
    median: Tensor
    spread: Tensor

    def __init__(self, count: int, soft_clip: float, embedding: int) -> None:
        super().__init__()
        self.soft_clip, self.embedding = soft_clip, embedding
        self.register_buffer("columns", torch.zeros(count, dtype=torch.int64))
        self.register_buffer("median", torch.zeros(count))
        self.register_buffer("spread", torch.ones(count))
        if embedding:
            self.frequency = nn.Parameter(torch.randn(count, WAVES, 1) * FREQUENCY)
            self.phase = nn.Parameter(torch.rand(count, WAVES, 1) * 2 * math.pi)
            self.mixture = nn.Parameter(torch.empty(count, embedding, WAVES).uniform_(-1, 1) / WAVES**0.5)

    def fit(self, x: Tensor, columns: Tensor) -> None:
        self.columns.copy_(columns)
        for index, column in enumerate(columns):
            self.median[index], self.spread[index] = map(float, robust_scaling(x[:, column].numpy()))

    def forward(self, x: Tensor) -> Tensor:
        z = (x.index_select(1, self.columns) - self.median) / self.spread  # (n, numbers)
        if self.soft_clip:
            z = z.clamp(-1e9, 1e9)  # so that its square fits in float32
            z = z / (1 + (z / self.soft_clip).square()).sqrt()  # about z near 0, and never beyond ±soft_clip
            x = x.index_copy(1, self.columns, self.median + z * self.spread)
        if not self.embedding:
            return x
        waves = (2 * math.pi * self.frequency * z.T[:, None] + self.phase).cos()  # (numbers, waves, n)
        embedded = self.mixture @ waves  # (numbers, embedding, n)
        return torch.cat([x, embedded.flatten(0, 1).T], 1)  # (n, inputs + numbers × embedding)


class Members(nn.Module):
    """The members of the ensemble differ only here: each has a learned scale for each input, which starts as 1 or -1.

    In training an example goes to one member, so a step costs no more than one network's. Afterwards it goes to all.
    """

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        signs = torch.randint(2, (count, width)) * 2 - 1
        self.scales = nn.Parameter(signs / SCALE_RATE)  # stored smaller, so that a step moves them further

    def forward(self, x: Tensor) -> Tensor:
        scales = self.scales * SCALE_RATE  # (members, width)
        if self.training:
            chosen = torch.randint(len(scales), (len(x),), device=x.device)
            return x * scales.index_select(0, chosen)  # (n, width)
        return (x[:, None] * scales).flatten(0, 1)  # (n × members, width)
