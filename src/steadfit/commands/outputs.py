"""Writes the files that a user asks for with --out. Only an unchanged earlier output is ever replaced."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from steadfit import paths
from steadfit.errors import UserError
from steadfit.files import files_hash
from steadfit.schema.dataset import SourceSettings


class Outputs:
    """The files of one command. Make it as the command starts, so that it notices whoever writes them meanwhile."""

    def __init__(self, *files: Path) -> None:
        self.files, self.outdated = files, set[Path]()
        self.targets = [paths.behind_link(file) for file in files]
        # A folder that is made for several files is ignored whole.
        self.ignored = [files[0].parent] if files[1:] and not files[0].parent.exists() else self.targets
        self.states = list(map(_state, files))
        for source in sources():
            if any(target.is_relative_to(source.resolve()) for target in self.targets):
                raise UserError(f"--out would write into {source}, which holds your data. Choose a place outside it.")

    @contextmanager
    def writing(self) -> Iterator[list[Path]]:
        """Gives a temporary path for each file. Once all are written, they take their places in order."""
        with ExitStack() as lock, ExitStack() as stack:
            partials = [stack.enter_context(paths.replacing(target)) for target in self.targets[::-1]][::-1]
            yield partials
            with suppress(OSError):  # with a read-only cache, the files just cannot be replaced later
                for receipt in map(_receipt, partials):
                    receipt.parent.mkdir(parents=True, exist_ok=True)
                    receipt.touch()
                lock.enter_context(FileLock(paths.cache_folder() / "outputs.lock"))
            for file, state in zip(self.files, self.states, strict=True):
                if _state(file) != state:
                    raise UserError(
                        f"{file} was written or edited while this command ran, and stays as it is. "
                        "Nothing was written. Choose another name with --out."
                    )
            for target in self.ignored:
                keep_out_of_projects(target)
            for target in self.targets[1:]:  # so that even a kill leaves no old file beside a new one
                target.unlink(missing_ok=True)
            for file in self.outdated:
                if file.is_file() and _receipt(file).exists():
                    file.unlink()


def folder_outputs(out: Path, source: Path, names: list[str], optional: Iterable[str] = ()) -> Outputs:
    """`optional` are the patterns of files that the command writes only sometimes. Those of an earlier call go."""
    if out.resolve().is_relative_to(source.resolve()):
        raise UserError(f"--out would write into {source}, which holds your data. Choose a folder outside it.")
    if out.exists() and not out.is_dir():
        raise UserError(f"--out takes a folder, and {out} is a file. Choose another name.")
    outputs = Outputs(*(out / name for name in names))
    for file in outputs.files:
        check_replaceable(file, [source])
    outputs.outdated = {file for pattern in optional for file in out.glob(pattern)} - {*outputs.files}
    return outputs


def check_replaceable(out: Path, inputs: list[Path]) -> None:
    if not out.exists():
        return
    with suppress(OSError):
        if not any(map(out.samefile, inputs)) and _receipt(out).exists():
            return
    raise UserError(
        f"{out} exists, and is not an earlier output that steadfit remembers, or has been edited since. "
        "Choose another name, or move it away."
    )


def keep_out_of_projects(path: Path) -> None:
    """Out of the git repository of any project that holds it."""
    for project in filter(_is_project, paths.behind_link(path).absolute().parents):
        paths.keep_out_of_git(path, project)


def _state(file: Path) -> tuple[int, int, int] | None:
    try:
        found = file.stat()
    except FileNotFoundError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns


def _is_project(folder: Path) -> bool:
    return (folder / paths.PIPELINE).exists() and (folder / paths.CONF / "run.yaml").exists()


def sources() -> Iterator[Path]:
    """Those of the project in the current folder, if there is one."""
    for config in Path().glob(paths.source_config("*").as_posix()):
        with suppress(UserError):
            yield Path(SourceSettings.read(config).path)


def _receipt(out: Path) -> Path:
    """An empty file in the user's cache, named after the content of `out`. It exists if steadfit wrote that."""
    return paths.cache_folder() / "predictions" / files_hash([out])
