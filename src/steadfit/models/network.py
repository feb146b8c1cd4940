"""A neural network as a model: its layers together with the scaling of their inputs."""

import math
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from steadfit import paths
from steadfit.errors import UserError
from steadfit.models.backbone import Backbone
from steadfit.models.own_code import is_own, own_code_hash, own_folder
from steadfit.schema.model import ModelSpec
from steadfit.schema.network import BUILT_IN, FORMAT_1_PRETRAINED


class Classifier(nn.Module):
    """Takes inputs as they are stored, (n, height, width, channels) in 0–255 or (n, features), and gives logits."""

    mean: Tensor
    deviation: Tensor

    def __init__(
        self, network: nn.Module, shape: tuple[int, ...], mirror: bool, size: tuple[int, int] | None = None
    ) -> None:
        super().__init__()
        self.network, self.shape, self.mirror, self.size = network, shape, mirror, size
        # Convolutions are faster on channels-last memory, but a network that calls `view` fails on it.
        self.channels_last = getattr(network, "channels_last", False)
        if self.channels_last:
            network.to(memory_format=torch.channels_last)
        self.register_buffer("mean", torch.zeros(shape[-1]))
        self.register_buffer("deviation", torch.ones(shape[-1]))

    def scale(self, x: Tensor) -> Tensor:
        if x.ndim == 2:
            return (x - self.mean) / self.deviation
        # Repeated along a whole row of pixels, which vectorises where three channels do not.
        mean, deviation = (values.repeat(x.shape[2], 1) for values in (self.mean, self.deviation))
        x = x.to(torch.float32, copy=True).sub_(mean).div_(deviation).permute(0, 3, 1, 2)  # channels first
        if self.size and x.shape[2:] != self.size:
            x = resize(x, self.size)
        return x if self.channels_last else x.contiguous()

    def forward(self, x: Tensor) -> Tensor:
        x = self.scale(x)
        return (self.network(x) + self.network(x.flip(3))) / 2 if self.mirror else self.network(x)

    @torch.inference_mode()
    def logits(self, x: np.ndarray) -> np.ndarray:
        return torch.cat([self(batch).cpu() for batch in self._batches(x)]).numpy()

    @torch.inference_mode()
    def logits_and_features(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features are what the last linear layer is given, or the logits if the network ends another way."""
        logits, features = [], []
        for batch in self._batches(x):
            with _LastLinear() as last:
                logits.append(self(batch))
            features.append(last.input.flatten(1) if last.input.shape[:1] == batch.shape[:1] else logits[-1])
        restore = getattr(self.network, "unstandardised", torch.as_tensor)
        return torch.cat(logits).cpu().numpy(), restore(torch.cat(features)).cpu().numpy()

    def _batches(self, x: np.ndarray) -> Iterator[Tensor]:
        size = inference_batch_size(self.shape)
        return (torch.tensor(x[start : start + size], device=self.mean.device) for start in range(0, len(x), size))

    def first_layer(self) -> np.ndarray | None:
        shape = (*self.size, self.shape[2]) if self.size else self.shape
        layer = next((layer for layer in self.network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)), None)
        if layer is None or not getattr(self.network, "weighs_inputs", True):
            return None
        weights = layer.weight.detach().numpy()
        if weights.ndim == 4:
            return weights.transpose(0, 2, 3, 1) if len(shape) == 3 and weights.shape[1] in (1, 3) else None
        if weights.shape[1] != math.prod(shape):  # a user's own network need not take the input as it is
            return None
        return weights.reshape(-1, shape[2], *shape[:2]).transpose(0, 2, 3, 1) if len(shape) == 3 else weights


class _LastLinear(TorchFunctionMode):
    """Unlike a hook on a layer, this sees only its own thread's calls."""

    input = torch.zeros(())

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is nn.functional.linear and args and args[0].ndim > 1:
            self.input = args[0]
        return function(*args, **kwargs or {})


def resize(x: Tensor, size: tuple[int, int]) -> Tensor:
    return nn.functional.interpolate(x, size, mode="bilinear", antialias=True)


def published_backbone(spec: ModelSpec, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """The arrays for `frozen_backbone`."""
    backbone = Backbone(spec.arguments["backbone"], spec.image_size or (shape[0], shape[1]))
    backbone.load_published()
    return {name: tensor.contiguous().numpy() for name, tensor in backbone.state_dict().items()}


def frozen_backbone(spec: ModelSpec, shape: tuple[int, ...], arrays: dict[str, np.ndarray]) -> Classifier:
    """Its outputs are features."""
    backbone = Backbone(spec.arguments["backbone"], spec.image_size or (shape[0], shape[1]))
    backbone.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    classifier = Classifier(backbone, shape, mirror=False, size=spec.image_size)
    classifier.deviation.fill_(255)
    return classifier.eval()


def build_classifier(spec: ModelSpec, shape: tuple[int, ...], num_classes: int) -> Classifier:
    input_shape = (shape[2], *(spec.image_size or shape[:2])) if len(shape) == 3 else shape
    kind = _locate(spec.target)
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):  # a saved model must not call just anything
        raise UserError(f"{spec.target} is not a subclass of torch.nn.Module.")
    network = bind(spec.target, spec.arguments)(input_shape=input_shape, num_classes=num_classes)
    return Classifier(network, shape, spec.mirror, spec.image_size)


def load_network(
    spec: ModelSpec, shape: tuple[int, ...], num_classes: int, arrays: dict[str, np.ndarray]
) -> Classifier:
    """In float32 on the CPU."""
    if is_own(spec.target) and spec.code_hash != own_code_hash(spec.target):
        raise UserError(
            f"The code of {spec.target} has changed since this model was trained, so its answers could differ. "
            "Undo the edit, or run `dvc repro` to train it again."
        )
    if not _may_import(spec.target):
        raise UserError(
            f"This model needs the class {spec.target}, and importing that would run its code. "
            f"If you trust it, use the model in a project whose {paths.PARAMS} names that `_target_`."
        )
    try:
        classifier = build_classifier(spec, shape, num_classes)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"{spec.target} cannot be built as this model describes it: {str(error).splitlines()[0]}"
        ) from None
    classifier.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    return classifier.eval()


def _may_import(target: str) -> bool:
    """Models get passed around, so one may name only steadfit's code, code that is loaded already, or the project's."""
    module = target.rpartition(".")[0]
    if target in (*BUILT_IN, FORMAT_1_PRETRAINED) or is_own(target) or module in sys.modules:
        return True
    settings = [*Path().glob(paths.PARAMS.name), *paths.CONF.rglob("*.yaml")]
    return any(target in re.findall(r"[\w.]+", path.read_text("utf-8", "replace")) for path in settings if module)


def bind(target: str, arguments: dict[str, Any]) -> Callable[..., Any]:
    """A `_target_` with its settings bound. The caller adds what comes from the data."""
    return partial(_locate(target), **arguments)


def _locate(target: str) -> Any:
    if is_own(target):
        own_folder()
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"The `_target_` {target} cannot be imported: {error}") from None


def inference_batch_size(shape: tuple[int, ...]) -> int:
    """Few enough examples for their activations to stay in the processor's cache."""
    return max(8, min(4096, 2**18 // math.prod(shape)))
