"""Fits the last layer on a frozen backbone's features. They stay on disk, so memory does not limit their number."""

from functools import cache, cached_property

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from steadfit import paths
from steadfit.batch import chunks
from steadfit.data.store import Store
from steadfit.metrics import score
from steadfit.models.logistic import Logistic
from steadfit.models.network import published_backbone
from steadfit.models.probe import BATCH, Extractor
from steadfit.schema.model import ModelSpec
from steadfit.train.calibration import fit_scale
from steadfit.train.hardware import Hardware
from steadfit.train.runtime import tune_process
from steadfit.train.scratch import scratch_array

STRENGTHS = (2, 8, 30, 120)  # the values of `c` to try, times the number of features
INNER_FOLDS = 5
MAX_ITERATIONS = 300
CHUNK_BYTES = 2**20


class ProbeTrainer:
    """It draws no random number, so all seeds of a fold get the one head."""

    def __init__(self, spec: ModelSpec, store: Store, hardware: Hardware) -> None:
        self.store, self.c = store, spec.arguments.get("c", "auto")
        shape = store.x.shape[1:]
        self.extractor = Extractor(spec, shape, published_backbone(spec, shape), paths.FEATURES, hardware.device)
        self.parameters = sum(array.size for array in self.extractor.arrays.values())
        tune_process(hardware.threads)
        self.width = self.extractor(np.asarray(store.x[:1])).shape[1]
        self._fit = cache(self._fit_fold)

    @cached_property
    def features(self) -> np.ndarray:
        x = np.asarray(self.store.x)
        features = scratch_array((len(x), self.width), np.float32)
        with tqdm(desc="Features", total=len(x), unit=" images", delay=2, leave=False, mininterval=1) as bar:
            for rows in chunks(len(x), 1, 4 * BATCH):
                features[rows] = self.extractor(x[rows])
                bar.update(len(x[rows]))
        return features

    def head(self, fold: int) -> Logistic:
        return self._fit(fold)[0]

    def _fit_fold(self, fold: int) -> tuple[Logistic, float]:
        """The head, and the `c` that gave it: that with the lowest validation loss once calibrated."""
        rows, val = self.store.rows("train", fold), self.store.rows("val", fold)
        values = [strength / self.width for strength in STRENGTHS] if self.c == "auto" else [self.c]
        fits: list[tuple[float, Logistic, float]] = []
        for c in values:
            head = fit_head(self.features, self.store.y, rows, len(self.store.info.classes), c)
            logits, labels = self.logits(head, val), self.store.y[val]
            loss = score("log_loss", labels, log_softmax(logits * fit_scale(logits, labels), axis=1), 1)
            if fits and loss >= fits[-1][0]:
                break
            fits.append((loss, head, c))
        return fits[-1][1:]

    def training_answers(self) -> np.ndarray:
        """For each training example, by a head that did not see it: the class, its probability and the label's."""
        store, (whole, c) = self.store, self._fit(0)
        rows, val = store.rows("train"), store.rows("val")
        units = store.examples["group"].take(rows).factorize()[0] if store.info.grouped else np.arange(len(rows))
        part = np.random.default_rng(0).permutation(units.max() + 1)[units] % INNER_FOLDS
        scale, answers = fit_scale(self.logits(whole, val), store.y[val]), np.zeros((len(rows), 3), np.float32)
        for held_out in (part == index for index in np.unique(part)):
            others = np.concatenate([rows[~held_out], val])
            head = fit_head(self.features, store.y, others, len(store.info.classes), c)
            chances = np.exp(log_softmax(self.logits(head, rows[held_out]) * scale, axis=1))
            of_label = chances[np.arange(len(chances)), store.y[rows[held_out]]]
            answers[held_out] = np.stack([chances.argmax(1), chances.max(1), of_label], axis=1)
        return answers

    def logits(self, head: Logistic, rows: np.ndarray) -> np.ndarray:
        parts = chunks(len(rows), self.features[0].nbytes)
        return np.concatenate([head.logits(self.features[rows[part]]) for part in parts]).astype(float)


@threadpool_limits.wrap(1)  # NumPy's and SciPy's threads would only wait for each other
def fit_head(x: np.ndarray, y: np.ndarray, rows: np.ndarray, classes: int, c: float) -> Logistic:
    """scikit-learn's logistic regression on standardised features, but reading a few rows at a time."""
    parts = [rows[part] for part in chunks(len(rows), x[0].nbytes, CHUNK_BYTES)]
    mean = (sum(x[part].sum(0, dtype=float) for part in parts) / len(rows)).astype(np.float32)  # type: ignore[union-attr]
    variance = sum(np.square(x[part] - mean).sum(0, dtype=float) for part in parts) / len(rows)
    # A feature that training hardly ever showed must not become huge when a new image does show it.
    deviation = np.sqrt(variance + 0.01 * np.mean(variance) + 1e-12).astype(np.float32)

    def unpack(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return values[classes:].reshape(classes, -1).astype(np.float32), values[:classes].astype(np.float32)

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = unpack(values)
        loss, gradient, bias_gradient = np.square(values[classes:]).sum() / (2 * c), weights / c, np.zeros(classes)
        scaled = (weights / deviation).T
        for part in parts:
            centred, right = x[part] - mean, (np.arange(len(part)), y[part])
            log_probs = log_softmax(centred @ scaled + bias, axis=1)
            errors = np.exp(log_probs)
            errors[right] -= 1
            loss -= log_probs[right].sum(dtype=float)
            gradient += errors.T @ centred / deviation
            bias_gradient += errors.sum(0)
        return loss / len(rows), np.concatenate([bias_gradient, gradient.ravel()]) / len(rows)

    start, options = np.zeros(classes * (1 + len(mean))), {"maxiter": MAX_ITERATIONS, "gtol": 1e-4}
    return Logistic(mean, deviation, *unpack(minimize(cost, start, jac=True, method="L-BFGS-B", options=options).x))
