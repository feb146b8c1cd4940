"""What `compare` reads."""

from steadfit.schema.base import Config, Frozen


class DatasetRuns(Frozen):
    dataset: str
    metric: str  # or `auto`
    runs: list[str]  # in the order of `params.yaml`. There may be none.
    baselines: dict[str, str]  # of the runs that name one


class CompareSettings(Config):
    datasets: list[DatasetRuns]
