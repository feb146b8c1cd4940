"""Tells which of a folder's files are images, and which image each name in a table means.

A name from a table is only looked up among the listed files, and never opened.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from steadfit.data.read.catalog import EXPECTED, catalog_folders, folder_of
from steadfit.data.read.formats import PLAIN_SPLIT_NAME, bare_name, is_image_file, is_table, split_named
from steadfit.data.read.images.files import read_header
from steadfit.data.read.tables.table import Table
from steadfit.errors import UserError
from steadfit.inputs.table.names import name_words, respell
from steadfit.schema.dataset import IMAGE_SUFFIXES
from steadfit.schema.processed import SplitName

FILE_WORDS = {"file", "filename", "fname", "filepath", "path", "image", "imageid", "img", "photo", "picture"}
MIN_MATCHES = 20  # fewer names may equal those of a few charts by chance
NUMBER = re.compile(r"[0-9]+(\.0+)?")
UPLOADED = str.maketrans(" ", "_", "()")  # what an upload does to a file's name

Matches = dict[str, list[str]]  # from a cell's text to the files that it may name

MASK = r"(?:masks?|seg|segmentation|segmented|gt|groundtruth|ground_truth)"
IMAGE = r"(?:images?|imgs?)"


@dataclass(frozen=True)
class ImageFolder:
    """A folder's images and other files, each named by its path inside the folder."""

    path: Path
    images: list[str]  # with the masks, since a table of labels may name any of them
    others: list[str]

    @cached_property
    def masks(self) -> set[str]:
        return masks_among(self.images)

    @cached_property
    def index(self) -> "FileIndex":
        return FileIndex(self.images, self.masks)

    @cached_property
    def classes(self) -> dict[str, str]:
        """Each image's class by its subfolder, or nothing if that gives fewer than two classes."""
        with suppress(UserError):
            catalog = catalog_folders(self.images, masks=self.masks)
            if len(set(catalog.targets)) > 1:
                return dict(zip(catalog.paths, catalog.targets, strict=True))
        return {}


def list_images(folder: Path, names: list[str]) -> ImageFolder:
    """Sorts the folder's files into images and others. An image is named like one, or opens as one."""
    images = [name for name in names if is_image_file(name) or read_header(folder / name)]
    if images:
        return ImageFolder(folder, images, sorted({*names} - {*images}))
    if tables := [*filter(is_table, folder.glob("[!.~]*"))]:
        raise UserError(
            f"{folder} holds tables, but no images. Add the images, or give one table, such as {min(tables)}. "
            "To train on several tables, name them train, val and test."
        )
    raise UserError(f"{folder} holds no readable {', '.join(IMAGE_SUFFIXES)} image. {EXPECTED}")


def masks_among(names: list[str]) -> set[str]:
    """The segmentation masks: those whose path equals an image's but for words such as mask and image.

    So x_mask.png goes with x.png, and masks/x.png with images/x.png. A folder `mask` beside `no_mask` is a class.
    """

    def plain(name: str, words: str) -> str:
        path = re.sub(r"\.(?:png|jpe?g)(?=\.)", "", name.lower()).rpartition(".")[0]
        path = re.sub(rf"[_ .-](?:{words})(?:[_ -]\d)?$", "", path)
        return re.sub(rf"(?<![^/])(?:{words})(?:/|[_ -](?=[^/]+$))", "", path)

    marked = {name for name in names if re.search(MASK, name, re.I) and plain(name, MASK) != plain(name, "/")}
    originals = {plain(name, IMAGE) for name in names if name not in marked} if marked else set()
    bare = {path.rpartition("/")[2] for path in originals}
    masks = {name for name in marked if plain(name, f"{MASK}|{IMAGE}") in originals}
    return masks | {name for name in marked if name.lower().startswith("masks/") and plain(name, MASK) in bare}


class FileColumn(NamedTuple):
    name: str
    matches: Matches
    lacks_header: bool  # its name is a file's, so the first row is data

    @property
    def numbered(self) -> bool:
        """Whether the column holds bare numbers, which may equal the names of files by chance."""
        return all(map(NUMBER.fullmatch, self.matches))

    @property
    def named_after_files(self) -> bool:
        return bool(FILE_WORDS.intersection(name_words(self.name)))

    @property
    def identifies(self) -> bool:
        """Whether the column's name or text suggests that its matches are more than chance."""
        return self.named_after_files or not self.numbered or "id" in name_words(self.name)


