"""One trial: values from the search, and the fit of one seed with them."""

import json
from typing import Any

import optuna

from steadfit.schema.run import RunSettings
from steadfit.schema.search import Choices, Range, Search
from steadfit.data.store import Store
from steadfit.train.assemble import Assembled, assemble
from steadfit.train.fit import FitEvent, fit
from steadfit.train.hardware import tune_process

TIE_BREAK = 1e-5  # of the loss, which decides between equal scores on a small validation split


def suggest(trial: optuna.Trial, search: Search) -> dict[str, Any]:
    return {key: _suggest(trial, key, space) for key, space in search.items()}


def _suggest(trial: optuna.Trial, key: str, space: Range | Choices) -> Any:
    if isinstance(space, Choices):  # as JSON, since Optuna stores only plain values and a choice may be a list
        return json.loads(trial.suggest_categorical(key, [json.dumps(choice) for choice in space.root]))
    if isinstance(space.low, int) and isinstance(space.high, int):
        return trial.suggest_int(key, space.low, space.high, log=space.log)
    return float(f"{trial.suggest_float(key, space.low, space.high, log=space.log):.3g}")


def assemble_alone(settings: RunSettings, store: Store, place: str) -> Assembled:
    """A trial takes one device. Further devices serve as further workers."""
    return assemble(settings.model_copy(update={"devices": 1, "nodes": 1}), store, place)


def run_trial(
    trial: optuna.Trial, settings: RunSettings, store: Store, place: str, points: list[dict[str, float]]
) -> dict[str, float]:
    """The kept validation. Fills `points` on the way, and raises `optuna.TrialPruned` on falling behind."""
    job = assemble_alone(settings, store, place)
    tune_process(job.hardware.threads)

    def watch(news: FitEvent) -> None:
        for point in news.points:
            points.append(point)
            percent = 100 * news.step // job.plan.steps  # trials with other batch sizes meet on this scale
            if percent < 100 and (len(points) == 1 or percent > 100 * points[-2]["step"] // job.plan.steps):
                trial.report(merit(point), percent)
                if trial.should_prune():
                    raise optuna.TrialPruned

    fitted = fit(job.plan, job.data, settings.seeds[0], watch)
    return next(point for point in points if point["step"] == fitted.kept_step)


def merit(point: dict[str, float]) -> float:
    return point["val_score"] - TIE_BREAK * min(point["val_loss"], 5)
