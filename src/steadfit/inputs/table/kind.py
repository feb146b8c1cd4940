"""The rows of a table as an `InputKind`."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from steadfit.errors import SettingError, suggest
from steadfit.graph import Graph
from steadfit.inputs.batch import Arrays, Batch
from steadfit.inputs.interface import InputKind, Preview, hash_each
from steadfit.inputs.table.effects import held_out_effects
from steadfit.inputs.table.encoding import encode, fit_encoding
from steadfit.inputs.table.nodes import add_encoding
from steadfit.inputs.table.text import HIDDEN, canonical, category_key, tags_of
from steadfit.inputs.table.unfamiliar import unfamiliar_rows
from steadfit.schema.inputs import CategoryColumn, InputColumn, StoredTable, TableInput, columns_of, digest

HIDDEN_TEXT = re.compile(re.escape(HIDDEN) + "[0-9a-f]{16}")


class Rows(InputKind[StoredTable, TableInput]):
    def from_store(self, x: np.ndarray, stored: StoredTable) -> Batch:
        columns = {
            column.name: pd.Categorical.from_codes(values.astype(int), column.categories)
            if column.kind == "category"
            else values
            for column, values in zip(stored.columns, np.array(x.T, order="C"), strict=True)
        }
        return pd.DataFrame(columns, copy=False)

    def fit(self, stored: StoredTable, batch: Batch, rows: np.ndarray, y: np.ndarray, ignore: list[str]) -> TableInput:
        names = {canonical(column.name): column.name for column in stored.columns}
        for name in ignore:
            if canonical(name) not in names:
                raise SettingError(f'names "{name}", which is not an input. {suggest(name, names.values())}', "ignore")
        columns = [column for column in stored.columns if canonical(column.name) not in map(canonical, ignore)]
        return fit_encoding(stored.model_copy(update={"columns": columns}), pd.DataFrame(batch).take(rows), y)

    def encode(self, batch: Batch, spec: TableInput) -> np.ndarray:
        return encode(pd.DataFrame(batch), spec)

    def encode_for_fit(self, batch: Batch, spec: TableInput, rows: np.ndarray, y: np.ndarray) -> np.ndarray:
        x, frame = self.encode(batch, spec), pd.DataFrame(batch)
        for column, part in zip(spec.columns, self.parts(spec).values(), strict=True):
            if isinstance(column, CategoryColumn) and column.effects:
                x[rows, part.stop - 1] = held_out_effects(frame[column.name].take(rows), y, column.known)
        return x

    def fingerprints(self, batch: Batch, specs: Sequence[TableInput]) -> np.ndarray:
        """Of the values in the model's columns, however the cells were spelt."""
        frame = pd.DataFrame(batch)
        return hash_each(np.stack([_numbers(frame[own.name], own) for own in columns_of(specs)], axis=1, dtype="<f8"))

    def preview(self, name: str, batch: Batch, cells: pd.DataFrame, row: int) -> Preview:
        return Preview(name, cells=list(zip(cells.columns, cells.iloc[row].tolist(), strict=True)))

    def parts(self, spec: TableInput) -> dict[str, slice]:
        ends = [0, *accumulate(len(column.feature_names) for column in spec.columns)]
        return {name: slice(*ends[index : index + 2]) for index, name in enumerate(spec.column_names)}

    def unfamiliar(
        self, batch: Batch, specs: Sequence[TableInput], familiar: Arrays, features: np.ndarray | None
    ) -> np.ndarray | None:
        return unfamiliar_rows(pd.DataFrame(batch), specs)

    def add_inputs(self, graph: Graph, specs: Sequence[TableInput]) -> list[str]:
        for column in columns_of(specs):
            graph.input(column.name, object if column.kind == "category" else np.float64)
        return [add_encoding(graph, spec) for spec in specs]

    def made_up(self, specs: Sequence[TableInput], count: int) -> tuple[dict[str, Any], Batch]:
        """With empty cells and unseen categories too."""
        random, feed = np.random.default_rng(count), {}
        for column in columns_of(specs):
            if isinstance(column, CategoryColumn):
                tags = random.choice([*column.known, "never seen"], (count, 1 + bool(column.format.separator)))
                feed[column.name] = np.array([*map(column.format.separator.join, tags)], object)
            else:  # near the usual value, where the answers are sensitive
                spread = (abs(column.fill - column.offset) or column.scale) * 10 ** random.uniform(-3, 0, count)
                feed[column.name] = np.where(random.random(count) < 0.1, np.nan, random.normal(column.fill, spread))
        return feed, pd.DataFrame(feed)


def _numbers(values: pd.Series, column: InputColumn) -> np.ndarray:
    if column.kind == "category":
        sums = [
            sum(_number_for(tag, column.format.match) for tag in tags_of(text, column.format.separator))
            for text in values.cat.categories.tolist()
        ]
        return np.array(sums, float)[values.cat.codes]
    mantissa, exponent = np.frexp(values.to_numpy(float))
    rounded = np.ldexp(np.round(mantissa * 2**36), exponent - 36)  # a spreadsheet saves 15 digits of the 17
    return np.where(np.isnan(rounded), np.inf, rounded + 0.0)  # adding zero turns -0.0 into 0.0


def _number_for(category: str, match: str) -> int:
    hashed = category.removeprefix(HIDDEN) if HIDDEN_TEXT.fullmatch(category) else digest(category_key(category, match))
    return int.from_bytes(bytes.fromhex(hashed), signed=True)
