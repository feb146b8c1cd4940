"""Saves and reads the arrays of every seed and fold, as safetensors, so that loading unpickles nothing."""

from pathlib import Path

from safetensors import safe_open
from safetensors.numpy import save

from steadfit import paths
from steadfit.errors import UserError
from steadfit.files import files_hash
from steadfit.inputs.batch import Arrays
from steadfit.models.trained.manifest import Manifest

WEIGHTS = "weights.safetensors"
DECISION = "decision"  # among a fit's arrays: what the task needs to decide on an answer
REFIT = "refit/"  # among them too: a second fit's arrays, which answer in place of the validated ones
FAMILIAR, SEEN = "familiar/", "seen-examples"  # among those that belong to the whole run


def save_weights(folder: Path, by_fit: dict[tuple[int, int], Arrays], shared: Arrays | None = None) -> str:
    """`by_fit` is keyed by seed and fold, and `shared` belongs to the whole run. Returns the file's hash."""
    named = {_prefix(*fit) + name: array for fit, arrays in by_fit.items() for name, array in arrays.items()}
    with paths.replacing(folder / WEIGHTS) as partial:
        partial.write_bytes(save(named | (shared or {})))
    return files_hash([folder / WEIGHTS])


class Weights:
    """Reads only what is asked for, since a run's seeds and folds together may be large."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest

    def check(self) -> None:
        file = self.folder / WEIGHTS
        if not file.is_file() or files_hash([file]) != self.manifest.weights_hash:
            raise damaged(self.folder)

    def of_fit(self, seed: int, fold: int) -> Arrays:
        prefix = _prefix(seed, fold)
        with safe_open(self.folder / WEIGHTS, "numpy") as file:
            return {
                key.removeprefix(prefix): file.get_tensor(key) for key in file.offset_keys() if key.startswith(prefix)
            }

    def shared(self) -> Arrays:
        with safe_open(self.folder / WEIGHTS, "numpy") as file:
            return {key: file.get_tensor(key) for key in file.offset_keys() if not key.startswith("seed-")}

    def files(self) -> list[Path]:
        """Returns the files whose hash is not in `model.json`. Only format 1 has any."""
        return []


def damaged(folder: Path) -> UserError:
    return UserError(f"The model in {folder} is damaged, or mixed with another. Copy it again, or run `dvc repro`.")


def _prefix(seed: int, fold: int) -> str:
    return f"seed-{seed}/fold-{fold}/"
