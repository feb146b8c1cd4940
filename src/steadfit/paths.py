"""Where the stages read and write, relative to the project root, and how a file is written safely.

`dvc.yaml` names the same paths.
"""

import os
import re
import secrets
import stat
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PACKAGE = Path(__file__).parent  # steadfit's source

PARAMS = Path("params.yaml")
PIPELINE = Path("dvc.yaml")
LOCK = Path("dvc.lock")
CONF = Path("conf")

CONFIG = Path("build/config")
COMPARE_CONFIG = CONFIG / "compare.yaml"
SETTINGS_HASH = CONFIG / "settings-hash"
ENCODER_LINKS = Path("build/encoders")
TIMES = Path("build/times")
COSTS = Path("build/costs")
GRIDS = Path("build/grids")
SHOWN_LAYERS = Path("build/shown-layers")
CHECKPOINTS = Path("build/resume")
FITS = Path("build/fits")
FEATURES = Path("build/features")
STUDIES = Path("build/tune")
RAW = Path("data/raw")
PROCESSED = Path("data/processed")
MODELS = Path("models")
CHAMPIONS = Path("mlflow-champions")
REPORTS = Path("reports")
RUN_REPORTS = REPORTS / "runs"
DATASET_REPORTS = REPORTS / "datasets"

LISTING = "files.json"  # in each folder of RAW
ORIGIN = "origin.json"  # in each folder of PROCESSED
# In each folder of RUN_REPORTS:
PAGE = "index.html"
METRICS = "metrics.json"
SUBGROUPS = "subgroups.csv"
SEEDS = "seeds.json"
PREDICTIONS = "predictions.csv"
PREDICTED = "predicted.npy"
IMPORTANCE = "importance.csv"
SUSPECTS = "suspects.csv"
CURVES = "curves.csv"
LAYERS = "layers.csv"
GRID = "grid.csv"
EFFECTS = "effects.csv"

CHAMPION_OF = r"([\w-]+)@champion"  # how a user names a dataset's champion where a model is expected
PARTIAL = r"\..+\.(?P<process>\d+)-[0-9a-f]{8}\.partial"  # a temporary file of `replacing`
CACHED = r"[0-9a-f]{2}/[0-9a-f]{30}"  # how the path of a file in DVC's cache ends, wherever that cache is


def cache_folder() -> Path:
    """The user's cache, which all their projects share."""
    from platformdirs import user_cache_path  # the MLflow model imports this file, and does not require that package

    return Path(os.environ.get("STEADFIT_CACHE") or user_cache_path("steadfit"))


def source_config(dataset: str) -> Path:
    return CONFIG / "sources" / f"{dataset}.yaml"


def dataset_config(dataset: str) -> Path:
    return CONFIG / "datasets" / f"{dataset}.yaml"


def run_config(run: str) -> Path:
    return CONFIG / "runs" / f"{run}.yaml"


def source_state(dataset: str) -> Path:
    return Path("build/sources", dataset)


def last_test_set(dataset: str) -> Path:
    return Path("build/test-sets", dataset)


def last_answers(run: str, earlier: bool = False) -> Path:
    """The run's test answers at the last comparison, or those of the model before that one."""
    return Path("build/last-answers", f"{run}{'.earlier' if earlier else ''}.npz")


def checkpoint(run: str, seed: int, fold: int) -> Path:
    return CHECKPOINTS / run / f"seed-{seed}-fold-{fold}.pt"


def failure(stage: str, key: str | None) -> Path:
    return Path("build/failures", f"{stage}@{key}.txt")


def log_probabilities(run: str, split: str) -> Path:
    return RUN_REPORTS / run / f"{split}_log_probabilities.npy"


def times(run: str) -> Path:
    return TIMES / f"{run}.json"


def answer_times(run: str) -> Path:
    return COSTS / f"{run}.json"


def cells(run: str) -> Path:
    return GRIDS / f"{run}.safetensors"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a temporary file, which takes the place and the rights of `path` once the block has ended well.

    It never writes through a link. To keep a link that the user made, give `behind_link(path)`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{path.name[:50]}."  # cut short, since a file's name has a limit
    with suppress(OSError):
        for other in path.parent.iterdir():
            if other.name.startswith(prefix) and is_abandoned(other):
                other.unlink()
    earlier = path.stat() if path.exists() and not path.is_symlink() else None
    partial = path.with_name(f"{prefix}{os.getpid()}-{secrets.token_hex(4)}.partial")
    try:
        partial.touch(0o600 if earlier else 0o666, exist_ok=False)
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())  # a full disk may show only now
        if earlier:
            _give_rights(partial, earlier)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _give_rights(path: Path, earlier: os.stat_result) -> None:
    for owner, group in ((-1, earlier.st_gid), (earlier.st_uid, -1)):
        with suppress(OSError, AttributeError):  # only root may give a file away, and Windows has no such call
            os.chown(path, owner, group)
    # If the file could not keep its group, the new group must not get the old one's rights.
    withheld = 0 if path.stat().st_gid == earlier.st_gid else stat.S_IRWXG
    with suppress(OSError):  # some file systems have no modes
        path.chmod(stat.S_IMODE(earlier.st_mode) & ~withheld)


def is_abandoned(path: Path) -> bool:
    """Whether this is a temporary file of `replacing` whose process was killed."""
    match = re.fullmatch(PARTIAL, path.name)
    if not match:
        return False
    import psutil  # as above, the MLflow model does not require it

    try:  # a later process may have got the same number
        return psutil.Process(int(match["process"])).create_time() > path.stat().st_mtime + 2
    except (psutil.Error, OSError) as error:
        return isinstance(error, psutil.NoSuchProcess)


def behind_link(path: Path) -> Path:
    """The file that a write to `path` should change. A link into DVC's cache stands for a copy, so it is replaced."""
    real = Path(os.path.realpath(path))
    return path if re.fullmatch(CACHED, f"{real.parent.name}/{real.name}") else real


def keep_out_of_git(path: Path, project: Path) -> None:
    """Adds `path` to the project's `.gitignore`, unless it lies elsewhere or a line there decides on it already."""
    real, root = Path(os.path.realpath(path)), project.resolve()
    if root not in real.parents:
        return
    name = real.relative_to(root).as_posix()
    # With -v, a line that starts with ! counts as a match too. Global excludes are off, since colleagues lack them.
    asked = ["git", "-c", "core.excludesFile=", "check-ignore", "--no-index", "-v", f"./{name}"]
    if subprocess.run(asked, cwd=root, capture_output=True, check=False).returncode != 1:  # 128 is for no repository
        return
    line = re.sub(r"[\r\n]", "?", re.sub(r"[\\*?[]| $", r"\\\g<0>", name))
    file = behind_link(root / ".gitignore")
    text = file.read_bytes() if file.exists() else b""
    end = b"\r\n" if b"\r\n" in text else b"\n"
    if text and not text.endswith(b"\n"):
        text += end
    with replacing(file) as partial:
        partial.write_bytes(text + os.fsencode(f"/{line}") + end)
    print(f"Added {name} to .gitignore", file=sys.stderr)
