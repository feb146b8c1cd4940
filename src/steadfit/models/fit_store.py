"""The store of fits: a cache in `build/fits/`, with one file for each finished training of one seed on one fold.

A file is named after a hash of all that decides the fit, so whatever asks for the same fit again gets it, under any
name. It is a zip of JSON and `.npy` files. The zip's checksums show damage, and reading it unpickles nothing.
"""

import hashlib
import io
import json
import os
import platform
import re
import sys
import zipfile
import zlib
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from steadfit import paths
from steadfit.files import files_hash, text_hash
from steadfit.models.folds import Folds
from steadfit.models.interface import Estimator, Fitted
from steadfit.schema.base import Frozen
from steadfit.schema.model import Fit
from steadfit.schema.run import RunSettings

RETRAIN = "STEADFIT_RETRAIN"  # an environment variable. If it is 1, nothing is taken from the store.
MAX_BYTES = 5 * 10**9  # past this, the fits that were used longest ago are deleted

# The source that can decide a fit. A test holds this list to what `stages/train/fitting.py` imports.
SOURCE = (
    "data/examples.py",
    "data/store.py",
    "inputs/**/*.py",
    "logits.py",
    "metrics/**/*.py",
    "models/*.py",
    "models/frozen/*.py",
    "models/trained/weights.py",
    "networks/**/*.py",
    "schema/**/*.py",
    "stages/train/fitting.py",
    "targets.py",
    "tasks/**/*.py",
    "weighting.py",
)
LIBRARIES = (
    "lightgbm",
    "numpy",
    "pandas",
    "pytorch-lightning",
    "scikit-learn",
    "scipy",
    "timm",
    "tokenizers",
    "torch",
    "torchvision",
    "transformers",
)
# Every other setting is in the key, so a new one is safe by default. A fit gets the settings of its task and fold.
NOT_DECISIVE = {"dataset", "recipe", "seeds", "by_task", "by_fold", "fold_settings", "max_time", "shares_process"}
NOT_DECISIVE |= {"teacher", "teacher_settings", "teacher_hash"}  # `shared_key` has the teacher's fits instead
BUDGET = {"epochs", "steps", "min_steps"}
DESCRIPTION = "fit.json"
DAMAGE = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


class StoredFit(NamedTuple):
    record: Fit
    fitted: Fitted  # with its arrays, its number of parameters and the seconds that it took
    environment: dict[str, str]  # in which it was trained, as in `Times`
    finished_at: float  # in seconds since 1970


class _Description(Frozen):
    """All of a stored fit but its arrays."""

    key: str
    record: Fit
    array_names: list[str]
    parameters: int
    seconds: float
    environment: dict[str, str]
    finished_at: float


def source_files() -> list[Path]:
    return [file for pattern in SOURCE for file in paths.PACKAGE.glob(pattern)]


SOURCE_HASH = files_hash(source_files())  # taken on import, so that it describes the code that this process runs


def shared_key(folds: Folds, machine: str) -> str:
    """Returns a hash of what all fits on these folds share: the data, the code, the libraries and the processor."""
    store = folds.store
    # The data's hash omits the groups, and a `Subset` has other folds than the stored ones.
    splits = hashlib.sha256(store.groups(np.arange(len(store.y))).tobytes() + store.folds.tobytes()).hexdigest()
    frozen_networks = [network.cache_name for network in folds.frozen if network]  # each has a hash of its weights
    libraries = [platform.python_version(), *map(_version, LIBRARIES)]
    data = store.info.model_dump_json(exclude={"unlabelled_hash"})
    lessons = (folds.lessons.teacher.key, store.info.unlabelled_hash) if folds.lessons else None
    return text_hash(repr((data, splits, lessons, frozen_networks, SOURCE_HASH, libraries, machine)))


