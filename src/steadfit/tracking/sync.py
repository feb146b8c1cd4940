"""Creates or completes MLflow's records from the saved files. Doing so twice doubles nothing."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from ruamel.yaml import YAML, YAMLError

from steadfit import paths
from steadfit.bundle.loader import model_hash, read_manifest, saved_scores
from steadfit.bundle.manifest import MANIFEST, Manifest
from steadfit.hashes import files_hash
from steadfit.schema.model import Times, mean_history
from steadfit.tracking.aside import aside
from steadfit.tracking.client import Measurement, Run, Tracker, TrackingError, connect
from steadfit.tracking.parent_run import MODEL_TAG, RUN_TAG, ParentRun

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
)
OPTIONAL_FILES = (paths.IMPORTANCE, paths.SUSPECTS)  # release 0.1.0 wrote neither
COMPARISON_FILES = [paths.REPORTS / name for name in ("index.html", "summary.md", "comparison.json")]


def warn(error: TrackingError) -> None:
    print(f"warning: {error}\nThe files are saved all the same. `steadfit sync` completes the record.", file=sys.stderr)


@contextmanager
def warning_on_failure() -> Iterator[None]:
    try:
        yield
    except TrackingError as error:
        warn(error)


@aside
def log_evaluation(run: str) -> None:
    with warning_on_failure(), connect() as tracker:
        _complete(tracker, run)


@aside
def log_comparison() -> None:
    with warning_on_failure():
        sync()


def sync() -> None:
    """Bring MLflow up to date with every run in `params.yaml` that has a saved model."""
    try:
        runs = list(YAML(typ="safe", pure=True).load(paths.PARAMS)["runs"])
    except (FileNotFoundError, YAMLError, LookupError, TypeError):  # `configure` says what is wrong with the file
        runs = []
    with connect() as tracker:
        tracker.end_dead_runs()
        for run in map(str, runs):
            if (paths.MODELS / run / MANIFEST).exists():
                _add_comparison(tracker, _complete(tracker, run), run)


def complete_training(tracker: Tracker, parent: ParentRun, run: str) -> None:
    from steadfit.tracking.model import save_mlflow_model  # it brings the readers of tables and images along

    manifest, times = read_manifest(paths.MODELS / run), Times.read(paths.times(run))
    with TemporaryDirectory() as scratch:
        save_mlflow_model(paths.MODELS / run, model := Path(scratch, "model"))
        tracker.log_model(parent.run, model)
    # Before the curves, since Compare plots the metric that was logged first. `evaluate` gives it its final value.
    validation = {seed: {"val": {manifest.chosen_by: manifest.kept(seed).val_score}} for seed in manifest.seeds}
    _log_main_scores(tracker, parent, manifest, validation)
    curves = [(parent.children[seed], manifest.fits_of(seed)) for seed in manifest.seeds]
    for target, fits in [*curves, (parent.run, manifest.fits)]:
        parent.log_curves(tracker, target, [point.model_dump() for point in mean_history(fits)])
    figures = {
        seed: {"train_seconds": seconds, "kept_epoch": manifest.kept(seed).epoch, "parameters": manifest.parameters}
        for seed, seconds in times.train_seconds.items()
    }
    _log_figures(tracker, parent, figures)
    tracker.log_settings(parent.run.id, manifest.settings)
    parent.end(tracker, "FINISHED")
    tracker.log(parent.run.id, tags={MODEL_TAG: model_hash(paths.MODELS / run)})


def _complete(tracker: Tracker, run: str) -> ParentRun:
    """The record of the run's saved model. A model that came from DVC's cache or a remote may have none yet."""
    manifest = read_manifest(paths.MODELS / run)
    experiment = tracker.experiment(manifest.dataset)
    identity = {RUN_TAG: run, MODEL_TAG: model_hash(paths.MODELS / run)}
    if not (found := tracker.find(experiment, identity)):
        times = Times.read(paths.times(run))
        opened = ParentRun.open(
            tracker, run, manifest.settings, manifest.data_hash, times.environment, times.fingerprint
        )
        complete_training(tracker, opened, run)
        found = tracker.find(experiment, identity)
    parent = ParentRun.of(tracker, experiment, found[0])
    _add_report(tracker, parent, run)
    return parent


def _add_report(tracker: Tracker, parent: ParentRun, run: str) -> None:
    files = [paths.RUN_REPORTS / run / name for name in REPORT_FILES]
    files = [path for path in files if path.name not in OPTIONAL_FILES or path.exists()]
    if (by_seed := saved_scores(paths.MODELS / run)) is None or not all(map(Path.exists, files)):
        return
    if parent.run.tags.get(REPORT_TAG) != (digest := files_hash(files)):
        scores = {int(seed): own for seed, own in by_seed.items()}
        _log_figures(tracker, parent, {seed: _named_scores(own) for seed, own in scores.items()})
        _log_main_scores(tracker, parent, read_manifest(paths.MODELS / run), scores)
        for path in files:
            tracker.log_files(parent.run.id, path, "report")
        tracker.log(parent.run.id, tags={REPORT_TAG: digest})


def _add_comparison(tracker: Tracker, parent: ParentRun, run: str) -> None:
    dataset = read_manifest(paths.MODELS / run).dataset
    files = [*COMPARISON_FILES, paths.DATASET_REPORTS / dataset / "index.html"]
    if not all(map(Path.exists, files)):
        return
    compared = json.loads(COMPARISON_FILES[-1].read_bytes()).get(dataset, {}).get("scores", {}).get(run, {})
    is_of_this_model = compared.get("model_hash") == parent.run.tags[MODEL_TAG]
    if is_of_this_model and parent.run.tags.get(COMPARISON_TAG) != (digest := files_hash(files)):
        for path in COMPARISON_FILES:
            tracker.log_files(parent.run.id, path, "comparison")
        tracker.log_files(parent.run.id, files[-1], "dataset")
        tracker.log(parent.run.id, tags={COMPARISON_TAG: digest})


def _named_scores(scores: dict[str, dict[str, Any]]) -> dict[str, float]:
    """`val_accuracy` is a curve, so the kept epoch's validation scores get names of their own."""
    prefixes = {"val": "kept_val", "test": "test"}
    return {f"{prefix}_{key}": value for split, prefix in prefixes.items() for key, value in scores[split].items()}


