"""Matches the names in a table to a folder's images. A name is only looked up among them, and never opened."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote

from steadfit.errors import UserError
from steadfit.inputs.table.text import name_words, respell
from steadfit.schema.dataset import IMAGE_SUFFIXES
from steadfit.schema.processed import SplitName
from steadfit.sources.images.layout import folder_of
from steadfit.sources.kinds import split_named
from steadfit.sources.tables.table import Table

FILE_WORDS = {"file", "filename", "fname", "filepath", "path", "image", "imageid", "img", "photo", "picture"}
NUMBER = re.compile(r"[0-9]+(\.0+)?")
UPLOADED = str.maketrans(" ", "_", "()")

Matches = dict[str, list[str]]  # from a cell's text to the files that it may name


class FileColumn(NamedTuple):
    name: str
    matches: Matches
    lacks_header: bool  # its name is a file's, so the first row is data

    @property
    def numbered(self) -> bool:
        """Bare numbers may equal the names of files by chance."""
        return all(map(NUMBER.fullmatch, self.matches))

    @property
    def named_after_files(self) -> bool:
        return bool(FILE_WORDS.intersection(name_words(self.name)))


class FileIndex:
    """The files by each way to name them: with or without their folders, and with or without their suffix."""

    def __init__(self, names: list[str]) -> None:
        self.count = len(names)
        self.whole: Matches = defaultdict(list)
        self.exact: Matches = defaultdict(list)
        self.loose: Matches = defaultdict(list)
        for name in names:
            parts = _parts(name)
            for last in {parts[-1], parts[-1].rpartition(".")[0] or parts[-1]}:
                self.whole[_loosen("/".join([*parts[:-1], last]))].append(name)
                for start in range(len(parts)):
                    tail = "/".join([*parts[start:-1], last])
                    self.exact[tail].append(name)
                    self.loose[_loosen(tail)].append(name)

    def match(self, cells: Iterable[str]) -> Matches:
        """The cells that name at least one file."""
        paths = {cell: parts for cell in cells if (parts := _parts(self._local(cell)))}
        best = {cell: found for cell, parts in paths.items() if (found := self._find("/".join(parts)))}
        # The paths may start above the source, as on another machine. Only a start that most of them share is cut off.
        for depth in range(1, max(map(len, paths.values()), default=0)):
            start, count = Counter(tuple(parts[:depth]) for parts in paths.values()).most_common(1)[0]
            if 2 * count <= len(paths):
                break
            below = {cell: "/".join(parts[depth:]) for cell, parts in paths.items() if tuple(parts[:depth]) == start}
            cut = {cell: found for cell, path in below.items() if (found := self.whole.get(_loosen(path), []))}
            best = max(best, cut, key=len)
        return best

    def _local(self, cell: str) -> str:
        """The path inside an address, such as Label Studio's /data/local-files/?d=photos/1.jpg"""
        if "/data/" not in cell and "://" not in cell:
            return cell
        if served := re.search(r"/data/local-files/?\?d=([^&]*)", cell):
            return unquote(served[1])
        if uploaded := re.search(r"/data/upload/(?:\d+/)?(([0-9a-f]{8}-)?([^/]+))$", unquote(cell)):
            return uploaded[1] if self._find(uploaded[1]) else uploaded[3]  # it puts a code before an upload's name
        return unquote(cell.partition("?")[0]) if "://" in cell else cell

    def _find(self, path: str) -> list[str]:
        found = self.exact.get(path) or self.loose.get(_loosen(path), [])
        return [path] if path in found else found


def _parts(path: str) -> list[str]:
    return [part for part in unicodedata.normalize("NFC", path).replace("\\", "/").split("/") if part not in ("", ".")]


def _loosen(path: str) -> str:
    """Without letter case. A spreadsheet turns 007 into 7, and an upload turns "a (1).jpg" into a_1.jpg."""
    return re.sub(r"(^|/)0+(?=[0-9]+(\.\w+)?$)", r"\1", respell(path).casefold().translate(UPLOADED))


def file_columns(table: Table, names: Iterable[str], index: FileIndex) -> list[FileColumn]:
    """The columns that name the files best. There are several only if they differ and none is the likeliest."""
    matched = [
        FileColumn(name, index.match(table.cells[name].unique().tolist()), _is_file(name, index)) for name in names
    ]
    most = max((len(column.matches) for column in matched), default=0)
    expected = min(len(table.cells), index.count)
    columns = [own for own in matched if 2 * len(own.matches) > (max(most, expected - 1) if own.numbered else most)]
    signs = {own.name: _signs(own, table) for own in columns}
    columns = [own for own in columns if not any(signs[own.name] < other for other in signs.values())]
    columns.sort(key=lambda column: -len(column.matches))
    return columns[:1] + [column for column in columns[1:] if _differ(table, column, columns[0])]


def _is_file(header: str, index: FileIndex) -> bool:
    return header.lower().endswith(IMAGE_SUFFIXES) and bool(index.match([header]))


def _signs(column: FileColumn, table: Table) -> set[str]:
    """What speaks for the column. A saved index or an age has less than the column that is meant."""
    signs = {
        "has a header": column.name not in table.unnamed,
        "named after files": column.named_after_files,
        "holds text": not column.numbered,
        "identifies": column.named_after_files or not column.numbered or "id" in name_words(column.name),
    }
    return {sign for sign, holds in signs.items() if holds}


def _differ(table: Table, one: FileColumn, other: FileColumn) -> bool:
    pairs = zip(table.cells[one.name].tolist(), table.cells[other.name].tolist(), strict=True)
    return any(
        a in one.matches and b in other.matches and not {*one.matches[a]} & {*other.matches[b]} for a, b in pairs
    )


def row_files(table: Table, column: FileColumn, splits: list[SplitName | None]) -> list[str | None]:
    """Each row's file, or None if it is missing. `splits` is each row's, as far as the table or its name tells."""
    cells = table.cells[column.name].tolist()
    found = [column.matches.get(cell, []) for cell in cells]
    if any(len({folder_split(folder_of(name)) for name in files} - {None}) > 1 for files in found):
        # train_images/ and test_images/ count from 1 each, so a bare name belongs to the folder of its row's split.
        only_training = all(any(_fits(name, "train") for name in files) for files in found if files)
        for row, (cell, split) in enumerate(zip(cells, splits, strict=True)):
            if (split or only_training) and not folder_split("/".join(_parts(cell)[:-1])):
                own = [name for name in found[row] if _fits(name, split or "train")]
                found[row] = own or [name for name in found[row] if split == "val" and _fits(name, "train")]
    for row, files in enumerate(found):
        if len(files) > 1:
            raise UserError(
                f"{table.cell(column.name, row)} could be {files[0]} or {files[1]}. "
                "Write the names with their subfolder and suffix, or move the other files out of the source.",
                "labels",
            )
    return [files[0] if files else None for files in found]


def _fits(name: str, split: SplitName) -> bool:
    return folder_split(folder_of(name)) in (split, None)


@cache
def folder_split(folder: str) -> SplitName | None:
    """The split that a folder such as images/train_images is named after."""
    return next(filter(None, map(split_named, reversed(folder.split("/")))), None)
