"""Loads a saved model, and turns examples into probabilities. Every answer that steadfit gives comes from here."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from scipy.special import log_softmax

from steadfit.bundle.manifest import WEIGHTS, Manifest, files_hash, read_manifest
from steadfit.bundle.weights import read_weights
from steadfit.data.inputs import encode
from steadfit.data.store import Batch
from steadfit.errors import UserError
from steadfit.models.interface import Model, load_model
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
        self.manifest = manifest = read_manifest(folder)
        self.folds = _load_folds(folder, manifest, manifest.best_seed if seed is None else seed)

    def probabilities(self, batch: Batch) -> np.ndarray:
        """(n, classes), for images or typed rows."""
        return np.mean([np.exp(fold.log_probabilities(batch)) for fold in self.folds], axis=0)


def _load_folds(folder: Path, manifest: Manifest, seed: int) -> list[FoldModel]:
    damaged = UserError(f"The model in {folder} is damaged, or mixed with another. Copy it again, or run `dvc repro`.")
    if manifest.weights_hash and manifest.weights_hash != files_hash([folder / WEIGHTS]):
        raise damaged
    folds = []
    for fold, spec in enumerate(manifest.inputs):
        try:
            arrays = read_weights(folder, manifest, seed, fold)
            folds.append(FoldModel(spec, load_model(manifest.model, spec.shape, len(manifest.classes), arrays)))
        except (SafetensorError, RuntimeError):
            raise damaged from None
    return folds
