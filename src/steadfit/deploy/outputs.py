"""Writes the files that a user asks for with --out. Only an unchanged earlier output is ever replaced."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from steadfit.errors import UserError
from steadfit.hashes import files_hash
from steadfit.paths import cache_folder, replacing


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


@contextmanager
def remembered(out: Path) -> Iterator[Path]:
    """As `replacing`, and a later command may replace the file in its turn."""
    with replacing(out) as partial:
        yield partial
    with suppress(OSError):  # with a read-only cache, the file just cannot be replaced later
        receipt = _receipt(out)
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.touch()


def _receipt(out: Path) -> Path:
    """An empty file in the user's cache, named after the content of `out`. It exists if steadfit wrote that."""
    return cache_folder() / "predictions" / files_hash([out])
