"""One fit of any model. Its estimator trains it, and the validation examples calibrate it and set its decision."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from steadfit.data.store import Store
from steadfit.errors import SettingError
from steadfit.inputs.batch import Arrays
from steadfit.models.calibration import INTERVALS, calibrated, fit_intervals, narrowing
from steadfit.models.flat import LEARNT
from steadfit.models.folds import Fold, Folds
from steadfit.models.interface import Estimator, Fitted, prefixed
from steadfit.models.registry import loaded, new_estimator
from steadfit.models.shares import with_share
from steadfit.models.teacher import Lessons, Teacher
from steadfit.models.trained.weights import DECISION, FAMILIAR, REFIT, SEEN
from steadfit.networks.monitor import Monitor
from steadfit.schema.inputs import ColumnFormat
from steadfit.schema.model import Fit, Point
from steadfit.schema.run import RunSettings
from steadfit.tasks.registry import stored_targets


def prepare(settings: RunSettings, store: Store, teacher: Teacher | None = None) -> tuple[Estimator, Folds]:
    """Returns the estimator that fits the run's model, and the data as each fold's models see it."""
    settings = settings.for_task(store.info.task)
    folds = folds_for(settings, store, teacher)
    return estimator_for(settings, folds), folds


def folds_for(settings: RunSettings, store: Store, teacher: Teacher | None) -> Folds:
    folds = Folds(with_share(store, settings.train_share), settings)
    folds.lessons = Lessons(teacher, folds) if teacher else None
    if folds.share < 1:
        taken = len(folds.store.rows("train"))
        available = len(store.rows("train"))
        where = " of the first fold, and a like share of each other's" if len(folds) > 1 else ""
        folds.notes.append(
            f"With its train_share, this run takes {taken:,} of the {available:,} training examples{where}."
        )
    return folds


def estimator_for(settings: RunSettings, folds: Folds) -> Estimator:
    if settings.by_fold and len(settings.by_fold) != len(folds):
        sizes = f"{len(settings.by_fold)} entries, and the dataset has {len(folds)} folds"
        raise SettingError(f"has {sizes}. Tune the run again.", "by_fold")
    estimators = [new_estimator(variant.sized_for(folds.store.info.input), folds) for variant in settings.of_folds]
    estimator = ByFold(estimators) if len(estimators) > 1 else estimators[0]
    threadpool_limits(estimator.hardware.threads, "blas")
    return estimator


def fit(estimator: Estimator, folds: Folds, seed: int, number: int, monitor: Monitor) -> tuple[Fit, Fitted]:
    """Trains on the fold of that number. Returns the fit's record, and the finished model."""
    fold, task = folds[number], folds.task
    fold_seed = _fold_seed(seed if estimator.is_random else 0, number)
    fitted = estimator.fit(fold, fold_seed, monitor)
    finished = _finish(fitted, estimator, folds, fold, fold_seed)
    if fitted.start:
        finished = _better_of(_finish(fitted.start, estimator, folds, fold, fold_seed), finished, folds)
    arrays, record = finished.arrays, finished.record
    if folds.goal:  # this comes last, so that a goal changes only the decision and never the model
        outputs = task.activate(finished.val_outputs)
        decision, notes = task.meet_goal(folds.goal, outputs, fold.val)
        score = folds.measure.score(task.predictions(fold.val, outputs, decision))
        arrays = arrays | {DECISION: decision}
        record = record | notes | {"val_score": score}
    return Fit(seed=seed, fold=number, **record), Fitted(arrays, finished.parameters, fitted.seconds, np.empty(0))


def fit_and_refit(estimator: Estimator, folds: Folds, seed: int, number: int, monitor: Monitor) -> tuple[Fit, Fitted]:
    """As `fit`. Then a model that needs no validation examples learns from those too, with the same calibration."""
    record, fitted = fit(estimator, folds, seed, number, monitor)
    if not folds.refits:
        return record, fitted
    began = time.perf_counter()
    changed = estimator.refit(folds[number], _fold_seed(seed, number), fitted.arrays)
    added = sum(array.size - fitted.arrays[name].size for name, array in changed.items() if name.endswith(LEARNT))
    return record, replace(
        fitted,
        arrays=fitted.arrays | prefixed(REFIT, changed),
        parameters=fitted.parameters + added,
        seconds=fitted.seconds + time.perf_counter() - began,
    )


def _fold_seed(seed: int, fold: int) -> int:
    """Each fold gets unrelated random numbers, so that each tells more about the variance between seeds."""
    return int(np.random.SeedSequence([seed, fold]).generate_state(1)[0]) if fold else seed


