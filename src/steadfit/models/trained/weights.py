"""Saves and reads the arrays of every seed and fold, as safetensors, so that loading unpickles nothing."""

import hashlib
import re
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from steadfit import paths
from steadfit.errors import UserError
from steadfit.files import files_hash
from steadfit.inputs.batch import Arrays, under
from steadfit.models.trained.manifest import MANIFEST, Manifest

WEIGHTS = "weights.safetensors"
GRAPH = "model.onnx"  # in an export
REST, PIECES, DIGEST = ".rest", ".pieces", ".sha256"  # as `lend_to_graph` names them
DECISION = "decision"  # among a fit's arrays: what the task needs to decide on an answer
REFIT = "refit/"  # among them too: a second fit's arrays, which answer in place of the validated ones
WHOLE = "whole-student/"  # among those that belong to the whole run, if it `ships_one`
FAMILIAR, SEEN, HEADS = "familiar/", "seen-examples", "heads/"  # among those that belong to the whole run


def save_with_weights(folder: Path, manifest: Manifest, by_fit: dict[tuple[int, int], Arrays], shared: Arrays) -> None:
    """`by_fit` is keyed by seed and fold, and `shared` belongs to the whole run. The manifest gets their hash."""
    named = {_prefix(*fit) + name: array for fit, arrays in by_fit.items() for name, array in arrays.items()}
    with paths.replacing(folder / WEIGHTS) as partial:
        partial.write_bytes(save(named | shared))
    manifest.model_copy(update={"weights_hash": files_hash([folder / WEIGHTS])}).write(folder / MANIFEST)


def lend_to_graph(name: str, content: bytes, tensors: list[bytes], graph: bytes) -> Arrays:
    """Returns the arrays that stand for a network in an export, so that its weights are in the folder only once.

    They are its `content` without those `tensors`, and where each of them lay in that and lies in the graph's file.
    """
    rest, pieces, done = bytearray(), [], 0
    for tensor in tensors:
        here, there = content.find(tensor, done), graph.find(tensor)
        if min(here, there) >= 0:
            rest += content[done:here]
            pieces.append((len(rest), there, len(tensor)))
            done = here + len(tensor)
    return {
        name + REST: np.frombuffer(rest + content[done:], np.uint8),
        name + PIECES: np.array(pieces, np.int64).reshape(-1, 3),
        name + DIGEST: np.frombuffer(hashlib.sha256(content).digest(), np.uint8),
    }


class Weights:
    """Reads only what is asked for, since a run's seeds and folds together may be large."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest

    def check(self) -> None:
        file = self.folder / WEIGHTS
        if not file.is_file() or files_hash([file]) != self.manifest.weights_hash:
            raise damaged(self.folder)

    def names(self) -> list[str]:
        with safe_open(self.folder / WEIGHTS, "numpy") as file:
            return file.offset_keys()

    def of_fit(self, seed: int, fold: int) -> Arrays:
        prefix = _prefix(seed, fold)
        return under(prefix, self._read([name for name in self.names() if name.startswith(prefix)]))

    def shared(self) -> Arrays:
        return self._read([name for name in self.names() if not name.startswith("seed-")])

    def _read(self, names: list[str]) -> Arrays:
        with safe_open(self.folder / WEIGHTS, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in names}
        for name in [name.removesuffix(PIECES) for name in names if name.endswith(PIECES)]:
            arrays[name] = self._joined(*(arrays.pop(name + part) for part in (REST, PIECES, DIGEST)))
        return arrays

    def _joined(self, rest: np.ndarray, pieces: np.ndarray, digest: np.ndarray) -> np.ndarray:
        """Undoes `lend_to_graph`."""
        if not (self.folder / GRAPH).is_file():
            raise UserError(f"The export in {self.folder} lacks {GRAPH}, which holds its weights. Copy all of it.")
        whole = bytearray()
        with (self.folder / GRAPH).open("rb") as graph:
            for kept, (_, start, length) in zip(np.split(rest, pieces[:, 0]), [*pieces, (0, 0, 0)], strict=True):
                graph.seek(start)
                whole += kept.tobytes() + graph.read(length)
        if hashlib.sha256(whole).digest() != digest.tobytes():
            raise damaged(self.folder)
        return np.frombuffer(whole, np.uint8)

    def files(self) -> list[Path]:
        """Returns the files whose hash is not in `model.json`. Only format 1 has any."""
        return []


class WholeStudent(Weights):
    """Shows a run that `ships_one` as a model with one seed and one fold."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        seed = manifest.best_seed
        scores = manifest.kept(seed).model_dump(include={"val_score", "val_loss"})
        fits = [manifest.fits_of(seed)[0].model_copy(update=scores)]
        changes = {"fits": fits, "inputs": manifest.inputs[:1], "by_fold": [], "ships_one": False}
        super().__init__(folder, manifest.model_copy(update=changes))

    def of_fit(self, seed: int, fold: int) -> Arrays:
        return under(WHOLE, super().shared())

    def shared(self) -> Arrays:
        of_other_folds = re.compile(rf"{WHOLE}|{HEADS}fold-[1-9]")
        return {name: array for name, array in super().shared().items() if not of_other_folds.match(name)}


def damaged(folder: Path) -> UserError:
    return UserError(f"The model in {folder} is damaged, or mixed with another. Copy it again, or run `dvc repro`.")


def _prefix(seed: int, fold: int) -> str:
    return f"seed-{seed}/fold-{fold}/"
