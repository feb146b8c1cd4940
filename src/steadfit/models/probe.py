"""A frozen backbone with a logistic last layer. The features stay on disk, so memory does not limit their number."""

import time
from copy import copy
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from steadfit import paths
from steadfit.errors import reported_as
from steadfit.graph import Graph
from steadfit.imports import scipy
from steadfit.inputs.batch import Arrays, chunks, scratch_array
from steadfit.logits import log_softmax
from steadfit.models.folds import Fold, Folds
from steadfit.models.frozen.features import BATCH, Extractor, ImageExtractor
from steadfit.models.interface import Context, Estimator, Fitted, Model, ModelKind, prefixed
from steadfit.models.logistic import Logistic, Sample, fit_labels, fit_ridge
from steadfit.networks.monitor import Monitor
from steadfit.schema.model import ModelSpec
from steadfit.schema.network import PROBE, ProbeSettings
from steadfit.schema.run import Range, TorchRun
from steadfit.tasks.interface import TargetTransform
from steadfit.tasks.registry import stored_targets
from steadfit.weighting import Weights, weights_of, with_mean_one

BACKBONE, TRAINING_ANSWERS = "backbone/", "training-answers"  # the names of the run's shared arrays
STRENGTHS = (2, 8, 30, 120)  # the values of `c` to try, times the number of features
INNER_FOLDS = 5
MAX_ITERATIONS = 300
CHUNK_BYTES = 2**20
MAX_VALIDATION = 20_000  # examples that choose the penalty for a number


