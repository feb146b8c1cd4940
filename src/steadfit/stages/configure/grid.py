"""Resolves a run's `grid`. Each setting in it is a factor, and each combination of their values is a cell."""

import json
import math
from typing import Any

from steadfit.errors import SettingError, UserError, at
from steadfit.schema.grid import Factor, about_cell, cell_values
from steadfit.schema.run import RunSettings, flatten, with_values
from steadfit.stages.configure.datasets import DatasetFacts
from steadfit.stages.configure.extends import overlay
from steadfit.stages.configure.params import validate
from steadfit.stages.configure.runs import resolve_run

MAX_CELLS = 100
EXAMPLE = "`grid: {model.activation: [relu, tanh], optimizer.lr: [0.001, 0.01]}`"
# Why each of these cannot be a factor.
SAME_IN_ALL_CELLS = {
    "dataset": "cells are compared on the same examples",
    "seeds": "each cell trains all of the run's seeds",
    "threshold": "it sets the measure by which the cells are compared",
    "coverage": "it changes no score",
    **dict.fromkeys(
        ("accelerator", "devices", "nodes", "max_time", "baseline", "extends", "grid", "search", "by_fold"),
        "it applies to the whole run",
    ),
}


def resolve_grid(entry: dict[str, Any], datasets: dict[str, DatasetFacts]) -> tuple[RunSettings, Any]:
    """As `resolve_run`. For an entry with a grid, the settings are the first cell's, and they hold all cells."""
    common = {key: value for key, value in entry.items() if key != "grid"}
    if entry.get("grid") is None:
        return resolve_run(common, datasets)
    with at("grid"):
        factors = _factors(entry["grid"])
    recipes = [factor.values[0] for factor in factors if factor.name == "recipe"]
    if recipes and "recipe" not in common:  # the other keys are then written for the first one's kind of model
        common["recipe"] = recipes[0]
    cells = []
    for values in cell_values(factors):
        with about_cell(values):
            settings, baseline = resolve_run(overlay(common, with_values({}, values)), datasets)
        _refuse_what_no_cell_can_have(settings)
        cells.append(settings)
    update = {"grid": factors, "cells": [cell.model_dump_json() for cell in cells]}
    return cells[0].model_copy(update=update), baseline


def _factors(block: Any) -> list[Factor]:
    given = flatten(block) if isinstance(block, dict) else {}
    if not given:
        raise SettingError(f"needs settings, each with a list of its values, as in {EXAMPLE}.")
    for name in block:
        if "." in str(name) and name in flatten({key: value for key, value in block.items() if key != name}):
            raise SettingError("is there twice: with dots, and as a block. `dvc exp run -S` needs the block.", name)
    for name, values in given.items():
        if reason := SAME_IN_ALL_CELLS.get(name.split(".")[0]):
            raise SettingError(f"cannot be a factor, since {reason}.", name)
        if not (values and isinstance(values, list)):
            raise SettingError(f"needs a list of values, as in {EXAMPLE}.", name)
        if {} in values:
            raise SettingError("has `{}`, which sets nothing. Name the key, as in `augment.shift: [0, 2]`.", name)
    count = math.prod(map(len, given.values()))
    if count > MAX_CELLS:
        raise SettingError(
            f"has {count:,} cells, and the limit is {MAX_CELLS}. Drop some values, or search with `steadfit tune`."
        )
    for name, values in given.items():
        for place, value in enumerate(values):
            if value in values[:place]:
                raise SettingError(f"has {json.dumps(value, default=str)} twice. List each value once.", name)
    return [validate(Factor, {"name": name, "values": values}) for name, values in given.items()]


def _refuse_what_no_cell_can_have(settings: RunSettings) -> None:
    if settings.max_time:
        raise SettingError("cannot be combined with `grid`, whose cells need fixed budgets to compare.", "max_time")
    if settings.by_fold:
        raise SettingError("cannot be combined with `grid`, which chooses each fold's settings itself.", "by_fold")
    if settings.processes != (1, 1):
        raise UserError("its cells train in one process, so leave out `devices` and `nodes`.", "grid")
