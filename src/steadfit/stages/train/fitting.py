"""One fit of any model: its estimator fits it, and validation calibrates it and sets its decision."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from steadfit.data.store import Store
from steadfit.errors import SettingError
from steadfit.inputs.batch import Arrays, without
from steadfit.models.calibration import INTERVALS, calibrated, fit_intervals, narrowing
from steadfit.models.flat import LEARNT
from steadfit.models.folds import Fold, Folds
from steadfit.models.interface import Context, Estimator, Fitted, Model, prefixed
from steadfit.models.registry import load_model, new_estimator
from steadfit.models.shares import with_share
from steadfit.models.trained.weights import DECISION, FAMILIAR, REFIT, SEEN
from steadfit.networks.monitor import Monitor
from steadfit.schema.inputs import ColumnFormat
from steadfit.schema.model import Fit, Point
from steadfit.schema.run import RunSettings


def prepare(settings: RunSettings, store: Store) -> tuple[Estimator, Folds]:
    folds = Folds(with_share(store, settings.train_share), settings := settings.for_task(store.info.task))
    if settings.train_share:
        taken, available = (len(own.rows("train")) for own in (folds.store, store))
        where = " of the first fold, and a like share of each other's" * (len(folds) > 1)
        folds.notes.append(
            f"With its train_share, this run takes {taken:,} of the {available:,} training examples{where}."
        )
    return estimator_for(settings, folds), folds


def estimator_for(settings: RunSettings, folds: Folds) -> Estimator:
    if settings.by_fold and len(settings.by_fold) != len(folds):
        sizes = f"{len(settings.by_fold)} entries, and the dataset has {len(folds)} folds"
        raise SettingError(f"has {sizes}. Tune the run again.", "by_fold")
    variants = [settings.model_validate(own) for own in settings.fold_settings] or [settings]
    each = [new_estimator(own.sized_for(folds.store.info.input), folds) for own in variants]
    estimator = ByFold(each) if each[1:] else each[0]
    threadpool_limits(estimator.hardware.threads, "blas")
    return estimator


def fit(estimator: Estimator, folds: Folds, seed: int, number: int, monitor: Monitor) -> tuple[Fit, Fitted]:
    """Gives the fit's record, and the finished model."""
    fold, task = folds[number], folds.task
    own_seed = _seed_of(seed if estimator.is_random else 0, number)
    fitted = estimator.fit(fold, own_seed, monitor)
    finished = _finish(fitted, estimator, folds, fold, own_seed)
    if fitted.start:
        finished = _better_of(_finish(fitted.start, estimator, folds, fold, own_seed), finished, folds)
    arrays, record = finished.arrays, finished.record
    if folds.goal:  # last, so that a goal changes no output
        y, outputs = fold.y[fold.val_rows], task.activate(finished.val_outputs)
        decision, notes = task.meet_goal(folds.goal, outputs, y)
        score = folds.measure.score(task.predictions(y, outputs, decision))
        arrays, record = arrays | {DECISION: decision}, record | notes | {"val_score": score}
    return Fit(seed=seed, fold=number, **record), Fitted(arrays, finished.parameters, fitted.seconds, np.empty(0))


def refitted(estimator: Estimator, folds: Folds, own: Fit, fitted: Fitted) -> Fitted:
    """A model that can do without validation examples learns from them too. Its calibration and decision stay."""
    if not folds.refits:
        return fitted
    began, arrays = time.perf_counter(), fitted.arrays
    changed = estimator.refit(folds[own.fold], _seed_of(own.seed, own.fold), arrays)
    added = sum(array.size - arrays[name].size for name, array in changed.items() if name.endswith(LEARNT))
    seconds = fitted.seconds + time.perf_counter() - began
    return replace(
        fitted, arrays=arrays | prefixed(REFIT, changed), parameters=fitted.parameters + added, seconds=seconds
    )


def _seed_of(seed: int, fold: int) -> int:
    """A seed's folds are unrelated, so that each adds to what is known of the seeds' variance."""
    return int(np.random.SeedSequence([seed, fold]).generate_state(1)[0]) if fold else seed


