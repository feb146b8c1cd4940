"""A heat map from a network's gradients: the positive parts of gradient times activation, at each place of one layer.

That is LayerCAM (Jiang and others). The layer is the last convolution that still has enough places or, in a vision
transformer, the middle block. Its last blocks have mixed the places so much that Grad-CAM fails on them.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from steadfit.explain.answer import Answer, innermost
from steadfit.inputs.heads import SHARPNESS
from steadfit.models.probe import Probe
from steadfit.models.trained.predictor import FoldModel
from steadfit.networks.torch_model import TorchModel

PLACES = 7  # along a side, that the layer should have at least


def by_gradient(answer: Answer, image: np.ndarray, output: int) -> np.ndarray | None:
    """Returns a coarse heat map, or None if the network has no convolution or no gradient."""
    heads: dict[TorchModel, list[Callable[[Tensor], Tensor]]] = {}  # a frozen backbone serves all folds in one pass
    for fold in answer.folds:
        if found := _network_and_head(fold, output):
            heads.setdefault(found[0], []).append(found[1])
    try:
        maps = [_layer_cam(network, its_heads, image) for network, its_heads in heads.items()]
    except RuntimeError:
        return None
    return sum(maps) if maps else np.zeros((1, 1))  # type: ignore[return-value]


def _network_and_head(fold: FoldModel, output: int) -> tuple[Any, Callable[[Tensor], Tensor]] | None:
    """Returns the fold's network for images, and a function from that network's outputs to the evidence."""

    def evidence(raw: Tensor) -> Tensor:
        others = torch.cat([raw[:output], raw[output + 1 :]])
        return raw[output] - others.logsumexp(0) if fold.task.is_single_label else raw[output]

    if fold.input.kind == "table":  # an image beside columns counts by its head's score
        for view, head in fold.scorer.heads:
            if view.is_image and view.extractor:
                is_one_of_two = fold.task.is_single_label and fold.task.width == 2
                weights = head.weights[:, 0] * (2 * output - 1) if is_one_of_two else head.weights[:, output]
                return view.extractor.network, partial(_kernel_score, head, weights)
        return None
    model = innermost(fold.model)
    if not isinstance(model, Probe):
        return model, evidence
    mean, deviation, weights, bias = (torch.tensor(part, dtype=torch.float32) for part in vars(model.head).values())
    return model.extractor.network, lambda features: evidence(weights @ ((features - mean) / deviation) + bias)


def _kernel_score(head: Any, weights: np.ndarray, features: Tensor) -> Tensor:
    direction = nn.functional.normalize((features - torch.tensor(head.mean)) / torch.tensor(head.deviation), dim=0)
    return (SHARPNESS * (torch.tensor(head.centres).float() @ direction - 1)).exp() @ torch.tensor(weights)


@torch.enable_grad()
def _layer_cam(model: TorchModel, heads: list[Callable[[Tensor], Tensor]], image: np.ndarray) -> np.ndarray:
    layers: list[Tensor] = []  # (1, channels, rows, columns)
    blocks: list[Tensor] = []  # (1, tokens, channels)

    def keep(module: nn.Module, inputs: Any, values: Tensor) -> Tensor:
        if isinstance(module, nn.Conv2d):
            layers.append(values)
        else:
            blocks.append(inputs[0])
        return values.clone()  # since the next layer may overwrite its input

    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, nn.Conv2d | nn.LayerNorm):
                hooks.callback(module.register_forward_hook(keep).remove)
        x = model.scale(torch.tensor(image[None], device=model.mean.device)).requires_grad_()
        given = model.network(x)[0].float().cpu()
    layers = [layer for layer in layers if len(layer) == 1 and min(layer.shape[2:]) > 1]
    if not layers:
        raise RuntimeError("no convolution")
    layer = next((layer for layer in layers[::-1] if min(layer.shape[2:]) >= PLACES), layers[0])
    grid = layer.shape[2:]
    # A transformer's one convolution cuts the image into patches. Its blocks see those after a few special tokens.
    blocks = [block for block in blocks if block.ndim == 3 and 0 <= block.shape[1] - grid.numel() < 16]
    is_transformer = len(layers) == 1 and len(blocks) > 0
    if is_transformer:
        layer = blocks[len(blocks) // 2]
    (gradient,) = torch.autograd.grad(sum(head(given) for head in heads), layer)  # type: ignore[arg-type]
    found = (gradient * layer.detach())[0].relu()
    return (found.sum(1)[-grid.numel() :].view(grid) if is_transformer else found.sum(0)).cpu().numpy()
