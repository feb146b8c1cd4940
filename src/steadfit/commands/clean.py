"""`steadfit clean`: deletes what removed runs and datasets, and killed stages, left behind.

An output goes only if `dvc.lock` records that a stage wrote it, and its hash shows that it is unchanged since. So a
copy of a model, an edited report and any other file of the user's stay.
"""

import hashlib
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from tqdm import tqdm

from steadfit import paths
from steadfit.errors import UserError
from steadfit.models.frozen.features import cache_stem
from steadfit.report.html import is_unedited
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.network import DEFAULT_BACKBONES
from steadfit.schema.run import RunSettings
from steadfit.stages.configure.datasets import OUTPUT_FOLDERS
from steadfit.stages.configure.params import read_params, read_yaml
from steadfit.stages.configure.stage import resolve

RUN_FOLDERS, DATASET_FOLDERS = (
    (paths.MODELS, paths.RUN_REPORTS, paths.CHECKPOINTS),
    (paths.RAW, paths.PROCESSED, paths.DATASET_REPORTS),
)
HISTORY = {".dvc/cache": "`dvc gc --workspace` drops the earlier ones", "mlruns": "it is MLflow's record of every run"}
NAME = "(?P<name>[a-z][a-z0-9_-]*)"
# The working files under build/, by what they belong to.
RUN_FILES = (
    rf"resume/{NAME}/(\.?seed-\d+(-fold-\d+)?\.pt(\.partial)?|finished|mlflow-run)",
    rf"tune/{NAME}-[0-9a-f]{{12}}\.log(\.opening)?",
    rf"failures/(train|evaluate)@{NAME}\.txt",
)
DATASET_FILES = (
    rf"(sources|test-sets)/{NAME}",
    rf"failures/(download|preprocess)@{NAME}\.txt",
    rf"features/{NAME}/[0-9a-f]{{16}}-\w+-\d+\.safetensors",
)
FEATURE_FILES = (r"features/(?P<name>.+)-[0-9a-f]{32}\.sqlite",)


def clean(dry_run: bool = False) -> None:
    settings = resolve().values()  # so that a mistake in params.yaml cannot pass for a removal
    trainings = [own for own in settings if isinstance(own, RunSettings)]
    named = [(own.encoder, own.backbone or own.model.arguments.get("backbone")) for own in trainings]
    has_columns_beside = any(
        isinstance(own, DatasetSettings) and own.keep and own.source.kind == "folder" for own in settings
    )
    backbones = {cache_stem(name) for own in (*named, DEFAULT_BACKBONES[:has_columns_beside]) for name in own if name}
    datasets, runs = read_params()
    files = {*_outputs(datasets, runs), *_working_files(RUN_FILES, runs), *_working_files(DATASET_FILES, datasets)}
    pages = paths.DATASET_REPORTS.glob(f"*/{paths.PAGE}")
    files |= {page for page in pages if page.parent.name not in datasets and is_unedited(page)}
    partials = (path for folder in OUTPUT_FOLDERS for path in folder.rglob(".*.partial"))
    files |= set(filter(paths.is_abandoned, partials))
    sizes = {path: path.stat().st_size for path in sorted({*files, *_working_files(FEATURE_FILES, backbones)})}
    for path, size in sizes.items():
        print(f"{_size(size):>8}  {path.as_posix()}")
    folders = [*_removed(RUN_FOLDERS, runs), *_removed(DATASET_FOLDERS, datasets)]
    if not dry_run:
        for path in sizes:
            path.unlink()
        for folder in {path.parent for path in sizes} & {*folders}:
            with suppress(OSError):
                folder.rmdir()
    total = f"{len(sizes):,} {'file' if len(sizes) == 1 else 'files'}, {_size(sum(sizes.values()))}."
    print(f"{'Would delete' if dry_run else 'Deleted'} {total}" if sizes else "There is nothing to delete.")
    for folder in folders:
        if kept := [path.name for path in sorted(folder.glob("*")) if path not in sizes]:
            names = ", ".join(kept[:5]) + ", ..." * (len(kept) > 5)
            print(f"Kept in {folder.as_posix()}, since they may be yours: {names}")
    for name, remark in HISTORY.items():
        if size := sum(path.stat().st_size for path in Path(name).rglob("*") if path.is_file()):
            print(f"Kept {_size(size)} in {name}: {remark}.")


def _outputs(datasets: Collection[str], runs: Collection[str]) -> Iterator[Path]:
    try:
        stages = read_yaml(paths.LOCK)["stages"] if paths.LOCK.exists() else {}
        for stage, record in stages.items():
            kind, _, name = stage.partition("@")
            current = {"download": datasets, "preprocess": datasets, "train": runs, "evaluate": runs}.get(kind, [name])
            folders = [folder / name for folder in (*RUN_FOLDERS, *DATASET_FOLDERS)]
            for output in record["outs"] if re.fullmatch(NAME, name) and name not in current else []:
                path = Path(output["path"])
                if (path.parent in folders or path == paths.times(name)) and _md5(path) == output["md5"]:
                    yield path
    except (LookupError, TypeError, AttributeError):
        raise UserError(
            f"{paths.LOCK} is damaged. Restore it from git, or run `dvc repro`. Nothing was deleted."
        ) from None


def _md5(path: Path) -> str | None:
    if not path.is_file() or path.parent.is_symlink():  # a linked folder's files may serve another name too
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _working_files(patterns: tuple[str, ...], current: Collection[str]) -> Iterator[Path]:
    build = paths.CONFIG.parent
    for path in filter(Path.is_file, build.rglob("*")):
        matches = (re.fullmatch(pattern, path.relative_to(build).as_posix()) for pattern in patterns)
        if any(match and match["name"] not in current for match in matches):
            yield path


def _removed(parents: tuple[Path, ...], current: Collection[str]) -> list[Path]:
    return [path for parent in parents for path in sorted(parent.glob("*/")) if path.name not in current]


def _size(size: int) -> str:
    return tqdm.format_sizeof(size, "B")
