"""Opens a table's file within the limits, and says what is wrong with one that cannot be read."""

import io
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO
from zipfile import BadZipFile

import pyarrow as pa

from steadfit.data.read.formats import is_packed, open_bytes, table_format
from steadfit.data.read.tables.table import check_text_size
from steadfit.errors import UserError

MAX_LINE = 4_000_000  # characters


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns a failure to read the file in this block into a clear error."""
    try:
        if path.stat().st_size == 0:
            raise UserError(f"{path} is empty. Export the table again.")
        yield
    except (OSError, EOFError, BadZipFile, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
        raise unreadable(path, error) from error


def unreadable(path: Path, cause: object) -> UserError:
    suffix = path.suffix.lower()
    return UserError(f"{path} cannot be read as a {suffix} file: {str(cause).rstrip('.')}. Check it, or save it again.")


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    try:
        with open_bytes(path) as content, io.TextIOWrapper(content, encoding, newline="") as file:
            first = file.readline(1000)
            if first.count("\0") > len(first) / 4:  # UTF-16 with no byte-order mark
                raise UnicodeError
            file.seek(0)
            yield file
    except UnicodeError as error:
        raise UserError(
            f"{path} is not {encoding} text. Save it as UTF-8, or name its encoding in the dataset's entry, such as "
            "`encoding: cp1252` for Excel's CSV in Western Europe and the Americas, or `encoding: utf-16`."
        ) from error
    except LookupError as error:
        raise UserError(f'{path}: "{encoding}" is no known `encoding`. Try utf-8, cp1252 or utf-16.') from error


def lines_of(file: TextIO, name: str, limited: bool = True) -> Iterator[str]:
    """Yields the lines, within the limits. A table of pixels is never held whole, so its size is not `limited`."""
    size = 0
    for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise UserError(f"{name}, line {number} has more than {MAX_LINE:,} characters, which is the limit.")
        size += len(line)
        if limited:
            check_text_size(name, size)
        yield line.removeprefix("\ufeff")


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """Yields the file, or an unpacked copy of a compressed one, for a reader that has to seek."""
    if not is_packed(path):
        yield path
        return
    with TemporaryDirectory() as scratch:
        plain = Path(scratch, "table" + table_format(path))
        with open_bytes(path) as content, plain.open("wb") as copy:
            while block := content.read(2**20):
                check_text_size(str(path), copy.tell() + len(block))
                copy.write(block)
        yield plain
