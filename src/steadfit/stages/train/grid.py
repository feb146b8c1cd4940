"""Trains all cells of a grid in one process. Each fold then takes the cell that did best on its validation examples."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from steadfit import paths
from steadfit.data.store import Store
from steadfit.errors import SettingError, at
from steadfit.files import text_hash
from steadfit.inputs.batch import Arrays, under
from steadfit.machine import Send, on_one_thread, run_all
from steadfit.models import fit_store
from steadfit.models.fit_store import StoredFit
from steadfit.models.folds import Folds
from steadfit.models.interface import Estimator
from steadfit.models.mixed_folds import MixedFolds
from steadfit.models.registry import loaded
from steadfit.models.teacher import Teacher
from steadfit.models.trained.cells import CellAnswers, CellTraining, save_cells
from steadfit.models.trained.weights import DECISION, REFIT
from steadfit.networks.monitor import Diverged, FitEvent, Monitor
from steadfit.report.progress import SeedAndFold, announce_grid, print_new_layers, progress_bar
from steadfit.schema.grid import Grid, about_cell, cell_name, cell_values
from steadfit.schema.model import mean_history
from steadfit.schema.network import PROBE
from steadfit.schema.processed import HELD_OUT
from steadfit.schema.run import RunSettings
from steadfit.stages.train.fitting import ByFold, estimator_for, folds_for
from steadfit.stages.train.missing_fits import announce_stored
from steadfit.stages.train.saving import as_models, save_model, save_times
from steadfit.stages.train.training import Fits, Training, may_fork
from steadfit.tracking.client import check_store
from steadfit.tracking.sync import log_run

Job = tuple[int, int, int]  # a cell's number, a seed and a fold
FindTeacher = Callable[[RunSettings, Store], Teacher | None]


class Outcome(NamedTuple):
    """Of one job."""

    job: Job
    fit: StoredFit | None  # None if it diverged
    answers: Arrays  # for the examples that its fold held out, named as in `CellAnswers`
    was_stored: bool


class Choice(NamedTuple):
    """A fold's best cell so far."""

    merit: float
    cell: int
    training: Training
    fits: Fits  # of that fold


class Chosen(NamedTuple):
    """The model that is made of each fold's best cell."""

    first: Training  # the first fold's cell
    estimator: Estimator
    folds: Folds
    fits: Fits
    keys: list[str]  # of those fits


def train_grid(run: str, settings: RunSettings, teacher_of: FindTeacher) -> None:
    check_store()
    with at(f"runs.{run}"):
        grid = train_cells(run, settings, Store(paths.PROCESSED / settings.dataset), teacher_of)
        first, estimator, folds, fits, _ = grid.chosen()
        whole = first.whole_student()
    save_times(run, fits, text_hash(repr((settings.grid, sorted(grid.fingerprints.items())))))
    cells_hash = save_cells(run, [grid.answers[number] for number in range(len(grid.values))])
    chosen = [grid.choices[fold].cell for fold in range(len(folds))]
    settings_hash = settings.hash_of_cells(folds.task.name)
    record = Grid(factors=settings.grid, chosen=chosen, settings_hash=settings_hash, cells_hash=cells_hash)
    save_model(paths.MODELS / run, first.settings, estimator, folds, as_models(fits), grid=record, whole=whole)
    log_run(run)
    _delete_working_files(run, keep=grid.keys)
    fit_store.trim(keep=grid.keys)


def train_cells(run: str, settings: RunSettings, store: Store, teacher_of: FindTeacher) -> "GridTraining":
    cells = [cell.for_task(store.info.task) for cell in settings.of_cells]
    if store.info.folds > 1:
        _refuse_several_frozen_networks(cells)
    announce_grid(run, len(cells), len(settings.seeds), store.info.folds)
    grid = GridTraining(run, cell_values(settings.grid))
    with grid.bar:
        for alike in _by_data(cells):
            grid.train(alike, store, teacher_of)
    if not grid.choices:
        raise SettingError("diverged in every cell. Lower `optimizer.lr`, or set `clip_gradients: 1`.")
    announce_stored(grid.stored, len(grid.keys))
    return grid


def _refuse_several_frozen_networks(cells: list[RunSettings]) -> None:
    """The folds may choose different cells, and a saved model has room for one frozen network of each kind."""
    frozen: dict[str, set[Any]] = {
        "encoders": {cell.encoder for cell in cells if cell.encoder},
        "backbones": {cell.backbone for cell in cells},
        "probes": {
            repr((cell.model.arguments["backbone"], cell.plain()["image_size"]))
            for cell in cells
            if cell.model.target == PROBE
        },
    }
    for noun, networks in frozen.items():
        if len(networks) > 1:
            raise SettingError(
                f"has {len(networks)} {noun} with different frozen networks, but the folds of one model share theirs. "
                "Give each its own run with `extends`, or give the dataset one split, as in `split: {test: 0.2}`.",
                "grid",
            )


