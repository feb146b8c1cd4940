"""A network as an ONNX graph, which an export holds in place of torch's weights."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from steadfit.graph import Graph
from steadfit.inputs.batch import Arrays, chunks
from steadfit.networks.encoder_files import token_numbers, tokenizer_of

ONNX = "onnx"  # among a network's arrays: the bytes of its graph
BATCH_VALUES = 2**18


@dataclass
class OnnxNetwork:
    """The graph has one input. It gives the outputs and then, unless those are features already, the features."""

    arrays: Arrays

    @cached_property
    def session(self) -> Any:
        return open_session(self.arrays[ONNX].tobytes())

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return self.outputs_and_features(x)[0]

    def outputs_and_features(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        name = self.session.get_inputs()[0].name
        parts = [self.session.run(None, {name: x[rows]}) for rows in chunks(len(x), x[0].size, BATCH_VALUES)]
        return np.concatenate([own[0] for own in parts]), np.concatenate([own[-1] for own in parts])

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
