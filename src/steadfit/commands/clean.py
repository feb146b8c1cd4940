"""`steadfit clean`: empties the store of fits, and deletes what removed entries and killed stages left behind.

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
from steadfit.models import fit_store
from steadfit.models.frozen.features import cache_stem
from steadfit.report.html import is_unedited
from steadfit.schema.base import Config
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.network import DEFAULT_BACKBONES
from steadfit.schema.run import RunSettings
from steadfit.stages.configure.datasets import OUTPUT_FOLDERS
from steadfit.stages.configure.params import read_params, read_yaml
from steadfit.stages.configure.stage import resolve

RUN_FOLDERS = (paths.MODELS, paths.RUN_REPORTS, paths.CHECKPOINTS)
DATASET_FOLDERS = (paths.RAW, paths.PROCESSED, paths.DATASET_REPORTS)
HISTORY = {".dvc/cache": "`dvc gc --workspace` drops the earlier ones", "mlruns": "it is MLflow's record of every run"}
NAME = "(?P<name>[a-z][a-z0-9_-]*)"
# The working files under build/, by what they belong to.
RUN_FILES = (
    rf"resume/{NAME}/(\.?seed-\d+(-fold-\d+)?\.pt(\.partial)?|budget\.json|finished|mlflow-run)",
    rf"resume/{NAME}/cell-[0-9a-f]{{16}}\.(pt|diverged)",
    rf"last-answers/{NAME}(\.earlier)?\.npz",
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
    settings = resolve().values()  # this comes first, so that a mistake in params.yaml cannot pass for a removal
    datasets, runs = read_params()
    sizes = {path: path.stat().st_size for path in sorted(_leftovers(settings, datasets, runs))}
    for path, size in sizes.items():
        print(f"{_size(size):>8}  {path.as_posix()}")
    fits = {path: path.stat().st_size for path in fit_store.stored_files()}
    if fits:
        print(f"{_size(sum(fits.values())):>8}  {paths.FITS.as_posix()}/ ({_files(len(fits))}: the store of fits)")
    sizes |= fits

    folders = [*_removed(RUN_FOLDERS, runs), *_removed(DATASET_FOLDERS, datasets)]
    if not dry_run:
        for path in sizes:
            path.unlink(missing_ok=True)
        for folder in {path.parent for path in sizes} & {*folders}:
            with suppress(OSError):  # it is not empty
                folder.rmdir()
    total = f"{_files(len(sizes))}, {_size(sum(sizes.values()))}."
    print(f"{'Would delete' if dry_run else 'Deleted'} {total}" if sizes else "There is nothing to delete.")
    _print_kept(folders, sizes)


def _leftovers(settings: Collection[Config], datasets: Collection[str], runs: Collection[str]) -> set[Path]:
    pages = paths.DATASET_REPORTS.glob(f"*/{paths.PAGE}")
    partials = (path for folder in OUTPUT_FOLDERS for path in folder.rglob(".*.partial"))
    return {
        *_outputs(datasets, runs),
        *_working_files(RUN_FILES, runs),
        *_working_files(DATASET_FILES, datasets),
        *_working_files(FEATURE_FILES, _feature_caches(settings)),
        *(page for page in pages if page.parent.name not in datasets and is_unedited(page)),
        *filter(paths.is_abandoned, partials),
    }


def _feature_caches(settings: Collection[Config]) -> set[str]:
    """Returns the names of the caches of those encoders and backbones that are still in use."""
    names = []
    for entry in settings:
        if isinstance(entry, RunSettings):
            for cell in entry.of_cells:
                names += [cell.encoder, cell.backbone or cell.model.arguments.get("backbone")]
        elif isinstance(entry, DatasetSettings) and entry.keep and entry.source.kind == "folder":
            names.append(DEFAULT_BACKBONES[0])  # for images beside columns
    return {cache_stem(name) for name in names if name}


def _print_kept(folders: list[Path], deleted: Collection[Path]) -> None:
    for folder in folders:
        if kept := [path.name for path in sorted(folder.glob("*")) if path not in deleted]:
            names = ", ".join([*kept[:5], "..."] if len(kept) > 5 else kept)
            print(f"Kept in {folder.as_posix()}, since they may be yours: {names}")
    for name, remark in HISTORY.items():
        if size := sum(path.stat().st_size for path in Path(name).rglob("*") if path.is_file()):
            print(f"Kept {_size(size)} in {name}: {remark}.")


def _outputs(datasets: Collection[str], runs: Collection[str]) -> Iterator[Path]:
    """Yields the unchanged files that `dvc.lock` records for runs and datasets that are gone."""
    try:
        stages = read_yaml(paths.LOCK)["stages"] if paths.LOCK.exists() else {}
        for stage, record in stages.items():
            kind, _, name = stage.partition("@")
            current = {"download": datasets, "preprocess": datasets, "train": runs, "evaluate": runs}.get(kind, [name])
            if name in current or not re.fullmatch(NAME, name):
                continue
            folders = [folder / name for folder in (*RUN_FOLDERS, *DATASET_FOLDERS)]
            for output in record["outs"]:
                path = Path(output["path"])
                if (
                    path.parent in folders or path in (paths.times(name), paths.cells(name), paths.answer_times(name))
                ) and _md5(path) == output["md5"]:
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


def _files(count: int) -> str:
    return "1 file" if count == 1 else f"{count:,} files"


def _size(size: int) -> str:
    return tqdm.format_sizeof(size, "B")
