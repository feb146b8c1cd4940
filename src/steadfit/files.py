"""Hashes that tell whether files have changed."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def files_hash(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(files):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def content_hash(*roots: Path) -> str:
    """Of the names and contents of these files, and of the files in these folders."""
    files = [Path(name) for root in roots for name in _files(str(root)) if "__pycache__" not in name]
    return text_hash(repr([path.as_posix() for path in files]) + files_hash(filter(Path.exists, files)))


def folder_revision(name: str | None) -> str | None:
    """A hash of the folder's files, as long as a commit's. None for a name that is no folder."""
    return content_hash(Path(name))[:40] if name and Path(name).is_dir() else None


def stat_hash(root: Path) -> str:
    """Changes whenever a file is added, removed or saved, even if it is then restored. It reads no content."""
    digest = hashlib.sha256()
    for name in _files(str(root)):
        try:
            stat = os.stat(name)  # noqa: PTH116
        except OSError:  # a broken link
            continue
        digest.update(repr((name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    return digest.hexdigest()


def _files(root: str) -> Iterator[str]:
    """As plain text, since a source may have millions."""
    if not Path(root).is_dir():
        yield root
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if not is_clutter(name))
        yield from (f"{folder}/{name}" for name in sorted(names) if not is_clutter(name))


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, here or on the system that made it."""
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")
