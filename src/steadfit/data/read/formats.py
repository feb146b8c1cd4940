"""Tells a table's format by its name, and opens the file, compressed or not. It imports no pandas."""

import bz2
import gzip
import lzma
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

from steadfit.errors import UserError
from steadfit.files import is_clutter

DELIMITED = (".csv", ".tsv", ".txt", ".tab", ".dat", ".data")
EXCEL = (".xlsx", ".xls")
JSON = (".json", ".jsonl", ".ndjson")
STATISTICS = (".dta", ".sav", ".zsav", ".sas7bdat")
TABLE_SUFFIXES = (*DELIMITED, *EXCEL, ".parquet", *JSON, ".arff", *STATISTICS)
COMPRESSED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
TABLES = f"A table ends in one of {', '.join(TABLE_SUFFIXES)}. It may be packed as {', '.join(COMPRESSED)} or .zip."


def is_packed(path: PurePath) -> bool:
    return path.suffix.lower() in (*COMPRESSED, ".zip")


def table_format(path: Path) -> str:
    """The suffix that the table has once it is unpacked, or "" if the file is no table."""
    inner = PurePath(path.stem) if is_packed(path) else path
    if path.suffix.lower() == ".zip":
        with suppress(OSError, BadZipFile, UserError), ZipFile(path) as archive:
            inner = PurePath(_only_table(archive, path))
            inner = inner if inner.suffix else inner.with_suffix(".csv")
    return inner.suffix.lower() if inner.suffix.lower() in TABLE_SUFFIXES else ""


def is_table(path: Path) -> bool:
    return bool(table_format(path))


def bare_name(path: PurePath) -> str:
    """The name without the suffixes of its format: train.csv.gz gives train."""
    return PurePath(path.stem).stem if is_packed(path) else path.stem


def why_no_table(path: Path) -> str:
    """The message for a file that `is_table` refuses."""
    if path.suffix.lower() != ".zip":
        return f"{path} is not a table. {TABLES}"
    try:
        with open_bytes(path):
            return ""
    except (OSError, BadZipFile):
        return f"{path} is damaged, or is not a .zip file."
    except UserError as error:
        return str(error)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The table's content, which is unpacked as it is read."""
    if path.suffix.lower() != ".zip":
        with COMPRESSED.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
        return
    with ZipFile(path) as archive:
        try:
            file = archive.open(_only_table(archive, path))
        except RuntimeError:  # which includes NotImplementedError
            raise UserError(f"{path} has a password, or is packed in an unusual way. Unpack it first.") from None
        with file:
            yield file


def _only_table(archive: ZipFile, path: Path) -> str:
    """The name of the archive's one table. It may come with a few notes, such as a README.txt or a codebook.pdf."""
    files = [
        name for name in archive.namelist() if not name.endswith("/") and not any(map(is_clutter, name.split("/")))
    ]
    tables = [name for name in files if name.lower().endswith(TABLE_SUFFIXES) and "readme" not in name.lower()]
    tables = [name for name in tables if not name.lower().endswith((".txt", ".json"))] or tables
    if len(files) == 1 and not PurePath(files[0]).suffix:  # as pandas names it
        return files[0]
    if len(tables) != 1 or len(files) > 10:
        count = "1 file" if len(files) == 1 else f"{len(files):,} files"
        examples = ", ".join(list(dict.fromkeys(tables + files))[:3])
        found = f"{count}, such as {examples}" if files else "nothing"
        raise UserError(f"{path} holds {found}, and not just one table. Unpack it, and name the file or the folder.")
    return tables[0]
