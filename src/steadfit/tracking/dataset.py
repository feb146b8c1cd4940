"""What MLflow is told of a run's data: its source, its hash, its size and its columns' types. No cell is among that."""

import json
from collections.abc import Iterable
from pathlib import Path

from steadfit import paths
from steadfit.data.read.listing import Origin
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.files import text_hash
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.inputs import IMAGE, Column, StoredTable

DIGEST_LENGTH = 12
MOST_COLUMNS = 1000  # MLflow refuses a schema of over a megabyte
TYPES = {"number": "double", "boolean": "boolean", "date": "datetime", "category": "string"}


def column_types(columns: Iterable[Column]) -> dict[str, str]:
    return {column.name: TYPES[column.kind] for column in columns}


def describe_dataset(name: str, data_hash: str | None = None) -> dict[str, str] | None:
    """The fields of MLflow's `Dataset`, unless the project's files no longer describe the data that had `data_hash`.

    MLflow keeps its first description of a digest for good, so none is better than a wrong one.
    """
    store = Store(paths.PROCESSED / name)
    try:
        info, settings = store.info, DatasetSettings.read(paths.dataset_config(name))
        made_from = Origin.read(store.folder / paths.ORIGIN).settings
    except (FileNotFoundError, UserError):
        return None
    if data_hash not in (None, info.hash) or made_from != text_hash(settings.model_dump_json()):
        return None
    source = Path(settings.source.path)
    if source.is_relative_to(Path.home()):  # which is named after its user
        source = "~" / source.relative_to(Path.home())
    table = info.input if isinstance(info.input, StoredTable) else None
    types = column_types(table.columns[:MOST_COLUMNS] if table else [])
    types |= {IMAGE: "binary"} if not table or table.image else {}
    return {
        "name": name,
        "digest": info.hash[:DIGEST_LENGTH],
        "source_type": "local",
        "source": json.dumps({"uri": source.as_posix()}),
        "schema": json.dumps({"mlflow_colspec": [{"name": column, "type": own} for column, own in types.items()]}),
        "profile": json.dumps({"num_rows": int((store.folds[0] >= 0).sum())}),
    }