def _log_main_scores(tracker: Tracker, parent: ParentRun, manifest: Manifest, by_seed: dict[int, Any]) -> None:
    """The run's measure once more, under a capital letter, which Compare's table of metrics sorts first.

    The logged model holds only the best seed, so it gets that seed's scores.
    """
    measure, best = manifest.chosen_by, manifest.best_seed
    names = {
        f"{title} {measure}": split
        for split, title in (("test", "Test"), ("val", "Validation"))
        if measure in by_seed[best].get(split, {})  # a split with one class has no `roc_auc`
    }
    means = {name: fmean(own[split][measure] for own in by_seed.values()) for name, split in names.items()}
    tracker.log(parent.run.id, _changed(parent.run, means))
    if child := parent.children.get(best):
        own = {name: by_seed[best][split][measure] for name, split in names.items()}
        tracker.log(child.id, _changed(child, own), model=tracker.model_of(parent.run))


def _log_figures(tracker: Tracker, parent: ParentRun, by_seed: dict[int, dict[str, float]]) -> None:
    """Each seed's figures on its child, and their means on the parent."""
    means = {key: fmean(figures[key] for figures in by_seed.values()) for key in next(iter(by_seed.values()))}
    pairs = [(parent.children[seed], figures) for seed, figures in by_seed.items() if seed in parent.children]
    for target, figures in [*pairs, (parent.run, means)]:
        tracker.log(target.id, _changed(target, figures))


def _changed(run: Run, figures: dict[str, float]) -> list[Measurement]:
    return [(key, value, 0) for key, value in figures.items() if run.latest.get(key) != value]
