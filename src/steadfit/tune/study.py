"""Runs trials until the study has enough, and prints the winner."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from textwrap import indent
from typing import Any

import optuna
from filelock import FileLock
from optuna.pruners import MedianPruner, NopPruner
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import TrialState
from ruamel.yaml import YAML

from steadfit import paths
from steadfit.configure.params import read_params
from steadfit.configure.runs import resolve_again
from steadfit.configure.search import apply, resolve_search
from steadfit.configure.stage import resolve
from steadfit.data.store import Store
from steadfit.errors import UserError, at, suggest
from steadfit.hashes import text_hash
from steadfit.models.training.monitor import Diverged
from steadfit.pipeline.staleness import Project
from steadfit.schema.run import RunSettings
from steadfit.tracking.study import StudyRecord
from steadfit.tune.trial import prepare_trial, run_trial, suggest_values

ENDED = (TrialState.COMPLETE, TrialState.PRUNED)
OF_A_TEXTS_BLEND = ("blend.logistic.", "encoder")  # the only settings that matter where one text is the whole input


def tune(run: str, trials: int) -> None:
    files, entries = resolve(), read_params()[1]
    if run not in entries:
        raise UserError(f'{paths.PARAMS} has no run "{run}". {suggest(run, entries)}')
    entry, settings = entries[run], files[paths.run_config(run)]
    assert isinstance(settings, RunSettings)
    store = Store(paths.PROCESSED / settings.dataset)
    if change := Project().data_change(settings.dataset):
        raise UserError(f"The data is not ready: {change}. First run: dvc repro preprocess@{settings.dataset}")
    if store.info.folds > 1:
        raise UserError(
            f"{settings.dataset} is cross-validated, so each example that guided the search would also be tested, and "
            f"the scores would be too high. To tune, add this under datasets.{settings.dataset}:  split: {{test: 0.2}}"
        )
    settings = settings.for_task(store.info.task)
    if not (search := resolve_search(entry, settings)):
        raise UserError(f"{run} has nothing to vary. Give it a `search`.")
    key = text_hash(repr((settings, search, store.info.hash)))[:12]

    # What fails with the run's own settings is no fault of a trial's values, and must not use trials up.
    with at(f"runs.{run}"):
        estimator, folds = prepare_trial(settings, store)
    metric = folds.measure
    is_reduced = estimator.spec.target != settings.model.target
    if is_reduced and (idle := [key for key in search if not key.startswith(OF_A_TEXTS_BLEND)]):
        raise UserError(
            f"The text is the only input, so {run} has no network or trees, and these would change nothing: "
            f"{', '.join(idle)}. Tune this run, which gives the same model:\n  {run}-linear: "
            f"{{dataset: {settings.dataset}, recipe: logistic, encoder: {json.dumps(settings.encoder)}}}"
        )
    del estimator, folds

    with _open_study(run, key, prunes=not settings.threshold) as study:
        record = StudyRecord(run, settings.dataset, key)
    with record:
        while len(study.get_trials(False, ENDED)) < trials:
            trial = study.ask()
            study.sampler = optuna.samplers.TPESampler(seed=trial.number)  # so that workers differ, and reruns agree
            values = suggest_values(trial, search)
            trial.set_user_attr("values", values)
            points: list[dict[str, float]] = []
            try:
                with at(f"runs.{run}"):
                    tried = resolve_again(apply(entry, settings, values), settings)
                    kept = run_trial(trial, tried, store, points)
            except (optuna.TrialPruned, Diverged, UserError) as reason:
                study.tell(trial, state=TrialState.PRUNED)
                outcome = f"pruned: {str(reason) or 'it fell behind'}"
            else:
                trial.set_user_attr("score", kept.val_score)
                study.tell(trial, metric.merit(kept.val_score, kept.val_loss))
                outcome = f"validation {metric.title} {metric.show(kept.val_score)}"
            print(f"Trial {trial.number}: {', '.join(f'{k} {v}' for k, v in values.items())}: {outcome}", flush=True)
            record.add_trial(trial.number, values, points, trial.user_attrs.get("score"))

        if not study.get_trials(False, (TrialState.COMPLETE,)):
            raise UserError(f"Every trial of {run} was pruned. Change runs.{run}.search, or raise --trials.")
        best = study.best_trial
        record.add_best(best.user_attrs["values"], best.user_attrs["score"])
    _print_entry(
        run, apply(entry, settings, best.user_attrs["values"]), best.number, metric.show(best.user_attrs["score"])
    )


@contextmanager
def _open_study(run: str, key: str, prunes: bool) -> Iterator[optuna.Study]:
    """Workers that share the project's folder share the study. They open it one at a time.

    Pruning reads the learning curves, which say nothing of a goal.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    paths.STUDIES.mkdir(parents=True, exist_ok=True)
    journal = str(paths.STUDIES / f"{run}-{key}.log")
    with FileLock(f"{journal}.opening"):
        yield optuna.create_study(
            study_name=run,
            storage=JournalStorage(JournalFileBackend(journal, JournalFileOpenLock(journal))),
            # Five trials run whole, to compare with. A later one may be stopped after a fifth of its steps.
            pruner=MedianPruner(n_startup_trials=5, n_warmup_steps=20) if prunes else NopPruner(),
            direction="maximize",
            load_if_exists=True,
        )


def _print_entry(run: str, entry: dict[str, Any], number: int, score: str) -> None:
    print(f"\nTrial {number} is the best, with {score} on validation. That score chose it, so it is too high.")
    print(f"For a verdict, paste this under `runs` in {paths.PARAMS} and run `dvc repro`:\n")
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump({f"{run}-tuned": entry | {"baseline": run}}, sys.stdout, transform=lambda text: indent(text, "  "))
