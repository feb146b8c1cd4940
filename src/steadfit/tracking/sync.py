"""Creates or completes MLflow's record of a run from its saved files.

A record has three parts: the training, the report and the comparison. Each ends by setting a tag to the hash of its
files, and is passed over while that holds. A part that was cut short is simply written again, which doubles nothing.
"""

import json
import os
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from ruamel.yaml import YAML, YAMLError

from steadfit import paths
from steadfit.files import files_hash
from steadfit.models.trained.loader import model_hash, read_manifest, saved_scores
from steadfit.models.trained.manifest import MANIFEST, Manifest
from steadfit.schema.model import Times, mean_history
from steadfit.tracking.champions import sync_champions
from steadfit.tracking.client import Run, Tracker, warning_on_failure
from steadfit.tracking.pages import of_one_dataset
from steadfit.tracking.parent_run import MODEL_TAG, TRAINING_TAG, ParentRun, find_parent, follow_renaming, start_parent
from steadfit.tracking.recorder import with_tracker

REPORT_TAG = "steadfit.report_hash"
COMPARISON_TAG = "steadfit.comparison_hash"
REPORT_FILES = (
    paths.PAGE,
    paths.METRICS,
    paths.SEEDS,
    paths.PREDICTIONS,
    paths.PREDICTED,
    paths.CURVES,
    paths.IMPORTANCE,
    paths.SUSPECTS,
    paths.SUBGROUPS,
)
COMPARISON = paths.REPORTS / "comparison.json"

Scores = dict[int, dict[str, dict[str, float]]]  # by seed, split and metric


def sync() -> None:
    """Brings MLflow up to date with every run in `params.yaml` that has a saved model, and with the champions."""
    with_tracker(_record_all)


def _record_all(tracker: Tracker) -> None:
    tracker.end_dead_runs()
    for run in _saved_runs():
        record(tracker, run)
    sync_champions(tracker)


def log_results() -> None:
    if _saved_runs():
        with warning_on_failure():
            sync()


def log_experiment(run: str) -> None:
    """`evaluate` leaves its scores for `compare` to record, and so saves the seconds of importing MLflow.

    A DVC experiment cannot wait: it may end before `compare`, and its files are then deleted or replaced.
    """
    if "DVC_EXP_BASELINE_REV" in os.environ:
        log_run(run)


def log_run(run: str) -> None:
    with warning_on_failure():
        with_tracker(record, run)


def record(tracker: Tracker, run: str, parent: ParentRun | None = None) -> ParentRun:
    """`parent` is that of a training that has just ended. A model from DVC's cache or a remote may have none yet."""
    folder = paths.MODELS / run
    manifest, digest = read_manifest(folder), model_hash(folder)
    scores: Scores = {int(seed): own for seed, own in (saved_scores(folder) or {}).items()}
    parent = parent or find_parent(tracker, run, manifest.dataset, digest)
    parent = parent or follow_renaming(tracker, run, manifest.dataset, digest, *_named())
    if parent is None:
        times = Times.read(paths.times(run))
        parent = start_parent(tracker, run, manifest.settings, manifest.data_hash, times.environment, times.fingerprint)
    if MODEL_TAG not in parent.run.tags:
        _add_training(tracker, parent, run, manifest, scores)
        tracker.tag(parent.run, {TRAINING_TAG: files_hash([paths.times(run)]), MODEL_TAG: digest})
    if scores:
        _add_report(tracker, parent, run, manifest, scores)
    if _compared_hash(manifest.dataset, run) == digest:
        _add_comparison(tracker, parent, manifest.dataset)
    return parent


def with_logged_model(tracker: Tracker, parent: Run, run: str) -> Run:
    """Logs it again if the user has deleted it."""
    if not tracker.model_of(parent):
        _log_model(tracker, parent, run)
    return parent


def _log_model(tracker: Tracker, parent: Run, run: str) -> None:
    from steadfit.tracking.model import save_mlflow_model  # it brings the readers of tables and images along

    with TemporaryDirectory() as scratch:
        save_mlflow_model(paths.MODELS / run, model := Path(scratch, "model"))
        tracker.log_model(parent, model)


