"""What the commands that use a model print, and the files that they write for --out.

Only an unchanged earlier output is ever replaced. It is known by a *receipt*: an empty file in the user's cache, which
is named after the output's hash.
"""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TextIO

from filelock import FileLock
from tabulate import tabulate
from tqdm import tqdm

from steadfit import paths
from steadfit.errors import UserError
from steadfit.files import files_hash
from steadfit.report.files import Lines, arranged, as_cells, write_answers
from steadfit.schema.dataset import SourceSettings

SHOWN_CLASSES = 10  # with more, a terminal's line is too short, and only --out has them all


def say(text: str, file: TextIO | None = None) -> None:
    """Prints above any progress bar. A file's name may hold bytes that are not UTF-8, which are shown as escapes."""
    tqdm.write(text.encode(errors="backslashreplace").decode(), file=file)


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}", sys.stderr)


def require_existing(path: Path) -> None:
    if not path.exists():
        raise UserError(f"{path} does not exist.")


class Outputs:
    """The files of one command. Make it as the command starts, so that it notices whoever writes them meanwhile."""

    def __init__(self, *files: Path) -> None:
        self.files = files
        self.outdated: set[Path] = set()  # earlier outputs, which are deleted once the new ones are written
        self.targets = [paths.behind_link(file) for file in files]
        # Git is told to ignore the files, or their whole folder if it is new and made for several.
        self.ignored = [files[0].parent] if len(files) > 1 and not files[0].parent.exists() else self.targets
        self.states = list(map(_state, files))
        for source in sources():
            if any(target.is_relative_to(source.resolve()) for target in self.targets):
                raise UserError(f"--out would write into {source}, which holds your data. Choose a place outside it.")

    @contextmanager
    def writing(self) -> Iterator[list[Path]]:
        """Yields a temporary path for each file. Once all are written, they take their places in order."""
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
    """Checks --out DIR. Earlier outputs that match a pattern in `optional` are deleted, unless they are in `names`."""
    if out.resolve().is_relative_to(source.resolve()):
        raise UserError(f"--out would write into {source}, which holds your data. Choose a folder outside it.")
    if out.exists() and not out.is_dir():
        raise UserError(f"--out takes a folder, and {out} is a file. Choose another name.")
    outputs = Outputs(*(out / name for name in names))
    for file in outputs.files:
        _check_replaceable(file, [source])
    outputs.outdated = {file for pattern in optional for file in out.glob(pattern)} - {*outputs.files}
    return outputs


def csv_output(out: Path | None, inputs: list[Path]) -> Outputs:
    """Checks the inputs and --out FILE. Without `out`, the result has no file."""
    for path in inputs:
        require_existing(path)
    if not out:
        return Outputs()
    if out.suffix.lower() != ".csv":
        name = out.with_suffix(".csv") if out.name else "predictions.csv"
        raise UserError(f"--out writes a CSV file. Call it {name}.")
    outputs = Outputs(out)
    _check_replaceable(out, inputs)
    return outputs


def write_or_print(parts: list[Lines], outputs: Outputs, what: str) -> None:
    """Writes answers to the file of `csv_output`, or prints them if it has none."""
    if outputs.files:
        with outputs.writing() as (partial,):
            write_answers(partial, parts)
        say(f"Wrote {sum(len(known['example']) for known, _, _ in parts):,} {what} to {outputs.files[0]}")
        return
    tables = [arranged(*lines, SHOWN_CLASSES) for lines in parts]
    rows: list[tuple[str, ...]] = []
    for table in tables:
        rows += zip(*(as_cells(name, values, 3) for name, values in table.items()), strict=True)
    say(tabulate(rows, list(tables[0]), disable_numparse=True))


def _check_replaceable(out: Path, inputs: list[Path]) -> None:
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
    """Makes git ignore the path in each steadfit project that it lies in."""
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
    """Yields the source of each dataset of the project in the current folder, if there is one."""
    for config in Path().glob(paths.source_config("*").as_posix()):
        with suppress(UserError):
            yield Path(SourceSettings.read(config).path)


def _receipt(out: Path) -> Path:
    return paths.cache_folder() / "predictions" / files_hash([out])
