"""A saved model, ready to answer. Every answer that steadfit gives comes from here."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from steadfit.errors import UserError
from steadfit.inputs.batch import Batch, chunks, under, without
from steadfit.inputs.registry import input_kind
from steadfit.machine import thread_map
from steadfit.models.frozen.features import ImageExtractor, TextExtractor
from steadfit.models.frozen.scorer import BESIDE, ENCODER, FrozenNetworks, Scorer
from steadfit.models.interface import Context, Model
from steadfit.models.probe import BACKBONE
from steadfit.models.registry import load_model, model_needs_torch
from steadfit.models.trained.loader import open_weights
from steadfit.models.trained.manifest import Manifest
from steadfit.models.trained.weights import DECISION, FAMILIAR, REFIT, SEEN, damaged
from steadfit.schema.inputs import Input, TableInput, is_image
from steadfit.schema.processed import SplitName
from steadfit.tasks.interface import Task
from steadfit.tasks.registry import task_of

if TYPE_CHECKING:
    from steadfit.data.store import Store

ANSWER_VALUES = 2**19  # examples times outputs that are answered at once. A blend holds several copies of them.
READ_AT_ONCE = 4096  # stored examples
SHARED_ROWS = 1024  # that one core takes at a time
GPU_WORK = 2e11  # multiplications. Two cores do as many in the few seconds that a GPU takes to start.


@dataclass(frozen=True)
class FoldModel:
    input: Input
    model: Model
    decision: np.ndarray
    task: Task
    scorer: Scorer = field(default_factory=lambda: Scorer([], []))
    in_numpy: bool = False  # if so, rows are dealt out to threads. torch and ONNX Runtime do that themselves.
    validated: Callable[[], Model] | None = None  # loads the first fit, if `model` is a refit

    def for_split(self, split: str) -> "FoldModel":
        """Returns a model that has not learnt from the validation examples, if those are the split."""
        return replace(self, model=self.validated()) if split == "val" and self.validated else self

    def encode(self, batch: Batch) -> np.ndarray:
        return self.scorer.fill(input_kind(self.input).encode(batch, self.input), batch)

    def outputs(self, batch: Batch) -> np.ndarray:
        """Returns the activated outputs, such as log-probabilities: (n, width) in float64."""
        return self.outputs_of(self.encode(batch))

    def outputs_of(self, encoded: np.ndarray) -> np.ndarray:
        width = self.task.answer_width
        outputs = np.empty((len(encoded), width))

        def answer(rows: slice) -> None:
            outputs[rows] = self.activated(self.model.outputs(encoded[rows]))

        if self.in_numpy:
            thread_map(answer, chunks(len(encoded), max(width, ANSWER_VALUES // SHARED_ROWS), ANSWER_VALUES))
        else:
            for rows in chunks(len(encoded), width, ANSWER_VALUES):
                answer(rows)
        return outputs

    def activated(self, raw: np.ndarray) -> np.ndarray:
        if not np.isfinite(raw).all():
            raise UserError(
                "The model's output is not a finite number for some examples. "
                "Look for extreme values in the data, or train it with a lower `optimizer.lr`."
            )
        return self.task.activate(raw)


class Predictor:
    """One seed's model, which is the mean of its folds' models. The default is the seed that was best on validation."""

    def __init__(
        self,
        folder: Path,
        seed: int | None = None,
        cache: Path | None = None,
        examples: int = 0,
        as_scored: bool = False,
    ) -> None:
        """`cache` is a folder for a frozen network's features. It uses a GPU if there are many `examples` to answer."""
        self.folder = folder
        self.weights = open_weights(folder, as_scored or seed is not None)
        self.weights.check()
        self.manifest = manifest = self.weights.manifest
        self.shared = self.weights.shared()
        self.task = task_of(manifest)
        spec = manifest.inputs[0]
        self.kind = input_kind(spec)
        self.device = device = "best" if _is_worth_a_gpu(manifest, examples) else "cpu"

        backbone = under(BACKBONE, self.shared)
        probe = next((each for each in manifest.specs if each.kind == "probe"), None)
        self.extractor = ImageExtractor(backbone, cache, device, probe, spec.shape) if probe and backbone else None
        encoder = beside = None
        if manifest.encoder:
            encoder = TextExtractor(under(ENCODER, self.shared), cache, device, manifest.encoder)
        if manifest.backbone and isinstance(spec, TableInput) and spec.image:
            beside = ImageExtractor(under(BESIDE, self.shared), cache, device, manifest.backbone, spec.image.shape)
        self.frozen = FrozenNetworks(encoder, beside)
        try:
            self.scorers = [
                Scorer.load(spec, self.frozen, self.shared, fold) for fold, spec in enumerate(manifest.inputs)
            ]
        except KeyError:
            raise damaged(folder) from None
        self._load(manifest.best_seed if seed is None else seed)

    def _load(self, seed: int) -> None:
        try:
            self.folds = [self._load_fold(seed, fold) for fold in range(len(self.manifest.inputs))]
        except (KeyError, RuntimeError):  # model.json describes another model
            raise damaged(self.folder) from None
        decisions = np.array([fold.decision for fold in self.folds])
        # The mean of equal numbers could be rounded to another.
        self.decision = decisions[0] if (decisions == decisions[0]).all() else decisions.mean(axis=0)
        self.familiar = under(FAMILIAR, self.shared) if seed == self.manifest.best_seed else {}

    def _load_fold(self, seed: int, fold: int) -> FoldModel:
        spec, encoding = self.manifest.model_of(fold), self.manifest.inputs[fold]
        context = Context(self.task, encoding.shape, self.extractor, self.device)
        saved = self.weights.of_fit(seed, fold)
        decision = saved.pop(DECISION)
        first_fit, refit = without(REFIT, saved), under(REFIT, saved)
        model = load_model(spec, first_fit | refit, context)
        validated = partial(load_model, spec, first_fit, context) if refit else None
        in_numpy = not model_needs_torch(spec)
        return FoldModel(encoding, model, decision, self.task, self.scorers[fold], in_numpy, validated)

    def each_seed(self) -> list["Predictor"]:
        """Returns a predictor for each of `manifest.seeds`, without hashing the file of weights again."""
        predictors = [copy(self) for _ in self.manifest.seeds]
        for predictor, seed in zip(predictors, self.manifest.seeds, strict=True):
            predictor._load(seed)
        return predictors

    def held_out(self, store: "Store", split: SplitName) -> np.ndarray:
        """Returns the outputs for that split of its dataset. Each example is answered by the fold that held it out."""
        rows, folds = store.held_out(split)
        outputs = np.empty((len(rows), self.task.answer_width), self.task.dtype)
        for number, fold in enumerate(self.folds):
            model, places = fold.for_split(split), np.flatnonzero(folds == number)
            for part in chunks(len(places), 1, READ_AT_ONCE):
                outputs[places[part]] = model.outputs(store.x.take(rows[places[part]], axis=0))
        return outputs

    def values(self, batch: Batch) -> np.ndarray:
        """Returns the folds' mean values, such as probabilities, for images or typed rows: (n, width)."""
        batch = self.scorers[0].with_features(batch)
        mean = np.empty((len(batch), self.task.answer_width))
        for rows in chunks(len(mean), self.task.answer_width, ANSWER_VALUES):
            part = batch if rows.stop >= len(mean) and not rows.start else batch[rows]  # slicing a table takes time
            each = zip(self.folds, self.kind.encode_each(part, self.manifest.inputs), strict=True)
            outputs = (fold.outputs_of(fold.scorer.fill(encoded, part)) for fold, encoded in each)
            mean[rows] = np.mean([*map(self.task.values, outputs)], axis=0)
        return self.task.answer(mean, self.decision)

    def answers(self, batch: Batch) -> dict[str, np.ndarray]:
        """Returns the task's columns, and `unfamiliar`, which holds None if the model cannot tell."""
        first = self.folds[0]
        features = None
        batch = self.scorers[0].with_features(batch)
        if self.familiar and len(batch):  # the first fold gives its features and its outputs in one pass
            raw, features = first.model.outputs_and_features(self.kind.encode(batch, first.input))
            by_fold = [first.activated(raw), *(fold.outputs(batch) for fold in self.folds[1:])]
            values = self.task.answer(self.task.values(np.array(by_fold)).mean(0), self.decision)
        else:
            values = self.values(batch)
        flags = self.kind.unfamiliar(batch, self.manifest.inputs, self.familiar, features) if len(batch) else None
        unfamiliar = np.full(len(batch), None) if flags is None else flags | first.scorer.unfamiliar(batch)
        return {**self.task.columns(values, self.task.choose(values, self.decision)), "unfamiliar": unfamiliar}

    def fingerprints(self, batch: Batch) -> np.ndarray:
        return self.kind.fingerprints(batch, self.manifest.inputs)

    @property
    def seen(self) -> np.ndarray | None:
        """The sorted fingerprints of the examples that it was trained or validated on, if it kept them."""
        return self.shared.get(SEEN)

    def has_seen(self, fingerprints: np.ndarray) -> np.ndarray:
        """Returns whether each example was trained or validated on. All are False if the model cannot tell."""
        return np.isin(fingerprints, [] if self.seen is None else self.seen)


def needs_torch(manifest: Manifest) -> bool:
    """Whether any part of the run's model answers with torch or, once it is exported, with ONNX Runtime."""
    return bool(manifest.encoder or manifest.backbone) or any(map(model_needs_torch, manifest.specs))


def _is_worth_a_gpu(manifest: Manifest, examples: int) -> bool:
    """Roughly, a network uses each weight once for every 200 pixels. A user's network may not work on a GPU."""
    shape = manifest.inputs[0].shape
    uses = math.prod(manifest.model.image_size or shape[:2]) / 200 if is_image(shape) else 1
    multiplications = manifest.parameters * uses
    is_built_in = all(spec.target.startswith("steadfit.") for spec in manifest.specs)
    may_move = is_built_in and manifest.settings.get("accelerator") != "cpu"
    return may_move and multiplications * examples >= GPU_WORK
