"""What a model takes: images of one size, or the columns of a table."""

import hashlib
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from steadfit.schema.base import Frozen

Cycle = Literal["year", "week", "day"]
NumericKind = Literal["number", "boolean", "date"]
Duration = Literal["h:mm", "m:ss"]
Match = Literal["value", "text", "case"]

IMAGE = "image"  # the name of that input, in a request and beside columns


def is_image(shape: Sequence[int]) -> bool:
    """Whether examples of this shape reach a model as pixels, (height, width, channels), and not as a row of numbers.

    Every kind of input is encoded to one of those two. Any other shape is refused here, so it takes neither's path.
    """
    if len(shape) not in (1, 3):
        raise ValueError(f"A model takes an image or a row of numbers, and not examples of shape {tuple(shape)}.")
    return len(shape) == 3


class ImageInput(Frozen):
    kind: Literal["image"] = "image"
    height: int
    width: int
    channels: Literal[1, 3]
    value_range: tuple[float, float] | None = None  # the values of a 16-bit or float image that become 0 and 255
    white: Literal[1, 255] | None = None  # of the source's pixels, where those were numbers and not image files
    from_scratch: tuple[int, int] | None = None  # a smaller size, for networks that start with no published weights

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.height, self.width, self.channels)

    @property
    def columns(self) -> list["InputColumn"]:
        return []


class ColumnFormat(Frozen):
    """How the source wrote a column, so that a new file is read alike."""

    unit: str = ""  # written beside each number, such as `mm` or `$`
    day_first: bool | None = None  # settles 01/02/2024 where a new file does not
    # Digests of the text that stood among the source's values. It counts as empty, and other text is refused.
    na_digests: tuple[str, ...] = ()
    match: Match = "text"  # which spellings are one category: see `category_key`
    decimal_mark: str = ""  # these two settle 5.351 where a new file does not. "" if the source had none.
    thousands_mark: str = ""
    needs_unit: bool = False  # in a column of percentages, 25 alone could be 25% or 2500%
    duration: Duration | None = None  # the numbers are durations, in days. This says what 16:30 means.
    in_days: bool = False  # the source had typed durations, so a bare number is a number of days
    digit_dates: bool = False  # 20240131 and a spreadsheet's day numbers are dates
    first_year: int = 1969  # a year of two digits is this one or one of the next 99
    missing_codes: tuple[float, ...] = ()  # among numbers to predict, such as -999
    empty_as: str = ""  # the category, such as NA, that the source wrote where it might have left a cell empty
    list_length: int = 0  # of the list that the column is one place of
    separator: str = ""  # between the tags of a cell that holds several categories
    magnitudes: bool = False  # 475K and 5.2M are thousands and millions
    # Its words are inputs. `short` strings, such as job titles, are categories too.
    text: Literal["", "free", "short"] = ""
    masked: bool = False  # a model reads the text with plain quotation marks, and without contact details
    only_words: tuple[str, ...] | None = None  # digests. The text's other words may be private, and are dropped.


def digest(text: str) -> str:
    """A short hash, by which a cell's text is known again without being stored."""
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


class Headerless(Frozen):
    """The layout of a source with no header, whose columns are known only by their place."""

    width: int
    target: int | list[int]  # the number of its column, from 1; or of each label's


class Usual(Frozen):
    """What to expect of new rows, going by the training rows. It serves warnings and the `unfamiliar` flag."""

    empty: float  # the share of empty cells
    outside: float  # the share with an unknown category, or with a number outside `range`
    range: tuple[float, float] | None = None
    extent: tuple[float, float, float] | None = None  # the lowest, the median and the highest of the different values
    typical: list[float | str | None] = []  # cells that are spread evenly through the column
    closed: bool = False  # whether training has evidently seen every category


class Column(Frozen):
    """How the cells of a column are read."""

    name: str
    kind: NumericKind | Literal["category"]
    format: ColumnFormat = ColumnFormat()

    @property
    def is_text(self) -> bool:
        """Whether its words are inputs."""
        return bool(self.format.text)

    @property
    def is_free_text(self) -> bool:
        """Whether only its words are inputs. A short string, such as a job title, is a category too."""
        return self.format.text == "free"


