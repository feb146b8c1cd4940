"""Creates or completes MLflow's record of a run from its saved files.

A record has three parts: the training, the report and the comparison. Each ends by setting a tag to the hash of its
files, and is passed over while that holds. A part that was cut short is simply written again, which doubles nothing.
"""

import json
import os
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from ruamel.yaml import YAML, YAMLError

from steadfit import paths
from steadfit.files import files_hash
from steadfit.models.trained.loader import model_hash, read_manifest, saved_scores
from steadfit.models.trained.manifest import MANIFEST, Manifest
from steadfit.schema.model import Times, layer_curves, mean_history
from steadfit.tracking.cells import log_cells
from steadfit.tracking.champions import sync_champions
from steadfit.tracking.client import Run, Tracker, connect, warning_on_failure
from steadfit.tracking.pages import BY_DATASET, COMPARISON, INDEX, SUMMARY, comparison_files
from steadfit.tracking.runs import MODEL_TAG, TRAINING_TAG, ParentRun, find_parent, follow_renaming, start_parent

REPORT_TAG = "steadfit.report_hash"
COMPARISON_TAG = "steadfit.comparison_hash"
REPORT_FILES = (
    paths.PAGE,
    paths.METRICS,
    paths.SEEDS,
    paths.PREDICTIONS,
    paths.PREDICTED,
    paths.CURVES,
    paths.LAYERS,
    paths.IMPORTANCE,
    paths.SUSPECTS,
    paths.SUBGROUPS,
)

Scores = dict[int, dict[str, dict[str, float]]]  # by seed, split and metric


def sync() -> None:
    """Brings MLflow up to date with every run in `params.yaml` that has a saved model, and with the champions."""
    with connect() as tracker:
        tracker.end_dead_runs()
        for run in _saved_runs():
            record(tracker, run)
        sync_champions(tracker)


def log_results() -> None:
    """As `sync`, but a store that fails is only a warning."""
    if _saved_runs():
        with warning_on_failure():
            sync()


def log_experiment(run: str) -> None:
    """Records an evaluated run at once in a DVC experiment, which may end before `compare` and lose its files.

    Any other run waits for `compare`, which spares each `evaluate` the seconds of importing MLflow.
    """
    if "DVC_EXP_BASELINE_REV" in os.environ:
        log_run(run)


def log_run(run: str) -> None:
    with warning_on_failure(), connect() as tracker:
        record(tracker, run)


def record(tracker: Tracker, run: str, parent: ParentRun | None = None) -> ParentRun:
    """Completes the run's record, and starts one if there is none, as for a model from DVC's cache or a remote.

    A training that has just ended passes its `parent`.
    """
    folder = paths.MODELS / run
    manifest = read_manifest(folder)
    digest = model_hash(folder)
    scores: Scores = {int(seed): by_split for seed, by_split in (saved_scores(folder) or {}).items()}
    parent = parent or find_parent(tracker, run, manifest.dataset, digest)
    parent = parent or follow_renaming(tracker, run, manifest.dataset, digest, *_names_in_params())
    if parent is None:
        times = Times.read(paths.times(run))
        recorded = manifest.settings | ({"budget": manifest.budget} if manifest.budget else {})
        if manifest.grid:
            recorded["grid"] = {factor.name: factor.values for factor in manifest.grid.factors}
        parent = start_parent(tracker, run, recorded, manifest.data_hash, times.environment, times.fingerprint)
    if MODEL_TAG not in parent.run.tags:
        _add_training(tracker, parent, run, manifest, scores)
        tracker.tag(parent.run, {TRAINING_TAG: files_hash([paths.times(run)]), MODEL_TAG: digest})
    if scores:
        _add_report(tracker, parent, run, manifest, scores)
    compared = _as_compared(manifest.dataset, run)
    if compared.get("model_hash") == digest:
        _add_comparison(tracker, parent, manifest.dataset, compared.get("description"))
    return parent


def with_logged_model(tracker: Tracker, parent: Run, run: str) -> Run:
    """Returns `parent`, after logging its model again if the user has deleted that."""
    if not tracker.model_of(parent):
        _log_model(tracker, parent, run)
    return parent


def _log_model(tracker: Tracker, parent: Run, run: str) -> None:
    from steadfit.tracking.model import save_mlflow_model  # it brings the readers of tables and images along

    with TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        save_mlflow_model(paths.MODELS / run, model)
        tracker.log_model(parent, model)


