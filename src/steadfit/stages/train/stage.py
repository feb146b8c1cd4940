"""The `train` stage: fits one model for each seed and fold, and saves them as a bundle."""

import re
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import cast

from steadfit import paths
from steadfit.data.store import Store
from steadfit.errors import SettingError, at
from steadfit.files import text_hash
from steadfit.inputs.batch import Arrays
from steadfit.models.folds import Folds
from steadfit.models.interface import Estimator, Fitted
from steadfit.models.trained.manifest import MANIFEST, Manifest
from steadfit.models.trained.weights import save_weights
from steadfit.networks.monitor import Diverged, FitEvent, Monitor
from steadfit.report.progress import FitKey, Progress, layer_table
from steadfit.schema.model import Fit, Times, mean_history
from steadfit.schema.processed import TargetSpec
from steadfit.schema.run import NetworkRun, RunSettings, TorchRun
from steadfit.stages.train.fitting import as_one_model, fit, prepare, refitted, shared_arrays
from steadfit.stages.train.growth import growth
from steadfit.stages.train.renaming import code_hash, take_over
from steadfit.stages.train.workers import Send, run_all
from steadfit.tracking.environment import describe_environment
from steadfit.tracking.live import LiveRecord
from steadfit.tracking.sync import log_run

SMALL_CHECKPOINTS = 10**7  # bytes, for a whole run

Fits = dict[FitKey, tuple[Fit, Fitted]]


def train(run: str) -> None:
    settings = RunSettings.read(paths.run_config(run))
    if earlier := take_over(run, settings.dataset):
        print(f"Only names have changed, so {run} keeps the model of {earlier}.")
        return log_run(run)
    with at(f"runs.{run}"):
        if (rank := _rank(settings)) is None:
            return
        store = Store(paths.PROCESSED / settings.dataset)
        estimator, folds = prepare(settings := settings.for_task(store.info.task), store)
    keys = [(seed, number) for number in range(len(folds)) for seed in settings.seeds]
    if rank():  # the other processes only compute, and hear from the first where to resume
        for key in keys:
            fit(estimator, folds, *key, Monitor())
        return

    hardware, info = estimator.hardware, folds.store.info
    for note in folds.notes:
        print(f"note: {note}")
    if estimator.layers:
        print(layer_table(estimator.layers))
    environment = describe_environment(hardware)
    if folds.encoder_revision:  # which also keeps a training from resuming with another encoder
        environment |= {"encoder_revision": folds.encoder_revision}
    digest = fingerprint(settings, info.hash, environment)
    with LiveRecord(run, settings.plain(), info.hash, environment, digest) as record:
        marker, budget = paths.CHECKPOINTS / run / "finished", f"{estimator.steps(0)} {settings.seeds}"
        _forget_finished_fits(marker, budget)
        each = "seed" if len(folds) == 1 else f"seed and each of {len(folds)} folds"
        work = f" in {hardware.precision}: {estimator.steps(0):,} steps" if estimator.layers else ": one model"
        print(f"Training {run} on {hardware.device}{work} for each {each}")
        if not estimator.is_random and settings.seeds[1:]:
            print("It draws no random numbers, so all seeds share one fit.")
        try:
            fits = _fit_all(run, estimator, folds, keys, digest, record)
        except Diverged as error:
            way_out = f"Lower optimizer.lr, which is {cast(NetworkRun, settings).optimizer.lr:g}."
            raise SettingError(f"diverged {error}. {way_out}", f"runs.{run}") from None
        seconds = {
            seed: folds.seconds + sum(fits[seed, number][1].seconds for number in range(len(folds)))
            for seed in settings.seeds
        }
        times = Times(train_seconds=seconds, environment=environment, fingerprint=digest, code=code_hash())
        times.write(paths.times(run))
        _save(paths.MODELS / run, settings, estimator, folds, fits)
    with paths.replacing(marker) as partial:
        partial.write_text(budget)
    _prune_checkpoints(marker.parent, keys, settings)


def _rank(settings: RunSettings) -> Callable[[], int] | None:
    """Gives this process's place among those that train one model. None if it only started those, and they are done."""
    if not isinstance(settings, TorchRun):  # trees and linear models do without torch
        return lambda: 0
    from steadfit.networks.hardware import choose_device
    from steadfit.networks.process_group import ProcessGroup
    from steadfit.stages.train.launch import is_launched, launch

    if is_launched(group := ProcessGroup(*settings.processes)):
        return lambda: group.rank
    choose_device(settings)
    launch(group)
    return None


