"""Trains those of a run's fits that the store lacks, side by side and with checkpoints."""

import re
from contextlib import closing

from steadfit import paths
from steadfit.errors import SettingError
from steadfit.machine import Send, run_all
from steadfit.models import fit_store
from steadfit.models.fit_store import StoredFit
from steadfit.networks.monitor import Diverged, FitEvent, Monitor
from steadfit.report.progress import Progress, SeedAndFold
from steadfit.schema.model import mean_history
from steadfit.schema.run import learning_rates
from steadfit.stages.train.training import Fits, Training, may_fork
from steadfit.tracking.live import LiveRecord

HUGE_LOSS = 100


def announce_stored(stored: int, total: int) -> None:
    if stored:
        command = f"{fit_store.RETRAIN}=1 dvc repro --force"
        print(f"Fits from the store: {stored:,} of {total:,}. To train them again: {command}")


def train_missing(run: str, training: Training, stored: Fits, record: LiveRecord | None = None) -> Fits:
    """Returns all fits. It shows their progress in the terminal and in MLflow."""
    missing = [job for job in training.jobs if job not in stored]
    estimator, folds, fits = training.estimator, training.folds, dict(stored)
    workers = min(estimator.hardware.workers, len(missing)) if may_fork(training.settings) else 1
    steps = {job: estimator.steps(job[1]) for job in training.jobs}
    progress = Progress(steps, -(-len(missing) // workers), folds.metric, folds.measure)
    if fit_store.is_retraining():
        delete_checkpoints(run, keep=[])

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
        if record and len(folds) == 1:  # with more, a seed's curve is the mean of its folds', and has to wait
            record.add(job[0], event.points)

    with progress.bar, closing(run_all(work, missing, workers, receive)) as results:
        for finished in stored.values():
            progress.finish(finished.record, finished.fitted.seconds)
        for finished in results:
            seed = finished.record.seed
            fits[seed, finished.record.fold] = finished
            progress.finish(finished.record, finished.fitted.seconds)
            of_seed = [fits[job].record for job in sorted(fits) if job[0] == seed]
            if record and len(of_seed) == len(folds) > 1:
                record.add(seed, [point.model_dump() for point in mean_history(of_seed)])
    return fits


def delete_checkpoints(run: str, keep: list[SeedAndFold]) -> None:
    kept = {paths.checkpoint(run, *job) for job in keep}
    for path in (paths.CHECKPOINTS / run).glob("seed-*.pt"):
        if re.fullmatch(r"seed-\d+(-fold-\d+)?", path.stem) and path not in kept:
            path.unlink()
