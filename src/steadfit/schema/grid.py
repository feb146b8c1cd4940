"""A run's `grid`: its factors and cells, and which cell each fold chose."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any

from pydantic import JsonValue

from steadfit.errors import PLAIN_WORD, UserError
from steadfit.schema.base import Frozen


class Factor(Frozen):
    name: str  # a dotted setting
    values: list[JsonValue]

    @property
    def is_numeric(self) -> bool:
        return len(self.values) > 1 and all(type(value) in (int, float) for value in self.values)


class Grid(Frozen):
    """What a model that was chosen from a grid says of it."""

    factors: list[Factor]
    chosen: list[int]  # for each fold, the number of the cell that did best on its validation examples
    settings_hash: str  # of all cells' settings
    cells_hash: str  # of the file with every cell's answers


def cell_values(factors: list[Factor]) -> list[dict[str, Any]]:
    """Returns each cell's value of every factor. The last factor changes fastest."""
    names = [factor.name for factor in factors]
    return [dict(zip(names, values, strict=True)) for values in product(*(factor.values for factor in factors))]


def as_written(value: Any) -> str:
    """Returns a setting's value as a user writes it in `params.yaml`."""
    if isinstance(value, list):
        return f"[{', '.join(map(as_written, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {as_written(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, str) and re.fullmatch(PLAIN_WORD, value):
        return value
    return json.dumps(value, ensure_ascii=False)


def shown_value(value: Any) -> str:
    """As `as_written`, for a table, where text needs no quotes."""
    return value if isinstance(value, str) else as_written(value)


def cell_name(values: dict[str, Any]) -> str:
    return as_written(values)[1:-1]


@contextmanager
def about_cell(values: dict[str, Any]) -> Iterator[None]:
    """Names the cell in any UserError from the block. A run with no grid has one cell, which has no values."""
    try:
        yield
    except UserError as error:
        if values:
            error.args = (f"{error.args[0]} That is in the grid's cell {as_written(values)}.",)
        raise
