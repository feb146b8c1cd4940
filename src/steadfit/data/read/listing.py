"""Lists a user's files with their content hashes, and tells later whether they have changed."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from steadfit import paths
from steadfit.errors import UserError
from steadfit.files import is_clutter, stat_hash, text_hash
from steadfit.schema.base import Stored
from steadfit.schema.dataset import DatasetSettings

UNREADABLE = ""  # in place of a hash: a broken link, or a file that may not be read


class Listing(Stored):
    """`data/raw/<dataset>/files.json`"""

    files: dict[str, str]  # from a path relative to the source, or a lone file's name, to its content hash

    @property
    def hash(self) -> str:
        return text_hash(self.model_dump_json())


class Origin(Stored):
    """`origin.json`: hashes of what the dataset was made from."""

    settings: str
    source: str


def list_source(dataset: str, source: Path) -> Listing:
    """Also notes the files' sizes and times, so that `origin_of` need not read them all again."""
    state, listing = stat_hash(source), list_files(source)
    with paths.replacing(paths.source_state(dataset)) as partial:
        partial.write_text(f"{state} {listing.hash}")
    return listing


def origin_of(dataset: str, settings: DatasetSettings) -> Origin:
    """What the dataset would be made from now."""
    source, noted = Path(settings.source.path), paths.source_state(dataset)
    if settings.source.public:  # its checksums are fixed
        content = ""
    else:
        state, _, content = (noted.read_text() if noted.exists() else "").partition(" ")
        content = content if state == stat_hash(source) else list_files(source).hash
    return Origin(settings=text_hash(settings.model_dump_json()), source=content)


def list_files(source: Path) -> Listing:
    try:
        if not source.is_dir():
            return Listing(files={source.name: _hash(source)})
        files = dict.fromkeys(sorted(walk(source, "")), UNREADABLE)
    except OSError as error:
        raise UserError(f"{error.filename} cannot be read: {error.strerror}. Check its path and rights.") from None
    if not files:
        raise UserError(f"{source} is empty. Put the images in it, in one subfolder for each class.")
    root = f"{source}{os.sep}"
    for name in tqdm(files, "Listing", unit=" files", delay=2, leave=False):
        try:
            files[name] = _hash(root + name)
        except OSError:
            continue  # `preprocess` reports it by name
    return Listing(files=files)


def walk(source: Path, folder: str) -> Iterator[str]:
    with os.scandir(source / folder) as entries:
        for entry in entries:
            if is_clutter(entry.name):
                continue
            name = folder + entry.name
            if not name.isascii() and (shown := os.fsencode(name).decode(errors="backslashreplace")) != name:
                raise UserError(f"{source}: the name {shown} is not UTF-8, so it cannot be recorded. Rename it.")
            linked = entry.is_symlink()
            if linked and (source / name).is_dir():
                raise UserError(
                    f"{source / name} is a link to a folder, and DVC cannot see changes inside one. "
                    "Make it a real folder. The files in it may be links."
                )
            if entry.is_dir(follow_symlinks=False):
                yield from walk(source, name + "/")
            elif linked or entry.is_file():
                yield name


def _hash(path: str | Path) -> str:
    digest = hashlib.sha256()
    # Path objects and hashlib.file_digest each cost more than hashing a small image does.
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while block := file.read(2**16):
            digest.update(block)
    return digest.hexdigest()
