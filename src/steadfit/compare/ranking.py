"""Picks a dataset's leader on validation, and measures the other runs against it on the test set."""

from statistics import fmean
from typing import Any

import numpy as np

from steadfit import paths
from steadfit.bundle.manifest import read_manifest, saved_report
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.metrics import RANKING_METRICS, merit
from steadfit.report.contents import Comparison, Pair, RunResult
from steadfit.schema.compare import DatasetRuns
from steadfit.schema.model import Times
from steadfit.schema.run import flatten
from steadfit.statistics.intervals import Scored, TestSet
from steadfit.statistics.verdicts import PairwiseTests


def rank(entry: DatasetRuns, store: Store, unfinished: dict[str, str]) -> Comparison:
    """A run with no valid scores is added to `unfinished`, with the reason."""
    metric = store.info.metric(entry.metric)
    test_set = TestSet.of(store, metric)
    results: dict[str, RunResult] = {}
    scored: dict[str, Scored] = {}
    for run in entry.runs:
        try:
            results[run], scored[run] = _read_run(run, store, test_set)
        except UserError as error:
            unfinished[run] = str(error)

    tests = PairwiseTests(test_set, scored)

    def pair(run: str, other: str) -> Pair:
        difference = tests.difference(run, other)
        return Pair(results[run], results[other], difference, _changes(results[run], results[other]))

    validation = {run: result.metrics["val"] for run, result in results.items()}
    order = sorted(
        results, key=lambda run: merit(metric, validation[run][metric], validation[run]["loss"]), reverse=True
    )
    return Comparison(
        dataset=entry.dataset,
        info=store.info,
        metric=metric,
        test_set=test_set.summary(store.info),
        findings=store.audit.findings,
        results=[results[run] for run in order],
        against_leader=[pair(run, order[0]) for run in order[1:]],
        against_baseline=[pair(run, entry.baselines[run]) for run in results if entry.baselines.get(run) in results],
    )


def _read_run(run: str, store: Store, test_set: TestSet) -> tuple[RunResult, Scored]:
    folder = paths.RUN_REPORTS / run
    try:
        manifest = read_manifest(paths.MODELS / run)
        predicted = np.load(folder / paths.PREDICTED)
        logs = np.load(paths.log_probabilities(run, "test"), mmap_mode="r")
    except FileNotFoundError as error:
        raise UserError(f"{error.filename} is missing. Run `dvc repro` to train and evaluate {run}.") from None
    manifest.check_data(run, store.info)
    if manifest.metric != test_set.metric and test_set.metric in RANKING_METRICS:
        raise UserError(f"models/{run} was not scored by {test_set.metric}. Run `dvc repro` to train it again.")
    # Not metrics.json: git keeps that one, so after a checkout it may be another model's.
    if (metrics := (saved_report(paths.MODELS / run) or {}).get("metrics")) is None:
        raise UserError(f"{folder} is older than models/{run}. Run `dvc repro` to evaluate it again.")
    seconds = hardware = None
    if paths.times(run).exists():
        times = Times.read(paths.times(run))
        seconds, hardware = fmean(times.train_seconds.values()), times.environment.get("hardware")
    scored = test_set.score(predicted, logs)
    return RunResult(
        run, manifest, metrics, test_set.interval(scored), scored.by_seed.tolist(), seconds, hardware
    ), scored


def _changes(run: RunResult, other: RunResult) -> list[tuple[str, Any, Any]]:
    ours, theirs = flatten(run.manifest.settings), flatten(other.manifest.settings)
    keys = [key for key in sorted(ours | theirs) if ours.get(key) != theirs.get(key)]
    # A `_target_` only repeats a change of `name`.
    keys = [key for key in keys if not (key.endswith("._target_") and key.replace("_target_", "name") in keys)]
    return [(key, ours.get(key), theirs.get(key)) for key in keys]
