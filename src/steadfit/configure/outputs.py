"""DVC empties a stage's folder before the stage runs. These checks keep the user's own files out of its way."""

import re
from pathlib import Path

from steadfit import layout
from steadfit.errors import UserError

FOLDERS = (layout.RAW, layout.PROCESSED, layout.MODELS, layout.REPORTS, layout.CONFIG.parent)
OWN_FILES = {
    layout.RAW: r"files\.json|[^/]+-idx[13]-ubyte\.gz|cifar-[^/]+\.tar\.gz",
    layout.PROCESSED: r"(dataset|audit)\.json|\w+/([xy]\.npy|(examples|cells)\.parquet)|originals/\d+\.jpg",
    layout.MODELS: r"model\.json|seed-\d+\.safetensors",
}
LEFTOVERS = r"\..*|.*/\.[^/]*|.*\.tmp|(.*/)?Thumbs\.db"  # of a stopped stage, of DVC, or of a file browser


def overlapped_folder(source: Path) -> Path | None:
    source = source.resolve()
    overlaps = (f for f in FOLDERS if source.is_relative_to(f.resolve()) or f.resolve().is_relative_to(source))
    return next(overlaps, None)


def refuse_foreign_files(parent: Path, name: str) -> None:
    folder = parent / name
    for path in folder.rglob("*"):
        if path.is_file() and not re.fullmatch(f"{OWN_FILES[parent]}|{LEFTOVERS}", path.relative_to(folder).as_posix()):
            raise UserError(f"{path} is not steadfit's, and the pipeline would delete it. Move it out of {folder}.")
