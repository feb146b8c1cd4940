"""Creates or completes MLflow's records from the saved files. Doing so twice doubles nothing."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from steadfit import paths
from steadfit.bundle.manifest import MANIFEST, Times, files_hash, model_hash, read_manifest, saved_scores
from steadfit.tracking.parent_run import MODEL_TAG, RUN_TAG, ParentRun
from steadfit.tracking.model import save_mlflow_model
from steadfit.schema.compare import CompareSettings
from steadfit.tracking.client import Measurement, Tracker, TrackingError, connect

REPORT_TAG = "steadfit.report_hash"
COMPARISON_TAG = "steadfit.comparison_hash"
COMPARISON_FILES = [paths.REPORTS / name for name in ("index.html", "summary.md", "comparison.json")]


def warn(error: TrackingError) -> None:
    print(f"warning: {error}\nThe files are saved all the same. `steadfit sync` completes the record.", file=sys.stderr)


@contextmanager
def tolerantly() -> Iterator[None]:
    try:
        yield
    except TrackingError as error:
        warn(error)


def log_evaluation(run: str) -> None:
    with tolerantly(), connect() as tracker:
        _complete(tracker, run)


def log_comparison() -> None:
    with tolerantly():
        sync()


def sync() -> None:
    """Bring MLflow up to date with every run that has a saved model."""
    contests = CompareSettings.read(paths.COMPARE_CONFIG).contests if paths.COMPARE_CONFIG.exists() else []
    with connect() as tracker:
        tracker.end_dead_runs()
        for contest in contests:
            for entry in contest.entries:
                if (paths.MODELS / entry.run / MANIFEST).exists():
                    _add_comparison(tracker, _complete(tracker, entry.run), contest.dataset, entry.run)


def complete_training(tracker: Tracker, family: ParentRun, run: str) -> None:
    manifest, times = read_manifest(paths.MODELS / run), Times.read(paths.times(run))
    for result in manifest.seeds:
        child = family.children[result.seed]
        family.log_curves(tracker, child, [point.model_dump() for point in result.history])
    family.log_curves(tracker, family.parent, manifest.mean_curves())
    figures = {
        result.seed: {
            "train_seconds": times.train_seconds[result.seed],
            "kept_epoch": result.kept.epoch,
            "parameters": manifest.parameters,
        }
        for result in manifest.seeds
    }
    _log_figures(tracker, family, figures)
    tracker.log_settings(family.parent.id, manifest.settings.model_dump(mode="json"))
    with TemporaryDirectory() as scratch:
        save_mlflow_model(paths.MODELS / run, model := Path(scratch, "model"))
        tracker.log_files(family.parent.id, model, "model")
    family.end(tracker, "FINISHED")
    tracker.log(family.parent.id, tags={MODEL_TAG: model_hash(paths.MODELS / run)})


def _complete(tracker: Tracker, run: str) -> ParentRun:
    """The record of the run's saved model. A model that came from DVC's cache or a remote may have none yet."""
    manifest = read_manifest(paths.MODELS / run)
    experiment = tracker.experiment(manifest.settings.dataset)
    identity = {RUN_TAG: run, MODEL_TAG: model_hash(paths.MODELS / run)}
    if not (found := tracker.find(experiment, identity)):
        times = Times.read(paths.times(run))
        opened = ParentRun.open(tracker, run, manifest.settings, manifest.data_hash, times.environment, times.fingerprint)
        complete_training(tracker, opened, run)
        found = tracker.find(experiment, identity)
    family = ParentRun.of(tracker, experiment, found[0])
    _add_report(tracker, family, run)
    return family


def _add_report(tracker: Tracker, family: ParentRun, run: str) -> None:
    folder = paths.RUN_REPORTS / run
    if (by_seed := saved_scores(paths.MODELS / run)) is None:
        return
    if family.parent.tags.get(REPORT_TAG) != (digest := files_hash(folder.glob("[!.]*.*"))):
        _log_figures(tracker, family, {int(seed): _named_scores(scores) for seed, scores in by_seed.items()})
        tracker.log_files(family.parent.id, folder, "report")
        tracker.log(family.parent.id, tags={REPORT_TAG: digest})


def _add_comparison(tracker: Tracker, family: ParentRun, dataset: str, run: str) -> None:
    files = [*COMPARISON_FILES, paths.DATASET_REPORTS / dataset / "index.html"]
    if not all(map(Path.exists, files)):
        return
    compared = json.loads(COMPARISON_FILES[-1].read_bytes()).get(dataset, {}).get("scores", {}).get(run, {})
    is_of_this_model = compared.get("model_hash") == family.parent.tags[MODEL_TAG]
    if is_of_this_model and family.parent.tags.get(COMPARISON_TAG) != (digest := files_hash(files)):
        for path in COMPARISON_FILES:
            tracker.log_files(family.parent.id, path, "comparison")
        tracker.log_files(family.parent.id, files[-1], "dataset")
        tracker.log(family.parent.id, tags={COMPARISON_TAG: digest})


def _named_scores(scores: dict[str, dict[str, Any]]) -> dict[str, float]:
    """`val_accuracy` is a curve, so the kept epoch's validation scores get names of their own."""
    prefixes = {"val": "kept_val", "test": "test"}
    return {f"{prefix}_{key}": value for split, prefix in prefixes.items() for key, value in scores[split].items()}


def _log_figures(tracker: Tracker, family: ParentRun, by_seed: dict[int, dict[str, float]]) -> None:
    """Each seed's figures on its child, and their means on the parent."""
    means = {key: fmean(figures[key] for figures in by_seed.values()) for key in next(iter(by_seed.values()))}
    pairs = [(family.children[seed], figures) for seed, figures in by_seed.items() if seed in family.children]
    for member, figures in [*pairs, (family.parent, means)]:
        new: list[Measurement] = [(key, value, 0) for key, value in figures.items() if member.latest.get(key) != value]
        tracker.log(member.id, new)
