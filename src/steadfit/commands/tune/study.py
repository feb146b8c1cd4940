"""Runs trials until each fold's study has enough, and prints the winners."""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import fmean
from textwrap import indent
from typing import Any

import optuna
from filelock import FileLock
from optuna.pruners import MedianPruner, NopPruner
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from ruamel.yaml import YAML

from steadfit import paths
from steadfit.commands.staleness import Project
from steadfit.commands.tune.search import Outcome, Searching, prepare_trial
from steadfit.data.store import Store
from steadfit.errors import UserError, at, suggest
from steadfit.files import text_hash
from steadfit.schema.run import RunSettings
from steadfit.stages.configure.extends import extended
from steadfit.stages.configure.params import read_params
from steadfit.stages.configure.runs import refuse_shared_keys
from steadfit.stages.configure.search import apply, resolve_search
from steadfit.stages.configure.stage import resolve
from steadfit.tracking.live import StudyRecord

TEXT_SETTINGS = ("blend.logistic.", "encoder")  # all that matters to a blend where one text is the whole input


def tune(run: str, trials: int) -> None:
    files = resolve()
    entries = extended(read_params()[1])
    if run not in entries:
        raise UserError(f'{paths.PARAMS} has no run "{run}". {suggest(run, entries)}')
    entry, settings = entries[run], files[paths.run_config(run)]
    assert isinstance(settings, RunSettings)
    store = Store(paths.PROCESSED / settings.dataset)
    if change := Project().data_change(settings.dataset):
        raise UserError(f"The data is not ready: {change}. First run: dvc repro preprocess@{settings.dataset}")
    if settings.max_time:
        raise UserError(
            f"Trials need a fixed budget. Replace the `max_time` of {run} by the line that `train` printed."
        )
    if settings.by_fold:
        raise UserError(f"{run} is tuned already. Tune the run that it came from, or remove its `by_fold`.")
    settings = settings.for_task(store.info.task)
    search = resolve_search(entry, settings)
    if not search:
        raise UserError(f"{run} has nothing to vary. Give it a `search`.")

    # What fails with the run's settings as they are is no fault of a trial's values, and must not use trials up.
    with at(f"runs.{run}"):
        with at("search"):
            refuse_shared_keys(search if store.info.folds > 1 else [])
        estimator, folds = prepare_trial(settings, store)
    is_reduced = estimator.spec.target != settings.model.target
    idle = [key for key in search if not key.startswith(TEXT_SETTINGS)]
    if is_reduced and idle:
        raise UserError(
            f"The text is the only input, so {run} has no network or trees, and these would change nothing: "
            f"{', '.join(idle)}. Tune this run, which gives the same model:\n  {run}-linear: "
            f"{{dataset: {settings.dataset}, recipe: logistic, encoder: {json.dumps(settings.encoder)}}}"
        )
    del estimator
    key = text_hash(repr((settings, search, store.info.hash, folds.encoder_revision)))[:12]

    searching = Searching(run, entry, settings, search, store, folds if len(folds) > 1 else None, folds.measure)
    prunes = not settings.threshold and len(settings.models) == 1
    with ExitStack() as stack:
        with _opening(run, key) as storage:
            studies = [_study(storage, f"{run} {fold}", prunes) for fold in range(len(folds))]
            record = StudyRecord(run, settings.dataset, key)
            stack.enter_context(record)
        outcomes = [searching.in_fold(fold, study, trials, record) for fold, study in enumerate(studies)]
        values = {"by_fold": [each.values for each in outcomes]} if len(outcomes) > 1 else outcomes[0].values
        record.add_best(values, fmean(each.score for each in outcomes))
    _print_outcome(searching, outcomes, values)


@contextmanager
def _opening(run: str, key: str) -> Iterator[JournalStorage]:
    """Workers that share the project's folder share the studies. They open them one at a time."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    paths.STUDIES.mkdir(parents=True, exist_ok=True)
    journal = str(paths.STUDIES / f"{run}-{key}.log")
    with FileLock(f"{journal}.opening"):
        yield JournalStorage(JournalFileBackend(journal, JournalFileOpenLock(journal)))


def _study(storage: JournalStorage, name: str, prunes: bool) -> optuna.Study:
    """`prunes` is false for a goal or a blend, since the learning curves do not show how well those will score."""
    # Five trials run whole, to compare with. A later one may be stopped after a fifth of its steps.
    pruner = MedianPruner(n_startup_trials=5, n_warmup_steps=20) if prunes else NopPruner()
    return optuna.create_study(
        study_name=name, storage=storage, pruner=pruner, direction="maximize", load_if_exists=True
    )


def _print_outcome(searching: Searching, outcomes: list[Outcome], values: dict[str, Any]) -> None:
    run, metric = searching.run, searching.metric
    untuned_score = fmean(each.untuned for each in outcomes)
    untuned = "diverged" if math.isnan(untuned_score) else metric.show(untuned_score)
    best = metric.show(fmean(each.score for each in outcomes))
    where = f", as the mean of {len(outcomes)} folds" if len(outcomes) > 1 else ""
    print(f"\nValidation {metric.title}{where}: untuned {untuned}, best {best}.")
    if not any(each.values for each in outcomes):
        return print(f"No trial beat {run} as it is. Keep it, or search further.")
    tie = "The best has only a lower loss. " if best == untuned else ""
    print(f"{tie}Validation chose its settings, so it flatters them.")
    print(f"For a verdict, paste this under `runs` in {paths.PARAMS} and run `dvc repro`:\n")
    entry = apply(searching.entry, searching.settings, {"baseline": run} | values)
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 10**6
    yaml.dump({f"{run}-tuned": entry}, sys.stdout, transform=lambda text: indent(text, "  "))