class StoredColumn(Column):
    categories: list[str] = []  # a stored category is an index into this list
    spellings: dict[str, list[str]] = {}  # other ways of writing a category, beyond its letter case and spaces
    keep: bool = False  # the user wants it as an input, even if it leaks


class StoredTable(Frozen):
    """The columns that may be inputs. Nothing here is fitted."""

    kind: Literal["table"] = "table"
    columns: list[StoredColumn]
    headerless: Headerless | None = None
    further_headers: list[str] = []  # a digest of each cell in the source's rows of questions or units
    image: ImageInput | None = None  # if each row has one
    of_files: bool = False  # each row was a text file
    array_width: int = 0  # of a source whose columns were x0, x1 and so on, which an array can stand for


class NumericColumn(Column):
    """Gives (value - offset) / scale. A boolean is 0 or 1, and a date is a number of days since 1970."""

    kind: NumericKind
    fill: float  # stands in for an empty cell
    offset: float = 0  # offset and scale keep the differences between values within float32's reach
    scale: float = 1
    limits: tuple[float, float] | None = None  # far-off values, such as -9999, are first capped at these
    cycles: tuple[Cycle, ...] = ()  # a date's place in each, as a sine and a cosine
    marks_empty: bool = False
    usual: Usual | None = None

    @property
    def feature_names(self) -> list[str]:
        waves = [f"{self.name} ({cycle} {wave})" for cycle in self.cycles for wave in ("sine", "cosine")]
        return [self.name, *waves, *([f"{self.name} is empty"] if self.marks_empty else [])]

    @property
    def width(self) -> int:
        return 1 + 2 * len(self.cycles) + self.marks_empty


class CategoryColumn(Column):
    """Gives a 0 or 1 for each category, or for each tag. Any other value is all zeros."""

    kind: Literal["category"] = "category"
    categories: list[str]  # "" is the empty cell
    spellings: dict[str, list[str]] = {}  # as in `StoredColumn`
    # With many categories and a number to predict, one more input: how far the category's targets lie from the mean.
    effects: dict[str, float] = {}
    usual: Usual | None = None

    @property
    def known(self) -> list[str]:
        return [*dict.fromkeys([*self.categories, *self.effects])]

    @property
    def feature_names(self) -> list[str]:
        names = [f"{self.name} = {category}" if category else f"{self.name} is empty" for category in self.categories]
        return [*names, f"{self.name} (effect)"] if self.effects else names

    @property
    def width(self) -> int:
        return len(self.categories) + bool(self.effects)


InputColumn = Annotated[NumericColumn | CategoryColumn, Field(discriminator="kind")]


class TableInput(Frozen):
    """The encoding of a table's rows, fitted on one fold's training rows."""

    kind: Literal["table"] = "table"
    columns: list[InputColumn]
    headerless: Headerless | None = None
    further_headers: list[str] = []  # as in `StoredTable`
    most_empty: int | None = None  # 99% of the training rows have no more empty cells.
    image: ImageInput | None = None  # these three as in `StoredTable`
    of_files: bool = False
    array_width: int | None = 0  # None for any width, where an earlier release did not record it
    scores: dict[str, int] = {}  # how many a head gives for each text and for the image. They come last in a row.

    @property
    def column_names(self) -> list[str]:
        """The source columns that the model sees."""
        return [column.name for column in self.columns]

    @property
    def feature_names(self) -> list[str]:
        """One name for each number of the encoded row."""
        scores = [f"{name} (score {number + 1})" for name, count in self.scores.items() for number in range(count)]
        return [name for column in self.columns for name in column.feature_names] + scores

    @property
    def is_one_text(self) -> bool:
        return len(self.columns) == 1 and self.columns[0].is_free_text and not self.image

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(column.width for column in self.columns) + sum(self.scores.values()),)


StoredInput = Annotated[ImageInput | StoredTable, Field(discriminator="kind")]
Input = Annotated[ImageInput | TableInput, Field(discriminator="kind")]


def columns_of(specs: Sequence[Input]) -> list[InputColumn]:
    """The columns that any of these folds uses."""
    return list({column.name: column for spec in specs for column in spec.columns}.values())
