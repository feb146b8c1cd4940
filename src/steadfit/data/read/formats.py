"""Tells what a file or folder holds, mostly by names, and opens a table's file, compressed or not.

`configure` uses it, so it imports no pandas or Pillow.
"""

import bz2
import gzip
import lzma
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path, PurePath
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

from steadfit.errors import UserError
from steadfit.files import is_clutter, natural_order, walk
from steadfit.schema.dataset import IMAGE_SUFFIXES, SourceKind
from steadfit.schema.processed import SPLITS, SplitName

DELIMITED = (".csv", ".tsv", ".txt", ".tab", ".dat", ".data")
EXCEL = (".xlsx", ".xls")
JSON = (".json", ".jsonl", ".ndjson")
STATISTICS = (".dta", ".sav", ".zsav", ".sas7bdat")
TABLE_SUFFIXES = (*DELIMITED, *EXCEL, ".parquet", *JSON, ".arff", *STATISTICS)
COMPRESSED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
TABLES = f"A table ends in one of {', '.join(TABLE_SUFFIXES)}. It may be packed as {', '.join(COMPRESSED)} or .zip."

IMAGE_START = rb"(?s)\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0{4}|II\*\0|MM\0\*|....ftyp(he|mif|avi)|P[56]\n"
PLAIN_SPLIT_NAME = r"(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?))"
NOT_NEGATED = "".join(rf"(?<!(?<![a-z]){word}.)" for word in ("no", "not", "non", "without"))
# seg_train, test_set and val2017, but neither no_train nor not_test
SPLIT_NAME = rf"(?:.*[_ -]{NOT_NEGATED})?{PLAIN_SPLIT_NAME}(?:set|data|images|\d+|[_ -].*)?"
NOTES = r".*readme|licen[sc]e\b"  # files that describe the data
MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
STRAY_FILES = 5  # a folder of tables may hold a few charts or notes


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


def source_kind(path: Path, entry: dict[str, Any]) -> SourceKind | None:
    """Which reader takes this path, or None if none does. `entry` is the dataset's entry in `params.yaml`."""
    table: SourceKind = "table" if entry.get("image_size") is None else "pixel_table"
    if path.is_dir():
        return _folder_kind(path, entry, table)
    if is_table(path):
        return "parquet_images" if _has_images(path, entry) else table
    by_suffix: dict[str, SourceKind] = {".yaml": "public", ".npz": "npz"}
    return by_suffix.get(path.suffix.lower())


def _has_images(path: Path, entry: dict[str, Any]) -> bool:
    """With its column of images in `ignore`, a Parquet file is a table like any other."""
    ignore = entry.get("ignore")
    return any(name not in (ignore if isinstance(ignore, list) else [ignore]) for name in image_columns(path))


def _folder_kind(folder: Path, entry: dict[str, Any], table: SourceKind) -> SourceKind:
    """A folder of images may happen to hold a table such as train.csv, and a folder of tables a few charts."""
    if entry.get("labels") or _are_many(filter(is_image_file, _files_in(folder))):
        return "folder"
    if any(_has_images(path, entry) for path in parquet_files(folder)):
        return "parquet_images"
    no_target = entry.get("target") is None
    if no_target and _are_many(name for name in _files_in(folder) if "/" in name and is_text_file(name)):
        return "text_files"
    visible = list(folder.glob("[!.~]*"))
    has_subfolders = any(path.is_dir() for path in visible)  # which may hold images of any suffix
    if any(is_table(path) and split_named(bare_name(path)) == "train" for path in visible):
        return "folder" if no_target and has_subfolders else table
    has_images = any(map(is_image_file, _files_in(folder)))
    return table if _data_tables(folder) and not (no_target and (has_subfolders or has_images)) else "folder"


def _files_in(folder: Path) -> Iterator[str]:
    return (name for subfolder in walk(folder) for name in subfolder.files)


def _are_many(files: Iterable[str]) -> bool:
    return any(islice(files, STRAY_FILES, None))


