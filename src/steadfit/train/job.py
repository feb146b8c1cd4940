"""Turns a run's settings into fits, one for each seed and fold: trained, blended, calibrated and ready to decide."""

import pkgutil
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import expit, log_softmax
from threadpoolctl import threadpool_limits

from steadfit.batch import chunks
from steadfit.bundle.weights import BACKBONE, DECISION, FAMILIAR, TRAINING_ANSWERS
from steadfit.data.inputs import encode, fit_input
from steadfit.data.store import Store
from steadfit.errors import SettingError, UserError
from steadfit.metrics import RANKING_METRICS, Goal, asked_for, merit, positive_against_rest, score
from steadfit.models.interface import CALIBRATION, Arrays, ImageModel, Model, learnt_values, load_model, mix, prefixed
from steadfit.models.own_code import own_code_hash
from steadfit.schema.inputs import Input
from steadfit.schema.model import Fit, ModelSpec, Point, Threshold
from steadfit.schema.run import RunSettings
from steadfit.tasks.classification.decisions import choose_threshold, offsets_for_metric
from steadfit.train.calibration import fit_scale, fit_shift, fit_weights
from steadfit.train.checkpoint import Checkpoint
from steadfit.train.estimators import Rows
from steadfit.train.familiar import fit_familiar
from steadfit.train.fit import FitEvent, fit
from steadfit.train.hardware import choose_hardware
from steadfit.train.network import NetworkTrainer, reported_as
from steadfit.train.plan import Fold
from steadfit.train.probe import ProbeTrainer

TRAINING_SAMPLE = 2000  # rows that give the training loss of a model with no learning curve
ALL_FOLDS_BYTES = 2**28  # of encoded data, up to which every fold stays in memory


class Trained(NamedTuple):
    fit: Fit
    input: Input
    arrays: Arrays
    parameters: int
    seconds: float


class Member(NamedTuple):
    """A fitted model, or one member of a blend, before its calibration."""

    spec: ModelSpec
    arrays: Arrays
    parameters: int
    seconds: float
    unweighting: np.ndarray
    curve: dict[str, Any]  # as a `Fit` holds it. Only a network has one.


class Calibrated(NamedTuple):
    arrays: Arrays
    val_log_probs: np.ndarray


class Finished(NamedTuple):
    trained: Trained
    val_log_probs: np.ndarray


