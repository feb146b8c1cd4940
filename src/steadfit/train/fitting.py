"""One fit of any model: its estimator fits it, and validation calibrates it and sets its decision."""

from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from steadfit.bundle.weights import DECISION, FAMILIAR, SEEN
from steadfit.data.store import Store
from steadfit.inputs.batch import Arrays
from steadfit.models.calibrated import calibrated
from steadfit.models.folds import Fold, Folds
from steadfit.models.interface import Context, Estimator, Fitted, prefixed
from steadfit.models.registry import load_model, new_estimator
from steadfit.models.training.monitor import Monitor
from steadfit.schema.model import Fit, ModelSpec, Point
from steadfit.schema.run import RunSettings


def prepare(settings: RunSettings, store: Store) -> tuple[Estimator, Folds]:
    folds = Folds(store, settings)
    estimator = new_estimator(settings.sized_for(store.info.input), folds)
    threadpool_limits(estimator.hardware.threads, "blas")
    return estimator, folds


def fit(estimator: Estimator, folds: Folds, seed: int, number: int, monitor: Monitor) -> tuple[Fit, Fitted]:
    """Gives the fit's record, and the finished model."""
    fold, task = folds[number], folds.task
    # A seed's folds are unrelated, so that each adds to what is known of the seeds' variance.
    own_seed = int(np.random.SeedSequence([seed, number]).generate_state(1)[0]) if number else seed
    fitted = estimator.fit(fold, own_seed, monitor)
    finished = _finish(fitted, folds, fold)
    if fitted.start:
        finished = _better_of(_finish(fitted.start, folds, fold), finished, folds)
    arrays, record = finished.arrays, finished.record
    if folds.goal:  # last, so that a goal changes no output
        y, outputs = fold.y[fold.val_rows], task.activate(finished.val_outputs)
        decision, notes = task.meet_goal(folds.goal, outputs, y)
        score = folds.measure.score(task.predictions(y, outputs, decision))
        arrays, record = arrays | {DECISION: decision}, record | notes | {"val_score": score}
    return Fit(seed=seed, fold=number, **record), Fitted(arrays, finished.parameters, fitted.seconds, np.empty(0))


def _finish(fitted: Fitted, folds: Folds, fold: Fold) -> Fitted:
    task, y = folds.task, fold.y[fold.val_rows]
    fitted = calibrated(fitted, task, y)
    outputs = task.activate(fitted.val_outputs)
    decision = task.fit_decision(folds.metric, outputs, y, fold.y[fold.train_rows])
    predictions = task.predictions(y, outputs, decision)
    record: dict[str, Any] = {"val_score": folds.metric.score(predictions), "val_loss": task.loss.score(predictions)}
    if fitted.sample_outputs is not None:  # it has no learning curve, so it gets one of a single point
        y_sample, sample = fold.y[fold.sample_rows], task.activate(fitted.sample_outputs)
        point = Point(
            step=1,
            epoch=1,
            train_loss=task.losses(y_sample, sample).mean(),
            train_accuracy=np.mean(task.decide(sample, 0 * decision) == y_sample),
            val_accuracy=np.mean(task.decide(outputs, 0 * decision) == y),
            **record,
        )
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


def shared_arrays(estimator: Estimator, folds: Folds, spec: ModelSpec, shipped: Arrays) -> Arrays:
    """What belongs to the whole run. `shipped` is the first fold of the best seed."""
    store, fold = folds.store, folds[0]
    context = Context(folds.task, fold.x.shape[1:], estimator.extractor, estimator.hardware.device)
    model = load_model(spec, {name: array for name, array in shipped.items() if name != DECISION}, context)
    familiar = folds.kind.fit_familiar(
        fold.x, lambda x: model.outputs_and_features(x)[1], folds.task.strata(fold.y), fold.train_rows, fold.val_rows
    )
    # One fingerprint for each example that any fold trained or validated on, so that `score` can know it again.
    seen = np.unique(np.concatenate([store.held_out(split)[0] for split in ("train", "val")]))
    fingerprints = folds.kind.fingerprints(store.x, [*map(folds.input, range(len(folds)))])
    return estimator.shared_arrays() | prefixed(FAMILIAR, familiar) | {SEEN: np.sort(fingerprints[seen])}