def is_image_file(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_text_file(name: str) -> bool:
    return name.lower().endswith(".txt") and not name.lower().rpartition("/")[2].startswith(("readme", "license"))


def split_named(name: str, pattern: str = SPLIT_NAME) -> SplitName | None:
    """The split that a folder, a file or a cell names."""
    match = re.fullmatch(pattern, name.strip(), re.IGNORECASE)
    return match.lastgroup if match else None  # type: ignore[return-value]


def split_files(folder: Path) -> dict[SplitName, Path]:
    """The folder's table for each split that has one. test.csv wins over test_ids.csv, test.zip and test.json."""
    tables = [path for path in sorted(folder.glob("[!.~]*")) if is_table(path)]
    files = {}
    for split in SPLITS:
        named = [path for path in tables if split_named(bare_name(path)) == split]
        named = [path for path in named if split_named(bare_name(path), PLAIN_SPLIT_NAME)] or named
        named = [path for path in named if not is_packed(path) and table_format(path) not in JSON] or named
        if len(named) > 1:
            raise UserError(f"{named[0]} and {named[1]} are both named like the {split} split. Move or rename one.")
        if named:
            files[split] = named[0]
    return files


def source_tables(folder: Path) -> dict[Path, SplitName]:
    """The files of a folder of tables, each with its split. Those to train on come first.

    Beside a train.csv only the other splits' files count. Without one every table does, such as jan.csv and feb.csv.
    """
    tables = _data_tables(folder)
    if any(split_named(bare_name(path)) == "train" for path in tables):
        return {path: split for split, path in split_files(folder).items()}
    splits = {path: split_named(bare_name(path)) or "train" for path in tables}
    if "train" not in splits.values():  # as in blood_test_1.csv and blood_test_2.csv
        splits = {path: split_named(bare_name(path), PLAIN_SPLIT_NAME) or "train" for path in tables}
    if "train" not in splits.values():
        raise UserError(f"{folder} has no table to train on. Add one, or change `source`.")
    return dict(sorted(splits.items(), key=lambda item: SPLITS.index(item[1])))


def first_table(source: Path) -> Path:
    """The file that gives a source of tables its columns."""
    return next(iter(source_tables(source))) if source.is_dir() else source


def _data_tables(folder: Path) -> list[Path]:
    files = (path for path in folder.glob("[!.~]*") if not re.match(NOTES, path.name, re.IGNORECASE))
    return sorted((path for path in files if path.is_file() and is_table(path)), key=_in_time)


def _in_time(path: Path) -> tuple[str, int, list[str | int]]:
    """Sorts files by any year and month in their names, and then with 2 before 10."""
    words = re.findall(r"[a-z]{3,}", bare_name(path).lower())
    months = (number for number, month in enumerate(MONTHS, 1) if any(map(month.startswith, words)))
    year = re.search(r"(?<!\d)(?:19|20)\d\d(?!\d)", path.name)
    return year[0] if year else "", next(months, 0), natural_order(path.name)


def likely_labels(folder: Path, names: Iterable[str]) -> list[str]:
    """The tables among these paths in a folder, with the likeliest to hold its images' classes first."""

    def rank(name: str) -> tuple[bool, int, bool, str]:
        path = name.lower()
        return bool(re.search("test|submission", path)), name.count("/"), not re.search("train|label", path), name

    return sorted((name for name in names if "readme" not in name.lower() and is_table(folder / name)), key=rank)


def parquet_files(folder: Path) -> list[Path]:
    """The Parquet files in the folder, or else those in its subfolders, such as Hugging Face's data/."""
    by_depth = (sorted(folder.glob("[!._]*/" * depth + "[!.]*.parquet")) for depth in range(3))
    return next(filter(None, by_depth), [])


def image_columns(path: Path) -> list[str]:
    """A Parquet file's columns of image files, as bytes or as Hugging Face's {bytes, path}. Its first rows tell."""
    if path.suffix.lower() != ".parquet":
        return []
    import pyarrow as pa  # slow to import, and most sources do not need it
    import pyarrow.parquet as pq

    def is_image(cell: Any) -> bool:
        if isinstance(cell, dict) and "bytes" in cell:
            return is_image(cell["bytes"]) or is_image_file(str(cell.get("path")))
        return isinstance(cell, bytes) and bool(re.match(IMAGE_START, cell))

    # The reader of tables says what is wrong with a damaged file.
    with suppress(OSError, pa.ArrowException), pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
        names = [field.name for field in file.schema_arrow if "binary" in str(field.type)]
        first = {name: islice(file.iter_batches(1, columns=[name]), 32) for name in names}  # a cell may be huge
        return [name for name in names if any(is_image(row[name][0].as_py()) for row in first[name])]
    return []


def tables_in(folder: Path) -> list[str]:
    """The tables in a folder and one level below it, with the likeliest to hold labels first."""
    files = (path for pattern in ("[!.~]*", "[!.]*/[!.~]*") for path in folder.glob(pattern))
    return likely_labels(folder, (path.relative_to(folder).as_posix() for path in files))