class Job:
    def __init__(self, settings: RunSettings, store: Store) -> None:
        """What can be tried is tried here, so that a bad setting stops the run before it trains."""
        info = store.info
        settings = settings.sized_for(info.input) if info.input.kind == "image" else settings
        self.settings, self.store, self.spec = settings, store, settings.model_spec
        self.metric, self.goal = info.metric(settings.metric), asked_for(settings.threshold)
        self.measure = self.goal.measure if self.goal else self.metric
        held_out = [store.held_out("test")[0], *(store.rows("val", fold) for fold in range(info.folds))]
        if self.metric in RANKING_METRICS and any(np.ptp(store.y[rows]) == 0 for rows in held_out):
            raise UserError(f"`{self.metric}` needs two classes in each validation and test set. Use another metric.")
        if settings.threshold and len(info.classes) != 2:
            raise SettingError(f"needs two classes, and the dataset has {len(info.classes)}. Remove it.", "threshold")
        for group, code_hash in settings.own_code.items():
            if code_hash != own_code_hash(getattr(settings, group).target):
                raise UserError("its code has changed since the settings were read. Run `dvc repro` again.", group)
        self._folds = {0: self._prepare_fold(0)}
        self._holds_all_folds = self._folds[0].x.nbytes * info.folds <= ALL_FOLDS_BYTES
        settings.check_input(self.fold(0).input.shape)
        self.network = NetworkTrainer(settings, store, self.fold) if settings.has_network else None
        self.hardware = self.network.hardware if self.network else choose_hardware(settings, 0, info.folds)
        threadpool_limits(self.hardware.threads, "blas")
        with reported_as("model"):
            self.probe = ProbeTrainer(self.spec, store, self.hardware) if settings.has_backbone else None

    def fold(self, fold: int) -> Fold:
        if fold not in self._folds:
            self._folds = (self._folds if self._holds_all_folds else {}) | {fold: self._prepare_fold(fold)}
        return self._folds[fold]

    def steps(self, fold: int) -> int:
        return self.network.steps(fold) if self.network else 1

    def stacks(self) -> list[tuple[int, ...]]:
        """The folds that train at once. Seeds never share a stack, so that none has a say in another's model."""
        if self.network and self.network.stacked and self.hardware.stack > 1 and self._holds_all_folds:
            return self.network.stacks()
        return [(fold,) for fold in range(self.store.info.folds)]

    def run(
        self, seed: int, folds: Sequence[int], log: Callable[[FitEvent], None], checkpoint: Checkpoint | None = None
    ) -> list[Trained]:
        """`folds` are one of `stacks`, or any single fold."""
        # A seed's folds are unrelated, so that each adds to what is known of the seeds' variance.
        seeds = {
            fold: int(np.random.SeedSequence([seed, fold]).generate_state(1)[0]) if fold else seed for fold in folds
        }
        networks = self._fit_networks(self.network, seeds, log, checkpoint) if self.network else {}
        results = []
        for fold in folds:
            specs = self.spec.members or [self.spec]
            members = [
                networks[fold] if spec.kind == "network" else self._fit(spec, fold, seeds[fold]) for spec in specs
            ]
            finished = self._finish(seed, fold, members)
            if self.network and self.probe:
                arrays = self.network.untuned(fold, self.probe.head(fold))
                untuned = members[0]._replace(arrays=arrays, unweighting=0 * members[0].unweighting, curve={})
                finished = self._better_of(self._finish(seed, fold, [untuned]), finished)
            results.append(self._with_threshold(finished, self.goal) if self.goal else finished.trained)
        return results

    def shared_arrays(self, shipped: Trained) -> Arrays:
        """What belongs to the whole run. `shipped` is the first fold of the best seed."""
        arrays: Arrays = {}
        if self.probe and not self.network:
            arrays |= prefixed(BACKBONE, self.probe.extractor.arrays)
            if self.store.info.folds == 1:
                arrays[TRAINING_ANSWERS] = self.probe.training_answers()
        if shipped.input.kind == "image":
            own = {name: array for name, array in shipped.arrays.items() if name != DECISION}
            model = cast(ImageModel, self._load(self.spec, self.fold(0), own))
            arrays |= prefixed(FAMILIAR, fit_familiar(model, self.fold(0))._asdict())
        return arrays

    def _fit_networks(
        self,
        network: NetworkTrainer,
        seeds: dict[int, int],
        log: Callable[[FitEvent], None],
        checkpoint: Checkpoint | None,
    ) -> dict[int, Member]:
        """`seeds` and the results are by fold. A stack's folds share its time."""
        began = time.perf_counter()
        heads = {fold: self.probe.head(fold) for fold in seeds} if self.probe else {}
        probing = time.perf_counter() - began
        results = fit([network.trainee(fold, seed, heads.get(fold)) for fold, seed in seeds.items()], log, checkpoint)
        spec, members = self.settings.spec_of(self.settings.model), {}
        for fold, (state, kept_step, weights) in zip(seeds, results, strict=True):
            arrays, seconds = {name: own.numpy() for name, own in weights.items()}, probing + state.seconds
            curve = {"history": state.history, "kept_step": kept_step, "stopped_by": state.stopped_by or "budget"}
            members[fold] = Member(
                spec, arrays, network.parameters, seconds / len(seeds), network.unweighting(fold), curve
            )
        return members

    def _fit(self, spec: ModelSpec, fold: int, seed: int) -> Member:
        """Any model but a network."""
        data, began = self.fold(fold), time.perf_counter()
        if self.probe:
            arrays, frozen = dict(vars(self.probe.head(fold))), self.probe.parameters
        else:
            train, val = data.train_rows, data.val_rows
            rows = Rows(data.x[train], data.y[train], data.x[val], data.y[val], len(data.counts))
            arrays, frozen = pkgutil.resolve_name(spec.target)(rows, seed, **spec.arguments), 0
        seconds = time.perf_counter() - began
        return Member(spec, arrays, learnt_values(arrays) + frozen, seconds, np.zeros(len(data.counts)), {})

    def _finish(self, seed: int, fold: int, members: list[Member]) -> Finished:
        """Makes every choice that is left but the threshold, on validation."""
        data = self.fold(fold)
        parts = [
            self._calibrate(own.arrays, self._logits(own.spec, data, own.arrays, data.val_rows), own.unweighting, data)
            for own in members
        ]
        (arrays, log_probs), weights = self._blend(data, parts) if self.spec.members else (parts[0], {})
        labels = data.y[data.val_rows]
        offsets = offsets_for_metric(self.metric, data.counts, labels, log_probs)
        predicted, positive = (log_probs + offsets).argmax(1), self.store.info.positive
        final = {
            "val_score": score(self.metric, labels, log_probs, positive, predicted),
            "val_loss": score("log_loss", labels, log_probs, positive),
        }
        accuracy = float(np.mean(log_probs.argmax(1) == labels))
        curve = members[0].curve or self._single_point(fold, arrays, final | {"val_accuracy": accuracy})
        temperature = float(1 / arrays[f"{CALIBRATION}scale"][0])
        fit = Fit(seed=seed, fold=fold, temperature=temperature, blend_weights=weights, **curve | final)
        parameters = sum(own.parameters for own in members if weights.get(own.spec.kind, 1))
        seconds = sum(own.seconds for own in members)
        return Finished(Trained(fit, data.input, arrays | {DECISION: offsets}, parameters, seconds), log_probs)

    def _blend(self, data: Fold, parts: list[Calibrated]) -> tuple[Calibrated, dict[str, float]]:
        kinds, log_probs = [spec.kind for spec in self.spec.members], np.array([part.val_log_probs for part in parts])
        arrays = {"weights": (shares := fit_weights([*kinds], log_probs, data.y[data.val_rows]))}
        for kind, part, share in zip(kinds, parts, shares, strict=True):
            arrays |= prefixed(f"{kind}/", part.arrays if share else {})
        blended = self._calibrate(arrays, mix(log_probs, shares), np.zeros(len(data.counts)), data)
        return blended, dict(zip(kinds, shares.tolist(), strict=True))

    def _better_of(self, untuned: Finished, tuned: Finished) -> Finished:
        """Fine-tuning has to beat the probe that it started from, which is step 0 of the curve."""
        start, fit = untuned.trained.fit.kept, tuned.trained.fit
        before, after = (merit(self.metric, own.val_score, own.val_loss) for own in (start, fit.kept))
        kept, log_probs = tuned if after > before else untuned
        curve = {
            "history": [start.model_copy(update={"step": 0, "epoch": 0}), *fit.history],
            "kept_step": fit.kept_step if after > before else 0,
            "stopped_by": fit.stopped_by,
        }
        return Finished(kept._replace(fit=kept.fit.model_copy(update=curve)), log_probs)

    def _prepare_fold(self, fold: int) -> Fold:
        store, spec = self.store, fit_input(self.store, fold, self.settings.ignore)
        train_rows, val_rows = store.rows("train", fold), store.rows("val", fold)
        counts = np.bincount(store.y[train_rows], minlength=len(store.info.classes))
        return Fold(spec, encode(store.x, spec), store.y, train_rows, val_rows, counts)

    def _load(self, spec: ModelSpec, data: Fold, arrays: Arrays) -> Model:
        extractor = self.probe.extractor if self.probe else None
        return load_model(spec, data.input.shape, len(data.counts), arrays, extractor, self.hardware.device)

    def _logits(self, spec: ModelSpec, data: Fold, arrays: Arrays, rows: np.ndarray) -> np.ndarray:
        """Of the model as it will be loaded."""
        model = self._load(spec, data, arrays)
        return np.concatenate([model.logits(data.x[rows[part]]) for part in chunks(len(rows), data.x[0].nbytes)])

    def _calibrate(self, arrays: Arrays, logits: np.ndarray, unweighting: np.ndarray, data: Fold) -> Calibrated:
        logits, labels = logits.astype(float), data.y[data.val_rows]
        shift = fit_shift(logits, labels, unweighting)
        logits += shift
        scale = fit_scale(logits, labels)
        calibration = prefixed(CALIBRATION, {"scale": np.array([scale]), "shift": shift})
        return Calibrated(arrays | calibration, log_softmax(logits * scale, axis=1))

    def _with_threshold(self, finished: Finished, goal: Goal) -> Trained:
        """The last step, so that a goal changes no probability."""
        (trained, log_probs), positive = finished, self.store.info.positive
        labels = self.store.y[self.store.rows("val", trained.fit.fold)]
        members, log_odds = positive_against_rest(labels, log_probs, positive)
        cut, supported = choose_threshold(*goal, members, log_odds)
        threshold = Threshold(probability=float(expit(cut)), positives=int(members.sum()), supported=supported)
        changes = {"threshold": threshold, "val_score": score(goal.measure, labels, log_probs, positive)}
        offsets = -cut * (np.arange(2) == positive)
        return trained._replace(fit=trained.fit.model_copy(update=changes), arrays=trained.arrays | {DECISION: offsets})

    def _single_point(self, fold: int, arrays: Arrays, validation: dict[str, float]) -> dict[str, Any]:
        data = self.fold(fold)
        rows = data.train_rows[:: len(data.train_rows) // TRAINING_SAMPLE + 1]
        logits = (
            self.probe.logits(self.probe.head(fold), rows)
            if self.probe
            else self._logits(self.spec, data, arrays, rows)
        )
        log_probs, labels = log_softmax(logits, axis=1), data.y[rows]
        loss, accuracy = (score(metric, labels, log_probs, 1) for metric in ("log_loss", "accuracy"))
        point = Point(step=1, epoch=1, train_loss=loss, train_accuracy=accuracy, **validation)
        return {"history": [point], "kept_step": 1, "stopped_by": "budget"}
