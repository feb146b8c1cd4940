"""A processed dataset on disk.

dataset.json, audit.json
<split>/x.npy             images as uint8 (n, height, width, channels); rows as float32 (n, features)
<split>/y.npy             int64 (n,)
<split>/examples.parquet  `example`, the user's file or row; and `group`, where there are groups
<split>/cells.parquet     tables only: the input and identifier columns as text
originals/<i>.jpg         photos only: a small, undistorted copy of training example i, for a few i
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from steadfit.schema.processed import Audit, DatasetInfo, SplitName

if TYPE_CHECKING:
    import pandas as pd

CHUNK_BYTES = 32 * 2**20  # arrays may be larger than memory, so they are walked in pieces of this size


@dataclass(frozen=True)
class Store:
    folder: Path

    def info(self) -> DatasetInfo:
        return DatasetInfo.read(self.folder / "dataset.json")

    def audit(self) -> Audit:
        return Audit.read(self.folder / "audit.json")

    def x(self, split: SplitName) -> np.ndarray:
        # Read-only: Linux would count a copy-on-write mapping against memory, and refuse a large one.
        return np.load(self.folder / split / "x.npy", mmap_mode="r")

    def y(self, split: SplitName) -> np.ndarray:
        return np.load(self.folder / split / "y.npy")

    def examples(self, split: SplitName) -> pd.DataFrame:
        return _read_frame(self.folder / split / "examples.parquet")

    def cells(self, split: SplitName) -> pd.DataFrame:
        return _read_frame(self.folder / split / "cells.parquet")

    def originals(self) -> dict[int, Path]:
        return dict(sorted((int(path.stem), path) for path in self.folder.glob("originals/*.jpg")))

    def write_split(
        self,
        split: SplitName,
        rows: np.ndarray,
        x: np.ndarray,
        y: np.ndarray,
        examples: pd.DataFrame,
        cells: pd.DataFrame | None,
    ) -> str:
        """Store these `rows` of the whole dataset, and return the hash of their arrays."""
        folder = self.folder / split
        folder.mkdir(parents=True)
        labels = y[rows].astype(np.int64)
        np.save(folder / "y.npy", labels)
        digest = hashlib.sha256(labels)
        with (folder / "x.npy").open("wb") as file:
            header = {"descr": x.dtype.str, "fortran_order": False, "shape": (len(rows), *x.shape[1:])}
            np.lib.format.write_array_header_1_0(file, header)
            for part in chunks(len(rows), x[0].nbytes):
                block = np.ascontiguousarray(x[rows[part]])
                digest.update(block.data)
                file.write(block.data)
        examples.iloc[rows].to_parquet(folder / "examples.parquet", index=False)
        if cells is not None:
            cells.iloc[rows].to_parquet(folder / "cells.parquet", index=False)
        return digest.hexdigest()

    def write_original(self, index: int, jpeg: bytes) -> None:
        (self.folder / "originals").mkdir(exist_ok=True)
        (self.folder / "originals" / f"{index}.jpg").write_bytes(jpeg)

    def write_description(self, info: DatasetInfo, audit: Audit) -> None:
        audit.write(self.folder / "audit.json")
        info.write(self.folder / "dataset.json")


def chunks(count: int, bytes_each: int) -> list[slice]:
    size = max(1, CHUNK_BYTES // bytes_each)
    return [slice(start, start + size) for start in range(0, count, size)]


def _read_frame(path: Path) -> pd.DataFrame:
    import pandas as pd  # training has no need of it

    return pd.read_parquet(path)