class FileIndex:
    """The files by each way to name them: with or without their folders, and with or without their suffix."""

    def __init__(self, names: list[str], masks: Collection[str] = ()) -> None:
        self.count = len(names)
        self.masks = masks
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
        paths = {cell: _parts(self._local(cell)) for cell in cells}
        paths = {cell: parts for cell, parts in paths.items() if parts}
        best = self._found({cell: self._find("/".join(parts)) for cell, parts in paths.items()})
        # The paths may start above the source, as on another machine. Only a start that most of them share is cut off.
        for depth in range(1, max(map(len, paths.values()), default=0)):
            start, count = Counter(tuple(parts[:depth]) for parts in paths.values()).most_common(1)[0]
            if 2 * count <= len(paths):
                break
            below = {cell: "/".join(parts[depth:]) for cell, parts in paths.items() if tuple(parts[:depth]) == start}
            cut = self._found({cell: self.whole.get(_loosen(path), []) for cell, path in below.items()})
            best = max(best, cut, key=len)
        return best

    def _found(self, matches: Matches) -> Matches:
        """Drops the cells with no file. A name that fits both images/1.png and masks/1.png means the image."""
        found = {cell: files for cell, files in matches.items() if files}
        return {cell: [file for file in files if file not in self.masks] or files for cell, files in found.items()}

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
    """A spelling that ignores case, and what spreadsheets and uploads do: 007 is 7, and "a (1).jpg" is a_1.jpg."""
    return re.sub(r"(^|/)0+(?=[0-9]+(\.\w+)?$)", r"\1", respell(path).casefold().translate(UPLOADED))


def file_columns(table: Table, passed_over: Iterable[str], index: FileIndex) -> list[FileColumn]:
    """The columns that name the files best. There are several only if they differ and none is the likeliest."""
    skipped = table.find(passed_over)
    matched = [
        FileColumn(name, index.match(cells.unique().tolist()), _is_file(name, index))
        for name, cells in table.cells.items()
        if name not in skipped
    ]
    most = max((len(column.matches) for column in matched), default=0)
    # Numbers match by chance more easily, so they must also name most of the rows or of the files.
    expected = max(most, min(len(table.cells), index.count) - 1)
    columns = [column for column in matched if 2 * len(column.matches) > (expected if column.numbered else most)]
    signs = {column.name: _signs(column, table) for column in columns}
    columns = [column for column in columns if not any(signs[column.name] < other for other in signs.values())]
    columns.sort(key=lambda column: -len(column.matches))
    return columns[:1] + [column for column in columns[1:] if _differ(table, column, columns[0])]


def naming_column(table: Table, passed_over: list[str], index: FileIndex) -> FileColumn | None:
    """As `file_columns`, but stricter, for a table that may have nothing to do with these images."""
    enough = min(len(table.cells) / 2, MIN_MATCHES)
    for column in file_columns(table, passed_over, index):
        if column.identifies and len(column.matches) >= enough:
            return column
    return None


def _is_file(header: str, index: FileIndex) -> bool:
    return is_image_file(header) and bool(index.match([header]))


def _signs(column: FileColumn, table: Table) -> set[str]:
    """The signs that a column is meant to name files. A saved index or an age shows fewer than the right column."""
    signs = {
        "has a header": column.name not in table.unnamed,
        "named after files": column.named_after_files,
        "holds text": not column.numbered,
        "identifies": column.identifies,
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
                in_split = [name for name in found[row] if _fits(name, split or "train")]
                found[row] = in_split or [name for name in found[row] if split == "val" and _fits(name, "train")]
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


def table_split(name: str) -> SplitName | None:
    """The split that a table of labels is named after, as train.csv and train/labels.csv are."""
    return folder_split(_without_suffix(name))


def differ_only_by_split(name: str, other: str) -> bool:
    """Whether two tables are named like train.csv and test.csv, or like train/labels.csv and valid/labels.csv."""
    return len({re.sub(PLAIN_SPLIT_NAME, "*", _without_suffix(path).lower()) for path in (name, other)}) == 1


def _without_suffix(name: str) -> str:
    path = PurePosixPath(name)
    return (path.parent / bare_name(path)).as_posix()
