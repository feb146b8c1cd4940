"""The `train` stage: fits one model for each seed and fold, and saves them together in `models/<run>/`."""

import sys
from contextlib import nullcontext

from steadfit import paths
from steadfit.data.store import Store
from steadfit.errors import at
from steadfit.models import fit_store
from steadfit.models.trained.cells import save_cells
from steadfit.networks.monitor import Monitor
from steadfit.report.progress import SeedAndFold, print_new_layers
from steadfit.schema.run import RunSettings, as_line
from steadfit.stages.train import launch
from steadfit.stages.train.fitting import fit, prepare
from steadfit.stages.train.grid import train_grid
from steadfit.stages.train.missing_fits import announce_stored, delete_checkpoints, train_missing
from steadfit.stages.train.saving import as_models, save_model, save_times
from steadfit.stages.train.teacher import teacher_of
from steadfit.stages.train.time_limit import (
    TOLERANCE,
    Budget,
    TimeLimit,
    budget_within,
    whole_budget,
    with_budget,
)
from steadfit.stages.train.training import Fits, Training
from steadfit.tracking.client import import_mlflow
from steadfit.tracking.live import LiveRecord
from steadfit.tracking.sync import log_run


def train(run: str) -> None:
    settings = RunSettings.read(paths.run_config(run))
    if settings.grid:
        return train_grid(run, settings, teacher_of)
    limit = TimeLimit(settings.max_time)
    with at(f"runs.{run}"):
        if launch.ran_in_other_processes(settings):
            return
        store = Store(paths.PROCESSED / settings.dataset)
        settings = settings.for_task(store.info.task)
        with limit.enforced():
            training = Training(settings, *prepare(settings, store, teacher_of(settings, store)))
            if limit.max_time:
                import_mlflow()  # now, so that the seconds which it takes are not given to the fits
            budget = budget_within(limit, training, run)
        if budget:
            training = with_budget(training, budget)

    if not launch.is_first_process(settings):  # with several devices, the others only help the first to compute
        for seed, fold in launch.broadcast(settings, list[SeedAndFold]()):
            fit(training.estimator, training.folds, seed, fold, Monitor())
        return

    fits = training.stored_fits()
    missing = launch.broadcast(settings, [job for job in training.jobs if job not in fits])

    if missing:
        recorded = settings.plain() | ({"budget": budget} if budget else {})
        with LiveRecord(run, recorded, store.info.hash, training.environment, training.fingerprint) as record:
            _announce(run, training, len(fits), budget)
            with at(f"runs.{run}"), nullcontext() if whole_budget(training) else limit.enforced():
                fits = train_missing(run, training, fits, record)
            _write_outputs(run, training, fits, settings, budget)
    else:
        _announce(run, training, len(fits), budget)
        _write_outputs(run, training, fits, settings, budget)
        log_run(run)  # which finds the record of that training if MLflow has one, even under an earlier name
    if limit.spent > TOLERANCE * limit.seconds:
        print(f"warning: {run} took {limit.spent:.0f} s, since its fits were slower than its trials.", file=sys.stderr)

    # Only a constant schedule can go on from the end of a finished fit, when the run's budget is raised.
    delete_checkpoints(run, keep=training.jobs if training.has_constant_schedule else [])
    fit_store.trim(keep={training.key(*job) for job in training.jobs})


def _announce(run: str, training: Training, stored: int, budget: Budget) -> None:
    estimator, folds, total = training.estimator, training.folds, len(training.jobs)
    for note in folds.notes:
        print(f"note: {note}")
    if stored < total:
        print_new_layers(estimator.layers)
    if budget:
        replaced = "`max_time` and any `epochs`" if "steps" in budget else "`max_time`"
        print(f"`max_time` cut the budget. To repeat this run exactly, replace {replaced} by:  {as_line(budget)}")
    announce_stored(stored, total)
    if stored < total:
        each = "seed" if len(folds) == 1 else f"seed and each of {len(folds)} folds"
        work = (
            f" in {estimator.hardware.precision}: {estimator.steps(0):,} steps" if estimator.layers else ": one model"
        )
        print(f"Training {run} on {estimator.hardware.device}{work} for each {each}")
    if not estimator.is_random and len(training.settings.seeds) > 1:
        print("It draws no random numbers, so all seeds share one fit.")


def _write_outputs(run: str, training: Training, fits: Fits, settings: RunSettings, budget: Budget) -> None:
    """`settings` are those that the run asked for, before `max_time` lowered any to the `budget`."""
    of_seeds = training.for_each_seed(fits)
    whole = training.whole_student()
    save_times(run, of_seeds, training.fingerprint)
    save_cells(run, [])
    save_model(
        paths.MODELS / run, settings, training.estimator, training.folds, as_models(of_seeds), budget, whole=whole
    )
