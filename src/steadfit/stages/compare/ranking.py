"""Picks a dataset's leader on validation, and measures the other runs against it on the test set.

Two runs are always scored by one measure. Where either has a threshold, that measure reads only their probabilities.
"""

from collections.abc import Collection
from functools import cache
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from steadfit import paths
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.metrics import Metric, Predictions
from steadfit.metrics.classes import AVERAGE_PRECISION, LOG_LOSS
from steadfit.models.trained.loader import read_manifest, saved_report
from steadfit.models.trained.manifest import Manifest
from steadfit.report.contents import Comparison, Pair, RunResult
from steadfit.report.settings import changed_settings, differing_settings
from steadfit.schema.model import AnswerTimes, Times
from steadfit.schema.run import DatasetRuns
from steadfit.stages.compare.relabelling import on_untouched
from steadfit.statistics.effects import GridResult
from steadfit.statistics.intervals import TestSet
from steadfit.statistics.subgroups import Gap, find_gaps, main_rate
from steadfit.statistics.verdicts import PairwiseTests, is_at_chance
from steadfit.tasks.registry import dataset_metric, stored_targets, task_of


class Saved(NamedTuple):
    """What `train` and `evaluate` left of a run."""

    manifest: Manifest
    metrics: dict[str, Any]
    predicted: np.ndarray
    test_outputs: np.ndarray
    val_outputs: np.ndarray
    grid: GridResult | None = None
    in_words: str = ""


class Judge:
    """Scores a dataset's runs by any measure."""

    def __init__(self, store: Store, metric: Metric, runs: dict[str, Saved]) -> None:
        self.store, self.metric, self.runs = store, metric, runs
        self.constant = task_of(store.info).constant(store.info)
        self.tests, self.validation = cache(self._tests), cache(self._validation)

    def shared_measure(self, runs: Collection[str]) -> Metric:
        """Returns the measure by which these runs are compared.

        That is their goal's if they have one between them, the dataset's metric if they have none, and one that needs
        no threshold if their goals differ.
        """
        goals = {*filter(None, (self.runs[run].manifest.goal for run in runs))}
        if not goals:
            return self.metric
        if not all(np.ptp(self.store.y[self.store.held_out(split)[0]]) for split in ("val", "test")):
            return LOG_LOSS  # the others need both classes
        if len(goals) == 1:
            return goals.pop().metric
        return AVERAGE_PRECISION if self.metric.decided else self.metric

    def order(self, runs: Collection[str], measure: Metric) -> list[str]:
        """Sorts the runs, the best on validation first. Of two that tie, the one with a goal comes first."""

        def standing(run: str) -> tuple[float, bool]:
            saved = self.runs[run]
            merit = measure.merit(self.validation(run, measure), saved.metrics["val"]["loss"])
            return merit, bool(saved.manifest.goal)

        return sorted(runs, key=standing, reverse=True)

    def _validation(self, run: str, measure: Metric) -> float:
        saved = self.runs[run]
        if measure.name in saved.metrics["val"]:
            return saved.metrics["val"][measure.name]
        val = stored_targets(self.store, self.store.held_out("val")[0])
        task = task_of(self.store.info)
        return fmean(
            measure.score(task.predictions(val, outputs, np.zeros(task.width))) for outputs in saved.val_outputs
        )

    def _tests(self, measure: Metric) -> PairwiseTests:
        test_set = TestSet.of(self.store, measure)
        scored = {
            run: test_set.score(saved.predicted, saved.test_outputs)
            for run, saved in self.runs.items()
            if not (saved.manifest.goal and measure.decided)
        }
        return PairwiseTests(test_set, scored, len(self.store.y) if self.store.info.could_fold else 0)

    def result(self, run: str, measure: Metric) -> RunResult:
        saved = self.runs[run]
        tests = self.tests(measure)
        scored = tests.runs[run]
        times = Times.read(paths.times(run)) if paths.times(run).exists() else None
        return RunResult(
            run,
            saved.manifest,
            saved.metrics,
            validation=self.validation(run, measure),
            test=tests.test_set.interval(scored),
            seed_scores=scored.by_seed.tolist(),
            at_chance=is_at_chance(tests.test_set, scored, self.constant, saved.test_outputs),
            seconds=fmean(times.train_seconds.values()) if times else None,
            hardware=times.environment.get("hardware") if times else None,
            grid=saved.grid,
            in_words=saved.in_words,
            answer_times=AnswerTimes.read(paths.answer_times(run)) if paths.answer_times(run).exists() else None,
        )


