"""The rows of a table as an `InputKind`."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import count, islice
from typing import Any, cast

import numpy as np
import pandas as pd

from steadfit.errors import SettingError, suggest
from steadfit.graph import Graph
from steadfit.inputs.batch import Arrays, Batch
from steadfit.inputs.image.kind import Images
from steadfit.inputs.interface import InputKind, Preview, hash_each, rounded_for_hash
from steadfit.inputs.table.encoding import fit_encoding, held_out_effects
from steadfit.inputs.table.features import add_encoding, encode, encode_each
from steadfit.inputs.table.names import HIDDEN, canonical, category_key, tags_of
from steadfit.inputs.table.usual import unfamiliar_rows
from steadfit.schema.inputs import IMAGE, CategoryColumn, InputColumn, StoredTable, TableInput, columns_of, digest
from steadfit.targets import Targets

HIDDEN_TEXT = re.compile(re.escape(HIDDEN) + "[0-9a-f]{16}")


class Tables(InputKind[StoredTable, TableInput]):
    def from_store(self, x: np.ndarray, stored: StoredTable, read: Callable[[str], pd.DataFrame]) -> Batch:
        numbers = np.stack(read("examples")["columns"].tolist()) if stored.image else x
        columns = {}
        for column, values in zip(stored.columns, np.array(numbers.T, order="C"), strict=True):
            if column.is_text:
                values = pd.Categorical(read("cells")[column.name])
            elif column.kind == "category":
                values = pd.Categorical.from_codes(values.astype(int), column.categories)
            columns[column.name] = values
        return pd.DataFrame(columns | ({IMAGE: as_cells(x)} if stored.image else {}), copy=False)

    def fit(
        self, stored: StoredTable, batch: Batch, rows: np.ndarray, targets: Targets, ignore: list[str]
    ) -> TableInput:
        names = {canonical(name): name for name in batch.columns}  # type: ignore[union-attr]
        for name in ignore:
            if canonical(name) not in names:
                raise SettingError(f'names "{name}", which is not an input. {suggest(name, names.values())}', "ignore")
        ignored = {*map(canonical, ignore)}
        columns = [column for column in stored.columns if canonical(column.name) not in ignored]
        stored = stored.model_copy(update={"columns": columns, "image": None if IMAGE in ignored else stored.image})
        return fit_encoding(stored, pd.DataFrame(batch)[[column.name for column in columns]].take(rows), targets)

    def encode(self, batch: Batch, spec: TableInput) -> np.ndarray:
        return encode(pd.DataFrame(batch), spec)

    def encode_each(self, batch: Batch, specs: Sequence[TableInput]) -> Iterator[np.ndarray]:
        return encode_each(pd.DataFrame(batch), specs)

    def encode_for_fit(self, batch: Batch, spec: TableInput, rows: np.ndarray, targets: Targets) -> np.ndarray:
        x, frame = self.encode(batch, spec), pd.DataFrame(batch)
        for column, part in zip(spec.columns, self.parts(spec).values(), strict=False):
            if isinstance(column, CategoryColumn) and column.effects:
                x[rows, part[-1]] = held_out_effects(frame[column.name].take(rows), targets.y, column.known)
        return x

    def fingerprints(self, batch: Batch, specs: Sequence[TableInput]) -> np.ndarray:
        """Hashes the values in the model's columns, however the cells were spelt."""
        frame = pd.DataFrame(batch)
        numbers = [_numbers(frame[column.name], column) for column in columns_of(specs)]
        images = [hash_each(frame[IMAGE].to_numpy())] if specs[0].image else []
        return hash_each(np.stack(numbers + images, axis=1, dtype="<f8"))

    def preview(self, name: str, batch: Batch, cells: pd.DataFrame, row: int) -> Preview:
        last = cast(pd.DataFrame, batch).iloc[row, -1]
        pixels = last if isinstance(last, np.ndarray) else None
        return Preview(name, pixels, list(zip(cells.columns.tolist(), cells.iloc[row].tolist(), strict=True)))

    def parts(self, spec: TableInput) -> dict[str, list[int]]:
        parts: dict[str, list[int]] = {}
        places = count()
        for name, size in [*((column.name, column.width) for column in spec.columns), *spec.scores.items()]:
            parts.setdefault(name, []).extend(islice(places, size))
        return parts

    def unfamiliar(
        self, batch: Batch, specs: Sequence[TableInput], familiar: Arrays, features: np.ndarray | None
    ) -> np.ndarray | None:
        return unfamiliar_rows(pd.DataFrame(batch), specs)

    def add_inputs(self, graph: Graph, specs: Sequence[TableInput]) -> list[str]:
        for column in columns_of(specs):
            graph.input(column.name, object if column.kind == "category" else np.float64)
        return [add_encoding(graph, spec) for spec in specs]

    def made_up(self, specs: Sequence[TableInput], size: int) -> tuple[dict[str, Any], Batch]:
        """Random rows, with empty cells and unseen categories among them."""
        random, feed = np.random.default_rng(size), {}
        for column in columns_of(specs):
            if isinstance(column, CategoryColumn):
                tags = random.choice([*column.known, "never seen"], (size, 2 if column.format.separator else 1))
                feed[column.name] = np.array([*map(column.format.separator.join, tags)], object)
            else:  # near the usual value, where the answers are sensitive
                spread = (abs(column.fill - column.offset) or column.scale) * 10 ** random.uniform(-3, 0, size)
                feed[column.name] = np.where(random.random(size) < 0.1, np.nan, random.normal(column.fill, spread))
        image = specs[0].image
        images = {IMAGE: as_cells(Images().made_up([image], size)[0][IMAGE])} if image else {}
        return feed, pd.DataFrame(feed | images)


def as_cells(images: np.ndarray) -> np.ndarray:
    """A column that holds a view of each image, so that pixels on the disk stay there."""
    return np.fromiter(np.asarray(images), object, len(images))


def _numbers(values: pd.Series, column: InputColumn) -> np.ndarray:
    if column.kind == "category":
        sums = [
            sum(_number_for(tag, column.format.match) for tag in tags_of(text, column.format.separator))
            for text in values.cat.categories.tolist()
        ]
        return np.array(sums, float)[values.cat.codes]
    return rounded_for_hash(values.to_numpy(float))


def _number_for(category: str, match: str) -> int:
    hashed = category.removeprefix(HIDDEN) if HIDDEN_TEXT.fullmatch(category) else digest(category_key(category, match))
    return int.from_bytes(bytes.fromhex(hashed), signed=True)
