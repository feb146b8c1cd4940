"""How a table's row becomes a network's input."""

from typing import Literal

from steadfit.schema.base import Frozen


class TableInput(Frozen):
    kind: Literal["table"] = "table"
    columns: list[str]

    @property
    def column_names(self) -> list[str]:
        """The source columns that the network sees."""
        return self.columns

    @property
    def feature_names(self) -> list[str]:
        """One name for each number of the encoded row."""
        return self.columns

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.feature_names),)