def _add_training(tracker: Tracker, parent: ParentRun, run: str, manifest: Manifest, scores: Scores) -> None:
    _log_model(tracker, parent.run, run)
    # The score goes before the curves, since MLflow's Compare page plots the metric that was logged first.
    measure = manifest.chosen_by
    kept = {seed: manifest.kept(seed).val_score for seed in manifest.seeds}
    if len(manifest.inputs) > 1:  # `evaluate` pools the folds, and a second value would turn the score's bar to a line
        tracker.log_figures(parent.run, {f"Validation {measure} - mean of folds": fmean(kept.values())})
    else:
        validation = {seed: {"val": scores[seed]["val"] if scores else {measure: kept[seed]}} for seed in kept}
        _log_main_scores(tracker, parent, manifest, validation)
    curves = [(child, manifest.fits_of(seed)) for seed, child in parent.children.items()]
    for target, fits in [*curves, (parent.run, manifest.described_fits())]:
        tracker.log_curves(target, [point.model_dump() for point in mean_history(fits)], bool(manifest.model.members))
    if layers := layer_curves(manifest.described_fits()):
        tracker.log_layers(parent.run, layers)
    figures = {
        seed: {"train_seconds": seconds, "kept_epoch": manifest.kept(seed).epoch, "parameters": manifest.parameters}
        for seed, seconds in Times.read(paths.times(run)).train_seconds.items()
    }
    _log_by_seed(tracker, parent, figures)
    tracker.log_settings(parent.run, manifest.settings)
    tracker.end(parent.runs, "FINISHED")


def _add_report(tracker: Tracker, parent: ParentRun, run: str, manifest: Manifest, scores: Scores) -> None:
    names = (*REPORT_FILES, paths.GRID, paths.EFFECTS) if manifest.grid else REPORT_FILES
    files = [*filter(Path.exists, (paths.RUN_REPORTS / run / name for name in names))]
    digest = files_hash(files)
    if parent.run.tags.get(REPORT_TAG) == digest:
        return
    prefixes = {"val": "kept_val", "test": "test"}  # `val_accuracy` is a curve
    named = {
        seed: {
            f"{prefix}_{key}": value for split, prefix in prefixes.items() for key, value in scores[seed][split].items()
        }
        for seed in scores
    }
    _log_by_seed(tracker, parent, named)
    _log_main_scores(tracker, parent, manifest, scores)
    if manifest.grid:
        log_cells(tracker, parent.run, run, manifest)
    for path in files:
        tracker.log_file(parent.run, path, "report")
    tracker.tag(parent.run, {REPORT_TAG: digest})


def _add_comparison(tracker: Tracker, parent: ParentRun, dataset: str, description: str | None) -> None:
    page = paths.DATASET_REPORTS / dataset / paths.PAGE
    sources = [INDEX, SUMMARY, COMPARISON, page]
    if not all(map(Path.exists, sources)):
        return
    digest = files_hash([*filter(Path.exists, [*sources, BY_DATASET])])
    if parent.run.tags.get(COMPARISON_TAG) != digest:
        for name, text in comparison_files(dataset).items():
            tracker.log_text(parent.run, text, f"comparison/{name}")
        tracker.log_file(parent.run, page, "dataset")
        if description:
            tracker.describe(parent.run, description)
        tracker.tag(parent.run, {COMPARISON_TAG: digest})


def _log_main_scores(tracker: Tracker, parent: ParentRun, manifest: Manifest, scores: Scores) -> None:
    """Logs the run's measure under a name with a capital letter, which MLflow's Compare page sorts first.

    The logged model holds only the best seed, so it gets that seed's scores.
    """
    measure, best = manifest.chosen_by, manifest.best_seed
    names = {
        f"{title} {measure}": split
        for split, title in (("test", "Test"), ("val", "Validation"))
        if measure in scores[best].get(split, {})  # a split with one class has no `roc_auc`
    }
    by_seed = {seed: {name: scores[seed][split][measure] for name, split in names.items()} for seed in scores}
    tracker.log_figures(parent.run, _means(by_seed))
    for seed, child in parent.children.items():
        tracker.log_figures(child, by_seed[seed], tracker.model_of(parent.run) if seed == best else None)


def _log_by_seed(tracker: Tracker, parent: ParentRun, by_seed: dict[int, dict[str, float]]) -> None:
    for seed, child in parent.children.items():
        tracker.log_figures(child, by_seed[seed])
    tracker.log_figures(parent.run, _means(by_seed))


def _means(by_seed: dict[int, dict[str, float]]) -> dict[str, float]:
    return {key: fmean(figures[key] for figures in by_seed.values()) for key in next(iter(by_seed.values()))}


def _as_compared(dataset: str, run: str) -> dict[str, Any]:
    """Returns the run's entry in the last comparison, which has the hash that its model had then."""
    try:
        return json.loads(COMPARISON.read_bytes())[dataset]["scores"][run]
    except (FileNotFoundError, ValueError, KeyError):
        return {}


def _saved_runs() -> list[str]:
    return [run for run in _names_in_params()[1] if (paths.MODELS / run / MANIFEST).exists()]


def _names_in_params() -> tuple[list[str], list[str]]:
    """The datasets and the runs of `params.yaml`."""
    try:
        params = YAML(typ="safe", pure=True).load(paths.PARAMS)
        return [*map(str, params["datasets"])], [*map(str, params["runs"])]
    except (FileNotFoundError, YAMLError, LookupError, TypeError):  # `configure` says what is wrong with the file
        return [], []
