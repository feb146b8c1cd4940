"""What `compare` reads."""

from typing import Literal

from steadfit.metrics import Metric
from steadfit.schema.base import Config, Frozen


class DatasetRuns(Frozen):
    dataset: str
    metric: Metric | Literal["auto"]
    runs: list[str]  # in the order of `params.yaml`. There may be none.
    baselines: dict[str, str]  # of the runs that name one


class CompareSettings(Config):
    datasets: list[DatasetRuns]