def _finish(fitted: Fitted, estimator: Estimator, folds: Folds, fold: Fold, seed: int) -> Fitted:
    task, y = folds.task, fold.y[fold.val_rows]
    fitted = calibrated(fitted, task, y)
    if folds.coverage:
        model = loaded(estimator, folds, fold, fitted.arrays)
        unit = (folds.store.info.target_format or ColumnFormat()).unit
        arrays = fit_intervals(model, fold, fitted.val_outputs, folds.coverage, seed, unit).arrays
        bounded = fitted.val_outputs.clip(*arrays["bounds"])
        fitted = replace(fitted, arrays=fitted.arrays | prefixed(INTERVALS, arrays), val_outputs=bounded)
    outputs = task.activate(fitted.val_outputs)
    decision = task.fit_decision(folds.metric, outputs, y, fold.y[fold.train_rows])
    predictions = task.predictions(folds.store.y[fold.val_rows], outputs, decision)
    record: dict[str, Any] = {"val_score": folds.metric.score(predictions), "val_loss": task.loss.score(predictions)}
    if fitted.sample_outputs is not None:  # it has no learning curve, so it gets one of a single point
        parts = {"train": (fold.y[fold.sample_rows], task.activate(fitted.sample_outputs)), "val": (y, outputs)}
        curve = {
            f"{split}_{key}": value for split, own in parts.items() for key, value in task.curve_point(*own).items()
        }
        point = Point(step=1, epoch=1, val_score=record["val_score"], **curve)
        record |= {"history": [point.model_dump()], "kept_step": 1, "stopped_by": "budget"}
    return replace(fitted, arrays=fitted.arrays | {DECISION: decision}, record=fitted.record | record)


def _better_of(start: Fitted, tuned: Fitted, folds: Folds) -> Fitted:
    """Fine-tuning has to beat the model that it set out from, which is step 0 of the curve."""
    before, after = (folds.metric.merit(own.record["val_score"], own.record["val_loss"]) for own in (start, tuned))
    kept = tuned if after > before else start
    curve = {
        "history": [start.record["history"][0] | {"step": 0, "epoch": 0}, *tuned.record["history"]],
        "kept_step": tuned.record["kept_step"] if kept is tuned else 0,
        "stopped_by": tuned.record["stopped_by"],
    }
    return replace(kept, record=kept.record | curve)


def loaded(estimator: Estimator, folds: Folds, fold: Fold, arrays: Arrays) -> Model:
    """The model that was validated."""
    estimator = estimator.of(fold.number)
    context = Context(folds.task, fold.x.shape[1:], estimator.extractor, estimator.hardware.device)
    return load_model(estimator.spec, without((DECISION, REFIT), arrays), context)


def as_one_model(estimator: Estimator, folds: Folds, by_fold: list[Arrays]) -> list[Arrays]:
    """A seed's folds, with what only all of them together can tell."""
    if not folds.coverage or len(folds) == 1:
        return by_fold
    models = [loaded(estimator, folds, folds[number], own) for number, own in enumerate(by_fold)]
    bounds = np.array([own[INTERVALS + "bounds"] for own in by_fold])
    decision = np.array([narrowing(models, folds), bounds.min(), bounds.max()])
    return [own | {DECISION: decision} for own in by_fold]


def shared_arrays(estimator: Estimator, folds: Folds, shipped: Arrays) -> Arrays:
    """What belongs to the whole run. `shipped` is the first fold of the best seed."""
    store, fold = folds.store, folds[0]
    model = loaded(estimator, folds, fold, shipped)
    familiar = folds.kind.fit_familiar(
        fold.x, lambda x: model.outputs_and_features(x)[1], folds.task.strata(fold.y), fold.train_rows, fold.val_rows
    )
    # One fingerprint for each example that any fold trained or validated on, so that `score` can know it again.
    seen = np.unique(np.concatenate([store.held_out(split)[0] for split in ("train", "val")]))
    fingerprints = folds.kind.fingerprints(store.x, folds.inputs)
    return (
        estimator.shared_arrays()
        | folds.shared_arrays()
        | prefixed(FAMILIAR, familiar)
        | {SEEN: np.sort(fingerprints[seen])}
    )


class ByFold(Estimator):
    def __init__(self, each: list[Estimator]) -> None:
        self.each, first = each, each[0]
        self.spec, self.layers, self.extractor = first.spec, first.layers, first.extractor
        self.class_weighted = any(own.class_weighted for own in each)
        self.is_random = first.is_random
        # Each sets the process's threads as it is made, so the last one's hold.
        self.hardware = each[-1].hardware._replace(workers=min(own.hardware.workers for own in each))

    def of(self, fold: int) -> Estimator:
        return self.each[fold]

    def steps(self, fold: int) -> int:
        return self.each[fold].steps(fold)

    def fit(self, fold: Fold, seed: int, monitor: Monitor) -> Fitted:
        return self.each[fold.number].fit(fold, seed, monitor)

    def refit(self, fold: Fold, seed: int, arrays: Arrays) -> Arrays:
        return self.each[fold.number].refit(fold, seed, arrays)

    def shared_arrays(self) -> Arrays:
        return self.each[0].shared_arrays()
