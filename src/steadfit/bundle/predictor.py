"""Loads a saved model, and turns examples into probabilities. Every answer that steadfit gives comes from here."""

from copy import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from scipy.special import log_softmax

from steadfit.bundle.manifest import WEIGHTS, Manifest, read_manifest
from steadfit.bundle.weights import read_weights
from steadfit.data.inputs import encode
from steadfit.data.store import Batch
from steadfit.errors import UserError
from steadfit.hashes import files_hash
from steadfit.models.interface import Arrays, Model, load_model
from steadfit.schema.inputs import Input


@dataclass(frozen=True)
class FoldModel:
    input: Input
    model: Model

    def log_probabilities(self, batch: Batch) -> np.ndarray:
        """float64 (n, classes)."""
        logits = self.model.logits(encode(batch, self.input))
        if not np.isfinite(logits).all():
            raise UserError(
                "The model's output is not a finite number for some examples. "
                "Look for extreme values in the data, or train it with a lower `optimizer.lr`."
            )
        return log_softmax(logits.astype(np.float64), axis=1)


class Predictor:
    """One seed's model, which is the mean of its folds' models. The default is the seed that was best on validation."""

    def __init__(self, folder: Path, seed: int | None = None) -> None:
        self.folder, self.manifest = folder, read_manifest(folder)
        expected, weights = self.manifest.weights_hash, folder / WEIGHTS
        if expected and not (weights.is_file() and files_hash([weights]) == expected):
            raise _damaged(folder)
        self.folds = _load_folds(folder, self.manifest, self.manifest.best_seed if seed is None else seed)

    def each_seed(self) -> list["Predictor"]:
        """In the order of `manifest.seeds`. The file of all their weights is not hashed again."""
        predictors = [copy(self) for _ in self.manifest.seeds]
        for predictor, seed in zip(predictors, self.manifest.seeds, strict=True):
            predictor.folds = _load_folds(self.folder, self.manifest, seed)
        return predictors

    def probabilities(self, batch: Batch) -> np.ndarray:
        """(n, classes), for images or typed rows."""
        return np.mean([np.exp(fold.log_probabilities(batch)) for fold in self.folds], axis=0)


def _load_folds(folder: Path, manifest: Manifest, seed: int) -> list[FoldModel]:
    folds = []
    for fold, spec in enumerate(manifest.inputs):
        try:
            arrays = read_weights(folder, manifest, seed, fold)
            if not manifest.weights_hash and _look_damaged(arrays, own_network=bool(manifest.model.code_hash)):
                raise _damaged(folder)
            folds.append(FoldModel(spec, load_model(manifest.model, spec.shape, len(manifest.classes), arrays)))
        except (SafetensorError, RuntimeError, FileNotFoundError):
            raise _damaged(folder) from None
    return folds


def _look_damaged(arrays: Arrays, own_network: bool) -> bool:
    """All that can be told without a hash. A user's own network may hold infinity on purpose, as in a mask."""
    return any(np.isnan(array).any() if own_network else not np.isfinite(array).all() for array in arrays.values())


def _damaged(folder: Path) -> UserError:
    return UserError(f"The model in {folder} is damaged, or mixed with another. Copy it again, or run `dvc repro`.")