@dataclass(frozen=True)
class Probe(Model):
    extractor: Extractor
    head: Logistic

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return self.outputs_and_features(x)[0]

    def outputs_and_features(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features = self.extractor(x)
        return self.head.outputs(features), features

    def add_to(self, graph: Graph, x: str) -> str:
        if BACKBONE not in graph.shared:
            graph.shared[BACKBONE] = self.extractor.network.add_to(graph, x)
        return self.head.add_to(graph, graph.shared[BACKBONE])


def load_probe(spec: ModelSpec, arrays: Arrays, context: Context) -> Model:
    if context.extractor is None:
        raise RuntimeError("the backbone's weights are missing")
    return Probe(context.extractor, Logistic(**arrays))


class ProbeEstimator(Estimator):
    """It draws no random number, so all seeds of a fold get the same head."""

    extractor: Extractor
    is_random = False

    def __init__(self, spec: ModelSpec, settings: TorchRun, folds: Folds) -> None:
        from steadfit.networks.building import published_backbone  # torch and timm take seconds to import
        from steadfit.networks.hardware import choose_hardware, tune_process

        self.spec, self.folds = spec, folds
        self.store, self.task = folds.store, folds.task
        self.c = spec.arguments.get("c", "auto")  # the settings for fine-tuning have none
        self.hardware = choose_hardware(settings, np.inf, len(folds))
        x = folds[0].x
        tune_process(self.hardware.threads)
        with reported_as("model"):
            backbone = published_backbone(spec, x.shape[1:])
            self.extractor = ImageExtractor(backbone, paths.FEATURES, self.hardware.device, spec, x.shape[1:])
            self.width = self.extractor(x[:1]).shape[1]
        self.head = cache(self._fit_head)

    @cached_property
    def features(self) -> np.ndarray:
        x = np.asarray(self.store.x)
        features = scratch_array((len(x), self.width), np.float32)
        with tqdm(desc="Features", total=len(x), unit=" images", delay=2, leave=False, mininterval=1) as bar:
            for rows in chunks(len(x), 1, 4 * BATCH):
                features[rows] = self.extractor(x[rows])
                bar.update(len(x[rows]))
        return features

    def fit(self, fold: Fold, seed: int, monitor: Monitor) -> Fitted:
        began = time.perf_counter()
        head, _ = self.head(fold.number)
        decoding = self._target_transform(fold.number).decoding
        parameters = sum(array.size for array in (head.weights, head.bias, *self.extractor.arrays.values()))
        outputs = self.outputs(head, fold.val_rows), self.outputs(head, fold.sample_rows)
        return Fitted(dict(vars(head)), parameters, time.perf_counter() - began, *outputs, decoding=decoding)

    def refit(self, fold: Fold, seed: int, arrays: Arrays) -> Arrays:
        _, c = self.head(fold.number)
        rows = self.folds.with_validation(fold).train_rows
        return dict(vars(self._head_for_classes(rows, c)))

    def on(self, folds: Folds) -> Self:
        """The copy shares this estimator's backbone and features."""
        other = copy(self)
        other.folds, other.store, other.features = folds, folds.store, self.features
        other.head = cache(other._fit_head)
        return other

    def shared_arrays(self) -> Arrays:
        from steadfit.models.shares import Subset  # it imports pandas, and `configure` does without that

        arrays = prefixed(BACKBONE, self.extractor.arrays)
        if self.store.info.folds == 1 and self.task.is_single_label and not isinstance(self.store, Subset):
            arrays[TRAINING_ANSWERS] = self._training_answers()  # from which `evaluate` finds suspect labels
        return arrays

    def outputs(self, head: Logistic, rows: np.ndarray) -> np.ndarray:
        parts = chunks(len(rows), self.features[0].nbytes)
        return np.concatenate([head.outputs(self.features[rows[part]]) for part in parts]).astype(float)

    def _target_transform(self, fold: int) -> TargetTransform:
        return self.task.target_transform(self.folds.metric, self.folds.training_targets(fold).y, False)

    def _fit_head(self, fold: int) -> tuple[Logistic, float]:
        """Returns the head and its `c`, which only a head for classes needs again."""
        x = self.features
        train, val = self.store.rows("train", fold), self.store.rows("val", fold)
        if self.task.form == "classes":
            return self._best_on_validation(train, val)
        parts = _parts(x, train)
        mean, deviation = _standardising(x, parts)
        y = self._target_transform(fold).encode(self.folds.targets(fold).y)
        weights = None if self.store.weights is None else self.store.weights / self.store.weights[train].mean()

        def sample(rows: np.ndarray) -> Sample:
            return Sample(x[rows], y[rows], weights_of(weights, rows))

        if self.task.form == "labels":
            shared, per_label = np.arange(self.width), np.empty((0, self.task.width), int)
            arrays = fit_labels(sample(train), sample(val), mean, deviation, self.c, shared, per_label)
            return Logistic(mean, deviation, **arrays), 0
        return fit_ridge(map(sample, parts), sample(val[:MAX_VALIDATION]), mean, deviation, self.c), 0

    def _head_for_classes(self, rows: np.ndarray, c: float) -> Logistic:
        return fit_head(self.features, self.store.y, rows, self.task.width, c, self.store.weights)

    def _best_on_validation(self, train: np.ndarray, val: np.ndarray) -> tuple[Logistic, float]:
        """Weakens the penalty for as long as that lowers the calibrated validation loss."""
        task, targets = self.task, stored_targets(self.store, val)
        fits: list[tuple[float, Logistic, float]] = []
        for c in [strength / self.width for strength in STRENGTHS] if self.c == "auto" else [self.c]:
            head = self._head_for_classes(train, c)
            raw = self.outputs(head, val)
            outputs = task.activate(task.calibrate(raw, targets).apply(raw))
            loss = np.average(task.losses(targets.y, outputs), weights=targets.weights)
            if fits and loss >= fits[-1][0]:
                break
            fits.append((loss, head, c))
        return fits[-1][1:]

    def _training_answers(self) -> np.ndarray:
        """Returns (n, 3) from heads that did not see the example: its class, that one's chance, and its label's."""
        store, task = self.store, self.task
        whole, c = self.head(0)
        rows, val = store.rows("train"), store.rows("val")
        groups = store.groups(rows)
        part = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % INNER_FOLDS
        calibration = task.calibrate(self.outputs(whole, val), stored_targets(store, val))
        answers = np.zeros((len(rows), 3), np.float32)
        for held_out in (part == index for index in np.unique(part)):
            head = self._head_for_classes(np.concatenate([rows[~held_out], val]), c)
            chances = task.values(task.activate(calibration.apply(self.outputs(head, rows[held_out]))))
            of_label = chances[np.arange(len(chances)), store.y[rows[held_out]]]
            answers[held_out] = np.stack([chances.argmax(1), chances.max(1), of_label], axis=1)
        return answers


def _parts(x: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    return [rows[part] for part in chunks(len(rows), x[0].nbytes, CHUNK_BYTES)]


def _standardising(x: np.ndarray, parts: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    count = sum(map(len, parts))
    mean = (sum(x[part].sum(0, dtype=float) for part in parts) / count).astype(np.float32)  # type: ignore[union-attr]
    variance = sum(np.square(x[part] - mean).sum(0, dtype=float) for part in parts) / count
    # A feature that training hardly ever showed must not become huge when a new image does show it.
    return mean, np.sqrt(variance + 0.01 * np.mean(variance) + 1e-12).astype(np.float32)


def fit_head(
    x: np.ndarray, y: np.ndarray, rows: np.ndarray, classes: int, c: float, example_weights: Weights = None
) -> Logistic:
    """Fits what scikit-learn's logistic regression would on standardised features, but reads a few rows at a time."""
    parts = _parts(x, rows)
    mean, deviation = _standardising(x, parts)

    counts = np.zeros(len(y), np.float32)
    counts[rows] = with_mean_one(weights_of(example_weights, rows), len(rows))

    def unpack(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return values[classes:].reshape(classes, -1).astype(np.float32), values[:classes].astype(np.float32)

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = unpack(values)
        loss = np.square(values[classes:]).sum() / (2 * c)
        gradient, bias_gradient = weights / c, np.zeros(classes)
        scaled = (weights / deviation).T
        for part in parts:
            centred = x[part] - mean
            right = np.arange(len(part)), y[part]  # each example's true class
            log_probs = log_softmax(centred @ scaled + bias)
            errors = np.exp(log_probs)
            errors[right] -= 1
            errors *= counts[part, None]
            loss -= (counts[part] * log_probs[right]).sum(dtype=float)
            gradient += errors.T @ centred / deviation
            bias_gradient += errors.sum(0)
        return loss / len(rows), np.concatenate([bias_gradient, gradient.ravel()]) / len(rows)

    start = np.zeros(classes * (1 + len(mean)))
    options = {"maxiter": MAX_ITERATIONS, "gtol": 1e-4}
    with threadpool_limits(1):  # NumPy's and SciPy's threads would only wait for each other
        found = scipy.optimize.minimize(cost, start, jac=True, method="L-BFGS-B", options=options)
    return Logistic(mean, deviation, *unpack(found.x))


KIND = ModelKind(
    "probe",
    {PROBE: ProbeSettings},
    TorchRun,
    ProbeEstimator,
    load_probe,
    search=lambda settings: {"model.c": Range(low=0.0005, high=1.0, log=True)},
    needs_torch=lambda spec: True,
)
