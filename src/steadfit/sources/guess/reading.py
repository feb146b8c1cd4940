"""A table's reading: all that was decided about it, as plain data that `init` writes into `params.yaml`."""

from dataclasses import dataclass
from typing import Any, Literal

from steadfit.sources.guess.columns import Guess

REASONS = {
    "person": "names or contact details of people",
    "identifier": "an identifier",
    "saved index": "a saved index",
    "unread text": "strings that differ in most rows, and say nothing about the target",
}


@dataclass(frozen=True)
class Reading:
    columns: dict[str, Guess]
    group: str | Literal[False] | None  # None where no setting says the same, or the user has to choose
    split: dict[str, Any]  # the keys of `split` that say how the rows are ordered

    @property
    def left_out(self) -> dict[str, str]:
        """The reason for each column that is neither an input nor the group."""
        guesses = (guess for guess in self.columns.values() if guess.role != "input" and guess.name != self.group)
        return {guess.name: REASONS[guess.role] for guess in guesses}

    @property
    def people(self) -> list[str]:
        return [guess.name for guess in self.columns.values() if guess.role == "person"]

    @property
    def types(self) -> dict[str, str]:
        return {guess.name: guess.type for guess in self.columns.values() if guess.type}
