"""What the rest of steadfit asks of a kind of input. Reading new files of that kind is the job of `data/read/`."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pandas as pd

from steadfit.graph import Graph
from steadfit.inputs.batch import Arrays, Batch
from steadfit.targets import Targets

Stored = TypeVar("Stored", contravariant=True)  # describes the input in a processed dataset
Spec = TypeVar("Spec")  # describes it in a model, as fitted on one fold


class Preview(NamedTuple):
    """An example on a page. An image has `pixels`, as uint8 (height, width, channels). A row has `cells`, or both."""

    name: str
    pixels: np.ndarray | None = None
    cells: Sequence[tuple[str, str]] = ()  # column and text


class InputKind(Protocol[Stored, Spec]):
    def from_store(self, x: np.ndarray, stored: Stored, read: Callable[[str], pd.DataFrame]) -> Batch:
        """The examples of x.npy. `read` gives the store's `cells` or `examples`."""

    def fit(self, stored: Stored, batch: Batch, rows: np.ndarray, targets: Targets, ignore: list[str]) -> Spec:
        """Fits the encoding on these training rows alone, whose targets are given."""

    def encode_for_fit(self, batch: Batch, spec: Spec, rows: np.ndarray, targets: Targets) -> np.ndarray:
        """Like `encode`, but no feature of a training row depends on that row's target."""
        return self.encode(batch, spec)

    def encode(self, batch: Batch, spec: Spec) -> np.ndarray:
        """What a model takes, alike in training and afterwards."""

    def encode_each(self, batch: Batch, specs: Sequence[Spec]) -> Iterator[np.ndarray]:
        return (self.encode(batch, spec) for spec in specs)

    def fingerprints(self, batch: Batch, specs: Sequence[Spec]) -> np.ndarray:
        """An int64 for each example, by which a model knows it again."""

    def preview(self, name: str, batch: Batch, cells: pd.DataFrame, row: int) -> Preview: ...

    def parts(self, spec: Spec) -> dict[str, list[int]]:
        """The named parts of an encoded example, whose importance can be measured."""
        return {}

    def fit_familiar(
        self,
        x: np.ndarray,
        features: Callable[[np.ndarray], np.ndarray],
        strata: np.ndarray,
        train: np.ndarray,
        val: np.ndarray,
    ) -> Arrays:
        """What `unfamiliar` needs beside the specs. `features` gives a model's features for a part of `x`."""
        return {}

    def unfamiliar(
        self, batch: Batch, specs: Sequence[Spec], familiar: Arrays, features: np.ndarray | None
    ) -> np.ndarray | None:
        """Whether each example lies far from those of training, or None if the model cannot tell."""

    def add_inputs(self, graph: Graph, specs: Sequence[Spec]) -> list[str]:
        """Adds the graph's inputs and `encode` as ONNX nodes. Returns the name of each fold's encoded batch."""

    def made_up(self, specs: Sequence[Spec], count: int) -> tuple[dict[str, Any], Batch]:
        """Examples to check a graph with: as its inputs, and as a batch."""


def hash_each(examples: np.ndarray) -> np.ndarray:
    digests = (hashlib.blake2b(example.tobytes(), digest_size=8).digest() for example in examples)
    return np.array([int.from_bytes(digest, signed=True) for digest in digests], np.int64)


def rounded_for_hash(numbers: np.ndarray) -> np.ndarray:
    """Rounds to about 11 digits, so that a row keeps its hash in a spreadsheet, which saves 15 of its 17.

    Each value has one spelling in bytes: an empty cell becomes infinity, and -0.0 becomes 0.0.
    """
    mantissa, exponent = np.frexp(numbers)
    rounded = np.ldexp(np.round(mantissa * 2**36), exponent - 36)
    return np.where(np.isnan(rounded), np.inf, rounded + 0.0)