def _add_training(tracker: Tracker, parent: ParentRun, run: str, manifest: Manifest, scores: Scores) -> None:
    _log_model(tracker, parent.run, run)
    # Before the curves, since Compare plots the metric that was logged first.
    measure, kept = manifest.chosen_by, {seed: manifest.kept(seed).val_score for seed in manifest.seeds}
    if len(manifest.inputs) > 1:  # `evaluate` pools the folds, and a second value would turn the score's bar to a line
        tracker.log_figures(parent.run, {f"Validation {measure} - mean of folds": fmean(kept.values())})
    else:
        validation = {seed: {"val": scores[seed]["val"] if scores else {measure: kept[seed]}} for seed in kept}
        _log_main_scores(tracker, parent, manifest, validation)
    curves = [(parent.children[seed], manifest.fits_of(seed)) for seed in manifest.seeds]
    for target, fits in [*curves, (parent.run, manifest.fits)]:
        tracker.log_curves(target, [point.model_dump() for point in mean_history(fits)])
    figures = {
        seed: {"train_seconds": seconds, "kept_epoch": manifest.kept(seed).epoch, "parameters": manifest.parameters}
        for seed, seconds in Times.read(paths.times(run)).train_seconds.items()
    }
    _log_by_seed(tracker, parent, figures)
    tracker.log_settings(parent.run, manifest.settings)
    tracker.end(parent.runs, "FINISHED")


def _add_report(tracker: Tracker, parent: ParentRun, run: str, manifest: Manifest, scores: Scores) -> None:
    files = [path for name in REPORT_FILES if (path := paths.RUN_REPORTS / run / name).exists()]
    if parent.run.tags.get(REPORT_TAG) == (digest := files_hash(files)):
        return
    prefixes = {"val": "kept_val", "test": "test"}  # `val_accuracy` is a curve
    named = {
        seed: {f"{prefix}_{key}": value for split, prefix in prefixes.items() for key, value in own[split].items()}
        for seed, own in scores.items()
    }
    _log_by_seed(tracker, parent, named)
    _log_main_scores(tracker, parent, manifest, scores)
    for path in files:
        tracker.log_file(parent.run, path, "report")
    tracker.tag(parent.run, {REPORT_TAG: digest})


def _add_comparison(tracker: Tracker, parent: ParentRun, dataset: str) -> None:
    shared = [paths.REPORTS / paths.PAGE, paths.REPORTS / "summary.md", COMPARISON]
    files = [*shared, page := paths.DATASET_REPORTS / dataset / paths.PAGE]
    if all(map(Path.exists, files)) and parent.run.tags.get(COMPARISON_TAG) != (digest := files_hash(files)):
        for path in shared:
            tracker.log_file(parent.run, path, "comparison", of_one_dataset(path, dataset))
        tracker.log_file(parent.run, page, "dataset")
        tracker.tag(parent.run, {COMPARISON_TAG: digest})


def _log_main_scores(tracker: Tracker, parent: ParentRun, manifest: Manifest, scores: Scores) -> None:
    """The run's measure once more, under a capital letter, which Compare's table of metrics sorts first.

    The logged model holds only the best seed, so it gets that seed's scores.
    """
    measure, best = manifest.chosen_by, manifest.best_seed
    names = {
        f"{title} {measure}": split
        for split, title in (("test", "Test"), ("val", "Validation"))
        if measure in scores[best].get(split, {})  # a split with one class has no `roc_auc`
    }
    by_seed = {seed: {name: own[split][measure] for name, split in names.items()} for seed, own in scores.items()}
    tracker.log_figures(parent.run, _means(by_seed))
    for seed, child in parent.children.items():
        tracker.log_figures(child, by_seed[seed], tracker.model_of(parent.run) if seed == best else None)


def _log_by_seed(tracker: Tracker, parent: ParentRun, by_seed: dict[int, dict[str, float]]) -> None:
    for seed, child in parent.children.items():
        tracker.log_figures(child, by_seed[seed])
    tracker.log_figures(parent.run, _means(by_seed))


def _means(by_seed: dict[int, dict[str, float]]) -> dict[str, float]:
    return {key: fmean(figures[key] for figures in by_seed.values()) for key in next(iter(by_seed.values()))}


def _compared_hash(dataset: str, run: str) -> str | None:
    """Of the run's model that `compare` last ranked."""
    try:
        return json.loads(COMPARISON.read_bytes())[dataset]["scores"][run]["model_hash"]
    except (FileNotFoundError, ValueError, KeyError):
        return None


def _saved_runs() -> list[str]:
    return [run for run in _named()[1] if (paths.MODELS / run / MANIFEST).exists()]


def _named() -> tuple[list[str], list[str]]:
    """The datasets and the runs of `params.yaml`."""
    try:
        params = YAML(typ="safe", pure=True).load(paths.PARAMS)
        return [*map(str, params["datasets"])], [*map(str, params["runs"])]
    except (FileNotFoundError, YAMLError, LookupError, TypeError):  # `configure` says what is wrong with the file
        return [], []