def _by_data(cells: list[RunSettings]) -> list[dict[int, RunSettings]]:
    """Groups the cells, by their numbers, into those that can share their `Folds`."""
    groups: dict[str, dict[int, RunSettings]] = {}
    for number, cell in enumerate(cells):
        groups.setdefault(cell.model_dump_json(include=Folds.SETTINGS), {})[number] = cell
    return [*groups.values()]


class GridTraining:
    """It keeps every finished cell's answers, but the weights of only those that are some fold's best so far."""

    def __init__(self, run: str, values: list[dict[str, Any]]) -> None:
        self.run, self.values = run, values
        self.answers: dict[int, CellAnswers | None] = {}  # by cell. None if it diverged.
        self.choices: dict[int, Choice] = {}  # by fold
        self.fingerprints: dict[int, str] = {}
        self.keys: set[str] = set()  # of all fits
        self.stored = 0  # how many of those came from the store
        self.notes: set[str] = set()
        self.bar = progress_bar(total=len(values), bar_format="{l_bar}{bar}| {elapsed}<{remaining}")
        self.progress: dict[Job, float] = {}  # in cells
        if fit_store.is_retraining():
            _delete_working_files(run, keep=set())

    def train(self, cells: dict[int, RunSettings], store: Store, teacher_of: FindTeacher) -> None:
        """The fits of small models wait, to run side by side. A large model has all cores, or the GPU, to itself."""
        first = min(cells)
        with about_cell(self.values[first]):
            folds = folds_for(cells[first], store, teacher_of(cells[first], store))
        small = {}
        for number, settings in cells.items():
            with about_cell(self.values[number]):
                training = Training(settings, estimator_for(settings, folds), folds)
            self._announce(number, training)
            if training.estimator.hardware.threads == 1 and training.estimator.hardware.device == "cpu":
                small[number] = training
            else:
                self._fit({number: training}, workers=1)
        if small:
            _use_one_thread()
            jobs = sum(len(training.jobs) for training in small.values())
            self._fit(small, workers=on_one_thread(jobs).workers if may_fork(cells[first]) else 1)

    def chosen(self) -> Chosen:
        choices = [self.choices[fold] for fold in sorted(self.choices)]
        fits = dict(sorted((job, fit) for choice in choices for job, fit in choice.fits.items()))
        first = choices[0].training
        estimator, folds = first.estimator, first.folds
        if any(choice.training is not first for choice in choices):
            estimator = ByFold([choice.training.estimator for choice in choices])
            folds = MixedFolds([choice.training.folds for choice in choices])
        return Chosen(first, estimator, folds, fits, [choices[fold].training.key(seed, fold) for seed, fold in fits])

    def _announce(self, number: int, training: Training) -> None:
        self.fingerprints[number] = training.fingerprint
        self.keys |= {training.key(*job) for job in training.jobs}
        for note in training.folds.notes:
            if note not in self.notes:
                self.notes.add(note)
                tqdm.write(f"note: {note}")
        if number == 0:  # the table of cells gives the size of each
            print_new_layers(training.estimator.layers)

    def _fit(self, trainings: dict[int, Training], workers: int) -> None:
        finished: dict[int, dict[SeedAndFold, Outcome]] = {number: {} for number in trainings}

        def jobs() -> Iterator[Job]:
            for number, training in trainings.items():
                for job in training.jobs:
                    if number not in self.answers:  # else another of its fits has diverged
                        yield number, *job

        def receive(message: tuple[Job, FitEvent]) -> None:
            (number, seed, fold), event = message
            training = trainings[number]
            self._advance((number, seed, fold), event.step / training.estimator.steps(fold) / len(training.jobs))
            if event.message:
                tqdm.write(f"{cell_name(self.values[number])}: seed {seed}, fold {fold} {event.message}.")

        for number, training in trainings.items():
            if any(_working_file(self.run, training.key(*job), "diverged").exists() for job in training.jobs):
                self._diverged(number, training)
        with closing(run_all(partial(self._work, trainings), jobs(), workers, receive)) as outcomes:
            for outcome in outcomes:
                number, seed, fold = outcome.job
                training = trainings[number]
                if number in self.answers:
                    continue
                if outcome.fit is None:
                    del finished[number]
                    self._diverged(number, training)
                    continue
                self._advance(outcome.job, 1 / len(training.jobs))
                self.stored += outcome.was_stored
                finished[number][seed, fold] = outcome
                if len(finished[number]) == len(training.jobs):
                    self._finish(number, training, finished.pop(number))

    def _work(self, trainings: dict[int, Training], job: Job, send: Send) -> Outcome:
        number, seed, fold = job
        training = trainings[number]
        key = training.key(seed, fold)
        monitor = Monitor(lambda event: send((job, event)), _working_file(self.run, key, "pt"), key)
        stored = training.stored(seed, fold)
        try:
            with about_cell(self.values[number]):
                fit = stored or training.train(seed, fold, monitor)
            answers = _held_out_answers(training, fold, fit.fitted.arrays)
        except Diverged:
            with paths.replacing(_working_file(self.run, key, "diverged")):  # so that it is not trained again
                return Outcome(job, None, {}, False)
        _working_file(self.run, key, "pt").unlink(missing_ok=True)
        return Outcome(job, fit, answers, bool(stored))

    def _advance(self, job: Job, done: float) -> None:
        self.bar.update(max(0, min(done - self.progress.get(job, 0), self.bar.total - self.bar.n)))
        self.progress[job] = done

    def _diverged(self, number: int, training: Training) -> None:
        self.answers[number] = None
        for job in training.jobs:
            self._advance((number, *job), 1 / len(training.jobs))
        tqdm.write(f"{cell_name(self.values[number])}: diverged")

    def _finish(self, number: int, training: Training, outcomes: dict[SeedAndFold, Outcome]) -> None:
        fits = training.for_each_seed({job: outcome.fit for job, outcome in outcomes.items() if outcome.fit})
        self.answers[number] = _cell_answers(training, fits, outcomes)
        measure = training.folds.measure
        for fold in range(len(training.folds)):
            of_fold = {job: fit for job, fit in fits.items() if job[1] == fold}
            kept = [fit.record.kept for fit in of_fold.values()]
            merit = fmean(measure.merit(point.val_score, point.val_loss) for point in kept)
            best = self.choices.get(fold)
            if best is None or (merit, -number) > (best.merit, -best.cell):  # of equals, the first
                self.choices[fold] = Choice(merit, number, training, of_fold)
        score = measure.show(fmean(fit.record.kept.val_score for fit in fits.values()))
        seconds = sum(fits[job].fitted.seconds for job in training.jobs)
        mean = " (the folds' mean)" if len(training.folds) > 1 else ""
        tqdm.write(f"{cell_name(self.values[number])}: validation {measure.title} {score}{mean} in {seconds:.1f} s")


