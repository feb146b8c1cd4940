"""Turns a run's settings into fits, one for each seed and fold: trained, blended, calibrated and ready to decide."""

import pkgutil
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_softmax

from steadfit.bundle.weights import DECISION
from steadfit.data.inputs import encode, fit_input
from steadfit.data.store import Store, chunks
from steadfit.decisions import choose_threshold, offsets_for_metric
from steadfit.errors import SettingError, UserError
from steadfit.metrics import RANKING_METRICS, one_against_rest, score
from steadfit.models.interface import CALIBRATION, Arrays, load_model, mix, prefixed
from steadfit.models.own_code import own_code_hash
from steadfit.schema.inputs import Input
from steadfit.schema.model import Fit, ModelSpec, Point, Threshold
from steadfit.schema.run import RunSettings
from steadfit.train.calibration import fit_scale, fit_shift, fit_weights
from steadfit.train.checkpoint import Checkpoint
from steadfit.train.estimators import Rows
from steadfit.train.fit import FitEvent
from steadfit.train.hardware import choose_hardware
from steadfit.train.network import NetworkTrainer
from steadfit.train.plan import Fold

TRAINING_SAMPLE = 2000  # rows that give the training loss of a model with no learning curve


class Trained(NamedTuple):
    fit: Fit
    input: Input
    arrays: Arrays
    parameters: int
    seconds: float


class Part(NamedTuple):
    """A calibrated model, or one member of a blend."""

    arrays: Arrays
    val_logs: np.ndarray


