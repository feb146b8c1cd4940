"""How a fit reports its progress, and where it can resume from."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class FitEvent(NamedTuple):
    step: int
    seconds: float
    points: list[dict[str, Any]]  # validations since the last event
    message: str | None = None


class Monitor(NamedTuple):
    log: Callable[[FitEvent], None] = lambda event: None
    checkpoint: Path | None = None
    key: str = ""  # a hash of the settings, data and code. A checkpoint that was saved with another key is ignored.


class Diverged(Exception):
    """The loss has grown without bound."""

    def __init__(self, message: str, first_loss: float = 0) -> None:
        super().__init__(message)
        self.first_loss = first_loss  # before any step, so the learning rate has no part in it
