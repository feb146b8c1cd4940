"""How a fit tells of its progress, and where it can resume from."""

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
    key: str = ""  # a hash of the settings, data and code. A checkpoint with another is passed over.


class Diverged(Exception):
    """The loss has grown without bound."""