def rank(entry: DatasetRuns, store: Store, unfinished: dict[str, str]) -> Comparison:
    """Compares the dataset's runs. One with no valid scores is added to `unfinished`, with the reason."""
    metric = dataset_metric(store.info, entry.metric)
    runs = {}
    for run in entry.runs:
        try:
            runs[run] = read_run(run, store, metric)
        except UserError as error:
            unfinished[run] = str(error)
    judge = Judge(store, metric, runs)
    shared = judge.shared_measure(runs)
    order = judge.order(runs, shared)
    results = {run: judge.result(run, shared) for run in order}

    def pair(run: str, other: str, measure: Metric) -> Pair:
        ours, theirs = runs[run], runs[other]
        width = task_of(store.info).width  # which leaves out a number's interval
        same = ours.test_outputs.shape == theirs.test_outputs.shape and all(
            map(np.array_equal, ours.test_outputs[..., :width], theirs.test_outputs[..., :width])
        )
        difference = judge.tests(measure).difference(run, other)
        changes = changed_settings(ours.manifest, theirs.manifest)
        return Pair(results[run], results[other], measure, difference, changes, same)

    same_goal = []
    for goal in dict.fromkeys(saved.manifest.goal for saved in runs.values()):
        alike = [run for run, saved in runs.items() if saved.manifest.goal == goal]
        measure = judge.shared_measure(alike)
        if measure != shared:
            best, *others = judge.order(alike, measure)
            same_goal += [pair(run, best, measure) for run in others]
    baselines = [(run, entry.baselines[run]) for run in runs if entry.baselines.get(run) in runs]
    gaps, rate = _gaps(runs[order[0]], store) if order else ([], "")
    return Comparison(
        dataset=entry.dataset,
        info=store.info,
        metric=shared,
        test_set=judge.tests(shared).test_set.summary(store.info),
        findings=store.audit.findings,
        untouched=on_untouched(store, [*results.values()]),
        results=list(results.values()),
        against_leader=[pair(run, order[0], shared) for run in order[1:]],
        same_goal=same_goal,
        against_baseline=[pair(*both, judge.shared_measure(both)) for both in baselines],
        gaps=gaps,
        main_rate=rate,
        settings=differing_settings({run: runs[run].manifest for run in order}, entry.written),
    )


def _gaps(run: Saved, store: Store) -> tuple[list[Gap], str]:
    """Returns the gaps between subgroups, as on the run's page, and the title of the run's main rate."""
    manifest = run.manifest
    rows = store.held_out("test")[0]
    columns = store.subgroups(rows)
    if not columns:
        return [], ""
    best = manifest.seeds.index(manifest.best_seed)
    predictions = Predictions(store.y[rows], run.test_outputs[best], run.predicted[best])
    rates = task_of(manifest).rates(predictions, manifest.measure)
    return find_gaps(columns, rates, stored_targets(store, rows)), main_rate(rates).title


def read_run(run: str, store: Store, metric: Metric) -> Saved:
    folder = paths.RUN_REPORTS / run
    try:
        manifest = read_manifest(paths.MODELS / run)
        predicted = np.load(folder / paths.PREDICTED)
        outputs = [np.load(paths.log_probabilities(run, split), mmap_mode="r") for split in ("test", "val")]
    except FileNotFoundError as error:
        raise UserError(f"{error.filename} is missing. Run `dvc repro` to train and evaluate {run}.") from None
    manifest.check_data(run, store.info)
    if manifest.metric != metric.name and metric.ranking:
        raise UserError(f"models/{run} was not scored by {metric.name}. Run `dvc repro` to train it again.")
    # Not metrics.json: git keeps that one, so after a checkout it may be another model's.
    report = saved_report(paths.MODELS / run) or {}
    if "metrics" not in report:
        raise UserError(f"{folder} is older than models/{run}. Run `dvc repro` to evaluate it again.")
    grid = GridResult.model_validate(report["grid"]) if "grid" in report else None
    return Saved(manifest, report["metrics"], predicted, outputs[0], outputs[1], grid, report.get("in_words", ""))
