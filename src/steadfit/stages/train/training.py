"""Gives any fit of a run, from the store of fits or trained now."""

import sys
import time
from dataclasses import replace

from steadfit.errors import SettingError
from steadfit.files import text_hash
from steadfit.inputs.batch import Arrays
from steadfit.models import fit_store
from steadfit.models.fit_store import StoredFit
from steadfit.models.folds import Folds
from steadfit.models.interface import Estimator
from steadfit.networks.monitor import Diverged, Monitor
from steadfit.schema.model import Fit
from steadfit.schema.run import NetworkRun, RunSettings
from steadfit.stages.train import fitting
from steadfit.tracking.runs import describe_environment

CONSTANT = "steadfit.networks.schedules.constant"

Fits = dict[tuple[int, int], StoredFit]  # by seed and fold


class Training:
    """A run that is ready to fit: its settings for the dataset's task, and what `fitting.prepare` made of them."""

    def __init__(self, settings: RunSettings, estimator: Estimator, folds: Folds) -> None:
        self.settings, self.estimator, self.folds = settings, estimator, folds
        self.environment = describe_environment(estimator.hardware)
        if folds.encoder_revision:
            self.environment |= {"encoder_revision": folds.encoder_revision}
        self._shared_key = fit_store.shared_key(folds, self.environment["hardware"])
        # The seeds and folds to fit. An estimator that draws no random numbers needs only one seed.
        seeds = settings.seeds if estimator.is_random else settings.seeds[:1]
        self.jobs = [(seed, fold) for fold in range(len(folds)) for seed in seeds]
        # If so, a finished fit can go on when its budget is raised. A callback may have planned by that budget.
        self.has_constant_schedule = all(
            isinstance(each, NetworkRun) and each.schedule.target == CONSTANT and not each.callbacks
            for each in settings.of_folds
        )

    def key(self, seed: int, fold: int, any_budget: bool = False) -> str:
        return fit_store.fit_key(self._shared_key, self.settings, self.estimator, seed, fold, any_budget)

    @property
    def fingerprint(self) -> str:
        """A hash of the whole run but its names. By this, a stopped training finds its record in MLflow again."""
        keys = [self.key(*job) for job in self.jobs]
        return text_hash(repr(keys) + self.settings.model_dump_json(exclude={"dataset", "by_task", "fold_settings"}))

    def fit(self, seed: int, fold: int) -> StoredFit:
        """Returns this fit from the store, or else trains it now."""
        return self.stored(seed, fold) or self.train(seed, fold, Monitor())

    def stored(self, seed: int, fold: int) -> StoredFit | None:
        fit = fit_store.load(self.key(seed, fold))
        return _with_seed(fit, seed) if fit else None

    def stored_fits(self) -> Fits:
        found = {job: self.stored(*job) for job in self.jobs}
        return {job: fit for job, fit in found.items() if fit}

    def whole_student(self) -> Arrays | None:
        """Returns the network that a student with folds ships, from the store or trained now."""
        if not (self.folds.lessons and len(self.folds) > 1):
            return None
        seed = self.settings.seeds[0]
        key = text_hash(f"{self.key(seed, 0)} whole")
        fit = fit_store.load(key)
        if fit is None:
            print("Training the student that ships, which learns from all of the teacher's folds")
            try:
                fitted = self.estimator.of(0).fit_whole(seed, Monitor())
            except Diverged as error:
                raise SettingError(f"diverged in the student that ships: {error}. Lower optimizer.lr.") from None
            fit = StoredFit(Fit(seed=seed, fold=0, **fitted.record), fitted, self.environment, time.time())
            fit_store.save(key, fit)
        return fit.fitted.arrays

    def train(self, seed: int, fold: int, monitor: Monitor) -> StoredFit:
        """Trains the fit, and puts it in the store."""
        record, fitted = fitting.fit_and_refit(self.estimator, self.folds, seed, fold, monitor)
        seconds = fitted.seconds + self.folds.seconds / len(self.folds)  # with its share of the heads' time
        fit = StoredFit(record, replace(fitted, seconds=seconds), self.environment, finished_at=time.time())
        fit_store.save(self.key(seed, fold), fit)
        return fit

    def trained_seed(self, seed: int) -> int:
        """Returns the seed whose fits stand for this one's."""
        return seed if self.estimator.is_random else self.settings.seeds[0]

    def for_each_seed(self, fits: Fits) -> Fits:
        """Returns a fit for every seed and fold, in that order, given the fit of each job."""
        return {
            (seed, fold): _with_seed(fits[self.trained_seed(seed), fold], seed)
            for seed in self.settings.seeds
            for fold in range(len(self.folds))
        }


def may_fork(settings: RunSettings) -> bool:
    """A fork cannot train once CUDA has started. A run that has the process to itself hides any GPU first."""
    torch = sys.modules.get("torch")
    return not ((settings.shares_process or settings.teacher) and torch and torch.cuda.device_count())


def _with_seed(fit: StoredFit, seed: int) -> StoredFit:
    """A fit that draws no random numbers stands for every seed."""
    return fit._replace(record=fit.record.model_copy(update={"seed": seed}))
