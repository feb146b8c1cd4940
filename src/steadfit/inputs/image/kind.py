"""Images as an `InputKind`. A model takes their pixels as they are stored, and scales them itself."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from steadfit.graph import Graph
from steadfit.inputs.batch import Arrays, Batch
from steadfit.inputs.image.familiar import Familiar, fit_familiar
from steadfit.inputs.interface import InputKind, Preview, hash_each
from steadfit.schema.inputs import ImageInput


class Images(InputKind[ImageInput, ImageInput]):
    def from_store(self, x: np.ndarray, stored: ImageInput, read: Callable[[str], pd.DataFrame]) -> Batch:
        return x

    def fit(self, stored: ImageInput, batch: Batch, rows: np.ndarray, y: np.ndarray, ignore: list[str]) -> ImageInput:
        return stored

    def encode(self, batch: Batch, spec: ImageInput) -> np.ndarray:
        return np.asarray(batch)

    def fingerprints(self, batch: Batch, specs: Sequence[ImageInput]) -> np.ndarray:
        return hash_each(np.asarray(batch))

    def preview(self, name: str, batch: Batch, cells: pd.DataFrame, row: int) -> Preview:
        return Preview(name, pixels=np.asarray(batch)[row])

    def fit_familiar(
        self,
        x: np.ndarray,
        features: Callable[[np.ndarray], np.ndarray],
        strata: np.ndarray,
        train: np.ndarray,
        val: np.ndarray,
    ) -> Arrays:
        return fit_familiar(x, features, strata, train, val)._asdict()

    def unfamiliar(
        self, batch: Batch, specs: Sequence[ImageInput], familiar: Arrays, features: np.ndarray | None
    ) -> np.ndarray | None:
        return None if features is None else Familiar(**familiar).excludes(np.asarray(batch), features)

    def add_inputs(self, graph: Graph, specs: Sequence[ImageInput]) -> list[str]:
        graph.input("image", np.uint8, *specs[0].shape)
        return ["image"] * len(specs)

    def made_up(self, specs: Sequence[ImageInput], count: int) -> tuple[dict[str, Any], Batch]:
        random = np.random.default_rng(count)
        x = (random.integers(0, 256, (count, *specs[0].shape)) * random.random((count, 1, 1, 1))).astype(np.uint8)
        return {"image": x}, x
