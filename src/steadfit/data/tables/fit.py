"""Fits the encoding of a table's columns on its training rows."""

import numpy as np
import pandas as pd

from steadfit.errors import UserError
from steadfit.data.tables.table import Table
from steadfit.data.tables.encoding import CYCLE_DAYS, encode_values
from steadfit.data.tables import findings as say
from steadfit.data.examples import Encoded
from steadfit.data.tables.columns import Column
from steadfit.data.tables.leakage import even_sample, told_by_emptiness, told_by_value
from steadfit.schema.inputs import CategoryColumn, InputColumn, NumericColumn, TableInput

MAX_CATEGORIES = 100  # of one column; rarer ones are encoded as all zeros
MAX_FEATURES = 10_000
MAX_NUMBERS = 500_000_000  # rows times features: 2 GB


def fit_table(
    table: Table,
    inputs: list[Column],
    identifiers: list[str],
    y: np.ndarray,
    units: np.ndarray,
    keep: list[str],
    ignore: list[str],
    place: str,
    train: np.ndarray,
) -> Encoded:
    sample = train[even_sample(y[train])]
    used: list[Column] = []
    fitted: list[InputColumn] = []
    constant, by_emptiness, capped = [], [], []
    by_value: dict[str, float] = {}
    for column in inputs:
        values = column.values[train]
        different = len(pd.unique(values))
        if different < 2:
            constant.append(column.name)
        elif column.name not in keep and told_by_emptiness(values, y[train]):
            by_emptiness.append(column.name)
        else:
            used.append(column)
            fitted.append(_fit_column(column, train))
            if column.kind == "category" and different > MAX_CATEGORIES:
                capped.append(column.name)
            if score := told_by_value(column.values[sample], y[sample], units[sample]):
                by_value[column.name] = score

    if not used:
        raise say.no_inputs(place, {"constant in training": constant, "a giveaway by being empty": by_emptiness})
    table_input = TableInput(columns=fitted)
    _check_features(table_input, len(y), place)
    findings = [
        *say.constant_columns(constant),
        *say.emptiness_giveaways(by_emptiness, keep),
        *say.value_giveaways(by_value, ignore),
        *say.rare_categories(capped, MAX_CATEGORIES),
    ]
    shown = {*identifiers, *table_input.column_names}
    cells = table.cells[[name for name in table.cells if name in shown]].reset_index(drop=True)
    return Encoded(table_input, encode_values([column.values for column in used], table_input), findings, cells)


def _fit_column(column: Column, train: np.ndarray) -> InputColumn:
    if column.kind == "category":
        counts = pd.Series(column.values[train]).value_counts(sort=False)
        commonest = counts[counts > 0].sort_values(ascending=False, kind="stable").head(MAX_CATEGORIES)
        return CategoryColumn(name=column.name, categories=sorted(commonest.index))

    values = np.asarray(column.values)[train]
    known = values[~np.isnan(values)]
    # A median that is one of the values keeps a column of 0 and 1 as it is.
    median = float(np.quantile(known, 0.5, method="lower"))
    reach = float(np.abs(known - median).max())
    cycles = [cycle for cycle, days in CYCLE_DAYS.items() if column.kind == "date" and _goes_round(known, days)]
    return NumericColumn(
        kind=column.kind,
        name=column.name,
        fill=median,
        offset=median if column.kind == "date" or abs(median) > 100 * reach else 0,
        scale=1 if reach == 0 or 1e-4 < reach < 1e9 else reach,
        cycles=tuple(cycles),
        marks_empty=len(known) < len(values),
        spelling=column.spelling,
    )


def _goes_round(days: np.ndarray, period: float) -> bool:
    """Whether the dates span most of such a cycle, and fall at more than one place in it."""
    return bool(np.ptp(days) >= period / 2 and np.ptp(days % period) > 1e-3)


def _check_features(table_input: TableInput, rows: int, place: str) -> None:
    (features,) = table_input.shape
    limit = min(MAX_FEATURES, MAX_NUMBERS // rows)
    if features > limit:
        widest = sorted(table_input.columns, key=lambda column: -len(column.feature_names))[:5]
        raise UserError(
            f"{place}: the columns encode to {features:,} numbers for each row, and the limit for {rows:,} rows is "
            f"{limit:,}. Name some in `ignore`. The widest are: {', '.join(column.name for column in widest)}."
        )
