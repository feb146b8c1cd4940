"""Takes over the model of a run that has been renamed, or whose dataset has.

DVC knows a stage only by its name and its paths. But `dvc.lock` still says what the earlier stage was given, and DVC's
cache holds what came out.
"""

import hashlib
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from steadfit import paths
from steadfit.errors import UserError
from steadfit.files import files_hash
from steadfit.models.trained.manifest import MANIFEST, Manifest
from steadfit.models.trained.weights import WEIGHTS
from steadfit.paths import PACKAGE
from steadfit.schema.model import Times


def code_hash() -> str:
    return files_hash(PACKAGE.rglob("*.py"))


def take_over(run: str, dataset: str) -> str | None:
    """Copies a model that had these settings, data and code under other names. Gives the name of its run."""
    with suppress(OSError, yaml.YAMLError, LookupError, TypeError, UserError):  # and then the run is trained
        stages = yaml.load(paths.LOCK.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))["stages"]
        locked = {name.removeprefix("train@"): own for name, own in stages.items() if name.startswith("train@")}
        alike = {name: found for name, own in locked.items() if (found := _dataset_if_alike(run, dataset, name, own))}
        if alike.get(run) == dataset:  # nothing has been renamed: the code has changed, or the rerun is forced
            return None
        for earlier in alike:
            if (earlier == run or not paths.run_config(earlier).exists()) and _copy(earlier, locked, run, dataset):
                return earlier
    return None


def _dataset_if_alike(run: str, dataset: str, earlier: str, stage: dict[str, Any]) -> str | None:
    """That of the earlier stage, if its settings and data were today's but for the names."""
    given = {Path(own["path"]): own["md5"] for own in stage["deps"]}
    data = {path.name: path for path in given}["dataset.json"]
    settings = paths.run_config(run).read_text("utf-8").replace(f"{run}.yaml", f"{earlier}.yaml", 1)
    settings = re.sub(f"(?m)(?<=dataset: ){dataset}$", data.parent.name, settings)
    now = {paths.run_config(earlier): settings.encode(), data: (paths.PROCESSED / dataset / data.name).read_bytes()}
    is_alike = all(hashlib.md5(own, usedforsecurity=False).hexdigest() == given[path] for path, own in now.items())
    return data.parent.name if is_alike else None


def _copy(earlier: str, locked: dict[str, Any], run: str, dataset: str) -> bool:
    from dvc.repo import Repo

    with Repo() as repo:
        outs = {Path(own["path"]): Path(repo.cache.local.oid_to_path(own["md5"])) for own in locked[earlier]["outs"]}
    if Times.read(times := outs[paths.times(earlier)]).code != code_hash():
        return False
    manifest = Manifest.read(outs[paths.MODELS / earlier / MANIFEST])
    if manifest.has_edited_encoder():
        return False
    for source, target in (
        (outs[paths.MODELS / earlier / WEIGHTS], paths.MODELS / run / WEIGHTS),
        (times, paths.times(run)),
    ):
        with paths.replacing(target) as partial:
            shutil.copyfile(source, partial)
    named = {"dataset": dataset}
    manifest.model_copy(update=named | {"settings": manifest.settings | named}).write(paths.MODELS / run / MANIFEST)
    with suppress(OSError):  # so that it can still train on from where it ended
        (paths.CHECKPOINTS / earlier).rename(paths.CHECKPOINTS / run)
    return True
