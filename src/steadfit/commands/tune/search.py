"""The search inside one fold. It sees only that fold's training and validation examples."""

import json
import math
from typing import Any, NamedTuple

import optuna
from optuna.trial import TrialState

from steadfit.data.store import Store
from steadfit.errors import UserError, at
from steadfit.metrics import Metric
from steadfit.models.folds import Folds
from steadfit.models.interface import Estimator
from steadfit.networks.monitor import Diverged, FitEvent, Monitor
from steadfit.schema.model import Point
from steadfit.schema.run import Choices, Range, RunSettings, Search
from steadfit.stages.configure.runs import resolve_again
from steadfit.stages.configure.search import apply, as_settings
from steadfit.stages.train.fitting import estimator_for, fit, prepare
from steadfit.tracking.study import StudyRecord

UNTUNED, SEEDS_BY_FOLD = "untuned", 10**6
ENDED = (TrialState.COMPLETE, TrialState.PRUNED)
DRAWS_FOR_EACH = 30  # setting that was tried. So many random draws all but surely find a last one that was not.


def _tried(study: optuna.Study) -> set[str]:
    return {repr(trial.user_attrs["values"]) for trial in study.get_trials(False, ENDED)}


class Outcome(NamedTuple):
    """Of one fold."""

    untuned: float
    score: float  # the best, which may be the untuned one
    values: dict[str, Any]


class Searching(NamedTuple):
    run: str
    entry: dict[str, Any]
    settings: RunSettings
    search: Search
    store: Store
    folds: Folds | None  # if there are several, which all trials share
    metric: Metric

    def in_fold(self, fold: int, study: optuna.Study, trials: int, record: StudyRecord) -> Outcome:
        place = f" of fold {fold}" if self.folds else ""
        if UNTUNED not in study.user_attrs:
            try:
                kept = self._fit(None, {}, fold, [])
                study.set_user_attr(UNTUNED, [kept.val_score, self.metric.merit(kept.val_score, kept.val_loss)])
            except Diverged:  # which a search may well mend
                study.set_user_attr(UNTUNED, [math.nan, -math.inf])
        while len(_tried(study)) < trials:
            if (trial := self._new_trial(study, fold)) is None:
                print(f"The search{place} has no more than these {len(_tried(study)):,} settings to try.")
                break
            values, repeats = trial.user_attrs["values"], study.get_trials(False, [TrialState.FAIL])
            number = trial.number - sum(repeat.number < trial.number for repeat in repeats)
            points: list[dict[str, float]] = []
            try:
                kept = self._fit(trial, values, fold, points)
            except (optuna.TrialPruned, Diverged, UserError) as reason:
                study.tell(trial, state=TrialState.PRUNED)
                outcome = f"pruned: {str(reason) or 'it fell behind'}"
            else:
                trial.set_user_attr("score", kept.val_score)
                study.tell(trial, self.metric.merit(kept.val_score, kept.val_loss))
                outcome = f"validation {self.metric.title} {self.metric.show(kept.val_score)}"
            tried = ", ".join(f"{key} {value}" for key, value in values.items())
            print(f"Trial {number}{place}: {tried}: {outcome}", flush=True)
            record.add_trial(f"{number}{place}", values, points, trial.user_attrs.get("score"))
        if not study.get_trials(False, (TrialState.COMPLETE,)):
            raise UserError(f"Every trial of {self.run} was pruned. Change runs.{self.run}.search, or raise --trials.")
        (untuned, merit), best = study.user_attrs[UNTUNED], study.best_trial.user_attrs
        if study.best_value <= merit:
            return Outcome(untuned, untuned, {})
        return Outcome(untuned, best["score"], as_settings(best["values"], self.settings))

    def _new_trial(self, study: optuna.Study, fold: int) -> optuna.Trial | None:
        """With values that no trial has had, if any are left. Optuna itself often repeats those of a list."""
        while True:
            trial = study.ask()
            seed = trial.number + fold * SEEDS_BY_FOLD  # so that workers differ, and reruns agree
            study.sampler = optuna.samplers.TPESampler(seed=seed)
            trial.set_user_attr("values", values := suggest_values(trial, self.search))
            if repr(values) not in (tried := _tried(study)):
                return trial
            study.tell(trial, state=TrialState.FAIL)
            drawing = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
            draws = (drawing.ask() for _ in range(DRAWS_FOR_EACH * len(tried)))
            untried = next((draw for draw in draws if repr(suggest_values(draw, self.search)) not in tried), None)
            if untried is None:
                return None
            study.enqueue_trial(untried.params)

    def _fit(self, trial: optuna.Trial | None, values: dict[str, Any], fold: int, points: list[Any]) -> Point:
        with at(f"runs.{self.run}"):
            tried = resolve_again(apply(self.entry, self.settings, values), self.settings)
            return run_trial(trial, *prepare_trial(tried, self.store, self.folds), tried.seeds[0], fold, points)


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
