"""Lists a user's files with their content hashes, and tells later whether they have changed."""

import os
from pathlib import Path

from tqdm import tqdm

from steadfit import paths
from steadfit.errors import UserError
from steadfit.files import LINKED, file_digest, stat_hash, text_hash, walk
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
    """Lists the files, and notes their sizes and times so that `origin_of` need not read them all again."""
    state = stat_hash(source)
    listing = list_files(source)
    with paths.replacing(paths.source_state(dataset)) as partial:
        partial.write_text(f"{state} {listing.hash}")
    return listing


def origin_of(dataset: str, settings: DatasetSettings) -> Origin:
    """What the dataset would be made from now."""
    source = Path(settings.source.path)
    noted = paths.source_state(dataset)
    if settings.source.public:  # its checksums are fixed
        content = ""
    else:
        state, _, content = (noted.read_text() if noted.exists() else "").partition(" ")
        if state != stat_hash(source):
            content = list_files(source).hash
    return Origin(settings=settings.hash, source=content)


def list_files(source: Path) -> Listing:
    try:
        if not source.is_dir():
            return Listing(files={source.name: file_digest(source).hex()})
    except OSError as error:
        raise _cannot_read(source, error.strerror) from None
    files = dict.fromkeys(file_names(source), UNREADABLE)
    if not files:
        raise UserError(f"{source} is empty. Put the images in it, in one subfolder for each class.")
    root = f"{source}{os.sep}"
    for name in tqdm(files, "Listing", unit=" files", delay=2, leave=False):
        try:
            files[name] = file_digest(root + name).hex()
        except OSError:
            continue  # `preprocess` reports it by name
    return Listing(files=files)


def file_names(source: Path) -> list[str]:
    """The sorted paths of a source's files. Refuses a source that DVC could not track in full."""
    names = []
    for folder in walk(source):
        for name in (folder.path.removesuffix("/"), *folder.files):
            _require_utf8(source, name)
        if folder.problem == LINKED:
            raise UserError(
                f"{source / folder.path} is a link to a folder, and DVC cannot see changes inside one. "
                "Make it a real folder. The files in it may be links."
            )
        if folder.problem:
            raise _cannot_read(source / folder.path, folder.problem)
        names += folder.files
    return sorted(names)


def _require_utf8(source: Path, name: str) -> None:
    if name.isascii():
        return
    shown = os.fsencode(name).decode(errors="backslashreplace")
    if shown != name:
        raise UserError(f"{source}: the name {shown} is not UTF-8, so it cannot be recorded. Rename it.")


def _cannot_read(path: Path, cause: str | None) -> UserError:
    return UserError(f"{path} cannot be read: {cause}. Check its path and rights.")
