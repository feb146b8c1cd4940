"""Lets DVC see an edit inside an encoder's folder.

`dvc.yaml` cannot name a setting that only some runs have. So every `train` stage depends on one path, which is a link
to that folder, or else a small file. These lie outside `build/config/`, since DVC fails on a folder with a broken link.
"""

import os
from contextlib import suppress
from pathlib import Path

from steadfit import paths
from steadfit.hashes import folder_revision

PLACEHOLDER = "Written by `steadfit configure`. For an encoder that is a folder, this is a link to it.\n"


def link_encoders(by_run: dict[str, str | None]) -> None:
    """`by_run` has every run's `encoder`."""
    for path in paths.ENCODER_LINKS.glob("*"):
        if path.is_symlink() or (path.is_file() and path.read_bytes().startswith(PLACEHOLDER.encode())):
            path.unlink()
    paths.ENCODER_LINKS.mkdir(parents=True, exist_ok=True)
    for run, encoder in by_run.items():
        link = paths.ENCODER_LINKS / run
        if encoder and Path(encoder).is_dir():
            target = encoder if Path(encoder).is_absolute() else os.path.relpath(encoder, link.parent.resolve())
            with suppress(OSError):  # Windows lets few users make links. The file's hash of the folder is second best.
                link.symlink_to(target, target_is_directory=True)
        if not link.is_symlink():
            with paths.replacing(link) as partial:
                partial.write_text(PLACEHOLDER + (folder_revision(encoder) or ""), encoding="utf-8", newline="\n")
