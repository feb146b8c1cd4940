"""Lists a user's files with their content hashes."""

import hashlib
from pathlib import Path

from steadfit.schema.base import Stored


class Listing(Stored):
    """`data/raw/<dataset>/files.json`"""

    files: dict[str, str]  # from a path relative to the source, or a lone file's name, to its content hash


def list_files(source: Path) -> Listing:
    with source.open("rb") as file:
        return Listing(files={source.name: hashlib.file_digest(file, "sha256").hexdigest()})
