"""The project's record of a registered model, from which a rebuilt MLflow store gets it back."""

from typing import NamedTuple

from steadfit.schema.base import Frozen, Stored


class Identity(NamedTuple):
    """By which a dataset is known again under another name."""

    targets: list[str]
    source: str
    settings: str  # a hash of the others


Datasets = dict[str, Identity]


class Version(Frozen):
    tags: dict[str, str] = {}
    description: str = ""


class Record(Stored):
    """`mlflow-champions/<registered model>/record.json`. Beside it is a folder for each version."""

    dataset: str
    datasets: Datasets  # all of the project's, when this was written
    versions: dict[int, Version] = {}
    aliases: dict[str, int] = {}
