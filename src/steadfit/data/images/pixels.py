"""Keeps a dataset's resized images in the scratch folder, so that their number is not limited by memory."""

import math
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from steadfit.errors import UserError
from steadfit.data.images.encoding import to_8_bits
from steadfit.schema.inputs import ImageInput

STRAY_PERCENT = 0.1  # the share of an image, at each end, that may be dead or hot pixels


def check_disk(scratch: Path, needed: int, place: str) -> None:
    if needed > (free := shutil.disk_usage(scratch).free):
        raise UserError(
            f"{place}: preparing these images needs {needed / 1e9:,.1f} GB of disk, and {free / 1e9:,.1f} GB is free. "
            "Free some space, or set a smaller `image_size`."
        )


@dataclass(frozen=True)
class PixelFile:
    """One row for each image. Several processes may write different rows at once.

    Images deeper than 8 bits wait in files of their own, because their range is fitted after the split.
    """

    folder: Path
    spec: ImageInput
    count: int

    @property
    def path(self) -> Path:
        return self.folder / "pixels.bin"

    @property
    def row_bytes(self) -> int:
        return math.prod(self.spec.shape)

    def create(self, deep_share: float, place: str) -> None:
        # This file, the processed copy, and four bytes for each deep value.
        check_disk(self.folder, int(self.count * self.row_bytes * (2 + 4 * deep_share)), place)
        with self.path.open("wb") as file:
            file.truncate(self.count * self.row_bytes)

    def batches(self) -> list[slice]:
        size = max(1, min(500, 2**21 // self.row_bytes, self.count // 64))
        return [slice(start, start + size) for start in range(0, self.count, size)]

    def write(self, images: dict[int, np.ndarray]) -> None:
        """Store the results of `resize` by row."""
        with self.path.open("r+b") as file:
            file.seek(min(images, default=0) * self.row_bytes)
            for row in range(min(images, default=0), max(images, default=-1) + 1):
                ready = row in images and images[row].dtype == np.uint8
                file.write(images[row].tobytes() if ready else bytes(self.row_bytes))
        if rows := [row for row, image in images.items() if image.dtype != np.uint8]:
            values = np.stack([images[row] for row in rows])
            ends = np.percentile(values, [0, STRAY_PERCENT, 100 - STRAY_PERCENT, 100], axis=(1, 2, 3)).T
            np.savez(self.folder / f"deep-{rows[0]}.npz", rows=rows, values=values, ends=ends)

    def gather(self, kept: np.ndarray) -> np.ndarray:
        """The rows in `kept`, closed up. Call it once. Until `fit_range`, deep images share a range of them all."""
        x = np.memmap(self.path, np.uint8, "r+", shape=(self.count, *self.spec.shape))
        for row in np.flatnonzero(kept != np.arange(len(kept))):
            x[row] = x[kept[row]]
        x = np.asarray(x[: len(kept)])  # type: ignore[assignment]
        self.fit_range(x, kept, np.arange(len(kept)))
        return x

    def fit_range(self, x: np.ndarray, kept: np.ndarray, train_rows: np.ndarray) -> ImageInput:
        """Fill in the deep images of `x`, by the range of those in `train_rows`."""
        training = np.zeros(self.count, bool)
        training[kept[train_rows]] = True
        ends = [part["ends"][training[part["rows"]]] for part in self._deep_parts()]
        value_range = _value_range(np.concatenate(ends)) if any(map(len, ends)) else None
        for part in self._deep_parts():
            for row, values in zip(np.searchsorted(kept, part["rows"]), part["values"], strict=True):
                x[row] = to_8_bits(values, value_range)
        return self.spec.model_copy(update={"value_range": value_range})

    def _deep_parts(self) -> Iterator[np.lib.npyio.NpzFile]:
        for path in self.folder.glob("deep-*.npz"):
            with np.load(path) as part:
                yield part


def _value_range(ends: np.ndarray) -> tuple[float, float]:
    """From the lowest value to the highest, but a few stray pixels may not flatten the contrast of the rest."""
    lowest, low = ends[:, :2].min(axis=0)
    high, highest = ends[:, 2:].max(axis=0)
    if high > low:
        lowest, highest = max(lowest, low - (high - low) / 4), min(highest, high + (high - low) / 4)
    return float(lowest), float(highest if highest > lowest else lowest + 1)
