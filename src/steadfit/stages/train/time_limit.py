"""`max_time`: short trial fits tell how fast this machine is, and the run's budget is cut until it ends in time.

The budget is fixed before the real fits start. So all seeds and folds get the same, and a schedule runs to its end.
"""

import json
import math
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from operator import getitem
from typing import Any, NoReturn

from steadfit import paths
from steadfit.errors import SettingError
from steadfit.machine import Send, run_all
from steadfit.models import fit_store
from steadfit.models.registry import kind_of
from steadfit.networks.monitor import Diverged, Monitor
from steadfit.schema.run import seconds_in
from steadfit.stages.train import launch
from steadfit.stages.train.fitting import estimator_for, fit_and_refit
from steadfit.stages.train.training import Training

TOLERANCE = 1.2  # times `max_time`
OUTSIDE_THE_FITS = 3.0  # seconds, to start Python, save the model and record it in MLflow
FIRST_TRIAL = 4  # steps, trees or rounds
TRIAL_GROWTH = 6  # the most that a trial's budget exceeds the one before
TRIAL_SHARE = 0.07  # of the time that is left. A trial that spends this long on its budget is long enough to go by.
ALL_TRIALS_SHARE = 0.25

Budget = dict[str, int]  # by dotted key, such as `steps` or `blend.forest.trees`


class TimeLimit:
    """Its clock starts when it is made."""

    def __init__(self, max_time: str | None) -> None:
        self.max_time = max_time
        self.seconds = seconds_in(max_time) if max_time else math.inf
        self.began = time.monotonic()

    @property
    def spent(self) -> float:
        return time.monotonic() - self.began

    @property
    def left(self) -> float:
        return self.seconds - OUTSIDE_THE_FITS - self.spent

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Ends work that has no budget to cut, such as reading photos, when the time is up. Windows has no alarm."""
        if not (self.max_time and hasattr(signal, "setitimer")):
            yield
            return

        def give_up(*_: Any) -> NoReturn:
            cause = "the work that cannot be cut short, such as reading the examples or fitting a linear model"
            raise SettingError(f"is {self.max_time}, which is too short for {cause}. Raise it.", "max_time")

        handler = signal.signal(signal.SIGALRM, give_up)
        signal.setitimer(signal.ITIMER_REAL, max(0.001, TOLERANCE * self.seconds - self.spent))
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, handler)


def whole_budget(training: Training) -> Budget:
    """Returns the settings that a time limit can lower. A linear model has none."""
    settings, estimator = training.settings, training.estimator
    fitted = {spec.target for spec in estimator.spec.members or [estimator.spec]}
    budget = {"steps": max(map(estimator.steps, range(len(training.folds))))} if estimator.layers else {}
    for key, target in settings.targets.items():
        argument = kind_of(target).budget
        if argument and target in fitted:
            budget[f"{key}.{argument}"] = reduce(getitem, key.split("."), settings.plain())[argument]
    return budget


def with_budget(training: Training, budget: Budget) -> Training:
    """Returns the training that a run would have with these values in its entry."""
    content = training.settings.model_dump(mode="json")
    if "steps" in budget:
        content |= {"epochs": None, "min_steps": None, "max_steps": None}
    for key, value in budget.items():
        *blocks, name = key.split(".")
        reduce(getitem, blocks, content)[name] = value
    settings = training.settings.model_validate(content)
    return Training(settings, estimator_for(settings, training.folds), training.folds)


def budget_within(limit: TimeLimit, training: Training, run: str) -> Budget:
    """Returns the lowered settings, or none if the run has time for all. A stopped run keeps the budget that it had."""
    settings, whole = training.settings, whole_budget(training)
    if not (limit.max_time and whole):
        return {}
    path = paths.CHECKPOINTS / run / "budget.json"
    known = None
    if all(training.stored(*job) for job in training.jobs):
        known = {}
    elif not fit_store.is_retraining():
        with suppress(OSError, ValueError, KeyError):
            known = json.loads(path.read_bytes())[training.fingerprint]
    known = launch.broadcast(settings, known)
    if known is not None:
        return known
    share = _share_that_fits(limit, training, whole)
    budget = _scaled(whole, share) if share < 1 else {}
    if launch.is_first_process(settings):
        with paths.replacing(path) as partial:
            partial.write_text(json.dumps({training.fingerprint: budget}))
    return budget


def _scaled(whole: Budget, share: float) -> Budget:
    return {key: max(1, round(share * value)) for key, value in whole.items()}


def _share_that_fits(limit: TimeLimit, training: Training, whole: Budget) -> float:
    """A fit takes a fixed time, plus a time in proportion to its budget. Two trials of different size give both."""
    settings = training.settings
    workers = min(training.estimator.hardware.workers, len(training.jobs))
    rounds = math.ceil(len(training.jobs) / workers)
    at_first = limit.left
    share = min(1, FIRST_TRIAL / max(whole.values()))
    earlier_share, earlier_seconds, shortest = 0.0, 0.0, math.inf
    while True:
        done, seconds = _trial(with_budget(training, _scaled(whole, share)), workers)
        # Several processes have to decide alike, so all go by the first one's clock.
        done, seconds, left, at_first = launch.broadcast(settings, (done * share, seconds, limit.left, at_first))
        shortest = min(shortest, seconds)
        if seconds / done * rounds < left:
            return 1
        if done > earlier_share and seconds > 1.3 * earlier_seconds:
            slope = (seconds - earlier_seconds) / (done - earlier_share)
        else:  # the fixed time hides the rest, which is at most all of it
            slope = seconds / done
        possible = done + (left / rounds - seconds) / slope
        wanted = min(TRIAL_SHARE * left, left / rounds / 2)  # seconds on the budget, in the last trial
        is_known = earlier_share and seconds - shortest > wanted / 2
        if is_known or share == 1 or at_first - left + seconds > max(0, ALL_TRIALS_SHARE * at_first):
            break
        earlier_share, earlier_seconds = done, seconds
        share = min(1, share * max(2, min(TRIAL_GROWTH, wanted / max(seconds - shortest, 1e-3))))
    least = limit.seconds - left + shortest * rounds
    if least > TOLERANCE * limit.seconds:
        cause = f"starting and saving {len(training.jobs)} fits takes about {math.ceil(least)} s here, with no training"
        raise SettingError(f"is {limit.max_time}, but {cause}. Raise it, or use fewer seeds.", "max_time")
    return max(0, possible)


def _trial(training: Training, workers: int) -> tuple[float, float]:
    """Runs one round of fits side by side, as the real ones will be. Returns the share of steps taken, and the time."""

    def work(job: tuple[int, int], _: Send) -> float:
        try:
            record, _fitted = fit_and_refit(training.estimator, training.folds, *job, Monitor())
        except Diverged:  # the real fit will say so, if it diverges too
            return 1
        return record.history[-1].step / training.estimator.steps(job[1])  # less than 1 after an early stop

    began = time.monotonic()
    done = max(run_all(work, training.jobs[:workers], workers, print))
    return done, time.monotonic() - began
