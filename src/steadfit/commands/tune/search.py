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
from steadfit.stages.train.teacher import teacher_of
from steadfit.stages.train.training import Training
from steadfit.tracking.live import StudyRecord

UNTUNED = "untuned"  # the attribute of a study that holds the score and the merit of the run as it is
SEEDS_BY_FOLD = 10**6  # more than any study has trials, so that no two folds share a seed of the sampler
ENDED = (TrialState.COMPLETE, TrialState.PRUNED)
DRAWS_PER_TRIAL = 30  # so many random draws for each past trial all but surely find the last untried values


def _tried(study: optuna.Study) -> set[str]:
    return {repr(trial.user_attrs["values"]) for trial in study.get_trials(False, ENDED)}


class Outcome(NamedTuple):
    """The result of one fold's search."""

    untuned: float
    score: float  # the best, which may be the untuned one
    values: dict[str, Any]


class Searching(NamedTuple):
    run: str
    entry: dict[str, Any]
    settings: RunSettings
    search: Search
    store: Store
    folds: Folds | None  # all trials share these, if there are several folds
    metric: Metric

    def in_fold(self, fold: int, study: optuna.Study, trials: int, record: StudyRecord) -> Outcome:
        place = f" of fold {fold}" if self.folds else ""
        if UNTUNED not in study.user_attrs:
            try:
                kept = self._untuned(fold)
                study.set_user_attr(UNTUNED, [kept.val_score, self.metric.merit(kept.val_score, kept.val_loss)])
            except Diverged:  # other settings may well converge
                study.set_user_attr(UNTUNED, [math.nan, -math.inf])
        while len(_tried(study)) < trials:
            trial = self._new_trial(study, fold)
            if trial is None:
                print(f"The search{place} has no more than these {len(_tried(study)):,} settings to try.")
                break
            values = trial.user_attrs["values"]
            repeats = study.get_trials(False, [TrialState.FAIL])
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
        untuned, merit = study.user_attrs[UNTUNED]
        best = study.best_trial.user_attrs
        if study.best_value <= merit:
            return Outcome(untuned, untuned, {})
        return Outcome(untuned, best["score"], as_settings(best["values"], self.settings))

    def _new_trial(self, study: optuna.Study, fold: int) -> optuna.Trial | None:
        """Returns a trial with untried values, or None if none are left. Optuna often repeats those of a list."""
        while True:
            trial = study.ask()
            seed = trial.number + fold * SEEDS_BY_FOLD  # so that workers differ, and reruns agree
            study.sampler = optuna.samplers.TPESampler(seed=seed)
            values = suggest_values(trial, self.search)
            trial.set_user_attr("values", values)
            tried = _tried(study)
            if repr(values) not in tried:
                return trial
            study.tell(trial, state=TrialState.FAIL)
            drawing = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
            draws = (drawing.ask() for _ in range(DRAWS_PER_TRIAL * len(tried)))
            untried = next((draw for draw in draws if repr(suggest_values(draw, self.search)) not in tried), None)
            if untried is None:
                return None
            study.enqueue_trial(untried.params)

    def _untuned(self, fold: int) -> Point:
        """The run as it is has often been trained already, so this fit goes through the store."""
        with at(f"runs.{self.run}"):
            settings = on_one_device(self.settings, self.store)
            training = Training(settings, *prepare_trial(settings, self.store, self.folds))
            return training.fit(settings.seeds[0], fold).record.kept

    def _fit(self, trial: optuna.Trial, values: dict[str, Any], fold: int, points: list[Any]) -> Point:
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


def on_one_device(settings: RunSettings, store: Store) -> RunSettings:
    """Returns the settings for one device and one seed. Further devices can serve further workers.

    Several seeds would be set up to train in forked processes, and that hides the GPU from later trials.
    """
    devices = {"devices": 1, "nodes": 1} if settings.processes != (1, 1) else {}
    return settings.for_task(store.info.task).model_copy(update={"seeds": settings.seeds[:1], **devices})


def prepare_trial(settings: RunSettings, store: Store, folds: Folds | None = None) -> tuple[Estimator, Folds]:
    """`folds` are those of an earlier trial, if they hold for these settings too."""
    settings = on_one_device(settings, store)
    return (estimator_for(settings, folds), folds) if folds else prepare(settings, store, teacher_of(settings, store))


def run_trial(
    trial: optuna.Trial | None, estimator: Estimator, folds: Folds, seed: int, fold: int, points: list[dict[str, float]]
) -> Point:
    """Returns the kept validation. Fills `points` on the way, and raises `optuna.TrialPruned` on falling behind."""
    steps = estimator.steps(fold)

    def report(event: FitEvent) -> None:
        for point in event.points:
            points.append(point)
            percent = 100 * event.step // steps  # so that trials with different batch sizes compare
            if trial and percent < 100 and (len(points) == 1 or percent > 100 * points[-2]["step"] // steps):
                trial.report(folds.metric.merit(point["val_score"], point["val_loss"]), percent)
                if trial.should_prune():
                    raise optuna.TrialPruned

    return fit(estimator, folds, seed, fold, Monitor(report))[0].kept
