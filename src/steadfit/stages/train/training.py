"""Gives any fit of a run, from the store of fits or trained now."""

import time
from dataclasses import replace

from steadfit.files import text_hash
from steadfit.models import fit_store
from steadfit.models.fit_store import StoredFit
from steadfit.models.folds import Folds
from steadfit.models.interface import Estimator
from steadfit.networks.monitor import Monitor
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


def _with_seed(fit: StoredFit, seed: int) -> StoredFit:
    """A fit that draws no random numbers stands for every seed."""
    return fit._replace(record=fit.record.model_copy(update={"seed": seed}))
