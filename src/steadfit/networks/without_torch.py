"""Two ways for a trained network to answer without torch, which takes longer to import than most answers take.

NumPy answers for a `Dense` network. An export holds any other network as an ONNX graph.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from steadfit.graph import Graph
from steadfit.inputs.batch import Arrays, chunks
from steadfit.logits import log_mean, log_softmax, sigmoid
from steadfit.networks.encoder_files import token_numbers, tokenizer_of
from steadfit.schema.inputs import is_image
from steadfit.schema.model import ModelSpec, unbuildable
from steadfit.schema.network import SCALE_RATE, Activation, DenseSettings, by_layer

BATCH_VALUES = 2**18  # numbers that are worked on at once, so that they stay in the processor's cache
BATCH_NORM_EPSILON = 1e-5  # torch's

ACTIVATIONS: dict[Activation, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * sigmoid(x),
    "elu": lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "linear": lambda x: x,
}
OPERATORS = {"relu": "Relu", "elu": "Elu", "leaky_relu": "LeakyRelu", "tanh": "Tanh", "linear": "Identity"}  # ONNX's
OPERATORS |= {"sigmoid": "Sigmoid", "silu": "Sigmoid"}
ONLY_IN_TORCH = ("gelu",)  # NumPy lacks the error function

Layer = dict[str, np.ndarray]  # its arrays, by torch's names

ONNX = "onnx"  # among a network's arrays: the bytes of its graph


@dataclass(frozen=True)
class DenseArrays:
    """Computes what `TorchModel` around `Dense` does in evaluation mode. It tells layers apart by their arrays."""

    spec: ModelSpec
    shape: tuple[int, ...]
    width: int
    arrays: dict[str, np.ndarray]

    def __post_init__(self) -> None:
        settings = self.settings
        sizes = [len(layer["weight"]) for layer in self._having("weight") if layer["weight"].ndim == 2]
        members = max((len(layer["scales"]) for layer in self._having("scales")), default=1)
        matches = (
            sizes == [*settings.hidden, self.width]
            and members == (settings.members if settings.hidden else 1)
            and bool(self._having("running_var")) == bool(settings.hidden and settings.batch_norm)
            and self.arrays["mean"].shape == self.shape[-1:]
        )
        if not matches:
            raise RuntimeError("the weights are not those of this network")  # the type of error that torch raises

    @cached_property
    def settings(self) -> DenseSettings:
        try:
            return DenseSettings(**self.spec.arguments)
        except ValueError as error:
            raise unbuildable(self.spec, error) from None

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return np.concatenate([self._answer(batch)[0] for batch in self._batches(x)])

    def outputs_and_features(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits, features = zip(*map(self._answer, self._batches(x)), strict=True)
        return np.concatenate(logits), np.concatenate(features)

    def first_layer(self) -> np.ndarray | None:
        if self._having("mixture") or self._having("scales"):
            return None
        shape = self.shape
        weights = self._having("weight")[0]["weight"]
        return weights.reshape(-1, shape[2], *shape[:2]).transpose(0, 2, 3, 1) if is_image(shape) else weights

    def add_to(self, graph: Graph, x: str) -> str:
        """The nodes follow `_answer`. torch's exporter would take seconds for each fold."""
        x = graph.add("Div", graph.add("Sub", graph.as_float(x), self.arrays["mean"]), self.arrays["deviation"])
        x = graph.add("Transpose", x, perm=[0, 3, 1, 2]) if is_image(self.shape) else x
        logits = self._add_forward(graph, x)
        if not self.spec.mirror:
            return logits
        mirrored = graph.add("Gather", x, np.arange(self.shape[1])[::-1].copy(), axis=3)
        return graph.add("Mean", logits, self._add_forward(graph, mirrored))

    def _add_forward(self, graph: Graph, x: str) -> str:
        x, members = graph.add("Flatten", x), 1
        for layer in self._having("columns"):
            x = self._add_numbers(graph, x, layer)
        for layer in self._having("scales"):
            members, width = layer["scales"].shape
            x = graph.add("Mul", graph.add("Unsqueeze", x, np.array([1])), layer["scales"] * SCALE_RATE)
            x = graph.add("Reshape", x, np.array([-1, width]))
        activations = iter([*by_layer(self.settings.activation, len(self.settings.hidden)), "linear"])
        for layer in self._having("weight"):
            if "running_var" in layer:
                x = graph.add("Mul", graph.add("Sub", x, layer["running_mean"]), _batch_norm_factor(layer))
            else:
                x = graph.add("MatMul", x, layer["weight"].T.copy())
            if "bias" in layer:
                x, activation = graph.add("Add", x, layer["bias"]), next(activations)
                activated = graph.add(OPERATORS[activation], x)
                x = graph.add("Mul", x, activated) if activation == "silu" else activated
        if members == 1:
            return x
        x, over_members = graph.add("Reshape", x, np.array([-1, members, self.width])), np.array([1])
        if not self.spec.is_single_label:
            return graph.add("ReduceMean", x, over_members, keepdims=0)
        total = graph.add("ReduceLogSumExp", graph.add("LogSoftmax", x), over_members, keepdims=0)
        return graph.add("Sub", total, _single(math.log(members)))

    def _add_numbers(self, graph: Graph, x: str, layer: Layer) -> str:
        columns, inputs = layer["columns"], math.prod(self.shape)
        z = graph.add(
            "Div", graph.add("Sub", graph.add("Gather", x, columns, axis=1), layer["median"]), layer["spread"]
        )
        if limit := self.settings.soft_clip:
            z = graph.add("Clip", z, _single(-1e9), _single(1e9))
            ratio = graph.add("Div", z, _single(limit))
            z = graph.add("Div", z, graph.add("Sqrt", graph.add("Add", graph.add("Mul", ratio, ratio), _single(1))))
            clipped = graph.add("Add", graph.add("Mul", z, layer["spread"]), layer["median"])
            places = np.arange(inputs)
            places[columns] = inputs + np.arange(len(columns))
            x = graph.add("Gather", graph.add("Concat", x, clipped, axis=1), places, axis=1)
        if "mixture" not in layer:
            return x
        frequency, phase, mixture = (layer[name].swapaxes(1, 2).copy() for name in ("frequency", "phase", "mixture"))
        angles = graph.add("Mul", graph.add("Unsqueeze", z, np.array([2, 3])), 2 * math.pi * frequency)
        waves = graph.add("Cos", graph.add("Add", angles, phase))  # (n, numbers, 1, waves)
        return graph.add("Concat", x, graph.add("Flatten", graph.add("MatMul", waves, mixture)), axis=1)

    @cached_property
    def _layers(self) -> list[Layer]:
        layers: dict[int, Layer] = {}
        for name in self.arrays.keys() - {"mean", "deviation"}:
            _, index, key = name.split(".")  # such as network.3.weight
            layers.setdefault(int(index), {})[key] = self.arrays[name]
        return [layers[index] for index in sorted(layers)]

    def _having(self, name: str) -> list[Layer]:
        return [layer for layer in self._layers if name in layer]

    def _batches(self, x: np.ndarray) -> list[np.ndarray]:
        widest = max(max(layer["weight"].shape) for layer in self._having("weight"))
        size = max(32, BATCH_VALUES // (widest * self.settings.members))
        return [np.asarray(x[start : start + size]) for start in range(0, len(x), size)]

    @np.errstate(over="ignore", invalid="ignore")  # the caller refuses logits that are not finite
    def _answer(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = (x.astype(np.float32) - self.arrays["mean"]) / self.arrays["deviation"]
        x = x.transpose(0, 3, 1, 2) if is_image(self.shape) else x
        logits, features = self._forward(x)
        if self.spec.mirror:
            mirrored, features = self._forward(x[..., ::-1])
            logits = (logits + mirrored) / 2
        return logits, features

    def _forward(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the logits, and the features that the last layer weighs."""
        examples = len(x)
        x = x.reshape(examples, -1)
        for layer in self._having("columns"):
            x = self._numbers(x, layer)
        for layer in self._having("scales"):
            x = (x[:, None] * (layer["scales"] * SCALE_RATE)).reshape(-1, x.shape[1])  # (n × members, width)
        *hidden, last = self._having("weight")
        activations = iter(by_layer(self.settings.activation, len(self.settings.hidden)))
        for layer in hidden:
            if "running_var" in layer:
                x = (x - layer["running_mean"]) * _batch_norm_factor(layer)
            else:
                x = x @ layer["weight"].T
            if "bias" in layer:  # a linear layer has none where batch norm follows it
                x = ACTIVATIONS[next(activations)](x + layer["bias"])
        logits = x @ last["weight"].T + last["bias"]
        members = len(logits) // examples
        if members == 1:
            return logits, x
        features = x.reshape(examples, members, -1).mean(1)
        if not self.spec.is_single_label:
            return logits.reshape(examples, members, -1).mean(1), features
        by_member = log_softmax(logits).reshape(examples, members, -1).swapaxes(0, 1)
        return log_mean(by_member, np.full(members, 1 / members, np.float32)), features

    def _numbers(self, x: np.ndarray, layer: Layer) -> np.ndarray:
        z = (x[:, layer["columns"]] - layer["median"]) / layer["spread"]
        if limit := self.settings.soft_clip:
            z = z.clip(-1e9, 1e9)
            z = z / np.sqrt(1 + np.square(z / limit))
            x[:, layer["columns"]] = layer["median"] + z * layer["spread"]
        if "mixture" not in layer:
            return x
        waves = np.cos(2 * math.pi * layer["frequency"] * z.T[:, None] + layer["phase"])
        return np.hstack([x, (layer["mixture"] @ waves).reshape(-1, len(x)).T])


def _batch_norm_factor(layer: Layer) -> np.ndarray:
    return layer["weight"] / np.sqrt(layer["running_var"] + BATCH_NORM_EPSILON)


def _single(number: float) -> np.ndarray:
    return np.array(number, np.float32)


@dataclass
class OnnxNetwork:
    """The graph takes one input. Its first output is the network's, and its last is the features."""

    arrays: Arrays

    @cached_property
    def session(self) -> Any:
        return open_session(self.arrays[ONNX].tobytes())

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return self.outputs_and_features(x)[0]

    def outputs_and_features(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        name = self.session.get_inputs()[0].name
        parts = [self.session.run(None, {name: x[rows]}) for rows in chunks(len(x), x[0].size, BATCH_VALUES)]
        return np.concatenate([part[0] for part in parts]), np.concatenate([part[-1] for part in parts])

    def first_layer(self) -> None:
        return None

    def add_to(self, graph: Graph, x: str) -> str:
        return graph.add(self.as_onnx(), x)

    def as_onnx(self) -> Any:
        from onnx import load_from_string

        return load_from_string(self.arrays[ONNX].tobytes())


class OnnxEncoder(OnnxNetwork):
    @cached_property
    def tokenizer(self) -> Any:
        return tokenizer_of(self.arrays)

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return super().outputs(token_numbers(self.tokenizer, x))


def open_session(graph: bytes) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # some Windows builds do not read the variable that the command sets
    return onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
