"""The `train` stage: fits one model for each seed and fold, and saves them together in `models/<run>/`."""

import re
import sys
from contextlib import closing, nullcontext

from steadfit import paths
from steadfit.data.store import Store
from steadfit.errors import SettingError, at
from steadfit.machine import Send, run_all
from steadfit.models import fit_store
from steadfit.models.fit_store import StoredFit
from steadfit.models.trained.cells import save_cells
from steadfit.networks.monitor import Diverged, FitEvent, Monitor
from steadfit.report.progress import Progress, SeedAndFold, print_new_layers
from steadfit.schema.model import mean_history
from steadfit.schema.run import RunSettings, as_line, learning_rates
from steadfit.stages.train import launch
from steadfit.stages.train.fitting import fit, prepare
from steadfit.stages.train.grid import train_grid
from steadfit.stages.train.saving import as_models, save_model, save_times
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

HUGE_LOSS = 100


def train(run: str) -> None:
    settings = RunSettings.read(paths.run_config(run))
    if settings.grid:
        return train_grid(run, settings)
    limit = TimeLimit(settings.max_time)
    with at(f"runs.{run}"):
        if launch.ran_in_other_processes(settings):
            return
        store = Store(paths.PROCESSED / settings.dataset)
        settings = settings.for_task(store.info.task)
        with limit.enforced():
            training = Training(settings, *prepare(settings, store))
            if limit.max_time:
                import_mlflow()  # now, so that the seconds which it takes are not given to the fits
            budget = budget_within(limit, training, run)
        if budget:
            training = with_budget(training, budget)

    if not launch.is_first_process(settings):  # with several devices, the others only help the first to compute
        for seed, fold in launch.broadcast(settings, list[SeedAndFold]()):
            fit(training.estimator, training.folds, seed, fold, Monitor())
        return

    found = {job: training.stored(*job) for job in training.jobs}
    fits = {job: stored for job, stored in found.items() if stored}
    missing = launch.broadcast(settings, [job for job in training.jobs if job not in fits])

    if missing:
        recorded = settings.plain() | ({"budget": budget} if budget else {})
        with LiveRecord(run, recorded, store.info.hash, training.environment, training.fingerprint) as record:
            _announce(run, training, len(fits), budget)
            with at(f"runs.{run}"), nullcontext() if whole_budget(training) else limit.enforced():
                fits = _train_missing(run, training, fits, missing, record)
            _write_outputs(run, training, fits, settings, budget)
    else:
        _announce(run, training, len(fits), budget)
        _write_outputs(run, training, fits, settings, budget)
        log_run(run)  # which finds the record of that training if MLflow has one, even under an earlier name
    if limit.spent > TOLERANCE * limit.seconds:
        print(f"warning: {run} took {limit.spent:.0f} s, since its fits were slower than its trials.", file=sys.stderr)

    # Only a constant schedule can go on from the end of a finished fit, when the run's budget is raised.
    _delete_checkpoints(run, keep=training.jobs if training.has_constant_schedule else [])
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
    if stored:
        command = f"{fit_store.RETRAIN}=1 dvc repro --force"
        print(f"Fits from the store: {stored:,} of {total:,}. To train them again: {command}")
    if stored < total:
        each = "seed" if len(folds) == 1 else f"seed and each of {len(folds)} folds"
        work = (
            f" in {estimator.hardware.precision}: {estimator.steps(0):,} steps" if estimator.layers else ": one model"
        )
        print(f"Training {run} on {estimator.hardware.device}{work} for each {each}")
    if not estimator.is_random and len(training.settings.seeds) > 1:
        print("It draws no random numbers, so all seeds share one fit.")


def _train_missing(run: str, training: Training, stored: Fits, missing: list[SeedAndFold], record: LiveRecord) -> Fits:
    """Returns all fits. It shows their progress in the terminal and in MLflow."""
    estimator, folds, fits = training.estimator, training.folds, dict(stored)
    workers = min(estimator.hardware.workers, len(missing))
    steps = {job: estimator.steps(job[1]) for job in training.jobs}
    progress = Progress(steps, -(-len(missing) // workers), folds.metric, folds.measure)
    if fit_store.is_retraining():
        _delete_checkpoints(run, keep=[])

    def work(job: SeedAndFold, send: Send) -> StoredFit:
        seed, fold = job
        key = training.key(seed, fold, any_budget=training.has_constant_schedule)
        monitor = Monitor(lambda event: send((job, event)), paths.checkpoint(run, seed, fold), key)
        try:
            return training.train(seed, fold, monitor)
        except Diverged as error:
            name, rate = learning_rates(training.settings.plain()).popitem()
            way_out = f"Lower {name}, which is {rate:g}."
            if error.first_loss > HUGE_LOSS:
                way_out = (
                    f"Its gradients explode from the start, where the loss is {error.first_loss:.3g}. "
                    "Start from smaller weights, scale the inputs, or set `clip_gradients: 1`."
                )
            raise SettingError(f"diverged with seed {seed}: {error}. {way_out}") from None

    def receive(message: tuple[SeedAndFold, FitEvent]) -> None:
        job, event = message
        progress.show(job, *event)
        if len(folds) == 1:  # with more, a seed's curve is the mean of its folds', and has to wait for them
            record.add(job[0], event.points)

    with progress.bar, closing(run_all(work, missing, workers, receive)) as results:
        for finished in stored.values():
            progress.finish(finished.record, finished.fitted.seconds)
        for finished in results:
            seed = finished.record.seed
            fits[seed, finished.record.fold] = finished
            progress.finish(finished.record, finished.fitted.seconds)
            of_seed = [fits[job].record for job in sorted(fits) if job[0] == seed]
            if len(of_seed) == len(folds) > 1:
                record.add(seed, [point.model_dump() for point in mean_history(of_seed)])
    return fits


def _write_outputs(run: str, training: Training, fits: Fits, settings: RunSettings, budget: Budget) -> None:
    """`settings` are those that the run asked for, before `max_time` lowered any to the `budget`."""
    of_seeds = training.for_each_seed(fits)
    save_times(run, of_seeds, training.fingerprint)
    save_cells(run, [])
    save_model(paths.MODELS / run, settings, training.estimator, training.folds, as_models(of_seeds), budget)


def _delete_checkpoints(run: str, keep: list[SeedAndFold]) -> None:
    kept = {paths.checkpoint(run, *job) for job in keep}
    for path in (paths.CHECKPOINTS / run).glob("seed-*.pt"):
        if re.fullmatch(r"seed-\d+(-fold-\d+)?", path.stem) and path not in kept:
            path.unlink()
