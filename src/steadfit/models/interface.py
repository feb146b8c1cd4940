"""What the rest of steadfit knows of a model, whatever its kind."""

from typing import Protocol

import numpy as np

from steadfit.schema.model import ModelSpec

Arrays = dict[str, np.ndarray]


class Model(Protocol):
    def logits(self, x: np.ndarray) -> np.ndarray:
        """(n, classes), for uint8 images (n, height, width, channels) or encoded rows (n, features)."""

    def first_layer(self) -> np.ndarray | None:
        """The weights that touch the input, if any: (units, height, width, channels) or (units, features)."""


def load_model(spec: ModelSpec, shape: tuple[int, ...], num_classes: int, arrays: Arrays) -> Model:
    """A saved model, ready to answer. `shape` is that of one example."""
    from steadfit.models.network import load_network  # torch takes a second to import

    return load_network(spec, shape, num_classes, arrays)
