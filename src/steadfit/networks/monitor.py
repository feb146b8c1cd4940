"""How a fit reports its progress, and where it can resume from."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class FitEvent(NamedTuple):
    step: int
    seconds: float
    points: list[dict[str, float]]  # validations since the last event
    message: str | None = None


class Monitor(NamedTuple):
    log: Callable[[FitEvent], None] = lambda event: None
    checkpoint: Path | None = None
    key: str = ""  # a hash of the settings, data and code. A checkpoint that was saved with another key is ignored.


class Diverged(Exception):
    """The loss has grown without bound."""
