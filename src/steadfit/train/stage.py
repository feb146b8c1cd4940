"""The `train` stage: fits one model for each seed, and saves them as a bundle."""

import shutil
from pathlib import Path
from typing import NamedTuple

from safetensors.torch import save

from steadfit import paths
from steadfit.bundle.manifest import MANIFEST, Manifest, SeedResult, Times, weights_file
from steadfit.errors import UserError
from steadfit.tracking.live import LiveRecord
from steadfit.schema.processed import DatasetInfo
from steadfit.schema.run import RunSettings
from steadfit.data.store import Store
from steadfit.train.assemble import Assembled, assemble, is_class_weighted
from steadfit.train.fit import FitEvent, fit
from steadfit.train.hardware import choose_device, tune_process
from steadfit.train.launch import is_launched, launch
from steadfit.train.plan import Diverged
from steadfit.report.progress import Progress
from steadfit.train.provenance import describe_environment, fingerprint
from steadfit.train.checkpoint import Checkpoint
from steadfit.train.summary import layer_table
from steadfit.train.process_group import ProcessGroup
from steadfit.train.workers import Send, for_each_seed


class Finished(NamedTuple):
    result: SeedResult
    seconds: float


def train(run: str) -> None:
    settings = RunSettings.read(paths.run_config(run))
    place = f"{paths.PARAMS}: runs.{run}"
    if not is_launched(team := ProcessGroup(settings.devices, settings.nodes), place):
        choose_device(settings, place)
        launch(team, place)
        return
    store = Store(paths.PROCESSED / settings.dataset)
    job = assemble(settings, store, place)
    tune_process(job.hardware.threads)
    if team.rank == 0:
        _lead(run, settings, store.info(), job)
    else:  # the other processes of a team only compute, and hear from the first where to resume
        for seed in settings.seeds:
            fit(job.plan, job.data, seed, lambda _: None, Checkpoint(paths.CHECKPOINTS, key=""))


def _lead(run: str, settings: RunSettings, info: DatasetInfo, job: Assembled) -> None:
    hardware = job.hardware
    print(layer_table(job.summary))

    folder = paths.MODELS / run
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    environment = describe_environment(hardware)
    key = fingerprint(settings, info.hash, environment)
    marker, budget = paths.CHECKPOINTS / run / "finished", f"{job.plan.steps} {settings.seeds}"
    _forget_finished_fits(marker, budget)
    with LiveRecord(run, settings, info.hash, environment, key) as record:
        print(f"Training {run} on {hardware.device} in {hardware.precision}: {job.plan.steps:,} steps for each seed")
        finished = _fit_seeds(run, settings, job, info.metric(settings.metric), key, record)
        seconds = {seed: finished[seed].seconds for seed in settings.seeds}
        Times(train_seconds=seconds, environment=environment, fingerprint=key).write(paths.times(run))
        Manifest(
            settings=settings,
            input=info.input,
            classes=info.classes,
            identifiers=info.identifiers,
            data_hash=info.hash,
            metric=info.metric(settings.metric),
            class_weighted=is_class_weighted(settings, info),
            precision=hardware.precision,
            parameters=job.summary.parameters,
            layers=job.summary.layers,
            seeds=[finished[seed].result for seed in settings.seeds],
        ).write(folder / MANIFEST)
    marker.write_text(budget)


def _fit_seeds(
    run: str, settings: RunSettings, job: Assembled, metric: str, key: str, record: LiveRecord
) -> dict[int, Finished]:
    def fit_seed(seed: int, send: Send) -> None:
        try:
            fitted = fit(job.plan, job.data, seed, send, Checkpoint(paths.CHECKPOINTS / run / f"seed-{seed}.pt", key))
        except Diverged as error:
            way_out = f"Lower optimizer.lr, which is {settings.optimizer.lr:g}."
            raise UserError(f"{paths.PARAMS}: runs.{run} diverged with seed {seed}: {error}. {way_out}") from None
        state = fitted.state
        weights_file(paths.MODELS / run, seed).write_bytes(save(fitted.weights))
        result = {"seed": seed, "history": state.history, "kept_step": fitted.kept_step}
        send(Finished(SeedResult.model_validate(result | {"stopped_by": state.stopped_by or "budget"}), state.seconds))

    finished: dict[int, Finished] = {}
    progress = Progress(len(settings.seeds), job.plan.steps, job.hardware.workers, metric)

    def receive(message: FitEvent | Finished) -> None:
        if isinstance(message, FitEvent):
            progress.show(message)
            record.add(message.seed, message.points)
        else:
            finished[message.result.seed] = message
            progress.finish(*message)

    with progress.bar:
        for_each_seed(fit_seed, settings.seeds, job.hardware.workers, receive)
    return finished


def _forget_finished_fits(marker: Path, budget: str) -> None:
    """The last points of a finished run are kept only for more steps or seeds. A forced rerun really trains."""
    if marker.exists() and marker.read_text() == budget:
        shutil.rmtree(marker.parent)
    marker.unlink(missing_ok=True)
