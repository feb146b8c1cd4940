"""The settings of a dataset. Their defaults are in `conf/dataset.yaml`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from steadfit.files import text_hash
from steadfit.schema.base import Columns, Config, Frozen, HeightWidth, Seed, as_list
from steadfit.schema.processed import TargetForm

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".heic", ".heif", ".avif")
MAX_FOLDS = 20

SourceKind = Literal["public", "folder", "npz", "table", "pixel_table", "parquet_images", "text_files"]
# `verbatim` is text that is not masked, and `words` is text without its rare words. The last two are no inputs.
ColumnType = Literal["number", "category", "date", "tags", "text", "verbatim", "words", "identifier", "person"]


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


def _target(value: Any) -> Any:
    names = value if isinstance(value, list) else [value]
    if value is None or not names:
        return None
    if not all(type(name) in (str, int, float) for name in names):
        raise ValueError("should be a column's name, or a list of them. Put a name such as `no` in quotes")
    if len({str(name).strip().casefold() for name in names}) < len(names):
        raise ValueError("names a column twice. List each one once")
    return [*map(str, names)] if names[1:] else str(names[0])


def _relabel(value: Any) -> Any:
    if not isinstance(value, dict | None):
        raise ValueError('should give each example its right target, as in {"row 17": "Yes"}')
    for name, target in (value or {}).items():
        if not all(
            type(part) in (str, int, float, bool) for part in (target if isinstance(target, list) else [target])
        ):
            raise ValueError(f'needs a class, a number or a list of labels for "{name}". Put a class in quotes')
    return {str(name): target for name, target in (value or {}).items()}


ClassName = Annotated[str, BeforeValidator(lambda value: str(value).lower() if isinstance(value, bool) else value)]
Share = Annotated[int | float, PlainValidator(_share)]
Folds = Annotated[int | Literal["auto"], PlainValidator(_folds)]


class SplitSettings(Frozen):
    val: Share
    test: Share
    seed: Seed
    folds: Folds = 1  # with several, each is the test set once and `test` is unused
    shuffle: Annotated[bool | Literal["auto"], PlainValidator(_shuffle)] = "auto"  # auto: unless the table is a series
    by: str | list[str] | None = None  # a column whose highest values are held out, or several such as year and month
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
    reader: Literal["digits", "iris", "diabetes", "idx", "cifar"]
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
    target: Annotated[str | list[str] | None, PlainValidator(_target)]  # a list has a yes/no column for each label
    task: str = "auto"
    target_form: TargetForm | Literal["auto"] = "auto"  # not a setting: the form of that task's targets
    ignore: Columns
    keep: Columns
    sheet: str | None
    encoding: str
    positive: ClassName | None = None
    header: bool = True
    types: dict[str, ColumnType] = {}
    # A table of file names and classes, by its path inside the source folder. None: any that is there. False: none.
    labels: str | Literal[False] | None = None
    exclude: Columns = []  # names of examples
    subgroups: Columns = []  # to report the scores by. They need not be inputs.
    weight: str | None = Field(None, exclude_if=lambda value: value is None)  # a column
    # Right targets, by an example's name or identifier.
    relabel: Annotated[dict[str, Any], BeforeValidator(_relabel)] = Field({}, exclude_if=lambda value: not value)

    @property
    def hash(self) -> str:
        """By which processed data knows the settings that it was made from. `target_form` follows from `task`."""
        return text_hash(self.model_dump_json(exclude={"target_form"}))

    @property
    def targets(self) -> list[str]:
        return as_list(self.target)

    @property
    def other_columns(self) -> list[str]:
        """Those that the settings give another job than the target's."""
        named = [self.group, *as_list(self.split.by), self.split.column, self.weight]
        named += [*self.ignore, *self.keep, *self.subgroups]
        return [name for name in named if name]
