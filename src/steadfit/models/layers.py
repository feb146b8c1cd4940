"""The pieces that the dense and the convolutional network share."""

import torch
from torch import nn

from steadfit.models.dropout import Dropout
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
