"""One trial: values from the search, and the fit of one seed with them."""

import json
from typing import Any

import optuna

from steadfit.data.store import Store
from steadfit.models.folds import Folds
from steadfit.models.interface import Estimator
from steadfit.models.training.monitor import FitEvent, Monitor
from steadfit.schema.model import Point
from steadfit.schema.run import RunSettings
from steadfit.schema.search import Choices, Range, Search
from steadfit.train.fitting import estimator_for, fit, prepare


def suggest_values(trial: optuna.Trial, search: Search) -> dict[str, Any]:
    return {key: _suggest(trial, key, space) for key, space in search.items()}


def _suggest(trial: optuna.Trial, key: str, space: Range | Choices) -> Any:
    if isinstance(space, Choices):  # as JSON, since Optuna stores only plain values and a choice may be a list
        return json.loads(trial.suggest_categorical(key, [json.dumps(choice) for choice in space.root]))
    if isinstance(space.low, int) and isinstance(space.high, int):
        return trial.suggest_int(key, space.low, space.high, log=space.log)
    return float(f"{trial.suggest_float(key, space.low, space.high, log=space.log):.3g}")


def alone(settings: RunSettings, store: Store) -> RunSettings:
    """A trial takes one device, and further devices serve as further workers.

    It takes one seed too. More would be set to train in forked processes, which hides the GPU from later trials.
    """
    devices = {"devices": 1, "nodes": 1} if settings.processes != (1, 1) else {}
    return settings.for_task(store.info.task).model_copy(update={"seeds": settings.seeds[:1], **devices})


def prepare_trial(settings: RunSettings, store: Store, folds: Folds | None = None) -> tuple[Estimator, Folds]:
    """`folds` are those of an earlier trial, if they hold for these settings too."""
    settings = alone(settings, store)
    return (estimator_for(settings, folds), folds) if folds else prepare(settings, store)


def run_trial(
    trial: optuna.Trial | None, estimator: Estimator, folds: Folds, seed: int, fold: int, points: list[dict[str, float]]
) -> Point:
    """The fold's kept validation. Fills `points` on the way, and raises `optuna.TrialPruned` on falling behind."""
    steps = estimator.steps(fold)

    def report(event: FitEvent) -> None:
        for point in event.points:
            points.append(point)
            percent = 100 * event.step // steps  # trials with other batch sizes meet on this scale
            if trial and percent < 100 and (len(points) == 1 or percent > 100 * points[-2]["step"] // steps):
                trial.report(folds.metric.merit(point["val_score"], point["val_loss"]), percent)
                if trial.should_prune():
                    raise optuna.TrialPruned

    return fit(estimator, folds, seed, fold, Monitor(report))[0].kept