def _fit_all(run: str, estimator: Estimator, folds: Folds, keys: list[FitKey], digest: str, record: LiveRecord) -> Fits:
    seeds = [*dict.fromkeys(seed for seed, _ in keys)]
    jobs = [key for key in keys if estimator.is_random or key[0] == seeds[0]]
    workers = min(estimator.hardware.workers, len(jobs))
    progress = Progress({key: estimator.steps(key[1]) for key in keys}, workers, folds.metric, folds.measure)

    def work(key: FitKey, send: Send) -> tuple[Fit, Fitted]:
        monitor = Monitor(lambda event: send((key, event)), _checkpoint_path(paths.CHECKPOINTS / run, key), digest)
        try:
            own, fitted = fit(estimator, folds, *key, monitor)
        except Diverged as error:
            raise Diverged(f"with seed {key[0]}: {error}") from None
        return own, refitted(estimator, folds, own, fitted)

    def receive(message: tuple[FitKey, FitEvent]) -> None:
        key, event = message
        progress.show(key, *event)
        if len(folds) == 1:  # else a seed's curve is the mean of its folds', and waits for them
            record.add(key[0], event.points)

    fits: Fits = {}
    with progress.bar, closing(run_all(work, jobs, workers, receive)) as results:
        copies = ((own.model_copy(update={"seed": seed}), fitted) for own, fitted in results for seed in seeds)
        for own, fitted in results if estimator.is_random else copies:
            fits[own.seed, own.fold] = own, fitted
            progress.finish(own, fitted.seconds)
            of_seed = [fits[key][0] for key in sorted(fits) if key[0] == own.seed]
            if len(of_seed) == len(folds) > 1:
                record.add(own.seed, [point.model_dump() for point in mean_history(of_seed)])
    return dict(sorted(fits.items()))


def _save(folder: Path, settings: RunSettings, estimator: Estimator, folds: Folds, fits: Fits) -> None:
    info = folds.store.info
    manifest = Manifest(
        **info.model_dump(include=TargetSpec.model_fields.keys() - {"format"}),
        model=estimator.spec,
        by_fold=[estimator.of(number).spec for number in range(len(folds)) if settings.by_fold],
        inputs=folds.inputs,
        encoder=settings.encoder if folds.frozen.encoder else None,
        encoder_revision=folds.encoder_revision,
        backbone=getattr(folds.frozen.backbone, "spec", None),
        notes=folds.notes,
        identifiers=info.identifiers + info.people,
        people=info.people,
        weights_hash="",
        dataset=settings.dataset,
        data_hash=info.hash,
        settings=settings.plain(),
        metric=folds.metric.name,
        chosen_by=folds.measure.name,
        is_random=estimator.is_random,
        class_weighted=estimator.class_weighted,
        precision=estimator.hardware.precision,
        parameters=fits[settings.seeds[0], 0][1].parameters + folds.parameters,
        layers=estimator.layers,
        fits=[own for own, _ in fits.values()],
        growth=growth(
            estimator, folds, settings, [fits[settings.seeds[0], own][1].arrays for own in range(len(folds))]
        ),
    )
    shared = shared_arrays(estimator, folds, fits[manifest.best_seed, 0][1].arrays)
    arrays: dict[FitKey, Arrays] = {}
    for seed in settings.seeds:
        by_fold = as_one_model(estimator, folds, [fits[seed, number][1].arrays for number in range(len(folds))])
        arrays |= {(seed, number): own for number, own in enumerate(by_fold)}
    weights_hash = save_weights(folder, arrays, shared)
    manifest.model_copy(update={"weights_hash": weights_hash}).write(folder / MANIFEST)


def fingerprint(settings: RunSettings, data_hash: str, environment: dict[str, str]) -> str:
    """A hash of all that decides a fit's steps. At a constant learning rate, the budget only says where they end."""
    budget = ("epochs", "steps", "min_steps") if _is_open_ended(settings) else ()
    decisive = settings.model_dump_json(exclude={"dataset", "seeds", "by_task", "fold_settings", *budget})
    return text_hash(f"{decisive} {data_hash} {environment | {'git_commit': ''}} {code_hash()}")


def _is_open_ended(settings: RunSettings) -> bool:
    return isinstance(settings, NetworkRun) and settings.schedule.target == "steadfit.networks.schedules.constant"


def _checkpoint_path(folder: Path, key: FitKey) -> Path:
    return folder / f"seed-{key[0]}-fold-{key[1]}.pt"


def _prune_checkpoints(folder: Path, keys: list[FitKey], settings: RunSettings) -> None:
    """Only a constant schedule can train longer. Otherwise they just spare the old seeds when one is added."""
    own = set(filter(Path.exists, (_checkpoint_path(folder, key) for key in keys)))
    keep = _is_open_ended(settings) or sum(path.stat().st_size for path in own) <= SMALL_CHECKPOINTS
    for path in folder.glob("seed-*.pt"):
        if re.fullmatch(r"seed-\d+(-fold-\d+)?", path.stem) and not (keep and path in own):
            path.unlink()


def _forget_finished_fits(marker: Path, budget: str) -> None:
    """A finished run's checkpoints are kept only for more steps or seeds. A forced rerun really trains."""
    if marker.exists() and marker.read_text() == budget:
        for checkpoint in marker.parent.glob("seed-*-fold-*.pt"):
            checkpoint.unlink()
    marker.unlink(missing_ok=True)
