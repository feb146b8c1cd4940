"""A neural network as a model: its layers together with the scaling of their inputs."""

import logging
import math
import warnings
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from steadfit.errors import UserError
from steadfit.graph import OPSET, Graph
from steadfit.networks.layers import fast_products

# Input numbers that are answered at once. On the CPU their activations stay in its cache, and a GPU is kept busy.
CPU_BATCH_VALUES, GPU_BATCH_VALUES = 2**18, 2**22

SAMPLE_VALUES = 2**21  # enough pixels to know a channel's mean and deviation to three digits


class TorchModel(nn.Module):
    """A network as a `Model`. It takes inputs as they are stored, and scales them itself."""

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        network: nn.Module,
        shape: tuple[int, ...],
        mirror: bool,
        size: tuple[int, int] | None = None,
        shifts: bool = False,
    ) -> None:
        super().__init__()
        self.network = network
        self.shape = shape  # of one stored example
        self.mirror = mirror  # whether to average the outputs for an image and its mirror image
        self.shifts = shifts  # whether to average them with those of the image moved by a pixel each way
        self.size = size  # to which images are resized first
        self.takes_images = len(shape) == 3  # as the schema's `is_image`, whose module needs pydantic
        self.resized_shape = (*size, shape[2]) if size else shape
        # Convolutions are faster on channels-last memory, but a network that calls `view` fails on it.
        self.channels_last = getattr(network, "channels_last", False)
        if self.channels_last:
            for tensor in (*network.parameters(), *network.buffers()):
                if tensor.ndim == 4:  # `network.to` would fail on the weights of a 3-D convolution
                    tensor.data = tensor.data.to(memory_format=torch.channels_last)
        # The most numbers that an example comes to once it is resized, here or by the network itself.
        self.seen_values = max(math.prod(self.resized_shape), math.prod(getattr(network, "seen_shape", ())))
        self.register_buffer("mean", torch.zeros(shape[-1]))
        self.register_buffer("deviation", torch.ones(shape[-1]))

    def scale(self, x: Tensor) -> Tensor:
        """Returns the network's input: (n, features), or (n, channels, height, width) for images."""
        if not self.takes_images:
            return (x - self.mean) / self.deviation
        # Repeated along a whole row of pixels, which vectorises where three channels do not.
        mean, deviation = (values.repeat(x.shape[2], 1) for values in (self.mean, self.deviation))
        x = x.to(torch.float32, copy=True).sub_(mean).div_(deviation).permute(0, 3, 1, 2)  # channels first
        if self.size and x.shape[2:] != self.size:
            x = resize(x, self.size)
        return x if self.channels_last else x.contiguous()

    def forward(self, x: Tensor) -> Tensor:
        x = self.scale(x)
        if not self.shifts:
            return self.logits(x)
        padded = nn.functional.pad(x, (1, 1, 1, 1), "replicate")
        moved = self.logits(padded[..., :-2, :-2].contiguous()) + self.logits(padded[..., 2:, 2:].contiguous())
        return self.logits(x) / 2 + moved / 4

    def logits(self, x: Tensor) -> Tensor:
        """Takes inputs that are scaled already. It leaves out the shifts, which would slow each epoch's validation."""
        return (self.network(x) + self.network(x.flip(3))) / 2 if self.mirror else self.network(x)

    @torch.inference_mode()
    def outputs(self, x: np.ndarray) -> np.ndarray:
        with fast_products(self.network):
            return torch.cat([self(batch) for batch in self._batches(x)]).cpu().numpy()

    @torch.inference_mode()
    def outputs_and_features(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with fast_products(self.network):
            outputs, features = zip(*map(_WithFeatures(self), self._batches(x)), strict=True)
        return torch.cat(outputs).cpu().numpy(), torch.cat(features).cpu().numpy()

    def batch_size(self, device: str) -> int:
        """How many examples to answer at once."""
        values = max(math.prod(self.shape), self.seen_values)
        most = max(1, min(4096, GPU_BATCH_VALUES // values))
        return min(most, max(8, CPU_BATCH_VALUES // values)) if device == "cpu" else most

    def _batches(self, x: np.ndarray) -> Iterator[Tensor]:
        size = self.batch_size(self.mean.device.type)
        return (torch.tensor(x[start : start + size], device=self.mean.device) for start in range(0, len(x), size))

    def first_layer(self) -> np.ndarray | None:
        shape = self.resized_shape
        layer = next((layer for layer in self.network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)), None)
        if layer is None or not getattr(self.network, "weighs_inputs", True):
            return None
        weights = layer.weight.detach().cpu().numpy()
        if weights.ndim == 4:
            return weights.transpose(0, 2, 3, 1) if self.takes_images and weights.shape[1] in (1, 3) else None
        if weights.shape[1] != math.prod(shape):  # a user's network need not take the input as it is
            return None
        return weights.reshape(-1, shape[2], *shape[:2]).transpose(0, 2, 3, 1) if self.takes_images else weights

    def add_to(self, graph: Graph, x: str) -> str:
        return graph.add(self.as_onnx(), x)

    def as_onnx(self, with_features: bool = False) -> Any:
        example = torch.zeros(2, *self.shape, dtype=torch.uint8 if self.takes_images else torch.float32)
        return as_onnx(_WithFeatures(self) if with_features else self, example, {0: torch.export.Dim("batch")})

    def weights(self) -> dict[str, Tensor]:
        """Returns a copy of the weights, on the CPU."""
        plain: dict[str, Any] = {"memory_format": torch.contiguous_format, "copy": True}
        return {name: tensor.to("cpu", **plain) for name, tensor in self.state_dict().items()}


def as_onnx(network: nn.Module, example: Tensor, dimensions: dict[int, Any]) -> Any:
    """Returns the network as an ONNX model. `dimensions` are the axes of the input whose size may vary."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            options: dict[str, Any] = {"dynamic_shapes": (dimensions,), "verbose": False}
            program: Any = torch.onnx.export(network, (example,), opset_version=OPSET, **options)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise UserError(f"torch cannot export this network to ONNX: {cause}") from None
    model = program.model_proto
    for node in chain(model.graph.node, *(function.node for function in model.functions)):
        del node.metadata_props[:]  # stack traces, with this machine's paths
    return model


class _WithFeatures(nn.Module):
    """The features are what the last linear layer is given, or the outputs if the network ends another way."""

    def __init__(self, model: TorchModel) -> None:
        super().__init__()
        self.model = model
        self.training = False

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        with _LastLinear() as last:
            outputs = self.model(x)
        features = last.input.flatten(1) if last.input.shape[:1] == x.shape[:1] else outputs
        return outputs, getattr(self.model.network, "unstandardised", torch.clone)(features)


class _LastLinear(TorchFunctionMode):
    """Records the input of the last linear layer. Unlike a hook on a layer, it sees no other thread's calls."""

    input = torch.zeros(())

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is nn.functional.linear and args and args[0].ndim > 1:
            self.input = args[0]
        return function(*args, **kwargs or {})


def resize(x: Tensor, size: tuple[int, int]) -> Tensor:
    return nn.functional.interpolate(x, size, mode="bilinear", antialias=True)


def sample(x: np.ndarray, rows: np.ndarray, seen_values: int = 0) -> np.ndarray:
    """Returns evenly spaced examples with about `SAMPLE_VALUES` numbers, also once resized to `seen_values` each."""
    return x[rows[:: max(1, len(rows) * max(x[0].size, seen_values) // SAMPLE_VALUES)]]


def fit_scaling(x: np.ndarray, rows: np.ndarray, scaling: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns what to subtract from each channel or column, and what to divide it by. Only these rows decide."""
    width = x.shape[-1]
    has_pixels = x.ndim == 4
    if scaling == "none":
        return np.zeros(width), np.ones(width)
    if scaling == "unit" and has_pixels:
        return np.zeros(width), np.full(width, 255.0)
    values = sample(x, rows).reshape(-1, width) if has_pixels else x[rows]
    if scaling == "unit":
        spread = np.ptp(values, 0)
        return values.min(0), np.where(spread > 0, spread, 1)

    mean, deviation = values.mean(0, dtype=np.float64), values.std(0, dtype=np.float64)
    only_centred = deviation == 0
    if not has_pixels:  # dividing a yes/no column by its deviation would make a rare category huge
        only_centred |= ((values == 0) | (values == 1)).all(0)
    if scaling == "robust":
        for column in np.flatnonzero(~only_centred):
            mean[column], deviation[column] = robust_scaling(values[:, column])
    return mean, np.where(only_centred, 1, deviation)


def robust_scaling(values: np.ndarray) -> tuple[float, float]:
    """Returns the median and the interquartile range. Where that range is 0, the deviation stands in for it."""
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
    return median, high - low or values.std(dtype=np.float64)