class Job:
    def __init__(self, settings: RunSettings, store: Store) -> None:
        """What can be tried is tried here, so that a bad setting stops the run before it trains."""
        self.settings, self.store, self.spec = settings, store, settings.model_spec
        info = store.info
        self.metric = info.metric(settings.metric)
        held_out = [store.held_out("test")[0], *(store.rows("val", fold) for fold in range(info.folds))]
        if self.metric in RANKING_METRICS and any(np.ptp(store.y[rows]) == 0 for rows in held_out):
            raise UserError(f"`{self.metric}` needs two classes in each validation and test set. Use another metric.")
        if settings.threshold and len(info.classes) != 2:
            raise SettingError(f"needs two classes, and the dataset has {len(info.classes)}. Remove it.", "threshold")
        for group, code_hash in settings.own_code.items():
            if code_hash != own_code_hash(getattr(settings, group).target):
                raise UserError("its code has changed since the settings were read. Run `dvc repro` again.", group)
        self.fold = lru_cache(maxsize=1)(self._prepare_fold)
        settings.check_input(self.fold(0).input.shape)
        self.network = NetworkTrainer(settings, store, self.fold) if settings.has_network else None
        fits = len(settings.seeds) * info.folds
        self.hardware = self.network.hardware if self.network else choose_hardware(settings, 0, fits)

    def steps(self, fold: int) -> int:
        return self.network.steps(fold) if self.network else 1

    def run(
        self, seed: int, fold: int, log: Callable[[FitEvent], None], checkpoint: Checkpoint | None = None
    ) -> Trained:
        data, members = self.fold(fold), self.spec.members or [self.spec]
        # A seed's folds are unrelated, so that each adds to what is known of the seeds' variance.
        own_seed = int(np.random.SeedSequence([seed, fold]).generate_state(1)[0]) if fold else seed
        parts, seconds = [], 0.0
        curve: dict[str, Any] = {}
        parameters: dict[str, int] = {}
        for member in members:
            if self.network and member.kind == "network":
                arrays, curve, seconds = self.network.run(fold, own_seed, log, checkpoint)
                parameters[member.kind], shift = self.network.parameters, self.network.unweighting(fold)
            else:
                began = time.perf_counter()
                arrays, shift = self._fit_estimator(member, data, own_seed), np.zeros(len(data.counts))
                parameters[member.kind] = sum(
                    arrays[name].size for name in ("weights", "bias", "threshold", "values") if name in arrays
                )
                seconds += time.perf_counter() - began
            parts.append(self._calibrate(arrays, self._logits(member, data, arrays, data.val_rows), shift, data))

        arrays, logs = parts[0]
        weights: dict[str, float] = {}
        if self.spec.members:
            all_logs = np.array([part.val_logs for part in parts])
            shares = fit_weights([member.kind for member in members], all_logs, data.y[data.val_rows])
            weights = {member.kind: float(share) for member, share in zip(members, shares, strict=True)}
            arrays = {"weights": shares}
            for member, part in zip(members, parts, strict=True):
                arrays |= prefixed(f"{member.kind}/", part.arrays if weights[member.kind] else {})
            arrays, logs = self._calibrate(arrays, mix(all_logs, shares), np.zeros(len(data.counts)), data)

        labels = data.y[data.val_rows]
        offsets, threshold = self._decide(data, logs)
        predicted, positive = (logs + offsets).argmax(1), self.store.info.positive
        final = {
            "val_score": score(self.metric, labels, logs, positive, predicted),
            "val_loss": score("log_loss", labels, logs, positive),
        }
        curve = curve or self._single_point(
            data, arrays, final | {"val_accuracy": float(np.mean(logs.argmax(1) == labels))}
        )
        fit = Fit(
            seed=seed,
            fold=fold,
            temperature=float(1 / arrays[f"{CALIBRATION}scale"][0]),
            blend_weights=weights,
            threshold=threshold,
            **curve | final,
        )
        total = sum(count for kind, count in parameters.items() if weights.get(kind, 1))
        return Trained(fit, data.input, arrays | {DECISION: offsets}, total, seconds)

    def _prepare_fold(self, fold: int) -> Fold:
        store, spec = self.store, fit_input(self.store, fold, self.settings.ignore)
        train_rows, val_rows = store.rows("train", fold), store.rows("val", fold)
        counts = np.bincount(store.y[train_rows], minlength=len(store.info.classes))
        return Fold(spec, encode(store.x, spec), store.y, train_rows, val_rows, counts)

    def _fit_estimator(self, spec: ModelSpec, data: Fold, seed: int) -> Arrays:
        train, val = data.train_rows, data.val_rows
        rows = Rows(data.x[train], data.y[train], data.x[val], data.y[val], len(data.counts))
        return pkgutil.resolve_name(spec.target)(rows, seed, **spec.arguments)

    def _logits(self, spec: ModelSpec, data: Fold, arrays: Arrays, rows: np.ndarray) -> np.ndarray:
        """Of the model as it will be loaded."""
        model = load_model(spec, data.input.shape, len(data.counts), arrays)
        return np.concatenate([model.logits(data.x[rows[part]]) for part in chunks(len(rows), data.x[0].nbytes)])

    def _calibrate(self, arrays: Arrays, logits: np.ndarray, unweighting: np.ndarray, data: Fold) -> Part:
        logits, labels = logits.astype(float), data.y[data.val_rows]
        shift = fit_shift(logits, labels, unweighting)
        logits += shift
        scale = fit_scale(logits, labels)
        calibration = prefixed(CALIBRATION, {"scale": np.array([scale]), "shift": shift})
        return Part(arrays | calibration, log_softmax(logits * scale, axis=1))

    def _decide(self, data: Fold, logs: np.ndarray) -> tuple[np.ndarray, Threshold | None]:
        labels, positive = data.y[data.val_rows], self.store.info.positive
        if not self.settings.threshold:
            return offsets_for_metric(self.metric, data.counts, labels, logs), None
        ((goal, value),) = self.settings.threshold.items()
        members, log_odds = one_against_rest(labels, logs, positive)[0]
        cut, supported = choose_threshold(goal, value, members, log_odds)
        threshold = Threshold(probability=float(expit(cut)), positives=int(members.sum()), supported=supported)
        return -cut * (np.arange(2) == positive), threshold

    def _single_point(self, data: Fold, arrays: Arrays, validation: dict[str, float]) -> dict[str, Any]:
        rows = data.train_rows[:: len(data.train_rows) // TRAINING_SAMPLE + 1]
        logs, labels = log_softmax(self._logits(self.spec, data, arrays, rows), axis=1), data.y[rows]
        loss, accuracy = (score(metric, labels, logs, 1) for metric in ("log_loss", "accuracy"))
        point = Point(step=1, epoch=1, train_loss=loss, train_accuracy=accuracy, **validation)
        return {"history": [point], "kept_step": 1, "stopped_by": "budget"}
