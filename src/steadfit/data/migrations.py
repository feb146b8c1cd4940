"""Brings an older `dataset.json` to today's format. `bundle/migrations` does that for models."""

from pathlib import Path
from typing import Any

from steadfit.errors import UserError
from steadfit.schema.inputs import digest


def migrate_dataset(content: dict[str, Any], path: Path) -> dict[str, Any]:
    if content["format"] == 1:
        raise UserError(f"{path} is from an earlier steadfit. Run `dvc repro` to build it again.")
    if content["format"] == 2:
        migrate_columns(content["input"])
    return content


def migrate_columns(spec: dict[str, Any]) -> None:
    """Before format 3, a column's format was called its spelling, and held stray text itself in place of digests."""
    for column in spec.get("columns", []):
        old = column.pop("spelling", {})
        strays = [*old.pop("strays", []), *old.pop("na_values", [])]
        column["format"] = old | {"na_digests": [*map(digest, strays)]}
