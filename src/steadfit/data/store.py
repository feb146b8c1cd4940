"""A processed dataset on disk. Each example is stored once, and nothing here is fitted to a split.

dataset.json      the classes, and the image size or the table's columns
audit.json        what was left out or looks wrong
origin.json       hashes of the settings and the source that it was made from
x.npy             uint8 (n, height, width, channels); or float64 (n, columns), with NaN for empty and category codes
y.npy             (n,): int64 indices into the classes, or float64 numbers to predict; or uint8 (n, labels)
folds.npy         int8 (folds, n): each example's index into SPLITS in each fold, or -1 if it is left out
examples.parquet  `example`, the user's file or row; `key`, a hash of its content and target; `group`, a number, if any;
                  `original`, a small JPEG for a few photos; `conflict`, if any, which numbers the sets of copies whose
                  labels differ; `weight` and `relabelled`, if set; and `subgroup:<column>` for each of `subgroups`
cells.parquet     a table's input and identifier columns as text
unlabelled.npy, unlabelled.parquet  the examples with no target: their pixels, or their typed columns. The second also
                  has `USABLE`, with a bit for each fold that may learn from the example.

A column of text is read from cells.parquet, and x.npy has its hashes. For images beside columns, x.npy has the pixels,
and `columns` in examples.parquet the rest.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from steadfit.errors import UserError
from steadfit.files import files_hash
from steadfit.inputs.batch import Batch, chunks
from steadfit.inputs.interface import InputKind, Preview
from steadfit.inputs.registry import input_kind
from steadfit.schema.inputs import digest
from steadfit.schema.processed import SPLITS, SUBGROUP, Audit, DatasetInfo, SplitName
from steadfit.weighting import Weights

USABLE = " folds"  # no table's column starts with a space


@dataclass(frozen=True)
class Store:
    folder: Path

    @cached_property
    def info(self) -> DatasetInfo:
        return DatasetInfo.read(self.folder / "dataset.json", migrate_dataset)

    @property
    def kind(self) -> InputKind:
        return input_kind(self.info.input)

    @cached_property
    def audit(self) -> Audit:
        return Audit.read(self.folder / "audit.json")

    @cached_property
    def x(self) -> Batch:
        # Read-only: Linux would count a copy-on-write mapping against memory, and refuse a large one.
        x = np.load(self.folder / "x.npy", mmap_mode="r")
        return self.kind.from_store(x, self.info.input, partial(getattr, self))

    @cached_property
    def y(self) -> np.ndarray:
        return np.load(self.folder / "y.npy")

    @cached_property
    def weights(self) -> Weights:
        return self.examples["weight"].to_numpy() if self.info.labelling.weight else None

    @cached_property
    def folds(self) -> np.ndarray:
        return np.load(self.folder / "folds.npy")

    @cached_property
    def examples(self) -> pd.DataFrame:
        return pd.read_parquet(self.folder / "examples.parquet")

    @cached_property
    def cells(self) -> pd.DataFrame:
        return pd.read_parquet(self.folder / "cells.parquet")

    @cached_property
    def unlabelled(self) -> Batch:
        columns = pd.read_parquet(self.folder / "unlabelled.parquet").drop(columns=USABLE)
        return np.load(self.folder / "unlabelled.npy", mmap_mode="r") if columns.empty else columns

    @cached_property
    def unlabelled_folds(self) -> np.ndarray:
        """(folds, unlabelled examples): whether the fold may learn from each."""
        bits = np.zeros(0, int)
        if self.info.unlabelled_hash:
            bits = pd.read_parquet(self.folder / "unlabelled.parquet", columns=[USABLE])[USABLE].to_numpy()
        return (bits >> np.arange(self.info.folds)[:, None] & 1).astype(bool)

    def rows(self, split: SplitName, fold: int = 0) -> np.ndarray:
        return np.flatnonzero(self.folds[fold] == SPLITS.index(split))

    def held_out(self, split: SplitName) -> tuple[np.ndarray, np.ndarray]:
        """The rows of that split over all folds, in the source's order, and the fold of each."""
        rows, folds = np.nonzero(np.equal(self.folds.T, SPLITS.index(split)))
        return rows, folds

    def groups(self, rows: np.ndarray) -> np.ndarray:
        """Numbers the rows' groups from 0. Without groups each row is one, so a row given twice has one number."""
        return pd.factorize(self.examples["group"].take(rows) if self.info.grouped else rows)[0]

    def subgroups(self, rows: np.ndarray) -> dict[str, pd.Categorical]:
        """The subgroups of these rows, by column."""
        names = [name for name in self.examples if name.startswith(SUBGROUP)]
        return {name.removeprefix(SUBGROUP): pd.Categorical(self.examples[name].take(rows)) for name in names}

    def preview(self, row: int) -> Preview:
        return self.kind.preview(self.examples["example"].iloc[row], self.x, self.cells, row)

    def write_examples(
        self, x: np.ndarray, y: np.ndarray, folds: np.ndarray, examples: pd.DataFrame, cells: pd.DataFrame
    ) -> str:
        """Returns the hash of the arrays."""
        self.folder.mkdir(parents=True, exist_ok=True)
        sha = hashlib.sha256()
        for name, array in {"x": x, "y": y, "folds": folds.astype(np.int8)}.items():
            np.save(self.folder / f"{name}.npy", array)
            for part in chunks(len(array), array[0].nbytes):
                sha.update(np.ascontiguousarray(array[part]).data)
        for name in ("columns", "weight"):
            if name in examples:
                sha.update(np.array(examples[name].tolist()).data)
        examples.to_parquet(self.folder / "examples.parquet", index=False)
        cells.to_parquet(self.folder / "cells.parquet", index=False)
        return sha.hexdigest()

    def write_unlabelled(self, x: Batch, usable: np.ndarray) -> str:
        """Returns a hash of them, or "" if there are none. DVC expects the files even so."""
        pixels, columns = (np.empty(0), x) if isinstance(x, pd.DataFrame) else (x, pd.DataFrame())
        files = self.folder / "unlabelled.npy", self.folder / "unlabelled.parquet"
        np.save(files[0], pixels)
        columns.assign(**{USABLE: (1 << np.arange(len(usable))) @ usable}).to_parquet(files[1], index=False)
        return files_hash(files) if len(x) else ""

    def write_description(self, info: DatasetInfo, audit: Audit) -> None:
        audit.write(self.folder / "audit.json")
        info.write(self.folder / "dataset.json")


def positions(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Returns each key's index in `among`, or -1. Equal keys are paired in order."""

    def numbered(values: np.ndarray) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([values, pd.Series(values).groupby(values).cumcount()])

    return numbered(among).get_indexer(numbered(keys))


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
