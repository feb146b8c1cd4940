"""How a table's row becomes a network's input. All of it is fitted on the training rows and travels in the model."""

from typing import Annotated, Literal

from pydantic import Field

from steadfit.schema.base import Frozen

Cycle = Literal["year", "week", "day"]


class Spelling(Frozen):
    """How the source wrote a column's numbers or dates, so that a new file is read alike."""

    unit: str = ""  # written beside each number, such as `mm` or `$`
    day_first: bool | None = None  # settles 01/02/2024 where a new file does not
    strays: tuple[str, ...] = ()  # text among the source's values, which counts as empty. Other text is refused.


class NumericColumn(Frozen):
    """Gives (value - offset) / scale. A boolean is 0 or 1, and a date is a number of days since 1970."""

    kind: Literal["number", "boolean", "date"]
    name: str
    fill: float  # stands in for an empty cell
    offset: float = 0  # offset and scale keep the differences between values within float32's reach
    scale: float = 1
    cycles: tuple[Cycle, ...] = ()  # a date's place in each, as a sine and a cosine
    marks_empty: bool = False
    spelling: Spelling = Spelling()

    @property
    def feature_names(self) -> list[str]:
        waves = [f"{self.name} ({cycle} {wave})" for cycle in self.cycles for wave in ("sine", "cosine")]
        return [self.name, *waves, *([f"{self.name} is empty"] if self.marks_empty else [])]


class CategoryColumn(Frozen):
    """Gives a 0 or 1 for each category. Any other value is all zeros."""

    kind: Literal["category"] = "category"
    name: str
    categories: list[str]  # "" is the empty cell

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name} = {category}" if category else f"{self.name} is empty" for category in self.categories]


InputColumn = Annotated[NumericColumn | CategoryColumn, Field(discriminator="kind")]


class TableInput(Frozen):
    kind: Literal["table"] = "table"
    columns: list[InputColumn]

    @property
    def column_names(self) -> list[str]:
        """The source columns that the network sees."""
        return [column.name for column in self.columns]

    @property
    def feature_names(self) -> list[str]:
        """One name for each number of the encoded row."""
        return [name for column in self.columns for name in column.feature_names]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.feature_names),)
