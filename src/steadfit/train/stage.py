"""The `train` stage: fits one model for each seed and fold, and saves them as a bundle."""

import hashlib
import re
from contextlib import closing
from pathlib import Path

from steadfit import paths
from steadfit.bundle.manifest import MANIFEST, Manifest
from steadfit.bundle.seen import seen_arrays
from steadfit.bundle.weights import save_weights
from steadfit.data.store import Store
from steadfit.errors import SettingError, at
from steadfit.report.progress import Progress, Task, layer_table
from steadfit.schema.model import Times, mean_history
from steadfit.schema.run import RunSettings
from steadfit.tracking.environment import describe_environment
from steadfit.tracking.live import LiveRecord
from steadfit.train.checkpoint import Checkpoint
from steadfit.train.fit import FitEvent
from steadfit.train.hardware import choose_device
from steadfit.train.job import Job, Trained
from steadfit.train.launch import is_launched, launch
from steadfit.train.plan import Diverged
from steadfit.train.process_group import ProcessGroup
from steadfit.train.workers import Send, run_all

SMALL_CHECKPOINTS = 10**7  # bytes, for a whole run
PACKAGE = Path(__file__).parents[1]


def train(run: str) -> None:
    settings = RunSettings.read(paths.run_config(run))
    with at(f"runs.{run}"):
        if not is_launched(group := ProcessGroup(settings.devices, settings.nodes)):
            choose_device(settings)
            launch(group)
            return
        job = Job(settings, Store(paths.PROCESSED / settings.dataset))
    tasks = [(seed, folds) for folds in job.stacks() for seed in settings.seeds]
    if group.rank == 0:
        _train_and_save(run, settings, job, tasks)
    else:  # the other processes only compute, and hear from the first where to resume
        for task in tasks:
            job.run(*task, lambda _: None, Checkpoint(paths.CHECKPOINTS, key=""))


def _train_and_save(run: str, settings: RunSettings, job: Job, tasks: list[Task]) -> None:
    info, hardware = job.store.info, job.hardware
    if network := job.network:
        print(layer_table(network.layers, network.parameters))
    environment = describe_environment(hardware.description)
    key = fingerprint(settings, info.hash, environment)
    plain_settings = settings.plain()
    with LiveRecord(run, plain_settings, info.hash, environment, key) as record:
        marker, budget = paths.CHECKPOINTS / run / "finished", f"{job.steps(0)} {settings.seeds}"
        _forget_finished_fits(marker, budget)
        each = "seed" if info.folds == 1 else f"seed and each of {info.folds} folds"
        work = f" in {hardware.precision}: {job.steps(0):,} steps" if network else ": one model"
        print(f"Training {run} on {hardware.device}{work} for each {each}")
        done = dict(sorted(_fit_all(run, job, tasks, key, record).items()))
        seconds = {seed: sum(done[seed, fold].seconds for fold in range(info.folds)) for seed in settings.seeds}
        Times(train_seconds=seconds, environment=environment, fingerprint=key).write(paths.times(run))
        manifest = Manifest(
            model=job.spec,
            inputs=[done[settings.seeds[0], fold].input for fold in range(info.folds)],
            classes=info.classes,
            class_values=info.class_values,
            positive=info.positive,
            labelling=info.labelling,
            identifiers=info.identifiers + info.people,
            people=info.people,
            weights_hash=None,
            dataset=settings.dataset,
            data_hash=info.hash,
            settings=plain_settings,
            metric=job.metric,
            chosen_by=job.measure,
            class_weighted=bool(network and network.class_weighted),
            precision=hardware.precision,
            parameters=done[settings.seeds[0], 0].parameters,
            layers=network.layers if network else [],
            fits=[trained.fit for trained in done.values()],
        )
        shared = job.shared_arrays(done[manifest.best_seed, 0]) | seen_arrays(job.store, manifest)
        weights_hash = save_weights(paths.MODELS / run, {fit: done[fit].arrays for fit in done}, shared)
        manifest.model_copy(update={"weights_hash": weights_hash}).write(paths.MODELS / run / MANIFEST)
    marker.write_text(budget)
    _prune_checkpoints(marker.parent, tasks, settings)


def _fit_all(run: str, job: Job, tasks: list[Task], key: str, record: LiveRecord) -> dict[tuple[int, int], Trained]:
    """By seed and fold."""
    folds, workers = job.store.info.folds, min(job.hardware.workers, len(tasks))
    progress = Progress({task: job.steps(task[1][0]) for task in tasks}, workers, job.metric, job.measure)

    def work(task: Task, send: Send) -> tuple[Task, list[Trained]]:
        checkpoint = Checkpoint(_checkpoint_path(paths.CHECKPOINTS / run, task), key)
        try:
            return task, job.run(*task, lambda event: send((task, event)), checkpoint)
        except Diverged as error:
            way_out = f"Lower optimizer.lr, which is {job.settings.optimizer.lr:g}."
            raise SettingError(f"diverged with seed {task[0]}: {error}. {way_out}", f"runs.{run}") from None

    def receive(message: tuple[Task, FitEvent]) -> None:
        task, event = message
        progress.show(task, *event)
        if folds == 1:  # else a seed's curve is the mean of its folds', and waits for them
            record.add(task[0], event.points)

    done: dict[tuple[int, int], Trained] = {}
    with progress.bar, closing(run_all(work, tasks, workers, receive)) as results:
        for task, stack in results:
            seed = task[0]
            done |= {(seed, trained.fit.fold): trained for trained in stack}
            progress.finish(task, [(trained.fit, trained.seconds) for trained in stack])
            if folds > 1 and all((seed, fold) in done for fold in range(folds)):
                history = mean_history([done[seed, fold].fit for fold in range(folds)])
                record.add(seed, [point.model_dump() for point in history])
    return done


def fingerprint(settings: RunSettings, data_hash: str, environment: dict[str, str]) -> str:
    """A hash of all that decides a fit's steps. At a constant learning rate, the budget only says where they end."""
    decisive = settings.model_dump_json(
        exclude={"seeds", *(("epochs", "steps", "min_steps") if _is_open_ended(settings) else ())}
    )
    digest = hashlib.sha256(f"{decisive} {data_hash} {environment | {'git_commit': ''}}".encode())
    for file in sorted(PACKAGE.rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def _is_open_ended(settings: RunSettings) -> bool:
    return settings.schedule.target == "steadfit.train.schedules.constant"


def _checkpoint_path(folder: Path, task: Task) -> Path:
    return folder / f"seed-{task[0]}-fold-{task[1][0]}.pt"


def _prune_checkpoints(folder: Path, tasks: list[Task], settings: RunSettings) -> None:
    """Only a constant schedule can train longer. Otherwise they just spare the old seeds when one is added."""
    own = set(filter(Path.exists, (_checkpoint_path(folder, task) for task in tasks)))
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
