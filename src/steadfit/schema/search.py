"""A run's `search:` block, which says what `steadfit tune` may vary."""

from typing import Annotated, Any, Self

from pydantic import Field, RootModel, model_validator

from steadfit.schema.base import Frozen


class Range(Frozen):
    """Of whole numbers, where both ends are whole."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("needs `low` below `high`, and above 0 with `log: true`")
        return self


class Choices(RootModel[Annotated[list[Any], Field(min_length=1)]]):
    """The values to try."""


Search = dict[str, Range | Choices]  # by dotted key, such as `optimizer.lr`; or `layers` and `width`
