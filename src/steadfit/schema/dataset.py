"""The settings of a dataset. Their defaults are in `conf/dataset.yaml`."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, PlainValidator, model_validator

from steadfit.errors import UserError
from steadfit.schema.base import Columns, Config, Frozen, HeightWidth, Seed

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".parquet")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".heic", ".heif", ".avif")
IMAGE_START = rb"(?s)\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0{4}|II\*\0|MM\0\*|....ftyp(he|mif|avi)|P[56]\n"
MAX_FOLDS = 20
PLAIN_SPLIT_NAME = r"(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?))"
SPLIT_NAME = rf"(?:.*[_ -])?{PLAIN_SPLIT_NAME}(?:set|data|images|\d+|[_ -].*)?"  # seg_train, test_set, val2017

NamedSplit = Literal["train", "val", "test"]  # not imported from `processed`, so that `download` does not depend on it
SourceKind = Literal["public", "folder", "npz", "table", "pixel_table", "parquet_images"]
ColumnType = Literal["number", "category", "date"]


def split_named(name: str, pattern: str = SPLIT_NAME) -> NamedSplit | None:
    """The split that a folder, a file or a cell names."""
    match = re.fullmatch(pattern, name.strip(), re.IGNORECASE)
    return match.lastgroup if match else None  # type: ignore[return-value]


def split_files(folder: Path) -> dict[NamedSplit, Path]:
    """The folder's table for each split that has one. test.csv wins over a longer name such as test_ids.csv."""
    tables = [path for path in sorted(folder.glob("[!.~]*")) if path.suffix.lower() in TABLE_SUFFIXES]
    files = {}
    for split in get_args(NamedSplit):
        named = [path for path in tables if split_named(path.stem) == split]
        named = [path for path in named if split_named(path.stem, PLAIN_SPLIT_NAME)] or named
        if len(named) > 1:
            raise UserError(f"{named[0]} and {named[1]} are both named like the {split} split. Move or rename one.")
        if named:
            files[split] = named[0]
    return files


def likely_labels(names: Iterable[str]) -> list[str]:
    """The tables among these paths in a source, with the likeliest to hold its images' classes first."""

    def rank(name: str) -> tuple[bool, bool, int, str]:
        path = name.lower()
        return bool(re.search("test|submission", path)), not re.search("train|label", path), name.count("/"), name

    return sorted((name for name in names if name.lower().endswith(TABLE_SUFFIXES)), key=rank)


def parquet_files(folder: Path) -> list[Path]:
    """Those in the folder, or else in its subfolders, such as Hugging Face's data/."""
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
            return is_image(cell["bytes"]) or str(cell.get("path")).lower().endswith(IMAGE_SUFFIXES)
        return isinstance(cell, bytes) and bool(re.match(IMAGE_START, cell))

    # The reader of tables says what is wrong with a damaged file.
    with suppress(OSError, pa.ArrowException), pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
        names = [field.name for field in file.schema_arrow if "binary" in str(field.type)]
        for batch in file.iter_batches(32, columns=names) if names else []:
            return [name for name in names if any(map(is_image, batch[name].to_pylist()))]
    return []


def _share(value: Any) -> int | float:
    if (type(value) is int and value >= 1) or (type(value) is float and 0 < value < 1):
        return value
    raise ValueError("should be a fraction between 0 and 1, such as 0.2, or a whole number of examples")


def _folds(value: Any) -> Any:
    if value == "auto" or (type(value) is int and 1 <= value <= MAX_FOLDS):
        return value
    raise ValueError(f"should be auto, or a whole number from 1 to {MAX_FOLDS}")


def _shuffle(value: Any) -> Any:
    if value == "auto" or isinstance(value, bool):
        return value
    raise ValueError("should be auto, true or false")


ClassName = Annotated[str, BeforeValidator(lambda value: str(value).lower() if isinstance(value, bool) else value)]
Share = Annotated[int | float, PlainValidator(_share)]
Folds = Annotated[int | Literal["auto"], PlainValidator(_folds)]


class SplitSettings(Frozen):
    val: Share
    test: Share
    seed: Seed
    folds: Folds = 1  # with several, each is the test set once and `test` is unused
    shuffle: Annotated[bool | Literal["auto"], PlainValidator(_shuffle)] = "auto"  # auto: unless the table is a series
    by: str | None = None  # a column whose highest values are held out
    column: str | None = None  # a column that names each row's split

    @property
    def asks_for_folds(self) -> bool:
        return self.folds not in ("auto", 1)

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        test = 1 / int(self.folds) if self.asks_for_folds else self.test
        if sum(share for share in (self.val, test) if share < 1) >= 1:
            raise ValueError("leaves nothing to train on. Make val and test add up to less than 1")
        return self


class PublicSet(Frozen):
    """A file in `conf/source/`."""

    name: str  # also its folder in the download cache and on a mirror
    reader: Literal["digits", "iris", "idx", "cifar"]
    torchvision: str | None = None  # the class that holds its addresses and checksums
    shape: tuple[int, ...]  # of one example: (height, width, channels), or (columns,)
    split: dict[str, Share] = {}  # replaces the default shares


class SourceSettings(Config):
    """What `download` reads."""

    path: str
    kind: SourceKind
    public: PublicSet | None


class DatasetSettings(Config):
    """What `preprocess` reads."""

    source: SourceSettings
    split: SplitSettings
    group: str | Literal[False] | None  # None: a repeated identifier column, if there is one. False: no groups.
    image_size: HeightWidth | None
    target: str | None
    ignore: Columns
    keep: Columns
    sheet: str | None
    encoding: str
    positive: ClassName | None = None
    header: bool = True
    types: dict[str, ColumnType] = {}
    labels: str | None = None  # a table of file names and classes, by its path inside the source folder
    exclude: Columns = []  # names of examples