def _finish(fitted: Fitted, estimator: Estimator, folds: Folds, fold: Fold, seed: int) -> Fitted:
    """Adds what the validation examples decide: the calibration, any intervals, the decision and the scores."""
    task, val = folds.task, fold.val
    fitted = calibrated(fitted, task, val)
    if folds.coverage:
        model = loaded(estimator, folds, fold, fitted.arrays)
        unit = (folds.store.info.target_format or ColumnFormat()).unit
        arrays = fit_intervals(model, fold, fitted.val_outputs, folds.coverage, seed, unit).arrays
        bounded = fitted.val_outputs.clip(*arrays["bounds"])
        fitted = replace(fitted, arrays=fitted.arrays | prefixed(INTERVALS, arrays), val_outputs=bounded)
    outputs = task.activate(fitted.val_outputs)
    decision = task.fit_decision(folds.metric, outputs, val, fold.train)
    predictions = task.predictions(stored_targets(folds.store, fold.val_rows), outputs, decision)
    record: dict[str, Any] = {"val_score": folds.metric.score(predictions), "val_loss": task.loss.score(predictions)}
    if fitted.sample_outputs is not None:  # it has no learning curve, so it gets one of a single point
        parts = {
            "train": (fold.targets.take(fold.sample_rows), task.activate(fitted.sample_outputs)),
            "val": (val, outputs),
        }
        curve = {
            f"{split}_{key}": value for split, part in parts.items() for key, value in task.curve_point(*part).items()
        }
        point = Point(step=1, epoch=1, val_score=record["val_score"], **curve)
        record |= {"history": [point.model_dump()], "kept_step": 1, "stopped_by": "budget"}
    return replace(fitted, arrays=fitted.arrays | {DECISION: decision}, record=fitted.record | record)


def _better_of(start: Fitted, tuned: Fitted, folds: Folds) -> Fitted:
    """Fine-tuning has to beat the model that it set out from, which is step 0 of the curve."""
    before = folds.metric.merit(start.record["val_score"], start.record["val_loss"])
    after = folds.metric.merit(tuned.record["val_score"], tuned.record["val_loss"])
    kept = tuned if after > before else start
    curve = {
        "history": [start.record["history"][0] | {"step": 0, "epoch": 0}, *tuned.record["history"]],
        "kept_step": tuned.record["kept_step"] if kept is tuned else 0,
        "stopped_by": tuned.record["stopped_by"],
    }
    return replace(kept, record=tuned.record | kept.record | curve)


def as_one_model(estimator: Estimator, folds: Folds, by_fold: list[Arrays]) -> list[Arrays]:
    """Returns the arrays of a seed's folds. A number's intervals get the width and bounds of their joint answer."""
    if not folds.coverage or len(folds) == 1:
        return by_fold
    models = [loaded(estimator, folds, folds[number], arrays) for number, arrays in enumerate(by_fold)]
    bounds = np.array([arrays[INTERVALS + "bounds"] for arrays in by_fold])
    decision = np.array([narrowing(models, folds), bounds.min(), bounds.max()])
    return [arrays | {DECISION: decision} for arrays in by_fold]


def shared_arrays(estimator: Estimator, folds: Folds, shipped: Arrays, is_alone: bool = False) -> Arrays:
    """Returns the arrays that belong to the whole run. `shipped` is the first model that answers, or the only one."""
    store, fold = folds.store, folds[0]
    model = loaded(estimator, folds, fold, shipped)
    familiar = folds.kind.fit_familiar(
        fold.x, lambda x: model.outputs_and_features(x)[1], folds.task.strata(fold.y), fold.train_rows, fold.val_rows
    )
    # One fingerprint for each example that any fold trained or validated on, so that `score` can know it again.
    seen = np.unique(np.concatenate([store.held_out(split)[0] for split in ("train", "val")]))
    fingerprints = folds.kind.fingerprints(store.x, folds.inputs[:1] if is_alone else folds.inputs)
    return (
        estimator.shared_arrays()
        | folds.shared_arrays()
        | prefixed(FAMILIAR, familiar)
        | {SEEN: np.sort(fingerprints[seen])}
    )


class ByFold(Estimator):
    """For a run with `by_fold` or a grid, where each fold has different settings and so a different estimator."""

    def __init__(self, each: list[Estimator]) -> None:
        self.each = each
        first = each[0]
        self.spec, self.layers, self.extractor = first.spec, first.layers, first.extractor
        self.class_weighted = any(estimator.class_weighted for estimator in each)
        self.is_random = any(estimator.is_random for estimator in each)
        # Each estimator sets the process's number of threads when it is made, so the last one's number holds.
        self.hardware = each[-1].hardware._replace(workers=min(estimator.hardware.workers for estimator in each))

    def of(self, fold: int) -> Estimator:
        return self.each[fold]

    def steps(self, fold: int) -> int:
        return self.each[fold].steps(fold)

    def fit(self, fold: Fold, seed: int, monitor: Monitor) -> Fitted:
        return self.each[fold.number].fit(fold, seed, monitor)

    def refit(self, fold: Fold, seed: int, arrays: Arrays) -> Arrays:
        return self.each[fold.number].refit(fold, seed, arrays)

    def shared_arrays(self) -> Arrays:
        return {name: array for estimator in self.each for name, array in estimator.shared_arrays().items()}
