"""Describes a network by passing examples through it."""

from typing import Any, NamedTuple

import torch
from tabulate import tabulate
from torch import Tensor, nn

from steadfit.bundle.manifest import Layer
from steadfit.models.classifier import Classifier

SHOWN_LAYERS = 30


class Summary(NamedTuple):
    layers: list[Layer]
    parameters: int
    multiplications: int  # for one example
    output: tuple[int, ...]


@torch.no_grad()
def summarise(classifier: Classifier, x: Tensor) -> Summary:
    names = {
        layer: name for name, layer in classifier.network.named_modules() if not any(True for _ in layer.children())
    }
    layers: dict[nn.Module, Layer] = {}
    multiplications = []

    def note(layer: nn.Module, _: Any, output: Any) -> None:
        if isinstance(output, Tensor) and not isinstance(layer, nn.Identity):
            own = sum(weight.numel() for weight in layer.parameters())
            layers[layer] = Layer(name=names[layer], kind=type(layer).__name__, output=output.shape[1:], parameters=own)
            if isinstance(layer, nn.Linear | nn.Conv2d):
                multiplications.append(output.numel() * layer.weight[0].numel() // len(x))

    for layer in names:
        layer.register_forward_hook(note)
    output = classifier.eval().network(classifier.scale(x))
    parameters = sum(weight.numel() for weight in classifier.parameters())
    return Summary(list(layers.values()), parameters, sum(multiplications), tuple(output.shape[1:]))


def layer_table(summary: Summary) -> str:
    rows = [(layer.kind, "×".join(map(str, layer.output)), f"{layer.parameters:,}") for layer in summary.layers]
    if len(rows) > SHOWN_LAYERS:
        rows[4:-4] = [(f"... {len(rows) - 8} more", "", "")]
    rows.append(("Total", "", f"{summary.parameters:,}"))
    return tabulate(rows, ["Layer", "Output", "Parameters"], colalign=("left", "right", "right"), disable_numparse=True)
