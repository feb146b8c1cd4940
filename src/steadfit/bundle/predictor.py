"""Loads a saved model, and turns examples into probabilities. Every answer that steadfit gives comes from here."""

import math
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from scipy.special import log_softmax

from steadfit.batch import Batch, chunks
from steadfit.bundle.familiar import Familiar
from steadfit.bundle.manifest import Manifest, read_manifest
from steadfit.bundle.weights import (
    BACKBONE,
    DECISION,
    FAMILIAR,
    TRAINING_ANSWERS,
    check_weights,
    damaged,
    read_shared,
    read_weights,
)
from steadfit.data.inputs import encode
from steadfit.errors import UserError
from steadfit.inputs.table.unfamiliar import unfamiliar_rows
from steadfit.models.interface import Arrays, ImageModel, Model, load_model
from steadfit.models.probe import Extractor
from steadfit.schema.inputs import Input, TableInput
from steadfit.schema.network import BUILT_IN, FORMAT_1_PRETRAINED

ANSWER_VALUES = 2**19  # examples times classes that are answered at once. A blend holds several copies of them.
GPU_WORK = 2e11  # multiplications. Two cores do as many in the few seconds that a GPU takes to start.


@dataclass(frozen=True)
class FoldModel:
    input: Input
    model: Model
    offsets: np.ndarray  # added to the log-probabilities, to choose a class

    def log_probabilities(self, batch: Batch) -> np.ndarray:
        """float64 (n, classes)."""
        return self.log_probabilities_of(encode(batch, self.input))

    def log_probabilities_of(self, encoded: np.ndarray) -> np.ndarray:
        log_probs = np.empty((len(encoded), len(self.offsets)))
        for rows in chunks(len(encoded), len(self.offsets), ANSWER_VALUES):
            log_probs[rows] = _normalised(self.model.logits(encoded[rows]))
        return log_probs


def _normalised(logits: np.ndarray) -> np.ndarray:
    if not np.isfinite(logits).all():
        raise UserError(
            "The model's output is not a finite number for some examples. "
            "Look for extreme values in the data, or train it with a lower `optimizer.lr`."
        )
    return log_softmax(logits.astype(np.float64), axis=1)


class Predictor:
    """One seed's model, which is the mean of its folds' models. The default is the seed that was best on validation."""

    def __init__(self, folder: Path, seed: int | None = None, cache: Path | None = None, examples: int = 0) -> None:
        """`cache` is a folder for the features of a frozen backbone. Enough `examples` to come earn a GPU."""
        self.folder, self.manifest = folder, read_manifest(folder)
        check_weights(folder, self.manifest)
        self.device = "best" if _is_worth_a_gpu(self.manifest, examples) else "cpu"
        backbone = read_shared(folder, self.manifest, BACKBONE)
        self.extractor = (
            Extractor(self.manifest.model, self.manifest.inputs[0].shape, backbone, cache, self.device)
            if backbone
            else None
        )
        self._load(self.manifest.best_seed if seed is None else seed)

    def _load(self, seed: int) -> None:
        self.folds = _load_folds(self.folder, self.manifest, seed, self.extractor, self.device)
        familiar = read_shared(self.folder, self.manifest, FAMILIAR) if seed == self.manifest.best_seed else {}
        self.familiar = Familiar(**familiar) if familiar else None

    def each_seed(self) -> list["Predictor"]:
        """In the order of `manifest.seeds`. The file of all their weights is not hashed again."""
        predictors = [copy(self) for _ in self.manifest.seeds]
        for predictor, seed in zip(predictors, self.manifest.seeds, strict=True):
            predictor._load(seed)
        return predictors

    def probabilities(self, batch: Batch) -> np.ndarray:
        """(n, classes), for images or typed rows."""
        mean = np.empty((len(batch), len(self.manifest.classes)))
        for rows in chunks(len(mean), mean.shape[1], ANSWER_VALUES):
            mean[rows] = np.mean([np.exp(fold.log_probabilities(batch[rows])) for fold in self.folds], axis=0)
        return mean

    def answers(self, batch: Batch) -> tuple[np.ndarray, np.ndarray | None]:
        """The probabilities, and whether each example is unfamiliar. A model of format 1 cannot tell that."""
        if tables := [spec for spec in self.manifest.inputs if isinstance(spec, TableInput)]:
            return self.probabilities(batch), unfamiliar_rows(pd.DataFrame(batch), tables)
        if self.familiar is None:
            return self.probabilities(batch), None
        logits, features = cast(ImageModel, self.folds[0].model).logits_and_features(np.asarray(batch))
        by_fold = [_normalised(logits), *(fold.log_probabilities(batch) for fold in self.folds[1:])]
        return np.exp(by_fold).mean(0), self.familiar.excludes(np.asarray(batch), features)

    @property
    def training_answers(self) -> np.ndarray | None:
        """Where they were cross-validated, for each training example: a class, its probability, and the label's."""
        return read_shared(self.folder, self.manifest, TRAINING_ANSWERS).get("")

    @property
    def decision_weights(self) -> np.ndarray:
        """By class. They are all 1, unless the dataset's metric or the run's `threshold` favours a class."""
        offsets = np.mean([fold.offsets for fold in self.folds], axis=0)
        return np.exp(offsets - offsets.max())

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The index of each predicted class."""
        return (probabilities * self.decision_weights).argmax(1)


def _is_worth_a_gpu(manifest: Manifest, examples: int) -> bool:
    """Roughly, a network uses each weight once for every 200 pixels. A user's own may not work on a GPU."""
    shape = manifest.model.image_size or manifest.inputs[0].shape
    multiplications = manifest.parameters * (math.prod(shape[:2]) / 200 if len(shape) > 1 else 1)
    may_move = (
        manifest.model.target in (*BUILT_IN, FORMAT_1_PRETRAINED) and manifest.settings.get("accelerator") != "cpu"
    )
    return may_move and multiplications * examples >= GPU_WORK


def _load_folds(
    folder: Path, manifest: Manifest, seed: int, extractor: Extractor | None, device: str
) -> list[FoldModel]:
    folds = []
    for fold, spec in enumerate(manifest.inputs):
        try:
            arrays = read_weights(folder, manifest, seed, fold)
            if not manifest.weights_hash and _look_damaged(arrays, own_network=bool(manifest.model.code_hash)):
                raise damaged(folder)
            offsets = arrays.pop(DECISION, np.zeros(len(manifest.classes)))  # format 1 has none
            model = load_model(manifest.model, spec.shape, len(offsets), arrays, extractor, device)
            folds.append(FoldModel(spec, model, offsets))
        except (SafetensorError, RuntimeError, FileNotFoundError):
            raise damaged(folder) from None
    return folds


def _look_damaged(arrays: Arrays, own_network: bool) -> bool:
    """All that can be told without a hash. A user's own network may hold infinity on purpose, as in a mask."""
    return any(np.isnan(array).any() if own_network else not np.isfinite(array).all() for array in arrays.values())
