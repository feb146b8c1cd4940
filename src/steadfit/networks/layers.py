"""The pieces that the dense and the convolutional network share."""

import torch
from torch import Tensor, nn

from steadfit.schema.network import Activation, Init, by_layer

ACTIVATIONS: dict[Activation, type[nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "elu": nn.ELU,
    "leaky_relu": nn.LeakyReLU,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
}


def activation_layers(activation: Activation) -> list[nn.Module]:
    return [] if activation == "linear" else [ACTIVATIONS[activation]()]


def dense_layers(
    width: int,
    hidden: list[int],
    num_classes: int,
    activations: list[Activation],
    dropouts: list[float],
    batch_norm: bool,
) -> list[nn.Module]:
    """Flatten; then linear, batch norm, activation and dropout for each hidden layer; then the logits."""
    layers: list[nn.Module] = [nn.Flatten()]
    depth = len(hidden)
    for size, activation, dropout in zip(hidden, by_layer(activations, depth), by_layer(dropouts, depth), strict=True):
        layers.append(nn.Linear(width, size, bias=not batch_norm))
        if batch_norm:
            layers.append(nn.BatchNorm1d(size))
        layers += activation_layers(activation)
        if dropout:
            layers.append(Dropout(dropout))
        width = size
    return [*layers, nn.Linear(width, num_classes)]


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
        if layer.bias is not None:
            layer.bias.fill_(init.bias)


class Dropout(nn.Dropout):
    """On the CPU it spends 16 random bits on a value. torch's own spends 64, and takes as long as a linear layer."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu):
            return super().forward(x)
        words = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        kept = words.view(torch.int16)[: x.numel()].float().ge_(self.p * 2**16 - 2**15)
        return x * kept.div_(1 - self.p).view(x.shape).to(x.dtype)