def fit_key(
    shared: str, settings: RunSettings, estimator: Estimator, seed: int, fold: int, any_budget: bool = False
) -> str:
    """Returns the hash that names a fit. With `any_budget`, it is the same for every number of epochs or steps."""
    of_fold = settings.model_validate(settings.fold_settings[fold]) if settings.fold_settings else settings
    left_out = NOT_DECISIVE | BUDGET if any_budget else NOT_DECISIVE
    fitter = estimator.of(fold)
    backbone = (getattr(fitter, "probe", None) or fitter).extractor  # fine-tuning starts from a probe
    decisive = (
        shared,
        json.dumps([each.model_dump(mode="json", exclude=left_out) for each in (settings, of_fold)], sort_keys=True),
        _other_packages(of_fold),
        backbone.cache_name if backbone else None,
        (fitter.hardware.device, fitter.hardware.precision, estimator.hardware.threads),
        seed if estimator.is_random else None,
        fold,
    )
    return text_hash(repr(decisive))


def _version(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:  # it belongs to an extra
        return None


def _other_packages(settings: RunSettings) -> str:
    """Returns a hash of the source of each package that a `_target_` names, and that the key does not cover yet.

    The settings themselves hold a hash of the code that they use from the project's `networks/`.
    """
    covered = {"steadfit", "networks", *(library.replace("-", "_") for library in LIBRARIES)}
    packages = {re.split("[.:]", target)[0] for target in settings.targets.values()} - covered
    files: list[Path] = []
    for spec in filter(None, map(find_spec, packages)):
        if spec.submodule_search_locations:
            files += [file for folder in spec.submodule_search_locations for file in Path(folder).rglob("*.py")]
        elif spec.has_location:
            files.append(Path(str(spec.origin)))
    return files_hash(files)


def is_retraining() -> bool:
    return os.environ.get(RETRAIN, "") not in ("", "0")


def load(key: str) -> StoredFit | None:
    """Returns None if the fit is missing or damaged, or if the user asks to train again."""
    if is_retraining():
        return None
    try:
        with zipfile.ZipFile(_path(key)) as archive:
            description = _Description.model_validate_json(archive.read(DESCRIPTION))
            arrays = {
                name: np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)
                for name in description.array_names
            }
    except DAMAGE:
        return None
    if description.key != key:
        return None
    with suppress(OSError):
        os.utime(_path(key))  # which marks it as recently used
    fitted = Fitted(arrays, description.parameters, description.seconds, val_outputs=np.empty(0))
    return StoredFit(description.record, fitted, description.environment, description.finished_at)


def save(key: str, fit: StoredFit) -> None:
    """The file appears whole or not at all. If it cannot be written, the training goes on without it."""
    if files_hash(source_files()) != SOURCE_HASH:  # after an edit, this process may run a mix of old and new code
        return
    description = _Description(
        key=key,
        record=fit.record,
        array_names=list(fit.fitted.arrays),
        parameters=fit.fitted.parameters,
        seconds=fit.fitted.seconds,
        environment=fit.environment,
        finished_at=fit.finished_at,
    )
    try:
        with paths.replacing(_path(key)) as partial, zipfile.ZipFile(partial, "w") as archive:
            archive.writestr(DESCRIPTION, description.model_dump_json())
            for name, array in fit.fitted.arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, array, allow_pickle=False)
    except OSError as error:
        print(f"warning: a fit could not be kept in {paths.FITS.as_posix()}: {error}", file=sys.stderr)


def stored_files() -> list[Path]:
    return sorted(path for path in paths.FITS.glob("*.zip") if re.fullmatch("[0-9a-f]{64}", path.stem))


def trim(keep: set[str]) -> None:
    """Deletes the fits that were used longest ago, but none with a key in `keep`, until the store is small enough."""
    stats = {}
    for path in stored_files():
        with suppress(FileNotFoundError):  # another stage may be trimming too
            stats[path] = path.stat()
    size, deleted = sum(stat.st_size for stat in stats.values()), 0
    for path in sorted(stats, key=lambda path: stats[path].st_mtime_ns):
        if size > MAX_BYTES and path.stem not in keep:
            with suppress(OSError):
                path.unlink()
                size -= stats[path].st_size
                deleted += 1
    if deleted:
        limit = f"{paths.FITS.as_posix()} had passed {MAX_BYTES / 1e9:g} GB"
        print(f"note: {limit}, so it lost the fits that were used longest ago: {deleted:,} of {len(stats):,}.")


def _path(key: str) -> Path:
    return paths.FITS / f"{key}.zip"
