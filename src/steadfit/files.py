"""Walks through a folder's files, and makes the hashes that tell whether files have changed."""

import hashlib
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

LINKED = "it is a link to a folder"
LOOP = "it links back to a folder that holds it"


class Folder(NamedTuple):
    """One folder of a walk. Paths are relative to the root, and are plain text because there may be millions."""

    path: str  # "" for the root, and otherwise with a slash at its end
    files: list[str]  # sorted. Links to files are among them, even broken ones.
    problem: str = ""  # why the folder was not entered: LINKED, LOOP or the system's message


def walk(root: Path, follow_links: bool = False, max_depth: float = math.inf) -> Iterator[Folder]:
    """Yields the root, and then each subfolder with all that is below it, by name. Clutter is passed over."""

    def visit(path: str, parents: list[Path]) -> Iterator[Folder]:
        real = (root / path).resolve() if follow_links else root / path
        if follow_links and any(parent.is_relative_to(real) for parent in parents):
            yield Folder(path, [], LOOP)
            return
        try:
            files, subfolders = _scan(root / path)
        except OSError as error:
            yield Folder(path, [], str(error.strerror))
            return
        yield Folder(path, [path + name for name in files])
        if len(parents) >= max_depth:
            return
        for name in subfolders:
            if follow_links or not (root / path / name).is_symlink():
                yield from visit(f"{path}{name}/", [*parents, real])
            else:
                yield Folder(f"{path}{name}/", [], LINKED)

    return visit("", [])


def _scan(folder: Path) -> tuple[list[str], list[str]]:
    """The sorted names of the files and of the subfolders. Pipes and devices, which may never end, are neither."""
    files: list[str] = []
    subfolders: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_clutter(entry.name):
                continue
            if entry.is_symlink():
                is_folder = os.path.isdir(entry)  # noqa: PTH112  Unlike the entry's method, it never raises.
                (subfolders if is_folder else files).append(entry.name)
            elif entry.is_dir():
                subfolders.append(entry.name)
            elif entry.is_file():
                files.append(entry.name)
    return sorted(files), sorted(subfolders)


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, here or on the system that made it."""
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts "2" before "10"."""
    return [*(int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))), -1, name]


def files_under(root: Path) -> Iterator[str]:
    """The full path of each file in a folder, or the root itself if it is no folder."""
    if not root.is_dir():
        yield str(root)
    for folder in walk(root):
        yield from (f"{root}/{name}" for name in folder.files)


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def file_digest(path: str | Path) -> bytes:
    digest = hashlib.sha256()
    # Path objects and hashlib.file_digest each cost more than hashing a small image does.
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while block := file.read(2**16):
            digest.update(block)
    return digest.digest()


def files_hash(files: Iterable[Path]) -> str:
    """A hash of the files' contents, in the order of their paths."""
    return hashlib.sha256(b"".join(map(file_digest, sorted(files)))).hexdigest()


def content_hash(*roots: Path) -> str:
    """A hash of the names and contents of these files, and of the files in these folders."""
    files = [Path(name) for root in roots for name in files_under(root) if "__pycache__" not in name]
    return text_hash(repr([path.as_posix() for path in files]) + files_hash(filter(Path.exists, files)))


def folder_revision(name: str | None) -> str | None:
    """A hash of the folder's files, as long as a commit's. None for a name that is no folder."""
    return content_hash(Path(name))[:40] if name and Path(name).is_dir() else None


def stat_hash(root: Path) -> str:
    """A hash that changes whenever a file is added, removed or saved, even if it is then restored. It reads no file."""
    digest = hashlib.sha256()
    for name in files_under(root):
        try:
            stat = os.stat(name)  # noqa: PTH116
        except OSError:  # a broken link
            continue
        digest.update(repr((name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    return digest.hexdigest()