def _use_one_thread() -> None:
    """Each estimator sets the process's number of threads when it is made, and a large model's may have come last."""
    threadpool_limits(1, "blas")
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def _held_out_answers(training: Training, number: int, arrays: Arrays) -> Arrays:
    """Answers as `evaluate` does for a saved model: the validation examples without any refit, and the test with it."""
    folds, task = training.folds, training.folds.task
    fold = folds[number]
    answers = {}
    for split, used in zip(HELD_OUT, (arrays, arrays | under(REFIT, arrays)), strict=True):
        rows = folds.store.rows(split, number)
        raw = fold.outputs(loaded(training.estimator, folds, fold, used).outputs, rows)
        if not np.isfinite(raw).all():
            raise Diverged("its outputs are not finite")
        predictions = task.predictions(fold.targets.take(rows), task.activate(raw).astype(task.dtype), arrays[DECISION])
        answers[f"predicted/{split}"] = predictions.predicted
        if not folds.measure.decided:
            answers[f"outputs/{split}"] = predictions.outputs
    return answers


def _cell_answers(training: Training, fits: Fits, outcomes: dict[SeedAndFold, Outcome]) -> CellAnswers:
    """Puts the folds' answers into the order of the examples."""
    folds, seeds = training.folds, training.settings.seeds
    numbers = range(len(folds))
    arrays = {}
    for name in next(iter(outcomes.values())).answers:
        _, fold_of = folds.store.held_out("val" if name.endswith("val") else "test")
        order = np.argsort(np.argsort(fold_of, kind="stable"))
        by_seed = [[outcomes[training.trained_seed(seed), fold].answers[name] for fold in numbers] for seed in seeds]
        arrays[name] = np.array([np.concatenate(by_fold)[order] for by_fold in by_seed])
    curves = {seed: mean_history([fits[seed, fold].record for fold in numbers]) for seed in seeds}
    parameters = fits[seeds[0], 0].fitted.parameters + folds.parameters
    return CellAnswers(CellTraining(parameters=parameters, curves=curves if training.estimator.layers else {}), arrays)


def _working_file(run: str, key: str, suffix: str) -> Path:
    """A fit's checkpoint, or the mark that it diverged."""
    return paths.CHECKPOINTS / run / f"cell-{key[:16]}.{suffix}"


def _delete_working_files(run: str, keep: set[str]) -> None:
    marks = {_working_file(run, key, "diverged") for key in keep}
    for path in (paths.CHECKPOINTS / run).glob("cell-*"):
        if re.fullmatch(r"cell-[0-9a-f]{16}\.(pt|diverged)", path.name) and path not in marks:
            path.unlink()
