"""What `compare` reads."""

from typing import Literal

from steadfit.schema.base import Config, Frozen, Metric


class Entry(Frozen):
    run: str
    baseline: str | None


class Contest(Frozen):
    """The runs of one dataset, in the order of `params.yaml`. There may be none."""

    dataset: str
    metric: Metric | Literal["auto"]
    entries: list[Entry]


class CompareSettings(Config):
    contests: list[Contest]
