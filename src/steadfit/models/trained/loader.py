"""Finds and opens a saved model. Whatever release wrote it, what comes out of here is in today's format."""

import json
from pathlib import Path
from typing import Any

from steadfit import paths
from steadfit.errors import UserError, suggest
from steadfit.files import files_hash
from steadfit.models.trained.manifest import MANIFEST, Manifest
from steadfit.models.trained.migrations import OLDER_WEIGHTS, migrate_manifest
from steadfit.models.trained.weights import Weights, WholeStudent, save_with_weights


def find_model(run: str) -> Path:
    """`run` is the name of a run, or the path of its folder."""
    for folder in (paths.MODELS / run, Path(run)):
        if (folder / MANIFEST).is_file():
            return folder
    trained = [path.parent.name for path in paths.MODELS.glob(f"*/{MANIFEST}")]
    way_out = suggest(run, trained) if trained else "Run `dvc repro` in the project's folder, or give a model's folder."
    raise UserError(f'There is no trained model "{run}". {way_out}')


def read_manifest(folder: Path) -> Manifest:
    return Manifest.read(folder / MANIFEST, migrate_manifest)


def open_weights(folder: Path, as_scored: bool = False) -> Weights:
    """A student's scores are those of its folds, which `as_scored` opens in place of the one model that it ships."""
    manifest = read_manifest(folder)
    if manifest.ships_one and not as_scored:
        return WholeStudent(folder, manifest)
    return OLDER_WEIGHTS.get(json.loads((folder / MANIFEST).read_bytes())["format"], Weights)(folder, manifest)


def copy_best_seed(folder: Path, destination: Path) -> None:
    """Copies the model without its other seeds, which never answer and take most of the space."""
    weights = open_weights(folder)
    weights.check()  # the copy's new hash would hide any damage
    fits = weights.manifest.fits_of(weights.manifest.best_seed)
    by_fit = {(fit.seed, fit.fold): weights.of_fit(fit.seed, fit.fold) for fit in fits}
    save_with_weights(destination, weights.manifest.model_copy(update={"fits": fits}), by_fit, weights.shared())


def model_hash(folder: Path) -> str:
    """Returns the hash that identifies a model in its report and in MLflow."""
    return files_hash([folder / MANIFEST, *open_weights(folder).files()])


def saved_report(folder: Path) -> dict[str, Any] | None:
    """Returns the content of `seeds.json`, if `evaluate` has scored this very model."""
    try:
        saved = json.loads((paths.RUN_REPORTS / folder.name / paths.SEEDS).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return saved if saved.get("model_hash") == model_hash(folder) else None


def saved_scores(folder: Path) -> dict[str, Any] | None:
    """Returns each seed's scores from that file."""
    return (saved_report(folder) or {}).get("seeds")
