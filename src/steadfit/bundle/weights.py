"""Saves and reads the arrays of every seed and fold, as safetensors, so that loading unpickles nothing."""

from pathlib import Path

from safetensors import safe_open
from safetensors.numpy import save

from steadfit import paths
from steadfit.bundle.manifest import WEIGHTS, Manifest, weights_prefix
from steadfit.errors import UserError
from steadfit.hashes import files_hash
from steadfit.models.interface import Arrays

DECISION = "decision"  # the array that is added to a fit's log-probabilities, to choose a class
# Prefixes of the arrays that belong to the whole run:
BACKBONE, FAMILIAR = "backbone/", "familiar/"
TRAINING_ANSWERS = "training-answers"


def save_weights(folder: Path, by_fit: dict[tuple[int, int], Arrays], shared: Arrays | None = None) -> str:
    """`by_fit` is keyed by seed and fold, and `shared` belongs to the whole run. Returns the file's hash."""
    named = {weights_prefix(*fit) + name: array for fit, arrays in by_fit.items() for name, array in arrays.items()}
    named |= shared or {}
    with paths.replacing(folder / WEIGHTS) as partial:
        partial.write_bytes(save(named))
    return files_hash([folder / WEIGHTS])


def check_weights(folder: Path, manifest: Manifest) -> None:
    """A model of format 1 has no hash to check."""
    expected, weights = manifest.weights_hash, folder / WEIGHTS
    if expected and not (weights.is_file() and files_hash([weights]) == expected):
        raise damaged(folder)


def damaged(folder: Path) -> UserError:
    return UserError(f"The model in {folder} is damaged, or mixed with another. Copy it again, or run `dvc repro`.")


def read_weights(folder: Path, manifest: Manifest, seed: int, fold: int) -> Arrays:
    name, prefix = manifest.weights_location(seed, fold)
    return _read(folder / name, prefix)


def read_shared(folder: Path, manifest: Manifest, prefix: str) -> Arrays:
    return _read(folder / WEIGHTS, prefix) if manifest.weights_hash else {}


def _read(path: Path, prefix: str) -> Arrays:
    with safe_open(path, "numpy") as file:
        return {key.removeprefix(prefix): file.get_tensor(key) for key in file.offset_keys() if key.startswith(prefix)}
